// A head's norm and rope, and the way of a new key and value into the cache. A wave takes one head.
// Macros: those of pages.h, NORMED, VALUES_NORMED, and the rope's ROTATED (dimensions, or 0) and ADJACENT_PAIRS.
#pragma once
#include "mixers/pages.h"

// Dimension 32 i + lane of a head, for each i.
struct Head { float at[DIM_BLOCKS]; };

DEV Head load_head(const float* x, int lane) {
  Head head;
  UNROLL for (int i = 0; i < DIM_BLOCKS; i++) head.at[i] = x[i * WAVE + lane];
  return head;
}

#if ROTATED
// The rope's partner of this lane's dimension in a block, from whichever lane holds it.
DEV float rope_partner(const Head& head, int block, int lane) {
  constexpr int HALF = ROTATED / 2;
  if constexpr (ADJACENT_PAIRS) return exchange<1>(head.at[block]);
  const int first = block * WAVE;
  if constexpr (HALF % WAVE == 0) return head.at[(first + HALF) % ROTATED / WAVE];
  const int partner = (first + lane + HALF) % ROTATED;
  float value = 0;
  UNROLL for (int i = 0; i * WAVE < ROTATED; i++) {
    const float offered = shuffle(head.at[i], partner % WAVE);
    value = partner / WAVE == i ? offered : value;
  }
  return value;
}
#endif

// rope(norm(x)). The norm's divisor commutes with the rope, so it comes last and no load waits for it.
DEV Head transformed(const float* x, const RmsNorm& norm, const Rope& rope, int row, int lane) {
  Head head = load_head(x, lane);
  float squares = 0;
  if constexpr (NORMED) {
    const Head gain = load_head(norm.weight, lane);
    UNROLL for (int i = 0; i < DIM_BLOCKS; i++) {
      squares = fused(head.at[i], head.at[i], squares);
      head.at[i] *= gain.at[i];
    }
  }
  Head turned = head;
#if ROTATED
  constexpr int HALF = ROTATED / 2;
  UNROLL for (int i = 0; i * WAVE < ROTATED; i++) {
    const u32 dim = i * WAVE + lane, angle = (ADJACENT_PAIRS ? dim / 2 : dim) % HALF;
    const bool second = ADJACENT_PAIRS ? dim % 2 : dim >= HALF;
    const float cosine = rope.angles[row][angle], sine = rope.angles[row][HALF + angle];
    const float value = fused(head.at[i], cosine, rope_partner(head, i, lane) * (second ? sine : -sine));
    turned.at[i] = dim < ROTATED ? value : head.at[i];
  }
#endif
  if constexpr (NORMED) {
    const float scale = rms_scale(wave_sum(squares), DIM, norm.eps);
    UNROLL for (int i = 0; i < DIM_BLOCKS; i++) turned.at[i] *= scale;
  }
  return turned;
}

DEV void store_key(const StoreKv& op, int row, Row place, int kv_head, int lane) {
  const Head key = transformed(op.k[row] + kv_head * DIM, op.norm, op.rope, row, lane);
  const int position = (u32)place.position % PAGE_TOKENS;
  u8* head = Cache(op.cache).keys.head(place.page, kv_head);
  UNROLL for (int i = 0; i < DIM_BLOCKS; i++)
    store_dims<KEYS_Q8>(head, position, i, key_element(position, i * WAVE + lane), key.at[i], lane);
}

DEV void store_value(const StoreKv& op, int row, Row place, int kv_head, int lane) {
  if constexpr (LATENT) return;
  Head value = load_head(op.v[row] + kv_head * DIM, lane);
  if constexpr (VALUES_NORMED) {
    float squares = 0;
    UNROLL for (int i = 0; i < DIM_BLOCKS; i++) squares = fused(value.at[i], value.at[i], squares);
    const float scale = rms_scale(wave_sum(squares), DIM, op.value_eps);
    UNROLL for (int i = 0; i < DIM_BLOCKS; i++) value.at[i] *= scale;
  }
  const int position = (u32)place.position % PAGE_TOKENS;
  u8* head = Cache(op.cache).values.head(place.page, kv_head);
  UNROLL for (int i = 0; i < DIM_BLOCKS; i++)
    store_dims<VALUES_Q8>(head, position, i, value_element(position, i * WAVE + lane), value.at[i], lane);
}
