// Makes the operand ready for staged_nvidia.hip: gathered into tiles of TOKENS tokens, each row at one
// shift, and laid out as wgmma reads it, so that a tile's columns are copied without a look at them.
//
// A tile is a run of chunks of 64 columns, and a chunk has a swizzled row for each token.
// A wave takes ARRANGED_WAVE_COLUMNS of one token. The rows of tokens that are not live stay as they were.
#include "batch.h"
#include "hopper.h"
#include "operand.h"

constexpr int PIECE_COLUMNS = 8, LANE_PIECES = ARRANGED_WAVE_COLUMNS / WAVE / PIECE_COLUMNS;

KERNEL(ARRANGE_THREADS) arrange(const ArrangeArguments given) {
  const Operand& input = given.input;
  const u32 lane = threadIdx.x % WAVE, token = blockIdx.x * (ARRANGE_THREADS / WAVE) + wave_index();
  await_inputs();
  const TokenRun<GROUPED> run(given.batch, blockIdx.z, token, 1);
  if (run.live_count() <= 0) return;
  const int row = run.input_row(0);
  const u32 pieces = input.block_count * (BLOCK / PIECE_COLUMNS), first = blockIdx.y * LANE_PIECES * WAVE + lane;

  // A piece has one word from each quarter of its group.
  Words4 words[LANE_PIECES];
  UNROLL for (int i = 0; i < LANE_PIECES; i++) {
    const u32 piece = smaller(first + i * WAVE, pieces - 1);
    const u32* group = (const u32*)(values_of(input, row) + piece / 4 * GROUP_BYTES);
    UNROLL for (int quarter = 0; quarter < 4; quarter++) words[i].at[quarter] = group[4 * quarter + piece % 4];
  }
  const float scale = blockIdx.y == 0 ? norm_scale(input, row, given.eps, lane) : 0;
  const RowShift shifts = row_shift<WAVE>(input, row, lane);

  const u32 tile = blockIdx.z * given.tiles.per_group + token / TOKENS;
  if (blockIdx.y == 0 && lane == 0) given.tiles.factors[tile * TOKENS + token % TOKENS] = scale * two_to(shifts.shift);
  u8* chunks = given.tiles.values + (u64)tile * input.block_count * (TOKENS * OPERAND_BLOCK_BYTES);
  UNROLL for (int i = 0; i < LANE_PIECES; i++) {
    const u32 piece = first + i * WAVE;
    if (piece >= pieces) break;
    if (shifts.uneven) {
      const u32 factor = shifts.leveller(sizes_of(input, row)[piece / 4]);
      UNROLL for (int word = 0; word < 4; word++) words[i].at[word] = multiply_halves(words[i].at[word], factor);
    }
    const u32 offset = 16 * swizzled_piece<u32>(token % TOKENS, piece % 8);
    *(Words4*)(chunks + piece / 8 * (TOKENS * SWIZZLED_ROW_BYTES) + offset) = words[i];
  }
}
