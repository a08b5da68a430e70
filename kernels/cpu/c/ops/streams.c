// Ops on a residual of several streams, a row at a time.
#include "op.h"

static void silu_task(const void *context, long row, int thread) {
  const Silu *op = context;
  const float *x = row_at(op->x, row);
  float *out = row_at(op->out, row);
  for (long i = 0; i < op->x.width; i += LANES) store(out + i, silu(load(x + i)));
}

void op_silu(ThreadPool *pool, const Silu *op) { parallel(pool, *op->live, silu_task, op); }

static void normalize_streams_task(const void *context, long row, int thread) {
  const NormalizeStreams *op = context;
  const long width = op->x.width / op->streams;
  for (long first = 0; first < op->x.width; first += width) {
    const RmsNorm norm = {op->norm.weight + first, op->norm.eps};
    normalize(norm, (float *)row_at(op->x, row) + first, width, (float *)row_at(op->out, row) + first);
  }
}

void op_normalize_streams(ThreadPool *pool, const NormalizeStreams *op) {
  parallel(pool, *op->live, normalize_streams_task, op);
}

static void mix_streams_task(const void *context, long row, int thread) {
  const MixStreams *op = context;
  const float *x = row_at(op->x, row), *gates = row_at(op->gates, row);
  for (long i = 0; i < op->out.width; i += LANES) {
    Floats sum = splat(0);
    for (long at = i; at < op->x.width; at += op->out.width)
      sum = fused(sigmoid(load(gates + at)), load(x + at), sum);
    store((float *)row_at(op->out, row) + i, sum);
  }
}

void op_mix_streams(ThreadPool *pool, const MixStreams *op) {
  parallel(pool, *op->live, mix_streams_task, op);
}

static void add_to_streams_task(const void *context, long row, int thread) {
  const AddToStreams *op = context;
  const float *y = row_at(op->y, row), *gates = row_at(op->gates, row);
  float *x = row_at(op->x, row);
  for (long stream = 0; stream < op->gates.width; stream++, x += op->y.width) {
    const Floats gate = 2.0f * sigmoid(splat(gates[stream]));
    for (long i = 0; i < op->y.width; i += LANES) store(x + i, fused(gate, load(y + i), load(x + i)));
  }
}

void op_add_to_streams(ThreadPool *pool, const AddToStreams *op) {
  parallel(pool, *op->live, add_to_streams_task, op);
}

static void gate_streams_task(const void *context, long row, int thread) {
  const GateStreams *op = context;
  const float *keys = row_at(op->keys, row), *queries = row_at(op->queries, row);
  const float *value = row_at(op->value, row);
  const long width = op->value.width;
  for (long first = 0; first < op->out.width; first += width) {
    Sum dot = {0};
    for (long i = first; i < first + width; i += SUM_LANES)
      EACH_PART(part) {
        const long at = i + part * LANES;
        dot.parts[part] = fused(load(keys + at), load(queries + at), dot.parts[part]);
      }
    const float match = total(dot) / sqrtf(width), root = sqrtf(fabsf(match) > 1e-6f ? fabsf(match) : 1e-6f);
    const Floats gate = sigmoid(splat(match > 0 ? root : match < 0 ? -root : match));
    float *out = (float *)row_at(op->out, row) + first;
    for (long i = 0; i < width; i += LANES) store(out + i, gate * load(value + i));
  }
}

void op_gate_streams(ThreadPool *pool, const GateStreams *op) {
  parallel(pool, *op->live, gate_streams_task, op);
}
