// The arithmetic that brings DeltaNet's inputs to the recurrence: the convolution, unit lengths and gates.
// A lane takes four channels. Rows count from a sequence's first in the step.
// Macros: those of delta.h.
#pragma once
#include "mixers/delta.h"

enum Part { QUERY, KEY, VALUE, GATES, PARTS };

// A run's scale is divided by, so it must stay a normal float. What so small a decay keeps is lost in rounding.
#define LEAST_DECAY 0x1p-30f
#define LEAST_SCALE 0x1p-90f

// The nearest of the sequence's rows in the step, so that loads need no branches.
DEV int step_row(const Sequence& sequence, int row) {
  return sequence.first_row + smaller(larger(row, 0), sequence.rows - 1);
}

DEV int first_channel(const DeltaNet& net, int part, int head) { return (part * net.key_heads + head) * DELTA_DIM; }

// The input at `row`, which precedes the step.
DEV Floats4 earlier_input(const DeltaNet& net, const Sequence& sequence, int row, int channel) {
  Floats4 input = load4(net.ring_row(sequence, row) + channel);
  UNROLL for (int i = 0; i < 4; i++) input.at[i] = sequence.start + row >= 0 ? input.at[i] : 0.f;
  return input;
}

// The inputs that ROWS consecutive rows convolve.
template <int ROWS> struct Window {
  Floats4 inputs[HISTORY + ROWS];

  // `earlier` gives the input at a negative row. Only if PADDED may `first` be one.
  template <bool PADDED = false, class Earlier>
  DEV void load(const DeltaNet& net, const Sequence& sequence, int first, int channel, Earlier earlier) {
    UNROLL for (int i = 0; i < HISTORY + ROWS; i++)
      inputs[i] = load4(net.qkv[step_row(sequence, first + i - HISTORY)] + channel);
    if (first >= HISTORY) return;
    UNROLL for (int i = 0; i < HISTORY + ROWS * PADDED; i++) {
      const int row = first + i - HISTORY;
      const Floats4 input = earlier(smaller(PADDED ? larger(row, -HISTORY) : row, -1));
      UNROLL for (int j = 0; j < 4; j++) inputs[i].at[j] = row < 0 ? input.at[j] : inputs[i].at[j];
    }
  }
  template <bool PADDED = false>
  DEV void load(const DeltaNet& net, const Sequence& sequence, int first, int channel) {
    load<PADDED>(net, sequence, first, channel, [&](int row) { return earlier_input(net, sequence, row, channel); });
  }

  // For the lane's j'th channel, with its taps.
  DEV void convolve(int j, Floats4 taps, Floats4 (&mixed)[ROWS]) const {
    UNROLL for (int r = 0; r < ROWS; r++) {
      float sum = 0;
      UNROLL for (int tap = 0; tap < CONV_TAPS; tap++) sum = fused(taps.at[tap], inputs[r + tap].at[j], sum);
      mixed[r].at[j] = silu(sum);
    }
  }
};

DEV Floats4 load_taps(const DeltaNet& net, int channel) { return load4(net.conv + channel * CONV_TAPS); }

// wave_sum of each, level by level, so that the exchanges overlap.
template <int COUNT, int MASK = 1> DEV void wave_sums(float (&values)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; i++) values[i] += exchange<MASK>(values[i]);
  if constexpr (2 * MASK < WAVE) wave_sums<COUNT, 2 * MASK>(values);
}

// For a wave that holds a head's queries or keys.
template <int ROWS> DEV void set_lengths(int part, Floats4 (&mixed)[ROWS]) {
  const float length = part == QUERY ? 0.0883883476483184f : 1.f;  // DELTA_DIM ** -0.5
  float squares[ROWS];
  UNROLL for (int r = 0; r < ROWS; r++) squares[r] = sum_of_squares(mixed[r]);
  wave_sums(squares);
  UNROLL for (int r = 0; r < ROWS; r++) {
    const float scale = inverse_sqrt(squares[r] + 1e-6f) * length;
    UNROLL for (int j = 0; j < 4; j++) mixed[r].at[j] *= scale;
  }
}

// `gathered` is the product of a run's decays, up to this `place` in it.
DEV Gates gates_of(float beta, float gathered, int place) {
  if (place == DECAY_RUN - 1) return {-beta * gathered, beta, gathered, 1.f};
  return {-beta, beta * reciprocal(gathered), 1.f, gathered};
}

// What a head's gates need beside the step's inputs.
struct GateSource {
  float decay_rate, time_bias, earlier_scale;

  DEV static GateSource load(const DeltaNet& net, const Sequence& sequence, int head) {
    const float scale = net.record(sequence, LOG_LENGTH - 1, head).gates.scale;  // that of row -1
    return {net.decay_rate[head], net.time_bias[head], larger(scale, LEAST_SCALE)};
  }

  DEV float decay(float alpha) const {
    const float exact = exponential(decay_rate * softplus(alpha + time_bias));
    return exact < LEAST_DECAY ? LEAST_DECAY : exact;
  }

  // Each DECAY_RUN lanes ask about one row, and each of them finds one decay of its run.
  DEV Gates gates(const DeltaNet& net, const Sequence& sequence, int head, int row, int lane) const {
    const int place = (u32)(sequence.start + row) % DECAY_RUN, other = row - place + lane % DECAY_RUN;
    const float alpha = net.alpha[step_row(sequence, other)][head];
    const float beta = sigmoid(net.beta[step_row(sequence, row)][head]);
    float factor = decay(alpha);
    if (other < 0 || other > row) factor = other == -1 ? earlier_scale : 1.f;
    float gathered = 1;
    UNROLL for (int i = 0; i < DECAY_RUN; i++) gathered *= shuffle(factor, lane / DECAY_RUN * DECAY_RUN + i);
    return gates_of(beta, gathered, place);
  }
};
