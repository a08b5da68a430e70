// A workgroup's attention over one page, in three phases. Waves divide the keys and compute scores;
// threads divide the queries and turn scores into weights; waves divide the value dimensions and add up.
//
// So each cached element is needed by one lane alone. It is requested a page ahead: into that lane's
// registers, or into shared memory where copies are asynchronous.
// Macros: those of heads.h and tasks.h, BLOCK_THREADS and SHARED_BYTES.
#pragma once
#include "mixers/heads.h"
#include "mixers/latent.h"
#include "mixers/tasks.h"

constexpr int WAVES = BLOCK_THREADS / WAVE;
constexpr int QUERY_TILES = QUERIES / TILE;
constexpr int KEY_TILES = PAGE_TOKENS / TILE;
constexpr int SCORE_PARTS = WAVES / KEY_TILES;  // waves that divide a key's dimensions
constexpr int PART_BLOCKS = DIM_BLOCKS / SCORE_PARTS;
constexpr int DIM_TILES = VALUE_DIM / TILE;
constexpr int WAVE_DIM_TILES = (DIM_TILES + WAVES - 1) / WAVES;
constexpr int QUERY_LANES = PAGE_TOKENS / 4;  // the lanes that weigh one query's scores
constexpr int PASS_QUERIES = BLOCK_THREADS / QUERY_LANES;
constexpr int PASSES = QUERIES / PASS_QUERIES;
// A page of the widest heads fits in registers only one side at a time, so none is requested a page ahead.
constexpr bool SIDES_IN_TURN = !ASYNC_COPIES && DIM > 256;

template <bool Q8> struct Staged { Words4 at[ASYNC_COPIES ? Pages<Q8>::HEAD_BYTES / 16 : 1]; };

template <bool Q8> DEV void stage(Staged<Q8>& staged, const u8* head) {
  constexpr int COUNT = Pages<Q8>::HEAD_BYTES / 16;
  UNROLL for (int first = 0; first < COUNT; first += BLOCK_THREADS) {
    const int i = first + threadIdx.x;
    if (first + BLOCK_THREADS <= COUNT || i < COUNT)
      copy_async(&staged.at[staged_piece(i)], (const Words4*)head + i);
  }
}

struct Shared {
  Staged<KEYS_Q8> keys;
#if !LATENT
  Staged<VALUES_Q8> values;
#endif
  QueryBlock queries[QUERY_TILES][DIM_BLOCKS];
  QueryBlock weights[QUERY_TILES][POSITION_BLOCKS];
  float scores[SCORE_PARTS][QUERIES][PAGE_TOKENS + SCORE_PADDING];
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

// What becomes of the sums at the end of a page.
struct Ending {
  bool closes;  // the segment ends
  bool folds;   // and joins the ones before it
  int offset;   // from a query's first partial
};

struct Attention {
  Shared& shared;
  const Task& task;
  const int wave, lane;
  KeyBlock<KEYS_Q8> keys[PART_BLOCKS];
  ValueBlock<VALUES_Q8> values[WAVE_DIM_TILES][POSITION_BLOCKS];
  Sums sums[QUERY_TILES][WAVE_DIM_TILES];
  Softmax softmax[PASSES];  // the weight is this lane's part

  DEV int key_tile() const { return wave % KEY_TILES; }
  DEV int score_part() const { return wave / KEY_TILES; }
  DEV int dim_tile(int i) const { return wave * WAVE_DIM_TILES + i; }
  DEV int sum_start(int i) const { return LATENT ? dim_tile(0) * TILE + 4 * i : dim_tile(i) * TILE; }
  DEV bool has_dim_tile(int i) const { return DIM_TILES % WAVES == 0 || dim_tile(i) < DIM_TILES; }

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
    constexpr int AT_ONCE = SIDES_IN_TURN ? 1 : QUERY_TILES % 2 ? 2 : 4;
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

