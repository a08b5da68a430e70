// Rotary angles. TURNS lists each frequency in 2^-64 turns a position, so the phase wraps exactly
// and a far position is as accurate as a near one. AXES, if defined, gives each its axis of M-RoPE.
#pragma once
#include "numeric.h"
#include "declared.h"

static __device__ const u64 turns[] = {TURNS};
constexpr int FREQUENCIES = sizeof(turns) / sizeof(turns[0]);
#ifdef AXES
static __device__ const u8 axes[] = {AXES};
#endif
constexpr float RADIANS_PER_UNIT = 6.283185307179586 / 4294967296.0;

// Taylor's series for cos x (power 0) or sin x / x (power 1), within an eighth of a turn.
template <int POWER> DEV float series(float x) {
  float sum = 1.0f;
  UNROLL for (int n = 10 + POWER; n > 1; n -= 2) sum = fused(sum * (x * x), -1.0f / (n * (n - 1)), 1.0f);
  return sum;
}

// For a workgroup's first wave.
DEV void store_angles(const Angles& op, int row) {
  const u32 own = op.table.rows[row].position + op.lead;
  float magnitude = op.magnitude;
  if (op.temperature != 0) magnitude *= fused(op.temperature, logarithm((float)(1 + own / op.span)), 1.0f);
  for (int i = threadIdx.x; i < FREQUENCIES; i += WAVE) {
    u32 position = own;
#ifdef AXES
    position += op.images[row].shifts[axes[i]];
#endif
    u32 phase = turns[i] * position >> 32;
    u32 quarter = (phase + (1u << 29)) >> 30;
    float x = (int)(phase - (quarter << 30)) * RADIANS_PER_UNIT;
    float cosine = series<0>(x), sine = x * series<1>(x);
    float sign = quarter & 2 ? -magnitude : magnitude;
    op.out[row][i] = sign * (quarter & 1 ? -sine : cosine);
    op.out[row][FREQUENCIES + i] = sign * (quarter & 1 ? cosine : sine);
  }
}
