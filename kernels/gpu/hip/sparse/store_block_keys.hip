// StoreBlockKeys. A page's 16 block keys lie as the first 16 keys of a page do (pages.h): one matrix tile.
//
// A wave takes a row, and stores the block that starts there if the step completes it. At a sequence's
// first row, that block may have started in the ring. The same wave then writes the ring, so none races it.
// Macros: those of heads.h.
#include "mixers/heads.h"

static_assert(PAGE_TOKENS / KEY_BLOCK == TILE, "a page of block keys is one tile");

// Grid: (1, rows).
KERNEL(WAVE) store_block_keys(const StoreBlockKeys op) {
  __shared__ float mean[DIM];
  const int row = blockIdx.y, lane = threadIdx.x;
  if (row >= op.table.counts->rows) return leave_idle();
  const Row place = op.table.rows[row];
  const Sequence sequence = op.table.sequences[place.sequence];
  const int behind = (u32)place.position % KEY_BLOCK, first = place.position - behind;
  if (behind && row != sequence.first_row) return leave_idle();
  await_inputs();
  const auto entry = [&](int position) {
    return op.ring[sequence.slot] + position % op.ring_length * op.entry_width;
  };

  if (first + KEY_BLOCK <= sequence.start + sequence.rows) {
    Head sum = {};
    UNROLL for (int i = 0; i < KEY_BLOCK; i++) {
      const Head k = load_head(i < behind ? entry(first + i) : op.k[row + i - behind], lane);
      UNROLL for (int j = 0; j < DIM_BLOCKS; j++) sum.at[j] += k.at[j];
    }
    UNROLL for (int j = 0; j < DIM_BLOCKS; j++) mean[j * WAVE + lane] = sum.at[j] * (1.f / KEY_BLOCK);
    Rope rope = op.rope;
    rope.angles.first = behind ? entry(first) + DIM : op.rope.angles[row];
    const Head key = transformed(mean, op.norm, rope, 0, lane);
    u16* page = (u16*)op.keys.pages[place.page];
    UNROLL for (int j = 0; j < DIM_BLOCKS; j++)
      page[key_element((u32)first % PAGE_TOKENS / KEY_BLOCK, j * WAVE + lane)] = rounded_half(key.at[j]);
  }
  if (row != sequence.first_row) return;
  __syncthreads();
  const int oldest = larger(sequence.rows - sequence.drafts - (KEY_BLOCK - 1), 0);
  NO_UNROLL for (int token = oldest; token < sequence.rows; token++) {
    float* kept = entry(sequence.start + token);
    for (int i = lane * 4; i < DIM + ROTATED; i += WAVE * 4)
      store4(kept + i, load4(i < DIM ? op.k[row + token] + i : op.rope.angles[row + token] + i - DIM));
  }
}
