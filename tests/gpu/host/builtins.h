// CUDA's keywords and intrinsics for a host compiler. Standard headers would triple each build's time.
#pragma once
#include "machine.h"

#define __CUDA_ARCH__ 900
#define __device__
#define __global__ inline  // so the entry points that are not wanted are not built
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static  // a kernel has no other variables, so its .bss is its shared memory
#define UNWATCHED inline __attribute__((no_sanitize("thread", "undefined")))

extern "C" __attribute__((visibility("default"))) const Index threadIdx, blockIdx, blockDim, gridDim;

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __fmaf_rn(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float fabsf(float x) { return __builtin_fabsf(x); }
inline float rintf(float x) { return __builtin_rintf(x); }
// Unlike the host's, these put -0 below +0.
inline float fmaxf(float a, float b) { return a > b || b != b || (a == b && __builtin_signbit(b)) ? a : b; }
inline float fminf(float a, float b) { return -fmaxf(-a, -b); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }

UNWATCHED int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (signed char)(a >> shift) * (signed char)(b >> shift);
  return sum;
}

// prmt.b32. A selector's top bit asks for the byte's sign in all eight bits.
UNWATCHED unsigned permuted(unsigned low, unsigned high, unsigned selectors) {
  unsigned result = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    const signed char byte = ((unsigned long)high << 32 | low) >> 8 * (selectors & 7);
    result |= (unsigned)(unsigned char)(selectors & 8 ? byte >> 7 : byte) << 8 * i;
  }
  return result;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  return permuted(low, high, selectors & 0x7777);
}

template <class T> UNWATCHED T atomicAdd(T* at, T term) {
  machine::check_atomic(at, sizeof(T));
  return (*at += term) - term;
}

UNWATCHED unsigned with_whole_warp(Collective instruction, unsigned mask, unsigned value, unsigned lane) {
  if (mask != ~0u) machine::fault("only whole warps are modelled, not the mask %#x", mask);
  LaneRegisters registers = {{value}, {lane}};
  machine::join_warp(instruction, registers);
  return registers.c[0];
}
inline unsigned __shfl_sync(unsigned mask, unsigned value, int lane) {
  return with_whole_warp(Collective::SHUFFLE, mask, value, lane);
}
inline unsigned __shfl_xor_sync(unsigned mask, unsigned value, int flipped) {
  return __shfl_sync(mask, value, threadIdx.x ^ flipped);
}
inline unsigned __ballot_sync(unsigned mask, bool vote) {
  return with_whole_warp(Collective::BALLOT, mask, vote, 0);
}
inline unsigned __reduce_max_sync(unsigned mask, unsigned value) {
  return with_whole_warp(Collective::MAXIMUM, mask, value, 0);
}
inline void __syncwarp() { with_whole_warp(Collective::SYNC_WARP, ~0u, 0, 0); }
inline void __syncthreads() { machine::sync_threads(); }
inline unsigned __cvta_generic_to_shared(const void* at) { return machine::shared_address(at); }

// Parameters lie at their natural alignments.
struct ParameterReader {
  const char* first;
  unsigned long used = 0;

  template <class T> constexpr unsigned long place() {
    used = (used + alignof(T) - 1) / alignof(T) * alignof(T) + sizeof(T);
    return used - sizeof(T);
  }
  template <class T> const T& next() { return *(const T*)(first + place<T>()); }
};

template <class... Parameters> constexpr unsigned long parameter_bytes(void (*)(Parameters...)) {
  ParameterReader reader = {};
  (reader.place<Parameters>(), ...);
  return reader.used;
}

template <auto KERNEL, class... Parameters> void call_with(const char* arguments, void (*)(Parameters...)) {
  struct InOrder {  // braces, unlike parentheses, are evaluated from left to right
    InOrder(const Parameters&... values) { KERNEL(values...); }
  };
  ParameterReader reader = {arguments};
  InOrder{reader.next<Parameters>()...};
}

extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];

#define EXPORT_KERNEL(entry, dynamic_alignment, resident)                                         \
  extern "C" __attribute__((visibility("default"))) constexpr KernelImage image = {               \
      [](const char* arguments) { call_with<entry>(arguments, entry); }, parameter_bytes(entry),  \
      __ehdr_start, __bss_start, _end, dynamic_alignment, resident};
