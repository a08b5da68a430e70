// Attention over each row's own list of keys: those of its chosen blocks, then its unfinished block's.
//
// A task is one row's KV head and one SEGMENT of its list, which it gathers into panels. A second task
// joins the segments. Rows share nothing, so the step's size cannot reach the arithmetic.
//
// In one head's part of a page, a block is one run of bytes. Its keys are [dimension][KEY_BLOCK] and its
// values [KEY_BLOCK][dimension]. In q8_0, f16 scales follow all the codes, as [position][dimension / 32].
#include "attend_segment.h"

INLINE uint16_t *sparse_scales(uint8_t *head, long dim, long position) {
  return (uint16_t *)(head + PAGE_TOKENS * dim) + position * (dim / PANEL);
}

static void store_sparse(const StoreSparseKv *op, const CacheSide *side, Row at, long kv_head, bool keys,
                         const float *x) {
  const long dim = op->cache.head_dim, position = at.position % PAGE_TOKENS, member = position % KEY_BLOCK;
  const long first = keys ? (position - member) * dim + member : position * dim, step = keys ? KEY_BLOCK : 1;
  uint8_t *head = head_in_page(side, at.page, kv_head);
  for (long strip = 0; strip < dim; strip += PANEL) {
    uint16_t halves[PANEL];
    if (side->quantized) {
      int8_t codes[PANEL];
      store_halves(halves, splat(quantize((const Floats *)(x + strip), codes)));
      sparse_scales(head, dim, position)[strip / PANEL] = halves[0];
      for (long i = 0; i < PANEL; i++) head[first + (strip + i) * step] = codes[i];
    } else {
      for (long i = 0; i < PANEL; i += LANES) store_halves(halves + i, load(x + strip + i));
      for (long i = 0; i < PANEL; i++) ((uint16_t *)head)[first + (strip + i) * step] = halves[i];
    }
  }
}

static void store_sparse_task(const void *context, long row, int thread) {
  const StoreSparseKv *op = context;
  const long dim = op->cache.head_dim;
  for (long head = 0; head < op->cache.heads; head++) {
    float x[MAX_HEAD_DIM] ALIGNED;
    normalize_and_rotate(op->norm, &op->rope, row, (float *)row_at(op->k, row) + head * dim, dim, x);
    store_sparse(op, KEYS(op->cache), op->table.rows[row], head, true, x);
    memcpy(x, (float *)row_at(op->v, row) + head * dim, dim * sizeof(float));
    store_sparse(op, VALUES(op->cache), op->table.rows[row], head, false, x);
  }
}

void op_store_sparse_kv(ThreadPool *pool, const StoreSparseKv *op) {
  parallel(pool, op->table.counts->rows, store_sparse_task, op);
}

// One row's keys for one KV head. It sees entries [first, end) of the list.
typedef struct {
  const SparseAttendCall *op;
  const int *pages, *chosen;
  long kv_head, chosen_count, unfinished, first, end;
} KeyList;

static KeyList key_list(const SparseAttendCall *op, long row, long kv_head) {
  const Row at = op->table.rows[row];
  const long complete = (at.position + 1) / KEY_BLOCK, count = min_of(complete, op->chosen.width);
  const int *pages = op->table.pages + op->table.sequences[at.sequence].first_page;
  const int *chosen = row_at(op->chosen, row);
  const long first = count && chosen[0] ? 0 : op->first_key;
  return (KeyList){op, pages, chosen, kv_head, count, complete, first,
                   count * KEY_BLOCK + (at.position + 1) % KEY_BLOCK};
}

typedef struct {
  const uint8_t *elements;
  const uint16_t *scales;
} CachedBlock;

