// The portability header for f16 matrix tiles.
//
// A tile multiplies 16 queries by 16 outputs (keys, or a value's dimensions) over a depth of 32.
// The query side is a block of shared memory. The cache side comes straight from the cache, as two
// pieces a lane, each of 8 consecutive depths for one output. A lane's sums are two runs, each of 4
// consecutive outputs for one query. Both sides are stored in the order in which lanes take them.
#pragma once
#include "port.h"

#define TILE 16
#define DEPTH 32
#define PIECE 8

struct QueryBlock { Words4 at[TILE * DEPTH / PIECE]; };
struct Pieces { Words4 at[2]; };
struct Sums { Floats4 run[2]; };

// gfx11 adds the products of depths 2i and 2i + 1 together, and the sign of one that is zero can change
// the other's rounding. Two zeros are harmless. So no pair may hold a masked depth beside a live one.
#if defined(__AMDGCN__) && !defined(__GFX12__)
#define ZERO_SIGNS_LEAK 1
#else
#define ZERO_SIGNS_LEAK 0
#endif

#if defined(__AMDGCN__)

#define SCORE_PADDING 4  // floats that keep the rows of one store in different banks

typedef float Floats8 __attribute__((ext_vector_type(8)));

// A cheaper `to_halves` for results of power_of_two, which no conversion can merge with.
DEV u32 paired_halves(float low, float high) {
  return __builtin_bit_cast(u32, Halves2{(_Float16)low, (_Float16)high});
}

DEV int query_place(int query, int depth) { return (depth / PIECE * TILE + query) * PIECE + depth % PIECE; }
DEV int run_query(int lane, int run) { return lane % 16; }
DEV int run_output(int lane, int run) { return lane / 16 * 8 + run * 4; }
DEV int piece_depth(int lane, int piece) { return (lane / 16 * 2 + piece) * PIECE; }

#if defined(__GFX12__)

typedef _Float16 Halves8 __attribute__((ext_vector_type(8)));
typedef Pieces CacheSide;

DEV int piece_output(int lane, int piece) { return lane % 16; }
DEV int piece_place(int output, int depth) { return depth / PIECE % 2 * WAVE + depth / 16 * 16 + output; }
DEV CacheSide cache_side(const Pieces& pieces, int lane) { return pieces; }

DEV void multiply_add(Sums& sums, const QueryBlock& queries, const CacheSide& cached, int lane) {
  Floats8 c = __builtin_bit_cast(Floats8, sums);
  UNROLL for (int step = 0; step < 2; step++) {
    const Words4 a = cached.at[step], b = queries.at[(lane / 16 * 2 + step) * TILE + lane % 16];
    c = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(__builtin_bit_cast(Halves8, a),
                                                         __builtin_bit_cast(Halves8, b), c);
  }
  sums = __builtin_bit_cast(Sums, pinned(c));
}

#else

// gfx11 wants all 16 depths of a step in both halves of the wave, and deals rows to them in turn.
typedef _Float16 Halves16 __attribute__((ext_vector_type(16)));
struct CacheSide { Pieces step[2]; };

DEV int piece_output(int lane, int piece) { return lane % 2 * 8 + lane % 16 / 2; }
DEV int piece_place(int output, int depth) {
  return depth / PIECE % 2 * WAVE + depth / 16 * 16 + output % 8 * 2 + output / 8;
}
DEV CacheSide cache_side(const Pieces& pieces, int lane) {
  CacheSide side;
  UNROLL for (int step = 0; step < 2; step++) {
    UNROLL for (int i = 0; i < 4; i++) {
      const u32 own = pieces.at[step].at[i], other = exchange<16>(own);
      side.step[step].at[0].at[i] = lane < 16 ? own : other;
      side.step[step].at[1].at[i] = lane < 16 ? other : own;
    }
  }
  return side;
}

// The same with no exchange, where each lane has fetched the pieces of both lane % 16 and lane % 16 + 16.
DEV CacheSide cache_side(const Pieces (&halves)[2], int lane) {
  return {{{{halves[0].at[0], halves[1].at[0]}}, {{halves[0].at[1], halves[1].at[1]}}}};
}

// `piece(i)` gives the lane's query at depths 8i to 8i + 7.
template <class Piece> DEV void multiply_pieces(Sums& sums, const CacheSide& cached, Piece piece) {
  Floats8 c = __builtin_bit_cast(Floats8, sums);
  UNROLL for (int step = 0; step < 2; step++) {
    const Pieces b = {{piece(step), piece(2 + step)}};
    c = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(__builtin_bit_cast(Halves16, cached.step[step]),
                                                   __builtin_bit_cast(Halves16, b), c);
  }
  sums = __builtin_bit_cast(Sums, pinned(c));
}

DEV void multiply_add(Sums& sums, const QueryBlock& queries, const CacheSide& cached, int lane) {
  multiply_pieces(sums, cached, [&](int piece) { return queries.at[piece * TILE + lane % 16]; });
}

// The same for queries that are `half` at one depth and zero elsewhere. Odd depths count as none.
DEV void multiply_add_one(Sums& sums, u32 half, int depth, const CacheSide& cached) {
  multiply_pieces(sums, cached, [&](int piece) {
    Words4 words;
    UNROLL for (int i = 0; i < 4; i++) words.at[i] = depth == piece * PIECE + 2 * i ? half : 0;
    return words;
  });
}

#endif

#else

#define SCORE_PADDING 16

typedef Pieces CacheSide;

DEV u32 paired_halves(float low, float high) { return to_halves(low, high); }

DEV int query_place(int query, int depth) {
  const int step = depth / 4 % 2, lane = query % 8 * 4 + depth / PIECE;
  return (step * WAVE + lane) * PIECE + depth / 2 % 2 * 4 + query / 8 * 2 + depth % 2;
}
DEV int run_query(int lane, int run) { return lane / 4 + run * 8; }
DEV int run_output(int lane, int run) { return lane % 4 * 4; }
DEV int piece_depth(int lane, int piece) { return lane % 4 * PIECE; }
DEV int piece_output(int lane, int piece) { return lane / 8 * 4 + piece * 2 + lane / 4 % 2; }
DEV int piece_place(int output, int depth) {
  return output / 2 % 2 * WAVE + output / 4 * 8 + output % 2 * 4 + depth / PIECE;
}
DEV CacheSide cache_side(const Pieces& pieces, int lane) { return pieces; }

DEV void multiply_add(Sums& sums, const QueryBlock& queries, const CacheSide& cached, int lane) {
  UNROLL for (int step = 0; step < 2; step++) {
    const Words4 a = queries.at[step * WAVE + lane];
    UNROLL for (int piece = 0; piece < 2; piece++) {
      float *top = sums.run[0].at + 2 * piece, *bottom = sums.run[1].at + 2 * piece;
      const u32* b = cached.at[piece].at + 2 * step;
      asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
          "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
          : "+f"(top[0]), "+f"(top[1]), "+f"(bottom[0]), "+f"(bottom[1])
          : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b[0]), "r"(b[1]));
    }
  }
}

#endif

DEV CacheSide cache_side(const Pieces (&own)[1], int lane) { return cache_side(own[0], lane); }
