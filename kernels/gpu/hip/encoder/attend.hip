// AttendWithin, for heads of HEAD_DIM, in two launches.
//
// `stage_blocks` rotates a block of rows, and rounds it to f16 tiles in the order in which lanes take them.
// In `attend_within` a wave takes QUERY_TILES tiles of one block's queries through its run's blocks in order:
//
//   scores = queries x keys      depth: the head, padded with zeros to whole steps
//   sums  += weights x values    depth: the block's keys; the weights pass through shared memory
//
// Waves share nothing but the cache, so there is no barrier between them.
//
// A block too large for f16 is staged divided by a power of two, whose exponent is its `excess`. A wave
// keeps its sums in units of the largest that its values have had.
//
// Past a run's end, keys and values are staged as +0 and weigh +0, whatever follows the run. So the zero
// that gfx11 may pair with a live product (tiles.h) is always the same one.
#include "declared.h"
#include "mixers/tiles.h"
#include "numeric.h"

static_assert(BLOCK_ROWS == DEPTH, "a block of keys is one step of the second product");

constexpr int STEPS = (HEAD_DIM + DEPTH - 1) / DEPTH, VALUE_TILES = (HEAD_DIM + TILE - 1) / TILE;
constexpr int BLOCK_TILES = BLOCK_ROWS / TILE, TILE_WORDS4 = TILE * DEPTH / PIECE, WAVES = ENCODER_THREADS / WAVE;
enum { QUERIES, KEYS, VALUES };

struct CacheTile {
  Words4 at[TILE_WORDS4];
  DEV Pieces of(int lane) const { return {{at[lane], at[WAVE + lane]}}; }
};

struct StagedBlock {
  QueryBlock queries[BLOCK_TILES][STEPS];
  CacheTile keys[BLOCK_TILES][STEPS], values[VALUE_TILES];
  int excess[32];  // by QUERIES, KEYS and VALUES; the rest keeps blocks on cache lines
};
static_assert(sizeof(StagedBlock) == STAGED_BLOCK_BYTES, "encoder.py reserves this much");

DEV float rotated(const AttendWithinArguments& op, const float* head, int row, int dim) {
  const int distance = op.pair_distance, span = dim / (2 * distance), within = dim - 2 * distance * span;
  const bool second = within >= distance;
  const float* angle = op.angles[row] + span * distance + (second ? within - distance : within);
  const float partner = second ? head[dim - distance] : -head[dim + distance];
  return fused(partner, angle[HEAD_DIM / 2], head[dim] * angle[0]);
}

// The grid is (block, head, which of the three). A wave reads DEPTH values of a row at a time.
KERNEL(ENCODER_THREADS) stage_blocks(const AttendWithinArguments op) {
  constexpr int WAVE_ROWS = BLOCK_ROWS / WAVES;
  __shared__ Words4 tiles[BLOCK_TILES * STEPS * TILE_WORDS4];
  await_inputs();
  if ((int)blockIdx.x >= *op.live_blocks) return;
  const RunBlock block = op.blocks[blockIdx.x];
  const int lane = threadIdx.x % WAVE, first = wave_index() * WAVE_ROWS, kind = blockIdx.z;
  const Rows source = kind == QUERIES ? op.q : kind == KEYS ? op.k : op.v;

  float values[STEPS][WAVE_ROWS], peak = 0;
  UNROLL for (int step = 0; step < STEPS; step++)
    UNROLL for (int i = 0; i < WAVE_ROWS; i++) {
      const int row = block.first_row + smaller(first + i, block.rows - 1);
      const int dim = smaller(step * DEPTH + lane, HEAD_DIM - 1);
      const float* head = source[row] + blockIdx.y * HEAD_DIM;
      const float value = kind != VALUES && op.angles.first ? rotated(op, head, row, dim) : head[dim];
      values[step][i] = first + i < block.rows && step * DEPTH + lane < HEAD_DIM ? value : 0.0f;
      peak = larger(peak, magnitude(values[step][i]));
    }
  const int excess = larger((int)(as_bits(group_max<ENCODER_THREADS>(peak)) >> 23) - 127 - 14, 0);

  UNROLL for (int step = 0; step < STEPS; step++)
    UNROLL for (int i = 0; i < WAVE_ROWS; i++) {
      const int row = first + i, dim = step * DEPTH + lane;
      const int tile = kind == VALUES ? dim / TILE : row / TILE * STEPS + step;
      const int place = kind == QUERIES ? query_place(row % TILE, lane)
                        : kind == KEYS  ? piece_place(row % TILE, lane) * PIECE + lane % PIECE
                                        : piece_place(dim % TILE, row) * PIECE + row % PIECE;
      ((u16*)tiles)[tile * TILE * DEPTH + place] = rounded_half(values[step][i] * two_to(-excess));
    }
  __syncthreads();

  StagedBlock& staged = op.staged[blockIdx.y * op.block_capacity + blockIdx.x];
  Words4* out = (Words4*)&staged + kind * BLOCK_TILES * STEPS * TILE_WORDS4;
  const int count = (kind == VALUES ? VALUE_TILES : BLOCK_TILES * STEPS) * TILE_WORDS4;
  for (int i = threadIdx.x; i < count; i += ENCODER_THREADS) out[i] = tiles[i];
  if (threadIdx.x == 0) staged.excess[kind] = excess;
}

