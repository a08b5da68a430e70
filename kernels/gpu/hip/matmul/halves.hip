// F16 weights, or BF16 ones if BRAIN_FLOAT, times activations that are rounded to their type.
//
// The arithmetic: each quarter of the columns is added 32 at a time in ascending order, from zero, and the
// quarters are added in order. A wave has ROW_TILES x TOKEN_TILES tiles of 16 x 16.
//
// With few tokens, four waves each take a quarter, and load IN_FLIGHT steps of 32 columns before they multiply.
// With many, each of ROW_WAVES x TOKEN_WAVES waves has tiles of its own, and they share STAGES steps in
// shared memory.
//
// With LARGE_INPUTS, a row that f16 cannot hold is first divided by a power of two, kept in `factors`.
#include "batch.h"
#include "targets.h"
#include "tile_halves.h"

#ifndef LARGE_INPUTS
#define LARGE_INPUTS 0
#endif
#define ROUND_THREADS 256

constexpr int QUARTERS = 4, STEP_BYTES = 64;
constexpr int WAVES = STAGES ? ROW_WAVES * TOKEN_WAVES : QUARTERS, THREADS = WAVES * WAVE;
constexpr int ROWS = 16 * ROW_TILES * ROW_WAVES, TOKENS = 16 * TOKEN_TILES * TOKEN_WAVES;  // of a workgroup

