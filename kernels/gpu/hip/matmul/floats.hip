// COLUMNS float weights of one TYPE times float32 activations, in float32: for F32, and for a few rows of others.
//
// The arithmetic: lane l adds the products of columns 4l to 4l + 3 of every STEP in ascending order,
// and the lanes' sums are added as a tree. A wave has a slab of WAVE_ROWS rows, and TOKENS tokens.
// A workgroup has SLABS x TOKEN_WAVES waves.
//
// With few tokens the time goes in waiting, so a wave loads IN_FLIGHT steps at once, and the first weights
// before its inputs are ready. With many it goes in loading, so waves share STAGES steps in shared memory.
#include "batch.h"
#include "targets.h"
#include "types/floats.h"

constexpr int THREADS = SLABS * TOKEN_WAVES * WAVE, STEP = 4 * WAVE, STEPS = (COLUMNS + STEP - 1) / STEP;

// Adds each of a lane's COUNT values over the wave as `wave_sum` would, but moves each only once a
// level. Value i ends in lane i % WAVE, as its value i / WAVE.
template <int COUNT, int MASK = 1> DEV void scatter_sums(float* values, int lane) {
  if constexpr (MASK < WAVE) {
    if constexpr (COUNT == 1) values[0] += exchange<MASK>(values[0]);
    UNROLL for (int i = 0; i < COUNT / 2; i++) {
      const float even = values[2 * i], odd = values[2 * i + 1];
      values[i] = (lane & MASK ? odd : even) + exchange<MASK>(lane & MASK ? even : odd);
    }
    scatter_sums<(COUNT + 1) / 2, 2 * MASK>(values, lane);
  }
}

// One wave's rows of weights and tokens, and their sums.
struct Tile {
  const int lane = threadIdx.x % WAVE, slab_place = wave_index() % SLABS, token_place = wave_index() / SLABS;
  const FloatInput& input;
  const TokenRun<GROUPED>& tokens;  // of the workgroup
  const Slab slab;
  const ProductTarget& target;
  float sums[TOKENS * WAVE_ROWS] = {}, squares[TOKENS] = {};

  DEV Tile(const Targets& targets, const TokenRun<GROUPED>& tokens, const FloatInput& input)
      : input(input), tokens(tokens), slab(targets, blockIdx.x * SLABS + slab_place, WAVE_ROWS, tokens.shared),
        target(targets.at[slab.target]) {}

  DEV bool has_rows() const { return slab.first_row < target.matrix.rows; }
  DEV bool has_step(int step) const { return step < COLUMNS / STEP || step * STEP + 4 * lane < COLUMNS; }

  // Past the last row, token or column, these repeat it, so that loads need no guard.
  DEV int column(int step) const { return has_step(step) ? step * STEP + 4 * lane : COLUMNS - 4; }
  DEV const u8* weights(int row) const {
    const int rows = target.matrix.rows;
    return target.matrix.bands +
           ((u64)tokens.expert * rows + smaller(slab.first_row + row, rows - 1)) * target.matrix.band_bytes;
  }
  DEV u32 start(int token) const { return tokens.input_row(token_place * TOKENS + token) * input.x.stride; }
  DEV Floats4 gain(int step) const {
    return input.norm.weight ? *(const Floats4*)(input.norm.weight + column(step)) : Floats4{{1, 1, 1, 1}};
  }

  DEV void add(const Floats4 (&weight)[WAVE_ROWS], int token, Floats4 x, Floats4 gain) {
    UNROLL for (int i = 0; i < 4; i++) {
      const float weighted = x.at[i] * gain.at[i];
      squares[token] = fused(x.at[i], x.at[i], squares[token]);
      UNROLL for (int row = 0; row < WAVE_ROWS; row++)
        sums[token * WAVE_ROWS + row] = fused(weight[row].at[i], weighted, sums[token * WAVE_ROWS + row]);
    }
  }

  DEV void store(const Targets& targets, int count) {
    scatter_sums<TOKENS * WAVE_ROWS>(sums, lane);
    scatter_sums<TOKENS>(squares, lane);
    UNROLL for (int i = 0; i * WAVE < TOKENS * WAVE_ROWS; i++) {
      const int own = (i * WAVE + lane) / WAVE_ROWS, token = token_place * TOKENS + own;
      const int row = slab.first_row + lane % WAVE_ROWS, rows = target.matrix.rows;
      const float scale = rms_scale(shuffle(squares[0], own), COLUMNS, input.norm.eps);
      if (own >= TOKENS || token >= count || row >= rows) continue;
      store_product(targets, target, tokens.output_row(token), row, tokens.bias_start(rows),
                    input.norm.weight ? sums[i] * scale : sums[i]);
    }
  }
};

#if STAGES == 0

