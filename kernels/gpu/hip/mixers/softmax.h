// A softmax over some keys, and how the next keys join it.
#pragma once
#include "mixers/common.h"

#define NO_SCORE -1e30f  // finite, so that the difference of two is not a NaN

DEV bool is_well_above(float score, float top) { return score > top + 8; }

// About the greatest score, as a power of two, and the sum of the weights relative to it.
struct alignas(8) Softmax {
  float top, weight;

  // The top rises only for a score well above it, so sums are seldom rescaled. Returns their factor.
  DEV float follow(float best) {
    const float raised = is_well_above(best, top) ? best : top, shrink = power_of_two(top - raised);
    top = raised, weight *= shrink;
    return shrink;
  }
};
static_assert(sizeof(Softmax) == SOFTMAX_BYTES, "segments.py reserves this much");

struct Fold {
  float earlier, later;
  DEV float operator()(float total, float next) const { return fused(total, earlier, next * later); }
};

DEV Fold fold_between(float top, float next_top) {
  const float rise = next_top - top, shrink = power_of_two(-magnitude(rise));
  return {rise > 0 ? shrink : 1.f, rise > 0 ? 1.f : shrink};
}

// Takes the next segment into `total`, and tells how to take in its sums. One with no keys changes nothing.
DEV Fold fold_in(Softmax& total, Softmax next) {
  const Fold fold = fold_between(total.top, next.top);
  total = {larger(total.top, next.top), fold(total.weight, next.weight)};
  return fold;
}
