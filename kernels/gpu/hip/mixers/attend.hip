// Attention over a share (shares.h) of the cache, for decoding and prefill alike. merge.hip finishes it.
// Macros: those of phases.h, and SHARING, the workgroups that must fit on a unit.
#include "mixers/phases.h"

// Stores the step's rows that lie in this share's pages, which no other share may read.
DEV void store_new_rows(const Cache& cache, const NewRows& inputs, const Share& share, const int* pages,
                        int kv_head, int wave, int lane) {
  const Placement& sequence = share.sequence;
  const int first = larger(sequence.start, share.first_page * PAGE_TOKENS);
  const int end = smaller(share.last_position + 1, share.end_page * PAGE_TOKENS);
  if (first >= end) return;
  NO_UNROLL for (int task = wave; first + task / 2 < end; task += WAVES) {
    const int position = first + task / 2, row = sequence.first_row + position - sequence.start;
    const Row place = {0, position, 0, pages[position / PAGE_TOKENS]};
    if (task % 2) store_value(cache, inputs, row, place, kv_head, lane);
    else store_key(cache, inputs, row, place, kv_head, lane);
  }
  __syncthreads();
}

template <bool Q8> DEV void prefetch_page(const Pages<Q8>& pool, int page, int kv_head) {
  for (int at = threadIdx.x * 128; at < pool.HEAD_BYTES; at += BLOCK_THREADS * 128)
    prefetch(pool.head(page, kv_head) + at);
}

// Grid: (KV heads, shares). `inputs` is null unless the kernel also does the StoreKv before it.
KERNEL_SHARING(BLOCK_THREADS, SHARING)
attend(Step step, const int* page_table, Cache cache, NewRows inputs, Queries given, Partials partials,
       int shares) {
  extern __shared__ Words4 memory[];
  const int kv_head = blockIdx.x, wave = wave_index(), lane = threadIdx.x % WAVE, heads = cache.heads * GROUP;
  const Share share = find_share(step, partials, shares, blockIdx.y, lane);
  if (share.first_page == share.end_page) return leave_idle();
  const int* pages = page_table + share.sequence.first_page;
  const int opening = pages[share.first_page];
  prefetch_page(cache.keys, opening, kv_head);
  prefetch_page(cache.values, opening, kv_head);
  if (NORMED && threadIdx.x < DIM_BLOCKS) {
    prefetch(given.transform.gain + threadIdx.x * WAVE);
    if (inputs.k.first) prefetch(inputs.transform.gain + threadIdx.x * WAVE);
  }
  int next = pages[smaller(share.first_page + 1, share.end_page - 1)];
  await_inputs();

  Attention work = {*(Shared*)memory, share, wave, lane};
  if (inputs.k.first) store_new_rows(cache, inputs, share, pages, kv_head, wave, lane);
  if (!ASYNC_COPIES) work.stage_queries(given, kv_head, heads);  // while the registers are free
  work.request_keys(cache.keys.head(opening, kv_head));
  end_copy_group();
  work.request_values(cache.values.head(opening, kv_head));
  end_copy_group();
  if (ASYNC_COPIES) work.stage_queries(given, kv_head, heads);
  work.start_segment();
  await_copies<1>();
  __syncthreads();

  const bool walked = share.sequence.row_places == 1;
  NO_UNROLL for (int page = share.first_page; page < share.end_page; page++) {
    const bool last = page + 1 == share.end_page;
    const int after_next = pages[smaller(page + 2, share.end_page - 1)], segment = segment_of(page);
    const Ending ending = {last || segment_of(page + 1) != segment, walked && segment > 0,
                           walked ? 0 : segment * heads};
    work.score();
    __syncthreads();
    if (!last) work.request_keys(cache.keys.head(next, kv_head));
    end_copy_group();

    work.weigh(given, page);
    if (ending.closes) work.close_softmax(partials, ending);
    await_copies<1>();
    __syncthreads();

    work.add_values(given, page);
    await_copies<0>();
    if (ASYNC_COPIES) __syncthreads();
    if (!last) work.request_values(cache.values.head(next, kv_head));
    end_copy_group();
    if (ending.closes) {
      work.close_sums(partials, ending);
      work.start_segment();
    }
    next = after_next;
  }
}
