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
#include "mixers/new_rows.h"
#include "mixers/phases.h"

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
  const int opening = load_uniform(pages + task.first_page);
  prefetch_page(cache.keys, opening, kv_head);
  if (!LATENT) prefetch_page(cache.values, opening, kv_head);
  prefetch_norms(op);
  int own = opening, next = load_uniform(pages + smaller(task.first_page + 1, task.end_page - 1));
  await_inputs();

  Shared& shared = *(Shared*)memory;
  Attention work = {{shared.page, wave, lane}, shared, task};
  if (op.store.k.first) store_new_rows(op.store, task, pages, kv_head, wave, lane);
  if (!ASYNC_COPIES) work.stage_queries(op, kv_head, heads);  // while the registers are free
  work.request_keys(cache.keys.head(opening, kv_head));
  end_copy_group();
  if (!BY_BLOCKS) work.request_values(cache.values.head(opening, kv_head));
  end_copy_group();
  if (ASYNC_COPIES) work.stage_queries(op, kv_head, heads);
  work.start_segment();
  await_copies<1>();
  shared_barrier();

  NO_UNROLL for (int page = task.first_page; page < task.end_page; page++) {
    const bool last = page + 1 == task.end_page;
    const int after_next = load_uniform(pages + smaller(page + 2, task.end_page - 1));
    const Ending ending = ending_at(task, page, heads);
    const Sides sides = {cache.keys.head(own, kv_head), cache.values.head(own, kv_head),
                         cache.keys.head(next, kv_head)};
    // A latent has one staged side, so no copy is under way while it is scored.
    if (LATENT && !last && threadIdx.x == 0) prefetch(sides.next_keys, cache.keys.HEAD_BYTES);
    work.score(sides);
    shared_barrier();
    if (LATENT && BY_BLOCKS) work.request_values(sides.values);
    if (!BY_BLOCKS && !last) work.request_keys(sides.next_keys);
    end_copy_group();

    if (task.is_edge(page, op.first_key)) work.weigh<true>(op, page);
    else work.weigh<false>(op, page);
    if (ending.closes) work.close_softmax(op.partials, ending);
    await_copies<1>();
    shared_barrier();

    work.add_values(op, page, sides);
    await_copies<0>();
    if (ASYNC_COPIES) shared_barrier();
    if (!BY_BLOCKS && !last) work.request_values(cache.values.head(next, kv_head));
    end_copy_group();
    if (ending.closes) {
      work.close_sums(op.partials, ending);
      work.start_segment();
    }
    own = next, next = after_next;
  }
}
