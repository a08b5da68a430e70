// Activations as quantised weights meet them: f16, times a power of two for each row. The kernel that
// makes a value also stores it here, so decoding spends no launch on that. operand.py is the host's side.
//
// That kernel sees just a group of 32 columns. So a group that f16 cannot hold is shifted by itself, and
// its `size` byte says how far. The reader takes the row's largest shift, and brings all groups to that.
// Nearly always every shift is zero, and the values are used as they are.
//
// A norm is applied in two steps. Its weights go in before rounding. Its divisor, which needs the
// whole row, is applied to the products, from the squares stored here.
#pragma once
#include "declared.h"
#include "numeric.h"

constexpr int GROUP_BYTES = 64, BLOCK_GROUPS = BLOCK / 32;
static_assert(BLOCK_GROUPS * GROUP_BYTES == OPERAND_BLOCK_BYTES, "operand.py reserves this much");

// Any other size is the biased exponent of a group's largest value, which is under 2^-12, or 2^15 or more.
enum : u32 { ALL_ZERO = 0, ORDINARY = 1 };

DEV u32 size_of(u32 top_bits) {
  const u32 exponent = top_bits >> 23;
  if (exponent - (127 - 12) < 12 + 15 || exponent == 255) return ORDINARY;
  return top_bits ? larger(exponent, 2u) : ALL_ZERO;
}

// A group is stored divided by 2^shift: a small one then reaches 1, and a large one 2^14.
DEV int shift_of(u32 size) { return size <= ORDINARY ? 0 : (int)size - (size < 127 ? 127 : 127 + 14); }
DEV float two_to(int power) { return as_float((u32)(127 + power) << 23); }

// Where a group keeps the four values of its member'th lane: in the order that the matrix instructions take.
DEV int member_offset(int member) {
#if defined(__AMDGCN__)
  return 8 * member;
#else
  return member % 4 * 16 + member / 4 * 8;
#endif
}

DEV u8* values_of(const Operand& operand, int row) {
  return operand.blocks + (u64)row * (operand.block_count * OPERAND_BLOCK_BYTES);
}
DEV u8* sizes_of(const Operand& operand, int row) { return operand.sizes + (u32)(row * operand.size_stride); }

// Stores columns `column` to `column + 3` of a row. Each eight lanes hold one group of 32 in order.
// The whole wave must call it; groups that are not `wanted` store nothing.
DEV void store_operand(const Operand& operand, int row, int column, Floats4 values, bool wanted = true) {
  float squares = 0;
  if (operand.gain) {
    const Floats4 gain = *(const Floats4*)(operand.gain + (wanted ? column : 0));
    UNROLL for (int i = 0; i < 4; i++) {
      squares = fused(values.at[i], values.at[i], squares);
      values.at[i] *= gain.at[i];
    }
    squares = wave_sum<8>(squares);
  }
  u32 top_bits = 0;  // compared as integers, so that a NaN wins
  UNROLL for (int i = 0; i < 4; i++) top_bits = larger(top_bits, as_bits(values.at[i]) & 0x7fffffff);
  const u32 size = size_of(wave_max<8>(top_bits));
  if (!wanted) return;

  const float factor = two_to(-shift_of(size));
  const u32 member = (u32)column / 4 % 8, group = (u32)column / 32, groups = operand.block_count * BLOCK_GROUPS;
  Words2* place = (Words2*)(values_of(operand, row) + (group * GROUP_BYTES + member_offset(member)));
  *place = {{to_halves(values.at[0] * factor, values.at[2] * factor),
             to_halves(values.at[1] * factor, values.at[3] * factor)}};
  u8* sizes = sizes_of(operand, row);
  if (member == 0) sizes[group] = size;
  if (member == 0 && operand.gain) operand.squares[row * groups + group] = squares;

  if (group + 1 != (u32)operand.columns / 32) return;
  NO_UNROLL for (u32 blank = group + 1; blank < operand.size_stride; blank++) {  // the rest of the row
    if (blank < groups) place[(blank - group) * (GROUP_BYTES / 8)] = {};
    if (member == 0) sizes[blank] = ALL_ZERO;
    if (member == 0 && blank < groups && operand.gain) operand.squares[row * groups + blank] = 0;
  }
}

struct RowShift {
  int shift;
  bool uneven;  // whether any group in the whole wave's rows has a shift

  // What brings a group of this size to the row's shift, in both halves.
  DEV u32 leveller(u32 size) const {
    const float factor = two_to(larger(smaller(shift_of(size) - shift, 0), -30));
    return to_halves(factor, factor);
  }
};

// The whole wave calls this, and each LANES neighbours name one row.
template <int LANES> DEV RowShift row_shift(const Operand& operand, int row, u32 lane) {
  constexpr int IN_FLIGHT = LANES == WAVE ? 2 : 5;
  const u8* sizes = sizes_of(operand, row);
  u32 seen = 0;
  NO_UNROLL for (int first = lane % LANES * 16; first < operand.size_stride; first += IN_FLIGHT * LANES * 16) {
    Words4 runs[IN_FLIGHT] = {};
    UNROLL for (int i = 0; i < IN_FLIGHT; i++)
      if (first + i * LANES * 16 < operand.size_stride) runs[i] = *(const Words4*)(sizes + first + i * LANES * 16);
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) seen |= runs[i].at[0] | runs[i].at[1] | runs[i].at[2] | runs[i].at[3];
  }
  if (!ballot(seen & ~(ORDINARY * 0x01010101))) return {0, false};

  int shift = -125;
  NO_UNROLL for (int first = lane % LANES * 4; first < operand.size_stride; first += LANES * 4) {
    const u32 four = *(const u32*)(sizes + first);
    UNROLL for (int i = 0; i < 4; i++)
      if (const u32 size = four >> 8 * i & 255) shift = larger(shift, shift_of(size));
  }
  return {wave_max<LANES>(shift), true};
}

constexpr int NORM_LANES = 8;

// The second step of a row's norm, or 1 without one. Each NORM_LANES neighbours name one row.
DEV float norm_scale(const Operand& operand, int row, float eps, u32 lane) {
  if (!operand.gain) return 1;
  const int count = operand.block_count * BLOCK_GROUPS / 4;
  const Floats4* squares = (const Floats4*)operand.squares + row * count;
  float sum = 0;
  NO_UNROLL for (int start = lane % NORM_LANES; start < count; start += 5 * NORM_LANES) {
    Floats4 runs[5];  // all in flight together, which covers 5,120 columns
    UNROLL for (int i = 0; i < 5; i++) runs[i] = squares[smaller(start + i * NORM_LANES, count - 1)];
    UNROLL for (int i = 0; i < 5; i++)
      if (start + i * NORM_LANES < count) sum += (runs[i].at[0] + runs[i].at[1]) + (runs[i].at[2] + runs[i].at[3]);
  }
  return rms_scale(wave_sum<NORM_LANES>(sum), operand.columns, eps);
}