  DEV void load_keys(u8* head) {
    int lane = SIDES_IN_TURN ? unhoisted(this->lane) : this->lane;
    if (LATENT && ASYNC_COPIES) lane = staged_piece(key_tile() * DIM_BLOCKS * BLOCK_PIECES + lane) % WAVE;
    UNROLL for (int i = 0; i < PART_BLOCKS; i++)
      keys[i].fetch(head, key_tile(), score_part() * PART_BLOCKS + i, lane);
  }

#if LATENT
  DEV void load_values(u8* head) {
    const int lane = unhoisted(this->lane);
    UNROLL for (int block = 0; block < POSITION_BLOCKS; block++) {
      ValueBlock<VALUES_Q8> tiles[WAVE_DIM_TILES];
      UNROLL for (int piece = 0; piece < 2; piece++) {
        const int dim = DIM - VALUE_DIM + dim_tile(0) * TILE + LATENT_TILES * piece_output(lane, piece);
        gather_values(tiles, piece, head, dim, block * DEPTH + piece_depth(lane, piece));
      }
      UNROLL for (int i = 0; i < WAVE_DIM_TILES; i++) values[i][block] = tiles[i];
    }
  }

  // Where pages are staged, `score` takes the values along with the keys.
  DEV void request_values(u8* head) {
    if (!ASYNC_COPIES) load_values(head);
  }
#else
  DEV void load_values(u8* head) {
    const int lane = SIDES_IN_TURN ? unhoisted(this->lane) : this->lane;
    UNROLL for (int i = 0; i < WAVE_DIM_TILES; i++) {
      UNROLL for (int block = 0; block < POSITION_BLOCKS; block++)
        values[i][block].fetch(head, has_dim_tile(i) ? dim_tile(i) : 0, block, lane);
    }
  }

  DEV void request_values(u8* head) { ASYNC_COPIES ? stage(shared.values, head) : load_values(head); }
#endif

  DEV void request_keys(u8* head) { ASYNC_COPIES ? stage(shared.keys, head) : load_keys(head); }

  DEV void start_segment() {
    UNROLL for (int pass = 0; pass < PASSES; pass++) softmax[pass] = {NO_SCORE, 0.f};
    UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
      UNROLL for (int i = 0; i < WAVE_DIM_TILES; i++) sums[tile][i] = {};
    }
  }

