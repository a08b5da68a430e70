// The values of a latent cache, which holds keys alone: their last VALUE_DIM dimensions.
//
// A lane wants 8 positions of one dimension from each of its wave's four tiles, but keys lie with their
// dimensions together. So the wave's 64 dimensions are dealt to the tiles in turn, and one load for each
// position serves all four:
//
//   dimension   0 1 2 3   4 5 6 7  ...        `sums_in_order` undoes this at a segment's end
//   tile        0 1 2 3   0 1 2 3
//   output      0 0 0 0   1 1 1 1
#pragma once
#include "mixers/pages.h"

constexpr int LATENT_TILES = 4;

// One piece of each tile's block. `dim` is the first of the lane's four, and `first` its first position.
DEV void gather_values(ValueBlock<false> (&tiles)[LATENT_TILES], int piece, u8* head, int dim, int first) {
  const u16* start = (const u16*)head + key_element(first, dim);
  UNROLL for (int pair = 0; pair < PIECE / 2; pair++) {
    const Words2 even = *(const Words2*)(start + key_element(2 * pair, 0));
    const Words2 odd = *(const Words2*)(start + key_element(2 * pair + 1, 0));
    UNROLL for (int i = 0; i < LATENT_TILES; i++)
      tiles[i].halves.at[piece].at[pair] =
          permute_bytes(even.at[i / 2], odd.at[i / 2], i % 2 ? 0x7632 : 0x5410);
  }
}

DEV void gather_values(ValueBlock<true> (&tiles)[LATENT_TILES], int piece, u8* head, int dim, int first) {
  const u8* start = head + key_element(first, dim);
  const Words4 scales = *(const Words4*)(scales_of(head, dim / DEPTH) + first);
  UNROLL for (int word = 0; word < PIECE / 4; word++) {
    u32 codes[4];
    UNROLL for (int i = 0; i < 4; i++) codes[i] = *(const u32*)(start + key_element(4 * word + i, 0));
    UNROLL for (int i = 0; i < LATENT_TILES; i++) {
      const u32 picks = i < 2 ? 0x5140 : 0x7362;  // two tiles share these
      const u32 low = permute_bytes(codes[0], codes[1], picks), high = permute_bytes(codes[2], codes[3], picks);
      tiles[i].codes[piece].at[word] = permute_bytes(low, high, i % 2 ? 0x7632 : 0x5410);
    }
  }
  UNROLL for (int i = 0; i < LATENT_TILES; i++) tiles[i].scales[piece] = scales;
}

// Afterwards, a run of sums[i] is the four dimensions from 4 * (its first output + i) on.
DEV void sums_in_order(Sums (&sums)[LATENT_TILES]) {
  UNROLL for (int run = 0; run < 2; run++) {
    UNROLL for (int i = 0; i < LATENT_TILES; i++) {
      UNROLL for (int j = 0; j < i; j++) {
        const float moved = sums[i].run[run].at[j];
        sums[i].run[run].at[j] = sums[j].run[run].at[i];
        sums[j].run[run].at[i] = moved;
      }
    }
  }
}
