// Sparse attention's indexer: a key for each block of positions, and each row's choice among them.
//
// A page of block keys is f16 [dimension][PAGE_BLOCKS], so that each lane scores a block. Scores are never
// negative, so their bits order them. The lowest that is chosen is found a byte at a time, by counting.
#include "kv_cache.h"

#define PAGE_BLOCKS (PAGE_TOKENS / KEY_BLOCK)
#define SCORED_PAGES 32  // by one task
#define SCORED_HEADS 4   // at once

INLINE float *key_ring_entry(const StoreBlockKeys *op, const Sequence *sequence, long position) {
  return (float *)row_at(op->ring, sequence->slot) + position % op->ring_length * op->entry_width;
}

static void store_block_key_task(const void *context, long row, int thread) {
  const StoreBlockKeys *op = context;
  const Row at = op->table.rows[row];
  if ((at.position + 1) % KEY_BLOCK) return;
  const Sequence *sequence = &op->table.sequences[at.sequence];
  const long dim = op->keys.dim, first = at.position + 1 - KEY_BLOCK, first_row = row + 1 - KEY_BLOCK;
  float mean[MAX_HEAD_DIM] ALIGNED = {0}, key[MAX_HEAD_DIM] ALIGNED;
  for (long i = 0; i < KEY_BLOCK; i++) {
    const bool in_step = first + i >= sequence->start;
    const float *k = in_step ? row_at(op->k, first_row + i) : key_ring_entry(op, sequence, first + i);
    for (long d = 0; d < dim; d += LANES) store(mean + d, load(mean + d) + load(k + d) * (1.0f / KEY_BLOCK));
  }
  Rope rope = op->rope;
  rope.angles.start = first >= sequence->start ? row_at(rope.angles, first_row)
                                               : (void *)(key_ring_entry(op, sequence, first) + dim);
  normalize_and_rotate(op->norm, &rope, 0, mean, dim, key);
  uint16_t halves[MAX_HEAD_DIM], *column = (uint16_t *)row_at(op->keys.pages, at.page);
  for (long d = 0; d < dim; d += LANES) store_halves(halves + d, load(key + d));
  for (long d = 0; d < dim; d++) column[d * PAGE_BLOCKS + first % PAGE_TOKENS / KEY_BLOCK] = halves[d];
}

void op_store_block_keys(ThreadPool *pool, const StoreBlockKeys *op) {
  parallel(pool, op->table.counts->rows, store_block_key_task, op);
  for (long index = 0; index < op->table.counts->sequences; index++) {
    const Sequence *sequence = &op->table.sequences[index];
    for (long i = max_of(0, sequence->rows - sequence->drafts - (KEY_BLOCK - 1)); i < sequence->rows; i++) {
      float *entry = key_ring_entry(op, sequence, sequence->start + i);
      const long row = sequence->first_row + i;
      memcpy(entry, row_at(op->k, row), op->k.width * sizeof(float));
      memcpy(entry + op->k.width, row_at(op->rope.angles, row), op->rope.angles.width * sizeof(float));
    }
  }
}

// Up to SPARSE_ROWS of the step's rows.
typedef struct {
  const ChooseBlocksCall *op;
  long first_row, rows;
} Choosers;

INLINE long complete_blocks(const StepTable *table, long row) {
  return (table->rows[row].position + 1) / KEY_BLOCK;
}

static void index_query_task(const void *context, long index, int thread) {
  const Choosers *job = context;
  const ChooseBlocksCall *op = job->op;
  const long row = job->first_row + index, dim = op->keys.dim;
  float *queries = op->queries + index * op->q.width;
  for (long at = 0; at < op->q.width; at += dim)
    normalize_and_rotate(op->norm, &op->rope, row, (float *)row_at(op->q, row) + at, dim, queries + at);
  for (long at = 0; at < op->q.width; at += LANES) {
    uint16_t halves[LANES];
    store_halves(halves, load(queries + at));
    store(queries + at, load_halves(halves));
  }
}

