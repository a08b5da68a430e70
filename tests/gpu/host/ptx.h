// Inline PTX, as NVIDIA's "Parallel Thread Execution ISA" describes it. inline_ptx.py turns each instruction
// into `ptx<"its opcode">(its operands...)`, with braces and brackets dropped. An unknown one fails the build.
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
#define ALIAS(text, model) template <> inline constexpr auto ptx<text> = model;

typedef unsigned b32;

namespace model {

struct Sink {};  // the destination `_`

template <class T, int COUNT> struct List { T* at[COUNT]; };
template <class T, class... More> UNWATCHED List<T, 1 + sizeof...(More)> listed(T& first, More&... more) {
  return {{&first, &more...}};
}

inline float widened(unsigned short half) { return __builtin_bit_cast(_Float16, half); }
template <class Real> b32 narrowed(Real value) { return __builtin_bit_cast(unsigned short, (_Float16)value); }
inline float flushed(float x) { return fabsf(x) < __FLT_MIN__ ? x * 0 : x; }

// Doubles have over twice the bits of two halves' product, so rounding twice does no harm.
UNWATCHED b32 fma_halves(b32 a, b32 b, b32 c) {
  return narrowed((double)widened(a) * widened(b) + widened(c)) |
         narrowed((double)widened(a >> 16) * widened(b >> 16) + widened(c >> 16)) << 16;
}
constexpr b32 ONES = 0x3c003c00, SIGNS = 0x80008000;

template <Collective KIND, class Sum>
UNWATCHED void mma(Sum& d0, Sum& d1, Sum& d2, Sum& d3, b32 a0, b32 a1, b32 a2, b32 a3, b32 b0, b32 b1,
                   Sum c0, Sum c1, Sum c2, Sum c3) {
  LaneRegisters given = {{a0, a1, a2, a3}, {b0, b1}};
  Sum *const d[] = {&d0, &d1, &d2, &d3}, c[] = {c0, c1, c2, c3};
  for (int i = 0; i < 4; i++) given.c[i] = __builtin_bit_cast(b32, c[i]);
  machine::join_warp(KIND, given);
  for (int i = 0; i < 4; i++) *d[i] = __builtin_bit_cast(Sum, given.c[i]);
}

template <int N, Collective KIND, class Word>
UNWATCHED void wgmma(List<float, N / 2> d, List<Word, 4> a, unsigned long b, bool adds, int a_sign, int b_sign,
                     int transposed_b) {
  const b32 words[] = {*a.at[0], *a.at[1], *a.at[2], *a.at[3]};
  machine::start_product({KIND, N, d.at, words, {}, {b, transposed_b != 0}, adds, a_sign * b_sign < 0});
}
template <int N, Collective KIND>
UNWATCHED void wgmma(List<float, N / 2> d, unsigned long a, unsigned long b, bool adds, int a_sign, int b_sign,
                     int transposed_a, int transposed_b) {
  machine::start_product(
      {KIND, N, d.at, nullptr, {a, transposed_a != 0}, {b, transposed_b != 0}, adds, a_sign * b_sign < 0});
}

struct Move {
  UNWATCHED void operator()(List<unsigned short, 2> d, b32 a) const { *d.at[0] = a, *d.at[1] = a >> 16; }
  template <class Half> UNWATCHED void operator()(b32& d, List<Half, 2> a) const { d = *a.at[0] | *a.at[1] << 16; }
  UNWATCHED void operator()(b32& d, b32 a) const { d = a; }
};

}

ALIAS("mov.b32", model::Move())
MODEL("setp.ne.b32")(bool& p, b32 a, b32 b) { p = a != b; };
MODEL("setp.eq.b32")(bool& p, b32 a, b32 b) { p = a == b; };
MODEL("selp.b32")(auto& d, b32 a, b32 b, bool p) { d = p ? a : b; };
ALIAS("setp.ne.u32", ptx<"setp.ne.b32">)
ALIAS("selp.u32", ptx<"selp.b32">)
MODEL("prmt.b32")(b32& d, b32 a, b32 b, b32 c) { d = permuted(a, b, c); };
MODEL("lop3.b32")(b32& d, b32 a, b32 b, b32 c, int table) {
  d = 0;
  for (int i = 0; i < 8; i++) d |= table >> i & 1 ? (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c) : 0;
};

MODEL("cvt.f32.f16")(float& d, unsigned short a) { d = model::widened(a); };
MODEL("cvt.rn.f16.f32")(unsigned short& d, float a) { d = model::narrowed(a); };
MODEL("cvt.rn.f16x2.f32")(b32& d, float high, float low) { d = model::narrowed(low) | model::narrowed(high) << 16; };
MODEL("fma.rn.f16x2")(b32& d, b32 a, b32 b, b32 c) { d = model::fma_halves(a, b, c); };
MODEL("add.rn.f16x2")(b32& d, b32 a, b32 b) { d = model::fma_halves(a, model::ONES, b); };
MODEL("sub.rn.f16x2")(b32& d, b32 a, b32 b) { d = model::fma_halves(a, model::ONES, b ^ model::SIGNS); };
MODEL("mul.rn.f16x2")(b32& d, b32 a, b32 b) { d = model::fma_halves(a, b, model::SIGNS); };

