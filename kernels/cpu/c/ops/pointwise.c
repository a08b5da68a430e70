// Ops that join rows value by value: AddRows, Activate and CapLogits.
#include "op.h"

// to = (a + b) * scale, where `a` may be null.
INLINE void add_and_scale(float *to, const float *a, const float *b, float scale, long count) {
  long i = 0;
  for (; i + LANES <= count; i += LANES) store(to + i, (a ? load(a + i) + load(b + i) : load(b + i)) * scale);
  for (; i < count; i++) to[i] = (a ? a[i] + b[i] : b[i]) * scale;
}

static void add_rows_task(const void *context, long row, int thread) {
  const AddRows *op = context;
  const long run = op->run;
  float term[op->norm.weight || op->pair.z.start ? run : 1], other[op->pair.z.start ? run : 1];
  for (long first = 0; first < op->y.width; first += run) {
    const float *y = (float *)row_at(op->y, row) + first;
    if (op->pair.z.start) {
      normalize(op->pair.y_norm, y, run, term);
      normalize(op->pair.z_norm, (float *)row_at(op->pair.z, row) + first, run, other);
      add_and_scale(term, term, other, 1, run);
      y = term;
    }
    if (op->norm.weight) normalize(op->norm, y, run, term), y = term;
    const float *x = op->x.start ? (float *)row_at(op->x, row) + first : NULL;
    add_and_scale((float *)row_at(op->out, row) + first, x, y, op->scale, run);
  }
}

void op_add_rows(ThreadPool *pool, const AddRows *op) { parallel(pool, *op->live, add_rows_task, op); }

static void activate_task(const void *context, long row, int thread) {
  const Activate *op = context;
  const float *gates = row_at(op->gates, row), *ups = row_at(op->ups, row);
  float *out = row_at(op->out, row);
  for (long i = 0; i < op->out.width; i += LANES)
    store(out + i, activated(op->activation, load(gates + i), load(ups + i)));
}

void op_activate(ThreadPool *pool, const Activate *op) { parallel(pool, *op->live, activate_task, op); }

// tanh(t) = 2 sigmoid(2t) - 1.
INLINE Floats capped(Floats logits, float cap, float factor) {
  return cap ? fused(sigmoid(logits * factor), splat(2 * cap), splat(-cap)) : logits * factor;
}

static void cap_task(const void *context, long index, int thread) {
  const CapLogits *op = context;
  const long stretches = divide_up(op->logits.width, STRETCH), first = index % stretches * STRETCH;
  const long end = min_of(first + STRETCH, op->logits.width);
  const float cap = op->cap, factor = op->cap ? 2 * op->scale / op->cap : op->scale, *bias = op->bias;
  float *logits = row_at(op->logits, index / stretches);
  long i = first;
  for (; i + LANES <= end; i += LANES)
    store(logits + i, capped(load(logits + i), cap, factor) + (bias ? load(bias + i) : splat(0)));
  for (; i < end; i++) logits[i] = capped(splat(logits[i]), cap, factor)[0] + (bias ? bias[i] : 0);
}

void op_cap_logits(ThreadPool *pool, const CapLogits *op) {
  parallel(pool, *op->live * divide_up(op->logits.width, STRETCH), cap_task, op);
}
