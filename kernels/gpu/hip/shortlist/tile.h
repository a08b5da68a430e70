// Integer dots of TILE_ROWS of the copy's rows and TILE_TOKENS rounded rows of x.
//
// SIDE_PIECES pieces (copy.h) are taken side by side, each in lanes of its own. A lane brings 16 columns
// of its piece as bytes, for each of its LANE_ROWS rows and for its token.
#pragma once
#include "port.h"

#if defined(__AMDGCN__) && TOKENS < 16

// WMMA would only just keep up with memory, so with few tokens each lane takes a row of its own.
constexpr int TILE_ROWS = WAVE, TILE_TOKENS = 1, LANE_ROWS = 1, LANE_SUMS = 1, SIDE_PIECES = 1;
typedef int TileDots[LANE_SUMS];
DEV int lane_row(int lane, int) { return lane; }
DEV int lane_token(int) { return 0; }
DEV int lane_piece(int) { return 0; }
DEV int summed_row(int lane, int) { return lane; }
DEV int summed_token(int, int) { return 0; }

DEV void add_dots(TileDots& dots, const Words4 (&rows)[LANE_ROWS], const Words4& token) {
  UNROLL for (int i = 0; i < 4; i++) dots[0] = dot4(token.at[i], rows[0].at[i], dots[0]);
}

DEV void end_dots(TileDots&) {}

#elif defined(__AMDGCN__)

constexpr int TILE_ROWS = 16, TILE_TOKENS = 16, LANE_ROWS = 1, LANE_SUMS = 8;
typedef int TileDots __attribute__((ext_vector_type(LANE_SUMS)));
DEV int lane_row(int lane, int) { return lane % 16; }
DEV int lane_token(int lane) { return lane % 16; }
DEV int summed_row(int lane, int) { return lane % 16; }

#if defined(__GFX12__)
constexpr int SIDE_PIECES = 2;
DEV int summed_token(int lane, int element) { return element + lane / 16 * 8; }
#define INTEGER_WMMA __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12
#else
constexpr int SIDE_PIECES = 1;
DEV int summed_token(int lane, int element) { return 2 * element + lane / 16; }
#define INTEGER_WMMA __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32
#endif
DEV int lane_piece(int lane) { return lane / 16 % SIDE_PIECES; }

DEV void add_dots(TileDots& dots, const Words4 (&rows)[LANE_ROWS], const Words4& token) {
  constexpr int QUARTERS = 4 / SIDE_PIECES;
  typedef int Codes __attribute__((ext_vector_type(QUARTERS)));
  UNROLL for (int first = 0; first < 4; first += QUARTERS) {
    Codes x, weights;
    UNROLL for (int i = 0; i < QUARTERS; i++)
      x[i] = token.at[first + i], weights[i] = rows[0].at[first + i];
    dots = INTEGER_WMMA(true, x, true, weights, dots, false);
  }
}

DEV void end_dots(TileDots& dots) { dots = pinned(dots); }

#else

constexpr int TILE_ROWS = 16, TILE_TOKENS = 8, LANE_ROWS = 2, LANE_SUMS = 4, SIDE_PIECES = 4;
typedef int TileDots[LANE_SUMS];
DEV int lane_row(int lane, int index) { return lane / 4 + 8 * index; }
DEV int lane_token(int lane) { return lane / 4; }
DEV int lane_piece(int lane) { return lane % 4; }
DEV int summed_row(int lane, int element) { return lane_row(lane, element / 2); }
DEV int summed_token(int lane, int element) { return lane % 4 * 2 + element % 2; }

DEV void add_dots(TileDots& dots, const Words4 (&rows)[LANE_ROWS], const Words4& token) {
  UNROLL for (int first = 0; first < 4; first += 2)
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+r"(dots[0]), "+r"(dots[1]), "+r"(dots[2]), "+r"(dots[3])
        : "r"(rows[0].at[first]), "r"(rows[1].at[first]),
          "r"(rows[0].at[first + 1]), "r"(rows[1].at[first + 1]),
          "r"(token.at[first]), "r"(token.at[first + 1]));
}

DEV void end_dots(TileDots&) {}

#endif
