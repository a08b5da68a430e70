// Mamba-2 in recurrent form, in three rounds of tasks for each sequence:
//
//   prepare   a run of channels: the convolution and the ring, and for a head's v its time steps
//   scan      a head: the replay, then its rows
//   finish    a group: the norm, and a share of the drafts' records for the log
//
// A head's state is [MAMBA_STATE_DIM][MAMBA_HEAD_DIM]. Each lane owns a column, so nothing is summed across
// lanes, and a patch of the state stays in registers while a run of tokens passes through it.
#include "recurrent.h"

#define PATCH_ROWS 4  // of the state; a patch is two vectors wide
#define SCAN_RUN 32   // tokens

typedef struct {
  float time, decay, padding[2];
} TimeStep;
static_assert(sizeof(TimeStep) == MAMBA_STEP_FLOATS * sizeof(float), "mamba_ops.py reserves this much");

// A run of tokens, for one head.
typedef struct {
  long count, kept;  // the state is stored as it stands after the first `kept`
  float updates[SCAN_RUN][MAMBA_HEAD_DIM] ALIGNED, outputs[SCAN_RUN][MAMBA_HEAD_DIM], decays[SCAN_RUN];
  const float *b[SCAN_RUN], *c[SCAN_RUN];
} ScanRun;

INLINE float *prepared_row(const MambaCall *op, const Sequence *sequence, long token) {
  return op->prepared + (sequence->first_row + token) * op->prepared_stride;
}

INLINE float *mamba_record(const MambaCall *op, const Sequence *sequence, long token) {
  return in_slot(op->state.log, sequence, token, op->log_length, op->record_width);
}

INLINE float *mamba_ring(const MambaCall *op, const Sequence *sequence, long token) {
  return in_slot(op->state.ring, sequence, token, op->ring_length, op->vbc.width);
}

// Where a prepared row, or a record, has a channel.
INLINE long channel_place(const MambaCall *op, long channel) {
  return op->heads * MAMBA_STEP_FLOATS + channel;
}

static void mamba_prepare_task(const void *context, long index, int thread) {
  static const float zeros[MAMBA_HEAD_DIM];
  const MambaCall *op = context;
  const long width = op->vbc.width, runs = width / MAMBA_HEAD_DIM;
  const long head = index % runs, channel = head * MAMBA_HEAD_DIM;
  const Sequence *sequence = &op->table.sequences[index / runs];
  const float *window[CONV_TAPS];
  for (long token = 1 - CONV_TAPS; token < 0; token++)
    window[CONV_TAPS + token] =
        sequence->start + token >= 0 ? mamba_ring(op, sequence, token) + channel : zeros;
  for (long token = 0; token < sequence->rows; token++) {
    float *row = prepared_row(op, sequence, token);
    FOR_UNROLLED(int tap = 1; tap < CONV_TAPS; tap++) window[tap - 1] = window[tap];
    window[CONV_TAPS - 1] = (float *)row_at(op->vbc, sequence->first_row + token) + channel;
    for (int i = 0; i < MAMBA_HEAD_DIM; i += LANES) {
      Floats sum = load(op->conv_bias + channel + i);
      FOR_UNROLLED(int tap = 0; tap < CONV_TAPS; tap++)
        sum = fused(load(op->conv + tap * width + channel + i), load(window[tap] + i), sum);
      store(row + channel_place(op, channel + i), silu(sum));
    }
    if (head >= op->heads) continue;
    const float *dt = row_at(op->dt, sequence->first_row + token);
    const double time = softplus(dt[head] + op->time_bias[head]);
    ((TimeStep *)row)[head] = (TimeStep){time, own_exp(op->decay_rate[head] * time)};
  }
  for (long token = first_remembered(sequence); token < kept_rows(op->state, sequence); token++)
    memcpy(mamba_ring(op, sequence, token) + channel,
           (float *)row_at(op->vbc, sequence->first_row + token) + channel, sizeof zeros);
}

// A record has no C, and a replay wants no outputs, so B stands in.
static void add_to_run(const MambaCall *op, ScanRun *run, long head, const float *row, bool replayed) {
  const long token = run->count++;
  const TimeStep step = ((const TimeStep *)row)[head];
  const float *v = row + channel_place(op, head * MAMBA_HEAD_DIM);
  for (int i = 0; i < MAMBA_HEAD_DIM; i += LANES) {
    store(run->updates[token] + i, load(v + i) * step.time);
    store(run->outputs[token] + i, load(v + i) * op->skip[head]);
  }
  run->decays[token] = step.decay;
  run->b[token] = row + channel_place(op, op->out.width + head / op->group_heads * MAMBA_STATE_DIM);
  run->c[token] = run->b[token] + (replayed ? 0 : op->groups * MAMBA_STATE_DIM);
}

