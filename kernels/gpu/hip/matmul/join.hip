// The end of a staged product whose segments were SPLIT: adds their sums in order, and finishes them.
// A wave has one slab, or a gate and up pair of them, for TOKENS_AT_ONCE tokens.
#include "finish.h"

KERNEL(JOIN_THREADS) join(const Product product, const TaskList tasks) {
  const u32 lane = threadIdx.x % WAVE,
            index = (blockIdx.x * (JOIN_THREADS / WAVE) + wave_index()) << product.targets.gated;
  const Tokens tokens(product.batch, 0, blockIdx.y * TOKENS_AT_ONCE, TOKENS_AT_ONCE);
  const Slab slab(product.targets, index, SLAB_ROWS, false);
  const Finisher finisher(product, tokens, slab, lane);
  await_inputs();
  if (slab.first_row >= finisher.target().matrix.rows) return;

  // Tokens that are not live are read too, so that no load has to wait for the count.
  const int token = lane / TOKEN_LANES, row = tokens.output_row(token);
  const SegmentSums& partials = tasks.partials;
  const float* sums = partials.sums + (row * partials.token_stride + index * SLAB_ROWS + lane % TOKEN_LANES * 4);
  const Floats4 before = finisher.before(row);
  const Floats4 gain = finisher.gain();
  const float factor = tasks.tiles.factors[row];
  const bool live = token < tokens.live_count();
  const Floats4 values = total_of(sums, partials.segment_stride, product.segments);
  const Floats4 up =
      product.targets.gated ? total_of(sums + SLAB_ROWS, partials.segment_stride, product.segments) : values;
  Summed summed[] = {{row, values, up, factor, before, live, live}};
  finisher.store(summed, gain);
}
