// The matrices that one launch multiplies, and where their products go.
#pragma once
#include "layout.h"

constexpr int SLAB_BANDS = SLAB_ROWS / BAND_ROWS;

struct Slab {
  int target, first_row;

  DEV Slab(int target, int first_row) : target(target), first_row(first_row) {}
  DEV Slab(const Targets& targets, u32 slab, int slab_rows, bool shared) {
    int start = 0;
    target = 2 * shared + (targets.gated ? slab % 2 : 0);
    UNROLL for (int i = 0; i < MAX_TARGETS - 1; i++)
      if ((int)slab >= targets.ends[i]) target = i + 1, start = targets.ends[i];
    first_row = (targets.gated ? slab / 2 : slab - start) * slab_rows;
  }
};

DEV void store_product(const Targets& targets, const ProductTarget& target, int out_row, int row,
                       int bias_start, float value) {
  float* out = target.out + (u64)out_row * target.out_stride + row;
  if (target.bias) value += target.bias[bias_start + row];
  *out = targets.accumulate ? value + *out : value;
}
