// The first half of ChooseBlocks. A matrix tile is up to 16 rows of a sequence by a page's 16 block keys,
// one head at a time, so the heads add up in registers. Waves share out the pages.
//
// Each score has its own row and column of the tile, and meets no mask: select_blocks.hip reads only
// those of complete blocks. One that is not a number counts as zero.
// Macros: those of heads.h, HEADS and BLOCK_THREADS.
#include "mixers/heads.h"

constexpr int WAVES = BLOCK_THREADS / WAVE;

// Grid: (spread, rows). Only the first row of each tile has work.
KERNEL(BLOCK_THREADS) score_blocks(const ChooseArguments op) {
  __shared__ QueryBlock queries[HEADS][DIM_BLOCKS];
  const int row = op.first_row + blockIdx.y, wave = wave_index(), lane = threadIdx.x % WAVE;
  if (row >= op.table.counts->rows) return leave_idle();
  const Row place = op.table.rows[row];
  const Sequence sequence = op.table.sequences[place.sequence];
  const int rows = smaller(TILE, smaller(sequence.first_row + sequence.rows, op.first_row + op.rows) - row);
  const int blocks = (place.position + rows) / KEY_BLOCK, pages = divide_up(blocks, TILE);
  const bool leads = (row - larger(sequence.first_row, op.first_row)) % TILE == 0;
  if (!leads || blocks <= op.chosen.width || (int)blockIdx.x * WAVES >= pages) return leave_idle();
  await_inputs();

  NO_UNROLL for (int item = wave; item < rows * HEADS; item += WAVES) {
    const int query = item / HEADS, head = item % HEADS;
    const Head q = transformed(op.q[row + query] + head * DIM, op.norm, op.rope, row + query, lane);
    UNROLL for (int i = 0; i < DIM_BLOCKS; i++)
      ((u16*)&queries[head][i])[query_place(query, lane)] = rounded_half(q.at[i]);
  }
  __syncthreads();

  NO_UNROLL for (int page = blockIdx.x * WAVES + wave; page < pages; page += op.spread * WAVES) {
    u8* stored = (u8*)op.keys.pages[op.table.pages[sequence.first_page + page]];
    KeyBlock<false> fetched[DIM_BLOCKS];
    CacheSide keys[DIM_BLOCKS];
    UNROLL for (int i = 0; i < DIM_BLOCKS; i++) fetched[i].fetch(stored, 0, i, lane);
    UNROLL for (int i = 0; i < DIM_BLOCKS; i++) keys[i] = cache_side(fetched[i].decoded(), lane);
    Sums scores = {};
    NO_UNROLL for (int head = 0; head < HEADS; head++) {
      Sums dots = {};
      UNROLL for (int i = 0; i < DIM_BLOCKS; i++) multiply_add(dots, queries[head][i], keys[i], lane);
      UNROLL for (int i = 0; i < 8; i++) scores.run[i / 4].at[i % 4] += larger(dots.run[i / 4].at[i % 4], 0.f);
    }
    UNROLL for (int run = 0; run < 2; run++) {
      const int query = run_query(lane, run);
      float* out = op.scores + (i64)(blockIdx.y + query) * op.most_blocks;
      if (query < rows) store4(out + page * TILE + run_output(lane, run), scores.run[run]);
    }
  }
}
