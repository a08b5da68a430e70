// Makes the copy (copy.h) from a matrix of TYPE that is already on the device.
#include "read.h"

constexpr int BLOCKS = COPY_COLUMNS / BLOCK;
constexpr int SAMPLED_ROWS = 1024;

// A wave for each quarter of each block, and lanes for rows that are spread over the vocabulary.
KERNEL(WAVE) measure_columns(const DraftHead head) {
  await_inputs();
  const int block = blockIdx.x / 4, quarter = blockIdx.x % 4;
  Floats4 sums[16] = {}, squares[16] = {};
  NO_UNROLL for (int sample = threadIdx.x; sample < SAMPLED_ROWS; sample += WAVE) {
    const int token = (u64)sample * VOCABULARY / SAMPLED_ROWS;
    read_head(head, token, block, quarter, [&](int half, Floats4 weights) {
      UNROLL for (int i = 0; i < 4; i++) {
        sums[half].at[i] += weights.at[i];
        squares[half].at[i] = fused(weights.at[i], weights.at[i], squares[half].at[i]);
      }
    });
  }
  UNROLL for (int at = 0; at < 64; at++) {
    const float mean = wave_sum(sums[at / 4].at[at % 4]) * (1.f / SAMPLED_ROWS);
    const float square = wave_sum(squares[at / 4].at[at % 4]) * (1.f / SAMPLED_ROWS);
    const float variance = larger(square - mean * mean, 1e-30f);
    const int column = block * BLOCK + at / 4 * 16 + 4 * quarter + at % 4;
    if (threadIdx.x > 0) continue;
    head.means[column] = mean, head.spreads[column] = variance * inverse_sqrt(variance);
    head.loudness[column] = 0;
  }
}

// Four lanes for each of the copy's rows. Those past the vocabulary repeat its last token.
KERNEL(STACK_ROWS) make_copy(const DraftHead head) {
  await_inputs();
  const int token = (blockIdx.x * STACK_ROWS + threadIdx.x) / 4, quarter = threadIdx.x % 4;
  const auto each_standardised = [&](int block, auto visit) {
    const int row = smaller(token, VOCABULARY - 1);
    read_head(head, row, block, quarter, [&](int half, Floats4 weights) {
      const int column = block * BLOCK + 16 * half + 4 * quarter;
      const Floats4 means = *(const Floats4*)(head.means + column);
      const Floats4 spreads = *(const Floats4*)(head.spreads + column);
      UNROLL for (int i = 0; i < 4; i++)
        visit(half, i, (weights.at[i] - means.at[i]) * reciprocal(spreads.at[i]));
    });
  };

  float squares = 0, agreement = 0;
  NO_UNROLL for (int block = 0; block < BLOCKS; block++)
    each_standardised(block, [&](int, int, float weight) { squares = fused(weight, weight, squares); });
  squares = wave_sum<4>(squares);
  // For normal values, four even levels are best one standard deviation apart.
  const float inverse_step = rms_scale(squares, COLUMNS, 1e-30f);

  NO_UNROLL for (int block = 0; block < BLOCKS; block++) {
    u32 words[16] = {};
    each_standardised(block, [&](int half, int i, float weight) {
      const u32 code = smaller(larger(fused(weight, inverse_step, 2.f), 0.f), 3.f);
      agreement = fused((float)code - MIDDLE_CODE, weight, agreement);
      words[half] |= code << (8 * i + 2 * quarter);
    });
    Words4 piece = {};
    UNROLL for (int half = 0; half < 16; half++) {
      const u32 word = wave_sum<4>(words[half]);
      if (half / 4 == quarter) piece.at[half % 4] = word;
    }
    *piece_of(head, copy_row_of(token), 4 * block + quarter) = piece;
  }
  // This scale, unlike that of least squares, does not shrink the logit of an x that points along the row.
  agreement = wave_sum<4>(agreement);
  if (quarter == 0) head.scales[copy_row_of(token)] = agreement > 0 ? squares / agreement : 0.f;
}

// A thread for each column.
KERNEL(BLOCK) choose_wide(const DraftHead head) {
  await_inputs();
  const int column = blockIdx.x * BLOCK + threadIdx.x;
  if (column >= COLUMNS) return;
  const float own = head.loudness[column];
  int rank = 0;
  _Pragma("unroll 8") for (int other = 0; other < COLUMNS; other++)
    rank += head.loudness[other] > own || (head.loudness[other] == own && other < column);
  head.wide_indices[column] = rank < WIDE_COLUMNS ? rank : NARROW;
  if (rank < WIDE_COLUMNS) head.wide_columns[rank] = column;
}

// A thread for each of the copy's rows, and blockIdx.y for each word of its wide columns.
KERNEL(STACK_ROWS) copy_wide(const DraftHead head) {
  await_inputs();
  const int token = blockIdx.x * STACK_ROWS + threadIdx.x, row = smaller(token, VOCABULARY - 1);
  const float steps = WIDE_STEPS * reciprocal(larger(head.scales[copy_row_of(token)], 1e-30f));
  u32 word = 0;
  NO_UNROLL for (int byte = 0; byte < 4; byte++) {
    const int column = broadcast(head.wide_columns[4 * blockIdx.y + byte], 0);
    float weight = 0;
    read_head(head, row, column / BLOCK, column / 4 % 4, [&](int half, Floats4 weights) {
      if (half != column / 16 % 16) return;
      UNROLL for (int i = 0; i < 4; i++) weight = i == column % 4 ? weights.at[i] : weight;
    });
    const float standardised = (weight - head.means[column]) * reciprocal(head.spreads[column]);
    word |= (u32)(u8)rounded_byte(standardised * steps) << 8 * byte;
  }
  wide_piece_of(head, copy_row_of(token), blockIdx.y / 4)->at[blockIdx.y % 4] = word;
}
