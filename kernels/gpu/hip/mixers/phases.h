// A workgroup's attention over one page, in three phases. Waves divide the keys and compute scores;
// threads divide the queries and turn scores into weights; waves divide the value dimensions and add up.
// Macros: those of fetching.h, heads.h and tasks.h, and SHARED_BYTES.
#pragma once
#include "mixers/fetching.h"
#include "mixers/heads.h"
#include "mixers/tasks.h"

constexpr int QUERY_TILES = QUERIES / TILE;
constexpr int QUERY_LANES = PAGE_TOKENS / 4;  // the lanes that weigh one query's scores
constexpr int PASS_QUERIES = BLOCK_THREADS / QUERY_LANES;
constexpr int PASSES = QUERIES / PASS_QUERIES;
constexpr int SCORE_STRIDE = PAGE_TOKENS + SCORE_PADDING;
constexpr int BLOCKS_AT_ONCE = BY_BLOCKS ? 1 : WAVE_DIM_TILES;  // of values, which share a read of the weights
// Where registers allow, an unsplit task's totals stay in them until its end.
constexpr bool HOLDS_TOTALS = BY_BLOCKS && DIM <= 256;

struct Shared {
  StagedPage page;
  QueryBlock queries[QUERY_TILES][DIM_BLOCKS];
  QueryBlock weights[QUERY_TILES][POSITION_BLOCKS];
  float scores[SCORE_PARTS][QUERIES][SCORE_STRIDE];
  Softmax totals[QUERIES];  // of the segments that an unsplit task has passed
  Fold folds[QUERIES];
  float shrinks[QUERIES];  // what this page's scores do to the sums so far
  int partials[QUERIES];   // where a query's first partial lies
  int positions[QUERIES];  // -1 past the task's queries
  u32 unpaired[QUERIES];   // the weight that `add_unpaired` adds
#if IMAGES
  int lasts[QUERIES];  // the last position that a causal query sees
  DEV int last(int query) const { return lasts[query]; }
#else
  DEV int last(int query) const { return positions[query]; }
#endif
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "attention.py must ask for enough");

struct Attention : WaveBlocks {
  Shared& shared;
  const Task& task;
  Sums sums[QUERY_TILES][WAVE_DIM_TILES], totals[QUERY_TILES][WAVE_DIM_TILES];
  Softmax softmax[PASSES];  // the weight is this lane's part

  DEV int sum_start(int i) const { return LATENT ? dim_tile(0) * TILE + 4 * i : dim_tile(i) * TILE; }

  DEV void stage_queries(const AttendArguments& op, int kv_head, int heads) {
    if (const int query = threadIdx.x; query < QUERIES)
      shared.positions[query] =
          query < task.queries ? task.sequence.start + (task.first_query + query) / GROUP : -1;
#if IMAGES
    if (const int query = threadIdx.x; query < QUERIES) {
      const int row = task.sequence.first_row + (task.first_query + query) / GROUP;
      shared.lasts[query] = query < task.queries ? shared.positions[query] + rows_ahead(op.images, row) : -1;
    }
#endif
    constexpr int AT_ONCE = !ASYNC_COPIES && DIM > 256 ? 1 : QUERY_TILES % 2 ? 2 : 4;
    static_assert(QUERIES % (AT_ONCE * WAVES) == 0, "a round stores all of its queries");
    NO_UNROLL for (int first = wave; first < task.queries; first += AT_ONCE * WAVES) {
      Head q[AT_ONCE];
      int places[AT_ONCE];
      UNROLL for (int j = 0; j < AT_ONCE; j++) {
        const u32 number = task.first_query + smaller(first + j * WAVES, task.queries - 1);
        const int row = task.sequence.first_row + number / GROUP, head = kv_head * GROUP + number % GROUP;
        q[j] = transformed(op.q[row] + head * op.head_stride, op.norm, op.rope, row, lane);
        places[j] = task.sequence.place(number / GROUP) * heads + head;
      }
      UNROLL for (int j = 0; j < AT_ONCE; j++) {
        const u32 query = first + j * WAVES;
        UNROLL for (int i = 0; i < DIM_BLOCKS; i++)
          ((u16*)&shared.queries[query / TILE][i])[query_place(query % TILE, lane)] =
              rounded_half(q[j].at[i]);
        if (lane == 0) shared.partials[query] = places[j];
      }
    }
  }

