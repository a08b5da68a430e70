// Ops on a residual of several streams. A thread takes four columns at a time, and blockIdx.y is the row.
#include "matmul/operand.h"
#include "mixers/common.h"

constexpr int PASS_COLUMNS = 4 * ROW_THREADS;

// The whole wave must call it.
DEV void store_result(const Rows& out, const Operand& operand, int column, Floats4 values, bool wanted) {
  if (wanted) store4(out[blockIdx.y] + column, values);
  if (operand.blocks) store_operand(operand, blockIdx.y, column, values, wanted);
}

// Grid: (columns / PASS_COLUMNS, rows), as for the next.
KERNEL(ROW_THREADS) apply_silu(const Silu op, const Operand operand) {
  await_inputs();
  const int row = blockIdx.y, column = blockIdx.x * PASS_COLUMNS + threadIdx.x * 4;
  if (row >= *op.live) return;
  const bool wanted = column < op.x.width;
  Floats4 x = load4(op.x[row] + (wanted ? column : 0));
  UNROLL for (int i = 0; i < 4; i++) x.at[i] = silu(x.at[i]);
  store_result(op.out, operand, column, x, wanted);
}

KERNEL(ROW_THREADS) mix_streams(const MixStreams op, const Operand operand) {
  await_inputs();
  const int row = blockIdx.y, column = blockIdx.x * PASS_COLUMNS + threadIdx.x * 4;
  if (row >= *op.live) return;
  const bool wanted = column < op.out.width;
  Floats4 sum = {};
  _Pragma("unroll 4") for (int first = 0; first < op.x.width; first += op.out.width) {
    const int at = first + (wanted ? column : 0);
    const Floats4 x = load4(op.x[row] + at), gates = load4(op.gates[row] + at);
    UNROLL for (int i = 0; i < 4; i++) sum.at[i] = fused(sigmoid(gates.at[i]), x.at[i], sum.at[i]);
  }
  store_result(op.out, operand, column, sum, wanted);
}

// In the kernels below, blockIdx.x is the stream.
DEV float stream_dot(const float* a, const float* b, int width) {
  float sum = 0;
  _Pragma("unroll 4") for (int column = threadIdx.x * 4; column < width; column += PASS_COLUMNS) {
    const Floats4 left = load4(a + column), right = load4(b + column);
    UNROLL for (int i = 0; i < 4; i++) sum = fused(left.at[i], right.at[i], sum);
  }
  return group_sum<ROW_THREADS>(sum);
}

KERNEL(ROW_THREADS) gate_streams(const GateStreams op) {
  await_inputs();
  const int row = blockIdx.y, width = op.value.width, start = blockIdx.x * width;
  if (row >= *op.live) return;
  const float match = stream_dot(op.keys[row] + start, op.queries[row] + start, width) * inverse_sqrt(width);
  const float size = larger(magnitude(match), 1e-6f), root = size * inverse_sqrt(size);
  const float gate = sigmoid(match > 0 ? root : match < 0 ? -root : match);
  for (int column = threadIdx.x * 4; column < width; column += PASS_COLUMNS) {
    Floats4 value = load4(op.value[row] + column);
    UNROLL for (int i = 0; i < 4; i++) value.at[i] *= gate;
    store4(op.out[row] + start + column, value);
  }
}

#ifdef FOURS
#include "run.h"

// Leaves the sum both in memory and in `x`.
DEV void add_to_stream(const AddToStreams& op, Run& x) {
  const int row = blockIdx.y, width = op.y.width;
  const Run y(op.y[row], width);
  const float gate = 2.f * sigmoid(op.gates[row][blockIdx.x]);
  UNROLL for (int four = 0; four < FOURS; four++)
    UNROLL for (int i = 0; i < 4; i++) x.fours[four].at[i] = fused(gate, y.fours[four].at[i], x.fours[four].at[i]);
  x.store(op.x[row] + blockIdx.x * width, width);
}

template <class Add> DEV void normalize_stream(const NormalizeStreams& op, const Operand& operand, Add add) {
  const int row = blockIdx.y, width = op.x.width / op.streams, start = blockIdx.x * width;
  const Run weights(op.norm.weight + start, width), gains(operand.gain ? operand.gain + start : nullptr, width);
  await_inputs();
  if (row >= *op.live) return;
  Run x(op.x[row] + start, width);
  add(x);
  x.normalize(weights, width, op.norm.eps);
  x.store(op.out[row] + start, width);
  if (operand.blocks) x.store(operand, gains, row, start, width, true);
}

KERNEL(ROW_THREADS) add_to_streams(const AddToStreams op) {
  await_inputs();
  if ((int)blockIdx.y >= *op.live) return;
  Run x(op.x[blockIdx.y] + blockIdx.x * op.y.width, op.y.width);
  add_to_stream(op, x);
}

KERNEL(ROW_THREADS) normalize_streams(const NormalizeStreams op, const Operand operand) {
  normalize_stream(op, operand, [](Run&) {});
}

KERNEL(ROW_THREADS)
add_and_normalize_streams(const NormalizeStreams op, const Operand operand, const AddToStreams added) {
  normalize_stream(op, operand, [&](Run& x) { add_to_stream(added, x); });
}

#endif
