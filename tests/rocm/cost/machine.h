// The model's constants. constants.py has their values and sources, and device.py mirrors these structs.
#pragma once

#include "../executor/numbers.h"

struct Chip {
  u32 processors, simds, lds_bytes;  // workgroup processors, and what each has
  u32 registers, register_granule, most_waves;  // of a SIMD
  u32 matrix_clocks, nibble_matrix_clocks;
  u32 lds_banks;  // each gives a word a clock
  u32 second_cache_bytes, last_cache_bytes;
  u32 channels, channel_bytes;
};

struct Latencies {
  u32 lds, cache, memory;
};
