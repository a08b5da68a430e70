// Which accesses of a block happen before which, by vector clocks. An agent is a warp, or the copies that
// report to one mbarrier.
#pragma once
#include <algorithm>

#include "runtime.h"

constexpr unsigned MOST_BARRIERS = 64, AGENTS = MOST_WARPS + MOST_BARRIERS;
constexpr unsigned IN_FLIGHT = ~0u;  // as a time, it is before nothing

// An agent's threads are numbered from WARP times its own number.
struct Touch { unsigned time, thread; };

struct Clock {
  unsigned past[AGENTS];    // each agent's accesses before this time are in the past
  unsigned fenced[AGENTS];  // and before this one, a fence.proxy.async stands in between

  void join(const Clock& other) {
    for (unsigned i = 0; i < AGENTS; i++)
      past[i] = std::max(past[i], other.past[i]), fenced[i] = std::max(fenced[i], other.fenced[i]);
  }
};

namespace order {

// Time moves on at each kernel, block and barrier.
inline unsigned now = 1, last_block_barrier;
inline Clock clocks[MOST_WARPS];

inline unsigned own_warp() { return threadIdx.x / WARP; }

inline bool is_past(Touch other) {
  return other.time < last_block_barrier || other.time < clocks[own_warp()].past[other.thread / WARP];
}

inline void pass_warp_barrier(unsigned warp) { clocks[warp].past[warp] = ++now; }

inline void pass_block_barrier() {
  last_block_barrier = ++now;
  for (unsigned warp = 1; warp < blockDim.x / WARP; warp++)
    for (unsigned i = 0; i < AGENTS; i++) clocks[0].fenced[i] = std::max(clocks[0].fenced[i], clocks[warp].fenced[i]);
  for (unsigned warp = 1; warp < blockDim.x / WARP; warp++)
    std::copy_n(clocks[0].fenced, AGENTS, clocks[warp].fenced);
}

// A lane speaks for what its warp has done so far. The lanes after it have yet to run.
inline void release(Clock& to) {
  to.join(clocks[own_warp()]);
  to.past[own_warp()] = ++now;
}

inline void acquire(const Clock& from) { clocks[own_warp()].join(from); }

}