BOUNDED_KERNEL(THREADS, 1) float_product(const Targets targets, const TokenBatch batch, const FloatInput input) {
  if (GROUPED) await_inputs();
  const TokenRun<GROUPED> tokens(batch, blockIdx.z, blockIdx.y * TOKEN_WAVES * TOKENS, TOKEN_WAVES * TOKENS);
  if (GROUPED && tokens.live_count() <= 0) return;
  Tile tile(targets, tokens, input);
  if (!tile.has_rows()) return;

  Floats4 weight[IN_FLIGHT][WAVE_ROWS], gain[IN_FLIGHT], x[IN_FLIGHT][TOKENS];
  const auto load_weights = [&](int first) {
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
      UNROLL for (int row = 0; row < WAVE_ROWS; row++)
        weight[i][row] = TYPE::four(tile.weights(row) + tile.column(first + i) * TYPE::BYTES);
      gain[i] = tile.gain(first + i);
    }
  };
  load_weights(0);
  if (!GROUPED && blockIdx.y == 0 && tile.lane < WAVE_ROWS && STEPS > IN_FLIGHT)
    prefetch(tile.weights(tile.lane), tile.target.matrix.band_bytes);
  await_inputs();

  // The smallest tiles would rather multiply idle rows than wait for the count.
  const int count = TOKENS * WAVE_ROWS <= 2 ? tokens.most : tokens.live_count();
  if (count <= 0) return;
  u32 starts[TOKENS];
  UNROLL for (int token = 0; token < TOKENS; token++) starts[token] = tile.start(token);
  const auto add_steps = [&](int first) {
    UNROLL for (int i = 0; i < IN_FLIGHT; i++)
      UNROLL for (int token = 0; token < TOKENS; token++)
        x[i][token] = *(const Floats4*)(input.x.first + starts[token] + tile.column(first + i));
    UNROLL for (int i = 0; i < IN_FLIGHT; i++)
      if (tile.has_step(first + i))
        UNROLL for (int token = 0; token < TOKENS; token++) tile.add(weight[i], token, x[i][token], gain[i]);
  };
  add_steps(0);
  constexpr int WHOLE = COLUMNS / STEP / IN_FLIGHT * IN_FLIGHT;  // steps that need no guard
  NO_UNROLL for (int first = IN_FLIGHT; first < WHOLE; first += IN_FLIGHT) load_weights(first), add_steps(first);
  if constexpr (WHOLE > 0 && WHOLE < STEPS) load_weights(WHOLE), add_steps(WHOLE);
  tile.store(targets, count);
}

#else

struct Stage {
  Floats4 weights[SLABS][WAVE_ROWS][WAVE], x[TOKEN_WAVES][TOKENS][WAVE];
};

// For F32, without experts. The waves that read a slab, or some tokens, each copy a share of them.
BOUNDED_KERNEL(THREADS, 1) float_product(const Targets targets, const TokenBatch batch, const FloatInput input) {
  constexpr int ROW_SHARE = WAVE_ROWS / TOKEN_WAVES, TOKEN_SHARE = TOKENS / SLABS;
  extern __shared__ Words4 shared[];
  await_inputs();
  const TokenRun<false> tokens(batch, 0, blockIdx.y * TOKEN_WAVES * TOKENS, TOKEN_WAVES * TOKENS);
  const int count = tokens.live_count();
  if (count <= 0) return;
  Tile tile(targets, tokens, input);

  const int first_row = tile.token_place * ROW_SHARE, first_token = tile.slab_place * TOKEN_SHARE;
  const auto copy = [&](int step) {
    Stage& stage = ((Stage*)shared)[step % STAGES];
    if (step < STEPS) {
      UNROLL for (int i = 0, row = first_row; i < ROW_SHARE; i++, row++)
        copy_async(&stage.weights[tile.slab_place][row][tile.lane], tile.weights(row) + 4 * tile.column(step));
      UNROLL for (int i = 0, token = first_token; i < TOKEN_SHARE; i++, token++)
        copy_async(&stage.x[tile.token_place][token][tile.lane],
                   input.x.first + (tile.start(token) + tile.column(step)));
    }
    end_copy_group();
  };
  UNROLL for (int step = 0; step < STAGES - 1; step++) copy(step);
  Floats4 next_gain = tile.gain(0);
  NO_UNROLL for (int step = 0; step < STEPS; step++) {
    await_copies<STAGES - 2>();
    __syncthreads();
    copy(step + STAGES - 1);
    const Floats4 gain = next_gain;
    next_gain = tile.gain(step + 1);
    if (!tile.has_rows() || !tile.has_step(step)) continue;
    const Stage& stage = ((const Stage*)shared)[step % STAGES];
    Floats4 weight[WAVE_ROWS];
    UNROLL for (int row = 0; row < WAVE_ROWS; row++) weight[row] = stage.weights[tile.slab_place][row][tile.lane];
    UNROLL for (int token = 0; token < TOKENS; token++)
      tile.add(weight, token, stage.x[tile.token_place][token][tile.lane], gain);
  }
  tile.store(targets, count);
}

#endif
