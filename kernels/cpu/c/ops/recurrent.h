// What DeltaNet and Mamba share: which of a step's rows a RecurrentState keeps, and where.
#pragma once

#include "op.h"

// The rows that the ring and the log may take: all but drafts that are too many.
INLINE long kept_rows(RecurrentState state, const Sequence *sequence) {
  return sequence->rows - (sequence->drafts > state.max_drafts ? sequence->drafts : 0);
}

// The first row that a later step may convolve again.
INLINE long first_remembered(const Sequence *sequence) {
  return max_of(0, sequence->rows - sequence->drafts - (CONV_TAPS - 1));
}

// A token's entry among `length` that are indexed by position. Earlier steps' tokens count back from -1.
INLINE float *in_slot(Buffer entries, const Sequence *sequence, long token, long length, long width) {
  return (float *)row_at(entries, sequence->slot) + (sequence->start + token) % length * width;
}
