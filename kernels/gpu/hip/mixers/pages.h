// The layout of the KV cache. Macros: DIM, KEYS_Q8 and VALUES_Q8 (0 for f16), and for latent.h VALUE_DIM.
//
// A page holds one head after another, as the cache side of matrix tiles (tiles.h): keys as blocks
// of 16 positions by 32 dimensions, values as blocks of 16 dimensions by 32 positions. In q8_0 the
// elements are codes plus 128, and f16 scales follow them, as [DIM / 32][PAGE_TOKENS].
#pragma once
#include "mixers/common.h"
#include "mixers/tiles.h"

#ifndef VALUE_DIM
#define VALUE_DIM DIM
#endif
#define LATENT (VALUE_DIM != DIM)

constexpr int DIM_BLOCKS = DIM / DEPTH;
constexpr int POSITION_BLOCKS = PAGE_TOKENS / DEPTH;
constexpr int BLOCK_PIECES = TILE * DEPTH / PIECE;

template <bool Q8> struct Pages {
  static constexpr int HEAD_BYTES = PAGE_TOKENS * DIM_BLOCKS * (Q8 ? 34 : 64);
  u8* first;
  int stride;
  DEV u8* head(int page, int kv_head) const { return first + (i64)page * stride + kv_head * HEAD_BYTES; }
};

struct Cache {
  Pages<KEYS_Q8> keys;
  Pages<VALUES_Q8> values;

  DEV Cache(const KvCache& cache)
      : keys{(u8*)cache.keys.first, 4 * cache.keys.stride},
        values{(u8*)cache.values.first, 4 * cache.values.stride} {}
};

DEV int key_element(int position, int dim) {
  const int block = position / TILE * DIM_BLOCKS + dim / DEPTH;
  return (block * BLOCK_PIECES + piece_place(position % TILE, dim % DEPTH)) * PIECE + dim % PIECE;
}

DEV int value_element(int position, int dim) {
  const int block = dim / TILE * POSITION_BLOCKS + position / DEPTH;
  return (block * BLOCK_PIECES + piece_place(dim % TILE, position % DEPTH)) * PIECE + position % PIECE;
}

DEV u16* scales_of(u8* head, int dim_block) {
  return (u16*)(head + PAGE_TOKENS * DIM) + dim_block * PAGE_TOKENS;
}

// A wave stores 32 dimensions of one position, a value a lane.
template <bool Q8>
DEV void store_dims(u8* head, int position, int dim_block, int element, float value, int lane) {
  if constexpr (Q8) {
    const float top = as_float(wave_max(as_bits(value) & 0x7fffffffu));  // as integers, so that a NaN wins
    head[element] = (u8)((int)nearest_even(top > 1e-35f ? value * (127.f / top) : 0.f) + 128);
    if (lane == 0) scales_of(head, dim_block)[position] = rounded_half(top / 127.f);
  } else {
    ((u16*)head)[element] = rounded_half(value);
  }
}

// Two codes as halves. Under the bits 0x64, a byte reads as 1024 plus its value.
DEV u32 code_pair(Words2 codes, int pair) {
  constexpr u32 MINUS_1152 = 0xe480e480;
  return add_halves(permute_bytes(codes.at[pair / 2], 0x64646464, pair % 2 ? 0x4342 : 0x4140), MINUS_1152);
}

// A lane's share of a block as it was fetched. It is decoded only when used, so that loads run ahead.
template <bool Q8> struct KeyBlock;
template <bool Q8> struct ValueBlock;

struct HalfBlock {
  Pieces halves;
  DEV void fetch_block(u8* head, int block, int lane) {
    UNROLL for (int i = 0; i < 2; i++)
      halves.at[i] = ((const Words4*)(head + block * BLOCK_PIECES * 16 + (u32)lane * 16))[i * WAVE];
  }
  DEV Pieces decoded() const { return halves; }
};

template <> struct KeyBlock<false> : HalfBlock {
  DEV void fetch(u8* head, int position_tile, int dim_block, int lane) {
    fetch_block(head, position_tile * DIM_BLOCKS + dim_block, lane);
  }
};

template <> struct ValueBlock<false> : HalfBlock {
  DEV void fetch(u8* head, int dim_tile, int position_block, int lane) {
    fetch_block(head, dim_tile * POSITION_BLOCKS + position_block, lane);
  }
};

template <> struct KeyBlock<true> {
  Words2 codes[2];
  u32 scales[2];
  DEV void fetch(u8* head, int position_tile, int dim_block, int lane) {
    const Words2* block = (const Words2*)head + (position_tile * DIM_BLOCKS + dim_block) * BLOCK_PIECES;
    UNROLL for (int i = 0; i < 2; i++) {
      codes[i] = block[i * WAVE + lane];
      scales[i] = scales_of(head, dim_block)[position_tile * TILE + piece_output(lane, i)];
    }
  }
  DEV Pieces decoded() const {
    Pieces halves;
    UNROLL for (int i = 0; i < 2; i++) {
      UNROLL for (int pair = 0; pair < 4; pair++)
        halves.at[i].at[pair] = multiply_halves(code_pair(codes[i], pair), scales[i] | scales[i] << 16);
    }
    return halves;
  }
};

template <> struct ValueBlock<true> {
  Words2 codes[2];
  Words4 scales[2];
  DEV void fetch(u8* head, int dim_tile, int position_block, int lane) {
    const Words2* block = (const Words2*)head + (dim_tile * POSITION_BLOCKS + position_block) * BLOCK_PIECES;
    const u16* block_scales = scales_of(head, dim_tile / 2) + position_block * DEPTH;
    UNROLL for (int i = 0; i < 2; i++) {
      codes[i] = block[i * WAVE + lane];
      scales[i] = *(const Words4*)(block_scales + piece_depth(lane, i));
    }
  }
  DEV Pieces decoded() const {
    Pieces halves;
    UNROLL for (int i = 0; i < 2; i++) {
      UNROLL for (int pair = 0; pair < 4; pair++)
        halves.at[i].at[pair] = multiply_halves(code_pair(codes[i], pair), scales[i].at[pair]);
    }
    return halves;
  }
};

// Zeroes the values outside positions [low, high) of a block. They may be NaNs, which a weight of
// zero would let through.
DEV void clear_outside(Pieces& values, int low, int high, int lane) {
  UNROLL for (int i = 0; i < 2; i++) {
    UNROLL for (int pair = 0; pair < 4; pair++) {
      const int even = piece_depth(lane, i) + 2 * pair, odd = even + 1;
      const bool has_even = even >= low && even < high, has_odd = odd >= low && odd < high;
      values.at[i].at[pair] &= (has_even ? 0xffffu : 0) | (has_odd ? 0xffff0000u : 0);
    }
  }
}
