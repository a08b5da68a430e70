// A draft needs only its token, so it reads a 2-bit copy of the output matrix, and rescores the few
// tokens that look best from the matrix itself. No reply depends on any of this arithmetic.
//
//   x --> round_hidden --> estimate_logits --> rescore_best --> choose_draft --> token
//         int8             the copy            the matrix       a thread for each candidate
//
// The copy holds weight = mean[column] + spread[column] * scale[token] * (code - 1.5). The means add the
// same to every logit, so estimates leave them out, and are only ever compared with each other.
//
// In a trained model a few columns hold most of x's length, and would give most of the error. So the copy has
// its WIDE_COLUMNS loudest once more, as int8. Only real rows of x show which they are: each draft adds to the
// columns' loudness, and now and then they are chosen again.
//
// Token t is in class t % CLASSES, and the copy's rows go class by class. Each class names its own
// candidates, so no workgroup needs another's, and likely tokens, which have near ids, seldom compete.
//
// Rows lie in stacks, which are cut into pieces of 64 columns: [stack][piece][row][16 bytes], or see BUNDLE.
// Column 16 w + 4 q + b of a piece is in word w, byte b, from bit 2 q. The wide columns' pieces come last.
#pragma once
#include "declared.h"
#include "numeric.h"

constexpr int COPY_COLUMNS = (COLUMNS + BLOCK - 1) / BLOCK * BLOCK;
constexpr int PIECE_COLUMNS = 64, PIECES = COPY_COLUMNS / PIECE_COLUMNS;
constexpr int COPY_ROWS = (VOCABULARY + STACK_ROWS - 1) / STACK_ROWS * STACK_ROWS;
constexpr int CLASS_ROWS = COPY_ROWS / CLASSES;
constexpr int WIDE_PIECES = WIDE_COLUMNS / 16;
constexpr float MIDDLE_CODE = 1.5f, WIDE_STEPS = 16;  // of a wide code, in one step of the others
constexpr u8 NARROW = 255;                            // in place of a column's index among the wide

// A thread ranks runs of eight of a class's estimates, so those are of tokens that lie far apart.
constexpr int CLASS_RUNS = CLASS_ROWS / 8;
DEV int token_at(int token_class, u32 place) {
  return (place % 8 * CLASS_RUNS + place / 8) * CLASSES + token_class;
}
DEV int copy_row_of(u32 token) {
  return token % CLASSES * CLASS_ROWS + token / CLASSES % CLASS_RUNS * 8 + token / CLASSES / CLASS_RUNS;
}

// So many of a row's pieces lie together, because neighbouring lanes take them (tile.h).
#if defined(__AMDGCN__)
constexpr int BUNDLE = 1;
#else
constexpr int BUNDLE = 4;
#endif
constexpr int WIDE_BUNDLE = BUNDLE < WIDE_PIECES ? BUNDLE : WIDE_PIECES;

template <int SIZE> DEV u32 bundled(u32 piece, u32 row, u32 rows) {
  return (piece / SIZE * rows + row) * SIZE + piece % SIZE;
}

DEV Words4* stack_of(const DraftHead& head, u32 row) {
  return (Words4*)head.codes + row / STACK_ROWS * (PIECES + WIDE_PIECES) * STACK_ROWS;
}
DEV Words4* piece_of(const DraftHead& head, u32 row, u32 piece) {
  return stack_of(head, row) + bundled<BUNDLE>(piece, row % STACK_ROWS, STACK_ROWS);
}
DEV Words4* wide_piece_of(const DraftHead& head, u32 row, u32 piece) {
  return stack_of(head, row) + PIECES * STACK_ROWS + bundled<WIDE_BUNDLE>(piece, row % STACK_ROWS, STACK_ROWS);
}

// The rounded rows of x lie alike, with a plane for each word of a piece, and one for the wide columns.
// These count Words4, each of which has 16 columns.
DEV u32 rounded_place(u32 piece, u32 word, u32 row, u32 rows) {
  return word * PIECES * rows + bundled<BUNDLE>(piece, row, rows);
}
DEV u32 wide_place(u32 piece, u32 row, u32 rows) {
  return 4 * PIECES * rows + bundled<WIDE_BUNDLE>(piece, row, rows);
}

DEV int rounded_byte(float value) { return smaller(larger(nearest_even(value), -127.f), 127.f); }

// A rounded row's estimate is scale[token] * step * (the codes' dot - offset).
struct alignas(8) Rounding {
  float step, offset;
};

// `count` is how many tokens it stands for, or 0 in an empty place.
struct alignas(16) Candidate {
  int token;
  float logit, count;
};
static_assert(sizeof(Candidate) == CANDIDATE_BYTES, "shortlist.py reserves this much");
