// Quantised weights as f16, made in registers with one multiply-add for each two.
//
// A code under 1024 is already an f16: the subnormal code * 2^-24. So a weight is
//
//     round(code * 2^-24 * step + base),   step = round(scale * unit),   base = round(offset * unit * 2^-24)
//
// where `unit` is a power of two for each row, which brings its largest step just under 2^15.
// Whatever the weights' size, they then fit f16, and the row's sums are multiplied by 2^24 / unit.
// The repacker multiplies the file's f16 scales by `unit`. That loses a bit only of a scale which is
// under 2^-17 of its row's largest, in a row whose weights are in the hundreds.
#pragma once
#include "types/type.h"

constexpr float SUBNORMAL = 1.f / (1 << 24);

// The repacker keeps a byte for each row: the biased exponent of its largest scale.
struct RowScale {
  u32 exponent;

  static DEV RowScale of(float bound) { return {smaller(larger(as_bits(bound) >> 23, 27u), 237u)}; }
  static DEV RowScale with_unit(float unit) { return {2 * 127 + 14 - (as_bits(unit) >> 23)}; }
  DEV float unit() const { return as_float((2 * 127 + 14 - exponent) << 23); }
  DEV float restorer() const { return as_float((exponent + 10) << 23); }
};

template <class Type> DEV Ramp ramp_of(const u32* header, int half, float unit) {
  if constexpr (Type::HOLDS_UNIT) return Type::ramp(header, half);
  else {
    const float step = Type::scale(header, half) * (unit * two_to(-Type::place(half)));
    return {to_halves(step, step), 0};
  }
}

// A quarter's weights in one half: its columns 0 and 2, then 1 and 3. operand.h pairs them alike.
template <class Type> DEV Words2 widened(const Quarter& quarter, int half, Ramp ramp, u32 entry) {
  Words2 pairs;
  UNROLL for (int odd = 0; odd < 2; odd++)
    pairs.at[odd] = fused_halves(Type::codes(quarter, half, odd, entry), ramp.step, ramp.base);
  return pairs;
}
template <class Type> DEV Words2 widened(const Quarter& quarter, int half, Ramp ramp) {
  return widened<Type>(quarter, half, ramp, Type::entry(quarter, half));
}

// The same weights as the file means them, in the order of their columns.
template <class Type> DEV Floats4 dequantised(const Quarter& quarter, int half, RowScale row) {
  const float restorer = Type::HOLDS_UNIT ? row.restorer() * SUBNORMAL : 1;
  const float scale = Type::scale(quarter.header, half) * restorer;
  const u32 entry = Type::entry(quarter, half);
  Floats4 values;
  UNROLL for (int i = 0; i < 4; i++) {
    const float code = from_half(Type::codes(quarter, half, i % 2, entry) >> i / 2 * 16);
    values.at[i] = 0.f + scale * fused(code, two_to(24 - Type::place(half)), -Type::ZERO);
    if constexpr (Type::MINIMA) values.at[i] += Type::minimum(quarter.header, half) * restorer;
  }
  return values;
}
