// The instructions that a warp executes as one.
#include <immintrin.h>

#include <bit>

#include "order.h"

namespace {

using Lanes = LaneRegisters* const (&)[WARP];

// mma.sync.m16n8kK, where a register holds PACKED elements. Lane 4g + t has:
//
//   a[i]   row g + 8 (i % 2)    depths from (4 (i / 2) + t) PACKED
//   b[i]   column g             depths from (4 i + t) PACKED
//   c[i]   row g + 8 (i / 2)    column 2 t + i % 2
//
// The ISA leaves the rounding of float sums open. Here they are doubles, rounded once.
template <class Result, class Wide, int K, int PACKED> void multiply(Lanes lanes, auto element) {
  Wide a[16][K], b[K][8];
  for (unsigned lane = 0; lane < WARP; lane++)
    for (int i = 0; i < K / (4 * PACKED); i++)
      for (int e = 0; e < PACKED; e++) {
        const int g = lane / 4, depth = (4 * i + lane % 4) * PACKED + e, shift = 32 / PACKED * e;
        a[g][depth] = element(lanes[lane]->a[2 * i] >> shift);
        a[g + 8][depth] = element(lanes[lane]->a[2 * i + 1] >> shift);
        b[depth][g] = element(lanes[lane]->b[i] >> shift);
      }
  typedef Wide Row __attribute__((vector_size(8 * sizeof(Wide)), aligned(1), may_alias));
  for (int row = 0; row < 16; row++) {
    Row dots = a[row][0] * *(Row*)b[0];
    for (int depth = 1; depth < K; depth++) dots += a[row][depth] * *(Row*)b[depth];
    for (int column = 0; column < 8; column++) {
      unsigned& sum = lanes[row % 8 * 4 + column / 2]->c[row / 8 * 2 + column % 2];
      sum = std::bit_cast<unsigned>(Result(std::bit_cast<Result>(sum) + dots[column]));
    }
  }
}

}

void execute(Collective instruction, Lanes lanes) {
  const auto s8 = [](unsigned bits) { return (signed char)bits; };
  const auto f16 = [](unsigned bits) { return _cvtsh_ss(bits); };
  const auto bf16 = [](unsigned bits) { return std::bit_cast<float>(bits << 16); };
  const auto tf32 = [](unsigned bits) { return std::bit_cast<float>(bits & 0xffffe000); };
  switch (instruction) {
    case Collective::SHUFFLE:
      for (LaneRegisters* lane : lanes) lane->c[0] = lanes[lane->b[0] % WARP]->a[0];
      return;
    case Collective::BALLOT: {
      unsigned votes = 0;
      for (unsigned lane = 0; lane < WARP; lane++) votes |= lanes[lane]->a[0] << lane;
      for (LaneRegisters* lane : lanes) lane->c[0] = votes;
      return;
    }
    case Collective::MAXIMUM: {
      unsigned top = 0;
      for (LaneRegisters* lane : lanes) top = lane->a[0] > top ? lane->a[0] : top;
      for (LaneRegisters* lane : lanes) lane->c[0] = top;
      return;
    }
    case Collective::SYNC_WARP: return order::pass_warp_barrier(order::own_warp());
    case Collective::CONVERGE: return;
    case Collective::MMA_F16: return multiply<float, double, 16, 2>(lanes, f16);
    case Collective::MMA_BF16: return multiply<float, double, 16, 2>(lanes, bf16);
    case Collective::MMA_TF32: return multiply<float, double, 8, 1>(lanes, tf32);
    case Collective::MMA_S8_K16: return multiply<int, int, 16, 4>(lanes, s8);
    case Collective::MMA_S8_K32: return multiply<int, int, 32, 4>(lanes, s8);
  }
}
