// Mamba's recurrence (strip.h) over tiles of prepared rows, which stream through shared memory.
// Macros: those of strip.h, and OVERLAP, the rows whose outputs are summed at once.
#include "mamba/strip.h"

constexpr int TILE_ROWS = 8;
constexpr int STAGES = ASYNC_COPIES ? 3 : 2;
constexpr int WAVES = BLOCK_THREADS / WAVE;
static_assert(TILE_ROWS % WAVES == 0, "each wave copies whole rows");

// Starts a tile on its way. Past the sequence's end it repeats the last row, so that copies need no branch.
DEV void request(StripRow (&tile)[TILE_ROWS], const MambaLayer& layer, const Sequence& sequence,
                 const StripPlaces& places, int first) {
  const int lane = threadIdx.x % WAVE, four = lane * 4;
  if (first < sequence.rows) {
    UNROLL for (int round = 0; round < TILE_ROWS / WAVES; round++) {
      const int t = round * WAVES + threadIdx.x / WAVE;
      const float* row = layer.prepared[sequence.first_row + smaller(first + t, sequence.rows - 1)];
      copy_async(tile[t].b + four, row + places.b + four);
      copy_async(tile[t].c + four, row + places.c + four);
      // One lane more than v needs takes the time step, which follows it in the tile.
      if (four <= STRIP_COLUMNS)
        copy_async((float*)&tile[t] + 2 * MAMBA_STATE_DIM + four,
                   row + (four < STRIP_COLUMNS ? places.v + four : places.step));
    }
  }
  end_copy_group();
}

DEV void scan(const MambaLayer& layer, const Sequence& sequence) {
  __shared__ StripRow tiles[STAGES][TILE_ROWS];
  Strip strip = Strip::of(layer, sequence);
  const StripPlaces& places = strip.places;
  UNROLL for (int stage = 0; stage < STAGES - 1; stage++)
    request(tiles[stage], layer, sequence, places, stage * TILE_ROWS);
  strip.resume();
  NO_UNROLL for (int first = 0; first < sequence.rows; first += TILE_ROWS) {
    const u32 stage = (u32)first / TILE_ROWS % STAGES;
    await_copies<STAGES - 2>();
    __syncthreads();
    request(tiles[(stage + STAGES - 1) % STAGES], layer, sequence, places, first + (STAGES - 1) * TILE_ROWS);
    const int count = smaller(TILE_ROWS, sequence.rows - first);
    const int before_store = smaller(count, strip.span.stored - 1 - first);
    int t = 0;
    NO_UNROLL for (; t + OVERLAP <= before_store; t += OVERLAP) strip.recur<OVERLAP>(tiles[stage] + t, first + t);
    NO_UNROLL for (; t < count; t++) {
      strip.recur<1>(tiles[stage] + t, first + t);
      strip.store_if_due(first + t);
    }
  }
  __syncthreads();  // the next sequence overwrites the tiles
}

// Grid: (heads * STRIPS). In a grid with idle workgroups, the busy ones would not spread over all units.
BOUNDED_KERNEL(BLOCK_THREADS, 1) mamba_scan(const MambaLayer layer) {
  await_inputs();
  NO_UNROLL for (int index = 0; index < layer.table.counts->sequences; index++) {
    const Sequence sequence = layer.table.sequences[index];
    if (layer.is_long(sequence)) scan(layer, sequence);
  }
}
