// The end of every quantised product: from a token's sums to the outputs, and to the next op's operand.
#pragma once
#include "activation.h"
#include "batch.h"
#include "operand.h"
#include "targets.h"

#ifndef SCALED
#define SCALED 0  // whether any matrix has scales
#endif
#ifndef SELF_GATED
#define SELF_GATED 0  // whether each product is activated, as its own gate
#endif
#ifndef TO_HEADS
#define TO_HEADS 0  // the width of a head, if the output is for ProjectHeads
#endif

typedef TokenRun<GROUPED> Tokens;

constexpr int TOKEN_LANES = SLAB_ROWS / 4, TOKENS_AT_ONCE = WAVE / TOKEN_LANES;

// A lane's four rows of a slab, or of a gate and up pair of them. TOKEN_LANES neighbours share a token.
struct Finisher {
  const Product& product;
  const Tokens& tokens;
  const int index;  // of the target; with a pair, the gate's
  const int row;

  DEV Finisher(const Product& product, const Tokens& tokens, const Slab& slab, u32 lane)
      : product(product),
        tokens(tokens),
        index(slab.target & ~product.targets.gated),
        row(slab.first_row + lane % TOKEN_LANES * 4) {}

  DEV const ProductTarget& target(int up = 0) const { return product.targets.at[index + up]; }
  DEV float* out(int out_row) const { return target().out + (u64)out_row * target().out_stride + row; }

  // What `store` adds to. A stride is a multiple of four.
  DEV Floats4 before(int out_row) const {
    return product.targets.accumulate && row < target().matrix.rows ? *(const Floats4*)out(out_row) : Floats4{};
  }

  // The whole wave calls it. `factor` is the token's norm_scale times 2^shift.
  // A token that is not live stores just its operand, and that only if `present` in the batch.
  DEV void store(int out_row, Floats4 values, Floats4 up, float factor, const Floats4& before, bool live,
                 bool present) const {
    const bool gated = product.targets.gated;
    scale(values, factor, 0);
    if (gated) {
      scale(up, factor, 1);
      if constexpr (EXPERT_BIASES) add_bias(values, 0), add_bias(up, 1);
      UNROLL for (int i = 0; i < 4; i++) values.at[i] = activated(values.at[i], up.at[i]);
    } else add_bias(values, 0);
    if constexpr (SELF_GATED)
      UNROLL for (int i = 0; i < 4; i++) values.at[i] = activated(values.at[i], values.at[i]);
    if (product.targets.accumulate)
      UNROLL for (int i = 0; i < 4; i++) values.at[i] += before.at[i];

    if constexpr (TO_HEADS > 0) store_by_head<TO_HEADS>(out_row, values, present);
    else if (product.output.blocks && (GROUPED || index == 0)) store_operand(product.output, out_row, row, values, present);
    if (!live || !target().out) return;
    const int rows = target().matrix.rows;
    if (row + 4 <= rows) *(Floats4*)out(out_row) = values;
    else
      UNROLL for (int i = 0; i < 3; i++)
        if (row + i < rows) out(out_row)[i] = values.at[i];
  }

 private:
  template <int WIDTH> DEV void store_by_head(int out_row, const Floats4& values, bool present) const {
    const int head = out_row * (target().matrix.rows / WIDTH) + row / WIDTH, column = row % WIDTH;
    const int past = column - product.output.columns;
    store_operand(product.output, head, column, values, present && past < 0);
    if (present && past >= 0) *(Floats4*)(product.passed[head] + past) = values;
  }

  DEV void scale(Floats4& values, float factor, int up) const {
    UNROLL for (int i = 0; i < 4; i++) values.at[i] *= factor;
    if (SCALED && target(up).scales)
      UNROLL for (int i = 0; i < 4; i++) values.at[i] *= target(up).scales[tokens.expert];
  }

  DEV void add_bias(Floats4& values, int up) const {
    const int rows = target(up).matrix.rows;
    if (target(up).bias)
      UNROLL for (int i = 0; i < 4; i++)
        values.at[i] += target(up).bias[tokens.bias_start(rows) + smaller(row + i, rows - 1)];
  }
};

// The sum of `segments` runs of four floats, `stride` apart, in ascending order.
DEV Floats4 total_of(const float* sums, u64 stride, int segments) {
  Floats4 runs[MAX_SEGMENTS];
  UNROLL for (int segment = 0; segment < MAX_SEGMENTS; segment++)
    if (segment == 0 || segment < segments) runs[segment] = *(const Floats4*)(sums + segment * stride);
  UNROLL for (int segment = 1; segment < MAX_SEGMENTS; segment++)
    if (segment < segments)
      UNROLL for (int i = 0; i < 4; i++) runs[0].at[i] += runs[segment].at[i];
  return runs[0];
}
