// One tile of queries against one segment of the cache: scores, softmax weights, and summed values.
#pragma once

#include "../float_panel.h"
#include "kv_cache.h"
#include "latent_values.h"

#define TILE 32

// A query's softmax over some keys: the values' weighted sum is not yet divided by `weight`.
typedef struct {
  float peak, weight;
  float values[] ALIGNED;
} Softmax;
static_assert(sizeof(Softmax) == SOFTMAX_HEADER_FLOATS * sizeof(float), "scratch.py reserves this much");

typedef struct {
  const Sequence *sequence;
  long kv_head, group;
  long first, count;  // query i of a sequence is its token i / group, and head i % group of the group
} Tile;

#define STATE_FLOATS(size) ((long)(sizeof(Softmax) / sizeof(float)) + (size))

INLINE long row_of(const Tile *t, long i) { return t->sequence->first_row + (t->first + i) / t->group; }
INLINE long head_of(const Tile *t, long i) { return t->kv_head * t->group + (t->first + i) % t->group; }
INLINE long position_of(const Tile *t, long i) { return t->sequence->start + (t->first + i) / t->group; }

// A query sees the positions [first_key_of, keys_of).
INLINE long first_key_at(const AttendCall *op, long position) {
  return op->window ? max_of(op->first_key, position + 1 - op->window) : op->first_key;
}

INLINE long first_key_of(const AttendCall *op, const Tile *t, long i) {
  return first_key_at(op, position_of(t, i));
}

// Where the tile begins to read in a segment, rounded down. The pages before its window may have been freed.
INLINE long first_read(const AttendCall *op, const Tile *t, long start, long multiple) {
  return max_of(start, first_key_of(op, t, 0) / multiple * multiple);
}

INLINE long rows_ahead(const AttendCall *op, long row) { return op->images ? op->images[row].ahead : 0; }

INLINE long keys_of(const AttendCall *op, const Tile *t, long i) {
  return op->causal ? position_of(t, i) + 1 + rows_ahead(op, row_of(t, i))
                    : t->sequence->start + t->sequence->rows;
}

INLINE const float *query_at(const AttendCall *op, long row, long head) {
  return (float *)row_at(op->q, row) + head * op->cache.head_dim * (op->gated ? 2 : 1);
}

#define QUERY_STRIDE (MAX_HEAD_DIM + FLOAT_PADDING)
#define SCORE_STRIDE (SEGMENT + FLOAT_PADDING)

static void load_queries(const AttendCall *op, const Tile *tile, float queries[][QUERY_STRIDE]) {
  for (long i = 0; i < tile->count; i++) {
    const float *query = query_at(op, row_of(tile, i), head_of(tile, i));
    normalize_and_rotate(op->norm, &op->rope, row_of(tile, i), query, op->cache.head_dim, queries[i]);
  }
}

// Turns q8_0 squares into a float panel. Scales run along the lanes for keys, and down for values.
INLINE void expand(const uint8_t *square, long squares, bool keys, const uint8_t *upcoming, float *out) {
  for (long n = 0; n < squares; n++, square += SQUARE + 2 * PANEL, upcoming += SQUARE + 2 * PANEL) {
    float scales[PANEL] ALIGNED;
    for (int i = 0; i < PANEL; i += LANES) store(scales + i, load_halves(square + SQUARE + 2 * i));
    prefetch_far(upcoming + SQUARE, 2 * PANEL);
    for (int line = 0; line < PANEL; line++, out += PANEL) {
      prefetch_far(upcoming + line * PANEL, PANEL);
      FOR_UNROLLED(int i = 0; i < PANEL; i += LANES) {
        Floats scale = keys ? load(scales + i) : splat(scales[line]);
        store(out + i, to_floats(load_chars(square + line * PANEL + i)) * scale);
      }
    }
  }
}

static void multiply_cached(const CacheSide *side, const FloatProduct *product, long rows) {
  if (side->quantized)
    multiply_floats(ELEMENT_F32, product, rows);
  else
    multiply_floats(ELEMENT_F16, product, rows);
}

INLINE const uint8_t *cached(const AttendCall *op, const Tile *tile, const CacheSide *side, long position) {
  long page = op->table.pages[tile->sequence->first_page + position / PAGE_TOKENS];
  return head_in_page(side, page, tile->kv_head);
}

// Pages lie anywhere, so prefetching follows the page table from the end of one to the next.
INLINE const uint8_t *upcoming(const uint8_t *page, const uint8_t *next, long offset, long page_bytes) {
  return offset < page_bytes ? page + offset : next + offset - page_bytes;
}

