// A wave's tiles, on their way through its own SLOTS slots of shared memory. It requests them itself, from a list.
#pragma once
#include "hopper.h"
#include "types/all.h"

constexpr int SLOT_BYTES = LARGEST_TILE<TYPES>;

struct alignas(16) ListedTile {
  const u8* at;
  u32 bytes;  // none past the list's end
};

struct WaveRing {
  const ListedTile* const list;  // all that the wave will take, and then SLOTS blanks
  u8* const slots;
  const u32 barriers;
  RingPlace<SLOTS> place;
  u32 taken = 0;

  DEV WaveRing(const ListedTile* list, u8* slots, u64* barriers, u32 lane)
      : list(list), slots(slots), barriers(shared_address(barriers)) {
    if (lane < SLOTS) filled(lane).start(1), publish_shared();
    wave_barrier();
  }

  // One tile at a time. The kernel ahead is still running, and all that it asks for queues behind these.
  DEV void fill() const {
    NO_UNROLL for (u32 slot = 0; slot < SLOTS && list[slot].bytes; slot++) {
      if (slot) filled(slot - 1).await(0);
      request(slot, list[slot]);
    }
  }

  // The next tile. The one before it must have been read.
  DEV const u8* take() {
    const u32 slot = place.slot;
    const ListedTile later = list[taken + SLOTS - 1];
    filled(slot).await(place.lap);
    // A copy could overtake loads from the last slot that are still queued, but that wait came behind them.
    if (taken++ && later.bytes) request(slot ? slot - 1 : SLOTS - 1, later);
    place.advance();
    return slots + slot * SLOT_BYTES;
  }

 private:
  DEV PhasedBarrier filled(u32 slot) const { return {barriers + 8 * slot}; }

  DEV void request(u32 slot, const ListedTile& tile) const {
    wave_barrier();  // for the other lanes' reads of the slot
    if (!is_elected()) return;
    filled(slot).arrive_expecting(tile.bytes);
    copy_once(shared_address(slots) + slot * SLOT_BYTES, tile.at, tile.bytes, filled(slot));
  }
};
