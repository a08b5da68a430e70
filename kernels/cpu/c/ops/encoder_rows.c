// The encoder ops that take a row at a time. Widths are whole vectors on every route.
#include "op.h"

static void read_patch_task(const void *context, long row, int thread) {
  const ReadPatches *op = context;
  const long side = op->side, filled = 3 * side * side;
  float *out = row_at(op->out, row);
  for (long y = 0; y < side; y++) {
    const uint8_t *line = op->pixels + 3 * (op->corners[row] + y * *op->image_width);
    for (long channel = 0; channel < 3; channel++)
      for (long x = 0; x < side; x++)
        out[(channel * side + y) * side + x] = op->levels[256 * channel + line[3 * x + channel]];
  }
  memset(out + filled, 0, (op->out.width - filled) * sizeof(float));
}

void op_read_patches(ThreadPool *pool, const ReadPatches *op) {
  parallel(pool, *op->live, read_patch_task, op);
}

static void add_from_table_task(const void *context, long row, int thread) {
  const AddFromTable *op = context;
  const TableTaps taps = op->taps[row];
  float *x = row_at(op->x, row);
  for (long i = 0; i < op->x.width; i += LANES) {
    Floats sum = splat(0);
    for (int tap = 0; tap < TAPS; tap++)
      sum = fused(splat(taps.weights[tap]), load(op->table + taps.entries[tap] * op->x.width + i), sum);
    store(x + i, load(x + i) + sum);
  }
}

void op_add_from_table(ThreadPool *pool, const AddFromTable *op) {
  parallel(pool, *op->live, add_from_table_task, op);
}

static void layer_norm_task(const void *context, long row, int thread) {
  const LayerNorm *op = context;
  const long width = op->x.width;
  const float *x = row_at(op->x, row);
  float *out = row_at(op->out, row);
  Sum sum = {0};
  for (long i = 0; i < width; i += SUM_LANES) EACH_PART(part) sum.parts[part] += load(x + i + part * LANES);
  const float mean = total(sum) / width;
  for (long i = 0; i < width; i += LANES) store(out + i, load(x + i) - mean);
  const float factor = 1.0f / sqrtf(sum_of_squares(out, width) / width + (float)op->eps);
  for (long i = 0; i < width; i += LANES)
    store(out + i, fused(load(out + i) * factor, load(op->weight + i), op->bias ? load(op->bias + i) : splat(0)));
}

void op_layer_norm(ThreadPool *pool, const LayerNorm *op) { parallel(pool, *op->live, layer_norm_task, op); }

// The normal tail is Abramowitz and Stegun's 7.1.26, which is good to 1e-7.
INLINE Floats exact_gelu(Floats x) {
  const Floats t = 1.0f / fused((Floats)((Ints)x & 0x7fffffff), splat(0.231641888f), splat(1));
  static const float terms[] = {-0.726576014f, 0.710706871f, -0.142248368f, 0.127414796f};
  Floats series = splat(0.530702715f);
  FOR_UNROLLED(int i = 0; i < 4; i++) series = fused(series, t, splat(terms[i]));
  const Floats tail = series * t * exponential(x * x * -0.5f);
  return x * choose(x < 0, tail, 1.0f - tail);
}

static void gelu_task(const void *context, long row, int thread) {
  const Gelu *op = context;
  float *x = row_at(op->x, row);
  for (long i = 0; i < op->x.width; i += LANES)
    store(x + i, op->exact ? exact_gelu(load(x + i)) : gelu(load(x + i)));
}

void op_gelu(ThreadPool *pool, const Gelu *op) { parallel(pool, *op->live, gelu_task, op); }

static void clamp_task(const void *context, long row, int thread) {
  const Clamp *op = context;
  const float *x = row_at(op->x, row);
  float *out = row_at(op->out, row);
  const Floats low = splat(op->low), high = splat(op->high);
  for (long i = 0; i < op->x.width; i += LANES) store(out + i, smaller(high, larger(low, load(x + i))));
}

void op_clamp(ThreadPool *pool, const Clamp *op) { parallel(pool, *op->live, clamp_task, op); }

static void pool_rows_task(const void *context, long row, int thread) {
  const PoolRows *op = context;
  for (long i = 0; i < op->x.width; i += LANES) {
    Floats sum = splat(0);
    for (long member = 0; member < op->group; member++)
      sum += load((float *)row_at(op->x, row * op->group + member) + i);
    sum = fused(sum, splat(op->scale), op->shift ? -load(op->shift + i) : splat(0));
    store((float *)row_at(op->out, row) + i, op->gain ? sum * load(op->gain + i) : sum);
  }
}

void op_pool_rows(ThreadPool *pool, const PoolRows *op) { parallel(pool, *op->live, pool_rows_task, op); }

static void average_rows_task(const void *context, long row, int thread) {
  const AverageRows *op = context;
  const RowSpan span = op->spans[row];
  for (long i = 0; i < op->x.width; i += LANES) {
    Floats sum = splat(0);
    for (long member = 0; member < span.rows; member++)
      sum += load((float *)row_at(op->x, span.first_row + member) + i);
    store((float *)row_at(op->out, row) + i, sum / (float)span.rows);
  }
}

void op_average_rows(ThreadPool *pool, const AverageRows *op) {
  parallel(pool, *op->live, average_rows_task, op);
}
