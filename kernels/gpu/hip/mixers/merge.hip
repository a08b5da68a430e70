// Folds the partials that attend.hip left, divides, and applies the gate.
//
// A thread has four columns, and fetches and scales BATCH segments at once. Only adding them up must go in order.
// So for a long fold FOLD_WAVES waves have the same columns and successive batches, and then add in turn.
// Macros: those of segments.h, DIM, SINKS, PAIRS_APART, BLOCK_THREADS, BATCH and FOLD_WAVES.
#include "matmul/operand.h"
#include "mixers/segments.h"

constexpr int ROUND = 8;  // segments between two tests for the end
constexpr int TURN_THREADS = BLOCK_THREADS / FOLD_WAVES;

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

struct Folded {
  Floats4 sums = {};
  float weight = 0;
};

// The first `count` of these segments, which may be none or more than all.
struct Batch {
  int count;
  Softmax segments[BATCH];  // once they are scaled, a `top` is the factor for all that came before
  Floats4 terms[BATCH];

  template <class Visit> DEV void each(Visit visit) {
    UNROLL for (int round = 0; round < BATCH; round += ROUND) {
      if (round >= count) break;
      UNROLL for (int i = round; i < round + ROUND; i++) visit(i);
    }
  }

  DEV void load(const Softmax* softmax, const float* sums, int stride) {
    each([&](int i) INLINED {
      const int partial = smaller(i, count - 1) * stride;
      segments[i] = softmax[partial];
      terms[i] = load4(sums + partial * DIM);
    });
  }

  DEV float top() {
    float top = NO_SCORE;
    each([&](int i) INLINED { top = larger(top, segments[i].top); });
    return top;
  }

  // `top` follows the segments.
  DEV void scale(float& top) {
    each([&](int i) INLINED {
      const Softmax next = i < count ? segments[i] : Softmax{-INFINITE, 0.f};
      const Fold fold = fold_between(top, next.top);
      top = larger(top, next.top), segments[i] = {fold.earlier, next.weight * fold.later};
      UNROLL for (float& term : terms[i].at) term *= fold.later;
    });
  }

  DEV void add_to(Folded& total) {
    each([&](int i) INLINED {
      total.weight = fused(total.weight, segments[i].top, segments[i].weight);
      UNROLL for (int j = 0; j < 4; j++) total.sums.at[j] = fused(total.sums.at[j], segments[i].top, terms[i].at[j]);
    });
  }
};

// Grid: (columns / 4 / TURN_THREADS, rows).
BOUNDED_KERNEL(BLOCK_THREADS, 1) merge_attention(const MergeArguments op) {
  const Partials& partials = op.partials;
  const int heads = op.heads, turn = FOLD_WAVES > 1 ? wave_index() : 0, thread = threadIdx.x % TURN_THREADS;
  const int row = blockIdx.y, own_column = (blockIdx.x * TURN_THREADS + thread) * 4;
  const bool wanted = own_column < heads * DIM;
  const int column = wanted ? own_column : 0, head = column / DIM, dim = column % DIM;
  const RowPartials found = find_partials(op.table, op.images, partials, row, threadIdx.x % WAVE);
  if (!found.count) return leave_idle();
  const bool takes_turns = FOLD_WAVES > 1 && found.count > BATCH;
  if (turn && !takes_turns) return;
  await_inputs();

  const Floats4 gate = op.gated ? load4(op.q[row] + (2 * head + 1) * DIM + dim) : Floats4{};
  Folded folded;
  float top = NO_SCORE;
  NO_UNROLL for (int first = 0; first < found.count; first += FOLD_WAVES * BATCH) {
    const int partial = (found.first_place + first + turn * BATCH) * heads + head;
    Batch batch;
    batch.count = found.count - first - turn * BATCH;
    batch.load(partials.softmax + partial, partials.sums + (i64)partial * DIM + dim, heads);
    if (!takes_turns) {
      batch.scale(top), batch.add_to(folded);
    } else if constexpr (FOLD_WAVES > 1) {
      __shared__ float tops[FOLD_WAVES][WAVE], weights[WAVE];
      __shared__ Floats4 sums[WAVE];
      tops[turn][thread] = batch.top();
      __syncthreads();
      float earlier_top = top;
      UNROLL for (int other = 0; other < FOLD_WAVES; other++) {
        top = larger(top, tops[other][thread]);
        if (other < turn) earlier_top = top;
      }
      batch.scale(earlier_top);
      NO_UNROLL for (int now = 0; now < FOLD_WAVES && first + now * BATCH < found.count; now++) {
        if (turn == now) {
          if (turn) folded = {sums[thread], weights[thread]};
          batch.add_to(folded);
          sums[thread] = folded.sums, weights[thread] = folded.weight;
        }
        __syncthreads();
      }
      if (!turn) folded = {sums[thread], weights[thread]};
    }
  }
  if (turn) return;

  Softmax total = {top, folded.weight};
  Floats4 result = folded.sums;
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
