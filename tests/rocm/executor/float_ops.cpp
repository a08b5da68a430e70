// Approximate instructions (rcp, rsq, exp and so on) are exact here to half an ulp, and on the
// hardware to about one. Both flush float32 subnormals. Working in double hides the host's libm.
#include <cmath>

#include "float_dot.h"
#include "vector_op.h"

namespace {

float flush(float value) { return fabsf(value) < 0x1p-126f ? copysignf(0, value) : value; }

template <auto TERM, bool GFX12>
constexpr auto dot = [](u32 a, u32 b, float sum) {
  const auto low = TERM(a & 0xffff) * TERM(b & 0xffff), high = TERM(a >> 16) * TERM(b >> 16);
  return GFX12 ? gfx12_dot(sum, low, high) : gfx11_dot(sum, low, high);
};

float median(float a, float b, float c) {
  if (a != a || b != b || c != c) return smaller(smaller(a, b), c);
  return larger(smaller(a, b), smaller(larger(a, b), c));
}

template <class T>
T fraction(T value, T below_one) {
  T rest = value - std::floor(value);
  return rest > below_one ? below_one : rest;
}

double mantissa(double value) {
  int exponent;
  return frexp(value, &exponent);
}

i32 exponent(double value) {
  int exponent = 0;
  if (std::isfinite(value)) frexp(value, &exponent);
  return exponent;
}

// In double the scaling is exact, so the one rounding is the conversion's.
float scaled(float value, i32 power) {
  power = power < -400 ? -400 : power > 400 ? 400 : power;
  return value * __builtin_bit_cast(double, u64(1023 + power) << 52);
}

double turns(float value) { return 2 * M_PI * (value - std::trunc(double(value))); }

// The compiler's scale, refine and fix-up sequence yields the correctly rounded quotient. Here the
// fix-up divides, and so the scaling has nothing to do.
#define DIVISION(suffix, T)                                                                \
  op("v_div_scale_" suffix, [](T a, T, T) { return Carried{a, false}; }),                  \
      op("v_div_fmas_" suffix, [](T a, T b, T c) { return std::fma(a, b, c); }),           \
      op("v_div_fixup_" suffix, [](T, T divisor, T dividend) { return dividend / divisor; })

#define BASIC_OPS(prefix, suffix, T)                                                   \
  op(prefix "add_" suffix, [](T a, T b) -> T { return a + b; }),                       \
      op(prefix "mul_" suffix, [](T a, T b) -> T { return a * b; }),                   \
      op(prefix "fma_" suffix, [](T a, T b, T c) -> T { return fmaf(a, b, c); }),      \
      op(prefix "min_" suffix, [](T a, T b) -> T { return smaller(a, b); }),           \
      op(prefix "max_" suffix, [](T a, T b) -> T { return larger(a, b); })

#define FURTHER_OPS(suffix, T)                                                                   \
  op("v_sub_" suffix, [](T a, T b) -> T { return a - b; }),                                      \
      op("v_subrev_" suffix, [](T a, T b) -> T { return b - a; }),                               \
      op("v_min3_" suffix, [](T a, T b, T c) -> T { return smaller(smaller(a, b), c); }),        \
      op("v_max3_" suffix, [](T a, T b, T c) -> T { return larger(larger(a, b), c); }),          \
      op("v_minmax_" suffix, [](T a, T b, T c) -> T { return larger(smaller(a, b), c); }),       \
      op("v_maxmin_" suffix, [](T a, T b, T c) -> T { return smaller(larger(a, b), c); }),       \
      op("v_med3_" suffix, [](T a, T b, T c) -> T { return median(a, b, c); }),                  \
      op("v_trunc_" suffix, [](T a) -> T { return truncf(a); }),                                 \
      op("v_ceil_" suffix, [](T a) -> T { return ceilf(a); }),                                   \
      op("v_floor_" suffix, [](T a) -> T { return floorf(a); }),                                 \
      op("v_rndne_" suffix, [](T a) -> T { return rintf(a); }),                                  \
      op("v_rcp_" suffix, [](T a) -> T { return flush(1 / flush(a)); }),                         \
      op("v_sqrt_" suffix, [](T a) -> T { return sqrtf(flush(a)); }),                            \
      op("v_rsq_" suffix, [](T a) -> T { return 1 / sqrt(double(flush(a))); }),                  \
      op("v_exp_" suffix, [](T a) -> T { return flush(exp2(double(a))); }),                             \
      op("v_log_" suffix, [](T a) -> T { return log2(double(flush(a))); }),                             \
      op("v_sin_" suffix, [](T a) -> T { return sin(turns(a)); }),                               \
      op("v_cos_" suffix, [](T a) -> T { return cos(turns(a)); }),                               \
      op("v_frexp_mant_" suffix, [](T a) -> T { return mantissa(a); })

constexpr VectorOp OPS[] = {
    BASIC_OPS("v_", "f32", float),
    BASIC_OPS("v_", "f16", Half),
    BASIC_OPS("v_pk_", "f16", Half),
    FURTHER_OPS("f32", float),
    FURTHER_OPS("f16", Half),
    DIVISION("f32", float),
    DIVISION("f64", double),
    op("v_div_fixup_f16", [](Half, Half divisor, Half dividend) -> Half { return dividend / divisor; }),
    op("v_rcp_iflag_f32", [](float a) { return flush(1 / flush(a)); }),
    op("v_mul_dx9_zero_f32", [](float a, float b) { return a == 0 || b == 0 ? 0 : a * b; }),
    op("v_fract_f32", [](float a) { return fraction(a, 0x1.fffffep-1f); }),
    op("v_ldexp_f32", [](float a, i32 b) { return scaled(a, b); }),
    op("v_ldexp_f16", [](Half a, i16 b) -> Half { return scaled(a, b); }),
    op("v_frexp_exp_i32_f32", [](float a) { return exponent(a); }),

    op("v_fma_mix_f32", [](float a, float b, float c) { return fmaf(a, b, c); }),
    op("v_fma_mixlo_f16", [](float a, float b, float c) -> Half { return fmaf(a, b, c); }),
    op("v_fma_mixhi_f16", [](float a, float b, float c) -> Half { return fmaf(a, b, c); }),
    op("v_dot2_f32_f16", dot<half_term, false>),
    op("v_dot2_f32_bf16", dot<bfloat_term<false>, false>),
    op("v_dot2_f32_f16 gfx12", dot<half_term, true>),
    op("v_dot2_f32_bf16 gfx12", dot<bfloat_term<true>, true>),

    op("v_add_f64", [](double a, double b) { return a + b; }),
    op("v_mul_f64", [](double a, double b) { return a * b; }),
    op("v_fma_f64", [](double a, double b, double c) { return fma(a, b, c); }),
    op("v_min_f64", [](double a, double b) { return fmin(a, b); }),
    op("v_max_f64", [](double a, double b) { return fmax(a, b); }),
    op("v_trunc_f64", [](double a) { return trunc(a); }),
    op("v_ceil_f64", [](double a) { return ceil(a); }),
    op("v_floor_f64", [](double a) { return floor(a); }),
    op("v_rndne_f64", [](double a) { return rint(a); }),
    op("v_fract_f64", [](double a) { return fraction(a, 0x1.fffffffffffffp-1); }),
    op("v_ldexp_f64", [](double a, i32 b) { return ldexp(a, b); }),
    op("v_frexp_mant_f64", [](double a) { return mantissa(a); }),
    op("v_frexp_exp_i32_f64", [](double a) { return exponent(a); }),
    op("v_rcp_f64", [](double a) { return 1 / a; }),
    op("v_rsq_f64", [](double a) { return 1 / sqrt(a); }),

    op("v_cvt_f32_i32", [](i32 a) { return float(a); }),
    op("v_cvt_f32_u32", [](u32 a) { return float(a); }),
    op("v_cvt_f32_f16", [](Half a) { return float(a); }),
    op("v_cvt_f32_f64", [](double a) { return float(a); }),
    op("v_cvt_f32_ubyte0", [](u32 a) { return float(field(a, 7, 0)); }),
    op("v_cvt_f32_ubyte1", [](u32 a) { return float(field(a, 15, 8)); }),
    op("v_cvt_f32_ubyte2", [](u32 a) { return float(field(a, 23, 16)); }),
    op("v_cvt_f32_ubyte3", [](u32 a) { return float(field(a, 31, 24)); }),
    op("v_cvt_f16_f32", [](float a) { return Half(a); }),
    op("v_cvt_f16_i16", [](i16 a) { return Half(a); }),
    op("v_cvt_f16_u16", [](u16 a) { return Half(a); }),
    op("v_cvt_f64_f32", [](float a) { return double(a); }),
    op("v_cvt_f64_i32", [](i32 a) { return double(a); }),
    op("v_cvt_f64_u32", [](u32 a) { return double(a); }),
    op("v_cvt_i32_f32", [](float a) { return truncate<i32>(a); }),
    op("v_cvt_u32_f32", [](float a) { return truncate<u32>(a); }),
    op("v_cvt_i32_f64", [](double a) { return truncate<i32>(a); }),
    op("v_cvt_u32_f64", [](double a) { return truncate<u32>(a); }),
    op("v_cvt_i16_f16", [](Half a) { return truncate<i16>(a); }),
    op("v_cvt_u16_f16", [](Half a) { return truncate<u16>(a); }),
    op("v_cvt_floor_i32_f32", [](float a) { return truncate<i32>(floorf(a)); }),
    op("v_cvt_nearest_i32_f32", [](float a) { return truncate<i32>(floorf(a + 0.5f)); }),
    op("v_cvt_pk_rtz_f16_f32",
       [](float a, float b) { return to_half_towards_zero(a) | to_half_towards_zero(b) << 16; }),
    op("v_pack_b32_f16", [](Half a, Half b) { return to_half(a) | to_half(b) << 16; }),
};

}  // namespace

constinit const std::span<const VectorOp> FLOAT_OPS = OPS;
