// Where a worker's sums go when a segment ends: into the totals so far, and at last to the partials.
//
// The totals are as large as the sums, and each square that has to visit memory costs a quarter of a
// page's time. So the first HELD_SQUARES stay in registers, and the next SHARED_SQUARES in shared memory.
// The rest are *far*: they lie in the queries' own partials.
#pragma once
#include "mixers/hopper/crews.h"

constexpr int NEAR_SQUARES = HELD_SQUARES + SHARED_SQUARES;

// A lane's share of its two queries' partials. Run 2 t + half is its four sums for one of them,
// in dimensions 16 t to 16 t + 15 of a square. A latent's are two pairs that lie 8 apart: see merge.hip.
struct LanePartials {
  float* sums;
  u32 offsets[2];  // in bytes
  bool live[2];

  DEV float* at(int square, int run) const {
    return (float*)((u8*)sums + offsets[run % 2]) + square * SIDE + run / 2 * TILE;
  }
};

struct Totals {
  Shared& shared;
  Floats4 held[HELD_SQUARES + !HELD_SQUARES][RUNS];

  DEV Floats4& near(int square, int run) {
#if SHARED_SQUARES
    if (square >= HELD_SQUARES) return shared.totals[square - HELD_SQUARES][run][threadIdx.x];
#endif
    return held[square][run];
  }

  // A first segment is folded into zeros, which leaves one path with no copies of the sums. Far totals
  // are requested as early as the sums before them make room.
  DEV void take(const SquareSums (&sums)[OWN_SQUARES], const Factors (&factors)[2], const LanePartials& own,
                const Ending& ending) {
    if (!ending.folds) {
      UNROLL for (int i = 0; i < HELD_SQUARES * RUNS; i++) {
        held[i / RUNS][i % RUNS] = {};
        hold(held[i / RUNS][i % RUNS].at);  // in place: as a choice of two values, it would spill
      }
    }
    Floats4 totals[OWN_SQUARES][RUNS] = {};
    UNROLL for (int square = 0; square < OWN_SQUARES; square++) {
      if (const int far = NEAR_SQUARES + square; far < OWN_SQUARES) {
        UNROLL for (int run = 0; run < RUNS; run++)
          if (ending.folds && own.live[run % 2]) totals[far][run] = load4(own.at(far, run));
      }
      UNROLL for (int run = 0; run < RUNS; run++) {
        Floats4& total = totals[square][run];
        if (square < HELD_SQUARES || (square < NEAR_SQUARES && ending.folds)) total = near(square, run);
        const float* next = sums[square].at + run / 2 * 8 + run % 2 * 2;
        UNROLL for (int i = 0; i < 4; i++)
          total.at[i] = factors[run % 2].fold(total.at[i], next[i / 2 * 4 + i % 2]);
        if (square < NEAR_SQUARES) near(square, run) = total;
      }
      UNROLL for (int half = 0; half < 2; half++) {
        if (!own.live[half] || (square < NEAR_SQUARES && !ending.hands_in)) continue;
        UNROLL for (int run = half; run < RUNS; run += 2) store4(own.at(square, run), totals[square][run]);
      }
    }
  }
};
