// Attention over each row's own list of keys: those of its chosen blocks, then its unfinished block's.
//
// A matrix tile is one row's query heads for one KV head. The list is cut into segments, each from an empty
// softmax state: waves divide its keys to score, threads weigh, and waves divide the dimensions to add up.
//
//   list        | segment | segment | segment |
//   many rows   [-------- one workgroup ------]    folds as it goes
//   few rows    [   one   ][   one  ][   one  ]    split-KV: sparse_finish folds, to the same bits
//
// No two rows share a tile, and a masked value is cleared whatever the cache holds. So where gfx11 pairs
// a masked key with a live one (tiles.h), that partner is the same zero in every step.
// Macros: those of blocks.h, GROUP, SEGMENTS (of the longest list), BLOCK_THREADS and FINISH_THREADS.
#include "matmul/operand.h"
#include "mixers/softmax.h"
#include "sparse/blocks.h"

constexpr int WAVES = BLOCK_THREADS / WAVE;
constexpr int SEGMENT_KEYS = WAVES * TILE, SEGMENT_BLOCKS = SEGMENT_KEYS / KEY_BLOCK;
constexpr int RUNS = SEGMENT_KEYS / DEPTH;  // of keys, each the depth of a tile
constexpr int DIM_TILES = DIM / TILE, WAVE_DIM_TILES = (DIM_TILES + WAVES - 1) / WAVES;
constexpr int QUERY_LANES = BLOCK_THREADS / TILE, LANE_KEYS = SEGMENT_KEYS / QUERY_LANES;
static_assert(GROUP <= TILE, "a row's queries are one tile");

struct Shared {
  QueryBlock queries[DIM_BLOCKS];
  QueryBlock weights[RUNS];
  float scores[TILE][SEGMENT_KEYS + SCORE_PADDING];
  Fold folds[TILE];
  u32 blocks[SEGMENTS * SEGMENT_BLOCKS];  // the list's, as BlockPlace takes them; past its end, its last
};

struct KeyList {
  int complete, chosen, keys;

  DEV KeyList(const SparseArguments& op, int row) {
    const int length = op.table.rows[row].position + 1;
    complete = length / KEY_BLOCK, chosen = smaller(complete, op.chosen.width);
    keys = chosen * KEY_BLOCK + length % KEY_BLOCK;
  }
  DEV int segments() const { return divide_up(keys, SEGMENT_KEYS); }
};

struct Segment {
  Shared& shared;
  const Cache& cache;
  const u32* blocks;
  const int kv_head, wave, lane;
  const int low, high;  // the keys that it sees
  ValueBlock<VALUES_Q8> values[WAVE_DIM_TILES][RUNS];

  DEV void score() {
    KeyBlock<KEYS_Q8> keys[DIM_BLOCKS];
    UNROLL for (int i = 0; i < 2; i++) {
      const u32 key = wave * TILE + piece_output(lane, i);
      const BlockPlace block = BlockPlace::of(cache.keys, blocks[key / KEY_BLOCK], kv_head);
      UNROLL for (int j = 0; j < DIM_BLOCKS; j++)
        fetch_key(keys[j], i, block.head, block.position + key % KEY_BLOCK, j * DEPTH + piece_depth(lane, i));
    }
    Sums scores = {};
    UNROLL for (int j = 0; j < DIM_BLOCKS; j++)
      multiply_add(scores, shared.queries[j], cache_side(keys[j].decoded(), lane), lane);
    UNROLL for (int run = 0; run < 2; run++)
      *(Floats4*)&shared.scores[run_query(lane, run)][wave * TILE + run_output(lane, run)] = scores.run[run];
  }

  DEV void request_values() {
    UNROLL for (int part = 0; part < RUNS * 4; part++) {
      const int run = part / 4, i = part / 2 % 2, half = part % 2;
      const u32 entry = blocks[(run * DEPTH + piece_depth(lane, i)) / KEY_BLOCK + half];
      const BlockPlace block = BlockPlace::of(cache.values, entry, kv_head);
      UNROLL for (int tile = 0; tile < WAVE_DIM_TILES; tile++) {
        const int dim = smaller(wave * WAVE_DIM_TILES + tile, DIM_TILES - 1) * TILE + piece_output(lane, i);
        fetch_values(values[tile][run], i, half, block, dim);
      }
    }
  }

  // `total` is the state of this thread's query.
  DEV void weigh(float log2_scale, Softmax& total) {
    const int query = threadIdx.x / QUERY_LANES, first = threadIdx.x % QUERY_LANES * LANE_KEYS;
    float scores[LANE_KEYS], top = NO_SCORE, sum = 0;
    UNROLL for (int i = 0; i < LANE_KEYS; i++) {
      const bool seen = first + i >= low && first + i < high;
      scores[i] = seen ? shared.scores[query][first + i] * log2_scale : -INFINITE;
      top = larger(top, scores[i]);
    }
    top = wave_max<QUERY_LANES>(top);
    UNROLL for (int i = 0; i < LANE_KEYS; i += 2) {
      const float even = power_of_two(scores[i] - top), odd = power_of_two(scores[i + 1] - top);
      sum += even + odd;
      ((u32*)&shared.weights[first / DEPTH])[query_place(query, first % DEPTH + i) / 2] =
          rounded_half(even) | (u32)rounded_half(odd) << 16;
    }
    const Fold fold = fold_in(total, {top, wave_sum<QUERY_LANES>(sum)});
    if (first == 0) shared.folds[query] = fold;
  }

