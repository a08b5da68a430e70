// Flash attention over a task (tasks.h) of the cache, for decoding and prefill alike. merge.hip finishes it.
//
// A task is up to QUERIES queries of one KV head, and a run of pages. Each page is read once for all of
// them: scores, then an online softmax, then the weighted values (phases.h).
//
//   pages      |0|1|2|3|4|5|6|7| 8 9 |10 11| ...   segments lie at fixed positions (segments.h)
//   prefill    [------- one task -----------]      folds its segments as it goes
//   decoding   [task ][ task  ][   task     ]      split-KV: a partial for each segment, folded later
//
// Macros: those of phases.h, and RESIDENT, the workgroups that must fit on a unit.
#include "mixers/phases.h"

// Stores the step's rows that lie in this task's pages, which no other task may read.
DEV void store_new_rows(const StoreKv& store, const Task& task, const int* pages, int kv_head, int wave,
                        int lane) {
  const Placement& sequence = task.sequence;
  const int first = larger(sequence.start, task.first_page * PAGE_TOKENS);
  const int end = smaller(task.last_position + 1, task.end_page * PAGE_TOKENS);
  if (first >= end) return;
  NO_UNROLL for (int item = wave; first + item / 2 < end; item += WAVES) {
    const int position = first + item / 2, row = sequence.first_row + position - sequence.start;
    const Row place = {0, position, 0, pages[position / PAGE_TOKENS]};
    if (item % 2) store_value(store, row, place, kv_head, lane);
    else store_key(store, row, place, kv_head, lane);
  }
  __syncthreads();
}

template <bool Q8> DEV void prefetch_page(const Pages<Q8>& pool, int page, int kv_head) {
  NO_UNROLL for (int at = threadIdx.x * 128; at < pool.HEAD_BYTES; at += BLOCK_THREADS * 128)
    prefetch(pool.head(page, kv_head) + at);
}

// Grid: (KV heads, tasks).
BOUNDED_KERNEL(BLOCK_THREADS, RESIDENT) attend(const AttendArguments op) {
  extern __shared__ Words4 memory[];
  const Cache cache(op.cache);
  const int kv_head = blockIdx.x, wave = wave_index(), lane = threadIdx.x % WAVE, heads = op.heads;
  const Task task = find_task(op.table, op.images, op.partials, op.split_tasks, blockIdx.y, lane);
  if (task.first_page == task.end_page) return leave_idle();
  const int* pages = op.table.pages + task.sequence.first_page;
  const int opening = pages[task.first_page];
  prefetch_page(cache.keys, opening, kv_head);
  if (!LATENT) prefetch_page(cache.values, opening, kv_head);
  if (NORMED && threadIdx.x < DIM_BLOCKS) {
    prefetch(op.norm.weight + threadIdx.x * WAVE);
    if (op.store.k.first) prefetch(op.store.norm.weight + threadIdx.x * WAVE);
  }
  int next = pages[smaller(task.first_page + 1, task.end_page - 1)];
  await_inputs();

  Attention work = {*(Shared*)memory, task, wave, lane};
  if (op.store.k.first) store_new_rows(op.store, task, pages, kv_head, wave, lane);
  if (!ASYNC_COPIES) work.stage_queries(op, kv_head, heads);  // while the registers are free
  if (!SIDES_IN_TURN) work.request_keys(cache.keys.head(opening, kv_head));
  end_copy_group();
  if (!SIDES_IN_TURN) work.request_values(cache.values.head(opening, kv_head));
  end_copy_group();
  if (ASYNC_COPIES) work.stage_queries(op, kv_head, heads);
  work.start_segment();
  await_copies<1>();
  __syncthreads();

  const bool unsplit = task.sequence.row_places == 1;
  const int first_segment = WINDOW ? segment_of(task.first_page) : 0;
  NO_UNROLL for (int page = task.first_page; page < task.end_page; page++) {
    const bool last = page + 1 == task.end_page;
    const int after_next = pages[smaller(page + 2, task.end_page - 1)], segment = segment_of(page);
    const Ending ending = {last || segment_of(page + 1) != segment, unsplit && segment > first_segment,
                           unsplit ? 0 : (segment - task.sequence.first_segment()) * heads};
    if (SIDES_IN_TURN) work.request_keys(cache.keys.head(pages[page], kv_head));
    // A latent has one staged side, so no copy is under way while it is scored.
    if (LATENT && !last && threadIdx.x == 0) prefetch(cache.keys.head(next, kv_head), cache.keys.HEAD_BYTES);
    work.score();
    __syncthreads();
    if (SIDES_IN_TURN) work.request_values(cache.values.head(pages[page], kv_head));
    else if (!last) work.request_keys(cache.keys.head(next, kv_head));
    end_copy_group();

    work.weigh(op, page);
    if (ending.closes) work.close_softmax(op.partials, ending);
    await_copies<1>();
    __syncthreads();

    work.add_values(op, page);
    await_copies<0>();
    if (ASYNC_COPIES) __syncthreads();
    if (!SIDES_IN_TURN && !last) work.request_values(cache.values.head(next, kv_head));
    end_copy_group();
    if (ending.closes) {
      work.close_sums(op.partials, ending);
      work.start_segment();
    }
    next = after_next;
  }
}
