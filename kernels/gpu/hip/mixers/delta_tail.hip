// What DeltaNet must leave until all the recurrence's workgroups have ended.
// Macros: those of delta.h, and BLOCK_THREADS.
#include "mixers/delta.h"

DEV int oldest_in_ring(const Sequence& sequence) { return larger(sequence.rows - sequence.drafts - HISTORY, 0); }

// Keeps the inputs that the next step may convolve, and normalises and gates the scan's outputs in place.
// Grid: (value heads / waves, rows).
KERNEL(BLOCK_THREADS) delta_finish(const DeltaNet net, const Operand operand) {
  const int row = blockIdx.y, column = (blockIdx.x * BLOCK_THREADS + threadIdx.x) * 4;
  if (row >= net.table.counts->rows) return leave_idle();
  const int index = net.table.rows[row].sequence, width = net.value_heads * DELTA_DIM;
  const Floats4 gain = load4(net.norm.weight + column % DELTA_DIM);
  await_inputs();
  if (column >= width) return;

  // Nearly every row is the scan's, so these need not wait for the table to say so.
  const Floats4 z = load4(net.z[row] + column), output = load4(net.out[row] + column);
  const float scale = net.gates(row, column / DELTA_DIM).scale;
  const Sequence sequence = net.table.sequences[index];
  const int token = row - sequence.first_row;
  if (net.is_long(sequence) && token < net.span(sequence).stored)
    store_output(net, operand, row, column, output, scale, output_gate(z, gain));
  if (fits_ring(sequence) || token < oldest_in_ring(sequence) || token >= kept_rows(net.state, sequence)) return;
  NO_UNROLL for (int channel = column; channel < net.channels(); channel += width)
    store4(net.ring_row(sequence, token) + channel, load4(net.qkv[row] + channel));
}

// The ring alone, for plans with no scan. Grid: (channels / 4 / BLOCK_THREADS, sequences).
KERNEL(BLOCK_THREADS) delta_ring(const DeltaNet net) {
  const Sequence sequence = net.table.sequences[blockIdx.y];
  if ((int)blockIdx.y >= net.table.counts->sequences || fits_ring(sequence)) return leave_idle();
  await_inputs();
  const int channel = (blockIdx.x * BLOCK_THREADS + threadIdx.x) * 4;
  if (channel >= net.channels()) return;
  const int end = kept_rows(net.state, sequence);
  NO_UNROLL for (int first = oldest_in_ring(sequence); first < end; first += 4) {
    Floats4 inputs[4];
    UNROLL for (int i = 0; i < 4; i++)
      inputs[i] = load4(net.qkv[sequence.first_row + smaller(first + i, sequence.rows - 1)] + channel);
    UNROLL for (int i = 0; i < 4; i++)
      if (first + i < end) store4(net.ring_row(sequence, first + i) + channel, inputs[i]);
  }
}
