// Folds the partials that attend.hip left, divides, and applies the gate.
// Macros: those of segments.h, DIM, SINKS, PAIRS_APART, BLOCK_THREADS, and BATCH, the segments
// that are fetched at once.
#include "matmul/operand.h"
#include "mixers/segments.h"

constexpr int ROUND = 8;  // segments between two tests for the end

struct RowPartials { int first_place, count; };  // none for a row that is not live

DEV RowPartials find_partials(const StepTable& table, const ImageRow* images, const Partials& partials,
                              int row, int lane) {
  int asked = 0;
  NO_UNROLL for (int first = 0; first < table.sequence_capacity; first += WAVE) {
    const Placement placed = place_sequences(table, partials, first, asked, lane);
    const int own_row = row - placed.first_row;
    if (const u32 votes = ballot(placed.rows && own_row >= 0 && own_row < placed.rows)) {
      const bool split = placed.row_places > 1;
      const int skipped = split ? segment_of(placed.first_seen(own_row) / PAGE_TOKENS) : 0;
      const int last = placed.last_seen(own_row) + rows_ahead(images, row);
      const int count = split ? segment_of(last / PAGE_TOKENS) + 1 - skipped : 1;
      const int owner = first_lane(votes);
      const int place = placed.place(own_row) + (split ? skipped - placed.first_segment() : 0);
      return {broadcast(place, owner), broadcast(count, owner)};
    }
  }
  return {};
}

// Of each 16 dimensions, lane i of four was handed 2i, 2i + 1, 2i + 8 and 2i + 9. It wants those from 4i on.
DEV Floats4 pairs_in_order(Floats4 sums, int lane) {
  Floats4 ordered;
  UNROLL for (int i = 0; i < 4; i++) {
    const int holder = lane / 4 * 4 + lane % 2 * 2 + i / 2;
    const float low = shuffle(sums.at[i % 2], holder), high = shuffle(sums.at[2 + i % 2], holder);
    ordered.at[i] = lane % 4 < 2 ? low : high;
  }
  return ordered;
}

// Grid: (columns / 4 / BLOCK_THREADS, rows).
BOUNDED_KERNEL(BLOCK_THREADS, 1) merge_attention(const MergeArguments op) {
  const Partials& partials = op.partials;
  const int heads = op.heads;
  const int row = blockIdx.y, own_column = (blockIdx.x * BLOCK_THREADS + threadIdx.x) * 4;
  const bool wanted = own_column < heads * DIM;
  const int column = wanted ? own_column : 0, head = column / DIM, dim = column % DIM;
  const RowPartials found = find_partials(op.table, op.images, partials, row, threadIdx.x % WAVE);
  if (!found.count) return leave_idle();
  await_inputs();

  const Softmax* softmax = partials.softmax + found.first_place * heads + head;
  const float* sums = partials.sums + (i64)(found.first_place * heads + head) * DIM + dim;
  const Floats4 gate = op.gated ? load4(op.q[row] + (2 * head + 1) * DIM + dim) : Floats4{};
  Softmax total = softmax[0];
  Floats4 result = load4(sums);
  NO_UNROLL for (int first = 1; first < found.count; first += BATCH) {
    Softmax segments[BATCH];
    Floats4 terms[BATCH];
    UNROLL for (int round = 0; round < BATCH; round += ROUND) {
      if (first + round >= found.count) break;
      UNROLL for (int i = round; i < round + ROUND; i++) {
        const int partial = smaller(first + i, found.count - 1) * heads;
        segments[i] = softmax[partial];
        terms[i] = load4(sums + partial * DIM);
      }
    }
    UNROLL for (int round = 0; round < BATCH; round += ROUND) {
      if (first + round >= found.count) break;
      UNROLL for (int i = round; i < round + ROUND; i++) {
        const Fold fold = fold_in(total, first + i < found.count ? segments[i] : Softmax{-INFINITE, 0.f});
        UNROLL for (int j = 0; j < 4; j++) result.at[j] = fold(result.at[j], terms[i].at[j]);
      }
    }
  }
  if constexpr (PAIRS_APART) result = pairs_in_order(result, threadIdx.x % WAVE);
  if constexpr (SINKS) {  // a last segment, of one key with no value
    const Fold fold = fold_in(total, {op.sinks[head] * LOG2_E, 1.f});
    UNROLL for (int j = 0; j < 4; j++) result.at[j] *= fold.earlier;
  }
  const float inverse = total.weight == 0 ? 0.f : reciprocal(total.weight);
  // Adding zero gives a zero one sign, however many empty segments were folded in.
  UNROLL for (int j = 0; j < 4; j++)
    result.at[j] = fused(result.at[j], op.gated ? inverse * sigmoid(gate.at[j]) : inverse, 0.f);
  if (wanted) store4(op.out[row] + column, result);
  if (op.operand.blocks) store_operand(op.operand, row, column, result, wanted);
}
