// With CHOOSING_ROWS rows, a launch that only routes would take longer than the routing. So each workgroup of
// the experts' first product makes every token's choice, and finds its own group.
//
// There is a group for each of the first token's picks, and for each routed pick of the others. It is empty
// if an earlier token has the same expert. The records and the mixing weights are stored for later launches.
#pragma once
#include "choice.h"

struct OwnGroup {
  int expert, count = 0;
  u32 choices = 0;  // a byte each
  static_assert(CHOOSING_ROWS <= sizeof choices, "a token has at most one");

  // The whole workgroup must make it, once.
  DEV OwnGroup(const Routing& router, int index) {
    __shared__ int chosen[CHOOSING_ROWS][WAVE];
    const int lane = threadIdx.x % WAVE, live = *router.live;
    const bool records = blockIdx.x == 0 && blockIdx.y == 0;
    NO_UNROLL for (int token = wave_index(); token < CHOOSING_ROWS; token += blockDim.x / WAVE) {
      const Choice choice(router, token, lane);
      chosen[token][lane] = choice.expert;
      if (records && index == router.group_count - 1) choice.store_mixing(router, token, lane);
    }
    __syncthreads();

    int owner = 0, rank = index;
    if (CHOOSING_ROWS > 1 && index >= router.picks_per_token) {
      const int later = index - router.picks_per_token;
      owner = 1 + later / router.used, rank = later % router.used;
    }
    expert = broadcast(chosen[owner][rank], 0);
    UNROLL for (int token = 0; token < CHOOSING_ROWS; token++) {
      const u32 same = CHOOSING_ROWS > 1 ? ballot(chosen[token][lane] == expert) : 1u << rank;
      if (same && token < live) choices |= (token * WAVE + first_lane(same)) << 8 * count++;
    }
    if ((int)(choice(0) / WAVE) != owner) count = 0;

    int* record = router.groups + index * (GROUP_HEAD + CHOOSING_ROWS);
    if (records && threadIdx.x < GROUP_HEAD + CHOOSING_ROWS)
      record[lane] = lane == 0 ? expert : lane == 1 ? count : choice(lane - GROUP_HEAD);
  }

  DEV u32 choice(int index) const { return choices >> 8 * index & 255; }
};
