// product_amd.hip's very sums for a few tokens, without WMMA, which takes 34 clocks however few tokens it has.
// gfx11's WMMA gives the bits of eight dot instructions in a row. probes.py checks that on the device at hand.
//
// A workgroup has TOKENS tokens and ROW_WAVES slabs. A wave has a slab, and each of its lanes a row. It loads
// AHEAD blocks before it multiplies.
// TYPES lists the weights' types. CODEBOOK_WORDS of their codebooks are copied to shared memory.
#include "copied_codebooks.h"
#include "finish.h"
#include "tile_amd.h"
#include "types/all.h"

static_assert(SLAB_ROWS == WAVE, "a lane has a row");
static_assert(TOKENS <= TOKENS_AT_ONCE, "a wave finishes them in one turn");

constexpr int RING = AHEAD + 1;
constexpr int EARLY_HALVES = 3;  // by so many, look-ups in a codebook run ahead of their use

struct SharedMemory {
  float sums[ROW_WAVES][TOKENS][TOKEN_STRIDE];
  Words4 codebooks[CODEBOOK_WORDS / 4];
};

// What a lane loads for a block: what two of WMMA's lanes would of the weights, and one half of each token.
template <class Type> struct Loaded {
  BandWeights<Type> sides[2];
  Fragment halves[TOKENS];
  u32 sizes[TOKENS];
};

// The token that a lane finishes, and finds the shift and the factor of.
DEV int own_token(u32 lane) { return lane / TOKEN_LANES % TOKENS; }

template <class Type>
DEV void add_block(float (&sums)[TOKENS], const Loaded<Type>& loaded, const RowShift (&shifts)[TOKENS], RowScale scale,
                   const u32* codebooks) {
  const auto quarter = [&](int i) INLINED { return loaded.sides[i / 2].quarter(i % 2, i / 2, codebooks); };
  u32 entries[16][4], values[TOKENS][8];
  const auto look_up = [&](int half) INLINED {
    unrolled<4>([&](int i) INLINED { entries[half][i] = Type::entry(quarter(i), half); });
    hold_schedule();
  };
  unrolled<EARLY_HALVES>(look_up);
  unrolled<TOKENS>([&](int token) INLINED {
    const u32 factor = shifts[token].leveller(loaded.sizes[token]);  // nearly always 1, but a branch costs more
    unrolled<8>([&](int at) INLINED { values[token][at] = multiply_halves(loaded.halves[token][at], factor); });
  });
  unrolled<16>([&](int half) INLINED {
    if (half + EARLY_HALVES < 16) look_up(half + EARLY_HALVES);
    const Ramp ramp = ramp_of<Type>(loaded.sides[0].header, half, scale.unit());
    unrolled<4>([&](int i) INLINED {
      const Words2 pairs = widened<Type>(quarter(i), half, ramp, entries[half][i]);
      unrolled<2 * TOKENS>([&](int at) INLINED {
        add_dot(sums[at % TOKENS], values[at % TOKENS][2 * i + at / TOKENS], half, pairs.at[at / TOKENS]);
      });
    });
    hold_schedule();
  });
}

// A lane's row. Those past the matrix's end repeat its last band, and are never stored.
struct LaneRow {
  const u8* band;
  RowScale scale;

  DEV LaneRow(const PackedMatrix& matrix, int expert, int row) {
    const u32 index = band_index(matrix, expert, smaller(row, matrix.rows - 1));
    band = band_at(matrix, index), scale = {matrix.exponents[index * BAND_ROWS + row % BAND_ROWS]};
  }
};

