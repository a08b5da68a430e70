// Stands in for the AVX-512 instructions that the kernels use, so that their routes run on any AVX2 processor.
#define _GNU_SOURCE
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

typedef union {
  __m512i whole;
  __m512 floats;
  __m256i half[2];
  __m256 float_half[2];
  float f32[16];
  int32_t i32[16];
  int16_t i16[32];
  uint8_t u8[64];
  int8_t i8[64];
  __m128i quarter[4];
} Zmm;

// The intrinsics' own names are taken, so each is a macro over a function of whole registers.
#define ZMM(value) ((Zmm){.whole = (__m512i)(value)})
#define EACH(count, statement) \
  Zmm out = {0};               \
  for (int i = 0; i < count; i++) statement; \
  return out;
#define BY_HALVES(name, part) \
  static inline Zmm zmm_##name(Zmm a, Zmm b) { EACH(2, out.part[i] = _mm256_##name(a.part[i], b.part[i])) }

BY_HALVES(madd_epi16, half)
BY_HALVES(maddubs_epi16, half)
BY_HALVES(max_epi32, half)
BY_HALVES(shuffle_epi8, half)
BY_HALVES(max_ps, float_half)
BY_HALVES(min_ps, float_half)
#define _mm512_madd_epi16(a, b) zmm_madd_epi16(ZMM(a), ZMM(b)).whole
#define _mm512_maddubs_epi16(a, b) zmm_maddubs_epi16(ZMM(a), ZMM(b)).whole
#define _mm512_max_epi32(a, b) zmm_max_epi32(ZMM(a), ZMM(b)).whole
#define _mm512_shuffle_epi8(a, b) zmm_shuffle_epi8(ZMM(a), ZMM(b)).whole
#define _mm512_max_ps(a, b) zmm_max_ps(ZMM(a), ZMM(b)).floats
#define _mm512_min_ps(a, b) zmm_min_ps(ZMM(a), ZMM(b)).floats

static inline Zmm zmm_fma(Zmm a, Zmm b, Zmm c) {
  EACH(2, out.float_half[i] = _mm256_fmadd_ps(a.float_half[i], b.float_half[i], c.float_half[i]))
}
#define _mm512_fmadd_ps(a, b, c) zmm_fma(ZMM(a), ZMM(b), ZMM(c)).floats

static inline Zmm zmm_dpbusd(Zmm sum, Zmm codes, Zmm x) {
  const __m256i low = _mm256_set1_epi16(0xff);
  for (int i = 0; i < 2; i++) {
    const __m256i a = codes.half[i], b = x.half[i];
    const __m256i even = _mm256_madd_epi16(a & low, _mm256_srai_epi16(_mm256_slli_epi16(b, 8), 8));
    const __m256i odd = _mm256_madd_epi16(_mm256_srli_epi16(a, 8), _mm256_srai_epi16(b, 8));
    sum.half[i] = _mm256_add_epi32(sum.half[i], _mm256_add_epi32(even, odd));
  }
  return sum;
}
#define _mm512_dpbusd_epi32(sum, codes, x) zmm_dpbusd(ZMM(sum), ZMM(codes), ZMM(x)).whole

#define HALF(value) ((Zmm){.half = {value}})
static inline Zmm zmm_from_halves(Zmm a) { EACH(2, out.float_half[i] = _mm256_cvtph_ps(a.quarter[i])) }
static inline Zmm zmm_to_halves(Zmm a) {
  EACH(2, out.quarter[i] = _mm256_cvtps_ph(a.float_half[i], _MM_FROUND_TO_NEAREST_INT))
}
static inline Zmm zmm_from_shorts(Zmm a) { EACH(16, out.i32[i] = (uint16_t)a.i16[i]) }
static inline Zmm zmm_to_shorts(Zmm a) { EACH(16, out.i16[i] = (int16_t)a.i32[i]) }
static inline Zmm zmm_from_chars(Zmm a) { EACH(16, out.i32[i] = a.i8[i]) }
static inline Zmm zmm_to_chars(Zmm a) {
  EACH(16, out.i8[i] = a.i32[i] > 127 ? 127 : a.i32[i] < -128 ? -128 : a.i32[i])
}
#undef _mm512_cvtps_ph
#define _mm512_cvtph_ps(a) zmm_from_halves(HALF(a)).floats
#define _mm512_cvtps_ph(a, nearest) zmm_to_halves(ZMM(a)).half[0]
#define _mm512_cvtepu16_epi32(a) zmm_from_shorts(HALF(a)).whole
#define _mm512_cvtepi32_epi16(a) zmm_to_shorts(ZMM(a)).half[0]
#define _mm512_cvtepi8_epi32(a) zmm_from_chars((Zmm){.quarter = {a}}).whole
#define _mm512_cvtsepi32_epi8(a) zmm_to_chars(ZMM(a)).quarter[0]

static inline Zmm zmm_repeat(__m128i a) { EACH(4, out.quarter[i] = a) }
#define _mm512_broadcast_i32x4(a) zmm_repeat(a).whole
#define _mm512_set1_epi16(a) zmm_repeat(_mm_set1_epi16(a)).whole

static inline Zmm zmm_gather(Zmm index, const void *table, int scale) {
  EACH(16, memcpy(&out.i32[i], (const char *)table + (int64_t)index.i32[i] * scale, 4))
}
static inline Zmm zmm_permute(Zmm a, Zmm index, Zmm b) {
  EACH(32, out.i16[i] = (index.i16[i] & 32 ? b : a).i16[index.i16[i] & 31])
}
static inline Zmm zmm_blend(uint32_t mask, Zmm a, Zmm b) { EACH(32, out.i16[i] = (mask >> i & 1 ? b : a).i16[i]) }
#undef _mm512_i32gather_epi32
#undef _mm512_mask_blend_epi16
#define _mm512_i32gather_epi32(index, table, scale) zmm_gather(ZMM(index), table, scale).whole
#define _mm512_permutex2var_epi16(a, index, b) zmm_permute(ZMM(a), ZMM(index), ZMM(b)).whole
#define _mm512_mask_blend_epi16(mask, a, b) zmm_blend(mask, ZMM(a), ZMM(b)).whole

static inline uint32_t zmm_test(Zmm a, Zmm b) {
  uint32_t mask = 0;
  for (int i = 0; i < 32; i++) mask |= (uint32_t)((a.i16[i] & b.i16[i]) != 0) << i;
  return mask;
}
static inline uint16_t zmm_at_least(Zmm a, Zmm b) {
  uint16_t mask = 0;
  for (int i = 0; i < 16; i++) mask |= (a.f32[i] >= b.f32[i]) << i;
  return mask;
}
static inline int32_t zmm_largest(Zmm a) {
  int32_t largest = a.i32[0];
  for (int i = 1; i < 16; i++) largest = a.i32[i] > largest ? a.i32[i] : largest;
  return largest;
}
#undef _mm512_cmp_ps_mask
#define _mm512_test_epi16_mask(a, b) zmm_test(ZMM(a), ZMM(b))
#define _mm512_cmp_ps_mask(a, b, at_least) zmm_at_least(ZMM(a), ZMM(b))
#define _mm512_reduce_max_epi32(a) zmm_largest(ZMM(a))

#ifdef TYPE  // A codec pins its sums in a register with an empty asm, and here none is wide enough.
#define __asm__(...)
#endif
