// The portability header: all that differs between AMD and NVIDIA, but for matrix tiles.
// A wave is 32 lanes on every target, and all of them take part in a shuffle.
// power_of_two, log_two, reciprocal and inverse_sqrt are single instructions, good to about 2 ulp,
// that treat denormals as zero. larger and smaller ignore a NaN.
#pragma once

typedef signed char i8;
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
#define DEV __device__ inline __attribute__((always_inline))
#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads) void
#define UNROLL _Pragma("unroll")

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

DEV void await_inputs() {}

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

// A kernel may start before the one ahead of it has ended, so as to fetch its weights early. This
// waits for that end. Every thread that reaches it also lets the next kernel start. Only weights
// may be `__restrict__`: the compiler is free to move such loads above the wait.
DEV void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

#endif

DEV float shuffle(float value, int lane) { return as_float(shuffle(as_bits(value), lane)); }
DEV float shuffle_xor(float value, int mask) { return as_float(shuffle_xor(as_bits(value), mask)); }
DEV int shuffle(int value, int lane) { return (int)shuffle((u32)value, lane); }
DEV int shuffle_xor(int value, int mask) { return (int)shuffle_xor((u32)value, mask); }
template <int MASK> DEV float exchange(float value) { return as_float(exchange<MASK>(as_bits(value))); }
template <int MASK> DEV int exchange(int value) { return (int)exchange<MASK>((u32)value); }
template <int MASK> DEV u64 exchange(u64 value) {
  return (u64)exchange<MASK>((u32)(value >> 32)) << 32 | exchange<MASK>((u32)value);
}
