// Squares of 64 by 64, as a team multiplies them.
//
// In shared memory a square of halves has swizzled rows (hopper.h). A square of sums lies in registers.
// Wave w has 16 rows, of which a lane has two:
//
//   at[4 * tile + 2 * half + i]  is row 16 w + 8 half + lane / 4, column 8 tile + 2 (lane % 4) + i
#pragma once
#include "hopper.h"
#include "mixers/tiles.h"

constexpr int SIDE = 64, ROW_PIECES = SIDE / PIECE;
constexpr int STEPS = SIDE / TILE;  // an instruction takes a depth of one tile

struct Square {
  Words4 at[SIDE * ROW_PIECES];
  DEV Words4& piece(int row, int index) { return at[swizzled_piece(row, index)]; }
};

struct SquareSums { float at[32]; };

// The steps of squares that lie in a row.
struct Squares : SwizzledRows {
  DEV explicit Squares(const Square* first) : SwizzledRows(first) {}
  DEV u64 columns(int step) const { return from(step / STEPS * SIDE * ROW_PIECES + step % STEPS * 2); }
  DEV u64 rows(int step) const { return from(step * TILE * ROW_PIECES); }
};
