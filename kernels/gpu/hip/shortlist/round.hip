// A workgroup for each row of x. It leaves norm(x) for rescoring, and in an MTP head's ring. It also
// leaves it as int8 with one scale, for the copy, whose own rounding is far coarser.
#include "copy.h"
#include "rows.h"

// Of four columns, for a thread.
constexpr int RUNS = (COPY_COLUMNS / 4 + ROW_THREADS - 1) / ROW_THREADS;
// An estimate's error is about 0.35 * scale[token] * |x|. Adding some of it favours the tokens that are least
// known, and in a trained matrix those with long rows are the common ones.
constexpr float BENEFIT_OF_DOUBT = 0.5f;

KERNEL(ROW_THREADS) round_hidden(const DraftArguments given) {
  const auto column_of = [](int run) { return 4 * (run * ROW_THREADS + (int)threadIdx.x); };
  const auto load = [&](Floats4 (&runs)[RUNS], const float* values) {
    UNROLL for (int run = 0; run < RUNS; run++)
      runs[run] = column_of(run) < COLUMNS ? *(const Floats4*)(values + column_of(run)) : Floats4{};
  };
  const int row = blockIdx.x;
  Floats4 x[RUNS], gains[RUNS], spreads[RUNS], loudness[RUNS];
  load(spreads, given.head.spreads);
  u32 wide_indices[RUNS];
  UNROLL for (int run = 0; run < RUNS; run++)
    wide_indices[run] =
        column_of(run) < COLUMNS ? *(const u32*)(given.head.wide_indices + column_of(run)) : ~0u;
  const auto wide_index = [&](int run, int i) { return (u8)(wide_indices[run] >> 8 * i); };
  if (given.norm.weight) load(gains, given.norm.weight);
  const float factor = given.matrix_scale ? *given.matrix_scale : 1.f;
  await_inputs();
  load(x, given.x[row]);
  if (row == 0) load(loudness, given.head.loudness);
  if (row >= *given.live) return;
  float* remembered = given.remember.ring.first ? (float*)ring_place(given.remember, row) : nullptr;

  if (given.norm.weight) {
    float squares = 0;
    UNROLL for (int at = 0; at < 4 * RUNS; at++)
      squares = fused(x[at / 4].at[at % 4], x[at / 4].at[at % 4], squares);
    const float scale = rms_scale(group_sum<ROW_THREADS>(squares), COLUMNS, given.norm.eps);
    UNROLL for (int at = 0; at < 4 * RUNS; at++)
      x[at / 4].at[at % 4] = x[at / 4].at[at % 4] * scale * gains[at / 4].at[at % 4];
  }
  float top = 1e-30f;
  UNROLL for (int run = 0; run < RUNS; run++) {
    if (column_of(run) < COLUMNS) store4(given.normed[row] + column_of(run), x[run]);
    if (column_of(run) < COLUMNS && remembered) store4(remembered + column_of(run), x[run]);
    UNROLL for (int i = 0; i < 4; i++) {
      x[run].at[i] *= factor * spreads[run].at[i] * (wide_index(run, i) == NARROW ? 1.f : 1.f / WIDE_STEPS);
      top = larger(top, magnitude(x[run].at[i]));
    }
  }
  const float step = group_max<ROW_THREADS>(top) * (1.f / 127), inverse_step = reciprocal(step);

  Words4* rounded = (Words4*)given.rounded;
  int sum = 0, code_squares = 0;
  UNROLL for (int run = 0; run < RUNS; run++) {
    u32 codes = 0;
    UNROLL for (int i = 0; i < 4; i++) {
      const int code = rounded_byte(x[run].at[i] * inverse_step);
      const u32 index = wide_index(run, i);
      const bool narrow = index == NARROW;
      if (narrow) codes |= (u32)(u8)code << 8 * i, sum += code, code_squares += code * code;
      else ((u8*)&rounded[wide_place(index / 16, row, given.rows)])[index % 16] = code;
      if (row == 0) loudness[run].at[i] += (float)(code * code) * (narrow ? 1.f : WIDE_STEPS * WIDE_STEPS);
    }
    const u32 column = column_of(run);
    const u32 place = rounded_place(column / PIECE_COLUMNS, column / 16 % 4, row, given.rows);
    if (column < COPY_COLUMNS) rounded[place].at[column / 4 % 4] = codes;
    if (row == 0 && column < COLUMNS) store4(given.head.loudness + column, loudness[run]);
  }
  sum = group_sum<ROW_THREADS>(sum);
  const float square = group_sum<ROW_THREADS>(code_squares) + 1, length = square * inverse_sqrt(square);
  if (threadIdx.x == 0) given.roundings[row] = {step, MIDDLE_CODE * (float)sum - BENEFIT_OF_DOUBT * length};
}
