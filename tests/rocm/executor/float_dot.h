// How RDNA adds f16 and bf16 products to a float32, in WMMA and the dot instructions. It is not IEEE:
// terms are cut to a common grid, added as integers, and rounded once. The rules are those that AMD's
// simulator, rocjitsu, fitted to gfx1100, gfx1151 and gfx1201 hardware. NaN payloads are not modelled.
#pragma once

#include <type_traits>

#include "numbers.h"

// `Real` holds any product exactly: float for f16, and double for bf16.
template <class Real>
using BitsOf = std::conditional_t<sizeof(Real) == 4, i32, i64>;

template <class Real>
INLINE BitsOf<Real> bits_of_real(Real value) { return __builtin_bit_cast(BitsOf<Real>, value); }

// The power of two at a normal number's leading bit, and zero for any smaller number.
template <class Real>
INLINE Real leading_power(Real value) {
  return __builtin_bit_cast(Real, bits_of_real(value) & bits_of_real(Real(__builtin_inf())));
}

template <class Real>
INLINE Real inverse_of_power(Real power) {
  return __builtin_bit_cast(Real, 2 * bits_of_real(Real(1)) - bits_of_real(power));
}

template <class Real>
INLINE Real greater(Real a, Real b) { return a > b ? a : b; }

// An operand, or the product of two. The grid goes by `power`, which comes from the exponent fields
// alone, so it is not quite the value's leading bit. It is zero for a zero.
template <class Real>
struct Term {
  Real value, power;
  INLINE Term operator*(Term other) const { return {value * other.value, power * other.power}; }
};

template <class Real>
INLINE Term<Real> operand_term(Real value, Real least_normal) {
  return {value, value == 0 ? 0 : greater(leading_power(value), least_normal)};
}

INLINE Term<float> half_term(u32 bits) { return operand_term(from_half(bits), 0x1p-14f); }

template <bool GFX12>
INLINE Term<double> bfloat_term(u32 bits) {
  bool flushed = !GFX12 && !(bits & 0x7f80);
  return operand_term<double>(as_float((flushed ? bits & 0x8000 : bits) << 16), 0x1p-126);
}

// gfx11 counts in the direction of the sum's sign, and a term that points the other way counts one
// unit too many, even if it is zero. So the sign of a zero product can change its partner's rounding.
template <class Real>
INLINE float gfx11_dot(float before, Term<Real> first, Term<Real> second) {
  Real sum = __builtin_fabsf(before) < 0x1p-126f ? 0 : __builtin_fabsf(before);
  Real direction = __builtin_copysignf(1, before), products = greater(first.power, second.power);
  Real grid = greater(products * Real(0x1p-24), leading_power(sum) * Real(0x1p-26));
  Real scale = inverse_of_power(grid);
  auto units = [&](Real term) { return i32(term * scale) - (bits_of_real(term) < 0); };
  i32 total = i32(sum * scale) + units(first.value * direction) + units(second.value * direction);
  Real rounded = products == 0 ? sum : Real(float(total)) * grid;  // two zeros cannot move a sum
  rounded = greater(rounded, -rounded) < Real(0x1p-126) ? 0 : rounded * direction;
  Real ieee = before + first.value + second.value;
  return ieee - ieee == 0 ? rounded : ieee;
}

// gfx12 rounds down, first within each pair and then as the pairs meet the sum. It keeps subnormals.
template <class Real>
INLINE float gfx12_dot(float before, Term<Real> a, Term<Real> b, Term<Real> c = {}, Term<Real> d = {}) {
  constexpr double NO_GRID = 0x1p-400;
  auto floored = [](double value, double grid) { return __builtin_floor(value * inverse_of_power(grid)) * grid; };
  double first_grid = greater(greater<double>(a.power, b.power) * 0x1p-24, NO_GRID);
  double second_grid = greater(greater<double>(c.power, d.power) * 0x1p-24, NO_GRID);
  double sum_grid = greater(leading_power<double>(before), 0x1p-126) * 0x1p-26;
  double grid = greater(greater(first_grid, second_grid), sum_grid);
  double total = __builtin_fabs(before) < grid && grid > 0x1p-126 ? 0 : floored(before, grid);
  total += floored(floored(a.value, first_grid) + floored(b.value, first_grid), grid);
  total += floored(floored(c.value, second_grid) + floored(d.value, second_grid), grid);
  double ieee = double(before) + a.value + b.value + c.value + d.value;
  return ieee - ieee == 0 ? float(total) + 0.f : float(ieee);
}
