// DeltaNet's recurrence, over staged rows.
// Macros: those of delta_rows.h and state_columns.h.
#pragma once
#include "mixers/delta_rows.h"
#include "mixers/state_columns.h"

static_assert(DELTA_DIM == COLUMN_LENGTH, "a column has a value for each key dimension");

// `t` is a place in `staged`.
struct State : StateColumns {
  const Staged& staged;

  DEV KeyVector vector(Part part, int t) const { return KeyVector::load(staged.mixed[part][t].at, member); }
  DEV float value(int t) const { return staged.mixed[VALUE][t].at[column]; }

  DEV void replay(int count) {
    NO_UNROLL for (int t = 0; t < count; t++) advance(vector(KEY, t), value(t), staged.gates[t].decay);
  }

  // Gives the first column's update.
  DEV float take_in(int t) {
    const KeyVector k = vector(KEY, t);
    const Gates gates = staged.gates[t];
    const float update = gates.beta * fused(-gates.decay, dot(k), value(t));
    advance(k, update, gates.decay);
    return update;
  }
};

DEV State empty_state(const Staged& staged, u32 thread) { return {empty_columns(thread), staged}; }
