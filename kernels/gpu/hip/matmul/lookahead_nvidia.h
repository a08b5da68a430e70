// Keeps a wave's next block of weights on its way while product.hip multiplies the present one.
// WITH_SLOT, it goes to a slot of the wave's own in shared memory. If not, it goes to the second-level cache.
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

  DEV void request(const u8* tile) const {
    if (lane > 0) return;
    if constexpr (WITH_SLOT) filled().arrive_expecting(BANDS * TILE_BYTES<Type>);
    UNROLL for (int band = 0; band < BANDS; band++) {
      const u8* from = tile + band * next_band;
      if constexpr (WITH_SLOT)
        copy_bulk(shared_address(slot) + BARRIER_BYTES + band * TILE_BYTES<Type>, from, TILE_BYTES<Type>, filled());
      else prefetch(from, TILE_BYTES<Type>);
    }
  }

  // Empties the slot, which has been emptied `taken` times before.
  DEV void take(WaveWeights<Type>& weights, u32 taken) const {
    filled().await(taken % 2);
    weights.load(slot + BARRIER_BYTES, TILE_BYTES<Type>, lane, Staged());
    wave_barrier();
    // The next copy can overtake loads that are still queued. This waits behind them, and costs less than a fence.
    if (lane == 0) emptied().arrive(), emptied().await(taken % 2);
  }

 private:
  DEV PhasedBarrier filled() const { return {shared_address(slot)}; }
  DEV PhasedBarrier emptied() const { return {shared_address(slot) + 8}; }
};