// The block that holds an entry. Past the list's end, that is its last.
INLINE CachedBlock block_of(const KeyList *list, const CacheSide *side, long entry) {
  const long index = min_of(entry, list->end - 1) / KEY_BLOCK, dim = list->op->cache.head_dim;
  const long start = (index < list->chosen_count ? list->chosen[index] : list->unfinished) * KEY_BLOCK;
  uint8_t *head = head_in_page(side, list->pages[start / PAGE_TOKENS], list->kv_head);
  const long position = start % PAGE_TOKENS;
  return (CachedBlock){head + position * dim * (side->quantized ? 1 : 2), sparse_scales(head, dim, position)};
}

INLINE void prefetch_block(const KeyList *list, const CacheSide *side, long entry) {
  const long bytes = KEY_BLOCK * list->op->cache.head_dim * (side->quantized ? 1 : 2);
  const uint8_t *elements = block_of(list, side, entry).elements;
  for (long at = 0; at < bytes; at += CACHE_LINE) prefetch_far(elements + at, CACHE_LINE);
}

// PANEL keys from `entry`, as [dimension][PANEL]: halves, or from q8_0 floats.
static void gather_keys(const KeyList *list, const CacheSide *side, long entry, float *panel) {
  const long dim = list->op->cache.head_dim;
  int8_t codes[MAX_HEAD_DIM][PANEL];
  uint16_t scales[MAX_HEAD_DIM / PANEL][PANEL];
  for (long lane = 0; lane < PANEL; lane += KEY_BLOCK) {
    const CachedBlock block = block_of(list, side, entry + lane);
    prefetch_block(list, side, entry + lane + PANEL);
    if (!side->quantized) {
      for (long d = 0; d < dim; d++)
        memcpy((uint16_t *)panel + d * PANEL + lane, block.elements + d * 2 * KEY_BLOCK, 2 * KEY_BLOCK);
      continue;
    }
    for (long d = 0; d < dim; d++) memcpy(&codes[d][lane], block.elements + d * KEY_BLOCK, KEY_BLOCK);
    for (long i = 0; i < KEY_BLOCK; i++)
      for (long strip = 0; strip < dim / PANEL; strip++)
        scales[strip][lane + i] = block.scales[i * (dim / PANEL) + strip];
  }
  for (long d = 0; d < dim && side->quantized; d++)
    FOR_UNROLLED(int lane = 0; lane < PANEL; lane += LANES) {
      const Floats scale = load_halves(&scales[d / PANEL][lane]);
      store(panel + d * PANEL + lane, to_floats(load_chars(&codes[d][lane])) * scale);
    }
}

// Up to PANEL values, as float panels [dimension / PANEL][value][PANEL].
static void gather_values(const KeyList *list, const CacheSide *side, long first, long end, float *panels) {
  const long dim = list->op->cache.head_dim, strips = dim / PANEL;
  for (long entry = first; entry < end; entry++) {
    const CachedBlock block = block_of(list, side, entry);
    const long member = entry % KEY_BLOCK;
    if (!member) prefetch_block(list, side, entry + PANEL);
    for (long strip = 0; strip < strips; strip++) {
      float *out = panels + (strip * PANEL + entry - first) * PANEL;
      const long at = member * dim + strip * PANEL;
      if (side->quantized) {
        const Floats scale = low_halves((Words)splat_int(block.scales[member * strips + strip]));
        FOR_UNROLLED(int i = 0; i < PANEL; i += LANES)
          store(out + i, to_floats(load_chars(block.elements + at + i)) * scale);
      } else {
        FOR_UNROLLED(int i = 0; i < PANEL; i += LANES)
          store(out + i, load_halves(block.elements + 2 * (at + i)));
      }
    }
  }
}

typedef struct {
  const SparseAttendCall *op;
  long first_row, segments;
} SparseRows;

INLINE Softmax *sparse_partial(const SparseRows *job, long row, long head, long segment) {
  const SparseAttendCall *op = job->op;
  const long number = ((row - job->first_row) * op->segments + segment) * op->heads + head;
  return (Softmax *)(op->partials + number * STATE_FLOATS(op->cache.head_dim));
}