// Gives the factor of the lane's own token.
template <class Type>
DEV float multiply(float (&sums)[TOKENS], const Operand& input, float eps, const Tokens& tokens, const LaneRow& row,
                   const u32* codebooks, u32 lane) {
  const u32 blocks = input.block_count;
  int rows[TOKENS];
  unrolled<TOKENS>([&](int token) INLINED { rows[token] = broadcast(tokens.input_row(token), 0); });

  Loaded<Type> ring[RING];
  // Past the end it loads the last block again: a branch would make every wait a wait for all loads.
  const auto load = [&](Loaded<Type>& to, u32 block) INLINED {
    block = smaller(block, blocks - 1);
    unrolled<TOKENS>([&](int token) INLINED {
      to.sizes[token] = (sizes_of(input, rows[token]) + block * BLOCK_GROUPS)[lane % 16 / 2];
      to.halves[token] = ((const Fragment*)(values_of(input, rows[token]) + block * OPERAND_BLOCK_BYTES))[lane % 16];
    });
    unrolled<2>([&](int side) INLINED {
      to.sides[side].load(row.band + block * TILE_BYTES<Type>, lane % BAND_ROWS + side * BAND_ROWS);
    });
    hold_schedule();
  };
  unrolled<AHEAD>([&](int turn) INLINED { load(ring[turn], turn); });
  const int own_row = tokens.input_row(own_token(lane)), shift = row_shift<TOKEN_LANES>(input, own_row, lane).shift;
  const float factor = norm_scale(input, own_row, eps, lane) * two_to(shift);
  RowShift shifts[TOKENS];
  unrolled<TOKENS>([&](int token) INLINED { shifts[token] = {broadcast(shift, token * TOKEN_LANES), true}; });

  NO_UNROLL for (u32 block = 0; block < blocks; block += RING)
    unrolled<RING>([&](int turn) INLINED {
      load(ring[(turn + AHEAD) % RING], block + turn + AHEAD);
      if (block + turn < blocks) add_block(sums, ring[turn], shifts, row.scale, codebooks);
    });
  return factor;
}

KERNEL(ROW_WAVES * WAVE) product(const Product product) {
  __shared__ SharedMemory shared;
  Tokens tokens(product.batch, blockIdx.z, blockIdx.x * TOKENS, TOKENS);
  tokens.most = broadcast(tokens.live_count(), 0);  // so no row that is not live is read
  if (tokens.most <= 0) return;

  const u32 wave = wave_index(), lane = threadIdx.x % WAVE;
  const Slab slab(product.targets, blockIdx.y * ROW_WAVES + wave, SLAB_ROWS, tokens.shared);
  const ProductTarget& target = product.targets.at[broadcast(slab.target, 0)];
  if (GROUPED && !target.matrix.rows) return;  // another launch has this kind of expert
  const LaneRow row(target.matrix, tokens.expert, slab.first_row + lane);
  const Operand input = product.input;  // a copy: through a reference, LLVM forgets that its pointers are global
  const u32* codebooks = share_codebooks(shared.codebooks, product.codebooks, ROW_WAVES * WAVE);
  float sums[TOKENS] = {}, factor;
  with_type<TYPES>(target.type, [&](auto type) INLINED {
    factor = multiply<decltype(type)>(sums, input, product.eps, tokens, row, codebooks, lane);
  });

  // The sums turn in shared memory, so that a token's rows come to neighbouring lanes. A gate's wave finishes a pair.
  const Finisher finisher(product, tokens, slab, lane);
  const bool finishes = slab.first_row < finisher.target().matrix.rows && !(wave & GATED);
  const int token = own_token(lane), out_row = tokens.output_row(token);
  const bool live = lane / TOKEN_LANES < tokens.most;
  const Floats4 before = GATED || GROUPED || !finishes ? Floats4{} : finisher.before(out_row);
  UNROLL for (int each = 0; each < TOKENS; each++) shared.sums[wave][each][lane] = sums[each] * row.scale.restorer();
  shared_barrier();
  if (!finishes) return;
  const auto sums_of = [&](u32 of) INLINED { return *(const Floats4*)&shared.sums[of][token][lane % TOKEN_LANES * 4]; };
  finisher.store(out_row, sums_of(wave), sums_of(wave | GATED), factor, before, live, live);
}
