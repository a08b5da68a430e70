// What DeltaNet must leave until all the recurrence's workgroups have ended.
// Macros: those of delta.h, and BLOCK_THREADS.
#include "mixers/delta.h"

// Normalises and gates long sequences' outputs in place. Grid: (value heads / waves, rows).
KERNEL(BLOCK_THREADS) delta_norm(DeltaNet net, Operand operand) {
  const int row = blockIdx.y, column = (blockIdx.x * BLOCK_THREADS + threadIdx.x) * 4;
  if (row >= net.table.counts->rows || !net.is_long(net.table.sequences[net.table.rows[row].sequence]))
    return leave_idle();
  await_inputs();
  if (column >= net.value_heads * DELTA_DIM) return;
  const Floats4 gate = output_gate(load4(net.z[row] + column), load4(net.norm.weight + column % DELTA_DIM));
  store_output(net, operand, row, column, load4(net.out[row] + column), gate);
}

// Keeps the inputs that the next step may convolve. Grid: (channels / 4 / BLOCK_THREADS, sequences).
KERNEL(BLOCK_THREADS) delta_ring(DeltaNet net) {
  const Sequence sequence = net.table.sequences[blockIdx.y];
  if ((int)blockIdx.y >= net.table.counts->sequences || fits_ring(sequence)) return leave_idle();
  await_inputs();
  const int channel = (blockIdx.x * BLOCK_THREADS + threadIdx.x) * 4;
  if (channel >= net.channels()) return;
  const int oldest = larger(sequence.rows - sequence.drafts - (CONV_TAPS - 1), 0);
  const int end = kept_rows(net.state, sequence);
  NO_UNROLL for (int first = oldest; first < end; first += 4) {
    Floats4 inputs[4];
    UNROLL for (int i = 0; i < 4; i++)
      inputs[i] = load4(net.qkv[sequence.first_row + smaller(first + i, sequence.rows - 1)] + channel);
    UNROLL for (int i = 0; i < 4; i++)
      if (first + i < end)
        store4(net.ring_row(sequence.slot, sequence.start + first + i) + channel, inputs[i]);
  }
}
