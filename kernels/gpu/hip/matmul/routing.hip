// Chooses each token's experts, and sorts the choices into groups of at most GROUP_SIZE that share an expert.
//
//   picks, by token    t0: e5 e2   t1: e2 e7   t2: e5 e2      a pick is one token's use of one expert
//   groups, by expert  e2: t0 t1 t2   e5: t0 t2   e7: t1      empty groups come last
//
// A product multiplies each group with one read of its expert's weights, and writes a row for each
// pick. mix_experts (rows.hip) adds a token's rows in order of rank, so the grouping changes no bit.
// The fewest tokens need none of these launches: see own_group.h.
#include "choice.h"

constexpr int MAX_EXPERTS = LANE_EXPERTS * WAVE, COUNTS_IN_FLIGHT = 8;

DEV int groups_for(u32 picks) { return (picks + GROUP_SIZE - 1) / GROUP_SIZE; }

// `chosen` has the experts of the routed picks. Every workgroup counts them all, and so knows where its own
// go, one for each thread. Their order within a workgroup varies from run to run; no product depends on it.
DEV void form_groups(const Routing& router, const int* chosen, int tokens) {
  __shared__ u32 earlier[MAX_EXPERTS], totals[MAX_EXPERTS], first_groups[MAX_EXPERTS + 1];
  const int threads = blockDim.x, picks = tokens * router.used, lane = threadIdx.x % WAVE;
  const int first = blockIdx.x * threads, own = first + threadIdx.x, everyone = gridDim.x * threads;
  const auto put = [&](int first_group, int expert, u32 place, int total, int token, int rank) {
    int* record = router.groups + (first_group + place / GROUP_SIZE) * (GROUP_HEAD + GROUP_SIZE);
    if (place % GROUP_SIZE == 0) record[0] = expert, record[1] = smaller(total - (int)place, GROUP_SIZE);
    record[GROUP_HEAD + place % GROUP_SIZE] = token * WAVE + rank;
  };

  for (int expert = threadIdx.x; expert < MAX_EXPERTS; expert += threads) earlier[expert] = totals[expert] = 0;
  __syncthreads();
  const int expert = own < picks ? chosen[own] : 0;
  NO_UNROLL for (int start = threadIdx.x; start < picks; start += COUNTS_IN_FLIGHT * threads) {
    int experts[COUNTS_IN_FLIGHT];
    UNROLL for (int i = 0; i < COUNTS_IN_FLIGHT; i++) experts[i] = chosen[smaller(start + i * threads, picks - 1)];
    UNROLL for (int i = 0, pick = start; i < COUNTS_IN_FLIGHT; i++, pick += threads)
      if (pick < picks) shared_add(&(pick < first ? earlier : totals)[experts[i]], 1);
  }
  __syncthreads();
  if (threadIdx.x < WAVE) {
    int groups[LANE_EXPERTS], sum = 0;
    UNROLL for (int i = 0, each = lane * LANE_EXPERTS; i < LANE_EXPERTS; i++, each++)
      sum += groups[i] = groups_for(totals[each] += earlier[each]);
    sum = sum_through(sum, lane) - sum;
    UNROLL for (int i = 0; i < LANE_EXPERTS; i++) first_groups[lane * LANE_EXPERTS + i] = sum, sum += groups[i];
    if (lane == WAVE - 1) first_groups[MAX_EXPERTS] = sum;
  }
  __syncthreads();

  if (own < picks)
    put(first_groups[expert], expert, shared_add(&earlier[expert], 1), totals[expert], own / router.used,
        own % router.used);
  int end = first_groups[MAX_EXPERTS];
  for (int rank = router.used; rank < router.picks_per_token; rank++, end += groups_for(tokens))
    if (own < tokens) put(end, router.experts + rank - router.used, own, tokens, own, rank);
  for (int group = end + own; group < router.group_count; group += everyone)
    UNROLL for (int i = 0; i < GROUP_HEAD; i++) router.groups[group * (GROUP_HEAD + GROUP_SIZE) + i] = 0;
}

DEV void choose_for(const Routing& router, int* chosen, int token) {
  const int lane = threadIdx.x % WAVE;
  const Choice choice(router, token, lane);
  if (lane < router.used) chosen[token * router.used + lane] = choice.expert;
  choice.store_mixing(router, token, lane);
}

KERNEL(CHOOSE_THREADS) choose_experts(const Routing router, int* chosen) {
  await_inputs();
  const int token = (blockIdx.x * CHOOSE_THREADS + threadIdx.x) / WAVE;
  if (token < *router.live) choose_for(router, chosen, token);
}

KERNEL(GROUP_THREADS) group_choices(const Routing router, const int* chosen) {
  await_inputs();
  form_groups(router, chosen, *router.live);
}

// Both at once, in one workgroup with a wave for each of the bucket's rows.
KERNEL(GROUP_THREADS) choose_and_group(const Routing router) {
  __shared__ int chosen[GROUP_THREADS];
  await_inputs();
  const int live = *router.live;
  choose_for(router, chosen, threadIdx.x / WAVE);
  form_groups(router, chosen, live);
}
