// The sum of a token's PICKS experts' outputs, each times its mixing weight, in order of rank.
#pragma once
#include "operand.h"

#ifndef PICKS
#define PICKS 0
#endif
#ifndef HALF_OUTPUTS
#define HALF_OUTPUTS 0  // whether they are in the form of an operand
#endif

// Four columns of one pick's output.
struct Term {
#if HALF_OUTPUTS
  Words2 halves;
  u32 size;

  DEV void load(const Mix& mix, int pick, u32 column) {
    halves =
        *(const Words2*)(values_of(mix.halves, pick) + (column / 32 * GROUP_BYTES + member_offset(column / 4 % 8)));
    size = sizes_of(mix.halves, pick)[column / 32];
  }
  DEV float at(int i) const { return from_half(halves.at[i % 2] >> i / 2 * 16); }
  DEV float factor() const { return two_to(shift_of(size)); }
#else
  Floats4 values;

  DEV void load(const Mix& mix, int pick, u32 column) { values = *(const Floats4*)(mix.outputs[pick] + column); }
  DEV float at(int i) const { return values.at[i]; }
  DEV float factor() const { return 1; }
#endif
};

// Of four columns.
DEV Floats4 mixed(const Mix& mix, int token, int column) {
  constexpr int IN_FLIGHT = 12;
  Floats4 sum = {};
  UNROLL for (int first = 0; first < PICKS; first += IN_FLIGHT) {
    Term terms[IN_FLIGHT];
    float weights[IN_FLIGHT];
    UNROLL for (int i = 0, pick = token * PICKS + first; i < IN_FLIGHT && first + i < PICKS; i++, pick++)
      terms[i].load(mix, pick, column), weights[i] = mix.mixing[pick];
    UNROLL for (int i = 0; i < IN_FLIGHT && first + i < PICKS; i++)
      UNROLL for (int j = 0; j < 4; j++) sum.at[j] = fused(weights[i] * terms[i].factor(), terms[i].at(j), sum.at[j]);
  }
  return sum;
}
