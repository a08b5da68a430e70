// Replays workgroups' events on one workgroup processor, to find the clocks that stalls add to the counts.
//
// Each SIMD has a vector pipe, which its oldest ready wave takes. Each pair of SIMDs has an LDS pipe, and a load
// queue that takes a line a clock and answers in order, whichever wave asked.
#pragma once

#include <span>

#include "machine.h"
#include "trace.h"

struct Lifetimes {
  double mean, longest;  // in clocks
};

// Starts `seats` workgroups, taken from `groups` in a circle. With `refill`, another starts as each ends, and the
// lifetimes are those of one whole circle after the first round, whose oldest had the pipes to themselves.
Lifetimes replay(const Chip&, Latencies, std::span<const GroupTrace* const> groups, u32 seats, bool refill);
