// How a wave of phases.h gets its blocks of a page: a tile of keys over some of their dimensions, and
// some tiles of the values' dimensions. No other wave needs them.
//
// They are requested a page ahead: into registers, or into shared memory where copies are asynchronous.
// Registers cannot hold a whole page beside many sums, or of the widest heads. Then it goes BY_BLOCKS:
//
//   key 0  key 1  key 2  key 3  value 0  value 1  value 2  value 3  next key 0 ...
//   used   '------ on their way -------'                                            LEAD blocks
//
// Macros: those of pages.h, QUERIES and BLOCK_THREADS.
#pragma once
#include "mixers/latent.h"

constexpr int WAVES = BLOCK_THREADS / WAVE;
constexpr int KEY_TILES = PAGE_TOKENS / TILE;
constexpr int SCORE_PARTS = WAVES / KEY_TILES;  // waves that divide a key's dimensions
constexpr int PART_BLOCKS = DIM_BLOCKS / SCORE_PARTS;
constexpr int DIM_TILES = VALUE_DIM / TILE;
constexpr int WAVE_DIM_TILES = (DIM_TILES + WAVES - 1) / WAVES;
constexpr int VALUE_BLOCKS = POSITION_BLOCKS * WAVE_DIM_TILES;

constexpr bool BY_BLOCKS = !ASYNC_COPIES && (QUERIES > TILE || DIM > 256);
constexpr int LEAD = PART_BLOCKS < 4 ? PART_BLOCKS : 4;

// gfx11 needs a block in both halves of a wave. Where multiplying takes longer than fetching, a lane fetches
// its partner's share too, which spares the exchange. What must be decoded or gathered is cheaper to exchange.
constexpr bool FETCHES_TWICE = sizeof(CacheSide) > sizeof(Pieces) && QUERIES > TILE;
constexpr int KEY_SHARES = FETCHES_TWICE && !KEYS_Q8 ? 2 : 1;
constexpr int VALUE_SHARES = FETCHES_TWICE && !VALUES_Q8 && !LATENT ? 2 : 1;
template <int SHARES> DEV int share_lane(int lane, int share) {
  return SHARES > 1 ? lane % 16u + 16 * share : lane;
}

template <bool Q8> struct Staged { Words4 at[ASYNC_COPIES ? Pages<Q8>::HEAD_BYTES / 16 : 1]; };

template <bool Q8> DEV void stage(Staged<Q8>& staged, const u8* head) {
  constexpr int COUNT = Pages<Q8>::HEAD_BYTES / 16;
  UNROLL for (int first = 0; first < COUNT; first += BLOCK_THREADS) {
    const int i = first + threadIdx.x;
    if (first + BLOCK_THREADS <= COUNT || i < COUNT) copy_async(&staged.at[i], (const Words4*)head + i);
  }
}

struct StagedPage {
  Staged<KEYS_Q8> keys;
#if !LATENT
  Staged<VALUES_Q8> values;
#endif
};

struct Sides { u8 *keys, *values, *next_keys; };

struct WaveBlocks {
  StagedPage& staged;
  const int wave, lane;
  KeyBlock<KEYS_Q8> keys[PART_BLOCKS][KEY_SHARES];
  ValueBlock<VALUES_Q8> values[POSITION_BLOCKS][VALUE_SHARES][WAVE_DIM_TILES];

  DEV int key_tile() const { return wave % KEY_TILES; }
  DEV int score_part() const { return wave / KEY_TILES; }
  DEV int dim_tile(int i) const { return wave * WAVE_DIM_TILES + i; }
  DEV bool has_dim_tile(int i) const { return DIM_TILES % WAVES == 0 || dim_tile(i) < DIM_TILES; }
  // Addresses that are worked out from this hold no registers between phases.
  DEV int fresh_lane() const { return BY_BLOCKS ? unhoisted(lane) & (WAVE - 1) : lane; }

  DEV void load_key_block(u8* head, int index, int lane) {
    UNROLL for (int share = 0; share < KEY_SHARES; share++)
      keys[index][share].fetch(head, key_tile(), score_part() * PART_BLOCKS + index,
                               share_lane<KEY_SHARES>(lane, share));
  }

  DEV void load_value_block(u8* head, int index, int lane) {
    const int block = index / WAVE_DIM_TILES, i = index % WAVE_DIM_TILES;
    UNROLL for (int share = 0; share < VALUE_SHARES; share++)
      values[block][share][i].fetch(head, has_dim_tile(i) ? dim_tile(i) : 0, block,
                                    share_lane<VALUE_SHARES>(lane, share));
  }

  DEV void load_keys(u8* head) {
    const int lane = fresh_lane();
    UNROLL for (int i = 0; i < (BY_BLOCKS ? LEAD : PART_BLOCKS); i++) load_key_block(head, i, lane);
  }

  DEV void request_keys(u8* head) { ASYNC_COPIES ? stage(staged.keys, head) : load_keys(head); }

#if LATENT
  DEV void load_values(u8* head) {
    const int lane = unhoisted(this->lane);
    UNROLL for (int block = 0; block < POSITION_BLOCKS; block++) {
      UNROLL for (int piece = 0; piece < 2; piece++) {
        const int dim = DIM - VALUE_DIM + dim_tile(0) * TILE + LATENT_TILES * piece_output(lane, piece);
        gather_values(values[block][0], piece, head, dim, block * DEPTH + piece_depth(lane, piece));
      }
    }
  }

  // Where pages are staged, `score` takes the values along with the keys.
  DEV void request_values(u8* head) {
    if (!ASYNC_COPIES) load_values(head);
  }
#else
  DEV void load_values(u8* head) {
    UNROLL for (int i = 0; i < VALUE_BLOCKS; i++) load_value_block(head, i, lane);
  }

  DEV void request_values(u8* head) { ASYNC_COPIES ? stage(staged.values, head) : load_values(head); }
#endif

  // `used` counts the page's blocks in the order of their use. A latent's values are gathered all at once.
  DEV void request_after(int used, const Sides& sides, int lane) {
    if (!BY_BLOCKS) return;
    const int key = used + LEAD, value = key - PART_BLOCKS, next_key = value - VALUE_BLOCKS;
    keep_load_order();
    if (value < 0) load_key_block(sides.keys, key, lane);
    else if (next_key >= 0) load_key_block(sides.next_keys, next_key, lane);
    else if (!LATENT) load_value_block(sides.values, value, lane);
    keep_load_order();
  }
};
