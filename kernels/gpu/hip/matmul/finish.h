// The end of product.hip: from the sums in shared memory to the outputs, and to the next op's operand.
#pragma once
#include "activation.h"

#ifndef SCALED
#define SCALED 0  // whether any matrix has scales
#endif
#ifndef SELF_GATED
#define SELF_GATED 0  // whether each product is activated, as its own gate
#endif

// The last waves do this, since theirs is the short segment if there is one.
DEV void find_norm_scales(const Product& product, const Tokens& tokens, const Work& work) {
  const Operand& input = product.input;
  if (!input.gain) return;
  const int waves = blockDim.x / WAVE, at_once = WAVE / TOKEN_LANES;
  for (int first = (waves - 1 - work.wave) * at_once; first < tokens.most; first += waves * at_once) {
    const int token = first + work.lane / TOKEN_LANES;
    const Floats4* squares = (const Floats4*)input.squares + tokens.input_row(token) * input.block_count * 2;
    float sum = 0;
    NO_UNROLL for (int start = work.lane % TOKEN_LANES; start < input.block_count * 2;
                start += 5 * TOKEN_LANES) {
      Floats4 runs[5];  // all in flight together, which covers 5,120 columns
      UNROLL for (int i = 0; i < 5; i++)
        runs[i] = squares[smaller(start + i * TOKEN_LANES, input.block_count * 2 - 1)];
      UNROLL for (int i = 0; i < 5; i++)
        if (start + i * TOKEN_LANES < input.block_count * 2)
          sum += (runs[i].at[0] + runs[i].at[1]) + (runs[i].at[2] + runs[i].at[3]);
    }
    sum = wave_sum<TOKEN_LANES>(sum);
    if (token < TOKENS && work.lane % TOKEN_LANES == 0)
      work.norm_scales[token] = rms_scale(sum, input.columns, product.eps);
  }
}

DEV Floats4 total(const Product& product, const Work& work, int slab, int token) {
  const float* sums =
      work.sums + (slab * work.slab_stride + token * TOKEN_STRIDE + work.lane % TOKEN_LANES * 4);
  Floats4 values = *(const Floats4*)sums;
  UNROLL for (int segment = 1; segment < (STAGED ? 1 : MAX_SEGMENTS); segment++) {
    if (segment >= product.segments) continue;
    const Floats4 more = *(const Floats4*)(sums + segment * SLAB_SUMS);
    UNROLL for (int i = 0; i < 4; i++) values.at[i] += more.at[i];
  }
  if (product.input.gain)
    UNROLL for (int i = 0; i < 4; i++) values.at[i] *= work.norm_scales[token];
  return values;
}

DEV void apply_scale(Floats4& values, const ProductTarget& target, const Tokens& tokens) {
  if (!SCALED || !target.scales) return;
  const float scale = target.scales[tokens.expert];
  UNROLL for (int i = 0; i < 4; i++) values.at[i] *= scale;
}

DEV void add_bias(Floats4& values, const ProductTarget& target, const Tokens& tokens, int row) {
  const int rows = target.matrix.rows;
  if (target.bias)
    UNROLL for (int i = 0; i < 4; i++)
      values.at[i] += target.bias[tokens.bias_start(rows) + smaller(row + i, rows - 1)];
}

// The waves that multiplied a slab, or a gate and up pair of them, share out its tokens.
DEV void finish(const Product& product, const Tokens& tokens, const Work& work) {
  const ProductTarget& target = product.targets.at[work.target];
  const int first_row = work.first_row, rows = target.matrix.rows, at_once = WAVE / TOKEN_LANES;
  if (first_row >= rows) return;
  const bool gated = product.targets.gated;
  const int sharers = SLAB_WAVES << gated, sharer = work.row_wave & (sharers - 1);
  const int slab = (work.row_wave - sharer) / SLAB_WAVES, row = first_row + work.lane % TOKEN_LANES * 4;
  const int count = tokens.live_count();

  // The bound is not `count`, so that no load has to wait for it.
  for (int first = (work.split * sharers + sharer) * at_once; first < tokens.most;
       first += product.splits * sharers * at_once) {
    const int wanted_token = first + work.lane / TOKEN_LANES, token = smaller(wanted_token, tokens.most - 1);
    const int out_row = tokens.output_row(token);
    float* out = target.out + (u64)out_row * target.out_stride + row;
    Floats4 before = {};
    if (product.targets.accumulate && row < rows)
      before = *(const Floats4*)out;  // a stride is a multiple of four

    Floats4 values = total(product, work, slab, token);
    apply_scale(values, product.targets.at[gated ? work.target & ~1 : work.target], tokens);
    if (gated) {
      Floats4 up = total(product, work, slab + 1, token);
      apply_scale(up, product.targets.at[work.target | 1], tokens);
      if constexpr (EXPERT_BIASES) {
        add_bias(values, product.targets.at[work.target & ~1], tokens, row);
        add_bias(up, product.targets.at[work.target | 1], tokens, row);
      }
      UNROLL for (int i = 0; i < 4; i++) values.at[i] = activated(values.at[i], up.at[i]);
    }
    if (!(EXPERT_BIASES && gated)) add_bias(values, target, tokens, row);
    if constexpr (SELF_GATED)
      UNROLL for (int i = 0; i < 4; i++) values.at[i] = activated(values.at[i], values.at[i]);
    if (product.targets.accumulate)
      UNROLL for (int i = 0; i < 4; i++) values.at[i] += before.at[i];

    const bool wanted = wanted_token < count;
    if (product.output.blocks)
      store_operand(product.output, out_row, row, values, wanted_token < tokens.most);
    if (!wanted || !target.out) continue;
    if (row + 4 <= rows) *(Floats4*)out = values;
    else
      UNROLL for (int i = 0; i < 3; i++)
        if (row + i < rows) out[i] = values.at[i];
  }
}
