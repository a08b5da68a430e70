// The small ops, which take a row at a time.
#include "op.h"

static void embed_task(const void *context, long row, int thread) {
  const Embed *op = context;
  int token = op->table.rows[row].token;
  if (token < 0) token = op->sampled[~token];
  const PanelMatrix *weight = &op->weight;
  weight->codec->read_row(weight, panel_at(weight, 0, token / PANEL), token % PANEL, row_at(op->out, row));
}

void op_embed(ThreadPool *pool, const Embed *op) { parallel(pool, op->table.counts->rows, embed_task, op); }

static void angles_task(const void *context, long row, int thread) {
  const Angles *op = context;
  float *out = row_at(op->out, row);
  const long count = op->out.width / 2, own = op->table.rows[row].position + op->lead;
  for (long i = 0; i < count; i++) {
    int position = own + (op->images ? op->images[row].shifts[op->axes[i]] : 0);
    cos_and_sin(position * op->frequencies[i], &out[i], &out[count + i]);
  }
  const float magnitude = op->magnitude * (1 + op->temperature * own_log(1 + own / op->span));
  for (long i = 0; i < 2 * count; i++) out[i] *= magnitude;
}

void op_angles(ThreadPool *pool, const Angles *op) {
  parallel(pool, op->table.counts->rows, angles_task, op);
}

// On one thread: for text there is nothing to do, and waking the others would be all of its cost.
void op_inject(ThreadPool *pool, const Inject *op) {
  for (long row = 0; row < *op->live; row++) {
    if (!op->images[row].vector) continue;
    const float *restrict vector = row_at(op->vectors, op->images[row].vector - 1);
    float *restrict x = row_at(op->x, row);
    for (long i = 0; i < op->x.width; i++) x[i] = op->accumulate ? x[i] + vector[i] : vector[i];
  }
}

static void normalize_task(const void *context, long row, int thread) {
  const Normalize *op = context;
  normalize(op->norm, row_at(op->x, row), op->x.width, row_at(op->out, row));
}

void op_normalize(ThreadPool *pool, const Normalize *op) { parallel(pool, *op->live, normalize_task, op); }

INLINE float *ring_entry(Buffer ring, int slot, long position, long width) {
  return (float *)row_at(ring, slot) + position % (ring.width / width) * width;
}

void op_remember(ThreadPool *pool, const Remember *op) {
  long width = op->x.width, length = op->length;
  for (long index = 0; index < op->table.counts->sequences; index++) {
    const Sequence *sequence = &op->table.sequences[index];
    for (long i = max_of(0, sequence->rows - length); i < sequence->rows; i++)
      memcpy(ring_entry(op->ring, sequence->slot, sequence->start + i, width),
             row_at(op->x, sequence->first_row + i), width * sizeof(float));
  }
}

static void pair_task(const void *context, long row, int thread) {
  const PairWithPrevious *op = context;
  const Sequence *sequence = &op->table.sequences[op->table.rows[row].sequence];
  long position = op->table.rows[row].position, width = op->hidden.width;
  float *out = row_at(op->out, row), *second = out + op->x.width;
  normalize(op->x_norm, row_at(op->x, row), op->x.width, out);
  if (position == 0)
    memset(second, 0, width * sizeof(float));
  else if (row == sequence->first_row)
    normalize(op->hidden_norm, ring_entry(op->ring, sequence->slot, position - 1, width), width, second);
  else
    normalize(op->hidden_norm, row_at(op->hidden, row - 1), width, second);
}

void op_pair_with_previous(ThreadPool *pool, const PairWithPrevious *op) {
  parallel(pool, op->table.counts->rows, pair_task, op);
}

static void convolve_task(const void *context, long row, int thread) {
  const Convolve *op = context;
  const long earlier = row - op->table.sequences[op->table.rows[row].sequence].first_row, width = op->x.width;
  float *restrict out = row_at(op->out, row);
  if (!op->accumulate) memset(out, 0, width * sizeof(float));
  for (long tap = 0; tap < op->taps && tap <= earlier; tap++) {
    const float *x = row_at(op->x, row - tap), *base = op->base + tap * width;
    const float *delta = (float *)row_at(op->deltas, row) + tap * width / op->group;
    for (long first = 0; first < width; first += op->group, delta++)
      for (long i = first; i < first + op->group; i++) out[i] += (base[i] + *delta) * x[i];
  }
}

void op_convolve(ThreadPool *pool, const Convolve *op) {
  parallel(pool, op->table.counts->rows, convolve_task, op);
}

void op_gather(ThreadPool *pool, const Gather *op) {
  for (long i = 0; i < op->table.counts->logit_rows; i++)
    memmove(row_at(op->out, i), row_at(op->x, op->table.samples[i].row), op->x.width * sizeof(float));
}
