// What each allocation holds, and small numbers for the lines that a launch touches.
#pragma once

#include <unordered_map>

#include "../executor/memory.h"
#include "trace.h"

// As in device.py.
enum class Contents : u8 {
  Constants,  // arguments and code: always in a cache, and no traffic
  Weights,    // never in a cache when a launch starts; they read as noise, since codes index LDS
  State,      // pages and slots: never in a cache when a launch starts
  Working,    // activations: in the last cache, if the launch before left room for them
};

inline u32 slot_of(u64 address) { return ((address >> DeviceMemory::SLOT_BITS) - DeviceMemory::FIRST_SLOT) % 4096; }

inline Contents& contents_at(u64 address) {
  static Contents by_slot[4096] = {};
  return by_slot[slot_of(address)];
}

// Numbers are dealt a page at a time, so they keep an address's channel.
class Lines {
 public:
  static constexpr u32 PAGE_BYTES = 1 << 16, PAGE_LINES = PAGE_BYTES / LINE_BYTES;

  INLINE u32 number(u64 address) {
    u64 start = address / PAGE_BYTES * PAGE_BYTES;
    if (start != latest_start) {
      auto [entry, added] = firsts.try_emplace(start, count());
      if (added) pages.push_back(address);
      latest_start = start, latest_first = entry->second;
    }
    return latest_first + address % PAGE_BYTES / LINE_BYTES;
  }
  u32 count() const { return pages.size() * PAGE_LINES; }
  u64 address_near(u32 line) const { return pages[line / PAGE_LINES]; }  // in the same allocation

 private:
  std::unordered_map<u64, u32> firsts;
  std::vector<u64> pages;
  u64 latest_start = 0;
  u32 latest_first = 0;
};
