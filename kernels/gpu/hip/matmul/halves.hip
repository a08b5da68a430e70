// F16 weights, or BF16 ones if BRAIN_FLOAT, times activations that are rounded to their type.
//
// The arithmetic: each of four waves adds a quarter of the columns, 32 at a time in ascending order,
// and the quarters are added in order. A workgroup has ROW_TILES x TOKEN_TILES tiles of 16 x 16,
// and a wave loads IN_FLIGHT steps of 32 columns before it multiplies them.
//
// With LARGE_INPUTS, a row that f16 cannot hold is first divided by a power of two, kept in `factors`.
#include "batch.h"
#include "targets.h"
#include "tile_halves.h"

#ifndef LARGE_INPUTS
#define LARGE_INPUTS 0
#endif
#define THREADS 128
#define ROUND_THREADS 256

constexpr int WAVES = THREADS / WAVE, ROWS = 16 * ROW_TILES, TOKENS = 16 * TOKEN_TILES, STEP_BYTES = 64;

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

KERNEL(THREADS) half_product(const Targets targets, const TokenBatch batch, const u8* x,
                             const float* factors) {
  __shared__ float totals[TOKENS][ROWS + 4];
  await_inputs();
  const TokenRun<GROUPED> tokens(batch, blockIdx.z, blockIdx.x * TOKENS, TOKENS);
  const Slab slab(targets, blockIdx.y, ROWS, tokens.shared);
  const ProductTarget& target = targets.at[slab.target];
  const int count = tokens.live_count(), rows = smaller(target.matrix.rows - slab.first_row, ROWS);
  if (count <= 0 || rows <= 0) return;

  const int lane = threadIdx.x % WAVE, wave = wave_index();
  const u32 row_bytes = target.matrix.band_bytes;
  const u8* weights =
      target.matrix.bands + ((u64)tokens.expert * target.matrix.rows + slab.first_row) * row_bytes;
  const TileRows<ROW_TILES> weight_rows(lane, row_bytes, [&](int row) { return smaller(row, rows - 1); });
  const TileRows<TOKEN_TILES> token_rows(lane, row_bytes, [&](int token) { return tokens.input_row(token); });

  TileSums sums[TOKEN_TILES][ROW_TILES] = {};
  const int steps = row_bytes / STEP_BYTES, start = wave * steps / WAVES, end = (wave + 1) * steps / WAVES;
  Fragment weight[IN_FLIGHT][ROW_TILES], token[IN_FLIGHT][TOKEN_TILES];
  const auto load = [&](int i, int step) {
    const u32 at = smaller(step, steps - 1) * STEP_BYTES;
    weight_rows.load(weight[i], weights + at);
    token_rows.load(token[i], x + at);
  };
  UNROLL for (int i = 0; i < IN_FLIGHT; i++) load(i, start + i);
  NO_UNROLL for (int first = start; first < end; first += IN_FLIGHT) {
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
      if (first + i >= end) continue;
      UNROLL for (int across = 0; across < TOKEN_TILES; across++)
        UNROLL for (int down = 0; down < ROW_TILES; down++)
          add_products(sums[across][down], weight[i][down], token[i][across]);
    }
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
  const int row = threadIdx.x % ROWS;
  for (int token = threadIdx.x / ROWS; token < count && row < rows; token += THREADS / ROWS) {
    float total = totals[token][row];
    if constexpr (LARGE_INPUTS) total *= factors[tokens.input_row(token)];
    store_product(targets, target, tokens.output_row(token), slab.first_row + row,
                  tokens.bias_start(target.matrix.rows), total);
  }
}
