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
  const u32 exponent = top_bits >> 23, unusual = top_bits ? larger(exponent, 2u) : ALL_ZERO;
  return (exponent - (127 - 12) < 12 + 15) | (exponent == 255) ? ORDINARY : unusual;
}

// A group is stored divided by 2^shift: a small one then reaches 1, and a large one 2^14.
DEV int shift_of(u32 size) { return size <= ORDINARY ? 0 : (int)size - (size < 127 ? 127 : 127 + 14); }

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

DEV Floats4 gain_at(const Operand& operand, int column) {
  return operand.gain ? *(const Floats4*)(operand.gain + column) : Floats4{};
}

// After a row's last group, its lanes blank the rest of the row.
DEV void blank_rest(const Operand& operand, int row, u32 member) {
  const u32 groups = operand.block_count * BLOCK_GROUPS;
  NO_UNROLL for (u32 group = (u32)operand.columns / 32; group < operand.size_stride; group++) {
    if (group < groups) *(Words2*)(values_of(operand, row) + (group * GROUP_BYTES + member_offset(member))) = {};
    if (member == 0) sizes_of(operand, row)[group] = ALL_ZERO;
    if (member == 0 && group < groups && operand.gain) operand.squares[row * groups + group] = 0;
  }
}

// Columns `column` to `column + 3` of one row. Each eight lanes hold one group of 32 in order.
struct OperandPart {
  int row;
  Floats4 values;
  bool wanted;
};

// The whole wave must call it. Each step is taken for all the parts, so that their waits overlap.
template <int COUNT>
DEV void store_operands(const Operand& operand, int column, OperandPart (&parts)[COUNT], const Floats4& gain) {
  float squares[COUNT] = {};
  if (operand.gain)
    UNROLL for (int part = 0; part < COUNT; part++) {
      float(&values)[4] = parts[part].values.at;
      UNROLL for (int i = 0; i < 4; i++) {
        squares[part] = fused(values[i], values[i], squares[part]);
        values[i] *= gain.at[i];
      }
      squares[part] = wave_sum<8>(squares[part]);
    }
  u32 sizes[COUNT];
  Words2 halves[COUNT];
  UNROLL for (int part = 0; part < COUNT; part++) {
    const float(&values)[4] = parts[part].values.at;
    u32 top_bits = 0;  // compared as integers, so that a NaN wins
    UNROLL for (int i = 0; i < 4; i++) top_bits = larger(top_bits, as_bits(values[i]) & 0x7fffffff);
    sizes[part] = size_of(wave_max<8>(top_bits));
    const float factor = two_to(-shift_of(sizes[part]));
    UNROLL for (int i = 0; i < 2; i++) halves[part].at[i] = to_halves(values[i] * factor, values[i + 2] * factor);
  }

  const u32 member = (u32)column / 4 % 8, group = (u32)column / 32;
  UNROLL for (int part = 0; part < COUNT; part++) {
    const int row = parts[part].row;
    const bool wanted = parts[part].wanted;
    if (wanted) *(Words2*)(values_of(operand, row) + (group * GROUP_BYTES + member_offset(member))) = halves[part];
    if (wanted && member == 0) sizes_of(operand, row)[group] = sizes[part];
    if (wanted && member == 0 && operand.gain)
      operand.squares[row * operand.block_count * BLOCK_GROUPS + group] = squares[part];
  }
  if (group + 1 == (u32)operand.columns / 32)
    UNROLL for (int part = 0; part < COUNT; part++)
      if (parts[part].wanted) blank_rest(operand, parts[part].row, member);
}

DEV void store_operand(const Operand& operand, int row, int column, Floats4 values, bool wanted = true) {
  OperandPart parts[] = {{row, values, wanted}};
  store_operands(operand, column, parts, gain_at(operand, wanted ? column : 0));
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

DEV int square_runs(const Operand& operand) { return operand.block_count * BLOCK_GROUPS / 4; }
DEV const Floats4* squares_of(const Operand& operand, int row) {
  return (const Floats4*)operand.squares + row * square_runs(operand);
}

// The second step of a row's norm, or 1 without one. Each NORM_LANES neighbours name one row's squares,
// of which lane i reads runs i, i + NORM_LANES and so on.
DEV float norm_scale(const Operand& operand, const Floats4* squares, float eps, u32 lane) {
  if (!operand.gain) return 1;
  const int count = square_runs(operand);
  float sum = 0;
  NO_UNROLL for (int start = lane % NORM_LANES; start < count; start += 5 * NORM_LANES) {
    Floats4 runs[5];  // all in flight together, which covers 5,120 columns
    UNROLL for (int i = 0; i < 5; i++)
      runs[i] = squares[start + i * NORM_LANES < count ? start + i * NORM_LANES : start];
    UNROLL for (int i = 0; i < 5; i++)
      if (start + i * NORM_LANES < count) sum += (runs[i].at[0] + runs[i].at[1]) + (runs[i].at[2] + runs[i].at[3]);
  }
  return rms_scale(wave_sum<NORM_LANES>(sum), operand.columns, eps);
}
DEV float norm_scale(const Operand& operand, int row, float eps, u32 lane) {
  return norm_scale(operand, squares_of(operand, row), eps, lane);
}
