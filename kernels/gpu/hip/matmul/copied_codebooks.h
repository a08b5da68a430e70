// A look-up in global memory would wait for the weights that were asked for before it.
#pragma once
#include "port.h"

// A workgroup's threads copy CODEBOOK_WORDS from CODEBOOK_START on. Gives what to index as the whole array.
DEV const u32* share_codebooks(Words4* shared, const u32* codebooks, int threads) {
  if (!CODEBOOK_WORDS) return codebooks;
  const Words4* first = (const Words4*)(codebooks + CODEBOOK_START);
  _Pragma("unroll 4") for (int i = threadIdx.x; i < CODEBOOK_WORDS / 4; i += threads) shared[i] = first[i];
  shared_barrier();
  return (const u32*)shared - CODEBOOK_START;
}
