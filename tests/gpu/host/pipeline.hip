// For the model's own tests: a warp feeds a warpgroup through one stage of shared memory, three times over.
// `tiles` are 16 rows of 64 halves, already swizzled. Each thread stores 8 sums by wgmma and 8 by mma.sync.
typedef unsigned u32;

__device__ void await(u32 barrier, u32 parity) {
  asm volatile("{.reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;}"
               ::"r"(barrier), "r"(parity) : "memory");
}

__device__ void feed(const u32* tiles, u32 stage, u32 full, u32 empty, u32 lane) {
  for (u32 turn = 0; turn < 3; turn++) {
    await(empty, ~turn & 1);
#if BULK
    if (lane) continue;
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 2048;" ::"r"(full) : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 2048, [%2];"
                 ::"r"(stage), "l"(tiles + 512 * turn), "r"(full) : "memory");
#else
    for (u32 piece = lane; piece < 128; piece += 32)
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                   ::"r"(stage + 16 * piece), "l"(tiles + 512 * turn + 4 * piece));
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(full) : "memory");
#endif
  }
}

extern "C" __global__ void pipeline(const u32* tiles, const u32* weights, float* out) {
  extern __shared__ __align__(1024) u32 shared[];
  const u32 stage = __cvta_generic_to_shared(shared), full = stage + 2048, empty = full + 8;
  const u32 thread = threadIdx.x, lane = thread % 32;
  if (thread == 0) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(full), "r"(BULK ? 1 : 32) : "memory");
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 128;" ::"r"(empty) : "memory");
  }
  __syncthreads();
  if (thread >= 128) return feed(tiles, stage, full, empty, lane);

  float d[8] = {}, e[8] = {};
  for (u32 turn = 0; turn < 3; turn++) {
    await(full, turn & 1);
    if (!BULK) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    for (u32 step = 0; step < 4; step++) {
      const u32* const a = weights + ((4 * turn + step) * 128 + thread) * 4;
      const unsigned long b = 1ul << 62 | 64ul << 32 | (stage + 32 * step) >> 4;
      asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7}, "
                   "{%8,%9,%10,%11}, %12, 1, 1, 1, 0;"
                   : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
                   : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
      for (u32 half = 0; half < 2; half++) {
        const u32 *const row = shared + (8 * half + lane / 4) * 32 + lane % 4, piece = 2 * step ^ lane / 4;
        float* const c = e + 4 * half;
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(row[4 * piece]), "r"(row[4 * (piece ^ 1)]));
      }
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(empty) : "memory");
  }
  asm volatile("bar.sync 1, 128;" ::: "memory");
  for (u32 i = 0; i < 8; i++) shared[thread] = i, out[16 * thread + i] = d[i], out[16 * thread + 8 + i] = e[i];
}