  DEV void score() {
    if (ASYNC_COPIES) load_keys((u8*)shared.keys.at);
    Sums scores[QUERY_TILES] = {};
    UNROLL for (int i = 0; i < PART_BLOCKS; i++) {
      const CacheSide cached = cache_side(keys[i].decoded(), lane);
      UNROLL for (int tile = 0; tile < QUERY_TILES; tile++)
        multiply_add(scores[tile], shared.queries[tile][score_part() * PART_BLOCKS + i], cached, lane);
    }
    UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
      UNROLL for (int run = 0; run < 2; run++) {
        float* row = shared.scores[score_part()][tile * TILE + run_query(lane, run)];
        *(Floats4*)(row + key_tile() * TILE + run_output(lane, run)) = scores[tile].run[run];
      }
    }
    if (LATENT && ASYNC_COPIES) load_values((u8*)shared.keys.at);
  }

  DEV void weigh(const AttendArguments& op, int page) {
    const int key = lane % QUERY_LANES * 4, position = page * PAGE_TOKENS + key;
    Floats4 scores[PASSES];
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
      const int query = pass_query(pass), own = shared.positions[query];
      const int first = WINDOW ? larger(op.first_key, own + 1 - WINDOW) : op.first_key;
      const int last = CAUSAL || own < 0 ? shared.last(query) : task.last_position;
      scores[pass] = load4(&shared.scores[0][query][key]);
      const Floats4 rest = load4(&shared.scores[SCORE_PARTS - 1][query][key]);
      UNROLL for (int i = 0; i < 4; i++) {
        const float dot = SCORE_PARTS > 1 ? scores[pass].at[i] + rest.at[i] : rest.at[i];
        scores[pass].at[i] = position + i >= first && position + i <= last ? dot * op.log2_scale : -INFINITE;
      }
    }
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
      const int query = pass_query(pass);
      float top = softmax[pass].top;
      UNROLL for (int i = 0; i < 4; i++) top = larger(top, scores[pass].at[i]);
      top = wave_max<QUERY_LANES>(top);
      const float shrink = power_of_two(softmax[pass].top - top);
      softmax[pass] = {top, softmax[pass].weight * shrink};
      UNROLL for (int i = 0; i < 4; i += 2) {
        const float even = power_of_two(scores[pass].at[i] - top),
                    odd = power_of_two(scores[pass].at[i + 1] - top);
        softmax[pass].weight += even + odd;
        u32* block = (u32*)&shared.weights[query / TILE][key / DEPTH];
        const u32 pair = rounded_half(even) | (u32)rounded_half(odd) << 16;
        const bool unpaired = ZERO_SIGNS_LEAK && CAUSAL && position + i == shared.last(query);
        block[query_place(query % TILE, key % DEPTH + i) / 2] = unpaired ? 0 : pair;
        if (unpaired) shared.unpaired[query] = pair;
      }
      if (key == 0) shared.shrinks[query] = shrink;
    }
  }

  DEV int pass_query(int pass) const { return pass * PASS_QUERIES + threadIdx.x / QUERY_LANES; }

  DEV void close_softmax(const Partials& partials, const Ending& ending) {
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
      const int query = unhoisted(pass_query(pass));
      const Softmax segment = {softmax[pass].top, wave_sum<QUERY_LANES>(softmax[pass].weight)};
      if (lane % QUERY_LANES || query >= task.queries) continue;
      if (ending.folds) shared.folds[query] = fold_in(shared.totals[query], segment);
      else shared.totals[query] = segment;
      partials.softmax[shared.partials[query] + ending.offset] = shared.totals[query];
    }
  }

  DEV void add_values(const AttendArguments& op, int page) {
    // Only the page's positions in [low, high) are known to have been written.
    const int start = page * PAGE_TOKENS, low = op.first_key - start;
    const int high = task.last_position + 1 - start;
#if !LATENT
    if (ASYNC_COPIES) load_values((u8*)shared.values.at);
#endif
    UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
      UNROLL for (int run = 0; run < 2; run++) {
        const float shrink = shared.shrinks[tile * TILE + run_query(lane, run)];
        UNROLL for (int i = 0; i < WAVE_DIM_TILES * 4; i++) sums[tile][i / 4].run[run].at[i % 4] *= shrink;
      }
    }
    UNROLL for (int block = 0; block < POSITION_BLOCKS; block++) {
      Pieces pieces[WAVE_DIM_TILES];
      UNROLL for (int i = 0; i < WAVE_DIM_TILES; i++) pieces[i] = values[i][block].decoded();
      if (low > 0 || high < PAGE_TOKENS) {
        UNROLL for (int i = 0; i < WAVE_DIM_TILES; i++)
          clear_outside(pieces[i], low - block * DEPTH, high - block * DEPTH, unhoisted(lane));
      }
      UNROLL for (int i = 0; i < WAVE_DIM_TILES; i++) {
        const CacheSide cached = cache_side(pieces[i], lane);
        UNROLL for (int tile = 0; tile < QUERY_TILES; tile++)
          multiply_add(sums[tile][i], shared.weights[tile][block], cached, lane);
      }
      add_unpaired(pieces, start + block * DEPTH);
    }
  }

  // At an even position, a query's last key would share a pair (tiles.h) with the masked key after it,
  // whose value is there in a prefill but not in a decode. So its term is left out above, and is added
  // here with the odd positions cleared. Only the blocks on the diagonal pay for this.
  // A window's edge needs no such care: the masked value before it is the same in every step.
  DEV void add_unpaired(Pieces (&pieces)[WAVE_DIM_TILES], int start) {
#if ZERO_SIGNS_LEAK && CAUSAL
    const int first_position = task.sequence.start + task.first_query / GROUP;
    if (first_position >= start + DEPTH || task.last_position < start) return;
    UNROLL for (int i = 0; i < WAVE_DIM_TILES; i++) {
      UNROLL for (int word = 0; word < 8; word++) pieces[i].at[word / 4].at[word % 4] &= 0xffff;
      const CacheSide cached = cache_side(pieces[i], lane);
      UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
        const int query = tile * TILE + run_query(unhoisted(lane), 0);
        multiply_add_one(sums[tile][i], shared.unpaired[query], shared.last(query) - start, cached);
      }
    }
#endif
  }

  // An unsplit task's total stays in memory, where only the lane that wrote an element reads it.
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
            const Floats4 total = load4(row + sum_start(i));
            Floats4& own = sums[tile][i].run[run];
            UNROLL for (int j = 0; j < 4; j++) own.at[j] = fold(total.at[j], own.at[j]);
          }
        }
      }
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
