// Activations as quantised weights meet them. The kernel that makes a value also stores it here,
// so no launch is spent on quantising. operand.py is the host's side.
//
// A norm is applied in two steps. Its weights go in before rounding. Its divisor, which needs the
// whole row and cannot change a code, is applied to the products, from the squares stored here.
#pragma once
#include "declared.h"
#include "numeric.h"

// A block is BLOCK columns in OPERAND_BLOCK_BYTES: four pairs of 32-column groups.
#define PAIR_BYTES 80  // 64 codes, then a PairScales
static_assert(BLOCK / 64 * PAIR_BYTES == OPERAND_BLOCK_BYTES, "operand.py reserves this much");

struct alignas(16) PairScales {
  float scale[2];
  float sum[2];  // of the group's rounded values
};

// Adding this leaves a small number, rounded to an integer, in a float's low bits.
#define ROUNDER 12582912.f
#define ROUNDER_BITS 0x4b400000

// Where a pair keeps its word'th four codes: in the order that the matrix instructions take them.
DEV int code_place(int word) {
#if defined(__AMDGCN__)
  return word;
#else
  return word % 4 * 4 + word / 4;
#endif
}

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
  }
  u32 top_bits = 0;  // compared as integers, so that a NaN wins
  UNROLL for (int i = 0; i < 4; i++) top_bits = larger(top_bits, as_bits(values.at[i]) & 0x7fffffff);
  squares = wave_sum<8>(squares);
  const float top = as_float(wave_max<8>(top_bits)), inverse = top > 1e-35f ? 127.f / top : 0.f;
  u32 codes = 0;
  UNROLL for (int i = 0; i < 4; i++) codes |= (as_bits(values.at[i] * inverse + ROUNDER) & 255) << 8 * i;
  const int sum = wave_sum<8>(dot4(codes, 0x01010101, 0));
  if (!wanted) return;

  u8* pairs = operand.blocks + (u64)row * operand.block_count * OPERAND_BLOCK_BYTES;
  ((u32*)(pairs + column / 64 * PAIR_BYTES))[code_place(column % 64 / 4)] = codes;

  // The first lane describes this group. After a row's last, the others blank the rest of its block.
  const int member = column / 4 % 8, group = column / 32 + member;
  const bool blank = column / 32 == operand.columns / 32 - 1 && group < operand.block_count * 8;
  if (member && !blank) return;
  const float scale = member ? 0.f : top * (1.f / 127);
  PairScales* scales = (PairScales*)(pairs + group / 2 * PAIR_BYTES + 64);
  scales->scale[group % 2] = scale;
  scales->sum[group % 2] = scale * (float)sum;
  if (operand.gain) operand.squares[row * operand.block_count * 8 + group] = member ? 0.f : squares;
}

// The same, for a wave whose lanes hold one value each of the 32 columns from `first_column`.
DEV void store_operand_group(const Operand& operand, int row, int first_column, float value, int lane) {
  Floats4 values;
  UNROLL for (int i = 0; i < 4; i++) values.at[i] = shuffle(value, lane % 8 * 4 + i);
  store_operand(operand, row, first_column + lane % 8 * 4, values, lane < 8);
}