// Combines, for each of a lane's two runs, all that the wave holds for the run's query.
template <int MASK = 16, class Combine> DEV void across_query(float (&runs)[2], Combine combine) {
  if constexpr (MASK > 1)
    across_query<MASK / 2>(runs, combine);
  else if (run_query(0, 0) == run_query(0, 1))
    runs[0] = runs[1] = combine(runs[0], runs[1]);
  if (run_query(MASK, 0) != run_query(0, 0)) return;
  runs[0] = combine(runs[0], exchange<MASK>(runs[0]));
  runs[1] = run_query(0, 0) == run_query(0, 1) ? runs[0] : combine(runs[1], exchange<MASK>(runs[1]));
}

// One tile of queries' softmax so far. Scores are in powers of two, and each lane totals its own weights.
struct RunningSoftmax {
  float top[2], total[2];
  Sums sums[VALUE_TILES];

  // `rise` is how far the sums' unit has just grown, and `lag` how far this block's values are below it.
  DEV void weigh(const Sums (&scores)[BLOCK_TILES], float scale, int rise, int lag, QueryBlock& weights, int lane) {
    float best[2], fade[2];
    UNROLL for (int run = 0; run < 2; run++) {
      best[run] = -INFINITE;
      UNROLL for (int tile = 0; tile < BLOCK_TILES; tile++)
        UNROLL for (int i = 0; i < 4; i++) best[run] = larger(best[run], scores[tile].run[run].at[i]);
    }
    across_query(best, Larger());
    UNROLL for (int run = 0; run < 2; run++) {
      best[run] = larger(top[run], best[run] * scale);
      fade[run] = power_of_two(top[run] - best[run]);
      top[run] = best[run], total[run] *= fade[run], fade[run] *= two_to(-rise);
    }
    if (ballot(fade[0] != 1.0f || fade[1] != 1.0f))
      UNROLL for (int tile = 0; tile < VALUE_TILES; tile++)
        UNROLL for (int i = 0; i < 8; i++) sums[tile].run[i / 4].at[i % 4] *= fade[i / 4];

    // A lane's eight weights of a tile are one piece of the next product's queries.
    UNROLL for (int tile = 0; tile < BLOCK_TILES; tile++) {
      Words4 piece = {};
      UNROLL for (int run = 0; run < 2; run++)
        UNROLL for (int i = 0; i < 4; i++) {
          const float weight = power_of_two(scores[tile].run[run].at[i] * scale - top[run]);
          const int place = query_place(run_query(0, run), run_output(0, run) + i);
          piece.at[place / 2] |= (u32)rounded_half(weight * two_to(-lag)) << place % 2 * 16;
          total[run] += weight;
        }
      weights.at[query_place(run_query(lane, 0), tile * TILE + run_output(lane, 0)) / PIECE] = piece;
    }
  }
};

