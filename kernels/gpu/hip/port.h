// The portability header: all that differs between AMD and NVIDIA, but for matrix tiles.
// A wave is 32 lanes on every target, and all of them take part in a shuffle.
// power_of_two, log_two, reciprocal and inverse_sqrt are single instructions, good to about 2 ulp,
// that treat denormals as zero. larger and smaller ignore a NaN.
//
// BOUNDED_KERNEL caps the registers so that `resident` workgroups fit on a unit. What is computed from
// `unhoisted(x)` stays inside its loop, instead of holding registers throughout. A `broadcast` takes
// the same lane in every lane, and lets the compiler know that all agree.
#pragma once

typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

struct alignas(8) Words2 { u32 at[2]; };
struct alignas(16) Words4 { u32 at[4]; };
struct alignas(16) Floats4 { float at[4]; };

#define WAVE 32
#define INLINED __attribute__((always_inline))
#define DEV __device__ inline INLINED
#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads) void
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

#if defined(__AMDGCN__)

DEV float as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
DEV u32 as_bits(float value) { return __builtin_bit_cast(u32, value); }
DEV float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
DEV float from_half(u16 bits) { return (float)__builtin_bit_cast(_Float16, bits); }
DEV u16 to_half(float value) { return __builtin_bit_cast(u16, (_Float16)value); }
DEV int dot4(u32 a, u32 b, int sum) { return __builtin_amdgcn_sudot4(true, a, true, b, sum, false); }
DEV u32 shuffle(u32 value, int lane) { return __builtin_amdgcn_ds_bpermute(lane << 2, value); }
DEV u32 shuffle_xor(u32 value, int mask) { return shuffle(value, __builtin_amdgcn_mbcnt_lo(~0u, 0) ^ mask); }
DEV u32 ballot(bool vote) { return __builtin_amdgcn_ballot_w32(vote); }
DEV u32 permute_bytes(u32 low, u32 high, u32 nibbles) {
  u32 spread = (nibbles | nibbles << 8) & 0x00ff00ff;
  return __builtin_amdgcn_perm(high, low, (spread | spread << 4) & 0x07070707);
}
DEV int count_bits(u32 bits) { return __builtin_popcount(bits); }
DEV int leading_zeros(u32 bits) { return bits ? __builtin_clz(bits) : 32; }
DEV float larger(float a, float b) { return __builtin_fmaxf(a, b); }
DEV float smaller(float a, float b) { return __builtin_fminf(a, b); }
DEV float magnitude(float x) { return __builtin_fabsf(x); }
DEV float nearest_even(float x) { return __builtin_rintf(x); }
DEV float power_of_two(float x) { return __builtin_amdgcn_exp2f(x); }
DEV float log_two(float x) { return __builtin_amdgcn_logf(x); }
DEV float reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
DEV float inverse_sqrt(float x) { return __builtin_amdgcn_rsqf(x); }
DEV u32 shared_add(u32* at, u32 n) { return __scoped_atomic_fetch_add(at, n, __ATOMIC_RELAXED, __MEMORY_SCOPE_WRKGRP); }
DEV void shared_add(u64* at, u64 n) { __scoped_atomic_fetch_add(at, n, __ATOMIC_RELAXED, __MEMORY_SCOPE_WRKGRP); }

// LLVM before 2026 may sink a permlane or a WMMA into the branch that uses its result, where lanes are off.
template <class T> DEV T pinned(T value) { asm volatile("" : "+v"(value)); return value; }

// shuffle_xor by a constant, which stays in the vector unit instead of crossing the LDS.
template <int MASK> DEV u32 exchange(u32 value) {
  static_assert(MASK >= 1 && MASK <= 16, "a mask within a row of 16 lanes, or the other row");
  if constexpr (MASK == 16)
    return pinned(__builtin_amdgcn_permlanex16(value, value, 0x76543210, 0xfedcba98, false, false));
  else
    return __builtin_amdgcn_update_dpp(0, (int)value, 0x160 | MASK, 0xf, 0xf, true);  // row_xmask
}

