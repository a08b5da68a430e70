// Brings a head's inputs to the recurrence: the convolution, the unit lengths and the gates.
// Macros: those of delta.h, and RUN, the consecutive rows that a wave takes at once.
#pragma once
#include "mixers/delta.h"

constexpr int STAGING_WAVES = 8;
constexpr int STAGED_ROWS = 16;
constexpr int HISTORY = CONV_TAPS - 1;
static_assert(STAGED_ROWS >= MAX_LOGGED_ROWS, "a replay is staged at once");

enum Part { QUERY, KEY, VALUE, GATES, PARTS };  // what a wave stages

struct alignas(8) Gates { float decay, beta; };

union HeadRow {
  float at[DELTA_DIM];
  Floats4 lanes[WAVE];
};

// In shared memory. Row r of a sequence is at r % STAGED_ROWS.
struct Staged {
  HeadRow mixed[GATES][STAGED_ROWS];
  HeadRow taps[GATES][4];  // for each of a lane's four channels
  HeadRow history[GATES][HISTORY];
  Gates gates[STAGED_ROWS];
  float decay_rate, time_bias;
};

// One of the STAGING_WAVES.
struct Stager {
  const DeltaNet& net;
  const Sequence& sequence;
  Staged& staged;
  const int head, key_head, wave;
  int lane;

  DEV int part() const { return wave % PARTS; }
  DEV int first_run() const { return wave / PARTS * RUN; }
  DEV int channel() const {
    return (part() * net.key_heads + (part() == VALUE ? head : key_head)) * DELTA_DIM + lane * 4;
  }
  DEV float* ring_row(int row) const {
    return net.ring_row(sequence.slot, sequence.start + RING_LENGTH + row) + channel();
  }
  // The nearest of the sequence's rows in the step, so that loads need no branches.
  DEV int step_row(int row) const {
    return sequence.first_row + smaller(larger(row, 0), sequence.rows - 1);
  }

  // All that does not depend on this step's inputs. Logged updates take the place of values.
  DEV void stage_past() {
    if (wave == GATES) {
      staged.decay_rate = net.decay_rate[head];
      staged.time_bias = net.time_bias[head];
    } else if (wave < GATES) {
      Floats4 taps[4], history[HISTORY];
      UNROLL for (int i = 0; i < 4; i++) taps[i] = load4(net.conv + (channel() + i) * CONV_TAPS);
      UNROLL for (int i = 0; i < HISTORY; i++) history[i] = load4(ring_row(i - HISTORY));
      UNROLL for (int i = 0; i < 4; i++) staged.taps[wave][i].lanes[lane] = taps[i];
      UNROLL for (int i = 0; i < HISTORY; i++)
        staged.history[wave][i].lanes[lane] = sequence.start + i >= HISTORY ? history[i] : Floats4{};
    }
    NO_UNROLL for (int t = STAGING_WAVES - 1 - wave; t < sequence.replay; t += STAGING_WAVES) {
      const float* record = net.record(sequence, t - sequence.replay, head);
      const Floats4 k = load4(record + lane * 4), update = load4(record + RECORD_UPDATE + lane * 4);
      const float decay = record[RECORD_DECAY];
      staged.mixed[KEY][t].lanes[lane] = k;
      staged.mixed[VALUE][t].lanes[lane] = update;
      staged.gates[t].decay = decay;
    }
  }

  DEV void load_window(int row, Floats4 (&window)[HISTORY + RUN]) const {
    UNROLL for (int i = 0; i < HISTORY + RUN; i++)
      window[i] = load4(net.qkv[step_row(row + i - HISTORY)] + channel());
    if (row >= HISTORY) return;
    UNROLL for (int i = 0; i < HISTORY; i++) {
      const Floats4 earlier = staged.history[part()][smaller(row + i, HISTORY - 1)].lanes[lane];
      UNROLL for (int j = 0; j < 4; j++)
        window[i].at[j] = row + i < HISTORY ? earlier.at[j] : window[i].at[j];
    }
  }

  DEV void convolve(int row, bool writes_ring) {
    Floats4 window[HISTORY + RUN], mixed[RUN];
    load_window(row, window);
    UNROLL for (int j = 0; j < 4; j++) {
      const Floats4 taps = staged.taps[part()][j].lanes[lane];
      UNROLL for (int r = 0; r < RUN; r++) {
        float sum = 0;
        UNROLL for (int tap = 0; tap < CONV_TAPS; tap++)
          sum = fused(taps.at[tap], window[r + tap].at[j], sum);
        mixed[r].at[j] = silu(sum);
      }
    }
    if (part() != VALUE) {
      const float length = part() == QUERY ? 0.0883883476483184f : 1.f;  // DELTA_DIM ** -0.5
      float squares[RUN];
      UNROLL for (int r = 0; r < RUN; r++) squares[r] = sum_of_squares(mixed[r]);
      wave_sums(squares);
      UNROLL for (int r = 0; r < RUN; r++) {
        const float scale = inverse_sqrt(squares[r] + 1e-6f) * length;
        UNROLL for (int j = 0; j < 4; j++) mixed[r].at[j] *= scale;
      }
    }
    UNROLL for (int r = 0; r < RUN; r++)
      staged.mixed[part()][(u32)row % STAGED_ROWS + r].lanes[lane] = mixed[r];
    if (!writes_ring || (part() != VALUE && head != net.first_value_head(key_head))) return;
    UNROLL for (int r = 0; r < RUN; r++)
      if (row + r < sequence.rows) store4(ring_row(row + r), window[HISTORY + r]);
  }

  DEV void stage_gates(int first) {
    const int row = first + lane % RUN;
    const float alpha = net.alpha[step_row(row)][head], beta = net.beta[step_row(row)][head];
    const float decay = exponential(staged.decay_rate * softplus(alpha + staged.time_bias));
    staged.gates[(u32)row % STAGED_ROWS] = {decay, sigmoid(beta)};
  }

  // Eight rows, one for each lane in the reach of a cache line.
  DEV void prefetch_rows(int first) const {
    const int row = step_row(first + lane % 8);
    if (part() != GATES) prefetch(net.qkv[row] + channel());
    else prefetch((lane / 8 % 2 ? net.alpha[row] : net.beta[row]) + head);
  }
};
