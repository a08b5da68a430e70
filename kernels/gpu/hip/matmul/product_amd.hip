// Quantised weights times the operand on AMD, for any number of tokens.
//
// The arithmetic, for one row and token: WMMA adds 16 columns at a time to one float32 sum, in ascending order,
// from zero. The sum is multiplied by the row's restorer (widen.h). So no wave shares a row with another.
//
// A workgroup has TOKENS tokens. Each of its ROW_WAVES waves has BANDS bands of weights, which it streams into
// registers. They go through the columns in steps (feed_amd.h), and load AHEAD steps before they multiply.
// TYPES lists the weights' types. CODEBOOK_WORDS of their codebooks are copied to shared memory.
#include "copied_codebooks.h"
#include "feed_amd.h"
#include "tile_amd.h"
#include "types/all.h"

constexpr int TILES = (TOKENS + TILE_TOKENS - 1) / TILE_TOKENS, PASS_TOKENS = TOKENS / TILES;
constexpr int SLAB_WAVES = SLAB_ROWS / BAND_ROWS / BANDS, SLABS = ROW_WAVES / SLAB_WAVES;
// Halves that are widened together, so that a wave with little to multiply waits less often for shared memory.
constexpr int HELD_HALVES = TILES * BANDS < STEP_HALVES ? STEP_HALVES / (TILES * BANDS) : 1;
// The next tile of tokens is read while one is multiplied, unless a mix of types needs those registers.
template <class... Types> constexpr bool MIXED = sizeof...(Types) > 1;
constexpr int TILES_AHEAD = TOKENS > 64 && MIXED<TYPES> ? 0 : 1;
constexpr int HALF_BYTES = STEP_BYTES / STEP_HALVES;
constexpr int RING_BLOCKS = AHEAD / BLOCK_STEPS + 1, RING = RING_BLOCKS * BLOCK_STEPS;  // steps, in registers

struct SharedMemory {
  union {
    Stage stages[FEEDS][2];
    float sums[SLABS][PASS_TOKENS][TOKEN_STRIDE];
  };
  TokenNotes notes;
  Words4 codebooks[CODEBOOK_WORDS / 4];
};

// A wave's rows. Those past the matrix's end repeat its last band, and are never stored.
struct WaveRows {
  const u8* bands[BANDS];
  RowScale scales[BANDS];

  DEV WaveRows(const PackedMatrix& matrix, int expert, int first_row, u32 lane) {
    UNROLL for (int band = 0; band < BANDS; band++) {
      const int row = smaller(first_row + band * BAND_ROWS, matrix.rows - 1);
      const u32 index = broadcast(band_index(matrix, expert, row), 0);
      bands[band] = band_at(matrix, index);
      scales[band] = {matrix.exponents[index * BAND_ROWS + lane % BAND_ROWS]};
    }
  }
};

// Tiles past the first `count` tokens are skipped.
template <class Type>
DEV void add_step(Sums (&sums)[TILES][BANDS], const BandWeights<Type> (&weights)[BANDS], const WaveRows& rows,
                  const Stage& stage, int step, int count, const u32* codebooks, u32 lane) {
  const u8* first = (const u8*)stage.tokens[lane % PASS_TOKENS] + fragment_offset(lane);
  Ramp ramps[BANDS][STEP_HALVES];  // made together, since they share most of their work
  unrolled<BANDS * STEP_HALVES>([&](int at) INLINED {
    const int band = at / STEP_HALVES, half = at % STEP_HALVES;
    ramps[band][half] = ramp_of<Type>(weights[band].header, step * STEP_HALVES + half, rows.scales[band].unit());
  });
  unrolled<STEP_HALVES / HELD_HALVES>([&](int turn) INLINED {
    const int start = turn * HELD_HALVES;
    const auto tokens_at = [&](int tile, int i) INLINED {
      return *(const Fragment*)(first + tile * TILE_TOKENS * sizeof stage.tokens[0] + (start + i) * HALF_BYTES);
    };
    Fragment tokens[TILES][HELD_HALVES], fragments[HELD_HALVES][BANDS];
    unrolled<HELD_HALVES>([&](int i) INLINED {
      tokens[0][i] = tokens_at(0, i);
      UNROLL for (int band = 0; band < BANDS; band++)
        fragments[i][band] =
            weights[band].fragment(step * STEP_HALVES + start + i, ramps[band][start + i], codebooks, lane);
    });
    UNROLL for (int tile = 0; tile < TILES; tile++) {
      const int read = tile + TILES_AHEAD;
      UNROLL for (int i = 0; i < HELD_HALVES && read > 0 && read < TILES; i++) tokens[read][i] = tokens_at(read, i);
      if (TILES > 2) hold_schedule();
      UNROLL for (int i = 0; i < HELD_HALVES; i++)
        UNROLL for (int band = 0; band < BANDS; band++)
          add_products(sums[tile][band], tokens[tile][i], fragments[i][band]);
      if (TILES > 2 && (tile + 1) * TILE_TOKENS >= count) break;
    }
  });
}

