// Sums, norms and exponentials with the same bits on every route.
#pragma once

#include <math.h>

#include "declared.h"
#include "simd.h"

#define SUM_LANES 16

INLINE long min_of(long a, long b) { return a < b ? a : b; }
INLINE long max_of(long a, long b) { return a > b ? a : b; }
INLINE long divide_up(long a, long b) { return (a + b - 1) / b; }

// Value i goes to partial sum i % SUM_LANES, and the partial sums are added as a tree.
typedef struct {
  Floats parts[SUM_LANES / LANES];
} Sum;
#define EACH_PART(part) FOR_UNROLLED(int part = 0; part < SUM_LANES / LANES; part++)

INLINE float total(Sum sum) {
  typedef float Quad __attribute__((vector_size(16)));
  Quad quads[4];
  memcpy(quads, &sum, sizeof quads);
  Quad quad = (quads[0] + quads[2]) + (quads[1] + quads[3]);
  return (quad[0] + quad[2]) + (quad[1] + quad[3]);
}

INLINE float largest(Floats v) {
  float best = v[0];
  FOR_UNROLLED(int lane = 1; lane < LANES; lane++) best = v[lane] > best ? v[lane] : best;
  return best;
}

INLINE Ints lane_numbers(void) {
  static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return (Ints)load(numbers);
}

// Rounds to the nearest integer, ties to even; the magnitude must be below 2^22.
#define ROUNDER 0x1.8p23f
INLINE Ints nearest(Floats v) { return (Ints)((Words)(v + ROUNDER) - (Words)splat(ROUNDER)); }

// Within 2 ulp. It is exactly 0 below -87.7, and infinite above 88.4; NaN stays NaN.
INLINE Floats exponential(Floats x) {
  x = smaller(splat(89.0f), larger(splat(-88.0f), x));
  Floats shifted = fused(x, splat(0x1.715476p0f), splat(ROUNDER + 127));
  Floats power = shifted - (ROUNDER + 127);
  Floats rest = fused(power, splat(-0x1.7f7d1cp-20f), fused(power, splat(-0x1.62e4p-1f), x));
  static const float taylor[] = {1 / 720.0f, 1 / 120.0f, 1 / 24.0f, 1 / 6.0f, 0.5f, 1, 1};
  Floats series = splat(1 / 5040.0f);
  FOR_UNROLLED(int i = 0; i < 7; i++) series = fused(series, rest, splat(taylor[i]));
  return series * (Floats)((Words)shifted << 23);
}

INLINE Floats sigmoid(Floats x) { return 1.0f / (1.0f + exponential(-x)); }
INLINE Floats silu(Floats x) { return x / (1.0f + exponential(-x)); }

// The tanh approximation, by way of (1 + tanh(t)) / 2 = sigmoid(2t).
INLINE Floats gelu(Floats x) {
  return x / (1.0f + exponential(x * fused(x * x, splat(-0.0713548163f), splat(-1.59576912f))));
}

// ops.Activation. A NaN in either stays one.
INLINE Floats activated(long activation, Floats gate, Floats up) {
  if (activation == ACTIVATION_SILU) return silu(gate) * up;
  if (activation == ACTIVATION_GELU) return gelu(gate) * up;
  if (activation == ACTIVATION_SIGMOID) return sigmoid(gate) * up;
  if (activation == ACTIVATION_RELU) return larger(splat(0), gate) * up;
  gate = smaller(splat(7), gate), up = smaller(splat(7), larger(splat(-7), up));
  return gate / (1.0f + exponential(gate * -1.702f)) * (up + 1.0f);
}

static inline float sum_of_squares(const float *x, long count) {
  Sum sum = {0};
  long i = 0;
  for (; i + SUM_LANES <= count; i += SUM_LANES)
    EACH_PART(part) {
      Floats value = load(x + i + part * LANES);
      sum.parts[part] = fused(value, value, sum.parts[part]);
    }
  float squares = total(sum);
  for (long left = count % SUM_LANES; left > 0; left--, i++) squares += x[i] * x[i];
  return squares;
}

INLINE float norm_factor(RmsNorm norm, const float *x, long count) {
  return norm.weight ? 1.0f / sqrtf(sum_of_squares(x, count) / count + (float)norm.eps) : 1.0f;
}

INLINE Floats normalized(RmsNorm norm, float factor, const float *x, long i) {
  return norm.weight ? load(x + i) * factor * load(norm.weight + i) : load(x + i);
}

static inline void normalize(RmsNorm norm, const float *x, long count, float *out) {
  float factor = norm_factor(norm, x, count);
  long i = 0;
  for (; i + LANES <= count; i += LANES) store(out + i, normalized(norm, factor, x, i));
  for (; i < count; i++) out[i] = norm.weight ? x[i] * factor * norm.weight[i] : x[i];
}

// Rounds 32 values to int8, and gives their scale: NaN if any of them is not finite.
INLINE float quantize(const Floats values[32 / LANES], int8_t codes[32]) {
  Ints magnitudes = (Ints)values[0] & 0x7fffffff;  // as integers, so that a NaN wins
  FOR_UNROLLED(int i = 1; i < 32 / LANES; i++)
    magnitudes = larger_ints(magnitudes, (Ints)values[i] & 0x7fffffff);
  int32_t bits = largest_int(magnitudes);
  float peak;
  memcpy(&peak, &bits, sizeof peak);
  float inverse = peak > 0x1p-120f ? 127.0f / peak : 0.0f;
  FOR_UNROLLED(int i = 0; i < 32 / LANES; i++) store_chars(codes + i * LANES, nearest(values[i] * inverse));
  return bits < 0x7f800000 ? peak / 127.0f : NAN;
}
