// AddRows and CapLogits.
#include "matmul/mix.h"
#include "matmul/operand.h"
#include "matmul/upcoming.h"

#ifdef FOURS

// A run of one row, dealt to a workgroup: each thread holds FOURS times four values, zeros past the end.
struct Run {
  Floats4 fours[FOURS];

  static DEV int column(int four) { return (four * ROW_THREADS + threadIdx.x) * 4; }

  DEV Run(const float* from, int length) {
    UNROLL for (int four = 0; four < FOURS; four++)
      fours[four] = from && column(four) < length ? *(const Floats4*)(from + column(four)) : Floats4{};
  }

  DEV void add(const Run& other) {
    UNROLL for (int four = 0; four < FOURS; four++)
      UNROLL for (int i = 0; i < 4; i++) fours[four].at[i] += other.fours[four].at[i];
  }

  DEV void mix(const Mix& mix, int row, int first, int length, float* out) {
    UNROLL for (int four = 0; four < FOURS; four++) {
      const Floats4 sum = mixed(mix, row, first + smaller(column(four), length - 4));
      if (column(four) < length) UNROLL for (int i = 0; i < 4; i++) fours[four].at[i] += sum.at[i];
    }
    UNROLL for (int four = 0; four < FOURS; four++)
      if (column(four) < length) *(Floats4*)(out + first + column(four)) = fours[four];
  }

  DEV void normalize(const Run& weights, int length, float eps) {
    float squares = 0;
    UNROLL for (int four = 0; four < FOURS; four++)
      UNROLL for (int i = 0; i < 4; i++) squares = fused(fours[four].at[i], fours[four].at[i], squares);
    const float scale = rms_scale(group_sum<ROW_THREADS>(squares), length, eps);
    UNROLL for (int four = 0; four < FOURS; four++)
      UNROLL for (int i = 0; i < 4; i++) fours[four].at[i] = fours[four].at[i] * scale * weights.fours[four].at[i];
  }
};

// A workgroup has one run of one row, which stays in registers. The result can also be left as operands.
// With PICKS, the pair's z is first made here: it is the mix of the experts before.
BOUNDED_KERNEL(ROW_THREADS, 1) add_rows(const AddRows op, const Operand operand, const Operand second, const Mix mix) {
  const int row = blockIdx.x, first = blockIdx.y * op.run, length = op.run;
  const Run weights(op.norm.weight, length);
  const Run y_weights(PAIRED ? op.pair.y_norm.weight : nullptr, length);
  const Run z_weights(PAIRED ? op.pair.z_norm.weight : nullptr, length);
  prefetch_vector(operand.gain, operand.columns), prefetch_vector(second.gain, second.columns);
  await_inputs();
  if (row > 0 && row >= *op.live) return;
  const Run x(op.x.first ? op.x[row] + first : nullptr, length);
  Run y(op.y[row] + first, length);
  if constexpr (PAIRED) {
    Run z(PICKS ? nullptr : op.pair.z[row] + first, length);
    if constexpr (PICKS > 0) z.mix(mix, row, first, length, op.pair.z[row]);
    y.normalize(y_weights, length, op.pair.y_norm.eps);
    z.normalize(z_weights, length, op.pair.z_norm.eps);
    y.add(z);
  }
  if (op.norm.weight) y.normalize(weights, length, op.norm.eps);
  y.add(x);
  const bool live = row < *op.live;
  UNROLL for (int four = 0; four < FOURS; four++) {
    const int column = first + Run::column(four);
    const bool wanted = live && Run::column(four) < length;
    UNROLL for (int i = 0; i < 4; i++) y.fours[four].at[i] *= op.scale;
    if (wanted) *(Floats4*)(op.out[row] + column) = y.fours[four];
    if (operand.blocks) store_operand(operand, row, column, y.fours[four], wanted);
    if (second.blocks) store_operand(second, row, column, y.fours[four], wanted);
  }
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