static void sparse_segment_task(const void *context, long index, int thread) {
  const SparseRows *job = context;
  const SparseAttendCall *op = job->op;
  const long segment = index % job->segments, kv_head = index / job->segments % op->cache.heads;
  const long row = job->first_row + index / job->segments / op->cache.heads;
  const long dim = op->cache.head_dim, group = op->heads / op->cache.heads, stride = STATE_FLOATS(dim);
  const KeyList list = key_list(op, row, kv_head);
  const long start = segment * SEGMENT, first = max_of(start, list.first);
  const long end = min_of(start + SEGMENT, list.end);
  float *states = (float *)sparse_partial(job, row, kv_head * group, segment);
  memset(states, 0, group * stride * sizeof(float));
  if (first >= end) return;

  float queries[MAX_SPARSE_GROUP][QUERY_STRIDE] ALIGNED, scores[MAX_SPARSE_GROUP][SCORE_STRIDE] ALIGNED;
  float gathered[MAX_HEAD_DIM * PANEL] ALIGNED;
  const uint8_t *panel = (const uint8_t *)gathered;
  for (long i = 0; i < group; i++) {
    const float *query = (float *)row_at(op->q, row) + (kv_head * group + i) * 2 * dim;
    normalize_and_rotate(op->norm, &op->rope, row, query, dim, queries[i]);
  }
  for (long entry = start; entry < end; entry += PANEL) {
    gather_keys(&list, KEYS(op->cache), entry, gathered);
    const FloatProduct product = {panel, panel, dim, queries[0], QUERY_STRIDE, scores[0] + entry - start,
                                  SCORE_STRIDE};
    multiply_cached(KEYS(op->cache), &product, group);
  }
  for (long i = 0; i < group; i++)
    weigh(scores[i], first - start, end - start, 1.0f / sqrtf(dim), (Softmax *)(states + i * stride));
  for (long entry = first; entry < end; entry += PANEL) {
    const long depth = min_of(PANEL, end - entry);
    gather_values(&list, VALUES(op->cache), entry, entry + depth, gathered);
    for (long strip = 0; strip < dim; strip += PANEL) {
      const FloatProduct product = {(const uint8_t *)(gathered + strip * PANEL), panel, depth,
                                    scores[0] + entry - start, SCORE_STRIDE,
                                    ((Softmax *)states)->values + strip, stride, .accumulate = true};
      multiply_floats(ELEMENT_F32, &product, group);
    }
  }
}

static void sparse_finish_task(const void *context, long index, int thread) {
  const SparseRows *job = context;
  const SparseAttendCall *op = job->op;
  const long row = job->first_row + index / op->heads, head = index % op->heads, dim = op->cache.head_dim;
  Softmax *all = sparse_partial(job, row, head, 0);
  for (long segment = 1; segment < job->segments; segment++)
    merge(all, sparse_partial(job, row, head, segment), dim);
  const float *gate = (float *)row_at(op->q, row) + (2 * head + 1) * dim;
  const float inverse = all->weight == 0 ? 0 : 1.0f / all->weight;
  float *out = (float *)row_at(op->out, row) + head * dim;
  for (long i = 0; i < dim; i += LANES)
    store(out + i, load(all->values + i) * inverse * sigmoid(load(gate + i)));
}

void op_sparse_attend(ThreadPool *pool, const SparseAttendCall *op) {
  for (long first = 0; first < op->table.counts->rows; first += SPARSE_ROWS) {
    const long rows = min_of(SPARSE_ROWS, op->table.counts->rows - first);
    SparseRows job = {op, first, 0};
    for (long row = first; row < first + rows; row++)
      job.segments = max_of(job.segments, divide_up(key_list(op, row, 0).end, SEGMENT));
    parallel(pool, rows * op->cache.heads * job.segments, sparse_segment_task, &job);
    parallel(pool, rows * op->heads, sparse_finish_task, &job);
  }
}
