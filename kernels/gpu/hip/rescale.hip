// Finishes the product of a float matrix that has scales: out = raw * the expert's scale + bias, or out += that.
// A workgroup has some of one token's values. `raw` may be `out`.
#include "matmul/batch.h"

KERNEL(ROW_THREADS) rescale(const RescaleArguments given) {
  await_inputs();
  const TokenRun<GROUPED> token(given.batch, blockIdx.z, blockIdx.x, 1);
  const int column = blockIdx.y * ROW_THREADS + threadIdx.x;
  if (token.live_count() <= 0 || token.shared != given.shared_expert || column >= given.width) return;
  const int row = token.output_row(0);
  float value = given.raw[row][column] * given.scales[token.expert];
  if (given.bias) value += given.bias[token.bias_start(given.width) + column];
  float& result = given.out[row][column];
  result = given.accumulate ? value + result : value;
}
