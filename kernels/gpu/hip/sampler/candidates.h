// The tokens of a row that are still in the running, for one workgroup to sweep over.
//
// They start as the whole row, of which a sweep reads only the chunks whose peak is high enough.
// `narrow_to_best` moves the few that matter into shared memory. Their order there is a matter of
// chance, so a sweep may only count, add integers or take a maximum.
#pragma once
#include "common.h"

constexpr int THREADS = CHOICE_THREADS;
constexpr int POOL = CHUNKS > 3072 ? CHUNKS : 3072;
constexpr int FEW = 128;  // levels that are quicker ranked pair by pair than by bisection

struct Candidates {
  struct Shared {
    Level peaks[CHUNKS], levels[POOL];
    int tokens[POOL];
    u32 arrivals;
  };
  Shared& shared;
  const float* logits;
  int pooled = -1;  // how many are in shared memory, or -1 while they are the whole row

  template <class Peak>
  DEV Candidates(Shared& shared, const float* logits, Peak peak) : shared(shared), logits(logits) {
    for (int chunk = threadIdx.x; chunk < CHUNKS; chunk += THREADS) shared.peaks[chunk] = peak(chunk);
    if (threadIdx.x == 0) shared.arrivals = 0;
    __syncthreads();
  }

  // Calls visit(level, token) in some thread for each candidate at or above the floor.
  template <class Visit> DEV void sweep(Level floor, Visit visit) const {
    for (int i = threadIdx.x; i < pooled; i += THREADS)
      if (shared.levels[i] >= floor) visit(shared.levels[i], shared.tokens[i]);
    if (pooled >= 0) return;
    constexpr int WAVES = THREADS / WAVE;
    for (int first = threadIdx.x / WAVE; first < CHUNKS; first += THREADS) {
      int mine = first + threadIdx.x % WAVE * WAVES;
      for (u32 left = ballot(mine < CHUNKS && shared.peaks[mine] >= floor); left;) {
        int lane = 31 - leading_zeros(left), chunk = first + lane * WAVES;
        left ^= 1u << lane;
        float values[LANE_TOKENS];
        load_chunk(values, logits, chunk);
        UNROLL for (int i = 0; i < LANE_TOKENS; i++)
          if (level_of(values[i]) >= floor) visit(level_of(values[i]), lane_token(chunk, i));
      }
    }
  }

  // The level of the k-th best, or ALLOWED if there are fewer than k.
  DEV Level kth_best(int k) const {
    Level found = 0;
    if (pooled >= 0 && pooled <= FEW) {
      if ((int)threadIdx.x < pooled) {
        int as_good = 0;
        Level mine = shared.levels[threadIdx.x];
        _Pragma("unroll 8") for (int i = 0; i < pooled; i++) as_good += shared.levels[i] >= mine;
        found = as_good >= k ? mine : 0;
      }
      return larger(group_max<THREADS>(found), ALLOWED);
    }
    _Pragma("unroll 1") for (Level bit = 1u << 31; bit; bit >>= 1) {
      int as_good = 0;
      sweep(found | bit, [&](Level, int) { as_good++; });
      as_good = group_sum<THREADS>(as_good);
      if (as_good >= k) found |= bit;
      if (as_good == k) {
        Level lowest = ~0u;
        sweep(found, [&](Level level, int) { lowest = smaller(lowest, level); });
        found = group_min<THREADS>(lowest);
        break;
      }
    }
    return larger(found, ALLOWED);
  }

  // Keeps at least the k best and their ties, and returns a floor for them. The k-th best of the
  // peaks of any disjoint groups is such a floor.
  DEV Level narrow_to_best(int k) {
    int groups = 4 * k <= 3 * FEW && CHUNKS > FEW ? FEW : CHUNKS;
    for (int group = threadIdx.x; group < groups; group += THREADS) {
      Level peak = 0;
      for (int chunk = group; chunk < CHUNKS; chunk += groups) peak = larger(peak, shared.peaks[chunk]);
      shared.levels[group] = peak;
    }
    __syncthreads();
    pooled = groups;
    Level floor = k <= groups ? kth_best(k) : ALLOWED;

    pooled = -1;
    sweep(floor, [&](Level level, int token) {
      u32 at = shared_add(&shared.arrivals, 1u);
      if (at < POOL) shared.levels[at] = level, shared.tokens[at] = token;
    });
    __syncthreads();
    if (shared.arrivals <= POOL) pooled = shared.arrivals;
    return floor;
  }
};
