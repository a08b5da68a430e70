// What staged_nvidia.hip's feeder and its teams agree on: the tasks, and the ring of stages between them.
#pragma once
#include "finish.h"
#include "hopper.h"
#include "types/all.h"

constexpr int TEAM_SLABS = TEAM_WAVES * BAND_ROWS / SLAB_ROWS, BANDS = TEAMS * TEAM_WAVES;
constexpr int CHUNK_COLUMNS = SWIZZLED_ROW_BYTES / 2, CHUNK_BYTES = TOKENS * SWIZZLED_ROW_BYTES;
constexpr int STAGE_BYTES = STAGE_CHUNKS * CHUNK_BYTES, BLOCK_STAGES = BLOCK / CHUNK_COLUMNS / STAGE_CHUNKS;

// A block's weights arrive with its first stage. With this many slots, theirs is free when that stage is.
constexpr int WEIGHT_SLOTS = (STAGES - 1 + BLOCK_STAGES - 1) / BLOCK_STAGES + 1;

constexpr int BAND_BYTES = LARGEST_TILE<TYPES>;

struct TeamMemory {
  float sums[TEAM_SLABS][PASS_TOKENS][TOKEN_STRIDE];
  float factors[TOKENS];
  int out_rows[TOKENS];
};

// staged_nvidia.py adds this up.
struct SharedMemory {
  u8 stages[STAGES][STAGE_BYTES];
  u8 weights[WEIGHT_SLOTS][BANDS][BAND_BYTES];
  u64 filled[STAGES], emptied[STAGES];
#if !SPLIT
  TeamMemory teams[TEAMS];
#endif
};
static_assert(sizeof(SharedMemory) == SHARED_BYTES, "the launch reserves this much");

// A place in the ring. Everyone goes round it in the same order, from one task into the next.
struct Ring {
  SharedMemory& shared;
  RingPlace<STAGES> stage;
  RingPlace<WEIGHT_SLOTS> block;

  DEV PhasedBarrier filled() const { return {shared_address(shared.filled + stage.slot)}; }
  DEV PhasedBarrier emptied(u32 at) const { return {shared_address(shared.emptied + at)}; }
  DEV u32 previous() const { return stage.slot ? stage.slot - 1 : STAGES - 1; }
};

// One tile of tokens, times TEAMS * 64 rows, over all the columns or, if SPLIT, one segment of them.
// Tasks that run together are some tiles of rows by some of tokens, so that they share what they read.
struct Task {
  u32 tile, first_slab, segment;
  int start, end;  // blocks

  DEV Task(const Product& product, const TaskList& tasks, u32 tiles, u32 index) {
    const u32 row_tiles = tasks.row_tiles;
    segment = SPLIT ? index / (row_tiles * tiles) : 0;
    index -= segment * row_tiles * tiles;
    const u32 first = index / (tasks.run * tiles) * tasks.run, within = index - first * tiles;
    const u32 run = smaller((u32)tasks.run, row_tiles - first);
    tile = within / run, first_slab = (first + within % run) * (TEAMS * TEAM_SLABS);
    start = segment * product.segment_blocks, end = product.input.block_count;
    if (SPLIT) end = smaller(end, start + product.segment_blocks);
  }

  DEV Tokens tokens(const Product& product, const TaskList& tasks) const {
    const u32 group = GROUPED ? tile / tasks.tiles.per_group : 0;
    return Tokens(product.batch, group, (tile - group * tasks.tiles.per_group) * TOKENS, TOKENS);
  }
};

// Calls run(task, its tokens) for each of this workgroup's tasks.
template <class Run> DEV void for_each_task(const Product& product, const TaskList& tasks, Run run) {
  const u32 tiles = GROUPED ? tasks.groups * tasks.tiles.per_group
                            : (smaller(*product.batch.live, product.batch.capacity) + TOKENS - 1) / TOKENS;
  const u32 count = tiles * tasks.row_tiles * (SPLIT ? product.segments : 1);
  NO_UNROLL for (u32 index = blockIdx.x; index < count; index += gridDim.x) {
    const Task task(product, tasks, tiles, index);
    const Tokens tokens = task.tokens(product, tasks);
    // Another launch may have this kind of expert.
    if (GROUPED && (tokens.most <= 0 || !product.targets.at[2 * tokens.shared].matrix.rows)) continue;
    run(task, tokens);
  }
}

// One of a task's bands. Rows past a matrix's end repeat its last band, and are never stored.
struct TaskBand {
  const Slab slab;
  const ProductTarget& target;
  const u32 index;

  DEV TaskBand(const Product& product, const Task& task, bool shared, u32 expert, u32 band)
      : slab(product.targets, task.first_slab + band / 2, SLAB_ROWS, shared),
        target(product.targets.at[slab.target]),
        index(band_index(target.matrix, expert,
                         smaller(slab.first_row + (int)(band % 2 * BAND_ROWS), target.matrix.rows - 1))) {}

  DEV u32 tile_bytes() const {
    u32 bytes;
    with_type<TYPES>(target.type, [&](auto type) INLINED { bytes = TILE_BYTES<decltype(type)>; });
    return bytes;
  }
};
