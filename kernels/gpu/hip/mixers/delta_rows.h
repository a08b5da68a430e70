// Stages one head's rows in shared memory, for delta_net.hip.
// Macros: those of delta.h, and STAGED_ROWS.
#pragma once
#include "mixers/delta_inputs.h"

constexpr int STAGING_WAVES = 8;
constexpr int RUN = 2;  // the consecutive rows that a wave takes at once
static_assert(STORE_PERIOD + LOG_LENGTH / 2 <= STAGED_ROWS, "a replay is staged at once");

union HeadRow {
  float at[DELTA_DIM];
  Floats4 lanes[WAVE];
};

struct Staged {
  HeadRow mixed[GATES][STAGED_ROWS];
  HeadRow taps[GATES][4];  // for each of a lane's four channels
  HeadRow history[GATES][HISTORY];
  Gates gates[STAGED_ROWS];
  GateSource gate_source;
};

// One of the STAGING_WAVES, which stages one Part. `t` is a place in `staged`.
struct Stager {
  const DeltaNet& net;
  const Sequence& sequence;
  Staged& staged;
  const int head, key_head, wave, lane;

  // For each use, so that nothing derived from it holds a register through the recurrence.
  DEV static Stager anew(const DeltaNet& net, const Sequence& sequence, Staged& staged, int head) {
    const u32 thread = unhoisted(threadIdx.x);
    return {net, sequence, staged, head, net.key_head(head), broadcast(thread / WAVE, 0), (int)(thread % WAVE)};
  }

  DEV int part() const { return (u32)wave % PARTS; }
  DEV int first_run() const { return (u32)wave / PARTS * RUN; }
  DEV int channel() const { return first_channel(net, part(), part() == VALUE ? head : key_head) + lane * 4; }

  // All that does not depend on this step's inputs, with the last `logged` positions' records.
  // Their updates take the place of values.
  DEV void stage_past(int logged) const {
    if (wave == GATES) {
      const GateSource source = GateSource::load(net, sequence, head);
      if (lane == 0) staged.gate_source = source;
    } else if (wave < GATES) {
      Floats4 taps[4], history[HISTORY];
      UNROLL for (int i = 0; i < 4; i++) taps[i] = load_taps(net, channel() + i);
      UNROLL for (int i = 0; i < HISTORY; i++) history[i] = earlier_input(net, sequence, i - HISTORY, channel());
      UNROLL for (int i = 0; i < 4; i++) staged.taps[wave][i].lanes[lane] = taps[i];
      UNROLL for (int i = 0; i < HISTORY; i++) staged.history[wave][i].lanes[lane] = history[i];
    }
    NO_UNROLL for (int t = STAGING_WAVES - 1 - wave; t < logged; t += STAGING_WAVES) {
      const Record& record = net.record(sequence, t - logged, head);
      const Floats4 k = load4(record.k + lane * 4), update = load4(record.update + lane * 4);
      const float rescale = record.gates.rescale;
      staged.mixed[KEY][t].lanes[lane] = k;
      staged.mixed[VALUE][t].lanes[lane] = update;
      staged.gates[t].rescale = rescale;
    }
  }

  DEV void convolve(int row, int t) const {
    Window<RUN> window;
    window.load(net, sequence, row, channel(),
                [&](int earlier) { return staged.history[part()][earlier + HISTORY].lanes[lane]; });
    Floats4 mixed[RUN];
    UNROLL for (int j = 0; j < 4; j++) window.convolve(j, staged.taps[part()][j].lanes[lane], mixed);
    if (part() != VALUE) set_lengths(part(), mixed);
    UNROLL for (int r = 0; r < RUN; r++) staged.mixed[part()][t + r].lanes[lane] = mixed[r];
    if (!fits_ring(sequence) || (part() != VALUE && head != net.value_head(key_head, 0))) return;
    UNROLL for (int r = 0; r < RUN; r++)
      if (row + r < sequence.rows) store4(net.ring_row(sequence, row + r) + channel(), window.inputs[HISTORY + r]);
  }

  DEV void stage_gates(int row, int t) const {
    const int r = lane / DECAY_RUN % RUN;
    staged.gates[t + r] = staged.gate_source.gates(net, sequence, head, row + r, lane);
  }

  // Eight rows, one for each lane in the reach of a cache line.
  DEV void prefetch_rows(int first) const {
    const int row = step_row(sequence, first + lane % 8);
    if (part() != GATES) prefetch(net.qkv[row] + channel());
    else prefetch((lane / 8 % 2 ? net.alpha[row] : net.beta[row]) + head);
  }
};
