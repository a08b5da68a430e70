// What the sampler's two kernels share. VOCABULARY is the number of tokens; a wave summarises CHUNK.
#pragma once
#include "numeric.h"
#include "declared.h"

constexpr int LANE_TOKENS = CHUNK / WAVE;
constexpr int CHUNKS = (VOCABULARY + CHUNK - 1) / CHUNK;
constexpr float LARGEST = 3.402823466e38f;

// A Level is an integer that sorts as its float does, with the two zeros equal.
typedef u32 Level;
constexpr Level ALLOWED = 0x00800000u;  // the level just above minus infinity

DEV Level level_of(float x) {
  u32 bits = as_bits(x + 0.0f);
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}
DEV float value_at(Level level) { return as_float(level >> 31 ? level & 0x7fffffffu : ~level); }

// A Ranked token sorts by its level, and then the lower id is the greater. 0 is no token.
typedef u64 Ranked;
DEV Ranked ranked(Level level, int token) { return (u64)level << 32 | ~(u32)token; }
DEV Level level_in(Ranked entry) { return entry >> 32; }
DEV int token_in(Ranked entry) { return ~(u32)entry; }

// "Edited" logits are those after the adjustments and the mask.
struct alignas(16) Summary {
  Ranked raw_best, best;
  Level raw_second;
  float raw_mass;  // the sum of exp(logit - raw_best); NaN if a logit is not finite
  float mass;      // the same for edited logits, at the temperature
  int winner;      // the token that the noise picks, with no filter
};
static_assert(sizeof(Summary) == SUMMARY_BYTES, "small_ops.py reserves this much");

DEV bool is_edited(const Sample& sample) { return sample.adjustments > 0 || sample.mask >= 0; }
DEV bool has_top_k(const Sample& sample) { return sample.top_k > 0 && sample.top_k < VOCABULARY; }

// A lane holds two runs of four tokens, so that the wave's loads are contiguous.
DEV int lane_token(int chunk, int i) { return chunk * CHUNK + i / 4 * (4 * WAVE) + threadIdx.x % WAVE * 4 + i % 4; }

DEV void load_chunk(float (&values)[LANE_TOKENS], const float* logits, int chunk) {
  UNROLL for (int i = 0; i < LANE_TOKENS; i += 4) {
    int token = lane_token(chunk, i);
    Floats4 run = *(const Floats4*)(logits + (token < VOCABULARY ? token : 0));
    UNROLL for (int j = 0; j < 4; j++) values[i + j] = token + j < VOCABULARY ? run.at[j] : -INFINITE;
  }
}

// The noise of reference/sampling.py, and the temperature that it competes with.
struct GumbelMax {
  u32 low, high;
  float inverse_temperature;

  DEV GumbelMax(const Sample& sample) {
    u64 key = scramble(scramble(sample.seed) + (u64)(sample.position + 1) * 0x9E3779B97F4A7C15ull);
    low = key, high = key >> 32;
    inverse_temperature = smaller(1.0f / sample.temperature, LARGEST);
  }

  static DEV u64 scramble(u64 x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ull;
    x = (x ^ x >> 27) * 0x94D049BB133111EBull;
    return x ^ x >> 31;
  }

  static DEV u32 scramble(u32 x) {
    x = (x ^ x >> 16) * 0x7FEB352Du;
    x = (x ^ x >> 15) * 0x846CA68Bu;
    return x ^ x >> 16;
  }

  DEV float uniform_for(int token) const {
    return ((float)(scramble(scramble((u32)token ^ low) + high) >> 9) + 0.5f) * 0x1p-23f;
  }

  // Half the work, and inexact only where it is large.
  DEV float rough_gumbel(int token) const {
    return -logarithm(larger(-logarithm(uniform_for(token)), 0x1p-24f));
  }

  DEV float gumbel(int token) const {
    float uniform = uniform_for(token);
    return -logarithm(-(uniform > 0.75f ? log_one_plus(uniform - 1.0f) : logarithm(uniform)));
  }

  // Both work from the best logit, which keeps their precision at a low temperature.
  DEV float odds(float logit, float best) const { return exponential((logit - best) * inverse_temperature); }
  DEV Ranked perturbed(float logit, float best, int token) const {
    return ranked(level_of(fused(logit - best, inverse_temperature, gumbel(token))), token);
  }
};
