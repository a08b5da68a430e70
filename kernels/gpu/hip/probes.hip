// Kernels that test and measure the device, and compute nothing for a model.
#include "port.h"

// One link of a chain in which every value depends on what another lane wrote in the link before.
KERNEL(WAVE) chain_link(const u32* in, u32* out, int link) {
  await_inputs();
  out[threadIdx.x] = in[(threadIdx.x + 1) % WAVE] * 2654435761u + link;
}

// Occupies the device while the host queues the launches that it wants to time.
KERNEL(WAVE) keep_busy(float* out, int steps) {
  await_inputs();
  float x = threadIdx.x;
  for (int i = 0; i < steps; i += 64) UNROLL for (int j = 0; j < 64; j++) x = fused(x, x, -1.0f);
  out[threadIdx.x] = x;
}

// Each workgroup reads 64 KiB. The store depends on every word, so that no load is dropped.
KERNEL(256) read_memory(const Words4* data, u32* out) {
  await_inputs();
  u32 seen = 0;
  UNROLL for (int i = 0; i < 16; i++) {
    Words4 words = data[((u64)blockIdx.x * 16 + i) * 256 + threadIdx.x];
    seen ^= words.at[0] ^ words.at[1] ^ words.at[2] ^ words.at[3];
  }
  if (seen == 0x9e3779b9u) *out = seen;
}

#if defined(__GFX11__)
#include "matmul/tile_amd.h"

// Each workgroup has `depth` tiles of tokens and of weights. It leaves their sums by WMMA, and then by dots.
KERNEL(WAVE) sum_both_ways(const Fragment* tokens, const Fragment* weights, float* out, int depth) {
  const u32 lane = threadIdx.x;
  Sums by_wmma = {};
  float by_dots[LANE_SUMS] = {};
  NO_UNROLL for (int tile = blockIdx.x * depth; tile < (blockIdx.x + 1) * depth; tile++) {
    const Fragment row = weights[tile * BAND_ROWS + lane % BAND_ROWS];
    add_products(by_wmma, tokens[tile * TILE_TOKENS + lane % TILE_TOKENS], row);
    const Fragment summed = tokens[tile * TILE_TOKENS + summed_token(lane, lane % LANE_SUMS)];
    unrolled<LANE_SUMS>([&](int i) INLINED {
      UNROLL for (int at = 0; at < 8; at++) add_dot(by_dots[i], summed[at], i, row[at]);
    });
  }
  out += (blockIdx.x * WAVE + lane) * 2 * LANE_SUMS;
  UNROLL for (int i = 0; i < LANE_SUMS; i++) out[2 * i] = by_wmma[i], out[2 * i + 1] = by_dots[i];
}
#endif
