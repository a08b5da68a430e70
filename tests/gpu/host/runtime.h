// What the model's parts share: threads.cpp schedules, barriers.cpp holds threads and copies back,
// warp.cpp and warpgroup.cpp compute, and memory.cpp watches.
#pragma once
#include "machine.h"

constexpr unsigned WARP = 32, MOST_THREADS = 1024, MOST_WARPS = MOST_THREADS / WARP;
constexpr unsigned char POISON = 0xff;  // a NaN in every float type

// Memory that a thread may use unwatched. The odd size keeps the stacks off each other's cache sets.
struct alignas(64) PrivateMemory {
  char stacks[MOST_THREADS][(64 << 10) + 320];
  char arguments[4096];
};
extern PrivateMemory private_memory;

extern "C" __attribute__((visibility("default"))) Index threadIdx, blockIdx, blockDim, gridDim;
extern bool may_overlap;  // whether the running thread may be ahead of earlier kernels' ends

void execute(Collective instruction, LaneRegisters* const (&lanes)[WARP]);

void converge();  // waits for the warp's other lanes, and orders no memory
void wait_at(const char* what, unsigned which);  // lets the other threads run
void note_progress();

// Those that end a block give what went wrong, or null.
void barriers_begin_block();
const char* barriers_end_block();
void warpgroups_begin_block(unsigned resident);
const char* warpgroups_end_block();

struct Touch;

namespace memory {

void begin_kernel(const KernelImage& image, unsigned dynamic_bytes, bool early);
void begin_block();
void forget_shared();  // after a fault, which may leave accesses in flight

char* shared(unsigned address, unsigned bytes);
void touch_global(const void* at, unsigned long bytes, bool writes);
void touch_shared(unsigned address, unsigned long bytes, bool writes);
void note_write(unsigned address, unsigned bytes, Touch writer, bool in_async_proxy);
void begin_async_read(unsigned address, unsigned bytes);
void end_async_read(unsigned address, unsigned bytes);

}
