#include "memory.h"

#include <sys/mman.h>

// Untouched pages cost nothing, which keeps the stamps of weights free.
static void* reserve(u64 bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return pages == MAP_FAILED ? nullptr : pages;
}

static u64 mapped_bytes(u64 size) { return (size + 4) * (1 + sizeof(u32)); }

u64 DeviceMemory::allocate(u64 size, bool read_only, bool poisoned) {
  for (u64 tried = 0; slots[latest = (latest + 1) % SLOTS].bytes; tried++)
    if (tried == SLOTS) return 0;
  if (START + size >= 1ull << SLOT_BITS) return 0;
  auto stamps = static_cast<u32*>(reserve(mapped_bytes(size)));
  if (!stamps) return 0;
  auto bytes = reinterpret_cast<u8*>(stamps + size);
  if (poisoned) memset(bytes, POISON, size);
  slots[latest] = {.bytes = bytes, .size = size, .written = stamps, .read_only = read_only};
  return (FIRST_SLOT + latest) << SLOT_BITS | START;
}

void DeviceMemory::release(u64 address) {
  Allocation& held = holding(address, 0);
  munmap(held.written, mapped_bytes(held.size));
  held = {};
}

void DeviceMemory::out_of_bounds(u64 address, u64 bytes) const {
  u64 slot = (address >> SLOT_BITS) - FIRST_SLOT;
  if (slot >= SLOTS) fail("out of bounds: %#lx is not a device address", address);
  if (!slots[slot].bytes) fail("out of bounds: %#lx is not allocated", address);
  fail("out of bounds: %lu bytes at offset %ld of an allocation of %lu", bytes, offset_of(address), slots[slot].size);
}

DeviceMemory& device_memory() {
  static auto& memory = *new DeviceMemory;  // outlives the host program's own clean-up
  return memory;
}

void Clock::report(const char* what, u64 offset, const u32* stamps, int bytes) const {
  for (int i = 0; i < bytes; i++)
    if (in_other_wave(stamps[i]))
      fail("a race: the wave %s by another wave with no barrier between, at offset %lu", what, offset);
  fail("a race: the wave %s by another workgroup of the same launch, at offset %lu", what, offset);
}