static void score_keys(const AttendCall *op, const Tile *tile, float queries[][QUERY_STRIDE], long start,
                       long end, float scores[][SCORE_STRIDE]) {
  const CacheSide *side = KEYS(op->cache);
  const long size = op->cache.head_dim, panel_bytes = size / PANEL * square_bytes(side);
  float expanded[MAX_HEAD_DIM * PANEL] ALIGNED;
  const long first = first_read(op, tile, start, PANEL);
  for (long key = first; key < end; key += PANEL) {
    long next_page = key - key % PAGE_TOKENS + PAGE_TOKENS, offset = key % PAGE_TOKENS / PANEL * panel_bytes;
    const uint8_t *page = cached(op, tile, side, key);
    const uint8_t *next =
        next_page < end ? cached(op, tile, side, next_page) : cached(op, tile, VALUES(op->cache), first);
    FloatProduct product = {
        .panel = page + offset,
        .upcoming = upcoming(page, next, offset + panel_bytes, 2 * panel_bytes),
        .depth = size,
        .x = queries[0],
        .x_stride = QUERY_STRIDE,
        .out = scores[0] + key - start,
        .out_stride = SCORE_STRIDE,
    };
    if (side->quantized) {
      expand(product.panel, size / PANEL, true, product.upcoming, expanded);
      product.panel = product.upcoming = (const uint8_t *)expanded;
    }
    multiply_cached(side, &product, tile->count);
  }
}

// Turns scores `first` to `end` into weights. The others may be anything, NaN included.
static void weigh(float *scores, long first, long end, float scale, Softmax *state) {
  long padded = divide_up(end, SUM_LANES) * SUM_LANES;
  for (long i = 0; i < first; i++) scores[i] = -INFINITY;
  for (long i = end; i < padded; i++) scores[i] = -INFINITY;
  Floats peaks = splat(-INFINITY);
  for (long i = 0; i < padded; i += LANES) peaks = larger(load(scores + i), peaks);
  float peak = largest(peaks) * scale;
  Sum sum = {0};
  for (long i = 0; i < padded; i += SUM_LANES)
    EACH_PART(part) {
      Floats weights = exponential(load(scores + i + part * LANES) * scale - peak);
      store(scores + i + part * LANES, weights);
      sum.parts[part] += weights;
    }
  state->peak = peak;
  state->weight = total(sum);
}

// A query meets only the values that it may see: a weight of zero would not hide a NaN.
static void sum_values(const AttendCall *op, const Tile *tile, float weights[][SCORE_STRIDE], long start,
                       long end, float *sums, long stride) {
  const CacheSide *side = VALUES(op->cache);
  const long strips = op->cache.value_dim / PANEL, panel_bytes = 2 * square_bytes(side);
  float expanded[PAGE_TOKENS * PANEL] ALIGNED;
  uint8_t transposed[PAGE_TOKENS * PANEL * 2] ALIGNED;
  for (long base = first_read(op, tile, start, PAGE_TOKENS); base < end; base += PAGE_TOKENS) {
    const long page_end = base + PAGE_TOKENS;
    const long last_first = max_of(base, first_key_of(op, tile, tile->count - 1));
    const uint8_t *page = cached(op, tile, side, base);
    const uint8_t *next = page_end < end ? cached(op, tile, side, page_end) : page;
    if (page_end == end && end < keys_of(op, tile, tile->count - 1))
      next = cached(op, tile, KEYS(op->cache), end);
    for (long strip = 0; strip < strips; strip++) {
      const uint8_t *panel = page + strip * panel_bytes;
      FloatProduct product = {
          .upcoming = upcoming(page, next, (strip + 1) * panel_bytes, strips * panel_bytes),
          .x_stride = SCORE_STRIDE,
          .out_stride = stride,
          .accumulate = true,
      };
      if (op->cache.latent) {
        latent_values(&op->cache, page, strip, transposed);
        panel = transposed;
      }
      if (side->quantized) {
        expand(panel, 2, false, product.upcoming, expanded);
        panel = product.upcoming = (const uint8_t *)expanded;
      }
      for (long i = 0, count; i < tile->count; i += count) {
        long first = max_of(base, first_key_of(op, tile, i)), keys = keys_of(op, tile, i);
        long same_token = tile->group - (tile->first + i) % tile->group;
        bool same_to_the_last = keys >= page_end && first == last_first;
        count = same_to_the_last ? tile->count - i : min_of(same_token, tile->count - i);
        product.panel = panel + (first - base) * PANEL * (side->quantized ? 4 : 2);
        product.depth = min_of(keys, page_end) - first;
        product.x = weights[i] + first - start;
        product.out = sums + i * stride + strip * PANEL;
        if (product.depth > 0) multiply_cached(side, &product, count);
      }
    }
  }
}

// Fills a softmax state for each query of the tile. One that sees no key here gets weight 0.
static void attend_segment(const AttendCall *op, const Tile *tile, float queries[][QUERY_STRIDE],
                           long segment, float *states) {
  const long stride = STATE_FLOATS(op->cache.value_dim), start = segment * SEGMENT;
  const long end = min_of(start + SEGMENT, keys_of(op, tile, tile->count - 1));
  float scores[TILE][SCORE_STRIDE] ALIGNED;
  // Rounded as a divisor, so that the usual scale is exactly 1.0f / sqrtf(head_dim).
  const float scale = 1.0f / (float)(1 / op->score_scale);
  memset(states, 0, tile->count * stride * sizeof(float));
  if (end <= first_key_of(op, tile, 0)) return;
  score_keys(op, tile, queries, start, end, scores);
  for (long i = 0; i < tile->count; i++) {
    long first = max_of(first_key_of(op, tile, i) - start, 0);
    long seen = min_of(keys_of(op, tile, i), end) - start;
    if (first < seen) weigh(scores[i], first, seen, scale, (Softmax *)(states + i * stride));
  }
  sum_values(op, tile, scores, start, end, ((Softmax *)states)->values, stride);
}
