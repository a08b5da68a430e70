// Right on the hardware, but no test here could tell if a fence were lost.
extern "C" __global__ void merge_in_place(int* out) {
  if (threadIdx.x) return;
  out[2 + blockIdx.x] = 5;
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
  if (__scoped_atomic_fetch_add(out, 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE) != 1) return;
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
  out[1] = out[2] + out[3];
}