// The ISA only bounds these four's errors, so their last bits are not a GPU's.
MODEL("ex2.approx.ftz.f32")(float& d, float x) { d = model::flushed(__builtin_exp2f(x)); };
MODEL("lg2.approx.ftz.f32")(float& d, float x) { d = __builtin_log2f(model::flushed(x)); };
MODEL("rcp.approx.ftz.f32")(float& d, float x) { d = model::flushed(1 / model::flushed(x)); };
MODEL("rsqrt.approx.ftz.f32")(float& d, float x) { d = 1 / __builtin_sqrt(model::flushed(x)); };

MODEL("griddepcontrol.launch_dependents")() {};
MODEL("griddepcontrol.wait")() { machine::await_earlier_kernels(); };

MODEL("cp.async.cg.shared.global")(b32 to, const void* from, unsigned bytes, unsigned read_bytes = 16) {
  if (bytes != 16) machine::fault("cp.async.cg copies 16 bytes");
  machine::start_copy(to, from, bytes, read_bytes);
};
MODEL("cp.async.ca.shared.global")(b32 to, const void* from, unsigned bytes) {
  machine::start_copy(to, from, bytes, bytes);
};
MODEL("cp.async.commit_group")() { machine::commit_copies(); };
MODEL("cp.async.wait_group")(int pending) { machine::await_copies(pending); };
MODEL("cp.async.wait_all")() { machine::commit_copies(), machine::await_copies(0); };
MODEL("cp.async.mbarrier.arrive.noinc.shared.b64")(b32 barrier) { machine::arrive_after_copies(barrier); };
ALIAS("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes", machine::start_bulk_copy)
MODEL("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint")(
    b32 to, const void* from, unsigned bytes, b32 barrier, unsigned long) {
  machine::start_bulk_copy(to, from, bytes, barrier);
};

MODEL("prefetch.global.L2")(const void*) {};
MODEL("cp.async.bulk.prefetch.L2.global")(const void* at, int bytes) {
  if ((unsigned long)at % 16 || bytes % 16) machine::fault("a misaligned bulk prefetch");
};

MODEL("ld.global.nc.L1::no_allocate.v4.u32")(b32& d0, b32& d1, b32& d2, b32& d3, const void* at) {
  b32 words[4];
  machine::load_global(words, at, sizeof words);
  d0 = words[0], d1 = words[1], d2 = words[2], d3 = words[3];
};
MODEL("st.global.v4.f32")(void* at, float a0, float a1, float a2, float a3) {
  const float values[] = {a0, a1, a2, a3};
  machine::store_global(at, values, sizeof values);
};

MODEL("elect.sync")(model::Sink, bool& elected, b32) { __syncwarp(), elected = threadIdx.x % 32 == 0; };
MODEL("bar.sync")(unsigned name, unsigned threads) { machine::join_named_barrier(name, threads, true); };
MODEL("bar.arrive")(unsigned name, unsigned threads) { machine::join_named_barrier(name, threads, false); };
ALIAS("mbarrier.init.shared.b64", machine::create_barrier)
MODEL("mbarrier.arrive.shared.b64")(model::Sink, b32 barrier, unsigned count = 1) {
  machine::arrive(barrier, count, 0);
};
MODEL("mbarrier.arrive.expect_tx.shared.b64")(model::Sink, b32 barrier, unsigned bytes) {
  machine::arrive(barrier, 1, bytes);
};
MODEL("mbarrier.expect_tx.shared.b64")(b32 barrier, unsigned bytes) { machine::arrive(barrier, 0, bytes); };
// A GPU may give up after a while, and this never does.
MODEL("mbarrier.try_wait.parity.shared.b64")(bool& done, b32 barrier, unsigned parity) {
  machine::await_phase(barrier, parity), done = true;
};
MODEL("fence.mbarrier_init.release.cluster")() {};
ALIAS("fence.proxy.async", machine::fence_async_proxy)
ALIAS("fence.proxy.async.shared", machine::fence_async_proxy)
MODEL("setmaxnreg.inc.sync.aligned.u32")(unsigned count) { machine::set_registers(count, true); };
MODEL("setmaxnreg.dec.sync.aligned.u32")(unsigned count) { machine::set_registers(count, false); };

ALIAS("wgmma.fence.sync.aligned", machine::fence_products)
ALIAS("wgmma.commit_group.sync.aligned", machine::commit_products)
ALIAS("wgmma.wait_group.sync.aligned", machine::await_products)

ALIAS("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", (model::mma<Collective::MMA_F16, float>))
ALIAS("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", (model::mma<Collective::MMA_BF16, float>))
ALIAS("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", (model::mma<Collective::MMA_TF32, float>))
ALIAS("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32", (model::mma<Collective::MMA_S8_K32, int>))
MODEL("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32")
(int& d0, int& d1, int& d2, int& d3, b32 a0, b32 a1, b32 b0, int c0, int c1, int c2, int c3) {
  model::mma<Collective::MMA_S8_K16>(d0, d1, d2, d3, a0, a1, 0, 0, b0, 0, c0, c1, c2, c3);
};
