// A wave's 16 x 16 products over one block of columns, with WMMA.
// A lane holds one row of weights, so that it needs no other lane's scales.
#pragma once
#include "finish.h"
#include "widen.h"

static_assert(WAVE_ROWS == BAND_ROWS && TOKENS == 16, "WMMA multiplies one band");

#if defined(__GFX12__)
constexpr int QUARTERS = 2;
DEV int first_quarter(u32 lane) { return lane / 16 * 2; }
DEV int summed_token(u32 lane, int element) { return element + lane / 16 * 8; }
#define WMMA __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12
#else
constexpr int QUARTERS = 4;
DEV int first_quarter(int) { return 0; }
DEV int summed_token(u32 lane, int element) { return 2 * element + lane / 16; }
#define WMMA __builtin_amdgcn_wmma_f32_16x16x16_f16_w32
#endif

typedef u32 Words __attribute__((ext_vector_type(QUARTERS)));
typedef u32 Pairs __attribute__((ext_vector_type(2 * QUARTERS), aligned(16)));
typedef _Float16 Run __attribute__((ext_vector_type(4 * QUARTERS)));
typedef float Sums __attribute__((ext_vector_type(8)));

struct WaveRows {
  RowScale scale;

  DEV WaveRows(const u8* exponents, bool, u32 lane) : scale{exponents[lane % BAND_ROWS]} {}
};

template <class Type> struct WaveWeights {
  u32 header[Type::HEADER], own[QUARTERS][Type::OWN + 1];

  DEV void load(const u8* tile, u32, u32 lane) {
    load_header<Type>(header, tile, lane % BAND_ROWS);
    UNROLL for (int word = 0; word < Type::OWN; word++) {
      const Words run = *(const Words*)(tile + own_offset<Type>(lane % BAND_ROWS, first_quarter(lane), word));
      UNROLL for (int i = 0; i < QUARTERS; i++) own[i][word] = run[i];
    }
  }
};

// A block of the wave's tokens, read as it is needed.
struct WaveTokens {
  const Operand& operand;
  const u32 lane, row;
  const u8* block;
  RowShift shifts = {};
  Words2 sizes = {};

  DEV WaveTokens(const Operand& operand, const Tokens& tokens, u32 lane)
      : operand(operand), lane(lane), row(tokens.input_row(lane % TOKENS)) {}

  DEV void load(u32 index) { block = values_of(operand, row) + (index * OPERAND_BLOCK_BYTES + 8 * first_quarter(lane)); }

  DEV void level(u32 index, const RowShift& found) {
    shifts = {shuffle(found.shift, lane % TOKENS * (WAVE / TOKENS)), true};
    sizes = ((const Words2*)sizes_of(operand, row))[index];
  }

  DEV Pairs pairs(int half) const {
    Pairs pairs = *(const Pairs*)(block + half * (GROUP_BYTES / 2));
    if (shifts.uneven) {
      const u32 factor = shifts.leveller(bits_at(sizes.at, half / 2 * 8, 8));
      UNROLL for (int i = 0; i < 2 * QUARTERS; i++) pairs[i] = multiply_halves(pairs[i], factor);
    }
    return pairs;
  }
};

struct WaveSums {
  Sums at;

  template <class Type>
  DEV void add_block(const WaveWeights<Type>& weights, const WaveRows& rows, const WaveTokens& tokens,
                     int columns, const u32* codebooks, u32 lane) {
    UNROLL for (int half = 0; half < 16; half++) {
      if (half == 8 && columns <= BLOCK / 2) break;
      const Ramp ramp = ramp_of<Type>(weights.header, half, rows.scale.unit());
      Pairs row;
      UNROLL for (int i = 0; i < QUARTERS; i++) {
        const Words2 pairs = widened<Type>({weights.header, weights.own[i], first_quarter(lane) + i, codebooks}, half, ramp);
        row[2 * i] = pairs.at[0], row[2 * i + 1] = pairs.at[1];
      }
      at = pinned(WMMA(__builtin_bit_cast(Run, tokens.pairs(half)), __builtin_bit_cast(Run, row), at));
    }
  }

  // Into a [token][TOKEN_STRIDE] array, leaving zeros.
  DEV void move_to(float* array, const WaveRows& rows, u32 lane) {
    UNROLL for (int i = 0; i < 8; i++)
      array[summed_token(lane, i) * TOKEN_STRIDE + lane % BAND_ROWS] = at[i] * rows.scale.restorer();
    at = 0;
  }
};
