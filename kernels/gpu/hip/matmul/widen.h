// Quantised weights as f16, made in registers with one multiply-add for each two.
//
// A code under 1024 is already an f16: the subnormal code * 2^-24. So a weight is
//
//     round(code * 2^-24 * step + base),   step = round(scale * unit),   base = round(offset * unit * 2^-24)
//
// where `unit` is a power of two for each row, which brings its largest step just under 2^15.
// Whatever the weights' size, they then fit f16, and the row's sums are multiplied by 2^24 / unit.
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

// What RowScale must allow for in one tile of a row.
template <class Type> DEV float bound_of(const u32* header) {
  if constexpr (Type::OWN_RAMPS) return Type::bound(header);
  float bound = 0;
  UNROLL for (int half = 0; half < 16; half++) {
    bound = larger(bound, magnitude(Type::scale(header, half)));
    if constexpr (Type::MINIMA) bound = larger(bound, magnitude(Type::minimum(header, half)) * 0x1p-20f);
  }
  return bound;
}

template <class Type> DEV Ramp ramp_of(const u32* header, int half, float unit) {
  if constexpr (Type::OWN_RAMPS) return Type::ramp(header, half, unit);
  if constexpr (Type::FLOAT_CODES) {
    const float step = Type::scale(header, half) * (unit * (0x1p14f * SUBNORMAL));
    return {to_halves(step, step), 0};
  }
  const float scale = Type::scale(header, half), step = scale * (unit * (1.f / (1 << Type::place(half))));
  float base = scale * (unit * (-Type::ZERO * SUBNORMAL));
  if constexpr (Type::MINIMA) base = Type::minimum(header, half) * (unit * SUBNORMAL);
  if constexpr (Type::SIGN_BITS > 0) return {to_halves(step, step), 0};
  const u32 both = to_halves(step, base);
  return {twice(both, 0), twice(both, 1)};
}

// A codebook's signs go straight into the f16s. The two quarters of a run share `spread`.
template <class Type> DEV Words2 widened_with_signs(const Quarter& quarter, int half, Ramp ramp) {
  const u32 signs = Type::signs(quarter, half), seven = signs & 127;
  const u32 eighth = Type::SIGN_BITS == 7 ? count_bits(seven) : signs >> 7;
  const u32 spread = seven * 0x00204081 | eighth << 28;  // byte i has signs i and 4 + i, at bits 0 and 4
  const u32 tops = spread << (quarter.index % 2 ? 3 : 7) & in_each_byte(128), bytes = Type::magnitudes(quarter, half);
  return {{multiply_halves(permute_bytes(bytes, tops, 0x6240), ramp.step),
           multiply_halves(permute_bytes(bytes, tops, 0x7351), ramp.step)}};
}

// A quarter's weights in one half: its columns 0 and 2, then 1 and 3. operand.h pairs them alike.
template <class Type> DEV Words2 widened(const Quarter& quarter, int half, Ramp ramp) {
  if constexpr (Type::SIGN_BITS > 0) return widened_with_signs<Type>(quarter, half, ramp);
  Words2 pairs;
  UNROLL for (int odd = 0; odd < 2; odd++) {
    u32 codes;
    if constexpr (Type::FLOAT_CODES) codes = Type::floats(quarter, half, odd);
    else if constexpr (Type::IN_PLACE)
      codes = Type::word(quarter, half) >> 8 * odd & 0x10001 * ((1 << Type::BITS) - 1) << Type::place(half);
    else codes = odd ? permute_bytes(Type::codes(quarter, half), 0, 0x4341) : Type::codes(quarter, half) & 0xff00ff;
    pairs.at[odd] = fused_halves(codes, ramp.step, ramp.base);
  }
  return pairs;
}