template <class Type>
DEV void multiply(Sums (&sums)[TILES][BANDS], const Product& product, const WaveRows& rows, Feed& feed,
                  SharedMemory& shared, int count, const u32* codebooks, u32 lane) {
  const u32 blocks = product.input.block_count;
  BandWeights<Type> weights[RING][BANDS];
  Pieces pieces[RING];
  // Past the end it loads the last block again: a branch would make every wait a wait for all loads.
  const auto load = [&](u32 block, int step) INLINED {
    block = smaller(block + step / BLOCK_STEPS, blocks - 1);
    pieces[step % RING] = feed.load(block, step % BLOCK_STEPS);
    const u32 own_lane = unhoisted(lane) % (u32)WAVE;
    UNROLL for (int band = 0; band < BANDS; band++)
      weights[step % RING][band].load(rows.bands[band] + block * TILE_BYTES<Type>, own_lane);
    hold_schedule();
  };

  UNROLL for (int step = 0; step < AHEAD; step++) load(0, step);
  feed.take_notes(product.eps);
  NO_UNROLL for (u32 block = 0;; block += RING_BLOCKS) {
    UNROLL for (int turn = 0; turn < RING_BLOCKS; turn++) {
      unrolled<BLOCK_STEPS>([&](int within) INLINED {
        const int step = turn * BLOCK_STEPS + within;
        Stage& stage = shared.stages[feed.index][step % 2];
        feed.store(stage, pieces[step], block * BLOCK_STEPS + step);
        load(block, step + AHEAD);
        add_step(sums, weights[step], rows, stage, within, count, codebooks, lane);
      });
      if (block + turn + 1 == blocks) return;
    }
  }
}

// The sums turn in shared memory, a tile at a time, so that a token's rows come to neighbouring lanes.
// The waves of a slab, or of a gate and up pair of slabs, share out its tokens.
DEV void finish(const Sums (&sums)[TILES][BANDS], const Product& product, const Tokens& tokens, const Slab& slab,
                const WaveRows& rows, SharedMemory& shared, u32 wave, u32 lane) {
  constexpr int SHARERS = SLAB_WAVES << GATED, TURNS = (PASS_TOKENS / TOKENS_AT_ONCE + SHARERS - 1) / SHARERS;
  const Finisher finisher(product, tokens, slab, lane);
  const u32 own = wave / SLAB_WAVES, first_token = wave % SHARERS * TURNS * TOKENS_AT_ONCE;
  const bool finishes = slab.first_row < finisher.target().matrix.rows && first_token < PASS_TOKENS;
  float* corner = &shared.sums[own][summed_token(lane, 0)][wave % SLAB_WAVES * BAND_ROWS + lane % BAND_ROWS];

  NO_UNROLL for (int pass = 0; pass < TILES && pass * PASS_TOKENS < tokens.most; pass++) {
    shared_barrier();
    int out_rows[TURNS];
    Floats4 before[TURNS];
    const auto token_at = [&](int turn) INLINED { return first_token + turn * TOKENS_AT_ONCE + lane / TOKEN_LANES; };
    UNROLL for (int turn = 0; turn < TURNS && finishes; turn++) {
      out_rows[turn] = shared.notes.out_rows[pass * PASS_TOKENS + token_at(turn)];
      before[turn] = GATED || GROUPED ? Floats4{} : finisher.before(out_rows[turn]);
    }
    UNROLL for (int tile = 0; tile < TILES; tile++) {
      if (tile != pass) continue;
      UNROLL for (int band = 0; band < BANDS; band++) {
        const float restorer = pinned(rows.scales[band].restorer());
        UNROLL for (int i = 0; i < LANE_SUMS; i++)
          if (summed_token(0, i) < PASS_TOKENS && (PASS_TOKENS == TILE_TOKENS || summed_token(lane, i) < PASS_TOKENS))
            corner[summed_token(0, i) * TOKEN_STRIDE + band * BAND_ROWS] = sums[tile][band][i] * restorer;
      }
    }
    shared_barrier();
    UNROLL for (int turn = 0; turn < TURNS && finishes; turn++) {
      const int token = pass * PASS_TOKENS + token_at(turn), row = lane % TOKEN_LANES * 4;
      const Floats4 values = *(const Floats4*)&shared.sums[own & ~GATED][token_at(turn)][row];
      const Floats4 up = *(const Floats4*)&shared.sums[own | GATED][token_at(turn)][row];
      const bool live = token < tokens.most;
      finisher.store(out_rows[turn], values, up, shared.notes.factors[token], before[turn], live, live);
    }
  }
}

KERNEL(ROW_WAVES * WAVE) product(const Product product) {
  __shared__ SharedMemory shared;
  Tokens tokens(product.batch, blockIdx.z, blockIdx.x * TOKENS, TOKENS);
  tokens.most = broadcast(tokens.live_count(), 0);  // so no row that is not live is read
  if (tokens.most <= 0) return;

  const u32 wave = wave_index(), lane = threadIdx.x % WAVE;
  const Slab slab(product.targets, blockIdx.y * SLABS + wave / SLAB_WAVES, SLAB_ROWS, tokens.shared);
  const ProductTarget& target = product.targets.at[broadcast(slab.target, 0)];
  if (GROUPED && !target.matrix.rows) return;  // another launch has this kind of expert
  const WaveRows rows(target.matrix, tokens.expert, slab.first_row + wave % SLAB_WAVES * BAND_ROWS, lane);
  Feed feed(product.input, tokens, shared.notes);
  const u32* codebooks = share_codebooks(shared.codebooks, product.codebooks, ROW_WAVES * WAVE);

  Sums sums[TILES][BANDS] = {};
  const int count = slab.first_row < target.matrix.rows ? tokens.most : 0;
  with_type<TYPES>(target.type, [&](auto type) INLINED {
    multiply<decltype(type)>(sums, product, rows, feed, shared, count, codebooks, lane);
  });
  finish(sums, product, tokens, slab, rows, shared, wave, lane);
}
