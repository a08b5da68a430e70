// Chooses each token's experts, and sorts the choices into groups that weight an expert.
// A lane holds LANE_EXPERTS of a token's scores.
//
//   picks, by token    t0: e5 e2   t1: e2 e7   t2: e5 e2      a pick is one token's use of one expert
//   groups, by expert  e2: t0 t1 t2   e5: t0 t2   e7: t1      cut to at most group_size picks
//
// product.hip multiplies each group with one read of its expert's weights, and writes a row for each
// pick. mix_experts (rows.hip) adds a token's rows in order of rank, so the grouping changes no bit.
#include "batch.h"

#ifndef GATING
#define GATING GATING_SOFTMAX
#endif
#ifndef MIXING_SCALES
#define MIXING_SCALES 0
#endif
#ifndef UNGATED_SHARED
#define UNGATED_SHARED 0  // whether there is a shared expert with no score
#endif
#ifndef SHARED_PARTS
#define SHARED_PARTS 1  // each is numbered and picked like an expert, after the routed ones
#endif

#define MAX_EXPERTS (LANE_EXPERTS * WAVE + SHARED_PARTS)

struct Routing : RoutingArguments {
  DEV int picks_per_token() const { return used + (UNGATED_SHARED || shared.score.first ? SHARED_PARTS : 0); }
};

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

// One wave chooses for one token. Lane r ends up with the choice of rank r.
DEV void choose_for(const Routing& routing, int token, int lane) {
  u32 keys[LANE_EXPERTS];
  UNROLL for (int i = 0; i < LANE_EXPERTS; i++) {
    const int expert = i * WAVE + lane, within = smaller(expert, routing.experts - 1);
    float merit = routing.scores[token][within];
    if constexpr (GATING == GATING_SIGMOID)
      merit = sigmoid(merit) + (routing.selection_bias ? routing.selection_bias[within] : 0.f);
    const u32 key = key_of(merit);
    keys[i] = expert < routing.experts ? key : 0;
  }
  const float shared_score = routing.shared.score.first ? routing.shared.score[token][0] : 0;

  int choice = routing.experts + (SHARED_PARTS > 1 ? lane - routing.used : 0);
  float score = 0;
  for (int rank = 0; rank < routing.used; rank++) {
    u32 best = 0, from_end = 0;
    UNROLL for (int i = 0; i < LANE_EXPERTS; i++) best = larger(best, keys[i]);
    best = wave_top(best);
    UNROLL for (int i = LANE_EXPERTS - 1; i >= 0; i--)
      from_end = keys[i] == best ? MAX_EXPERTS - (i * WAVE + lane) : from_end;
    const int expert = MAX_EXPERTS - wave_top(from_end);
    UNROLL for (int i = 0; i < LANE_EXPERTS; i++) keys[i] = i * WAVE + lane == expert ? 0 : keys[i];
    if (lane == rank) choice = expert, score = score_of(best);
  }

  float weight;
  if constexpr (GATING == GATING_SOFTMAX) {
    const float top = shuffle(score, 0), odds = lane < routing.used ? exponential(score - top) : 0;
    weight = odds * reciprocal(wave_sum(odds));
  } else {
    const float odds = lane < routing.used ? sigmoid(routing.scores[token][choice]) : 0;
    weight = odds * reciprocal(wave_sum(odds) + 1e-20f);  // every sigmoid may be zero
  }
  if (MIXING_SCALES && lane < routing.used) weight *= routing.mixing_scales[choice];
  if (lane < routing.picks_per_token()) {
    const int pick = token * routing.picks_per_token() + lane;
    routing.chosen[pick] = choice;
    routing.mixing[pick] = lane < routing.used ? weight : UNGATED_SHARED ? 1.f : sigmoid(shared_score);
  }
}

// Which group a pick lands in, and where, varies from run to run. No product depends on that.
DEV void form_groups(const Routing& routing, int tokens) {
  __shared__ u32 counts[MAX_EXPERTS], placed[MAX_EXPERTS], first_groups[MAX_EXPERTS], group_count;
  const int picks = tokens * routing.picks_per_token(), size = routing.group_size, threads = blockDim.x;
  const auto record = [&](int group) { return routing.groups + group * (GROUP_HEAD + size); };

  for (int expert = threadIdx.x; expert < routing.experts + SHARED_PARTS; expert += threads)
    counts[expert] = placed[expert] = 0;
  if (threadIdx.x == 0) group_count = 0;
  __syncthreads();
  for (int pick = threadIdx.x; pick < picks; pick += threads) shared_add(&counts[routing.chosen[pick]], 1);
  __syncthreads();
  for (int expert = threadIdx.x; expert < routing.experts + SHARED_PARTS; expert += threads) {
    const int count = counts[expert];
    if (!count) continue;
    int group = first_groups[expert] = shared_add(&group_count, (count + size - 1) / size);
    for (int left = count; left > 0; left -= size, group++)
      record(group)[0] = expert, record(group)[1] = smaller(left, size);
  }
  __syncthreads();
  for (int group = group_count + threadIdx.x; group < routing.group_count; group += threads)
    record(group)[0] = record(group)[1] = 0;
  for (int pick = threadIdx.x; pick < picks; pick += threads) {
    const int expert = routing.chosen[pick], place = shared_add(&placed[expert], 1);
    const int token = pick / routing.picks_per_token(), rank = pick % routing.picks_per_token();
    record(first_groups[expert] + place / size)[GROUP_HEAD + place % size] = token * WAVE + rank;
  }
}

KERNEL(CHOOSE_THREADS) choose_experts(const Routing routing) {
  await_inputs();
  const int token = (blockIdx.x * CHOOSE_THREADS + threadIdx.x) / WAVE;
  if (token < *routing.live) choose_for(routing, token, threadIdx.x % WAVE);
}

KERNEL(GROUP_THREADS) group_choices(const Routing routing) {
  await_inputs();
  form_groups(routing, *routing.live);
}

// Both at once, for a bucket small enough that each of its rows has a wave.
KERNEL(GROUP_THREADS) choose_and_group(const Routing routing) {
  await_inputs();
  const int token = threadIdx.x / WAVE, live = *routing.live;
  if (token < routing.rows) choose_for(routing, token, threadIdx.x % WAVE);
  form_groups(routing, live);
}
