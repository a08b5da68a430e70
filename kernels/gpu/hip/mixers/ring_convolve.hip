// A causal convolution of each channel. A thread takes four channels of a row.
//
// The threads of a sequence's first row also take its other rows that reach back into the ring, and then
// write the ring. So each part of the ring has one user, and one launch does it all.
// Macros: TAP_COUNT.
#include "matmul/operand.h"
#include "mixers/common.h"

DEV Floats4 gated(Floats4 x, const Rows& gate, int row, int channel) {
  if (!gate.first) return x;
  const Floats4 factors = load4(gate[row] + channel);
  UNROLL for (int i = 0; i < 4; i++) x.at[i] *= factors.at[i];
  return x;
}

// Grid: (channels / 4 / ROW_THREADS, rows).
KERNEL(ROW_THREADS) ring_convolve(const RingConvolve op, const Operand operand) {
  if ((int)blockIdx.y >= op.table.counts->rows) return leave_idle();
  const Sequence sequence = op.table.sequences[op.table.rows[blockIdx.y].sequence];
  const int own = blockIdx.y - sequence.first_row, width = op.x.width;
  if (own && own < op.history) return leave_idle();
  await_inputs();
  const int column = (blockIdx.x * ROW_THREADS + threadIdx.x) * 4, channel = column < width ? column : 0;
  if (column - (int)(threadIdx.x % WAVE) * 4 >= width) return;
  const bool wanted = column < width;
  float* ring = op.ring[sequence.slot] + channel;
  const auto input = [&](int row) { return gated(load4(op.x[row] + channel), op.in_gate, row, channel); };

  const int end = own ? own + 1 : smaller(larger(op.history, 1), sequence.rows);
  NO_UNROLL for (int token = own; token < end; token++) {
    const int row = sequence.first_row + token;
    Floats4 sum = {};
    UNROLL for (int tap = 0; tap < TAP_COUNT; tap++) {
      const int back = (TAP_COUNT - 1 - tap) * op.dilation, position = sequence.start + token - back;
      Floats4 u = {};
      if (back <= token) u = input(row - back);
      else if (position >= 0 && wanted) u = load4(ring + position % op.ring_length * width);
      const Floats4 weights = load4(op.weights + tap * width + channel);
      UNROLL for (int i = 0; i < 4; i++) sum.at[i] = fused(weights.at[i], u.at[i], sum.at[i]);
    }
    UNROLL for (int i = 0; i < 4; i++) sum.at[i] = op.activated ? silu(sum.at[i]) : sum.at[i];
    sum = gated(sum, op.out_gate, row, channel);
    if (op.accumulate && wanted) {
      const Floats4 before = load4(op.out[row] + channel);
      UNROLL for (int i = 0; i < 4; i++) sum.at[i] += before.at[i];
    }
    if (wanted) store4(op.out[row] + channel, sum);
    if (operand.blocks) store_operand(operand, row, column, sum, wanted);
  }
  if (own || !wanted) return;
  const int oldest = larger(sequence.rows - sequence.drafts - op.history, 0);
  NO_UNROLL for (int token = oldest; token < sequence.rows; token++)
    store4(ring + (sequence.start + token) % op.ring_length * width, input(sequence.first_row + token));
}
