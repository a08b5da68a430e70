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

// In the kernels below, blockIdx.x is the stream. A thread meets the same columns in every pass.
DEV void add_to_stream(const AddToStreams& op) {
  const int row = blockIdx.y;
  const float gate = 2.f * sigmoid(op.gates[row][blockIdx.x]);
  float* stream = op.x[row] + blockIdx.x * op.y.width;
  _Pragma("unroll 4") for (int column = threadIdx.x * 4; column < op.y.width; column += PASS_COLUMNS) {
    Floats4 x = load4(stream + column);
    const Floats4 y = load4(op.y[row] + column);
    UNROLL for (int i = 0; i < 4; i++) x.at[i] = fused(gate, y.at[i], x.at[i]);
    *(Floats4*)(stream + column) = x;
  }
}

DEV float stream_dot(const float* a, const float* b, int width) {
  float sum = 0;
  _Pragma("unroll 4") for (int column = threadIdx.x * 4; column < width; column += PASS_COLUMNS) {
    const Floats4 left = load4(a + column), right = load4(b + column);
    UNROLL for (int i = 0; i < 4; i++) sum = fused(left.at[i], right.at[i], sum);
  }
  return group_sum<ROW_THREADS>(sum);
}

DEV void normalize_stream(const NormalizeStreams& op, const Operand& operand) {
  const int width = op.x.width / op.streams, start = blockIdx.x * width;
  const float* row = op.x[blockIdx.y];
  const float scale = rms_scale(stream_dot(row + start, row + start, width), width, op.norm.eps);
  for (int first = 0; first < width; first += PASS_COLUMNS) {
    const int own = first + threadIdx.x * 4, column = start + own;
    Floats4 x = {};
    if (own < width) {
      const Floats4 given = load4(row + column), weights = load4(op.norm.weight + column);
      UNROLL for (int i = 0; i < 4; i++) x.at[i] = given.at[i] * scale * weights.at[i];
    }
    store_result(op.out, operand, column, x, own < width);
  }
}

KERNEL(ROW_THREADS) add_to_streams(const AddToStreams op) {
  await_inputs();
  if ((int)blockIdx.y < *op.live) add_to_stream(op);
}

KERNEL(ROW_THREADS) normalize_streams(const NormalizeStreams op, const Operand operand) {
  await_inputs();
  if ((int)blockIdx.y < *op.live) normalize_stream(op, operand);
}

KERNEL(ROW_THREADS)
add_and_normalize_streams(const NormalizeStreams op, const Operand operand, const AddToStreams added) {
  await_inputs();
  if ((int)blockIdx.y >= *op.live) return;
  add_to_stream(added);
  normalize_stream(op, operand);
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