// The scores of LANES blocks. One that is not a number counts as zero.
INLINE Floats block_scores(const uint16_t *keys, const float *queries, long heads, long dim) {
  Floats scores = splat(0);
  for (long first = 0; first < heads; first += SCORED_HEADS) {
    Floats dots[SCORED_HEADS] = {0};
    for (long d = 0; d < dim; d++) {
      const Floats key = load_halves(keys + d * PAGE_BLOCKS);
      FOR_UNROLLED(int i = 0; i < SCORED_HEADS; i++)
        dots[i] = fused(key, splat(queries[min_of(first + i, heads - 1) * dim + d]), dots[i]);
    }
    FOR_UNROLLED(int i = 0; i < SCORED_HEADS; i++)
      if (first + i < heads) scores += choose(dots[i] > 0, dots[i], splat(0));
  }
  return scores;
}

// Neighbouring tasks read the same pages.
static void score_blocks_task(const void *context, long index, int thread) {
  const Choosers *job = context;
  const ChooseBlocksCall *op = job->op;
  const long place = index % job->rows, row = job->first_row + place, first = index / job->rows * SCORED_PAGES;
  const long blocks = complete_blocks(&op->table, row), dim = op->keys.dim;
  if (blocks <= op->chosen.width) return;
  const int *pages = op->table.pages + op->table.sequences[op->table.rows[row].sequence].first_page;
  for (long page = first; page < min_of(first + SCORED_PAGES, divide_up(blocks, PAGE_BLOCKS)); page++)
    for (long block = 0; block < PAGE_BLOCKS; block += LANES) {
      const uint16_t *keys = (uint16_t *)row_at(op->keys.pages, pages[page]) + block;
      store(op->scores + place * op->most_blocks + page * PAGE_BLOCKS + block,
            block_scores(keys, op->queries + place * op->q.width, op->q.width / dim, dim));
    }
}

static void select_blocks_task(const void *context, long index, int thread) {
  const Choosers *job = context;
  const ChooseBlocksCall *op = job->op;
  const long blocks = complete_blocks(&op->table, job->first_row + index);
  int *chosen = row_at(op->chosen, job->first_row + index);
  if (blocks <= op->chosen.width) {
    for (long i = 0; i < op->chosen.width; i++) chosen[i] = i < blocks ? i : 0;
    return;
  }
  const uint32_t *scores = (uint32_t *)op->scores + index * op->most_blocks;
  uint32_t lowest = 0, known = 0;
  long ties = op->chosen.width;  // how many are wanted of those that share `lowest`'s known bits
  for (int shift = 24; shift >= 0; known |= 255u << shift, shift -= 8) {
    int counts[256] = {0};
    for (long i = 0; i < blocks; i++)
      if ((scores[i] & known) == lowest) counts[scores[i] >> shift & 255]++;
    uint32_t digit = 255;
    for (; counts[digit] < ties; digit--) ties -= counts[digit];
    lowest |= digit << shift;
  }
  for (long i = 0; i < blocks; i++)
    if (scores[i] > lowest || (scores[i] == lowest && ties-- > 0)) *chosen++ = i;
}

void op_choose_blocks(ThreadPool *pool, const ChooseBlocksCall *op) {
  for (long first = 0; first < op->table.counts->rows; first += SPARSE_ROWS) {
    const Choosers job = {op, first, min_of(SPARSE_ROWS, op->table.counts->rows - first)};
    long blocks = 0;
    for (long i = 0; i < job.rows; i++) blocks = max_of(blocks, complete_blocks(&op->table, first + i));
    if (blocks > op->chosen.width) {
      parallel(pool, job.rows, index_query_task, &job);
      parallel(pool, job.rows * divide_up(blocks, SCORED_PAGES * PAGE_BLOCKS), score_blocks_task, &job);
    }
    parallel(pool, job.rows, select_blocks_task, &job);
  }
}
