// Quantised weights times an int8 operand, for every token count.
//
// The arithmetic, for one row and token: the columns are cut into segments whose length depends on
// the matrix's width alone. Within a segment, each group's exact integer dot is scaled and added in
// ascending order, from zero. The segments' sums are then added in ascending order.
//
// A workgroup has TOKENS tokens and some slabs of 32 rows, and a wave WAVE_ROWS of those rows.
// If STAGED, every wave reads all the columns, and they share STAGES blocks of the operand in shared memory.
// If not, waves also split the segments, which is what keeps memory busy when tokens are few.
// TYPES lists the weights' types. CODEBOOK_WORDS of their codebooks are copied to shared memory.
//
//            segment 0     segment 1
//          | tile | tile | tile | tile |   a tile is a band's BLOCK columns (layout.h)
//   slab   |  wave 0     |  wave 1     |   few tokens: waves split the segments (split-K)
//   slab   |  wave 0 ----------------> |   STAGED: a wave takes them in turn
//
// Either way finish.h adds the same segments' sums in the same order.
#include "batch.h"
#include "operand.h"
#include "targets.h"
#include "types/all.h"

#define STAGED (STAGES > 0)

constexpr int SLAB_WAVES = SLAB_ROWS / WAVE_ROWS;
constexpr int SLAB_SUMS = TOKENS * TOKEN_STRIDE;  // in shared memory

// `dot` is ROUNDER's bits plus an integer, and ROUNDER * scale is exact.
DEV void add_dot(float& sum, int dot, float scale, float token_scale) {
  sum = fused(fused(as_float(dot), scale, -ROUNDER * scale), token_scale, sum);
}

// In shared memory each pair of tokens is padded, which spreads the lanes' reads over the banks.
DEV constexpr u32 staged_offset(u32 token) { return token * OPERAND_BLOCK_BYTES + token / 2 * 16; }

#if defined(__AMDGCN__)
#include "tile_amd.h"
#else
#include "tile_nvidia.h"
#endif

constexpr int TOKEN_LANES = 8;  // lanes that finish one token's slab, four rows each

typedef TokenRun<GROUPED> Tokens;
constexpr int STAGE_BYTES = TOKENS * OPERAND_BLOCK_BYTES + TOKENS / 2 * 16;
static_assert(STAGE_BYTES <= TOKENS * STAGED_TOKEN_BYTES, "shapes.py reserves this much");

// One wave's place in the launch. shapes.py adds up the shared memory.
struct Work {
  u32 lane, wave, slabs, row_wave, split, slab_stride;
  int target, first_row;  // of its slab
  const u32* codebooks;
  u8* stages;
  float* norm_scales;  // [token]
  float* sums;         // [slab][segment][token][row], or with one segment if STAGED

  DEV Work(const Product& product, const Tokens& tokens, u8* shared) {
    const int gated = product.targets.gated;
    lane = threadIdx.x % WAVE, wave = wave_index();
    slabs = STAGED ? MOST_THREADS / WAVE / SLAB_WAVES : 1 << gated;
    split = STAGED ? 0 : wave / SLAB_WAVES >> gated;
    row_wave = wave - split * slabs * SLAB_WAVES;
    slab_stride = (STAGED ? 1 : product.segments) * SLAB_SUMS;
    const Slab slab(product.targets, blockIdx.y * slabs + row_wave / SLAB_WAVES, SLAB_ROWS, tokens.shared);
    target = slab.target, first_row = slab.first_row;
    codebooks = CODEBOOK_WORDS ? (u32*)shared - CODEBOOK_START : product.codebooks;
    stages = shared + 4 * CODEBOOK_WORDS;
    norm_scales = (float*)(stages + STAGES * STAGE_BYTES);
    sums = norm_scales + (TOKENS + 3) / 4 * 4;
  }
};

#include "finish.h"

DEV u32 operand_offset(const Product& product, const Tokens& tokens, int token) {
  return tokens.input_row(token) * product.input.block_count * OPERAND_BLOCK_BYTES;
}

// Brings the operand to a wave a block at a time: `request` one, then `receive` it.
struct Feed {
  const u8* blocks;
  WaveTokens tokens;

#if STAGED
  static constexpr int ROUNDS = (4 * TOKENS + MOST_THREADS - 1) / MOST_THREADS;  // four threads copy a token
  u8* stages;
  u32 sources[ROUNDS];

  DEV Feed(const Product& product, const Tokens& run, const Work& work)
      : blocks(product.input.blocks), tokens(work.lane, nullptr), stages(work.stages) {
    UNROLL for (int round = 0; round < ROUNDS; round++)
      sources[round] =
          operand_offset(product, run, (round * MOST_THREADS + threadIdx.x) / 4) + threadIdx.x % 4 * 16;
    UNROLL for (int block = 0; block < STAGES - 1; block++) copy(block, product.input.block_count);
  }

  DEV void copy(u32 block, u32 end) {
    UNROLL for (int round = 0; round < ROUNDS; round++) {
      const u32 token = (round * MOST_THREADS + threadIdx.x) / 4;
      if (block >= end || (4 * TOKENS % MOST_THREADS && token >= TOKENS)) break;
      u8* staged = stages + (block % STAGES * STAGE_BYTES + staged_offset(token) + threadIdx.x % 4 * 16);
      const u8* source = blocks + (block * OPERAND_BLOCK_BYTES + sources[round]);
      UNROLL for (int at = 0; at < OPERAND_BLOCK_BYTES; at += 64) copy_async(staged + at, source + at);
    }
    end_copy_group();
  }

