// A wave's WAVE_ROWS x TOKENS products over one block of columns, with mma.sync.
// Lane 4g + q holds quarter q of rows g and g + 8 of each band, and their sums for tokens 2q and 2q + 1.
//
// With four tokens, each has two of the instruction's columns: one holds the first half of its block, and
// one the second. That halves a lane's loads. Its sums cross over half way, and the other column is ignored.
#pragma once
#include "band_nvidia.h"
#include "finish.h"

static_assert(TOKENS == 4 || TOKENS == 8, "one instruction's columns");
constexpr int BANDS = WAVE_ROWS / BAND_ROWS, LANE_GROUPS = TOKENS;
constexpr int FEED_LANES = WAVE / TOKENS;  // neighbours that hold the same token

struct WaveRows {
  BandRows bands[BANDS];

  DEV WaveRows(const u8* exponents, bool has_next, u32 lane) {
    UNROLL for (int band = 0; band < BANDS; band++) bands[band].load(exponents + band * has_next * BAND_ROWS, lane);
  }
};

template <class Type> struct WaveWeights {
  BandWeights<Type> bands[BANDS];

  template <class Load> DEV void load(const u8* first_tile, u32 next_band, u32 lane, Load load_run) {
    UNROLL for (int band = 0; band < BANDS; band++) bands[band].load(first_tile + band * next_band, lane, load_run);
  }
};

// A block of the wave's tokens, fetched at once, so that the wave waits for memory just once.
struct WaveTokens {
  const Operand& operand;
  const Tokens& tokens;
  const u32 lane, offset;
  Words4 groups[LANE_GROUPS];

  DEV WaveTokens(const Operand& operand, const Tokens& tokens, u32 lane)
      : operand(operand),
        tokens(tokens),
        lane(lane),
        offset(row() * operand.block_count * OPERAND_BLOCK_BYTES + first_group() * GROUP_BYTES + lane % 4 * 16) {}

  DEV void load(u32 block) {
    const u8* first = operand.blocks + (block * OPERAND_BLOCK_BYTES + offset);
    UNROLL for (int group = 0; group < LANE_GROUPS; group++)
      groups[group] = *(const Words4*)(first + group * GROUP_BYTES);
  }

  // `shifts` has this lane's own token.
  DEV void level(u32 block, const RowShift& shifts) {
    const u32* sizes = (const u32*)(sizes_of(operand, row()) + (block * BLOCK_GROUPS + first_group()));
    UNROLL for (int group = 0; group < LANE_GROUPS; group++) {
      const u32 factor = shifts.leveller(bits_at(sizes, 8 * group, 8));
      UNROLL for (int i = 0; i < 4; i++) groups[group].at[i] = multiply_halves(groups[group].at[i], factor);
    }
  }

 private:
  DEV int row() const { return tokens.input_row(lane / FEED_LANES); }
  DEV u32 first_group() const { return lane / 4 * LANE_GROUPS % BLOCK_GROUPS; }
};

struct WaveSums {
  float at[BANDS][4];

  template <class Type>
  DEV void add_block(const WaveWeights<Type>& weights, const WaveRows& rows, const WaveTokens& tokens,
                     int columns, const u32* codebooks, u32 lane) {
    UNROLL for (int half = 0; half < 16; half++) {
      // This skips blank columns, and keeps the compiler from overlapping so much that it spills.
      if (BANDS > 1 && half == 8 && columns <= BLOCK / 2) break;
      const u32* pairs = tokens.groups[half / 2 % LANE_GROUPS].at + half % 2 * 2;
      UNROLL for (int band = 0; band < BANDS; band++) {
        float(&sums)[4] = at[band];
        add_products(sums, weights.bands[band].fragment(half, rows.bands[band], codebooks, lane), pairs[0], pairs[1]);
        if (TOKENS == 4 && half == 7) sums[1] = sums[0], sums[3] = sums[2];
        if (TOKENS == 4 && half == 15) sums[0] = sums[1], sums[2] = sums[3];
      }
    }
  }

  // Into a [token][TOKEN_STRIDE] array, leaving zeros.
  DEV void move_to(float* array, const WaveRows& rows, u32 lane) {
    float* corner = array + (lane % 4 * (TOKENS / 4) * TOKEN_STRIDE + lane / 4);
    UNROLL for (int band = 0; band < BANDS; band++)
      UNROLL for (int i = 0; i < 4; i++) {
        if (TOKENS == 8 || i % 2 == 0)
          corner[i % 2 * TOKEN_STRIDE + BAND_ROWS * band + i / 2 * 8] = at[band][i] * rows.bands[band].restorer(i / 2);
        at[band][i] = 0;
      }
  }
};
