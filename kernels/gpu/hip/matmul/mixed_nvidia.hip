// One token's last product with its PICKS experts, and their mix, with the bits of streamed_nvidia.hip and mix.h.
//
// A workgroup has one slab of every pick's matrix, and a wave one band of it, whose BLOCKS are a single segment.
// Pick p is group p (own_group.h). Macros: those of tile_nvidia.h, PICKS, BLOCKS and MIX_APART.
#include "hopper.h"
#include "tile_nvidia.h"
#include "types/all.h"

constexpr int BAND_COUNT = PICKS * SLAB_BANDS;

struct Shared {
  u8 bands[BAND_COUNT][BLOCKS * LARGEST_TILE<TYPES>];
  float sums[PICKS][SLAB_ROWS];
  u64 barriers[BAND_COUNT];
  float powers[PICKS], weights[PICKS];
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "mixed_nvidia.py adds this up");

DEV void multiply(Shared& shared, const MixedProduct& product, u32 wave, u32 lane) {
  const u32 pick = wave / SLAB_BANDS, first_row = wave % SLAB_BANDS * BAND_ROWS;
  const Tokens tokens(product.batch, pick, 0, TOKENS);
  const ProductTarget& target = product.targets.at[2 * tokens.shared];
  const u32 band = band_index(target.matrix, tokens.expert, blockIdx.x * SLAB_ROWS + first_row);
  const PhasedBarrier filled = {shared_address(shared.barriers + wave)};
  with_type<TYPES>(target.type, [&](auto type) INLINED {
    constexpr int BYTES = TILE_BYTES<decltype(type)>;
    if (is_elected()) {
      filled.arrive_expecting(BLOCKS * BYTES);
      copy_once(shared_address(shared.bands[wave]), band_at(target.matrix, band), BLOCKS * BYTES, filled);
    }
    const WaveRows rows(target.matrix.exponents + band * BAND_ROWS, false, lane);
    WaveTokens feed(product.input, tokens, lane);
    feed.load(0);
    const float weight = product.mixing.mix.mixing[pick];
    const RowShift shifts = row_shift<WAVE>(product.input, pick, lane);
    if (first_row + lane == 0) shared.powers[pick] = two_to(shifts.shift), shared.weights[pick] = weight;
    WaveSums sums = {};
    filled.await(0);
    NO_UNROLL for (int block = 0; block < BLOCKS; block++) {
      if (shifts.uneven) feed.level(block, shifts);
      WaveWeights<decltype(type)> weights;
      weights.load(shared.bands[wave] + block * BYTES, 0, lane, Staged());
      sums.add_block(weights, rows, feed, BLOCK, nullptr, lane);
      if (block + 1 < BLOCKS) feed.load(block + 1);
    }
    if (lane % 4 == 0) sums.move_to(shared.sums[pick] + first_row, rows, lane);
  });
}

// Grid: (slabs).
BOUNDED_KERNEL(BAND_COUNT * WAVE, 1) mixed_product(const MixedProduct product) {
  extern __shared__ Words4 memory[];
  Shared& shared = *(Shared*)memory;
  const MixArguments& given = product.mixing;
  const u32 wave = wave_index(), lane = threadIdx.x % WAVE;
  const int own = lane % TOKEN_LANES * 4, column = blockIdx.x * SLAB_ROWS + own;
  if (lane == 0) PhasedBarrier{shared_address(shared.barriers + wave)}.start(1), publish_shared();
  wave_barrier();
  const Floats4 gain = gain_at(given.operand, column);
  await_inputs();

  Floats4 values = MIX_APART || wave ? Floats4{} : *(const Floats4*)(given.x[0] + column), sum = {};
  multiply(shared, product, wave, lane);
  __syncthreads();
  if (wave) return;
  UNROLL for (int pick = 0; pick < PICKS; pick++) {
    const Floats4 terms = *(const Floats4*)(shared.sums[pick] + own);
    UNROLL for (int i = 0; i < 4; i++)
      sum.at[i] = fused(shared.weights[pick], terms.at[i] * shared.powers[pick], sum.at[i]);
  }
  UNROLL for (int i = 0; i < 4; i++) values.at[i] += sum.at[i];
  OperandPart parts[] = {{0, values, lane < TOKEN_LANES}};
  if (given.operand.blocks) store_operands(given.operand, column, parts, gain);
  if (lane < TOKEN_LANES) store4((MIX_APART ? given.out : given.x)[0] + column, values);
}
