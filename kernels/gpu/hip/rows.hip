// Ops that copy, normalise or mix whole rows, with a workgroup for each row.
// The helpers' widths count Floats4.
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

KERNEL(ROW_THREADS) normalize(const Normalize op, const Operand operand) {
  prefetch_vector(op.norm.weight, op.x.width);
  await_inputs();
  int row = blockIdx.x;
  if (row < *op.live) normalize_row({fours(op.out, row), operand, row}, fours(op.x, row), op.x.width / 4, op.norm);
}

KERNEL(ROW_THREADS) inject(const Inject op) {
  await_inputs();
  const int row = blockIdx.x;
  if (row >= *op.live || !op.images[row].vector) return;
  const Floats4* vector = fours(op.vectors, op.images[row].vector - 1);
  if (!op.accumulate) return copy_row({fours(op.x, row)}, vector, op.x.width / 4);
  for (int i = threadIdx.x; i < op.x.width / 4; i += ROW_THREADS) {
    Floats4 total = fours(op.x, row)[i], term = vector[i];
    UNROLL for (int j = 0; j < 4; j++) total.at[j] += term.at[j];
    fours(op.x, row)[i] = total;
  }
}

KERNEL(ROW_THREADS) convolve(const Convolve op) {
  await_inputs();
  const int row = blockIdx.x, width = op.x.width / 4;
  if (row >= op.table.counts->rows) return;
  const int taps = smaller(op.taps, row + 1 - op.table.sequences[op.table.rows[row].sequence].first_row);
  for (int i = threadIdx.x; i < width; i += ROW_THREADS) {
    Floats4 total = op.accumulate ? fours(op.out, row)[i] : Floats4{};
    NO_UNROLL for (int tap = 0; tap < taps; tap++) {
      const Floats4 x = fours(op.x, row - tap)[i], base = ((const Floats4*)op.base)[tap * width + i];
      const float delta = op.deltas[row][4 * (tap * width + i) / op.group];
      UNROLL for (int j = 0; j < 4; j++) total.at[j] = fused(base.at[j] + delta, x.at[j], total.at[j]);
    }
    fours(op.out, row)[i] = total;
  }
}

KERNEL(ROW_THREADS) gather(const Gather op, const Operand operand) {
  await_inputs();
  int row = blockIdx.x, width = (op.x.width + 3) / 4;  // a row's padding belongs to no other buffer
  if (row < op.table.counts->logit_rows)
    copy_row({fours(op.out, row), operand, row}, fours(op.x, op.table.samples[row].row), width);
}

KERNEL(ROW_THREADS) remember(const Remember op) {
  await_inputs();
  int row = blockIdx.x, width = op.x.width / 4;
  if (row >= op.table.counts->rows) return;
  const Row& at = op.table.rows[row];
  Sequence sequence = op.table.sequences[at.sequence];
  if (sequence.first_row + sequence.rows - row > op.length) return;
  copy_row({fours(op.ring, sequence.slot) + at.position % op.length * width}, fours(op.x, row), width);
}

// blockIdx.y is the half of the output.
KERNEL(ROW_THREADS) pair_with_previous(const PairWithPrevious op, const Operand operand) {
  prefetch_vector(blockIdx.y ? op.hidden_norm.weight : op.x_norm.weight, op.x.width);
  await_inputs();
  int row = blockIdx.x, width = op.x.width / 4;
  if (row >= op.table.counts->rows) return;
  const Output out = {fours(op.out, row), operand, row, (int)blockIdx.y * width};
  if (blockIdx.y == 0) return normalize_row(out, fours(op.x, row), width, op.x_norm);
  Sequence sequence = op.table.sequences[op.table.rows[row].sequence];
  if (row > sequence.first_row) return normalize_row(out, fours(op.hidden, row - 1), width, op.hidden_norm);
  if (sequence.start > 0) {
    const Floats4* remembered = fours(op.ring, sequence.slot) + (sequence.start - 1) % op.ring_length * width;
    return normalize_row(out, remembered, width, op.hidden_norm);
  }
  out.fill(width, [](int) { return Floats4{}; });
}
