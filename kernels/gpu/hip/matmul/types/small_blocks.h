// Types whose file blocks are narrower than a tile. A header has their scales, then any minima.
#pragma once
#include "type.h"

// Blocks of 32 columns. The header has their very steps, and their bases times 2^14, which loses no bit of them.
template <class Codes, int BYTES, bool HAS_MINIMA = false> struct SmallBlocks : Codes {
  static constexpr int HEADER = HAS_MINIMA ? 8 : 4, FILE_BYTES = 8 * BYTES;
  static constexpr bool MINIMA = HAS_MINIMA;
  static constexpr float MINIMUM_FACTOR = 0x1p-10f;

  static DEV float scale(const u32* header, int half) { return half_at(header, half / 2) * two_to(Codes::place(half)); }
  static DEV float minimum(const u32* header, int half) { return half_at(header + 4, half / 2) * (1 / MINIMUM_FACTOR); }
  static DEV Ramp ramp(const u32* header, int half) {
    u32 bases = centred_bases<(int)Codes::ZERO>(header[half / 4], Codes::place(0), Codes::place(2));
    if constexpr (MINIMA) bases = multiply_halves(header[4 + half / 4], powers_of_two(-14, -14));
    return one_of(header[half / 4], bases, half / 2 % 2);
  }

  static DEV float bound(FileBytes file) {
    float bound = 0;
    UNROLL for (int group = 0; group < 8; group++) {
      bound = larger(bound, magnitude(file.half(group * BYTES)));
      if constexpr (MINIMA) bound = larger(bound, magnitude(file.half(group * BYTES + 2)) * MINIMUM_FACTOR);
    }
    return bound;
  }
  static DEV void fill_header(u32* header, FileBytes file, float unit) {
    UNROLL for (int at = 0; at < 2 * HEADER; at++) {
      const float factor = at < 8 ? two_to(-Codes::place(2 * at)) : MINIMUM_FACTOR;
      header[at / 2] |= (u32)rounded_half(file.half(at % 8 * BYTES + at / 8 * 2) * (unit * factor)) << at % 2 * 16;
    }
  }
  static DEV u32 file_code(FileBytes file, int column) {
    const int end = (column / 32 + 1) * BYTES;
    const u32 fifth = Codes::OWN == 10 ? file[end - 20 + column % 32 / 8] >> column % 8 & 1 : 0;
    return fifth << 4 | file.nibble(end - 16, column);
  }
};

typedef SmallBlocks<PlainCodes<4, true>, 18> Q4_0;
typedef SmallBlocks<PlainCodes<4, false>, 20, true> Q4_1;
typedef SmallBlocks<PlainCodes<5, true>, 22> Q5_0;
typedef SmallBlocks<PlainCodes<5, false>, 24, true> Q5_1;
typedef SmallBlocks<NonLinear, 18> IQ4_NL;

struct Q8_0 : SmallBlocks<PlainCodes<8, true>, 34> {
  static DEV u32 file_code(FileBytes file, int column) { return file[column / 32 * 34 + 2 + column % 32] ^ 128; }
};

// Each half of a word has four 4-bit floats, laid so that few steps bring one's bits to their places in an f16.
// Their scales are single bytes, with no room for `unit`.
template <class Type> struct FourBitFloats : TypeDefaults {
  static constexpr int OWN = 8;
  static constexpr bool HOLDS_UNIT = false;

  static DEV constexpr int place(int) { return 10; }
  static DEV u32 codes(const Quarter& quarter, int half, int odd, u32) {
    const u32 word = quarter.own[half / 2], places = 0x8e008e00;
    if (half % 2 == 0) return word << 3 * odd & places;
    return (odd ? (word & 0x20072007) * (512 + 4) : (word & 0x40384038) * (64 + 2)) & places;
  }

  static DEV float bound(FileBytes file) {
    u32 header[Type::HEADER] = {};
    fill_header(header, file, 1);
    float bound = 0;
    UNROLL for (int half = 0; half < 16; half++) bound = larger(bound, Type::scale(header, half));
    return bound;
  }
  static DEV void fill_header(u32* header, FileBytes file, float) {
    UNROLL for (int at = 0; at < 4 * Type::HEADER; at++) header[at / 4] |= Type::file_scale(file, at) << at % 4 * 8;
  }
  static DEV void pack(u32* own, int half, int odd, int upper, u32 code) {
    const int turn = half % 2 * 2 + odd, sign = 0xdecf >> 4 * turn & 15;
    own[half / 2] |= (code >> 3 << sign | (code & 7) << (9 - 3 * turn)) << 16 * upper;
  }
};

