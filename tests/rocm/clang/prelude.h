// The little of HIP that the kernels take for granted, for a clang with no ROCm headers or libraries.
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(threads, ...) \
  __attribute__((amdgpu_flat_work_group_size(1, threads) __VA_OPT__(, amdgpu_waves_per_eu(__VA_ARGS__))))

// Later compilers drop this builtin, and clang 22 still has it.
#pragma clang poison __hip_atomic_fetch_add

struct Dimensions { unsigned x, y, z; };
#define ALONG_AXES(name) \
  (Dimensions{__builtin_amdgcn_##name##_x(), __builtin_amdgcn_##name##_y(), __builtin_amdgcn_##name##_z()})
#define threadIdx ALONG_AXES(workitem_id)
#define blockIdx ALONG_AXES(workgroup_id)
#define blockDim ALONG_AXES(workgroup_size)
#define gridDim (*(const Dimensions __attribute__((address_space(4)))*)__builtin_amdgcn_implicitarg_ptr())

__device__ inline __attribute__((always_inline, convergent)) void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