// Orders a wave's shared-memory writes before its other lanes' reads.
DEV void wave_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// LLVM 22 forgets the last iteration's LDS stores at a barrier that opens a loop, so each waits for itself.
DEV void barrier_after_stores() {
#if defined(__GFX12__)
  asm volatile("s_wait_dscnt 0" ::: "memory");
#else
  asm volatile("s_waitcnt lgkmcnt(0)" ::: "memory");
#endif
  __syncthreads();
}
#define __syncthreads() barrier_after_stores()

// Orders shared memory alone. Loads from global memory stay in flight, which __syncthreads() would await.
DEV void shared_barrier() {
#if defined(__GFX12__)
  asm volatile("s_wait_dscnt 0\ns_barrier_signal -1\ns_barrier_wait -1" ::: "memory");
#else
  asm volatile("s_waitcnt lgkmcnt(0)\ns_barrier" ::: "memory");
#endif
}

DEV void await_inputs() {}

#define BOUNDED_KERNEL(threads, resident) KERNEL(threads)

// RDNA has neither prefetches nor asynchronous copies. Loads complete in order, so registers can be
// filled well ahead of their use, and other waves fill the wait.
constexpr bool ASYNC_COPIES = false;
DEV void copy_async(void* shared, const void* global) { *(Words4*)shared = *(const Words4*)global; }
DEV void end_copy_group() {}
template <int PENDING> DEV void await_copies() {}
DEV void prefetch(const void*, int = 0) {}
DEV Words4 load_weights(const u8* at) { return *(const Words4*)at; }

DEV void store4(float* at, Floats4 values) { *(Floats4*)at = values; }
// Of what no kernel writes, at one address for the whole wave. It does not queue behind the vector loads.
DEV int load_uniform(const int* at) { return *(const __attribute__((address_space(4))) int*)(u64)at; }
// The compiler moves no matrix instruction and no load from global memory across this.
DEV void keep_load_order() { __builtin_amdgcn_sched_barrier(0x384); }
DEV int broadcast(int value, int lane) { return __builtin_amdgcn_readlane(value, lane); }
DEV int unhoisted(int value) {
  asm volatile("" : "+v"(value));
  return value;
}

// The empty asm keeps the conversion from merging with a multiply in some kernels and not in others.
DEV u16 rounded_half(float value) {
  asm("" : "+v"(value));
  return to_half(value);
}

DEV u32 in_register(u32 constant) { return constant; }

typedef _Float16 Halves2 __attribute__((ext_vector_type(2)));
DEV u32 add_halves(u32 a, u32 b) {
  return __builtin_bit_cast(u32, __builtin_bit_cast(Halves2, a) + __builtin_bit_cast(Halves2, b));
}
DEV u32 multiply_halves(u32 a, u32 b) {
  return __builtin_bit_cast(u32, __builtin_bit_cast(Halves2, a) * __builtin_bit_cast(Halves2, b));
}

DEV u32 fused_halves(u32 a, u32 b, u32 c) {
  const auto halves = [](u32 word) { return __builtin_bit_cast(Halves2, word); };
  return __builtin_bit_cast(u32, __builtin_elementwise_fma(halves(a), halves(b), halves(c)));
}
DEV u32 to_halves(float low, float high) { return rounded_half(low) | (u32)rounded_half(high) << 16; }

// One of a word's halves in both, which an instruction that takes it can do by itself.
DEV u32 twice(u32 word, int which) {
  const _Float16 half = __builtin_bit_cast(Halves2, word)[which];
  return __builtin_bit_cast(u32, Halves2{half, half});
}

DEV u32 masked_or(u32 word, u32 mask, u32 bits) { return (word & mask) | bits; }

