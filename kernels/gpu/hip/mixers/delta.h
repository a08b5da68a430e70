// What DeltaNet's kernels share: the op's arguments, and the arithmetic before and after the recurrence.
// A wave takes one head of one row, with four values a lane.
// Macros: RING_LENGTH, LOG_LENGTH, and the op's GROUPED and SIGMOID_GATE.
#pragma once
#include "matmul/operand.h"
#include "mixers/common.h"

// A record of the log starts with k.
#define RECORD_UPDATE DELTA_DIM
#define RECORD_DECAY (2 * DELTA_DIM)

// state.matrices is [value head][column, permuted in fours][key dimension].
// state.ring is [position % RING_LENGTH][channel].
// state.log is [position % LOG_LENGTH][value head][DELTA_RECORD].
struct DeltaNet : DeltaArguments {
  DEV int channels() const { return (2 * key_heads + value_heads) * DELTA_DIM; }
  DEV int key_head(int head) const { return GROUPED ? head / (value_heads / key_heads) : head % key_heads; }
  DEV int first_value_head(int key) const { return GROUPED ? key * (value_heads / key_heads) : key; }
  DEV bool is_long(const Sequence& sequence) const { return sequence.rows >= long_rows && !sequence.drafts; }
  DEV float* matrix(int slot, int head) const {
    return state.matrices[slot] + head * DELTA_DIM * DELTA_DIM;
  }
  DEV float* ring_row(int slot, int position) const {
    return state.ring[slot] + (u32)position % RING_LENGTH * channels();
  }
  DEV float* record(const Sequence& sequence, int row, int head) const {
    const u32 entry = (u32)(sequence.start + row) % LOG_LENGTH;
    return state.log[sequence.slot] + (entry * value_heads + head) * DELTA_RECORD;
  }
};

// Heads share their queries' and keys' inputs, so a workgroup may write the ring only if the rows
// are too few to overwrite what another has yet to read. delta_ring writes it for the rest.
DEV bool fits_ring(const Sequence& sequence) { return sequence.rows + CONV_TAPS - 1 <= RING_LENGTH; }

DEV float sum_of_squares(Floats4 x) {
  float squares = 0;
  UNROLL for (int i = 0; i < 4; i++) squares = fused(x.at[i], x.at[i], squares);
  return squares;
}

// wave_sum of each, level by level, so that the exchanges overlap.
template <int COUNT, int MASK = 1> DEV void wave_sums(float (&values)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; i++) values[i] += exchange<MASK>(values[i]);
  if constexpr (2 * MASK < WAVE) wave_sums<COUNT, 2 * MASK>(values);
}

// All that multiplies a head's output but the norm's divisor.
DEV Floats4 output_gate(Floats4 z, Floats4 gain) {
  UNROLL for (int i = 0; i < 4; i++) z.at[i] = (SIGMOID_GATE ? sigmoid(z.at[i]) : silu(z.at[i])) * gain.at[i];
  return z;
}

DEV void store_output(const DeltaNet& net, const Operand& operand, int row, int column, Floats4 output,
                      Floats4 gate) {
  const float scale = rms_scale(wave_sum(sum_of_squares(output)), DELTA_DIM, net.norm.eps);
  UNROLL for (int i = 0; i < 4; i++) output.at[i] = output.at[i] * scale * gate.at[i];
  store4(net.out[row] + column, output);
  if (operand.blocks) store_operand(operand, row, column, output);
}
