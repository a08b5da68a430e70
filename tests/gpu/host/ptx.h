// Inline PTX, as NVIDIA's "Parallel Thread Execution ISA" describes it. build.py turns each asm statement
// into `ptx<"its text">(%0, %1, ...)`. The whole text must match, operands and all, or the build fails.
#pragma once
#include "builtins.h"

template <unsigned LENGTH> struct PtxText {
  char letters[LENGTH];
  constexpr PtxText(const char (&text)[LENGTH]) {
    for (unsigned i = 0; i < LENGTH; i++) letters[i] = text[i];
  }
};
template <PtxText> struct InstructionWithNoModel {};
template <PtxText TEXT> inline constexpr auto ptx = InstructionWithNoModel<TEXT>();
#define MODEL(text) template <> inline constexpr auto ptx<text> = [] __attribute__((no_sanitize("thread")))

typedef unsigned b32;

namespace model {

inline float widened(unsigned short half) { return __builtin_bit_cast(_Float16, half); }
inline b32 narrowed(float value) { return __builtin_bit_cast(unsigned short, (_Float16)value); }
inline float flushed(float x) { return fabsf(x) < __FLT_MIN__ ? x * 0 : x; }

template <class Sum>
UNWATCHED void mma(Collective kind, LaneRegisters given, Sum& d0, Sum& d1, Sum& d2, Sum& d3) {
  Sum* const sums[] = {&d0, &d1, &d2, &d3};
  for (int i = 0; i < 4; i++) given.c[i] = __builtin_bit_cast(b32, *sums[i]);
  machine::join_warp(kind, given);
  for (int i = 0; i < 4; i++) *sums[i] = __builtin_bit_cast(Sum, given.c[i]);
}

template <Collective KIND>
UNWATCHED void float_mma(float& d0, float& d1, float& d2, float& d3,
                         b32 a0, b32 a1, b32 a2, b32 a3, b32 b0, b32 b1) {
  mma(KIND, {{a0, a1, a2, a3}, {b0, b1}}, d0, d1, d2, d3);
}

}

MODEL("")(auto&) {};

MODEL("cvt.f32.f16 %0, %1;")(float& d, unsigned short a) { d = model::widened(a); };
MODEL("cvt.rn.f16.f32 %0, %1;")(unsigned short& d, float a) { d = model::narrowed(a); };
MODEL("prmt.b32 %0, %1, %2, %3;")(b32& d, b32 a, b32 b, b32 c) { d = permuted(a, b, c); };

// A float has over twice a half's bits, so rounding twice does no harm.
MODEL("add.rn.f16x2 %0, %0, %1;")(b32& a, b32 b) {
  using namespace model;
  a = narrowed(widened(a) + widened(b)) | narrowed(widened(a >> 16) + widened(b >> 16)) << 16;
};
MODEL("mul.rn.f16x2 %0, %0, %1;")(b32& a, b32 b) {
  using namespace model;
  a = narrowed(widened(a) * widened(b)) | narrowed(widened(a >> 16) * widened(b >> 16)) << 16;
};

// The ISA only bounds these four's errors, so their last bits are not a GPU's.
MODEL("ex2.approx.ftz.f32 %0, %0;")(float& x) { x = model::flushed(__builtin_exp2f(x)); };
MODEL("lg2.approx.ftz.f32 %0, %0;")(float& x) { x = __builtin_log2f(model::flushed(x)); };
MODEL("rcp.approx.ftz.f32 %0, %0;")(float& x) { x = model::flushed(1 / model::flushed(x)); };
MODEL("rsqrt.approx.ftz.f32 %0, %0;")(float& x) { x = 1 / __builtin_sqrt(model::flushed(x)); };

MODEL("griddepcontrol.launch_dependents;")() {};
MODEL("griddepcontrol.wait;")() { machine::await_earlier_kernels(); };

MODEL("cp.async.cg.shared.global [%0], [%1], 16;")(b32 to, const void* from) {
  machine::start_copy(to, from);
};
MODEL("cp.async.commit_group;")() { machine::commit_copies(); };
MODEL("cp.async.wait_group %0;")(int pending) { machine::await_copies(pending); };

MODEL("prefetch.global.L2 [%0];")(const void*) {};
MODEL("cp.async.bulk.prefetch.L2.global [%0], %1;")(const void* at, int bytes) {
  if ((unsigned long)at % 16 || bytes % 16) machine::fault("a misaligned bulk prefetch");
};

MODEL("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];")
(b32& d0, b32& d1, b32& d2, b32& d3, const void* at) {
  b32 words[4];
  machine::load_global(words, at, sizeof words);
  d0 = words[0], d1 = words[1], d2 = words[2], d3 = words[3];
};
MODEL("st.global.v4.f32 [%0], {%1, %2, %3, %4};")(void* at, float a0, float a1, float a2, float a3) {
  const float values[] = {a0, a1, a2, a3};
  machine::store_global(at, values, sizeof values);
};

#define FLOAT_MMA(shape, type, kind)                                                                \
  template <>                                                                                       \
  inline constexpr auto ptx<"mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "         \
                            "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"> = model::float_mma<kind>;
FLOAT_MMA("m16n8k16", "f16", Collective::MMA_F16)
FLOAT_MMA("m16n8k16", "bf16", Collective::MMA_BF16)
FLOAT_MMA("m16n8k8", "tf32", Collective::MMA_TF32)

MODEL("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%10,%10,%10,%10};")
(int& d0, int& d1, int& d2, int& d3, b32 a0, b32 a1, b32 a2, b32 a3, b32 b0, b32 b1, int c) {
  model::mma(Collective::MMA_S8_K32, {{a0, a1, a2, a3}, {b0, b1}}, d0 = c, d1 = c, d2 = c, d3 = c);
};
MODEL("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%7,%7,%7,%7};")
(int& d0, int& d1, int& d2, int& d3, b32 a0, b32 a1, b32 b0, int c) {
  model::mma(Collective::MMA_S8_K16, {{a0, a1}, {b0}}, d0 = c, d1 = c, d2 = c, d3 = c);
};