// Where a word keeps the 4-bit index for byte `member` of `look_up(table, word, half)`.
// A table's sixteen signed bytes are negative in its even words, and in those alone. They come out plus 128.
DEV int index_shift(int half, int member) { return 8 * member + 4 * half; }
DEV u32 look_up(const Words4& table, u32 word, int half) {
  const u32 indices = word >> 4 * half, within = indices & 0x07070707;
  const u32 low = __builtin_amdgcn_perm(table.at[1] ^ 0x80808080, table.at[0] ^ 0x80808080, within);
  const u32 high = __builtin_amdgcn_perm(table.at[3] ^ 0x80808080, table.at[2] ^ 0x80808080, within);
  return __builtin_amdgcn_perm(high, low, (indices >> 1 & 0x04040404) | 0x03020100);
}

#else

DEV float as_float(u32 bits) { return __uint_as_float(bits); }
DEV u32 as_bits(float value) { return __float_as_uint(value); }
DEV float fused(float a, float b, float c) { return __fmaf_rn(a, b, c); }
DEV float from_half(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
DEV u16 to_half(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
DEV int dot4(u32 a, u32 b, int sum) { return __dp4a((int)a, (int)b, sum); }
DEV u32 shuffle(u32 value, int lane) { return __shfl_sync(~0u, value, lane); }
DEV u32 shuffle_xor(u32 value, int mask) { return __shfl_xor_sync(~0u, value, mask); }
DEV u32 ballot(bool vote) { return __ballot_sync(~0u, vote); }
DEV u32 permute_bytes(u32 low, u32 high, u32 nibbles) { return __byte_perm(low, high, nibbles); }
DEV int count_bits(u32 bits) { return __popc(bits); }
DEV int leading_zeros(u32 bits) { return __clz((int)bits); }
DEV float larger(float a, float b) { return fmaxf(a, b); }
DEV float smaller(float a, float b) { return fminf(a, b); }
DEV float magnitude(float x) { return fabsf(x); }
DEV float nearest_even(float x) { return rintf(x); }

#define APPROXIMATE(name, instruction)                          \
  DEV float name(float x) {                                     \
    asm(instruction ".approx.ftz.f32 %0, %0;" : "+f"(x));       \
    return x;                                                   \
  }
APPROXIMATE(power_of_two, "ex2")
APPROXIMATE(log_two, "lg2")
APPROXIMATE(reciprocal, "rcp")
APPROXIMATE(inverse_sqrt, "rsqrt")

DEV u32 shared_add(u32* at, u32 n) { return atomicAdd(at, n); }
DEV void shared_add(u64* at, u64 n) { atomicAdd(at, n); }
template <int MASK> DEV u32 exchange(u32 value) { return shuffle_xor(value, MASK); }
DEV void wave_barrier() { __syncwarp(); }
DEV void shared_barrier() { __syncthreads(); }

// A kernel may start before the one ahead of it has ended, so as to fetch its weights early. This
// waits for that end. Every thread that reaches it also lets the next kernel start. Only weights
// may be `__restrict__`: the compiler is free to move such loads above the wait.
DEV void start_next_kernel() { asm volatile("griddepcontrol.launch_dependents;"); }
DEV void await_inputs() {
  start_next_kernel();
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

#define BOUNDED_KERNEL(threads, resident) extern "C" __global__ __launch_bounds__(threads, resident) void

// Waiting for one load here waits for later ones too. So `copy_async` starts 16 bytes on their way to
// shared memory, and `await_copies` waits for all but this thread's last PENDING groups of copies.
constexpr bool ASYNC_COPIES = true;
DEV void copy_async(void* shared, const void* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((u32)__cvta_generic_to_shared(shared)),
               "l"(global)
               : "memory");
}
// For bytes that many workgroups want at once. Past the first-level cache, they would queue for one line.
DEV void copy_popular(void* shared, const void* global) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"((u32)__cvta_generic_to_shared(shared)),
               "l"(global)
               : "memory");
}
DEV void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> DEV void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Into the second-level cache: one line, or a run whose start and length are multiples of 16.
DEV void prefetch(const void* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }
DEV void prefetch(const void* at, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(at), "r"(bytes));
}

