// What the model's parts share: threads.cpp schedules, warp.cpp computes, and memory.cpp watches.
#pragma once
#include "machine.h"

constexpr unsigned WARP = 32, MOST_THREADS = 1024;

// Memory that a thread may use unwatched. The odd size keeps the stacks off each other's cache sets.
struct alignas(64) PrivateMemory {
  char stacks[MOST_THREADS][(64 << 10) + 320];
  char arguments[4096];
};
extern PrivateMemory private_memory;

extern "C" __attribute__((visibility("default"))) Index threadIdx, blockIdx, blockDim, gridDim;
extern bool may_overlap;  // whether the running thread may be ahead of earlier kernels' ends

void execute(Collective instruction, LaneRegisters* const (&lanes)[WARP]);

namespace memory {

void begin_kernel(const KernelImage& image, unsigned dynamic_bytes, bool early);
void begin_block();
void order_block();
void order_warp(unsigned warp);

}