  DEV void add_values(Sums (&totals)[WAVE_DIM_TILES]) {
    UNROLL for (int tile = 0; tile < WAVE_DIM_TILES; tile++) {
      Sums sums = {};
      UNROLL for (int run = 0; run < RUNS; run++) {
        Pieces pieces = values[tile][run].decoded();
        if (low > 0 || high < SEGMENT_KEYS)
          clear_outside(pieces, low - run * DEPTH, high - run * DEPTH, unhoisted(lane));
        multiply_add(sums, shared.weights[run], cache_side(pieces, lane), lane);
      }
      UNROLL for (int run = 0; run < 2; run++) {
        const Fold fold = shared.folds[run_query(lane, run)];
        Floats4& total = totals[tile].run[run];
        UNROLL for (int i = 0; i < 4; i++) total.at[i] = fold(total.at[i], sums.run[run].at[i]);
      }
    }
  }
};

// Grid: (KV heads * places, rows).
BOUNDED_KERNEL(BLOCK_THREADS, 1) sparse_attend(const SparseArguments op) {
  __shared__ Shared shared;
  const int row = blockIdx.y, kv_head = blockIdx.x / op.places, place = blockIdx.x % op.places;
  const int wave = wave_index(), lane = threadIdx.x % WAVE;
  if (row >= op.table.counts->rows) return leave_idle();
  const KeyList list(op, row);
  if (place >= list.segments()) return leave_idle();
  const int end = op.places > 1 ? place + 1 : list.segments();
  const int* pages = op.table.pages + op.table.sequences[op.table.rows[row].sequence].first_page;
  const int* chosen = (const int*)op.chosen[row];
  await_inputs();

  for (int i = place * SEGMENT_BLOCKS + threadIdx.x; i < end * SEGMENT_BLOCKS; i += BLOCK_THREADS) {
    const int entry = smaller(i, (list.keys - 1) / KEY_BLOCK);
    const u32 block = entry < list.chosen ? chosen[entry] : list.complete;
    shared.blocks[i] = pages[block / PAGE_BLOCKS] * PAGE_BLOCKS + block % PAGE_BLOCKS;
  }
  UNROLL for (int first = 0; first < TILE; first += WAVES) {
    const int query = first + wave, head = kv_head * GROUP + smaller(query, GROUP - 1);
    const Head q = transformed(op.q[row] + head * 2 * DIM, op.norm, op.rope, row, lane);
    UNROLL for (int i = 0; i < DIM_BLOCKS; i++)
      ((u16*)&shared.queries[i])[query_place(query, lane)] = rounded_half(q.at[i]);
  }
  const int first_key = list.chosen && chosen[0] ? 0 : op.first_key;
  __syncthreads();

  const Cache cache(op.cache);
  Softmax softmax = {NO_SCORE, 0.f};
  Sums sums[WAVE_DIM_TILES] = {};
  NO_UNROLL for (int index = place; index < end; index++) {
    const int start = index * SEGMENT_KEYS;
    Segment segment = {shared, cache, shared.blocks + index * SEGMENT_BLOCKS, kv_head, wave, unhoisted(lane),
                       first_key - start, list.keys - start};
    segment.score();
    segment.request_values();
    __syncthreads();
    segment.weigh(op.log2_scale, softmax);
    __syncthreads();
    segment.add_values(sums);
  }

  const int first_partial = (row * op.places + place) * op.heads + kv_head * GROUP;
  if (const int query = threadIdx.x / QUERY_LANES; query < GROUP && threadIdx.x % QUERY_LANES == 0)
    op.softmax[first_partial + query] = softmax;
  UNROLL for (int i = 0; i < WAVE_DIM_TILES * 2; i++) {
    const int tile = wave * WAVE_DIM_TILES + i / 2, query = run_query(lane, i % 2);
    float* out = op.sums + (i64)(first_partial + query) * DIM + tile * TILE + run_output(lane, i % 2);
    if (tile < DIM_TILES && query < GROUP) store4(out, sums[i / 2].run[i % 2]);
  }
}

// Folds a row's partials, divides, and applies the gate. Grid: (columns / 4 / FINISH_THREADS, rows).
KERNEL(FINISH_THREADS) sparse_finish(const SparseArguments op, const Operand operand) {
  const int row = blockIdx.y, own_column = (blockIdx.x * FINISH_THREADS + threadIdx.x) * 4;
  if (row >= op.table.counts->rows) return leave_idle();
  const bool wanted = own_column < op.out.width;
  const int column = wanted ? own_column : 0, head = column / DIM, dim = column % DIM;
  const int count = smaller(op.places, KeyList(op, row).segments());
  await_inputs();

  const Floats4 gate = load4(op.q[row] + (2 * head + 1) * DIM + dim);
  Softmax total = {NO_SCORE, 0.f};
  Floats4 result = {};
  _Pragma("unroll 4") for (int place = 0; place < count; place++) {
    const int partial = (row * op.places + place) * op.heads + head;
    const Floats4 sums = load4(op.sums + (i64)partial * DIM + dim);
    const Fold fold = fold_in(total, op.softmax[partial]);
    UNROLL for (int i = 0; i < 4; i++) result.at[i] = fold(result.at[i], sums.at[i]);
  }
  const float inverse = total.weight == 0 ? 0.f : reciprocal(total.weight);
  // Adding zero gives a zero one sign, however it was folded.
  UNROLL for (int i = 0; i < 4; i++) result.at[i] = fused(result.at[i], inverse * sigmoid(gate.at[i]), 0.f);
  if (wanted) store4(op.out[row] + column, result);
  if (operand.blocks) store_operand(operand, row, column, result, wanted);
}
