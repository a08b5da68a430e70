// What the waves of walked_nvidia.hip agree on: their run of tasks, and the memory between them.
#pragma once
#include "finish.h"
#include "hopper.h"
#include "types/all.h"

constexpr int CREW_BANDS = CREW_SLABS * SLAB_BANDS;
constexpr int CREW_WAVES = CREW_BANDS * SEGMENTS, SLABS = CREWS * CREW_SLABS;
constexpr int TOKENS = WALKED_TOKENS;  // one instruction's columns
constexpr int ROW_BYTES = BLOCKS * OPERAND_BLOCK_BYTES + GROUP_BYTES;  // neighbours lie in different banks

// One crew's part of a task.
struct Stage {
  u8 bands[CREW_BANDS][BLOCKS * LARGEST_TILE<TYPES>];
  u8 exponents[CREW_BANDS][BAND_ROWS];
};

// A group's tokens, each at its row's one shift.
struct Gathered {
  u8 values[TOKENS][ROW_BYTES];
  float factors[TOKENS];
  int out_rows[TOKENS];
};

struct GroupHead {
  u16 number, count;
};

// walked_nvidia.py adds this up.
struct SharedMemory {
  Stage stages[STAGES];
  Gathered gathered[2];
  float sums[SLABS][SEGMENTS][TOKENS][TOKEN_STRIDE];
  u64 barriers[3 * STAGES + 6];
  GroupHead heads[MOST_WALKED_GROUPS];
  int ends[2];  // of the routed groups, and of the shared ones

  DEV PhasedBarrier barrier(int index) const { return {shared_address(barriers + index)}; }
  // A stage has one for even laps and one for odd, so that a crew sees every phase of those that it awaits.
  DEV PhasedBarrier filled(u32 turn) const { return barrier(turn); }
  DEV PhasedBarrier emptied(u32 stage) const { return barrier(2 * STAGES + stage); }
  DEV PhasedBarrier tokens_ready(u32 slot) const { return barrier(3 * STAGES + slot); }
  DEV PhasedBarrier tokens_used(u32 slot) const { return barrier(3 * STAGES + 2 + slot); }
  DEV PhasedBarrier summed() const { return barrier(3 * STAGES + 4); }
  DEV PhasedBarrier finished() const { return barrier(3 * STAGES + 5); }
};
static_assert(sizeof(SharedMemory) == SHARED_BYTES, "the launch reserves this much");

// Some neighbouring tasks of one group.
struct Leg {
  int group, expert, count, first_task, end_task;
  bool shared;
  RingPlace<2> tokens;
};

// A workgroup's tasks, numbered through all the groups.
struct Walk {
  u32 start, end;

  // routing.hip leaves the routed groups first, then the shared ones, then the empty ones.
  // The whole workgroup makes it.
  DEV Walk(const Product& product, int groups, SharedMemory& memory) {
    const TokenBatch& batch = product.batch;
    const auto record = [&](int group) INLINED {
      return batch.groups + larger(smaller(group, groups - 1), 0) * (GROUP_HEAD + batch.capacity);
    };
    const auto kind = [&](int group) INLINED {
      const int number = record(group)[0], count = record(group)[1];
      return group < 0 ? 0 : (group == groups) | (count == 0) ? 2 : (int)(number >= batch.experts);
    };
    NO_UNROLL for (int group = threadIdx.x; group <= groups; group += blockDim.x) {
      const int before = kind(group - 1), own = kind(group);
      if (group < groups) memory.heads[group] = {(u16)record(group)[0], (u16)record(group)[1]};
      UNROLL for (int i = 0; i < 2; i++)
        if (before <= i && own > i) memory.ends[i] = group;
    }
    __syncthreads();
    // Another launch may have one kind of expert.
    const u32 first = product.targets.at[0].matrix.rows ? 0 : memory.ends[0] * GROUP_TASKS;
    const u32 tasks = memory.ends[product.targets.at[2].matrix.rows > 0] * GROUP_TASKS - first;
    start = broadcast(first + tasks * blockIdx.x / gridDim.x, 0);
    end = broadcast(first + tasks * (blockIdx.x + 1) / gridDim.x, 0);
  }

  template <class Visit> DEV void each_leg(const Product& product, const SharedMemory& memory, Visit visit) const {
    RingPlace<2> tokens;
    NO_UNROLL for (u32 task = start; task < end; tokens.advance()) {
      const int group = task / GROUP_TASKS, first = task % GROUP_TASKS;
      const int last = smaller(GROUP_TASKS, (int)(first + end - task));
      const GroupHead head = memory.heads[group];
      const bool shared = head.number >= product.batch.experts;
      visit(Leg{group, head.number - (shared ? product.batch.experts : 0), head.count, first, last, shared, tokens});
      task += last - first;
    }
  }
};
