// One band's weights as mma.sync and wgmma both take them. Lane 4g + q has quarter q of rows g and g + 8.
#pragma once
#include "layout.h"
#include "widen.h"

DEV void add_products(float (&sums)[4], const Words4& weights, u32 even, u32 odd) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(weights.at[0]), "r"(weights.at[1]), "r"(weights.at[2]), "r"(weights.at[3]), "r"(even), "r"(odd));
}

struct BandRows {
  float units[2];

  DEV void load(const u8* exponents, u32 lane) {
    UNROLL for (int side = 0; side < 2; side++) units[side] = RowScale{exponents[lane / 4 + 8 * side]}.unit();
  }
  DEV float restorer(int side) const { return RowScale::with_unit(units[side]).restorer(); }
};

template <class Type> struct BandWeights {
  u32 header[2][Type::HEADER], own[2][Type::OWN + 1];

  template <class Load> DEV void load(const u8* tile, u32 lane, Load load_run) {
    UNROLL for (int side = 0; side < 2; side++) load_header<Type>(header[side], tile, lane / 4, 8 * side, load_run);
    UNROLL for (int word = 0; word < Type::OWN; word += 2) {
      const Words4 run = load_run(tile + 16 * lane + own_offset<Type>(0, 0, word));
      UNROLL for (int i = 0; i < 4; i++) own[i % 2][word + i / 2] = run.at[i];
    }
  }

  DEV Words4 fragment(int half, const BandRows& rows, const u32* codebooks, u32 lane) const {
    Words4 words;
    UNROLL for (int side = 0; side < 2; side++) {
      const Quarter quarter = {header[side], own[side], (int)(lane % 4), codebooks};
      const Words2 pairs = widened<Type>(quarter, half, ramp_of<Type>(header[side], half, rows.units[side]));
      words.at[side] = pairs.at[0], words.at[side + 2] = pairs.at[1];
    }
    return words;
  }
};
