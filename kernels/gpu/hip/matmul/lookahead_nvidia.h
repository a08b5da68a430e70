// Keeps weights on their way while streamed_nvidia.hip multiplies: in the second-level cache and, WITH_SLOT, a wave's
// next block in a slot of its own in shared memory.
#pragma once
#include "hopper.h"
#include "tile_nvidia.h"
#include "types/all.h"

constexpr int BARRIER_BYTES = 16, SLOT_BYTES = WITH_SLOT ? BARRIER_BYTES + BANDS * LARGEST_TILE<TYPES> : 0;

template <class Type> struct Lookahead {
  u8* const slot;
  const u32 next_band, lane;

  DEV Lookahead(u8* slot, u32 next_band, u32 lane) : slot(slot), next_band(next_band), lane(lane) {
    if constexpr (WITH_SLOT) {
      if (lane == 0) filled().start(1), emptied().start(1), publish_shared();
      wave_barrier();
    }
  }

  DEV void cache(const u8* tile, int blocks) const {
    if (blocks > 0 && lane == 0)
      UNROLL for (int band = 0; band < BANDS; band++) prefetch(tile + band * next_band, blocks * TILE_BYTES<Type>);
  }

  DEV void fill_slot(const u8* tile) const {
    if (lane > 0) return;
    filled().arrive_expecting(BANDS * TILE_BYTES<Type>);
    UNROLL for (int band = 0; band < BANDS; band++)
      copy_bulk(shared_address(slot) + BARRIER_BYTES + band * TILE_BYTES<Type>, tile + band * next_band,
                TILE_BYTES<Type>, filled());
  }

  // Empties the slot, which has been emptied `taken` times before.
  DEV void take(WaveWeights<Type>& weights, u32 taken) const {
    filled().await(taken % 2);
    weights.load(slot + BARRIER_BYTES, TILE_BYTES<Type>, lane, Staged());
    wave_barrier();
    // The next copy can overtake loads that are still queued. This waits behind them.
    if (lane == 0) emptied().arrive(), emptied().await(taken % 2);
  }

 private:
  DEV PhasedBarrier filled() const { return {shared_address(slot)}; }
  DEV PhasedBarrier emptied() const { return {shared_address(slot) + 8}; }
};
