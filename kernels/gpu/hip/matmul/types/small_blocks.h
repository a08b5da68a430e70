// Types whose file blocks are narrower than a tile. A header has their scales, then any minima.
#pragma once
#include "type.h"

template <class Codes, int BYTES, bool HAS_MINIMA = false> struct SmallBlocks : Codes {
  static constexpr int HEADER = HAS_MINIMA ? 8 : 4, FILE_BYTES = 8 * BYTES;
  static constexpr bool MINIMA = HAS_MINIMA, OWN_RAMPS = true;

  static DEV float scale(const u32* header, int half) { return half_at(header, half / 2); }
  static DEV float minimum(const u32* header, int half) { return half_at(header + 4, half / 2); }

  // The floor keeps `unit` within the product of two f16s.
  static DEV float bound(const u32* header) {
    float bound = 0x1p-16f;
    UNROLL for (int at = 0; at < 2 * HEADER; at++)
      bound = larger(bound, magnitude(half_at(header, at)) * (at < 8 ? 1.f : 0x1p-20f));
    return bound;
  }
  // Two groups' at once.
  static DEV Ramp ramp(const u32* header, int half, float unit) {
    constexpr int ODD_PLACE = 1 << Codes::place(2), ZERO = Codes::ZERO;
    const float first = smaller(unit, 0x1p15f), second = larger(unit * 0x1p-15f, 1.f);
    const auto times = [](u32 pair, float even, float odd) { return multiply_halves(pair, to_halves(even, odd)); };
    const u32 steps = times(times(header[half / 4], first, first), second, second * (1.f / ODD_PLACE));
    u32 bases = multiply_halves(steps, 0x80008000 | ZERO * ODD_PLACE << 16 | ZERO);
    if constexpr (MINIMA)
      bases = times(times(header[4 + half / 4], first * 0x1p-12f, first * 0x1p-12f),
                    second * 0x1p-12f, second * 0x1p-12f);
    return {twice(steps, half / 2 % 2), twice(bases, half / 2 % 2)};
  }

  static DEV u32 header_byte(FileBytes file, int at) {
    return file[at % 16 / 2 * BYTES + at / 16 * 2 + at % 2];
  }
  static DEV u32 nibble(FileBytes file, int column) {
    return file_nibble(file, (column / 32 + 1) * BYTES - 16, column);
  }
  static DEV u32 five_bits(FileBytes file, int column) {
    const u32 high = file[(column / 32 + 1) * BYTES - 20 + column % 32 / 8] >> column % 8 & 1;
    return high << 4 | nibble(file, column);
  }
};

struct Q8_0 : SmallBlocks<Planes<8, 0, true>, 34> {
  static DEV u32 file_code(FileBytes file, int column) { return file[column / 32 * 34 + 2 + column % 32] ^ 128; }
};

struct Q4_0 : SmallBlocks<Planes<4, 0, true>, 18> {
  static DEV u32 file_code(FileBytes file, int column) { return nibble(file, column); }
};

struct Q4_1 : SmallBlocks<Planes<4, 0, false>, 20, true> {
  static DEV u32 file_code(FileBytes file, int column) { return nibble(file, column); }
};

struct Q5_0 : SmallBlocks<Planes<4, 1, true>, 22> {
  static DEV u32 file_code(FileBytes file, int column) { return five_bits(file, column); }
};

struct Q5_1 : SmallBlocks<Planes<4, 1, false>, 24, true> {
  static DEV u32 file_code(FileBytes file, int column) { return five_bits(file, column); }
};

struct IQ4_NL : SmallBlocks<NonLinear, 18> {
  static DEV u32 file_code(FileBytes file, int column) { return nibble(file, column); }
};

// Each half of a word has four 4-bit floats, laid so that few steps bring one's bits to their places in an f16.
struct FourBitFloats : TypeDefaults {
  static constexpr int OWN = 8;
  static constexpr bool FLOAT_CODES = true;

  static DEV u32 floats(const Quarter& quarter, int half, int odd) {
    const u32 word = quarter.own[half / 2], places = 0x8e008e00;
    if (half % 2 == 0) return word << 3 * odd & places;
    return (odd ? (word & 0x20072007) * (512 + 4) : (word & 0x40384038) * (64 + 2)) & places;
  }

  static DEV void pack(u32* own, int half, int member, u32 code) {
    const int turn = half % 2 * 2 + member % 2, sign = 0xdecf >> 4 * turn & 15;
    own[half / 2] |= (code >> 3 << sign | (code & 7) << (9 - 3 * turn)) << member / 2 * 16;
  }
};

struct MXFP4 : FourBitFloats {
  static constexpr int HEADER = 2, FILE_BYTES = 8 * 17;

  // An exponent of 0 gives zero in place of 2^-127.
  static DEV float scale(const u32* header, int half) {
    return as_float(bits_at(header, half / 2 * 8, 8) << 23);
  }
  static DEV u32 header_byte(FileBytes file, int at) { return file[at * 17]; }
  static DEV u32 file_code(FileBytes file, int column) {
    return file_nibble(file, column / 32 * 17 + 1, column);
  }
};

// A block has four E4M3 scales, and then for each 16 columns eight bytes, low nibbles first.
struct NVFP4 : FourBitFloats {
  static constexpr int HEADER = 4, FILE_BYTES = 4 * 36;

  // Moved into an f16, a scale is 256 times too small.
  static DEV float scale(const u32* header, int half) {
    return from_half(bits_at(header, half * 8, 7) << 7) * 256.f;
  }
  static DEV u32 header_byte(FileBytes file, int at) {
    const u32 bits = file[at / 4 * 36 + at % 4];
    return bits == 127 ? 0 : bits;  // a NaN counts as zero
  }
  static DEV u32 file_code(FileBytes file, int column) {
    return file[column / 64 * 36 + 4 + column % 64 / 16 * 8 + column % 8] >> column % 16 / 8 * 4 & 15;
  }
};

// An f16 scale, and 16 bytes with BITS for each column, low bits first.
template <int BITS> struct NarrowCodes : Planes<BITS, 0, false> {
  static constexpr int HEADER = BITS, FILE_BYTES = 2 * BITS * 18;

  static DEV float block_scale(const u32* header, int half) { return half_at(header, half * BITS / 8); }
  static DEV u32 header_byte(FileBytes file, int at) { return file[at / 2 * 18 + at % 2]; }
  static DEV u32 file_code(FileBytes file, int column) {
    const int bit = column * BITS;
    return file[bit / 128 * 18 + 2 + bit % 128 / 8] >> bit % 8 & ((1 << BITS) - 1);
  }
};

struct Q1_0 : NarrowCodes<1> {
  static constexpr float ZERO = 0.5f;

  static DEV float scale(const u32* header, int half) { return 2 * block_scale(header, half); }
};

struct Q2_0 : NarrowCodes<2> {
  static constexpr float ZERO = 1;

  static DEV float scale(const u32* header, int half) { return block_scale(header, half); }
};
