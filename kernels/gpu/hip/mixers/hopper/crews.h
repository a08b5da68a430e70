// What the crews of a workgroup share. A crew takes 64 of the task's queries. It is one team, or two
// members for heads whose sums would not fit one: then the first scores and weighs, hands the weights
// over, and each adds up half of the dimensions.
//
// Macros: those of ring.h, BLOCK_THREADS, SHARED_BYTES, and SHARED_SQUARES of totals.h.
#pragma once
#include "mixers/hopper/ring.h"

constexpr int CREWS = QUERIES / SIDE, MEMBERS = VALUE_DIM > 256 ? 2 : 1, WORKERS = CREWS * MEMBERS;
constexpr int OWN_SQUARES = VALUE_SQUARES / MEMBERS;
constexpr int RUNS = 8;  // of four sums, in a lane's share of a square
static_assert(BLOCK_THREADS == (WORKERS + 1) * TEAM_THREADS, "one more team copies");
static_assert(MEMBERS == 1 || CREWS == 1 && SLOTS == 2, "then a slot always holds the same side");

// What a page does to a query's sums before they take it in, and after it if a segment ends.
struct alignas(16) Factors {
  float shrink;
  Fold fold;
};

struct Shared {
  Side queries[CREWS], slots[SLOTS];
#if SHARED_SQUARES
  Floats4 totals[SHARED_SQUARES][RUNS][WORKERS * TEAM_THREADS];
#endif
  Words4 handed_weights[STEPS][MEMBERS > 1 ? TEAM_THREADS : 1];
  Factors handed_factors[MEMBERS > 1 ? SIDE : 1];
  Softmax passed[QUERIES];              // the segments so far of an unsplit task
  int firsts[QUERIES], lasts[QUERIES];  // the positions that a query sees
  int partials[QUERIES];                // where its first partial lies
  RingBarriers ring;
  Barrier staged, handed, taken;
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "hopper.py must ask for enough");

DEV void init_barriers(Shared& shared) {
  UNROLL for (int slot = 0; slot < SLOTS; slot++) {
    shared.ring.full[slot].start(TEAM_THREADS);
    shared.ring.empty[slot].start((LATENT || slot % 2 ? WORKERS : CREWS) * TEAM_WAVES);
  }
  shared.staged.start(WORKERS * TEAM_WAVES);
  shared.handed.start(TEAM_WAVES);
  shared.taken.start(TEAM_WAVES);
}

DEV void arrive_as_wave(Barrier& barrier) {
  wave_barrier();
  if (threadIdx.x % WAVE == 0) barrier.arrive();
}

// One of this lane's two, among the task's.
DEV int own_query(int crew, int half) {
  const u32 thread = (u32)unhoisted(threadIdx.x) % TEAM_THREADS;
  return crew * SIDE + thread / WAVE * TILE + half * 8 + thread % WAVE / 4;
}
