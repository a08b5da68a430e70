// AttendWithin. A lane owns one query, so the softmax never crosses lanes and any head size fills them.
//
// Each block of rows is first staged, head by head. A block of queries then meets its run's blocks in order:
//
//   scores[key][query] = keys[key][dim]   x queries[dim][query]
//   sums[dim][query]  += values[dim][key] x weights[key][query]
#include "../float_panel.h"
#include "op.h"

static_assert(BLOCK_ROWS == PANEL, "a block of queries is one panel");

#define MOST_TASK_BLOCKS 4  // blocks of queries that share one pass through the keys
#define TASKS_PER_THREAD 8

typedef struct {
  const AttendWithinCall *op;
  long blocks, task_blocks, head_tasks;
} WithinJob;

typedef struct {
  float *queries, *keys, *values;
} StagedBlock;

INLINE StagedBlock staged_block(const WithinJob *job, long head, long block) {
  const long size = BLOCK_ROWS * job->op->head_dim;
  float *start = job->op->staged + (head * job->blocks + block) * 3 * size;
  return (StagedBlock){start, start + size, start + 2 * size};
}

static void rotate_head(const AttendWithinCall *op, Buffer source, long row, long head, float *out) {
  const long dim = op->head_dim, distance = op->pair_distance;
  const float *x = (float *)row_at(source, row) + head * dim;
  if (!op->angles.start) {
    memcpy(out, x, dim * sizeof(float));
    return;
  }
  const float *cosine = row_at(op->angles, row), *sine = cosine + dim / 2;
  for (long span = 0; span < dim; span += 2 * distance)
    for (long i = span; i < span + distance; i++, cosine++, sine++) {
      out[i] = x[i] * *cosine - x[i + distance] * *sine;
      out[i + distance] = x[i + distance] * *cosine + x[i] * *sine;
    }
}

static void stage_block_task(const void *context, long index, int thread) {
  const WithinJob *job = context;
  const AttendWithinCall *op = job->op;
  const long head = index % op->heads, dim = op->head_dim;
  const RunBlock block = op->blocks[index / op->heads];
  const StagedBlock staged = staged_block(job, head, index / op->heads);
  if (block.rows < BLOCK_ROWS) memset(staged.queries, 0, BLOCK_ROWS * dim * sizeof(float));
  for (long i = 0; i < block.rows; i++) {
    float query[MAX_ENCODER_HEAD_DIM];
    const float *value = (float *)row_at(op->v, block.first_row + i) + head * dim;
    rotate_head(op, op->q, block.first_row + i, head, query);
    rotate_head(op, op->k, block.first_row + i, head, staged.keys + i * dim);
    for (long d = 0; d < dim; d++) {
      staged.queries[d * BLOCK_ROWS + i] = query[d] * (float)op->scale;
      staged.values[d * BLOCK_ROWS + i] = value[d];
    }
  }
}

typedef struct {
  float top[BLOCK_ROWS], total[BLOCK_ROWS], sums[MAX_ENCODER_HEAD_DIM][BLOCK_ROWS];
} BlockSoftmax;

static void take_in_block(BlockSoftmax *state, const float *queries, StagedBlock seen, long keys, long dim) {
  float weights[BLOCK_ROWS][BLOCK_ROWS] ALIGNED;
  const FloatProduct scoring = {
      .panel = (const uint8_t *)queries,
      .upcoming = (const uint8_t *)seen.values,
      .depth = dim,
      .x = seen.keys,
      .x_stride = dim,
      .out = weights[0],
      .out_stride = BLOCK_ROWS,
  };
  multiply_floats(ELEMENT_F32, &scoring, keys);
  for (int lane = 0; lane < BLOCK_ROWS; lane += LANES) {
    const Floats before = load(state->top + lane);
    Floats top = before, sum = splat(0);
    for (long key = 0; key < keys; key++) top = larger(load(weights[key] + lane), top);
    for (long key = 0; key < keys; key++) {
      const Floats weight = exponential(load(weights[key] + lane) - top);
      store(weights[key] + lane, weight);
      sum += weight;
    }
    const Floats fade = exponential(before - top);
    store(state->top + lane, top);
    store(state->total + lane, fused(load(state->total + lane), fade, sum));
    if (lanes_at_least(before, top) == (1u << LANES) - 1) continue;  // every fade is exactly 1
    for (long d = 0; d < dim; d++) store(state->sums[d] + lane, load(state->sums[d] + lane) * fade);
  }
  const FloatProduct mixing = {
      .panel = (const uint8_t *)weights,
      .upcoming = (const uint8_t *)(seen.keys + 3 * BLOCK_ROWS * dim),
      .depth = keys,
      .x = seen.values,
      .x_stride = BLOCK_ROWS,
      .out = state->sums[0],
      .out_stride = BLOCK_ROWS,
      .accumulate = true,
  };
  multiply_floats(ELEMENT_F32, &mixing, dim);
}

static void attend_within_task(const void *context, long index, int thread) {
  const WithinJob *job = context;
  const AttendWithinCall *op = job->op;
  const long head = index / job->head_tasks, first = index % job->head_tasks * job->task_blocks;
  const long count = min_of(job->task_blocks, job->blocks - first), dim = op->head_dim;
  const RunBlock *blocks = op->blocks + first;
  BlockSoftmax states[MOST_TASK_BLOCKS] ALIGNED;
  memset(states, 0, count * sizeof *states);
  long longest = 0;
  for (long b = 0; b < count; b++) {
    longest = max_of(longest, blocks[b].run_rows);
    for (int i = 0; i < BLOCK_ROWS; i++) states[b].top[i] = -INFINITY;
  }
  for (long key = 0; key < longest; key += BLOCK_ROWS)
    for (long b = 0; b < count; b++)
      if (key < blocks[b].run_rows)
        take_in_block(&states[b], staged_block(job, head, first + b).queries,
                      staged_block(job, head, blocks[b].run_first_block + key / BLOCK_ROWS),
                      min_of(BLOCK_ROWS, blocks[b].run_rows - key), dim);
  for (long b = 0; b < count; b++)
    for (long i = 0; i < blocks[b].rows; i++) {
      float *out = (float *)row_at(op->out, blocks[b].first_row + i) + head * dim;
      const float share = 1.0f / states[b].total[i];
      for (long d = 0; d < dim; d++) out[d] = states[b].sums[d][i] * share;
    }
}

void op_attend_within(ThreadPool *pool, const AttendWithinCall *op) {
  const long blocks = *op->live_blocks, plenty = blocks * op->heads / (TASKS_PER_THREAD * pool_threads(pool));
  const long task_blocks = max_of(1, min_of(MOST_TASK_BLOCKS, plenty));
  const WithinJob job = {op, blocks, task_blocks, divide_up(blocks, task_blocks)};
  parallel(pool, blocks * op->heads, stage_block_task, &job);
  parallel(pool, job.head_tasks * op->heads, attend_within_task, &job);
}
