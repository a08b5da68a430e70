// What Mamba's kernels share. Each waits for the one before, so no two workgroups race for a slot:
//
//   mamba_prepare   reads the ring     vbc, dt  ->  prepared rows (mamba_ops.py draws one)
//   mamba_scan      reads the log      prepared ->  y, in `out`; the state goes in and out of registers
//   mamba_finish    writes them both   y, z     ->  out, and the next product's operand
//
// The first two are for long sequences. For the others, mamba_decode does the work of both.
// Macros: STORE_PERIOD.
#pragma once
#include "mixers/state_log.h"

struct alignas(16) TimeStep { float time, decay; };
static_assert(sizeof(TimeStep) == MAMBA_STEP_FLOATS * sizeof(float), "mamba_ops.py reserves this much");

// state.matrices is [head][column, permuted in fours][MAMBA_STATE_DIM].
// A token counts from its sequence's first row in the step, and earlier ones back from -1.
struct MambaLayer : MambaArguments {
  DEV int channel_place(int channel) const { return heads * MAMBA_STEP_FLOATS + channel; }
  DEV float* matrix(const Sequence& sequence, int head) const {
    return state.matrices[sequence.slot] + head * MAMBA_HEAD_DIM * MAMBA_STATE_DIM;
  }
  DEV float* ring_row(const Sequence& sequence, int token) const {
    return state.ring[sequence.slot] + (u32)(sequence.start + token) % ring_length * vbc.width;
  }
  DEV float* record(const Sequence& sequence, int token) const {
    return state.log[sequence.slot] + (u32)(sequence.start + token) % log_length * record_width;
  }
  DEV bool is_long(const Sequence& sequence) const { return sequence.rows >= long_rows; }
  DEV LogSpan span(const Sequence& sequence) const { return log_span<STORE_PERIOD>(state, sequence); }

  // Only an earlier step wrote the ring, so it can be read ahead of the inputs.
  DEV Floats4 earlier_input(const Sequence& sequence, int token, int channel) const {
    Floats4 input = {};
    if (sequence.start + token >= 0) input = load4(ring_row(sequence, token) + channel);
    return input;
  }

  // The sequence that a row belongs to, or one with no rows. The whole wave must ask about the same row.
  DEV Sequence sequence_with(int row) const {
    const int count = table.counts->sequences;
    for (int first = 0; first < count; first += WAVE) {
      const Sequence& mine = table.sequences[smaller(first + (int)(threadIdx.x % WAVE), count - 1)];
      const u32 holders = ballot((u32)(row - mine.first_row) < (u32)mine.rows);
      if (holders) return table.sequences[first + count_bits((holders - 1) & ~holders)];
    }
    return {};
  }
};

// Of four channels.
struct Convolution {
  Floats4 bias, taps[CONV_TAPS];

  DEV static Convolution load(const MambaLayer& layer, int channel) {
    Convolution own = {load4(layer.conv_bias + channel)};
    UNROLL for (int tap = 0; tap < CONV_TAPS; tap++)
      own.taps[tap] = load4(layer.conv + tap * layer.vbc.width + channel);
    return own;
  }
  DEV Floats4 operator()(const Floats4 (&window)[CONV_TAPS]) const {
    Floats4 sum = bias;
    UNROLL for (int i = 0; i < 4; i++) {
      UNROLL for (int tap = 0; tap < CONV_TAPS; tap++) sum.at[i] = fused(taps[tap].at[i], window[tap].at[i], sum.at[i]);
      sum.at[i] = silu(sum.at[i]);
    }
    return sum;
  }
};

// A TimeStep, with its padding.
DEV Floats4 time_step(float dt, float time_bias, float decay_rate) {
  const float time = softplus(dt + time_bias);
  return {{time, exponential(decay_rate * time)}};
}