INLINE void scan_patch(Floats patch[PATCH_ROWS][2], ScanRun *run, long first, long end, int row, int column) {
  for (long token = first; token < end; token++) {
    const float *b = run->b[token] + row, *c = run->c[token] + row, *updates = run->updates[token] + column;
    float *outputs = run->outputs[token] + column;
    const Floats decay = splat(run->decays[token]), update[2] = {load(updates), load(updates + LANES)};
    Floats output[2] = {load(outputs), load(outputs + LANES)};
    FOR_UNROLLED(int i = 0; i < PATCH_ROWS; i++)
      FOR_UNROLLED(int side = 0; side < 2; side++) {
        patch[i][side] = fused(splat(b[i]), update[side], patch[i][side] * decay);
        output[side] = fused(splat(c[i]), patch[i][side], output[side]);
      }
    store(outputs, output[0]), store(outputs + LANES, output[1]);
  }
}

static void scan(float *matrix, ScanRun *run) {
  const long count = run->count, kept = run->kept;
  for (int row = 0; row < MAMBA_STATE_DIM; row += PATCH_ROWS) {
    prefetch_far(matrix + (row + 4 * PATCH_ROWS) * MAMBA_HEAD_DIM,
                 PATCH_ROWS * MAMBA_HEAD_DIM * sizeof(float));
    for (int column = 0; column < MAMBA_HEAD_DIM; column += 2 * LANES) {
      float *at = matrix + row * MAMBA_HEAD_DIM + column;
      Floats patch[PATCH_ROWS][2];
      FOR_UNROLLED(int i = 0; i < 2 * PATCH_ROWS; i++)
        patch[i / 2][i % 2] = load(at + i / 2 * MAMBA_HEAD_DIM + i % 2 * LANES);
      scan_patch(patch, run, 0, kept, row, column);
      FOR_UNROLLED(int i = 0; i < 2 * PATCH_ROWS; i++)
        store(at + i / 2 * MAMBA_HEAD_DIM + i % 2 * LANES, patch[i / 2][i % 2]);
      scan_patch(patch, run, kept, count, row, column);
    }
  }
}

static void mamba_scan_task(const void *context, long index, int thread) {
  static_assert(SCAN_RUN > MAX_DRAFTS, "the last run holds all drafts, and a certain row");
  const MambaCall *op = context;
  const Sequence *sequence = &op->table.sequences[index / op->heads];
  const long head = index % op->heads, floats = MAMBA_STATE_DIM * MAMBA_HEAD_DIM;
  float *matrix = (float *)row_at(op->state.matrices, sequence->slot) + head * floats;
  if (sequence->start == 0) memset(matrix, 0, floats * sizeof(float));
  ScanRun run;
  run.count = 0, run.kept = sequence->replay;
  for (long token = -sequence->replay; token < 0; token++)
    add_to_run(op, &run, head, mamba_record(op, sequence, token), true);
  if (run.count) scan(matrix, &run);

  for (long first = 0; first < sequence->rows; first += run.count) {
    const long count = (sequence->rows - first - 1) % SCAN_RUN + 1;  // the short run goes first
    run.count = 0, run.kept = min_of(count, sequence->rows - sequence->drafts - first);
    while (run.count < count)
      add_to_run(op, &run, head, prepared_row(op, sequence, first + run.count), false);
    scan(matrix, &run);
    for (long token = 0; token < count; token++) {
      const long row = sequence->first_row + first + token;
      const float *z = (float *)row_at(op->z, row) + head * MAMBA_HEAD_DIM;
      float *out = (float *)row_at(op->out, row) + head * MAMBA_HEAD_DIM;
      for (int i = 0; i < MAMBA_HEAD_DIM; i += LANES)
        store(out + i, load(run.outputs[token] + i) * silu(load(z + i)));
    }
  }
}

static void mamba_finish_task(const void *context, long index, int thread) {
  const MambaCall *op = context;
  const Sequence *sequence = &op->table.sequences[index / op->groups];
  const long group = index % op->groups, width = op->group_heads * MAMBA_HEAD_DIM;
  const RmsNorm norm = {op->norm.weight + group * width, op->norm.eps};
  for (long token = 0; token < sequence->rows; token++) {
    float *out = (float *)row_at(op->out, sequence->first_row + token) + group * width;
    normalize(norm, out, width, out);
  }
  const long share = op->record_width / op->groups;
  for (long token = sequence->rows - sequence->drafts; token < kept_rows(op->state, sequence); token++)
    memcpy(mamba_record(op, sequence, token) + group * share,
           prepared_row(op, sequence, token) + group * share, share * sizeof(float));
}

void op_mamba(ThreadPool *pool, const MambaCall *op) {
  const long sequences = op->table.counts->sequences;
  parallel(pool, sequences * (op->vbc.width / MAMBA_HEAD_DIM), mamba_prepare_task, op);
  parallel(pool, sequences * op->heads, mamba_scan_task, op);
  parallel(pool, sequences * op->groups, mamba_finish_task, op);
}