  DEV void start_segment() {
    UNROLL for (int pass = 0; pass < PASSES; pass++) softmax[pass] = {NO_SCORE, 0.f};
    UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
      UNROLL for (int i = 0; i < WAVE_DIM_TILES; i++) sums[tile][i] = {};
    }
  }

  DEV void score(const Sides& sides) {
    if (ASYNC_COPIES) load_keys((u8*)staged.keys.at);
    const int lane = fresh_lane();
    Sums scores[QUERY_TILES] = {};
    UNROLL for (int i = 0; i < PART_BLOCKS; i++) {
      Pieces pieces[KEY_SHARES];
      UNROLL for (int share = 0; share < KEY_SHARES; share++) pieces[share] = keys[i][share].decoded();
      const CacheSide cached = cache_side(pieces, lane);
      UNROLL for (int tile = 0; tile < QUERY_TILES; tile++)
        multiply_add(scores[tile], shared.queries[tile][score_part() * PART_BLOCKS + i], cached, lane);
      request_after(i, sides, lane);
    }
    UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
      UNROLL for (int run = 0; run < 2; run++) {
        float* row = shared.scores[score_part()][tile * TILE + run_query(lane, run)];
        *(Floats4*)(row + key_tile() * TILE + run_output(lane, run)) = scores[tile].run[run];
      }
    }
    if (LATENT && ASYNC_COPIES) load_values((u8*)staged.keys.at);
  }

  DEV void raise_tops(const Floats4 (&scores)[PASSES], float scale, float (&shrinks)[PASSES]) {
    float bests[PASSES];
    bool rises = false;
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
      const float* own = scores[pass].at;
      bests[pass] = larger(larger(larger(own[0], own[1]), own[2]), own[3]) * scale;
      rises |= is_well_above(bests[pass], softmax[pass].top);
      shrinks[pass] = 1;
    }
    if (!ballot(rises)) return;
    UNROLL for (int pass = 0; pass < PASSES; pass++)
      shrinks[pass] = softmax[pass].follow(wave_max<QUERY_LANES>(bests[pass]));
  }

  // A pass's places are at fixed distances from the first's, so they share their addresses' registers.
  template <bool MASKED> DEV void weigh(const AttendArguments& op, int page) {
    const u32 thread = (MASKED ? unhoisted(threadIdx.x) : threadIdx.x) & (BLOCK_THREADS - 1);
    const int own_query = thread / QUERY_LANES, key = thread % QUERY_LANES * 4;
    const int position = page * PAGE_TOKENS + key;
    u32* weights = (u32*)&shared.weights[0][key / DEPTH] + query_place(own_query, key % DEPTH) / 2;
    Floats4 scores[PASSES];
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
      const int query = pass * PASS_QUERIES + own_query, own = shared.positions[query];
      const int first = WINDOW ? larger(op.first_key, own + 1 - WINDOW) : op.first_key;
      const int last = CAUSAL || own < 0 ? shared.last(query) : task.last_position;
      const float* row = &shared.scores[0][own_query][key] + pass * PASS_QUERIES * SCORE_STRIDE;
      scores[pass] = load4(row);
      const Floats4 rest = load4(row + (SCORE_PARTS - 1) * QUERIES * SCORE_STRIDE);
      UNROLL for (int i = 0; i < 4; i++) {
        const float dot = SCORE_PARTS > 1 ? scores[pass].at[i] + rest.at[i] : rest.at[i];
        scores[pass].at[i] = !MASKED || (position + i >= first && position + i <= last) ? dot : -INFINITE;
      }
    }
    float shrinks[PASSES];
    raise_tops(scores, op.log2_scale, shrinks);
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
      const int first = pass * PASS_QUERIES, query = first + own_query;
      const float *own = scores[pass].at, top = softmax[pass].top;
      UNROLL for (int i = 0; i < 4; i += 2) {
        const float even = power_of_two(fused(own[i], op.log2_scale, -top));
        const float odd = power_of_two(fused(own[i + 1], op.log2_scale, -top));
        softmax[pass].weight += even + odd;
        const u32 pair = paired_halves(even, odd);
        const bool unpaired = MASKED && ZERO_SIGNS_LEAK && CAUSAL && position + i == shared.last(query);
        weights[(first / TILE * TILE * PAGE_TOKENS + query_place(first % TILE, i)) / 2] = unpaired ? 0 : pair;
        if (unpaired) shared.unpaired[query] = pair;
      }
    }
    if (key == 0) {
      UNROLL for (int pass = 0; pass < PASSES; pass++)
        (shared.shrinks + own_query)[pass * PASS_QUERIES] = shrinks[pass];
    }
  }

  DEV void close_softmax(const Partials& partials, const Ending& ending) {
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
      const int query = pass * PASS_QUERIES + (u32)unhoisted(threadIdx.x) / QUERY_LANES;
      const Softmax segment = {softmax[pass].top, wave_sum<QUERY_LANES>(softmax[pass].weight)};
      if (lane % QUERY_LANES || query >= task.queries) continue;
      if (ending.folds) shared.folds[query] = fold_in(shared.totals[query], segment);
      else shared.totals[query] = segment;
      if (ending.hands_in) partials.softmax[shared.partials[query] + ending.offset] = shared.totals[query];
    }
  }

  DEV void add_values(const AttendArguments& op, int page, const Sides& sides) {
#if !LATENT
    if (ASYNC_COPIES) load_values((u8*)staged.values.at);
#endif
    const int lane = fresh_lane();
    const float early = shared.shrinks[lane % QUERIES], late = shared.shrinks[QUERIES - 1 - lane % QUERIES];
    if (ballot(smaller(early, late) < 1)) {
      UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
        UNROLL for (int run = 0; run < 2; run++) {
          const float shrink = shared.shrinks[tile * TILE + run_query(lane, run)];
          UNROLL for (int i = 0; i < WAVE_DIM_TILES * 4; i++) sums[tile][i / 4].run[run].at[i % 4] *= shrink;
        }
      }
    }
    UNROLL for (int first = 0; first < VALUE_BLOCKS; first += BLOCKS_AT_ONCE) {
      const int block = first / WAVE_DIM_TILES, first_tile = first % WAVE_DIM_TILES;
      const int start = page * PAGE_TOKENS + block * DEPTH;
      Pieces pieces[BLOCKS_AT_ONCE][VALUE_SHARES];
      UNROLL for (int i = 0; i < BLOCKS_AT_ONCE; i++) {
        UNROLL for (int share = 0; share < VALUE_SHARES; share++)
          pieces[i][share] = values[block][share][first_tile + i].decoded();
      }
      // Only the positions in [low, high) are known to have been written.
      const int low = op.first_key - start, high = task.last_position + 1 - start;
      if (low > 0 || high < DEPTH) {
        UNROLL for (int i = 0; i < BLOCKS_AT_ONCE; i++) {
          UNROLL for (int share = 0; share < VALUE_SHARES; share++)
            clear_outside(pieces[i][share], low, high, share_lane<VALUE_SHARES>(unhoisted(lane), share));
        }
      }
      UNROLL for (int i = 0; i < BLOCKS_AT_ONCE; i++) {
        const CacheSide cached = cache_side(pieces[i], lane);
        UNROLL for (int tile = 0; tile < QUERY_TILES; tile++)
          multiply_add(sums[tile][first_tile + i], shared.weights[tile][block], cached, lane);
      }
      UNROLL for (int i = 0; i < BLOCKS_AT_ONCE; i++) add_unpaired(pieces[i], first_tile + i, start);
      request_after(PART_BLOCKS + first, sides, lane);
    }
  }

  // At an even position, a query's last key would share a pair (tiles.h) with the masked key after it,
  // whose value is there in a prefill but not in a decode. So its term is left out above, and is added
  // here with the odd positions cleared. Only the blocks on the diagonal pay for this.
  // A window's edge needs no such care: the masked value before it is the same in every step.
  DEV void add_unpaired(Pieces (&pieces)[VALUE_SHARES], int i, int start) {
#if ZERO_SIGNS_LEAK && CAUSAL
    const int first_position = task.sequence.start + task.first_query / GROUP;
    if (first_position >= start + DEPTH || task.last_position < start) return;
    UNROLL for (int word = 0; word < 8 * VALUE_SHARES; word++)
      pieces[word / 8].at[word / 4 % 2].at[word % 4] &= 0xffff;
    const CacheSide cached = cache_side(pieces, lane);
    UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
      const int query = tile * TILE + run_query(unhoisted(lane), 0);
      multiply_add_one(sums[tile][i], shared.unpaired[query], shared.last(query) - start, cached);
    }
