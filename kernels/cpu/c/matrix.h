// What the ops and the tensor types' libraries share: weights in panels, and staged activations.
//
// A panel is PANEL rows, stored block by block along the columns. Within a block the file's bytes
// are transposed word by word, so one vector load gives the same word of neighbouring rows. Each
// lane then owns a row, and a decoder reads like scalar code on the file's own format.
#pragma once

#include "declared.h"
#include "simd.h"

#define PART ACTIVATION_BLOCK  // columns that share an activation scale
#define MAX_GROUP 64           // tokens that meet a panel in one pass
#define CACHE_LINE 64
#define PREFETCH_AHEAD 4096  // bytes

// PART activations of one token, as int8, with the sums that undo the weights' offsets.
typedef struct __attribute__((aligned(CACHE_LINE))) Quantized {
  int32_t codes[PART / 4];
  float scale;
  float sum, half_sums[2];  // of the codes, times the scale
  int32_t less_32[2];       // -32 times each half's sum; without dot4, split as dot2 would split it
  int32_t less_128, first_half_less_128;
} Quantized;
static_assert(sizeof(Quantized) == QUANTIZED_BYTES, "scratch.py reserves this much");

// A group of tokens, in the forms that its matrices need.
typedef struct {
  const Quantized *parts;  // [columns / PART][stride]
  const float *values;     // [tokens][columns + FLOAT_PADDING]
  long tokens, stride;
} Input;

// The tables of a type whose codes are looked up; codebooks.py makes them.
typedef struct Codebook {
  uint8_t levels[16], low_nibbles[16], high_nibbles[16];
  uint16_t grid[];
} Codebook;

typedef void Multiply(const PanelMatrix *matrix, const uint8_t *panel, Input input, float sums[][PANEL]);

// One tensor type's kernels, for one route.
typedef struct Codec {
  const char *name;
  // Turns `rows` of the file's rows, PANEL at most, into one panel.
  void (*repack)(const uint8_t *file_rows, long rows, long columns, uint8_t *panel);
  Multiply *multiply;
  Multiply *estimate;  // from the codes' top bits alone, for a type that stores those apart
  void (*read_row)(const PanelMatrix *matrix, const uint8_t *panel, int row, float *out);
} Codec;

INLINE long panels_of(const PanelMatrix *matrix) { return (matrix->rows + PANEL - 1) / PANEL; }

INLINE uint8_t *panel_at(const PanelMatrix *matrix, long expert, long panel) {
  return matrix->data + (expert * panels_of(matrix) + panel) * matrix->panel_bytes;
}

INLINE void prefetch(const void *start, long bytes) {
  FOR_UNROLLED(long at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch((const char *)start + at);
}

// For data that is wanted so much later that it would crowd the L1 cache.
INLINE void prefetch_far(const void *start, long bytes) {
  FOR_UNROLLED(long at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch((const char *)start + at, 0, 2);
}

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define QUOTE_(name) #name
#define QUOTE(name) QUOTE_(name)
