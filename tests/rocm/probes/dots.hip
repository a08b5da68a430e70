// D = A B + C on tiles of 16 x 16, a workgroup each. A is [row][depth], and B [column][depth].
#define KERNEL extern "C" __global__ void

#if defined(__GFX12__)
constexpr int HELD = 8;
#define WMMA(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32_gfx12
__device__ int depth_of(int lane, int i) { return i / 4 * 8 + lane / 16 * 4 + i % 4; }
__device__ int row_of(int lane, int i) { return i + lane / 16 * 8; }
#else
constexpr int HELD = 16;
#define WMMA(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32
__device__ int depth_of(int, int i) { return i; }
__device__ int row_of(int lane, int i) { return 2 * i + lane / 16; }
#endif

typedef short Bits __attribute__((ext_vector_type(HELD)));
typedef _Float16 Halves __attribute__((ext_vector_type(HELD)));
typedef _Float16 Pair __attribute__((ext_vector_type(2)));
typedef float Sums __attribute__((ext_vector_type(8)));

#define TILE_KERNEL(type, Operand)                                                               \
  KERNEL wmma_##type(float* c, const short* a, const short* b) {                                 \
    const int lane = threadIdx.x, first = blockIdx.x * 256;                                      \
    Bits left, right;                                                                            \
    Sums sums;                                                                                   \
    for (int i = 0; i < HELD; i++) {                                                             \
      const int at = first + lane % 16 * 16 + depth_of(lane, i);                                 \
      left[i] = a[at], right[i] = b[at];                                                         \
    }                                                                                            \
    for (int i = 0; i < 8; i++) sums[i] = c[first + row_of(lane, i) * 16 + lane % 16];           \
    sums = WMMA(type)(__builtin_bit_cast(Operand, left), __builtin_bit_cast(Operand, right), sums); \
    for (int i = 0; i < 8; i++) c[first + row_of(lane, i) * 16 + lane % 16] = sums[i];           \
  }
TILE_KERNEL(f16, Halves)
TILE_KERNEL(bf16, Bits)

// The same with a chain of dot instructions, two depths each.
KERNEL dot2_f16(float* c, const Pair* a, const Pair* b) {
  for (int at = threadIdx.x; at < 256; at += 32) {
    float& sum = c[blockIdx.x * 256 + at];
    for (int i = 0; i < 8; i++)
      sum = __builtin_amdgcn_fdot2(a[blockIdx.x * 128 + at / 16 * 8 + i], b[blockIdx.x * 128 + at % 16 * 8 + i], sum, false);
  }
}
