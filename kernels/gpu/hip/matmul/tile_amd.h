// Weights and tokens as WMMA takes them, 16 by 16. A lane has one row of weights, so that it needs no other
// lane's scales, and one token. Each half of the wave widens two of the row's four quarters.
#pragma once
#include "layout.h"
#include "widen.h"

constexpr int TILE_TOKENS = 16, LANE_QUARTERS = 2, LANE_SUMS = 8;

typedef u32 QuarterPairs __attribute__((ext_vector_type(2 * LANE_QUARTERS)));
typedef float Sums __attribute__((ext_vector_type(LANE_SUMS)));

#if defined(__GFX12__)

typedef QuarterPairs Fragment;
typedef _Float16 Halves __attribute__((ext_vector_type(8)));
#define WMMA __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12

DEV u32 fragment_offset(u32 lane) { return lane / 16 * sizeof(Fragment); }
DEV int summed_token(u32 lane, int element) { return element + lane / 16 * 8; }
DEV Fragment fragment_of(QuarterPairs pairs) { return pairs; }

#else

typedef u32 Fragment __attribute__((ext_vector_type(8), aligned(16)));
typedef _Float16 Halves __attribute__((ext_vector_type(16)));
#define WMMA __builtin_amdgcn_wmma_f32_16x16x16_f16_w32

DEV u32 fragment_offset(u32) { return 0; }
DEV int summed_token(u32 lane, int element) { return 2 * element + lane / 16; }

// gfx11 wants all 16 columns in both halves of the wave. Swizzles bring them with no vector instruction.
DEV Fragment fragment_of(QuarterPairs pairs) {
  constexpr int FROM_LOWER = 15, FROM_UPPER = 15 | 16 << 5;  // the lane's bits to keep, then those to set
  Fragment whole;
  UNROLL for (int i = 0; i < 4; i++) {
    whole[i] = __builtin_amdgcn_ds_swizzle(pairs[i], FROM_LOWER);
    whole[4 + i] = __builtin_amdgcn_ds_swizzle(pairs[i], FROM_UPPER);
  }
  return whole;
}

// One of WMMA's eight steps, with the tokens that lane `source` of each sixteen has. That must be a constant.
DEV void add_dot(float& sum, u32 tokens, int source, u32 weights) {
  asm volatile("v_dot2_f32_f16_e64_dpp %0, %1, %2, %0 row_share:%3 row_mask:0xf bank_mask:0xf"
               : "+v"(sum)
               : "v"(tokens), "v"(weights), "i"(source));
}

#endif

// The compiler moves no instruction across it, and so cannot put off a load until it is needed.
DEV void hold_schedule() { __builtin_amdgcn_sched_barrier(0); }

// A loop that is unrolled before the compiler looks at it. With a pragma, a type's indices into registers may become
// constants too late: the compiler then loads whole tiles for each step, and waits for them at once.
template <int COUNT, class Visit> DEV void unrolled(Visit visit) {
  if constexpr (COUNT > 1) unrolled<COUNT - 1>(visit);
  visit(COUNT - 1);
}

DEV void add_products(Sums& sums, Fragment tokens, Fragment weights) {
  sums = pinned(WMMA(__builtin_bit_cast(Halves, tokens), __builtin_bit_cast(Halves, weights), sums));
}

// A lane's share of a tile. The compiler loads only the words that the halves which are asked for need.
template <class Type> struct BandWeights {
  u32 header[Type::HEADER], own[LANE_QUARTERS][Type::OWN + 1];

  DEV void load(const u8* tile, u32 lane) {
    load_header<Type>(header, tile, lane % BAND_ROWS);
    UNROLL for (int word = 0; word < Type::OWN; word += 2) {
      const Words4 run = load_weights(tile + 16 * lane + own_offset<Type>(0, 0, word));
      UNROLL for (int i = 0; i < 4; i++) own[i % 2][word + i / 2] = run.at[i];
    }
  }

  // `side` says which half of the wave this share was loaded for.
  DEV Quarter quarter(int i, u32 side, const u32* codebooks) const {
    return {header, own[i], int(2 * side) | i, codebooks};
  }

  DEV Fragment fragment(int half, Ramp ramp, const u32* codebooks, u32 lane) const {
    QuarterPairs pairs;
    UNROLL for (int i = 0; i < LANE_QUARTERS; i++) {
      const Words2 two = widened<Type>(quarter(i, lane / BAND_ROWS, codebooks), half, ramp);
      pairs[2 * i] = two.at[0], pairs[2 * i + 1] = two.at[1];
    }
    return fragment_of(pairs);
  }
};
