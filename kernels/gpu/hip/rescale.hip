// Finishes the product of a matrix that has scales: out = raw * the expert's scale + bias, or out += that.
// A workgroup has some of one token's values. `raw` may be `out`.
#include "matmul/batch.h"

#define THREADS 256

KERNEL(THREADS)
rescale(const Batch batch, const float* raw, int raw_stride, float* out, int out_stride, const float* scales,
        const float* bias, int width, int shared_expert, int accumulate) {
  await_inputs();
  const TokenRun<GROUPED> token(batch, blockIdx.z, blockIdx.x, 1);
  const int column = blockIdx.y * THREADS + threadIdx.x;
  if (token.live_count() <= 0 || token.shared != shared_expert || column >= width) return;
  const u64 row = token.output_row(0);
  float value = raw[row * raw_stride + column] * scales[token.expert];
  if (bias) value += bias[column];
  float& result = out[row * out_stride + column];
  result = accumulate ? value + result : value;
}
