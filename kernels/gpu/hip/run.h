// For kernels whose time goes in waiting: they load all that they need at once, and keep it in registers.
#pragma once
#include "matmul/operand.h"

// A run of one row, dealt to a workgroup: each thread holds FOURS times four values, zeros past the end.
struct Run {
  Floats4 fours[FOURS];

  static DEV int column(int four) { return (four * ROW_THREADS + threadIdx.x) * 4; }

  Run() = default;
  DEV Run(const float* from, int length) { load(from, length, from != nullptr); }

  DEV void load(const float* from, int length, bool present = true) {
    UNROLL for (int four = 0; four < FOURS; four++)
      fours[four] = present && column(four) < length ? *(const Floats4*)(from + column(four)) : Floats4{};
  }

  DEV void add(const Run& other) {
    UNROLL for (int four = 0; four < FOURS; four++)
      UNROLL for (int i = 0; i < 4; i++) fours[four].at[i] += other.fours[four].at[i];
  }

  DEV void normalize(const Run& weights, int length, float eps) {
    float squares = 0;
    UNROLL for (int four = 0; four < FOURS; four++)
      UNROLL for (int i = 0; i < 4; i++) squares = fused(fours[four].at[i], fours[four].at[i], squares);
    const float scale = rms_scale(group_sum<ROW_THREADS>(squares), length, eps);
    UNROLL for (int four = 0; four < FOURS; four++)
      UNROLL for (int i = 0; i < 4; i++)
        fours[four].at[i] = fours[four].at[i] * scale * weights.fours[four].at[i];
  }

  // `gains` are the operand's, for the same columns. Every thread must call it.
  DEV void store(const Operand& operand, const Run& gains, int row, int first, int length, bool live) const {
    UNROLL for (int four = 0; four < FOURS; four++) {
      OperandPart parts[] = {{row, fours[four], live && column(four) < length}};
      store_operands(operand, first + column(four), parts, gains.fours[four]);
    }
  }

  DEV void store(float* out, int length) const {
    UNROLL for (int four = 0; four < FOURS; four++)
      if (column(four) < length) *(Floats4*)(out + column(four)) = fours[four];
  }
};
