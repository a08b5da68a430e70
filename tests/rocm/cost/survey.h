// All that the model learns of one launch, from a sample of its workgroups.
#pragma once

#include <span>

#include "../executor/module.h"
#include "caches.h"

// As in device.py.
struct Survey {
  Counts counts;
  Traffic traffic;
  u32 working_groups, sampled_groups, registers, lds_bytes, residency, rounds;
};

struct Sampling {
  u32 warm;    // the launch before left its results in the last cache
  u32 rounds;  // how many rounds of resident workgroups to run, at least
  u32 sliced;  // changes nothing but the time that a survey takes
  // If workgroups differ in how much they have to do: a measure of it for each, in the grid's order. Or null.
  const u32* loads;
};

// `clocks` gets what a workgroup processor spends on the launch, for each of `latencies`.
Survey survey(const Chip&, Module&, const Launch&, Sampling, std::span<const Latencies> latencies, double* clocks);