#endif
  }

  // Totals that are not held stay in memory, where only the lane that wrote an element reads it.
  DEV void close_sums(const Partials& partials, const Ending& ending) {
    const int lane = unhoisted(this->lane);
    // A run of sums[tile][i] lies at `spread` times its first output, plus sum_start(i).
    constexpr int spread = LATENT ? LATENT_TILES : 1;
#if LATENT
    UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) sums_in_order(sums[tile]);
#endif
    if (ending.folds) {
      UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
        UNROLL for (int run = 0; run < 2; run++) {
          const int query = smaller(tile * TILE + run_query(lane, run), task.queries - 1);
          const Fold fold = shared.folds[query];
          const float* row =
              partials.sums + (i64)shared.partials[query] * VALUE_DIM + spread * run_output(lane, run);
          UNROLL for (int i = 0; i < WAVE_DIM_TILES; i++) {
            if (!has_dim_tile(i)) continue;
            const Floats4 total = HOLDS_TOTALS ? totals[tile][i].run[run] : load4(row + sum_start(i));
            Floats4& own = sums[tile][i].run[run];
            UNROLL for (int j = 0; j < 4; j++) own.at[j] = fold(total.at[j], own.at[j]);
          }
        }
      }
    }
    if constexpr (HOLDS_TOTALS) {
      UNROLL for (int i = 0; i < QUERY_TILES * WAVE_DIM_TILES; i++)
        totals[i / WAVE_DIM_TILES][i % WAVE_DIM_TILES] = sums[i / WAVE_DIM_TILES][i % WAVE_DIM_TILES];
      if (!ending.hands_in) return;
    }
    UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
      UNROLL for (int run = 0; run < 2; run++) {
        const int query = tile * TILE + run_query(lane, run);
        if (query >= task.queries) continue;
        float* row = partials.sums + (i64)(shared.partials[query] + ending.offset) * VALUE_DIM +
                     spread * run_output(lane, run);
        UNROLL for (int i = 0; i < WAVE_DIM_TILES; i++)
          if (has_dim_tile(i)) store4(row + sum_start(i), sums[tile][i].run[run]);
      }
    }
  }
};
