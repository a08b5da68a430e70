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

// A lane's share of one token's sums.
struct Summed {
  int out_row;
  Floats4 values, up;
  float factor;  // the token's norm_scale times 2^shift
  Floats4 before;
  bool live, present;  // a token that is only present in the batch stores just its operand
};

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

  DEV bool stores_operand() const { return product.output.blocks && (GROUPED || index == 0); }
  DEV bool needs_gain() const { return !TO_HEADS && stores_operand() && product.output.gain; }
  DEV Floats4 gain() const { return needs_gain() ? gain_at(product.output, row) : Floats4{}; }

  // The whole wave calls it. Each step is taken for all the tokens, so that their waits overlap.
  template <int COUNT> DEV void store(Summed (&all)[COUNT], const Floats4& gain) const {
    const auto each = [&](auto change) INLINED {
      UNROLL for (int token = 0; token < COUNT; token++)
        UNROLL for (int i = 0; i < 4; i++) change(all[token], i);
    };
    each([](Summed& one, int i) { one.values.at[i] *= one.factor; });
    adjust<0>(all);
    if (product.targets.gated) {
      each([](Summed& one, int i) { one.up.at[i] *= one.factor; });
      adjust<1>(all);
      each([](Summed& one, int i) { one.values.at[i] = activated(one.values.at[i], one.up.at[i]); });
    }
    if (SELF_GATED) each([](Summed& one, int i) { one.values.at[i] = activated(one.values.at[i], one.values.at[i]); });
    if (product.targets.accumulate) each([](Summed& one, int i) { one.values.at[i] += one.before.at[i]; });

    store_floats(all);
    if constexpr (TO_HEADS > 0) {
      UNROLL for (const Summed& one : all) store_by_head<TO_HEADS>(one.out_row, one.values, one.present);
    } else if (stores_operand()) {
      OperandPart parts[COUNT];
      UNROLL for (int i = 0; i < COUNT; i++) parts[i] = {all[i].out_row, all[i].values, all[i].present};
      store_operands(product.output, row, parts, gain);
    }
  }

  DEV void store(int out_row, Floats4 values, Floats4 up, float factor, const Floats4& before, bool live,
                 bool present) const {
    Summed one[] = {{out_row, values, up, factor, before, live, present}};
    store(one, gain());
  }

 private:
  // The matrix's scale, then its bias. Of gate and up pairs, only experts' have biases.
  template <int UP, int COUNT> DEV void adjust(Summed (&all)[COUNT]) const {
    const ProductTarget& of = target(UP);
    if (SCALED && of.scales) {
      const float scale = of.scales[tokens.expert];
      UNROLL for (Summed& one : all)
        UNROLL for (float& value : (UP ? one.up : one.values).at) value *= scale;
    }
    if ((!UP || EXPERT_BIASES) && of.bias)
    UNROLL for (int i = 0; i < 4; i++) {
      const float bias = of.bias[tokens.bias_start(of.matrix.rows) + smaller(row + i, of.matrix.rows - 1)];
      UNROLL for (Summed& one : all) (UP ? one.up : one.values).at[i] += bias;
    }
  }

  template <int COUNT> DEV void store_floats(const Summed (&all)[COUNT]) const {
    if (!target().out) return;
    const int rows = target().matrix.rows;
    if (row + 4 <= rows) {
      UNROLL for (const Summed& one : all)
        if (one.live) store4(out(one.out_row), one.values);
    } else
      UNROLL for (const Summed& one : all)
        UNROLL for (int i = 0; i < 3; i++)
          if (one.live && row + i < rows) out(one.out_row)[i] = one.values.at[i];
  }

  template <int WIDTH> DEV void store_by_head(int out_row, const Floats4& values, bool present) const {
    const int head = out_row * (target().matrix.rows / WIDTH) + row / WIDTH, column = row % WIDTH;
    const int past = column - product.output.columns;
    store_operand(product.output, head, column, values, present && past < 0);
    if (present && past >= 0) *(Floats4*)(product.passed[head] + past) = values;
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
