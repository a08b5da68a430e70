// The KV cache's layout, and the norm and rotation that keys and queries share.
//
// One head's part of a page is a run of float panels, so that attention is two panel products.
// Keys are [2 halves of the page][head_dim][32 positions]: each lane scores a position. Values are
// [head_dim / 32][64 positions][32 dimensions]: each lane sums a dimension. Both are cut into
// squares of 32 x 32; a q8_0 square is its codes, followed by an f16 scale for each position.
#pragma once

#include "op.h"

#define SQUARE (PANEL * PANEL)

typedef struct {
  Buffer pages;
  long quantized, size;  // of a head
} CacheSide;

#define KEYS(cache) (&(CacheSide){(cache).keys, (cache).key_type == KEY_TYPE_Q8_0, (cache).head_dim})
#define VALUES(cache) (&(CacheSide){(cache).values, (cache).value_type == VALUE_TYPE_Q8_0, (cache).head_dim})

INLINE long square_bytes(const CacheSide *side) { return side->quantized ? SQUARE + 2 * PANEL : 2 * SQUARE; }

INLINE uint8_t *head_in_page(const CacheSide *side, long page, long head) {
  return (uint8_t *)row_at(side->pages, page) + head * side->size * PAGE_TOKENS / SQUARE * square_bytes(side);
}

static void normalize_and_rotate(RmsNorm norm, const Rope *rope, long row, const float *x, long count,
                                 float *out) {
  normalize(norm, x, count, out);
  long pairs = rope->angles.width / 2, i = 0;
  if (!pairs) return;
  const float *cosines = row_at(rope->angles, row), *sines = cosines + pairs;
  for (; !rope->adjacent_pairs && i + LANES <= pairs; i += LANES) {
    Floats a = load(out + i), b = load(out + pairs + i);
    store(out + i, a * load(cosines + i) - b * load(sines + i));
    store(out + pairs + i, a * load(sines + i) + b * load(cosines + i));
  }
  for (; i < pairs; i++) {
    float *first = out + (rope->adjacent_pairs ? 2 * i : i),
          *second = first + (rope->adjacent_pairs ? 1 : pairs);
    float a = *first, b = *second;
    *first = a * cosines[i] - b * sines[i];
    *second = a * sines[i] + b * cosines[i];
  }
}
