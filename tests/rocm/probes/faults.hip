// Small kernels, each wrong in one way that only the executor's checks can show.
#define KERNEL extern "C" __global__ void

KERNEL read_lds_early(int* out) {
  __shared__ int values[64];
  values[threadIdx.x] = threadIdx.x;
  out[threadIdx.x] = values[threadIdx.x % 32];
}

KERNEL reuse_lds_early(int* out) {
  __shared__ int values[64];
  values[threadIdx.x] = out[threadIdx.x];
  __syncthreads();
  int other = values[threadIdx.x ^ 32];
  values[threadIdx.x] = other + 1;
  __syncthreads();
  out[threadIdx.x] = values[63 - threadIdx.x];
}

KERNEL barrier_without_wait(int* out) {
  __shared__ int values[64];
  values[threadIdx.x] = threadIdx.x;
  asm volatile("s_barrier" ::: "memory");
  out[threadIdx.x] = values[63 - threadIdx.x];
}

KERNEL split_barrier(int* out) {
  if (threadIdx.x < 32) asm volatile("s_barrier");
  else asm volatile("s_nop 0\n s_barrier");
}

KERNEL overrun_lds(int* out) {
  extern __shared__ int dynamic[];
  out[threadIdx.x] = dynamic[threadIdx.x];
}

KERNEL overrun_by_one(int* out) { out[threadIdx.x + 1] = 1; }

KERNEL share_an_output(int* out) {
  if (threadIdx.x == 0) *out = blockIdx.x + 1;
}

// The last workgroup to arrive adds up the others' results, with no fence.
KERNEL merge_in_place(int* out) {
  if (threadIdx.x) return;
  out[2 + blockIdx.x] = 5;
  if (__scoped_atomic_fetch_add(out, 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE) == 1) out[1] = out[2] + out[3];
}

typedef _Float16 Halves __attribute__((ext_vector_type(16)));
typedef float Sums __attribute__((ext_vector_type(8)));

KERNEL unrepeated_wmma(int* out) {
  Halves operand = (_Float16)threadIdx.x;
  out[threadIdx.x] = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(operand, operand, Sums{})[0];
}

KERNEL diverged_permlane(int* out) {
  if (threadIdx.x < 16) out[threadIdx.x] = __builtin_amdgcn_permlanex16(0, threadIdx.x, 0, 0, false, false);
}
