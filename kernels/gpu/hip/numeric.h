// Elementary functions and reductions that the kernels share. Each has one fixed order of operations.
#pragma once
#include "port.h"

#define INFINITE as_float(0x7f800000u)
#define LOG2_E 1.44269504088896341f
#define LN_2 0.693147180559945309f

DEV int larger(int a, int b) { return a > b ? a : b; }
DEV int smaller(int a, int b) { return a < b ? a : b; }
DEV u32 larger(u32 a, u32 b) { return a > b ? a : b; }
DEV u32 smaller(u32 a, u32 b) { return a < b ? a : b; }
DEV u64 larger(u64 a, u64 b) { return a > b ? a : b; }
DEV u64 smaller(u64 a, u64 b) { return a < b ? a : b; }
DEV bool is_finite(float x) { return (as_bits(x) & 0x7f800000u) != 0x7f800000u; }

DEV float two_to(int power) { return as_float((u32)(127 + power) << 23); }
DEV float exponential(float x) { return power_of_two(x * LOG2_E); }
DEV float logarithm(float x) { return log_two(x) * LN_2; }
DEV float sigmoid(float x) { return reciprocal(1.0f + exponential(-x)); }
DEV float silu(float x) { return x * sigmoid(x); }
// The tanh approximation, by way of (1 + tanh(t)) / 2 = sigmoid(2t).
DEV float gelu(float x) { return x * sigmoid(x * fused(x * x, 0.0713548163f, 1.59576912f)); }

// log(1 + x) for x in [-0.3, 1]. The hardware's logarithm has only absolute accuracy near 1.
DEV float log_one_plus(float x) {
  float s = x * reciprocal(2.0f + x), square = s * s, series = 0.0f;
  UNROLL for (int odd = 15; odd > 0; odd -= 2) series = fused(series, square, 2.0f / odd);
  return s * series;
}

DEV float softplus(float x) { return (x < 0.0f ? 0.0f : x) + log_one_plus(exponential(-magnitude(x))); }

// What an RMS norm multiplies by, from the sum of `count` squares.
DEV float rms_scale(float squares, int count, float eps) {
  return inverse_sqrt(fused(squares, reciprocal((float)count), eps));
}

struct Add { template <class T> DEV T operator()(T a, T b) const { return a + b; } };
struct Larger { template <class T> DEV T operator()(T a, T b) const { return larger(a, b); } };
struct Smaller { template <class T> DEV T operator()(T a, T b) const { return smaller(a, b); } };

// Combines each aligned group of LANES lanes, neighbours first. Every lane gets the same bits.
template <int LANES, class T, class Combine> DEV T wave_reduce(T value, Combine combine) {
  if constexpr (LANES > 1) {
    value = wave_reduce<LANES / 2>(value, combine);
    value = combine(value, exchange<LANES / 2>(value));
  }
  return value;
}
template <int LANES = WAVE, class T> DEV T wave_sum(T value) { return wave_reduce<LANES>(value, Add()); }
template <int LANES = WAVE, class T> DEV T wave_max(T value) { return wave_reduce<LANES>(value, Larger()); }

// The sum of this lane's value and all before it.
DEV int sum_through(int value, int lane) {
  UNROLL for (int distance = 1; distance < WAVE; distance *= 2) {
    const int before = shuffle(value, (lane - distance) & (WAVE - 1));
    if (lane >= distance) value += before;
  }
  return value;
}

// Of a ballot that is not empty.
DEV int first_lane(u32 votes) { return 31 - leading_zeros(votes & -votes); }

// Combines a workgroup of THREADS, a power of two, whose threads all call this and get the result.
template <int THREADS, class T, class Combine> DEV T group_reduce(T value, Combine combine) {
  constexpr int WAVES = THREADS / WAVE;
  static_assert((WAVES & (WAVES - 1)) == 0, "the waves combine as a binary tree");
  __shared__ T partial[WAVES];
  value = wave_reduce<WAVE>(value, combine);
  if (threadIdx.x % WAVE == 0) partial[threadIdx.x / WAVE] = value;
  __syncthreads();
  value = partial[threadIdx.x % WAVES];
  __syncthreads();  // the next call reuses `partial`
  return wave_reduce<WAVES>(value, combine);
}
template <int THREADS, class T> DEV T group_sum(T value) { return group_reduce<THREADS>(value, Add()); }
template <int THREADS, class T> DEV T group_max(T value) { return group_reduce<THREADS>(value, Larger()); }
template <int THREADS, class T> DEV T group_min(T value) { return group_reduce<THREADS>(value, Smaller()); }
