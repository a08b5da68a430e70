// Gated DeltaNet in recurrent form. A task is one sequence's key head, with its value heads.
//
// A head's state is stored as strips [DIM keys][STRIP values]. Each lane owns a value, so nothing
// is summed across lanes, and a strip stays in the L1 cache while a run of tokens passes through it.
//
// For each token:  S *= decay;  update = beta * (v - S' k);  S += k update';  output = S' q.
// S is stored as it stands before the drafts, whose (k, update, decay) go to the log for the next step.
#include "recurrent.h"

#define DIM DELTA_DIM
#define TAPS CONV_TAPS
#define STRIP (2 * LANES)
#define EACH_SIDE(side) FOR_UNROLLED(int side = 0; side < 2; side++)
#define RUN 32  // tokens
static_assert(RUN > MAX_DRAFTS, "the last run holds all drafts, and a certain row");

typedef struct {
  float key[DIM], update[DIM], decay, padding[3];
} Record;
static_assert(sizeof(Record) == DELTA_RECORD * sizeof(float), "ops.py reserves this much");

// A run of tokens, for one value head.
typedef struct {
  long count, kept;  // the tokens after the first `kept` are drafts
  float queries[RUN][DIM] ALIGNED, keys[RUN][DIM], values[RUN][DIM], outputs[RUN][DIM];
  float decays[RUN], betas[RUN];
} Run;

INLINE Record *record_at(const DeltaNetCall *op, const Sequence *sequence, long token, long head) {
  const long width = op->value_heads * DELTA_RECORD;
  return (Record *)in_slot(op->state.log, sequence, token, op->log_length, width) + head;
}

INLINE float *in_ring(const DeltaNetCall *op, const Sequence *sequence, long token) {
  return in_slot(op->state.ring, sequence, token, op->ring_length, op->qkv.width);
}

// Convolves DIM channels for `count` of the sequence's tokens, from its token `first`.
static void convolve(const DeltaNetCall *op, const Sequence *sequence, long channel, long first, long count,
                     float out[][DIM]) {
  static const float zeros[DIM];
  const float *inputs[TAPS - 1 + RUN];
  for (long i = 0; i < TAPS - 1 + count; i++) {
    long token = first + i - (TAPS - 1), position = sequence->start + token;
    inputs[i] = token >= 0      ? (float *)row_at(op->qkv, sequence->first_row + token) + channel
                : position >= 0 ? in_ring(op, sequence, token) + channel
                                : zeros;
  }
  for (long token = 0; token < count; token++)
    for (int i = 0; i < DIM; i += LANES) {
      Floats sum = splat(0);
      FOR_UNROLLED(int tap = 0; tap < TAPS; tap++)
        sum = fused(load(op->taps + tap * op->qkv.width + channel + i), load(inputs[token + tap] + i), sum);
      store(out[token] + i, silu(sum));
    }
}

static void remember_inputs(const DeltaNetCall *op, const Sequence *sequence, long channel) {
  for (long token = first_remembered(sequence); token < kept_rows(op->state, sequence); token++)
    memcpy(in_ring(op, sequence, token) + channel,
           (float *)row_at(op->qkv, sequence->first_row + token) + channel, DIM * sizeof(float));
}

static void scale_to_length(float *x, float length) {
  float factor = length / sqrtf(sum_of_squares(x, DIM) + 1e-6f);
  for (int i = 0; i < DIM; i += LANES) store(x + i, load(x + i) * factor);
}

INLINE Floats updated(Floats state, Floats decay, float key, Floats update) {
  return fused(splat(key), update, state * decay);
}

static void replay(float *strip, const Record *record, long column) {
  const Floats decay = splat(record->decay);
  const Floats updates[2] = {load(record->update + column), load(record->update + column + LANES)};
  for (int i = 0; i < DIM; i++)
    EACH_SIDE(side) {
      float *at = strip + i * STRIP + side * LANES;
      store(at, updated(load(at), decay, record->key[i], updates[side]));
    }
}