  DEV void request(u32) {}

  // Each type has a loop of its own, so the host gives a staged workgroup weights of one type alone.
  DEV void receive(u32 block, u32 end) {
    await_copies<STAGES - 2>();
    __syncthreads();
    copy(block + STAGES - 1, end);
    if (STAGES == 1) __syncthreads();
    tokens.load(stages + block % STAGES * STAGE_BYTES);
  }
#else
  DEV Feed(const Product& product, const Tokens& run, const Work& work)
      : blocks(product.input.blocks),
        tokens(work.lane, [&](int token) { return operand_offset(product, run, token); }) {}

  DEV void request(u32 block) { tokens.load(blocks + block * OPERAND_BLOCK_BYTES); }
  DEV void receive(u32, u32) {}
#endif
};

DEV void end_segment(WaveSums& sums, int segment, const Work& work) {
  float* array = work.sums + (work.row_wave / SLAB_WAVES * work.slab_stride +
                              (STAGED ? 0 : segment) * SLAB_SUMS + work.row_wave % SLAB_WAVES * WAVE_ROWS);
  if (STAGED && segment) sums.each(array, work.lane, [](float& sum, float& kept) { sum += kept; });
  sums.each(array, work.lane, [](float& sum, float& kept) { kept = sum, sum = 0; });
}

template <class Type>
DEV void multiply(const Product& product, const PackedMatrix& matrix, const Tokens& tokens,
                  const Work& work) {
  const int first_row = work.first_row + work.row_wave % SLAB_WAVES * WAVE_ROWS;
  // Rows past the matrix's end repeat its last band, and are never stored.
  const u8* band = band_of(matrix, tokens.expert, smaller(first_row, matrix.rows - 1));
  const u32 next_band = first_row + BAND_ROWS < matrix.rows ? matrix.band_bytes : 0;
  int segment = work.split * product.split_segments, segment_end = (segment + 1) * product.segment_blocks;
  const int start = segment * product.segment_blocks;
  const int end = smaller(start + product.split_segments * product.segment_blocks, product.input.block_count);
  const auto tile = [&](u32 block) { return band + block * TILE_BYTES<Type>; };

  WaveWeights<Type> weights;
  weights.load(tile(start), next_band, work.lane);
  const int ahead = smaller(product.ahead, end - start - 1);
  if (ahead > 0 && work.lane == 0)
    UNROLL for (int i = 0; i < WAVE_ROWS / BAND_ROWS; i++)
      prefetch(tile(start + 1) + i * next_band, ahead * TILE_BYTES<Type>);
  await_inputs();

  Feed feed(product, tokens, work);
  feed.request(start);
  find_norm_scales(product, tokens, work);
  WaveSums sums = {};
  NO_UNROLL for (int block = start; block < end; block++) {
    const bool last = block + 1 == end;
    feed.receive(block, end);
    sums.add_block(weights, feed.tokens, product.input.columns - block * BLOCK, work.codebooks, work.lane);
    if (!last) feed.request(block + 1);
    // Without a branch, the loads can start as soon as their registers are free.
    if (STAGED || !last) weights.load(tile(block + !last), next_band, work.lane);
    if (last || block + 1 == segment_end) {
      end_segment(sums, segment++, work);
      segment_end += product.segment_blocks;
    }
  }
}

template <class Type, class... Others, class... Arguments>
DEV void multiply_as(int type, const Arguments&... arguments) {
  if constexpr (sizeof...(Others) > 0) {
    if (type > 0) return multiply_as<Others...>(type - 1, arguments...);
  }
  multiply<Type>(arguments...);
}

BOUNDED_KERNEL(MOST_THREADS, RESIDENT) product(const Product product) {
  extern __shared__ Words4 shared[];
  // A step's first tokens are always live, so their workgroups can fetch weights before they wait.
  const bool may_be_idle = GROUPED || blockIdx.x > 0;
  if (may_be_idle) await_inputs();
  const Tokens tokens(product.batch, blockIdx.z, blockIdx.x * TOKENS, TOKENS);
  if (may_be_idle && tokens.live_count() <= 0) return;

  const Work work(product, tokens, (u8*)shared);
  const ProductTarget& target = product.targets.at[work.target];
  if (GROUPED && !target.matrix.rows) return;  // another launch has this kind of expert
  if (product.output.gain && threadIdx.x == 0 && work.first_row < target.matrix.rows)
    prefetch(product.output.gain + work.first_row, SLAB_ROWS * sizeof(float));
  if (CODEBOOK_WORDS) {
    const Words4* codebooks = (const Words4*)(product.codebooks + CODEBOOK_START);
    for (int i = threadIdx.x; i < CODEBOOK_WORDS / 4; i += blockDim.x) shared[i] = codebooks[i];
    __syncthreads();
  }
  multiply_as<TYPES>(target.type, product, target.matrix, tokens, work);
  __syncthreads();
  finish(product, tokens, Work(product, tokens, (u8*)shared));  // made again, to spare the loop's registers
}