// The grid is (tasks of a wave each, head).
KERNEL(ENCODER_THREADS) attend_within(const AttendWithinArguments op) {
  constexpr int BLOCK_TASKS = BLOCK_TILES / QUERY_TILES;
  __shared__ QueryBlock all_queries[WAVES][QUERY_TILES][STEPS], all_weights[WAVES][QUERY_TILES];
  await_inputs();
  const int lane = threadIdx.x % WAVE, wave = wave_index(), task = blockIdx.x * WAVES + wave;
  const int index = task / BLOCK_TASKS, first_tile = task % BLOCK_TASKS * QUERY_TILES;
  if (index >= *op.live_blocks) return;
  const RunBlock block = op.blocks[index];
  const StagedBlock* staged = op.staged + blockIdx.y * op.block_capacity;
  auto& queries = all_queries[wave];
  auto& weights = all_weights[wave];
  UNROLL for (int i = 0; i < QUERY_TILES * STEPS * TILE_WORDS4; i += WAVE)
    ((Words4*)queries)[i + lane] = ((const Words4*)staged[index].queries[first_tile])[i + lane];
  const float query_scale = op.scale * LOG2_E * two_to(staged[index].excess[QUERIES]);

  RunningSoftmax softmax[QUERY_TILES] = {};
  UNROLL for (int q = 0; q < QUERY_TILES; q++) softmax[q].top[0] = softmax[q].top[1] = -INFINITE;
  int unit = 0;
  const StagedBlock* seen = staged + block.run_first_block;
  NO_UNROLL for (int keys = block.run_rows; keys > 0; keys -= BLOCK_ROWS, seen++) {
    Pieces key_pieces[STEPS][BLOCK_TILES], value_pieces[VALUE_TILES];
    UNROLL for (int step = 0; step < STEPS; step++)
      UNROLL for (int tile = 0; tile < BLOCK_TILES; tile++)
        key_pieces[step][tile] = seen->keys[tile][step].of(lane);
    const int key_excess = seen->excess[KEYS], value_excess = seen->excess[VALUES];
    wave_barrier();  // the queries are written, and the last block's weights are read
    Sums scores[QUERY_TILES][BLOCK_TILES] = {};
    UNROLL for (int step = 0; step < STEPS; step++)
      UNROLL for (int tile = 0; tile < BLOCK_TILES; tile++) {
        const CacheSide side = cache_side(key_pieces[step][tile], lane);
        UNROLL for (int q = 0; q < QUERY_TILES; q++) multiply_add(scores[q][tile], queries[q][step], side, lane);
      }
    UNROLL for (int tile = 0; tile < VALUE_TILES; tile++) value_pieces[tile] = seen->values[tile].of(lane);

    if (keys < BLOCK_ROWS)
      UNROLL for (int tile = 0; tile < BLOCK_TILES; tile++)
        UNROLL for (int i = 0; i < 8; i++)
          if (tile * TILE + run_output(lane, i / 4) + i % 4 >= keys)
            UNROLL for (int q = 0; q < QUERY_TILES; q++) scores[q][tile].run[i / 4].at[i % 4] = -INFINITE;
    const int rise = larger(value_excess - unit, 0);
    unit += rise;
    UNROLL for (int q = 0; q < QUERY_TILES; q++)
      softmax[q].weigh(scores[q], query_scale * two_to(key_excess), rise, unit - value_excess, weights[q], lane);
    wave_barrier();
    UNROLL for (int tile = 0; tile < VALUE_TILES; tile++) {
      const CacheSide side = cache_side(value_pieces[tile], lane);
      UNROLL for (int q = 0; q < QUERY_TILES; q++) multiply_add(softmax[q].sums[tile], weights[q], side, lane);
    }
  }

  UNROLL for (int q = 0; q < QUERY_TILES; q++) across_query(softmax[q].total, Add());
  UNROLL for (int q = 0; q < QUERY_TILES; q++)
    UNROLL for (int run = 0; run < 2; run++) {
      const int row = (first_tile + q) * TILE + run_query(lane, run);
      const float share = reciprocal(softmax[q].total[run]) * two_to(unit);
      UNROLL for (int tile = 0; tile < VALUE_TILES; tile++) {
        const int dim = tile * TILE + run_output(lane, run);
        Floats4 values = softmax[q].sums[tile].run[run];
        UNROLL for (int i = 0; i < 4; i++) values.at[i] *= share;
        if (row < block.rows && dim < HEAD_DIM)
          store4(op.out[block.first_row + row] + blockIdx.y * HEAD_DIM + dim, values);
      }
    }
}