// Takes the run through one strip, and leaves each token's update in place of its value.
static void advance_strip(float *strip, Run *run, long column) {
  float drafted[DIM * STRIP] ALIGNED;
  Floats recalled[2] = {0};  // key . state, for the token to come
  // The next strip is prefetched half in this pass, and half in the first token's.
  const float *upcoming = strip + DIM * STRIP;
  for (int i = 0; i < DIM; i++, upcoming += LANES) {
    prefetch_far(upcoming, sizeof(Floats));
    const Floats key = splat(run->keys[0][i]);
    EACH_SIDE(side) recalled[side] = fused(key, load(strip + i * STRIP + side * LANES), recalled[side]);
  }

  const float *from = strip;
  for (long token = 0; token < run->count; token++) {
    float *to = token < run->kept ? strip : drafted;
    const float *key = run->keys[token], *query = run->queries[token];
    const float *next_key = run->keys[min_of(token + 1, run->count - 1)];
    const Floats decay = splat(run->decays[token]);
    Floats updates[2], outputs[2] = {0};
    EACH_SIDE(side) {
      float *value = run->values[token] + column + side * LANES;
      updates[side] = (load(value) - decay * recalled[side]) * run->betas[token];
      store(value, updates[side]);
      recalled[side] = splat(0);
    }
    _Pragma("GCC unroll 2") for (int i = 0; i < DIM; i++) {
      if (token == 0) prefetch_far(upcoming + i * LANES, sizeof(Floats));
      const float k = key[i], q = query[i], next = next_key[i];
      EACH_SIDE(side) {
        Floats state = updated(load(from + i * STRIP + side * LANES), decay, k, updates[side]);
        store(to + i * STRIP + side * LANES, state);
        outputs[side] = fused(splat(q), state, outputs[side]);
        recalled[side] = fused(splat(next), state, recalled[side]);
      }
    }
    EACH_SIDE(side) store(run->outputs[token] + column + side * LANES, outputs[side]);
    from = to;
  }
}

static void advance_head(const DeltaNetCall *op, const Sequence *sequence, long head, long first, Run *run) {
  const long first_row = sequence->first_row + first;
  convolve(op, sequence, (2 * op->key_heads + head) * DIM, first, run->count, run->values);
  for (long token = 0; token < run->count; token++) {
    double time = ((float *)row_at(op->alpha, first_row + token))[head] + op->time_bias[head];
    run->decays[token] = own_exp(op->decay_rate[head] * softplus(time));
    run->betas[token] = sigmoid(splat(((float *)row_at(op->beta, first_row + token))[head]))[0];
  }
  for (long column = 0; column < DIM; column += STRIP) {
    float *strip = (float *)row_at(op->state.matrices, sequence->slot) + (head * DIM + column) * DIM;
    if (sequence->start + first == 0) memset(strip, 0, DIM * STRIP * sizeof(float));
    for (long back = first == 0 ? sequence->replay : 0; back > 0; back--)
      replay(strip, record_at(op, sequence, -back, head), column);
    advance_strip(strip, run, column);
  }
  for (long token = run->kept; token < min_of(run->count, kept_rows(op->state, sequence) - first); token++) {
    Record *record = record_at(op, sequence, first + token, head);
    memcpy(record->key, run->keys[token], sizeof record->key);
    memcpy(record->update, run->values[token], sizeof record->update);
    record->decay = run->decays[token];
  }
  for (long token = 0; token < run->count; token++) {
    const float *gate = (float *)row_at(op->z, first_row + token) + head * DIM;
    float *out = (float *)row_at(op->out, first_row + token) + head * DIM;
    float factor = norm_factor(op->norm, run->outputs[token], DIM);
    for (int i = 0; i < DIM; i += LANES) {
      const Floats z = load(gate + i), open = op->sigmoid_gate ? sigmoid(z) : silu(z);
      store(out + i, normalized(op->norm, factor, run->outputs[token], i) * open);
    }
  }
}

// A key head's i'th.
INLINE long value_head(const DeltaNetCall *op, long key_head, long i) {
  return op->grouped ? key_head * (op->value_heads / op->key_heads) + i : i * op->key_heads + key_head;
}

static void delta_task(const void *context, long index, int thread) {
  const DeltaNetCall *op = context;
  const Sequence *sequence = &op->table.sequences[index / op->key_heads];
  const long key_head = index % op->key_heads, group = op->value_heads / op->key_heads;
  Run run;
  for (long first = 0; first < sequence->rows; first += run.count) {
    run.count = (sequence->rows - first - 1) % RUN + 1;  // the short run goes first
    run.kept = min_of(run.count, sequence->rows - sequence->drafts - first);
    convolve(op, sequence, key_head * DIM, first, run.count, run.queries);
    convolve(op, sequence, (op->key_heads + key_head) * DIM, first, run.count, run.keys);
    for (long token = 0; token < run.count; token++) {
      scale_to_length(run.queries[token], 1.0f / sqrtf(DIM));
      scale_to_length(run.keys[token], 1.0f);
    }
    for (long i = 0; i < group; i++) advance_head(op, sequence, value_head(op, key_head, i), first, &run);
  }
  remember_inputs(op, sequence, key_head * DIM);
  remember_inputs(op, sequence, (op->key_heads + key_head) * DIM);
  for (long i = 0; i < group; i++)
    remember_inputs(op, sequence, (2 * op->key_heads + value_head(op, key_head, i)) * DIM);
}

void op_delta_net(ThreadPool *pool, const DeltaNetCall *op) {
  parallel(pool, op->table.counts->sequences * op->key_heads, delta_task, op);
}
