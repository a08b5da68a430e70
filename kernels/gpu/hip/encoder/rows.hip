// The encoder ops that take a row at a time, with a wave for each row. Widths here count Floats4.
#include "numeric.h"
#include "declared.h"

DEV Floats4* fours(const Rows& rows, int row) { return (Floats4*)rows[row]; }
DEV Floats4 four_of(const float* values, int index, float absent) {
  return values ? ((const Floats4*)values)[index] : Floats4{{absent, absent, absent, absent}};
}

DEV int own_row() { return blockIdx.x * (ENCODER_THREADS / WAVE) + wave_index(); }
#define EACH_OF_ROW(i, count) _Pragma("unroll 4") for (int i = threadIdx.x % WAVE; i < (count); i += WAVE)

KERNEL(ENCODER_THREADS) read_patches(const ReadPatches op) {
  await_inputs();
  const int row = own_row(), side = op.side;
  if (row >= *op.live) return;
  const u8* corner = op.pixels + 3 * (i64)op.corners[row];
  const int line_bytes = 3 * *op.image_width;
  EACH_OF_ROW(i, op.out.width) {
    const int channel = i / (side * side), y = i / side % side, x = i % side;
    op.out[row][i] = channel < 3 ? op.levels[256 * channel + corner[y * line_bytes + 3 * x + channel]] : 0.0f;
  }
}

KERNEL(ENCODER_THREADS) add_from_table(const AddFromTable op) {
  await_inputs();
  const int row = own_row(), width = op.x.width / 4;
  if (row >= *op.live) return;
  const TableTaps taps = op.taps[row];
  EACH_OF_ROW(i, width) {
    Floats4 sum = {}, x = fours(op.x, row)[i];
    UNROLL for (int tap = 0; tap < TAPS; tap++) {
      const Floats4 entry = ((const Floats4*)op.table)[taps.entries[tap] * width + i];
      UNROLL for (int j = 0; j < 4; j++) sum.at[j] = fused(taps.weights[tap], entry.at[j], sum.at[j]);
    }
    UNROLL for (int j = 0; j < 4; j++) x.at[j] += sum.at[j];
    fours(op.x, row)[i] = x;
  }
}

KERNEL(ENCODER_THREADS) layer_norm(const LayerNorm op) {
  await_inputs();
  const int row = own_row(), width = op.x.width / 4;
  if (row >= *op.live) return;
  const Floats4* x = fours(op.x, row);
  float sum = 0, squares = 0;
  EACH_OF_ROW(i, width) {
    const Floats4 values = x[i];
    sum += (values.at[0] + values.at[1]) + (values.at[2] + values.at[3]);
  }
  const float mean = wave_sum(sum) * reciprocal((float)op.x.width);
  EACH_OF_ROW(i, width) {
    const Floats4 values = x[i];
    UNROLL for (int j = 0; j < 4; j++) squares = fused(values.at[j] - mean, values.at[j] - mean, squares);
  }
  const float factor = rms_scale(wave_sum(squares), op.x.width, op.eps);
  EACH_OF_ROW(i, width) {
    Floats4 values = x[i];
    const Floats4 weight = ((const Floats4*)op.weight)[i], bias = four_of(op.bias, i, 0);
    UNROLL for (int j = 0; j < 4; j++)
      values.at[j] = fused((values.at[j] - mean) * factor, weight.at[j], bias.at[j]);
    fours(op.out, row)[i] = values;
  }
}

// The normal tail is Abramowitz and Stegun's 7.1.26, which is good to 1e-7.
DEV float exact_gelu(float x) {
  const float t = reciprocal(fused(magnitude(x), 0.231641888f, 1.0f));
  const float inner = fused(fused(0.530702715f, t, -0.726576014f), t, 0.710706871f);
  const float tail = fused(fused(inner, t, -0.142248368f), t, 0.127414796f) * t * exponential(x * x * -0.5f);
  return x * (x < 0 ? tail : 1.0f - tail);
}

// A batch's loads all come before its stores, which might otherwise overwrite them.
template <class Map> DEV void map_row(const Rows& x, const Rows& out, int row, Map map) {
  constexpr int BATCH = 4;
  const int width = x.width / 4;
  for (int first = threadIdx.x % WAVE; first < width; first += BATCH * WAVE) {
    Floats4 values[BATCH] = {};
    UNROLL for (int i = 0; i < BATCH; i++)
      if (first + i * WAVE < width) values[i] = fours(x, row)[first + i * WAVE];
    UNROLL for (int i = 0; i < BATCH; i++) {
      UNROLL for (int j = 0; j < 4; j++) values[i].at[j] = map(values[i].at[j]);
      if (first + i * WAVE < width) fours(out, row)[first + i * WAVE] = values[i];
    }
  }
}

KERNEL(ENCODER_THREADS) gelu_rows(const Gelu op) {
  await_inputs();
  const int row = own_row();
  if (row >= *op.live) return;
  if (op.exact)
    map_row(op.x, op.x, row, [](float x) { return exact_gelu(x); });
  else
    map_row(op.x, op.x, row, [](float x) { return gelu(x); });
}

KERNEL(ENCODER_THREADS) clamp_rows(const Clamp op) {
  await_inputs();
  const int row = own_row();
  if (row < *op.live)
    map_row(op.x, op.out, row, [&](float x) { return x < op.low ? op.low : x > op.high ? op.high : x; });
}

KERNEL(ENCODER_THREADS) pool_rows(const PoolRows op) {
  await_inputs();
  const int row = own_row();
  if (row >= *op.live) return;
  for (int i = threadIdx.x % WAVE; i < op.x.width / 4; i += WAVE) {
    Floats4 sum = {};
    _Pragma("unroll 4") for (int member = 0; member < op.group; member++) {
      const Floats4 values = fours(op.x, row * op.group + member)[i];
      UNROLL for (int j = 0; j < 4; j++) sum.at[j] += values.at[j];
    }
    const Floats4 shift = four_of(op.shift, i, 0), gain = four_of(op.gain, i, 1);
    UNROLL for (int j = 0; j < 4; j++) sum.at[j] = fused(sum.at[j], op.scale, -shift.at[j]) * gain.at[j];
    fours(op.out, row)[i] = sum;
  }
}

// A span may be thousands of rows, so here a wave takes only WAVE Floats4 of the width.
KERNEL(ENCODER_THREADS) average_rows(const AverageRows op) {
  await_inputs();
  const int row = own_row(), i = blockIdx.y * WAVE + threadIdx.x % WAVE;
  if (row >= *op.live || i >= op.x.width / 4) return;
  const RowSpan span = op.spans[row];
  Floats4 sum = {};
  _Pragma("unroll 4") for (int member = 0; member < span.rows; member++) {
    const Floats4 values = fours(op.x, span.first_row + member)[i];
    UNROLL for (int j = 0; j < 4; j++) sum.at[j] += values.at[j];
  }
  const float share = reciprocal((float)span.rows);
  UNROLL for (int j = 0; j < 4; j++) sum.at[j] *= share;
  fours(op.out, row)[i] = sum;
}
