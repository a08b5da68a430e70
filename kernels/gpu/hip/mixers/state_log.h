// Which positions of a sequence lie in its stored matrices, and which in its log.
//
// Moving the matrices is most of a decoder's work, so they are stored only when the certain positions
// pass a multiple of a period. The log keeps the rest, which always include the last certain one:
//
//   position   0 ........ 7 | 8 9 10  | 11 12            with a period of 4, and 11 certain positions
//              in matrices  | certain | drafts
//                           |<---- log ---->|
//
// All follows from a sequence's line in the table, so a slot is whole by itself, wherever it is copied.
#pragma once
#include "mixers/common.h"

// In rows from the sequence's first in this step. Earlier positions count back from -1.
struct LogSpan {
  int loaded;  // the matrices are found with all rows before this one
  int stored;  // and are left so. The log is left with the rows from here
  int end;     // to here
};

template <int PERIOD> DEV LogSpan log_span(const RecurrentState& state, const Sequence& sequence) {
  const auto in_matrices = [&](int certain_rows) {
    return (int)((u32)larger(sequence.start + certain_rows - 1, 0) / PERIOD * PERIOD) - sequence.start;
  };
  return {in_matrices(-sequence.replay), in_matrices(sequence.rows - sequence.drafts),
          kept_rows(state, sequence)};
}
