// The sum of a token's PICKS experts' outputs, each times its mixing weight, in order of rank.
#pragma once
#include "declared.h"
#include "numeric.h"

#ifndef PICKS
#define PICKS 0
#endif

// Of four columns.
DEV Floats4 mixed(const Mix& mix, int token, int column) {
  constexpr int IN_FLIGHT = 12;
  Floats4 sum = {};
  UNROLL for (int first = 0; first < PICKS; first += IN_FLIGHT) {
    Floats4 terms[IN_FLIGHT];
    float weights[IN_FLIGHT];
    UNROLL for (int i = 0, pick = token * PICKS + first; i < IN_FLIGHT && first + i < PICKS; i++, pick++)
      terms[i] = *(const Floats4*)(mix.outputs[pick] + column), weights[i] = mix.mixing[pick];
    UNROLL for (int i = 0; i < IN_FLIGHT && first + i < PICKS; i++)
      UNROLL for (int j = 0; j < 4; j++) sum.at[j] = fused(weights[i], terms[i].at[j], sum.at[j]);
  }
  return sum;
}
