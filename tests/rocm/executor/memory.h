// Device memory, with its checks of bounds and races.
#pragma once

#include <cstring>
#include <vector>

#include "fault.h"
#include "numbers.h"

constexpr u8 POISON = 0xff;  // NaN in every float type, and a wild index

// Waves run one at a time, from a barrier to the next. Each such stretch has a number, and bytes
// are stamped with the stretch that touched them. Nothing orders this stretch with those of other
// workgroups in the launch, nor with those of its own workgroup since the last barrier.
struct Clock {
  u32 now = 0, since_barrier = 0, since_group = 0, since_launch = 0;

  INLINE bool in_other_wave(u32 stamp) const { return stamp - since_barrier < now - since_barrier; }
  INLINE bool in_other_group(u32 stamp) const { return stamp - since_launch < since_group - since_launch; }
  template <int BYTES>
  INLINE bool races(const u32* stamps) const {
    u32 any = 0;
    for (int i = 0; i < BYTES; i++) any |= u32(in_other_wave(stamps[i])) | u32(in_other_group(stamps[i]));
    return any;
  }
  [[noreturn]] void report(const char* what, u64 offset, const u32* stamps, int bytes) const;
};

struct Allocation {
  u8* bytes = nullptr;
  u64 size = 0;
  u32* written = nullptr;  // stamps
  u32 last_write = 0;
  bool read_only = false;
};

// Device addresses lie where no host memory does, in a slot for each allocation, and a freed slot
// rests for as long as it can. An allocation starts just below a multiple of 4 GiB, so that address
// arithmetic has to carry.
class DeviceMemory {
 public:
  static constexpr int SLOT_BITS = 34;
  static constexpr u64 START = (1ull << 32) - 4096, FIRST_SLOT = 64, SLOTS = 4000;

  // 0 when there is no room. Memory that is not poisoned is zero, and costs nothing until it is touched.
  u64 allocate(u64 size, bool read_only = false, bool poisoned = true);
  void release(u64 address);
  static bool is_device_address(u64 address) { return (address >> SLOT_BITS) - FIRST_SLOT < SLOTS; }
  static u64 offset_of(u64 address) { return (address & ((1ull << SLOT_BITS) - 1)) - START; }

  INLINE Allocation& holding(u64 address, u64 bytes) {
    u64 slot = (address >> SLOT_BITS) - FIRST_SLOT, offset = offset_of(address);
    if (slot >= SLOTS || offset > slots[slot].size || bytes > slots[slot].size - offset)
      out_of_bounds(address, bytes);
    return slots[slot];
  }
  u8* at(u64 address, u64 bytes) { return holding(address, bytes).bytes + offset_of(address); }

  template <int BYTES>
  INLINE void read(const Clock& clock, u64 address, void* to) {
    Allocation& held = holding(address, BYTES);
    u64 offset = offset_of(address);
    if (held.last_write >= clock.since_launch && clock.races<BYTES>(held.written + offset))
      clock.report("reads memory written", offset, held.written + offset, BYTES);
    memcpy(to, held.bytes + offset, BYTES);
  }

  // Racing to write equal bytes is harmless.
  template <int BYTES>
  INLINE void write(const Clock& clock, u64 address, const void* from, bool atomic = false) {
    Allocation& held = holding(address, BYTES);
    u64 offset = offset_of(address);
    if (held.read_only) fail("a write to constant memory");
    if (!atomic && clock.races<BYTES>(held.written + offset) && memcmp(held.bytes + offset, from, BYTES))
      clock.report("overwrites memory written", offset, held.written + offset, BYTES);
    for (int i = 0; i < BYTES; i++) held.written[offset + i] = clock.now;
    held.last_write = clock.now;
    memcpy(held.bytes + offset, from, BYTES);
  }

 private:
  [[noreturn]] void out_of_bounds(u64 address, u64 bytes) const;
  Allocation slots[SLOTS];
  u64 latest = 0;
};

DeviceMemory& device_memory();