struct MXFP4 : FourBitFloats<MXFP4> {
  static constexpr int HEADER = 2, FILE_BYTES = 8 * 17;

  // An exponent of 0 gives zero in place of 2^-127.
  static DEV float scale(const u32* header, int half) {
    return as_float(bits_at(header, half / 2 * 8, 8) << 23);
  }
  static DEV u32 file_scale(FileBytes file, int at) { return file[at * 17]; }
  static DEV u32 file_code(FileBytes file, int column) { return file.nibble(column / 32 * 17 + 1, column); }
};

// A block has four E4M3 scales, and then for each 16 columns eight bytes, low nibbles first.
struct NVFP4 : FourBitFloats<NVFP4> {
  static constexpr int HEADER = 4, FILE_BYTES = 4 * 36;

  // Moved into an f16, a scale is 256 times too small.
  static DEV float scale(const u32* header, int half) {
    return from_half(bits_at(header, half * 8, 7) << 7) * 256.f;
  }
  static DEV u32 file_scale(FileBytes file, int at) {
    const u32 bits = file[at / 4 * 36 + at % 4];
    return bits == 127 ? 0 : bits;  // a NaN counts as zero
  }
  static DEV u32 file_code(FileBytes file, int column) {
    return file[column / 64 * 36 + 4 + column % 64 / 16 * 8 + column % 8] >> column % 16 / 8 * 4 & 15;
  }
};

// A block has an f16 scale, and 16 bytes with BITS for each column, low bits first. Code 0 is minus that scale,
// and each next one 2^RISE of it more.
template <int BITS, int RISE> struct NarrowCodes : PlainCodes<BITS, false> {
  static constexpr int HEADER = BITS, FILE_BYTES = 2 * BITS * 18;
  static constexpr float ZERO = 1.f / (1 << RISE);

  static DEV float scale(const u32* header, int half) { return half_at(header, half * BITS / 8) * two_to(RISE); }
  static DEV Ramp ramp(const u32* header, int half) {
    const int block = half * BITS / 8, pair = half / (4 * BITS), power = RISE - 2 * BITS * pair;
    const u32 scales = BITS == 1 ? twice(header[0], block) : header[block / 2];  // for two places
    return {twice(multiply_halves(scales, powers_of_two(power, power - BITS)), half / (2 * BITS) % 2),
            twice(centred_bases<1>(header[block / 2], 0, 0), block % 2)};
  }

  static DEV float bound(FileBytes file) {
    float bound = 0;
    UNROLL for (int block = 0; block < 2 * BITS; block++) bound = larger(bound, magnitude(file.half(18 * block)));
    return bound * two_to(RISE);
  }
  static DEV void fill_header(u32* header, FileBytes file, float unit) {
    UNROLL for (int at = 0; at < HEADER; at++)
      header[at] = to_halves(file.half(36 * at) * unit, file.half(36 * at + 18) * unit);
  }
  static DEV u32 file_code(FileBytes file, int column) {
    const int bit = column * BITS;
    return file[bit / 128 * 18 + 2 + bit % 128 / 8] >> bit % 8 & low_bits(BITS);
  }
};
typedef NarrowCodes<1, 1> Q1_0;
typedef NarrowCodes<2, 0> Q2_0;
