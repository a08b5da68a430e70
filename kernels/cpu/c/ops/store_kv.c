#include "kv_cache.h"

#define STORE_ROWS 32  // neighbouring keys share cache lines, so one thread should write them

// Writes 32 values of one position into a square, down a column (keys) or along a row (values).
INLINE void store_in_square(const CacheSide *side, uint8_t *square, int position, bool column,
                            const float *x) {
  const int first = column ? position : position * PANEL, step = column ? PANEL : 1;
  uint16_t halves[PANEL];
  if (side->quantized) {
    int8_t codes[PANEL];
    store_halves(halves, splat(quantize((const Floats *)x, codes)));
    ((uint16_t *)(square + SQUARE))[position] = halves[0];
    for (int i = 0; i < PANEL; i++) square[first + i * step] = codes[i];
  } else {
    for (int i = 0; i < PANEL; i += LANES) store_halves(halves + i, load(x + i));
    for (int i = 0; i < PANEL; i++) ((uint16_t *)square)[first + i * step] = halves[i];
  }
}

static void store_task(const void *context, long index, int thread) {
  const StoreKv *op = context;
  const KvCache *cache = &op->cache;
  const long head = index % cache->heads, first = index / cache->heads * STORE_ROWS;
  const long size = cache->head_dim, strips = size / PANEL;
  for (long row = first; row < min_of(first + STORE_ROWS, op->table.counts->rows); row++) {
    float key[MAX_HEAD_DIM] ALIGNED, value[MAX_HEAD_DIM] ALIGNED;
    normalize_and_rotate(op->norm, &op->rope, row, (float *)row_at(op->k, row) + head * size, size, key);
    if (!cache->latent) memcpy(value, (float *)row_at(op->v, row) + head * size, size * sizeof(float));
    if (op->value_eps) {
      const float factor = 1.0f / sqrtf(sum_of_squares(value, size) / size + (float)op->value_eps);
      for (long i = 0; i < size; i += LANES) store(value + i, load(value + i) * factor);
    }
    Row at = op->table.rows[row];
    long half = at.position % PAGE_TOKENS / PANEL, position = at.position % PANEL;
    uint8_t *keys = head_in_page(KEYS(*cache), at.page, head);
    uint8_t *values = head_in_page(VALUES(*cache), at.page, head);
    for (long strip = 0; strip < strips; strip++) {
      uint8_t *key_square = keys + (half * strips + strip) * square_bytes(KEYS(*cache));
      uint8_t *value_square = values + (2 * strip + half) * square_bytes(VALUES(*cache));
      store_in_square(KEYS(*cache), key_square, position, true, key + strip * PANEL);
      if (cache->latent) continue;
      store_in_square(VALUES(*cache), value_square, position, false, value + strip * PANEL);
    }
  }
}

void op_store_kv(ThreadPool *pool, const StoreKv *op) {
  parallel(pool, divide_up(op->table.counts->rows, STORE_ROWS) * op->cache.heads, store_task, op);
}
