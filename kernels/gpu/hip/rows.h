// What a workgroup does to a whole row. Widths count Floats4.
#pragma once
#include "matmul/operand.h"
#include "matmul/upcoming.h"

DEV Floats4* fours(const Rows& rows, int row) { return (Floats4*)rows[row]; }

// A row's place, or a part of one, and the operand that a later product wants of it.
struct Output {
  Floats4* out;
  Operand operand = {};
  int row = 0, first = 0;

  // Lanes past the end stay for their wave's shuffles.
  template <class Make> DEV void fill(int width, Make make) const {
    constexpr int IN_FLIGHT = 4;
    const int lane = threadIdx.x % WAVE;
    NO_UNROLL for (int start = threadIdx.x; start - lane < width; start += IN_FLIGHT * ROW_THREADS) {
      Floats4 values[IN_FLIGHT];
      UNROLL for (int i = 0; i < IN_FLIGHT; i++)
        values[i] = start + i * ROW_THREADS < width ? make(start + i * ROW_THREADS) : Floats4{};
      UNROLL for (int i = 0, at = start; i < IN_FLIGHT; i++, at += ROW_THREADS) {
        if (at < width) out[first + at] = values[i];
        if (operand.blocks && at - lane < width) store_operand(operand, row, 4 * (first + at), values[i], at < width);
      }
    }
  }
};

DEV void copy_row(const Output& output, const Floats4* x, int width) {
  output.fill(width, [&](int i) { return x[i]; });
}

DEV void normalize_row(const Output& output, const Floats4* x, int width, RmsNorm norm) {
  float squares = 0.0f;
  _Pragma("unroll 4") for (int i = threadIdx.x; i < width; i += ROW_THREADS) {
    Floats4 values = x[i];
    UNROLL for (int j = 0; j < 4; j++) squares = fused(values.at[j], values.at[j], squares);
  }
  float scale = rms_scale(group_sum<ROW_THREADS>(squares), 4 * width, norm.eps);
  output.fill(width, [&](int i) {
    Floats4 values = x[i], weights = ((const Floats4*)norm.weight)[i];
    UNROLL for (int j = 0; j < 4; j++) values.at[j] = values.at[j] * scale * weights.at[j];
    return values;
  });
}

DEV void pair_half(const PairWithPrevious& op, const Operand& operand, int row, int half) {
  const int width = op.x.width / 4;
  const Output out = {fours(op.out, row), operand, row, half * width};
  if (half == 0) return normalize_row(out, fours(op.x, row), width, op.x_norm);
  Sequence sequence = op.table.sequences[op.table.rows[row].sequence];
  if (row > sequence.first_row) return normalize_row(out, fours(op.hidden, row - 1), width, op.hidden_norm);
  if (sequence.start > 0) {
    const Floats4* remembered = fours(op.ring, sequence.slot) + (sequence.start - 1) % op.ring_length * width;
    return normalize_row(out, remembered, width, op.hidden_norm);
  }
  out.fill(width, [](int) { return Floats4{}; });
}

// Where Remember keeps the row, or null if a later one takes its place.
DEV Floats4* ring_place(const Remember& op, int row) {
  const Row& at = op.table.rows[row];
  const Sequence sequence = op.table.sequences[at.sequence];
  if (sequence.first_row + sequence.rows - row > op.length) return nullptr;
  return fours(op.ring, sequence.slot) + at.position % op.length * (op.x.width / 4);
}
