// The second half of ChooseBlocks: an exact top-k of a row's scores, by one workgroup.
//
// Scores are never negative, so their bits order them. The lowest that is chosen is found a byte at a
// time, by counting. Waves then take consecutive runs of blocks, and a block's place in the list is the
// number that are chosen before it. Atomics only count, so their order cannot show.
// Macros: BLOCK_THREADS.
#include "mixers/common.h"

constexpr int WAVES = BLOCK_THREADS / WAVE;
constexpr int DIGITS = 256, LANE_DIGITS = DIGITS / WAVE;
static_assert(BLOCK_THREADS >= DIGITS, "a thread clears each count");

// Of the scores whose known bits equal `lowest`'s, the first `ties` are chosen.
struct Threshold { u32 lowest; int ties; };

DEV Threshold find_threshold(const u32* scores, int blocks, int wanted, int lane) {
  __shared__ u32 counts[DIGITS];
  __shared__ Threshold found;
  Threshold threshold = {0, wanted};
  u32 known = 0;
  NO_UNROLL for (int shift = 24; shift >= 0; known |= 255u << shift, shift -= 8) {
    if (threadIdx.x < DIGITS) counts[threadIdx.x] = 0;
    __syncthreads();
    _Pragma("unroll 4") for (int i = threadIdx.x; i < blocks; i += BLOCK_THREADS) {
      const u32 score = scores[i];
      if ((score & known) == threshold.lowest) shared_add(&counts[score >> shift & 255], 1u);
    }
    __syncthreads();
    if (wave_index() == 0) {  // its lanes take the digits from the highest down
      const int top = DIGITS - 1 - lane * LANE_DIGITS;
      int own[LANE_DIGITS], sum = 0, carried = 0;
      UNROLL for (int i = 0; i < LANE_DIGITS; i++) sum += own[i] = counts[top - i];
      int left = threshold.ties - (running_sum(sum, carried, lane) - sum);
      UNROLL for (int i = 0; i < LANE_DIGITS; i++) {
        if (left > 0 && left <= own[i]) found = {threshold.lowest | (u32)(top - i) << shift, left};
        left -= own[i];
      }
    }
    __syncthreads();
    threshold = found;
  }
  return threshold;
}

// Grid: (1, rows).
KERNEL(BLOCK_THREADS) select_blocks(const ChooseArguments op) {
  __shared__ int higher_in[WAVES], tied_in[WAVES];
  const int row = op.first_row + blockIdx.y, wave = wave_index(), lane = threadIdx.x % WAVE;
  if (row >= op.table.counts->rows) return leave_idle();
  const int blocks = (op.table.rows[row].position + 1) / KEY_BLOCK;
  int* chosen = (int*)op.chosen[row];
  await_inputs();
  if (blocks <= op.chosen.width) {
    for (int i = threadIdx.x; i < op.chosen.width; i += BLOCK_THREADS) chosen[i] = i < blocks ? i : 0;
    return;
  }
  const u32* scores = (const u32*)op.scores + (i64)blockIdx.y * op.most_blocks;
  const Threshold threshold = find_threshold(scores, blocks, op.chosen.width, lane);

  const int span = divide_up(blocks, BLOCK_THREADS) * WAVE, start = wave * span;
  const int end = smaller(start + span, blocks);
  int higher = 0, tied = 0;
  _Pragma("unroll 4") for (int i = start + lane; i < end; i += WAVE) {
    higher += scores[i] > threshold.lowest;
    tied += scores[i] == threshold.lowest;
  }
  higher = wave_sum(higher), tied = wave_sum(tied);
  if (lane == 0) higher_in[wave] = higher, tied_in[wave] = tied;
  __syncthreads();
  higher = wave_sum(lane < wave ? higher_in[lane] : 0), tied = wave_sum(lane < wave ? tied_in[lane] : 0);

  const u32 earlier_lanes = (1u << lane) - 1;
  NO_UNROLL for (int first = start; first < end; first += WAVE) {
    const int block = first + lane;
    const u32 score = scores[smaller(block, end - 1)];
    const bool is_higher = block < end && score > threshold.lowest;
    const bool is_tied = block < end && score == threshold.lowest;
    const u32 higher_lanes = ballot(is_higher), tied_lanes = ballot(is_tied);
    const int ties_before = tied + count_bits(tied_lanes & earlier_lanes);
    if (is_higher || (is_tied && ties_before < threshold.ties))
      chosen[higher + count_bits(higher_lanes & earlier_lanes) + smaller(ties_before, threshold.ties)] = block;
    higher += count_bits(higher_lanes), tied += count_bits(tied_lanes);
  }
}