// Weights pass through once, so they leave the first-level cache to the activations.
DEV Words4 load_weights(const u8* at) {
  Words4 words;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "l"(at));
  return words;
}

// To global memory. Left to itself, the compiler often makes four stores of it.
DEV void store4(float* at, Floats4 x) {
  asm volatile("st.global.v4.f32 [%0], {%1, %2, %3, %4};"
               ::"l"(at), "f"(x.at[0]), "f"(x.at[1]), "f"(x.at[2]), "f"(x.at[3]) : "memory");
}
DEV int load_uniform(const int* at) { return *at; }
DEV void keep_load_order() {}
DEV int broadcast(int value, int lane) { return (int)shuffle((u32)value, lane); }
DEV int unhoisted(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// An instruction has room for one constant. This keeps another in a register, and not made anew for each use.
DEV u32 in_register(u32 constant) { return constant + (threadIdx.z); }

DEV u16 rounded_half(float value) { return to_half(value); }
DEV u32 add_halves(u32 a, u32 b) {
  asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
DEV u32 multiply_halves(u32 a, u32 b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

DEV u32 fused_halves(u32 a, u32 b, u32 c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}
DEV u32 to_halves(float low, float high) {
  u32 word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
DEV u32 twice(u32 word, int which) {
  if (which) asm("{.reg .f16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {high, high};}" : "+r"(word));
  else asm("{.reg .f16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {low, low};}" : "+r"(word));
  return word;
}

DEV u32 select_bytes(u32 low, u32 high, u32 nibbles) {
  u32 bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(nibbles));
  return bytes;
}

// (word & mask) | bits, of which the compiler would make two instructions in an address.
DEV u32 masked_or(u32 word, u32 mask, u32 bits) {
  asm("lop3.b32 %0, %0, %1, %2, %3;" : "+r"(word) : "r"(mask), "r"(bits), "n"(0xea));
  return word;
}

DEV int index_shift(int half, int member) { return 4 * member + 16 * half; }

// An index with its top bit set gives the sign of the byte that its other bits select. So each half of
// the table gives its entry or else a sign, and that is zero for all but the table's first word.
DEV u32 look_up(const Words4& table, u32 word, int half) {
  const u32 indices = word >> 16 * half;
  const u32 low = select_bytes(in_register(table.at[0]), table.at[1], indices);
  const u32 high = select_bytes(in_register(~table.at[2]), table.at[3], indices ^ 0x8888);
  u32 bytes;  // low ^ high ^ 0x80808080, which the compiler would make two instructions
  asm("lop3.b32 %0, %1, %2, %3, %4;" : "=r"(bytes) : "r"(low), "r"(high), "r"(0x80808080), "n"(0x96));
  return bytes;
}

#endif

DEV int wave_index() { return broadcast(threadIdx.x / WAVE, 0); }
DEV float shuffle(float value, int lane) { return as_float(shuffle(as_bits(value), lane)); }
DEV float shuffle_xor(float value, int mask) { return as_float(shuffle_xor(as_bits(value), mask)); }
DEV int shuffle(int value, int lane) { return (int)shuffle((u32)value, lane); }
DEV int shuffle_xor(int value, int mask) { return (int)shuffle_xor((u32)value, mask); }
template <int MASK> DEV float exchange(float value) { return as_float(exchange<MASK>(as_bits(value))); }
template <int MASK> DEV int exchange(int value) { return (int)exchange<MASK>((u32)value); }
template <int MASK> DEV u64 exchange(u64 value) {
  return (u64)exchange<MASK>((u32)(value >> 32)) << 32 | exchange<MASK>((u32)value);
}
