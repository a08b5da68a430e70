// A workgroup for each row of x. It leaves norm(x) for rescoring, and in an MTP head's ring. It also
// leaves it as int8 with one scale, for the copy, whose own rounding is far coarser.
#include "copy.h"
#include "rows.h"

constexpr int FOURS = (COPY_COLUMNS / 4 + ROW_THREADS - 1) / ROW_THREADS;
#include "run.h"

// An estimate's error is about 0.35 * scale[token] * |x|. Adding some of it favours the tokens that are least
// known, and in a trained matrix those with long rows are the common ones.
constexpr float BENEFIT_OF_DOUBT = 0.5f;

KERNEL(ROW_THREADS) round_hidden(const DraftArguments given) {
  const int row = blockIdx.x;
  Run x, gains, spreads, loudness;
  spreads.load(given.head.spreads, COLUMNS);
  u32 wide_indices[FOURS];
  UNROLL for (int four = 0; four < FOURS; four++)
    wide_indices[four] =
        Run::column(four) < COLUMNS ? *(const u32*)(given.head.wide_indices + Run::column(four)) : ~0u;
  const auto wide_index = [&](int four, int i) { return (u8)(wide_indices[four] >> 8 * i); };
  if (given.norm.weight) gains.load(given.norm.weight, COLUMNS);
  const float factor = given.matrix_scale ? *given.matrix_scale : 1.f;
  await_inputs();
  x.load(given.x[row], COLUMNS);
  if (row == 0) loudness.load(given.head.loudness, COLUMNS);
  if (row >= *given.live) return;
  float* remembered = given.remember.ring.first ? (float*)ring_place(given.remember, row) : nullptr;

  if (given.norm.weight) x.normalize(gains, COLUMNS, given.norm.eps);
  float top = 1e-30f;
  UNROLL for (int four = 0; four < FOURS; four++) {
    const int column = Run::column(four);
    if (column < COLUMNS) store4(given.normed[row] + column, x.fours[four]);
    if (column < COLUMNS && remembered) store4(remembered + column, x.fours[four]);
    UNROLL for (int i = 0; i < 4; i++) {
      float& value = x.fours[four].at[i];
      value *= factor * spreads.fours[four].at[i] * (wide_index(four, i) == NARROW ? 1.f : 1.f / WIDE_STEPS);
      top = larger(top, magnitude(value));
    }
  }
  const float step = group_max<ROW_THREADS>(top) * (1.f / 127), inverse_step = reciprocal(step);

  Words4* rounded = (Words4*)given.rounded;
  int sum = 0, code_squares = 0;
  UNROLL for (int four = 0; four < FOURS; four++) {
    u32 codes = 0;
    UNROLL for (int i = 0; i < 4; i++) {
      const int code = rounded_byte(x.fours[four].at[i] * inverse_step);
      const u32 index = wide_index(four, i);
      const bool narrow = index == NARROW;
      if (narrow) codes |= (u32)(u8)code << 8 * i, sum += code, code_squares += code * code;
      else ((u8*)&rounded[wide_place(index / 16, row, given.rows)])[index % 16] = code;
      if (row == 0)
        loudness.fours[four].at[i] += (float)(code * code) * (narrow ? 1.f : WIDE_STEPS * WIDE_STEPS);
    }
    const u32 column = Run::column(four);
    const u32 place = rounded_place(column / PIECE_COLUMNS, column / 16 % 4, row, given.rows);
    if (column < COPY_COLUMNS) rounded[place].at[column / 4 % 4] = codes;
    if (row == 0 && column < COLUMNS) store4(given.head.loudness + column, loudness.fours[four]);
  }
  sum = group_sum<ROW_THREADS>(sum);
  const float square = group_sum<ROW_THREADS>(code_squares) + 1, length = square * inverse_sqrt(square);
  if (threadIdx.x == 0) given.roundings[row] = {step, MIDDLE_CODE * (float)sum - BENEFIT_OF_DOUBT * length};
}
