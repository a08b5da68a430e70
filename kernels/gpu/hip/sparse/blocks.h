// The layout of a KV cache that is read a block of KEY_BLOCK positions at a time.
//
// Heads and q8_0's scales lie as in pages.h, but each block's elements are one run of bytes:
//   keys    [block][DIM / 32][position in the block][32 dimensions]
//   values  [block][dimension][position in the block]
// So a key's piece (tiles.h) is one load, and a value's is two, from neighbours in a row's list.
// Macros: those of heads.h.
#pragma once
#include "mixers/heads.h"

constexpr int PAGE_BLOCKS = PAGE_TOKENS / KEY_BLOCK;
static_assert(2 * KEY_BLOCK == PIECE, "two blocks make a piece of values");

DEV int sparse_key_element(u32 position, u32 dim) {
  return ((position / KEY_BLOCK * DIM_BLOCKS + dim / DEPTH) * KEY_BLOCK + position % KEY_BLOCK) * DEPTH +
         dim % DEPTH;
}

DEV int sparse_value_element(u32 position, u32 dim) {
  return (position / KEY_BLOCK * DIM + dim) * KEY_BLOCK + position % KEY_BLOCK;
}

// One KV head of a block, which is given as its page * PAGE_BLOCKS + its place in that page.
struct BlockPlace {
  u8* head;
  u32 position;  // its first, within the page

  template <bool Q8> DEV static BlockPlace of(const Pages<Q8>& pages, u32 block, int kv_head) {
    return {pages.head(block / PAGE_BLOCKS, kv_head), block % PAGE_BLOCKS * KEY_BLOCK};
  }
};

// Piece `i` of a lane's keys, from `dim` on.
template <bool Q8> DEV void fetch_key(KeyBlock<Q8>& keys, int i, u8* head, int position, int dim) {
  const int piece = sparse_key_element(position, dim) / PIECE;
  if constexpr (Q8) {
    keys.codes[i] = ((const Words2*)head)[piece];
    keys.scales[i] = scales_of(head, dim / DEPTH)[position];
  } else {
    keys.halves.at[i] = ((const Words4*)head)[piece];
  }
}

// One half of piece `i` of a lane's values.
template <bool Q8> DEV void fetch_values(ValueBlock<Q8>& values, int i, int half, BlockPlace block, int dim) {
  const int run = sparse_value_element(block.position, dim) / KEY_BLOCK;
  if constexpr (Q8) {
    values.codes[i].at[half] = ((const u32*)block.head)[run];
    const Words2 scales = *(const Words2*)(scales_of(block.head, dim / DEPTH) + block.position);
    UNROLL for (int word = 0; word < 2; word++) values.scales[i].at[2 * half + word] = scales.at[word];
  } else {
    const Words2 halves = ((const Words2*)block.head)[run];
    UNROLL for (int word = 0; word < 2; word++) values.halves.at[i].at[2 * half + word] = halves.at[word];
  }
}
