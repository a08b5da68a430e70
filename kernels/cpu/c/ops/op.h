// What all ops share. An op is `void op_NAME(Pool *, const Arguments *)`; lowering.py writes the
// arguments field by field, so every field is 8 bytes wide and the two must keep one order.
#pragma once

#include "../../../table.h"
#include "../elementary.h"
#include "../matrix.h"
#include "../numeric.h"
#include "../pool.h"

#define ALIGNED __attribute__((aligned(CACHE_LINE)))

typedef struct {
  uint8_t *start;
  long stride, width;  // in bytes, and in elements
} Buffer;

INLINE void *row_at(Buffer buffer, long row) { return buffer.start + row * buffer.stride; }

typedef struct {
  const Counts *counts;
  const Row *rows;
  const Sequence *sequences;
  const Sample *samples;
  const int *pages;
} Table;
