// The pass over the copy. A wave takes WAVE_ROWS through all the columns, for TOKENS rows of x,
// which come from the caches. Waves share nothing.
#include "copy.h"
#include "tile.h"

constexpr int BANDS = WAVE_ROWS / TILE_ROWS, TILES = TOKENS / TILE_TOKENS, STEPS = PIECES / SIDE_PIECES;

DEV Words4 unpacked(u32 word) {
  Words4 bytes;
  UNROLL for (int quarter = 0; quarter < 4; quarter++) bytes.at[quarter] = word >> 2 * quarter & 0x03030303;
  return bytes;
}

struct StepCodes {
  Words4 at[BANDS][LANE_ROWS];

  // Rows are `stride` apart.
  DEV StepCodes(const Words4* first, int stride) {
    UNROLL for (int band = 0; band < BANDS; band++)
      UNROLL for (int i = 0; i < LANE_ROWS; i++)
        at[band][i] = load_weights((const u8*)(first + (TILE_ROWS * band + lane_row(0, i)) * stride));
  }
};

KERNEL(ESTIMATE_WAVES * WAVE) estimate_logits(const DraftArguments given) {
  const int lane = threadIdx.x % WAVE, first_token = blockIdx.x * TOKENS;
  const int first_row = (blockIdx.y * ESTIMATE_WAVES + wave_index()) * WAVE_ROWS;
  const int own_row = first_row + lane_row(lane, 0);
  const Words4* pieces = piece_of(given.head, own_row, lane_piece(lane));
  StepCodes next(pieces, BUNDLE);
  await_inputs();
  const int live = *given.live;
  if (blockIdx.x > 0 && first_token >= live) return;

  const Words4* rounded = (const Words4*)given.rounded;
  const auto own_token = [&](int tile) {
    return smaller(first_token + tile * TILE_TOKENS + lane_token(lane), given.rows - 1);
  };
  TileDots dots[BANDS][TILES] = {};
  const auto multiply = [&](int step, auto request_more) {
    const StepCodes codes = next;
    Words4 x[4][TILES];
    UNROLL for (int word = 0; word < 4; word++)
      UNROLL for (int tile = 0; tile < TILES; tile++) {
        const Words4* plane = rounded + rounded_place(step * SIDE_PIECES, word, 0, given.rows);
        x[word][tile] = plane[rounded_place(lane_piece(lane), 0, own_token(tile), given.rows)];
      }
    next = request_more();
    UNROLL for (int word = 0; word < 4; word++)
      UNROLL for (int band = 0; band < BANDS; band++) {
        Words4 rows[LANE_ROWS];
        UNROLL for (int i = 0; i < LANE_ROWS; i++) rows[i] = unpacked(codes.at[band][i].at[word]);
        UNROLL for (int tile = 0; tile < TILES; tile++) add_dots(dots[band][tile], rows, x[word][tile]);
      }
  };
  // A lane that is left with no wide piece reads the last again, for an x of zeros.
  const auto wide_piece = [&](int first) { return smaller(first + lane_piece(lane), WIDE_PIECES - 1); };
  const auto wide_codes = [&](int first) {
    return StepCodes(wide_piece_of(given.head, own_row, wide_piece(first)), WIDE_BUNDLE);
  };

  NO_UNROLL for (int step = 0; step < STEPS - 1; step++)
    multiply(step, [&] { return StepCodes(pieces + (step + 1) * SIDE_PIECES * STACK_ROWS, BUNDLE); });
  multiply(STEPS - 1, [&] { return wide_codes(0); });
  UNROLL for (int first = 0; first < WIDE_PIECES; first += SIDE_PIECES) {
    const StepCodes codes = first ? wide_codes(first) : next;
    UNROLL for (int tile = 0; tile < TILES; tile++) {
      Words4 x = rounded[wide_place(wide_piece(first), own_token(tile), given.rows)];
      UNROLL for (int i = 0; i < 4; i++) x.at[i] = first + lane_piece(lane) < WIDE_PIECES ? x.at[i] : 0;
      UNROLL for (int band = 0; band < BANDS; band++) add_dots(dots[band][tile], codes.at[band], x);
    }
  }

  float scales[BANDS][LANE_SUMS];
  UNROLL for (int band = 0; band < BANDS; band++) {
    UNROLL for (int tile = 0; tile < TILES; tile++) end_dots(dots[band][tile]);
    UNROLL for (int element = 0; element < LANE_SUMS; element++)
      scales[band][element] = given.head.scales[first_row + TILE_ROWS * band + summed_row(lane, element)];
  }
  Rounding roundings[TILES][LANE_SUMS];
  const auto token_of = [&](int tile, int element) {
    return first_token + tile * TILE_TOKENS + summed_token(lane, element);
  };
  UNROLL for (int tile = 0; tile < TILES; tile++)
    UNROLL for (int element = 0; element < LANE_SUMS; element++)
      roundings[tile][element] = given.roundings[smaller(token_of(tile, element), given.rows - 1)];
  UNROLL for (int tile = 0; tile < TILES; tile++)
    UNROLL for (int element = 0; element < LANE_SUMS; element++) {
      if (token_of(tile, element) >= live) continue;
      const Rounding rounding = roundings[tile][element];
      u16* out = given.estimates + (u64)token_of(tile, element) * COPY_ROWS + first_row;
      UNROLL for (int band = 0; band < BANDS; band++) {
        const float dot = ((float)dots[band][tile][element] - rounding.offset) * rounding.step;
        out[TILE_ROWS * band + summed_row(lane, element)] = to_half(dot * scales[band][element]);
      }
    }
}
