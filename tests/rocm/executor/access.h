// Loads, stores and atomics. source[0] is the vector part of the address, source[1] the scalar part
// (or a second value, for LDS), and source[2] the value to store.
#pragma once

#include "instruction.h"

enum class Space { Global, Lds, Scratch, Flat };

struct Access {
  enum Kind { Load, Store, Atomic } kind;
  Space space;
  int bytes;
  bool is_signed = false;
  enum Part { Whole, Low, High } part = Whole;  // of the register
  int pair_stride = 0;  // LDS can reach two addresses at once, at multiples of this
  u64 (*combine)(u64 old, u64 value, u64 expected) = nullptr;
  bool returns = false, compares = false;

  int words() const { return (bytes + 3) / 4; }
};

Handler access_handler(const Access&);
void lane_addresses(const Wave&, const Instruction&, u64* addresses);  // of a vector access, before it runs
void load_scalars(Wave&, const Instruction&);
void load_small_scalar(Wave&, const Instruction&);
