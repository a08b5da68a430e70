// Embed and PairWithPrevious in one launch, with their own bits. blockIdx.y is the half of the pair.
// With TURNS, a third workgroup for each row does the Angles that come before them.
#include "matmul/read.h"
#include "rows.h"
#ifdef TURNS
#include "angles.h"
#endif

KERNEL(ROW_THREADS) mtp_input(const MtpInputArguments given) {
  const PairWithPrevious& pair = given.pair;
  const int row = blockIdx.x, half = blockIdx.y;
  if (half < 2) prefetch_vector(half ? pair.hidden_norm.weight : pair.x_norm.weight, pair.x.width);
  await_inputs();
  if (row >= pair.table.counts->rows) return;
#ifdef TURNS
  if (half == 2) {
    if (threadIdx.x < WAVE) store_angles(given.angles, row);
    return;
  }
#endif
  if (half == 0) {
    NO_UNROLL for (int task = threadIdx.x; task / 4 * BLOCK < pair.x.width; task += ROW_THREADS)
      embed_quarter<TYPE>(given.embed, given.codebooks, row, task);
    __syncthreads();
  }
  pair_half(pair, given.operand, row, half);
}
