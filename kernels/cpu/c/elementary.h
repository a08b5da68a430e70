// exp, log, cos and sin in double, from + - * / alone. libm's last bits differ between machines.
// Each is good to about 1e-15, far more than the floats that its results become.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#define LN_2 0x1.62e42fefa39efp-1
#define DOUBLE_ROUNDER 0x1.8p52  // adding it rounds to a whole number, which the low bits then hold

static inline double double_from(uint64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline uint64_t bits_from(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

// It is 0 below -708, and infinite above 709.
static inline double own_exp(double x) {
  if (x < -708) return 0;
  if (x > 709) return INFINITY;
  const double shifted = x * (1 / LN_2) + (DOUBLE_ROUNDER + 1023), power = shifted - (DOUBLE_ROUNDER + 1023);
  const double rest = (x - power * 0x1.62e42feep-1) - power * 0x1.a39ef35793c76p-33;
  double series = 1;
#pragma GCC unroll 12
  for (int n = 12; n > 0; n--) series = 1 + series * (rest * (1.0 / n));
  return series * double_from(bits_from(shifted) << 52);
}

// log((1 + s) / (1 - s)), for |s| up to 0.18.
static inline double log_of_ratio(double s) {
  double series = 0;
#pragma GCC unroll 10
  for (int n = 19; n > 0; n -= 2) series = 2.0 / n + series * (s * s);
  return series * s;
}

// A subnormal counts as zero.
static inline double own_log(double x) {
  if (!(x >= 0x1p-1022 && x < INFINITY)) return x < 0 ? NAN : x < 1 ? -INFINITY : x;
  const int64_t power = (int64_t)(bits_from(x) - bits_from(M_SQRT1_2)) >> 52;
  const double rest = double_from(bits_from(x) - ((uint64_t)power << 52));
  return power * LN_2 + log_of_ratio((rest - 1) / (rest + 1));
}

static inline double softplus(double x) {
  if (x > 30) return x;
  const double grown = own_exp(x);
  return grown < 0.4 ? log_of_ratio(grown / (2 + grown)) : own_log(1 + grown);
}

// Of an angle from 0 to 2^31 radians. Its error grows as 1e-16 of the angle.
static inline void cos_and_sin(double angle, float *cosine, float *sine) {
  const double quarters = angle * M_2_PI, shifted = quarters + DOUBLE_ROUNDER;
  const double x = (quarters - (shifted - DOUBLE_ROUNDER)) * M_PI_2;
  double even = 1, odd = 1;
#pragma GCC unroll 7
  for (int n = 14; n > 0; n -= 2) {
    even = 1 - even * (x * x * (1.0 / (n * (n - 1))));
    odd = 1 - odd * (x * x * (1.0 / (n * (n + 1))));
  }
  const uint64_t quarter = bits_from(shifted);
  const double sign = quarter & 2 ? -1 : 1;
  *cosine = sign * (quarter & 1 ? -x * odd : even);
  *sine = sign * (quarter & 1 ? even : x * odd);
}
