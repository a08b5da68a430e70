// What attention and the recurrences share.
#pragma once
#include "numeric.h"
#include "declared.h"

constexpr int HISTORY = CONV_TAPS - 1;  // the earlier inputs that a convolution reads

DEV Floats4 load4(const float* at) { return *(const Floats4*)at; }
DEV int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }

// The rows that the ring and the log may take: all but drafts that are too many.
DEV int kept_rows(const RecurrentState& state, const Sequence& sequence) {
  return sequence.rows - (sequence.drafts > state.max_drafts ? sequence.drafts : 0);
}

// For a workgroup with no work. It makes room at once, but for the first: a kernel must not end
// before the one ahead of it.
DEV void leave_idle() {
  if (blockIdx.x == 0 && blockIdx.y == 0) await_inputs();
}

// The sum of this lane's value and all before it, in this round and earlier ones.
DEV int running_sum(int value, int& carried, int lane) {
  value = sum_through(value, lane) + carried;
  carried = broadcast(value, WAVE - 1);
  return value;
}
