// One token's choice of experts, made by one wave. A lane holds LANE_EXPERTS neighbouring scores.
#pragma once
#include "declared.h"
#include "numeric.h"

#ifndef GATING
#define GATING GATING_SOFTMAX
#endif

// Keys order as their scores do, NaN lowest; 0 is left for experts that cannot be chosen.
DEV u32 key_of(float score) {
  const u32 bits = as_bits(score + 0.f);  // minus zero ties with zero
  return score != score ? 1 : bits >> 31 ? ~bits : bits | 0x80000000;
}
DEV float score_of(u32 key) { return as_float(key >> 31 ? key & 0x7fffffff : ~key); }

DEV u32 wave_top(u32 value) {
#if defined(__AMDGCN__)
  return wave_max(value);
#else
  return __reduce_max_sync(~0u, value);
#endif
}

// Lane r has the pick of rank r. The shared expert's parts are numbered and picked after the routed ones.
struct Choice {
  int expert;
  u32 key = 0;

  DEV Choice(const Routing& router, int token, int lane) : expert(router.experts + lane - router.used) {
    u32 keys[LANE_EXPERTS];
    UNROLL for (int i = 0; i < LANE_EXPERTS; i++) {
      const int own = lane * LANE_EXPERTS + i, within = smaller(own, router.experts - 1);
      float merit = router.scores[token][within];
      if constexpr (GATING == GATING_SIGMOID)
        merit = sigmoid(merit) + (router.selection_bias ? router.selection_bias[within] : 0.f);
      const u32 own_key = key_of(merit);
      keys[i] = own < router.experts ? own_key : 0;
    }
    NO_UNROLL for (int rank = 0; rank < router.used; rank++) {
      u32 own = 0;
      int place = 0;
      UNROLL for (int i = 0; i < LANE_EXPERTS; i++) own = larger(own, keys[i]);
      const u32 best = wave_top(own);
      UNROLL for (int i = LANE_EXPERTS - 1; i >= 0; i--) place = keys[i] == own ? i : place;
      const int winner = first_lane(ballot(own == best)), taken = lane == winner ? place : -1;
      UNROLL for (int i = 0; i < LANE_EXPERTS; i++) keys[i] = i == taken ? 0 : keys[i];
      const int chosen = broadcast(lane * LANE_EXPERTS + place, winner);
      if (lane == rank) expert = chosen, key = best;
    }
  }

  // Each pick's weight in the mix.
  DEV void store_mixing(const Routing& router, int token, int lane) const {
    const bool routed = lane < router.used;
    const float shared_weight = router.shared_score.first ? sigmoid(router.shared_score[token][0]) : 1.f;
    float weight;
    if constexpr (GATING == GATING_SOFTMAX) {
      const float score = score_of(key), top = shuffle(score, 0), odds = routed ? exponential(score - top) : 0;
      weight = odds * reciprocal(wave_sum(odds));
    } else {
      const float odds = routed ? sigmoid(router.scores[token][expert]) : 0;
      weight = odds * reciprocal(wave_sum(odds) + 1e-20f);  // every sigmoid may be zero
    }
    if (router.mixing_scales && routed) weight *= router.mixing_scales[expert];
    if (lane < router.picks_per_token)
      router.mixing[token * router.picks_per_token + lane] = routed ? weight : shared_weight;
  }
};
