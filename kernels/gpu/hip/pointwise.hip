// AddRows and CapLogits.
#include "matmul/mix.h"
#include "matmul/operand.h"

#ifdef FOURS
#include "run.h"

// A workgroup has one run of one row. The result is also left as the first OPERANDS operands.
// With PICKS, the pair's z is first made here: it is the mix of the experts before.
BOUNDED_KERNEL(ROW_THREADS, 1)
add_rows(const AddRows op, const Operand operand, const Operand second, const Mix mix) {
  const int row = blockIdx.x, first = blockIdx.y * op.run, length = op.run;
  const Run weights(op.norm.weight, length);
  const Run y_weights(PAIRED ? op.pair.y_norm.weight : nullptr, length);
  const Run z_weights(PAIRED ? op.pair.z_norm.weight : nullptr, length);
  const Run gains(OPERANDS > 0 && operand.gain ? operand.gain + first : nullptr, length);
  const Run second_gains(OPERANDS > 1 && second.gain ? second.gain + first : nullptr, length);
  await_inputs();
  const bool live = row < *op.live;
  if (row > 0 && !live) return;
  const Run x(op.x.first ? op.x[row] + first : nullptr, length);
  Run y(op.y[row] + first, length);
  if constexpr (PAIRED) {
    Run z(PICKS ? nullptr : op.pair.z[row] + first, length);
    if constexpr (PICKS > 0) {
      UNROLL for (int four = 0; four < FOURS; four++) {
        const Floats4 sum = mixed(mix, row, first + smaller(Run::column(four), length - 4));
        UNROLL for (int i = 0; i < 4; i++) z.fours[four].at[i] += Run::column(four) < length ? sum.at[i] : 0.f;
      }
      z.store(op.pair.z[row] + first, length);
    }
    y.normalize(y_weights, length, op.pair.y_norm.eps);
    z.normalize(z_weights, length, op.pair.z_norm.eps);
    y.add(z);
  }
  if (op.norm.weight) y.normalize(weights, length, op.norm.eps);
  y.add(x);
  UNROLL for (int four = 0; four < FOURS; four++)
    UNROLL for (int i = 0; i < 4; i++) y.fours[four].at[i] *= op.scale;
  if (live) y.store(op.out[row] + first, length);
  if constexpr (OPERANDS > 0) y.store(operand, gains, row, first, length, live);
  if constexpr (OPERANDS > 1) y.store(second, second_gains, row, first, length, live);
}

#else

// Four logits a thread: a row's padding belongs to no other buffer. tanh(t) = 2 sigmoid(2t) - 1.
KERNEL(ROW_THREADS) cap_logits(const CapLogits op) {
  await_inputs();
  const int row = blockIdx.x, column = (blockIdx.y * ROW_THREADS + threadIdx.x) * 4, width = op.logits.width;
  if (row >= *op.live || column >= width) return;
  const float factor = op.cap ? 2.f * op.scale * reciprocal(op.cap) : op.scale;
  Floats4 values = *(Floats4*)(op.logits[row] + column);
  UNROLL for (int i = 0; i < 4; i++) {
    values.at[i] *= factor;
    if (op.cap) values.at[i] = fused(sigmoid(values.at[i]), 2.f * op.cap, -op.cap);
    if (op.bias) values.at[i] += op.bias[smaller(column + i, width - 1)];
  }
  *(Floats4*)(op.logits[row] + column) = values;
}

#endif
