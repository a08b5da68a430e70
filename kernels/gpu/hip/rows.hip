// Ops that copy, normalise or mix whole rows, with a workgroup for each row.
#include "rows.h"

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
  if (Floats4* place = ring_place(op, row)) copy_row({place}, fours(op.x, row), width);
}

// blockIdx.y is the half of the output.
KERNEL(ROW_THREADS) pair_with_previous(const PairWithPrevious op, const Operand operand) {
  prefetch_vector(blockIdx.y ? op.hidden_norm.weight : op.x_norm.weight, op.x.width);
  await_inputs();
  if ((int)blockIdx.x < op.table.counts->rows) pair_half(op, operand, blockIdx.x, blockIdx.y);
}
