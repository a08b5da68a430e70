// Attention over fixed segments of positions, each from an empty softmax state, merged in order.
//
// A tile is queries that read one KV head: a sequence's tokens times the heads of the group. A step
// with many rows gives each task a tile, and it takes the segments in turn. One with few rows gives each
// task one segment of a tile (split-KV), and merges them afterwards, a wave at a time. The bits are the same.
//
//   positions   | segment | segment | segment |
//   many rows   [--------- one task ----------]
//   few rows    [  task   ][  task  ][  task  ] -> merge_task
#include "attend_segment.h"

typedef struct {
  const AttendCall *op;
  const int *tiles_before;  // for each sequence
  long first_segment, segments;  // of this wave, counted from each sequence's `opening_segment`
} Attention;

static Tile tile_at(const Attention *job, long index) {
  const AttendCall *op = job->op;
  long tiles = job->tiles_before[op->table.counts->sequences], number = index % tiles, s = 0;
  while (job->tiles_before[s + 1] <= number) s++;
  const Sequence *sequence = &op->table.sequences[s];
  long group = op->heads / op->cache.heads, first = (number - job->tiles_before[s]) * TILE;
  return (Tile){sequence, index / tiles, group, first, min_of(TILE, sequence->rows * group - first)};
}

static void merge(Softmax *into, const Softmax *next, long size) {
  if (next->weight == 0) return;
  if (into->weight == 0) {
    memcpy(into, next, STATE_FLOATS(size) * sizeof(float));
    return;
  }
  float peak = next->peak > into->peak ? next->peak : into->peak;
  Floats kept = exponential(splat(into->peak - peak)), added = exponential(splat(next->peak - peak));
  for (long i = 0; i < size; i += LANES)
    store(into->values + i, fused(load(next->values + i), added, load(into->values + i) * kept));
  into->weight = next->weight * added[0] + into->weight * kept[0];
  into->peak = peak;
}

// A sink joins once, after the last segment, as a key with no value.
static float inverse_weight(const AttendCall *op, long head, const Softmax *state) {
  if (!op->sinks) return 1.0f / state->weight;
  const float sink = op->sinks[head], peak = sink > state->peak ? sink : state->peak;
  const float kept = exponential(splat(state->peak - peak))[0];
  return kept / (state->weight * kept + exponential(splat(sink - peak))[0]);
}

static void finish(const AttendCall *op, long row, long head, const Softmax *state) {
  const long size = op->cache.value_dim;
  float *out = (float *)row_at(op->out, row) + head * size;
  const float inverse = inverse_weight(op, head, state);
  for (long i = 0; i < size; i += LANES) {
    Floats value = state->weight == 0 ? splat(0) : load(state->values + i) * inverse;
    store(out + i, op->gated ? value * sigmoid(load(query_at(op, row, head) + size + i)) : value);
  }
}

static void unsplit_task(const void *context, long index, int thread) {
  const AttendCall *op = ((const Attention *)context)->op;
  const Tile tile = tile_at(context, index);
  const long size = op->cache.value_dim, stride = STATE_FLOATS(size);
  float queries[TILE][QUERY_STRIDE] ALIGNED;
  float merged[TILE * STATE_FLOATS(MAX_HEAD_DIM)] ALIGNED, states[TILE * STATE_FLOATS(MAX_HEAD_DIM)] ALIGNED;
  load_queries(op, &tile, queries);
  long segment = first_key_of(op, &tile, 0) / SEGMENT;
  attend_segment(op, &tile, queries, segment, merged);
  while (++segment * SEGMENT < keys_of(op, &tile, tile.count - 1)) {
    attend_segment(op, &tile, queries, segment, states);
    for (long i = 0; i < tile.count; i++)
      merge((Softmax *)(merged + i * stride), (Softmax *)(states + i * stride), size);
  }
  for (long i = 0; i < tile.count; i++)
    finish(op, row_of(&tile, i), head_of(&tile, i), (Softmax *)(merged + i * stride));
}

INLINE long opening_segment(const AttendCall *op, const Sequence *sequence) {
  return first_key_at(op, sequence->start) / SEGMENT;
}

INLINE Softmax *partial_at(const AttendCall *op, long row, long head, long index) {
  long number = (row * op->heads + head) * (1 + op->wave) + index;
  return (Softmax *)(op->partials + number * STATE_FLOATS(op->cache.value_dim));
}

static void segment_task(const void *context, long index, int thread) {
  const Attention *job = context;
  const AttendCall *op = job->op;
  const Tile tile = tile_at(job, index / job->segments);
  const long place = index % job->segments, stride = STATE_FLOATS(op->cache.value_dim);
  const long segment = opening_segment(op, tile.sequence) + job->first_segment + place;
  if (segment * SEGMENT >= keys_of(op, &tile, tile.count - 1)) return;
  float queries[TILE][QUERY_STRIDE] ALIGNED, states[TILE * STATE_FLOATS(MAX_HEAD_DIM)] ALIGNED;
  load_queries(op, &tile, queries);
  attend_segment(op, &tile, queries, segment, states);
  for (long i = 0; i < tile.count; i++)
    memcpy(partial_at(op, row_of(&tile, i), head_of(&tile, i), 1 + place), states + i * stride,
           stride * sizeof(float));
}

static void merge_task(const void *context, long index, int thread) {
  const Attention *job = context;
  const AttendCall *op = job->op;
  const long row = index / op->heads, head = index % op->heads;
  const Sequence *sequence = &op->table.sequences[op->table.rows[row].sequence];
  const long last = op->causal ? op->table.rows[row].position + rows_ahead(op, row)
                               : sequence->start + sequence->rows - 1;
  const long left = last / SEGMENT + 1 - opening_segment(op, sequence) - job->first_segment;
  Softmax *merged = partial_at(op, row, head, 0);
  if (job->first_segment == 0) merged->weight = 0;
  for (long place = 0; place < min_of(left, job->segments); place++)
    merge(merged, partial_at(op, row, head, 1 + place), op->cache.value_dim);
  if (0 < left && left <= job->segments) finish(op, row, head, merged);
}

void op_attend(ThreadPool *pool, const AttendCall *op) {
  const Counts *counts = op->table.counts;
  int tiles_before[counts->sequences + 1];
  long segments = tiles_before[0] = 0;
  for (long s = 0; s < counts->sequences; s++) {
    const Sequence *sequence = &op->table.sequences[s];
    tiles_before[s + 1] = tiles_before[s] + divide_up(sequence->rows * (op->heads / op->cache.heads), TILE);
    const long end = divide_up(sequence->start + sequence->rows, SEGMENT);
    segments = max_of(segments, end - opening_segment(op, sequence));
  }
  const long tiles = tiles_before[counts->sequences] * op->cache.heads;
  Attention job = {op, tiles_before, 0, 0};
  if (counts->rows > op->split_rows || segments == 1 || pool_threads(pool) == 1) {
    parallel(pool, tiles, unsplit_task, &job);
    return;
  }
  for (; job.first_segment < segments; job.first_segment += op->wave) {
    job.segments = min_of(op->wave, segments - job.first_segment);
    parallel(pool, tiles * job.segments, segment_task, &job);
    parallel(pool, counts->rows * op->heads, merge_task, &job);
  }
}