DEV u32 rounded(float value) {
  if (!BRAIN_FLOAT) return to_half(value);
  const u32 bits = as_bits(value);
  return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

KERNEL(ROUND_THREADS) round_rows(const int* live, int rows_per_token, const FloatInput input, Words2* out,
                                 float* factors) {
  await_inputs();
  const int row = blockIdx.x, runs = input.x.width / 4;
  if (row >= *live * rows_per_token) return;
  const Floats4* x = (const Floats4*)input.x[row];
  float scale = 1;
  if (input.norm.weight) {
    float squares = 0;
    for (int run = threadIdx.x; run < runs; run += ROUND_THREADS) {
      const Floats4 values = x[run];
      UNROLL for (int i = 0; i < 4; i++) squares = fused(values.at[i], values.at[i], squares);
    }
    scale = rms_scale(group_sum<ROUND_THREADS>(squares), input.x.width, input.norm.eps);
  }
  const auto gain_at = [&](int run) {
    return input.norm.weight ? ((const Floats4*)input.norm.weight)[run] : Floats4{{1, 1, 1, 1}};
  };
  if constexpr (LARGE_INPUTS) {
    u32 top = 0;
    for (int run = threadIdx.x; run < runs; run += ROUND_THREADS) {
      const Floats4 values = x[run], gain = gain_at(run);
      UNROLL for (int i = 0; i < 4; i++) top = larger(top, as_bits(values.at[i] * scale * gain.at[i]) << 1);
    }
    const int excess = larger((int)(group_max<ROUND_THREADS>(top) >> 24) - 127 - 14, 0);  // leaves under 2^15
    scale *= as_float((u32)(127 - excess) << 23);
    if (threadIdx.x == 0) factors[row] = as_float((u32)(127 + excess) << 23);
  }
  for (int run = threadIdx.x; run < runs; run += ROUND_THREADS) {
    const Floats4 values = x[run], gain = gain_at(run);
    Words2 words = {};
    UNROLL for (int i = 0; i < 4; i++)
      words.at[i / 2] |= rounded(values.at[i] * scale * gain.at[i]) << i % 2 * 16;
    out[(u64)row * runs + run] = words;
  }
}

// Where a lane's pieces of some tiles start.
template <int TILES> struct TileRows {
  u32 offsets[TILES][PIECES];

  template <class Row> DEV TileRows(int lane, u32 row_bytes, Row row) {
    UNROLL for (int tile = 0; tile < TILES; tile++)
      UNROLL for (int piece = 0; piece < PIECES; piece++)
        offsets[tile][piece] = row(16 * tile + piece_row(lane, piece)) * row_bytes + piece_offset(lane, 0);
  }

  DEV void load(Fragment (&fragments)[TILES], const u8* step) const {
    UNROLL for (int tile = 0; tile < TILES; tile++)
      UNROLL for (int piece = 0; piece < PIECES; piece++)
        fragments[tile].pieces[piece] =
            *(const Words4*)(step + offsets[tile][piece] + piece_offset(0, piece));
  }
};

// A workgroup's rows of weights and tokens.
struct Block {
  const TokenRun<GROUPED> tokens;
  const Slab slab;
  const ProductTarget& target;
  const int count, rows;
  const u32 row_bytes;

  DEV Block(const Targets& targets, const TokenBatch& batch)
      : tokens(batch, blockIdx.z, blockIdx.x * TOKENS, TOKENS),
        slab(targets, blockIdx.y, ROWS, tokens.shared),
        target(targets.at[slab.target]),
        count(tokens.live_count()),
        rows(smaller(target.matrix.rows - slab.first_row, ROWS)),
        row_bytes(target.matrix.band_bytes) {}

  DEV bool idle() const { return count <= 0 || rows <= 0; }
  DEV int quarter_start(int quarter) const { return quarter * (row_bytes / STEP_BYTES) / QUARTERS; }
  DEV const u8* weights() const {
    return target.matrix.bands + ((u64)tokens.expert * target.matrix.rows + slab.first_row) * row_bytes;
  }

  // A thread takes four rows of every so many tokens. It loads all that it needs before it stores.
  DEV void store(const Targets& targets, const float* factors, const float (*totals)[ROWS + 4]) const {
    constexpr int AT_ONCE = THREADS / (ROWS / 4), TURNS = (TOKENS + AT_ONCE - 1) / AT_ONCE;
    const int row = threadIdx.x % (ROWS / 4) * 4, first_token = threadIdx.x / (ROWS / 4);
    if (row >= rows) return;
    const auto out = [&](int token) {
      return target.out + ((u64)tokens.output_row(token) * target.out_stride + slab.first_row + row);
    };
    Floats4 bias = {}, before[TURNS];
    float factor[TURNS];
    if (target.bias)
      UNROLL for (int i = 0; i < 4; i++)
        bias.at[i] =
            target.bias[tokens.bias_start(target.matrix.rows) + slab.first_row + smaller(row + i, rows - 1)];
    UNROLL for (int turn = 0, token = first_token; turn < TURNS; turn++, token += AT_ONCE) {
      if (token >= count) break;
      if (targets.accumulate) before[turn] = *(const Floats4*)out(token);  // a stride is a multiple of four
      factor[turn] = LARGE_INPUTS ? factors[tokens.input_row(token)] : 1.f;
    }
    UNROLL for (int turn = 0, token = first_token; turn < TURNS; turn++, token += AT_ONCE) {
      if (token >= count) break;
      Floats4 values = *(const Floats4*)&totals[token][row];
      UNROLL for (int i = 0; i < 4; i++) {
        values.at[i] = values.at[i] * factor[turn] + bias.at[i];  // a total is never minus zero
        if (targets.accumulate) values.at[i] += before[turn].at[i];
      }
      if (row + 4 <= rows) store4(out(token), values);
      else
        UNROLL for (int i = 0; i < 3; i++)
          if (row + i < rows) out(token)[i] = values.at[i];
    }
  }
};

DEV void add_tiles(TileSums (&sums)[TOKEN_TILES][ROW_TILES], const Fragment (&weights)[ROW_TILES],
                   const Fragment (&tokens)[TOKEN_TILES]) {
  UNROLL for (int across = 0; across < TOKEN_TILES; across++)
    UNROLL for (int down = 0; down < ROW_TILES; down++) add_products(sums[across][down], weights[down], tokens[across]);
}

#if STAGES == 0

KERNEL(THREADS) half_product(const Targets targets, const TokenBatch batch, const u8* x,
                             const float* factors) {
  __shared__ Floats4 shared[TOKENS * (ROWS + 4) / 4];
  float(*totals)[ROWS + 4] = (float(*)[ROWS + 4])shared;
  await_inputs();
  const Block block(targets, batch);
  if (block.idle()) return;

  const int lane = threadIdx.x % WAVE, wave = wave_index();
  const u8* weights = block.weights();
  const TileRows<ROW_TILES> weight_rows(lane, block.row_bytes, [&](int row) { return smaller(row, block.rows - 1); });
  const TileRows<TOKEN_TILES> token_rows(lane, block.row_bytes,
                                         [&](int token) { return block.tokens.input_row(token); });

  TileSums sums[TOKEN_TILES][ROW_TILES] = {};
  const int steps = block.quarter_start(QUARTERS);
  const int start = block.quarter_start(wave), end = block.quarter_start(wave + 1);
  Fragment weight[IN_FLIGHT][ROW_TILES], token[IN_FLIGHT][TOKEN_TILES];
  const auto load = [&](int i, int step) {
    const u32 at = smaller(step, steps - 1) * STEP_BYTES;
    weight_rows.load(weight[i], weights + at);
    token_rows.load(token[i], x + at);
  };
  UNROLL for (int i = 0; i < IN_FLIGHT; i++) load(i, start + i);
  NO_UNROLL for (int first = start; first < end; first += IN_FLIGHT) {
    UNROLL for (int i = 0; i < IN_FLIGHT; i++)
      if (first + i < end) add_tiles(sums, weight[i], token[i]);
    if (first + IN_FLIGHT < end)
      UNROLL for (int i = 0; i < IN_FLIGHT; i++) load(i, first + IN_FLIGHT + i);
  }

  for (int turn = 0; turn < WAVES; turn++) {
    if (turn == wave) {
      UNROLL for (int across = 0; across < TOKEN_TILES; across++)
        UNROLL for (int down = 0; down < ROW_TILES; down++)
          UNROLL for (int i = 0; i < 8; i++) {
            float& total = totals[16 * across + summed_token(lane, i)][16 * down + summed_row(lane, i)];
            total = (turn ? total : 0) + sums[across][down][i];
          }
    }
    __syncthreads();
  }
  block.store(targets, factors, totals);
}

#else

// A stage has one step of the rows of weights, and then of the tokens. Four threads copy a row's.
// At the end, the stages' memory takes the totals, so that a wave can store whole lines.
BOUNDED_KERNEL(THREADS, 1) half_product(const Targets targets, const TokenBatch batch, const u8* x,
                                        const float* factors) {
  constexpr int STAGE_BYTES = (ROWS + TOKENS) * STEP_BYTES, AT_ONCE = THREADS / 4, COPIES = (ROWS + TOKENS) / AT_ONCE;
  static_assert(ROWS % AT_ONCE == 0 && TOKENS % AT_ONCE == 0, "every thread makes every copy");
  static_assert(TOKENS * (ROWS + 4) * sizeof(float) <= STAGES * STAGE_BYTES, "the totals fit");
  extern __shared__ Words4 shared[];
  await_inputs();
  const Block block(targets, batch);
  if (block.idle()) return;

  const u8* sources[COPIES];
  UNROLL for (int i = 0, row = threadIdx.x / 4; i < COPIES; i++, row += AT_ONCE)
    sources[i] = threadIdx.x % 4 * 16 + (i < ROWS / AT_ONCE
                                             ? block.weights() + smaller(row, block.rows - 1) * block.row_bytes
                                             : x + (u64)block.tokens.input_row(row - ROWS) * block.row_bytes);
  const int steps = block.quarter_start(QUARTERS);
  const auto stage = [&](u32 step) { return (u8*)shared + step % STAGES * STAGE_BYTES; };
  const auto copy = [&](int step) {
    if (step < steps)
      UNROLL for (int i = 0; i < COPIES; i++)
        copy_async(stage(step) + (i * THREADS + threadIdx.x) * 16, sources[i] + step * STEP_BYTES);
    end_copy_group();
  };
  UNROLL for (int step = 0; step < STAGES - 1; step++) copy(step);

  const int lane = threadIdx.x % WAVE, wave = wave_index();
  const int first_row = wave % ROW_WAVES * 16 * ROW_TILES, first_token = wave / ROW_WAVES * 16 * TOKEN_TILES;
  const TileRows<ROW_TILES> weight_rows(lane, STEP_BYTES, [&](int row) { return first_row + row; });
  const TileRows<TOKEN_TILES> token_rows(lane, STEP_BYTES, [&](int token) { return ROWS + first_token + token; });
  TileSums totals[TOKEN_TILES][ROW_TILES] = {};
  NO_UNROLL for (int quarter = 0, step = 0; quarter < QUARTERS; quarter++) {
    TileSums sums[TOKEN_TILES][ROW_TILES] = {};
    NO_UNROLL for (const int end = block.quarter_start(quarter + 1); step < end; step++) {
      await_copies<STAGES - 2>();
      __syncthreads();
      Fragment weight[ROW_TILES], token[TOKEN_TILES];
      token_rows.load(token, stage(step)), weight_rows.load(weight, stage(step));
      copy(step + STAGES - 1);
      add_tiles(sums, weight, token);
    }
    UNROLL for (int across = 0; across < TOKEN_TILES; across++)
      UNROLL for (int down = 0; down < ROW_TILES; down++)
        UNROLL for (int i = 0; i < 8; i++) totals[across][down][i] += sums[across][down][i];
  }

  __syncthreads();
  float(*kept)[ROWS + 4] = (float(*)[ROWS + 4])shared;
  UNROLL for (int across = 0; across < TOKEN_TILES; across++)
    UNROLL for (int down = 0; down < ROW_TILES; down++)
      UNROLL for (int i = 0; i < 8; i++)
        kept[first_token + 16 * across + summed_token(lane, i)][first_row + 16 * down + summed_row(lane, i)] =
            totals[across][down][i];
  __syncthreads();
  block.store(targets, factors, kept);
}

#endif
