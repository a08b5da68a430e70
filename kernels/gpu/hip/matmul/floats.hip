// Float weights of one TYPE times float32 activations, in float32: for F32, and for a few rows of others.
//
// The arithmetic: lane l adds the products of columns 4l to 4l + 3 of every 128 in ascending order,
// and the lanes' sums are added as a tree. A wave has a slab of WAVE_ROWS rows, and TOKENS tokens.
#include "batch.h"
#include "targets.h"
#include "types/floats.h"

#define THREADS 128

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

KERNEL(THREADS) float_product(const Targets targets, const TokenBatch batch, const FloatInput input) {
  const bool may_be_idle = GROUPED || blockIdx.y > 0;
  if (may_be_idle) await_inputs();
  const TokenRun<GROUPED> tokens(batch, blockIdx.z, blockIdx.y * TOKENS, TOKENS);
  if (may_be_idle && tokens.live_count() <= 0) return;

  const int lane = threadIdx.x % WAVE;
  const Slab slab(targets, blockIdx.x * (THREADS / WAVE) + wave_index(), WAVE_ROWS,
                  tokens.shared);
  const ProductTarget& target = targets.at[slab.target];
  const int rows = target.matrix.rows, row_bytes = target.matrix.band_bytes;
  if (slab.first_row >= rows) return;
  const u8* weights = target.matrix.bands + ((u64)tokens.expert * rows + slab.first_row) * row_bytes;
  const int last = smaller(WAVE_ROWS, rows - slab.first_row) - 1;
  if (!may_be_idle && lane == 0) prefetch(weights, (last + 1) * row_bytes);
  await_inputs();

  u32 starts[TOKENS];
  UNROLL for (int token = 0; token < TOKENS; token++)
    starts[token] = tokens.input_row(token) * input.x.stride;
  float sums[TOKENS * WAVE_ROWS] = {}, squares[TOKENS] = {};
  constexpr int IN_FLIGHT = TOKENS * WAVE_ROWS <= 4 ? 8 : TOKENS * WAVE_ROWS <= 16 ? 2 : 1;
  NO_UNROLL for (int first = 4 * lane; first < input.x.width; first += IN_FLIGHT * 4 * WAVE) {
    Floats4 weight[IN_FLIGHT][WAVE_ROWS], x[IN_FLIGHT][TOKENS], gain[IN_FLIGHT];
    UNROLL for (int step = 0; step < IN_FLIGHT; step++) {
      const int column = smaller(first + step * 4 * WAVE, input.x.width - 4);
      UNROLL for (int row = 0; row < WAVE_ROWS; row++)
        weight[step][row] = TYPE::four(weights + smaller(row, last) * row_bytes + column * TYPE::BYTES);
      UNROLL for (int token = 0; token < TOKENS; token++)
        x[step][token] = *(const Floats4*)(input.x.first + starts[token] + column);
      gain[step] = {{1, 1, 1, 1}};
      if (input.norm.weight) gain[step] = *(const Floats4*)(input.norm.weight + column);
    }
    UNROLL for (int step = 0; step < IN_FLIGHT; step++) {
      if (first + step * 4 * WAVE >= input.x.width) continue;
      UNROLL for (int token = 0; token < TOKENS; token++)
        UNROLL for (int i = 0; i < 4; i++) {
          const float value = x[step][token].at[i], weighted = value * gain[step].at[i];
          squares[token] = fused(value, value, squares[token]);
          UNROLL for (int row = 0; row < WAVE_ROWS; row++)
            sums[token * WAVE_ROWS + row] =
                fused(weight[step][row].at[i], weighted, sums[token * WAVE_ROWS + row]);
        }
    }
  }

  scatter_sums<TOKENS * WAVE_ROWS>(sums, lane);
  scatter_sums<TOKENS>(squares, lane);
  const int count = tokens.live_count();
  UNROLL for (int i = 0; i * WAVE < TOKENS * WAVE_ROWS; i++) {
    const int token = (i * WAVE + lane) / WAVE_ROWS, row = slab.first_row + lane % WAVE_ROWS;
    const float scale = rms_scale(shuffle(squares[0], token), input.x.width, input.norm.eps);
    if (token >= count || row >= rows) continue;
    store_product(targets, target, tokens.output_row(token), row, tokens.bias_start(rows),
                  input.norm.weight ? sums[i] * scale : sums[i]);
  }
}
