// Activations are staged once, in groups of tokens, in the forms that their matrices read.
#pragma once

#include "op.h"

#define GROUP_BYTES (384 << 10)  // a group's activations must stay in the L2 cache as weights stream by

// Tokens that meet the same weights, in consecutive rows of a staging area.
typedef struct Group {
  int expert, first, tokens;
} Group;
static_assert(sizeof(Group) == GROUP_RECORD_BYTES, "scratch.py reserves this much");

// The size that splits `tokens` into the fewest groups, evenly.
INLINE long group_size(long tokens, long columns) {
  long fitting = GROUP_BYTES / (columns / PART * sizeof(Quantized));
  return divide_up(tokens, divide_up(tokens, max_of(16, min_of(MAX_GROUP, fitting))));
}

INLINE Input input_of(const Staging *staging, Group group) {
  return (Input){
      staging->parts ? staging->parts + group.first * (staging->columns / PART) : NULL,
      staging->values ? staging->values + group.first * (staging->columns + FLOAT_PADDING) : NULL,
      group.tokens,
      group.tokens,
  };
}

// Sums the codes eight at a time in 64-bit words; `low` and `high` are dot2's two sums of a lane.
INLINE void add_sums(Quantized *x) {
  const uint64_t low_bytes = 0x00ff00ff00ff00ff;
  int sums[2];
  FOR_UNROLLED(int half = 0; half < 2; half++) {
    uint64_t words[2], pairs = 0;
    memcpy(words, x->codes + 4 * half, sizeof words);
    FOR_UNROLLED(int i = 0; i < 2; i++) {
      uint64_t raised = words[i] ^ 0x8080808080808080;
      pairs += (raised & low_bytes) + (raised >> 8 & low_bytes);
    }
    uint32_t both = pairs + (pairs >> 32);
    int low = (int)(both & 0xffff) - 8 * 128, high = (int)(both >> 16) - 8 * 128;
    sums[half] = low + high;
    x->half_sums[half] = x->scale * sums[half];
    int32_t split = (uint16_t)(-32 * low) | (uint32_t)(-32 * high) << 16;
    x->less_32[half] = HAS_DOT4 ? -32 * sums[half] : split;
  }
  x->sum = x->scale * (sums[0] + sums[1]);
  x->less_128 = -128 * (sums[0] + sums[1]);
  x->first_half_less_128 = -128 * sums[0];
}

// Stages PART values, from `column` on, of the token in `staged_row`.
INLINE void stage_part(const Staging *staging, Group group, long staged_row, long column,
                       const Floats *values) {
  if (staging->values)
    memcpy(staging->values + staged_row * (staging->columns + FLOAT_PADDING) + column, values,
           PART * sizeof(float));
  if (!staging->parts) return;
  Quantized *x =
      (Quantized *)input_of(staging, group).parts + column / PART * group.tokens + staged_row - group.first;
  x->scale = quantize(values, (int8_t *)x->codes);
  add_sums(x);
}

static void stage_row(const Staging *staging, Group group, long staged_row, RmsNorm norm, const float *x) {
  float factor = norm_factor(norm, x, staging->columns);
  for (long column = 0; column < staging->columns; column += PART) {
    Floats values[PART / LANES];
    FOR_UNROLLED(int i = 0; i < PART / LANES; i++)
      values[i] = normalized(norm, factor, x, column + i * LANES);
    stage_part(staging, group, staged_row, column, values);
  }
}

INLINE void multiply_panel(const PanelMatrix *matrix, long panel, const Staging *staging, Group group,
                           float sums[][PANEL]) {
  matrix->codec->multiply(matrix, panel_at(matrix, group.expert, panel), input_of(staging, group), sums);
  if (!matrix->scales) return;
  const Floats scale = splat(matrix->scales[group.expert]);
  for (long token = 0; token < group.tokens; token++)
    for (int i = 0; i < PANEL; i += LANES) store(sums[token] + i, load(sums[token] + i) * scale);
}

// The same, plus the expert's row of `biases` if there are any. The matrix has whole panels.
INLINE void biased_panel(const PanelMatrix *matrix, const float *biases, long panel, const Staging *staging,
                         Group group, float sums[][PANEL]) {
  multiply_panel(matrix, panel, staging, group, sums);
  if (!biases) return;
  const float *bias = biases + group.expert * matrix->rows + panel * PANEL;
  for (long token = 0; token < group.tokens; token++)
    for (int i = 0; i < PANEL; i += LANES) store(sums[token] + i, load(sums[token] + i) + load(bias + i));
}

typedef struct {
  const PanelMatrix *gate, *up;
  const float *gate_bias, *up_bias;
  long activation;
} GateAndUp;

// activation(gate u, up u), for one panel. Where the gate has no rows, up u is its own.
static void gated_panel(GateAndUp pair, long panel, const Staging *staging, Group group,
                        float sums[][PANEL]) {
  float apart[MAX_GROUP][PANEL] ALIGNED, (*gates)[PANEL] = pair.gate->rows ? apart : sums;
  if (pair.gate->rows) biased_panel(pair.gate, pair.gate_bias, panel, staging, group, gates);
  biased_panel(pair.up, pair.up_bias, panel, staging, group, sums);
  for (long token = 0; token < group.tokens; token++)
    for (int i = 0; i < PANEL; i += LANES)
      store(sums[token] + i, activated(pair.activation, load(gates[token] + i), load(sums[token] + i)));
}
