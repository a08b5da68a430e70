// What DeltaNet's kernels share: the op's arguments, its form of the recurrence, and its output.
//
// For each row, with S the head's DELTA_DIM x DELTA_DIM state, the op is:
//   S *= decay;   update = beta * (v - S' k);   S += k update';   output = S' q
//
// Decaying S would be a quarter of that work. So S is kept as scale * M, where `scale` gathers the decays,
// and only the last of each DECAY_RUN positions multiplies them into M:
//   update = weight * v + feedback * M' k;   M = rescale * M + k update';   output = scale * M' q
// Runs lie at absolute positions, so how the rows fall into steps changes nothing.
//
// Most sequences need only delta_net.hip, and a step of one row only delta_token.hip.
// A long sequence goes through four kernels:
//   delta_prepare   its queries, keys and gates
//   delta_scan      the recurrence on every unit, up to where the matrices are stored
//   delta_net       the few rows that go to the log
//   delta_finish    the norm of what the scan left, and the ring
// Macros: RING_LENGTH, LOG_LENGTH, STORE_PERIOD, and the op's KEY_HEADS, VALUE_HEADS, GROUPED and SIGMOID_GATE.
#pragma once
#include "matmul/operand.h"
#include "mixers/state_log.h"

constexpr int DECAY_RUN = 4;

struct alignas(16) Gates { float feedback, weight, rescale, scale; };

struct Record {
  float k[DELTA_DIM], update[DELTA_DIM];
  Gates gates;
};
static_assert(sizeof(Record) == DELTA_RECORD * sizeof(float), "ops.py reserves this much");

struct QueryAndKey { float q[DELTA_DIM], k[DELTA_DIM]; };

// state.matrices is [value head][column, permuted in fours][key dimension].
// state.ring is [position % RING_LENGTH][channel].
// state.log is [position % LOG_LENGTH][value head], of Records.
struct DeltaNet : DeltaArguments {
  static constexpr int key_heads = KEY_HEADS, value_heads = VALUE_HEADS;  // so that none takes a register

  DEV int channels() const { return (2 * key_heads + value_heads) * DELTA_DIM; }
  DEV int key_head(u32 head) const { return GROUPED ? head / (value_heads / key_heads) : head % key_heads; }
  DEV int value_head(int key, int nth) const {
    return GROUPED ? key * (value_heads / key_heads) + nth : nth * key_heads + key;
  }
  DEV bool is_long(const Sequence& sequence) const { return sequence.rows - sequence.drafts >= long_rows; }
  DEV LogSpan span(const Sequence& sequence) const { return log_span<STORE_PERIOD>(state, sequence); }
  DEV float* matrix(int slot, int head) const {
    return state.matrices[slot] + head * DELTA_DIM * DELTA_DIM;
  }
  DEV float* ring_row(const Sequence& sequence, int row) const {
    return state.ring[sequence.slot] + (u32)(sequence.start + RING_LENGTH + row) % RING_LENGTH * channels();
  }
  DEV Record& record(const Sequence& sequence, int row, int head) const {
    const u32 entry = (u32)(sequence.start + row) % LOG_LENGTH;
    return ((Record*)state.log[sequence.slot])[entry * value_heads + head];
  }
  DEV QueryAndKey& query_and_key(int step_row, int key) const {
    return ((QueryAndKey*)queries_and_keys[key])[step_row];
  }
  DEV Gates& gates(int step_row, int head) const { return ((Gates*)row_gates[step_row])[head]; }
};

// Heads share their queries' and keys' inputs, so a workgroup may write the ring only if the rows
// are too few to overwrite what another has yet to read. delta_tail.hip writes it for the rest.
DEV bool fits_ring(const Sequence& sequence) { return sequence.rows + HISTORY <= RING_LENGTH; }

DEV float sum_of_squares(Floats4 x) {
  float squares = 0;
  UNROLL for (int i = 0; i < 4; i++) squares = fused(x.at[i], x.at[i], squares);
  return squares;
}

// All that multiplies a head's output but the norm's divisor.
DEV Floats4 output_gate(Floats4 z, Floats4 gain) {
  UNROLL for (int i = 0; i < 4; i++) z.at[i] = (SIGMOID_GATE ? sigmoid(z.at[i]) : silu(z.at[i])) * gain.at[i];
  return z;
}

// A wave takes one head of one row, with four values a lane. `output` is M' q.
DEV void store_output(const DeltaNet& net, const Operand& operand, int row, int column, Floats4 output,
                      float state_scale, Floats4 gate) {
  UNROLL for (int i = 0; i < 4; i++) output.at[i] *= state_scale;
  const float scale = rms_scale(wave_sum(sum_of_squares(output)), DELTA_DIM, net.norm.eps);
  UNROLL for (int i = 0; i < 4; i++) output.at[i] = output.at[i] * scale * gate.at[i];
  store4(net.out[row] + column, output);
  if (operand.blocks) store_operand(operand, row, column, output);
}
