// A latent cache holds keys alone, and their last dimensions are the values. A square of keys (kv_cache.h),
// transposed, is the square of values that a plain cache would hold, with the same scales.
#pragma once

#include "kv_cache.h"

typedef uint8_t Line __attribute__((vector_size(16), aligned(1)));

#ifdef __clang__
#define PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PICK(a, b, ...) __builtin_shuffle(a, b, (Line){__VA_ARGS__})
#endif

// Elements of a and b in turn, from their first halves or their second. An element is a byte or two.
INLINE Line interleaved(Line a, Line b, int bytes, bool second) {
  if (bytes == 1)
    return second ? PICK(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)
                  : PICK(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  return second ? PICK(a, b, 8, 9, 24, 25, 10, 11, 26, 27, 12, 13, 28, 29, 14, 15, 30, 31)
                : PICK(a, b, 0, 1, 16, 17, 2, 3, 18, 19, 4, 5, 20, 21, 6, 7, 22, 23);
}

// Interleaving n lines' first half with their second, log2(n) times over, transposes them.
INLINE void transpose_square(const uint8_t *from, uint8_t *to, int bytes) {
  const int n = sizeof(Line) / bytes;
  for (int row = 0; row < PANEL; row += n)
    for (int column = 0; column < PANEL; column += n) {
      Line lines[2][sizeof(Line)];
      FOR_UNROLLED(int i = 0; i < n; i++) lines[0][i] = *(Line *)(from + ((row + i) * PANEL + column) * bytes);
      const int rounds = bytes == 1 ? 4 : 3;
      FOR_UNROLLED(int round = 0; round < rounds; round++) {
        const Line *old = lines[round % 2];
        FOR_UNROLLED(int i = 0; i < n; i++)
          lines[1 - round % 2][i] = interleaved(old[i / 2], old[(i + n) / 2], bytes, i % 2);
      }
      FOR_UNROLLED(int i = 0; i < n; i++)
        *(Line *)(to + ((column + i) * PANEL + row) * bytes) = lines[rounds % 2][i];
    }
}

// Fills `panel` with one strip of a page's values.
static void latent_values(const KvCache *cache, const uint8_t *keys, long strip, uint8_t *panel) {
  const CacheSide *side = KEYS(*cache);
  const long strips = cache->head_dim / PANEL, skipped = strips - cache->value_dim / PANEL;
  for (long half = 0; half < 2; half++, panel += square_bytes(side)) {
    const uint8_t *square = keys + (half * strips + skipped + strip) * square_bytes(side);
    if (side->quantized) {
      transpose_square(square, panel, 1);
      memcpy(panel + SQUARE, square + SQUARE, 2 * PANEL);
    } else {
      transpose_square(square, panel, 2);
    }
  }
}
