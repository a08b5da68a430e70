// Squares of 64 by 64, as a team multiplies them.
//
// In shared memory a square of halves has rows of eight pieces, whose order the row's number flips: wgmma's
// 128-byte swizzle. A square of sums lies in registers. Wave w has 16 rows, of which a lane has two:
//
//   at[4 * tile + 2 * half + i]  is row 16 w + 8 half + lane / 4, column 8 tile + 2 (lane % 4) + i
#pragma once
#include "hopper.h"
#include "mixers/tiles.h"

constexpr int SIDE = 64, ROW_PIECES = SIDE / PIECE;
constexpr int STEPS = SIDE / TILE;  // an instruction takes a depth of one tile

struct Square {
  Words4 at[SIDE * ROW_PIECES];
  DEV Words4& piece(int row, int index) { return at[row * ROW_PIECES + (index ^ row % 8)]; }
};

struct SquareSums { float at[32]; };

// How wgmma finds a step of squares that lie in a row. The first is aligned to 1024 bytes.
// Both of the descriptor's strides are those of 8 rows, so that it serves in either direction.
struct Squares {
  u32 low;
  DEV explicit Squares(const Square* first) : low(shared_address(first) / 16 | 64 << 16) {}
  DEV u64 from(int piece) const { return 0x40000040ull << 32 | (low + piece); }
  DEV u64 columns(int step) const { return from(step / STEPS * SIDE * ROW_PIECES + step % STEPS * 2); }
  DEV u64 rows(int step) const { return from(step * TILE * ROW_PIECES); }
};
