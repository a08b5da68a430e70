// Kernels whose cost is known from elsewhere, or can be worked out by hand.
typedef int Int4 __attribute__((ext_vector_type(4)));
typedef int Int8 __attribute__((ext_vector_type(8)));
typedef float Float2 __attribute__((ext_vector_type(2)));
#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads) void
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("nounroll")
#define WMMA(a, b, c) __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, a, true, b, c, false)
#define KEEP(value) asm volatile("" : "+v"(value))

// Waits for LDS alone, where __syncthreads waits for vector loads too.
__device__ inline void lds_barrier() { asm volatile("s_waitcnt lgkmcnt(0)\n\ts_barrier" ::: "memory"); }

KERNEL(128) matrix_only(int steps) {
  Int4 codes = threadIdx.x;
  Int8 sums[4] = {};
  NO_UNROLL for (int step = 0; step < steps; step++)
    UNROLL for (int i = 0; i < 4; i++) {
      sums[i] = WMMA(codes, codes, sums[i]);
      KEEP(sums[i]);
    }
}

// Each wave reads 512 bytes at a time, `steps` times; `wave_stride` and `step_stride` are in bytes.
KERNEL(256) strided_read(const char* data, int wave_stride, int step_stride, int steps) {
  const char* own = data + (blockIdx.x * 8ull + threadIdx.x / 32) * wave_stride + threadIdx.x % 32 * 16;
  NO_UNROLL for (int step = 0; step < steps; step++) {
    Int4 words = *(const Int4*)(own + (unsigned long long)step * step_stride);
    KEEP(words);
  }
}

// The grid sweeps over `bytes`, a power of two, again and again. A workgroup reads 64 KiB.
KERNEL(256) sweep(const char* data, int bytes) {
  UNROLL for (int i = 0; i < 16; i++) {
    Int4 words = *(const Int4*)(data + ((blockIdx.x * 65536u + i * 4096 + threadIdx.x * 16) & (bytes - 1)));
    KEEP(words);
  }
}

KERNEL(32) lds_read(int word_stride, int steps) {
  extern __shared__ int words[];
  NO_UNROLL for (int step = 0; step < steps; step++) {
    int word = words[threadIdx.x * word_stride + step];
    KEEP(word);
  }
}

// The shape of Gufo's Q8_0 product: 128 x 128 a workgroup and 32 x 64 a wave, with scales for each 32 values.
// A stage is 64 columns: for each of 128 tokens and then 128 rows, 64 codes and two scales, in 80 bytes.
// With PREFETCH, the next stage is loaded while this one is multiplied.
template <bool PREFETCH>
__device__ inline void tiled_product(const Int4* weights, const Int4* tokens, float* out, int stages) {
  constexpr int SIDE = 128, PARTS = 5;
  __shared__ Int4 codes[4][2 * SIDE];
  __shared__ float scales[2][2 * SIDE];
  const int thread = threadIdx.x, lane = thread % 32, wave = thread / 32;
  const int first_token = wave % 2 * 64, first_row = SIDE + wave / 2 * 32;
  const Int4* source = thread < SIDE ? tokens + blockIdx.x * stages * PARTS * SIDE + thread
                                     : weights + blockIdx.y * stages * PARTS * SIDE + thread - SIDE;
  Int4 next[4];
  Float2 next_scales;
  const auto request = [&](int stage) {
    UNROLL for (int part = 0; part < 4; part++) next[part] = source[(stage * PARTS + part) * SIDE];
    next_scales = *(const Float2*)&source[(stage * PARTS + 4) * SIDE];
  };
  float sums[4][2][8] = {};
  if (PREFETCH) request(0);
  NO_UNROLL for (int stage = 0; stage < stages; stage++) {
    lds_barrier();
    if (!PREFETCH) request(stage);
    UNROLL for (int part = 0; part < 4; part++) codes[part][thread] = next[part];
    UNROLL for (int block = 0; block < 2; block++) scales[block][thread] = next_scales[block];
    if (PREFETCH) request(stage + (stage + 1 < stages));
    lds_barrier();
    UNROLL for (int block = 0; block < 2; block++) {
      Int4 rows[2][2];
      float row_scales[2];
      UNROLL for (int band = 0; band < 2; band++) {
        const int row = first_row + 16 * band + lane % 16;
        UNROLL for (int half = 0; half < 2; half++) rows[band][half] = codes[2 * block + half][row];
        row_scales[band] = scales[block][row];
      }
      UNROLL for (int tile = 0; tile < 4; tile++) {
        const int token = first_token + 16 * tile;
        const Int4 low = codes[2 * block][token + lane % 16], high = codes[2 * block + 1][token + lane % 16];
        const float* token_scales = &scales[block][token + lane / 16 * 8];
        UNROLL for (int band = 0; band < 2; band++) {
          const Int8 dots = WMMA(high, rows[band][1], WMMA(low, rows[band][0], Int8(0)));
          UNROLL for (int i = 0; i < 8; i++) {
            float& sum = sums[tile][band][i];
            sum = __builtin_fmaf(dots[i] * row_scales[band], token_scales[i], sum);
          }
          UNROLL for (int i = 0; i < 8; i++) KEEP(sums[tile][band][i]);
        }
        __builtin_amdgcn_sched_barrier(0);
      }
    }
  }
  float* own = out + (blockIdx.y * gridDim.x + blockIdx.x) * SIDE * SIDE + thread;
  UNROLL for (int i = 0; i < 64; i++) own[256 * i] = sums[i / 16][i / 8 % 2][i % 8];
}

KERNEL(256) prefetching_product(const Int4* weights, const Int4* tokens, float* out, int stages) {
  tiled_product<true>(weights, tokens, out, stages);
}

KERNEL(256) waiting_product(const Int4* weights, const Int4* tokens, float* out, int stages) {
  tiled_product<false>(weights, tokens, out, stages);
}
