// What a quantised type tells the shared loops. In a half of 16 columns, its weights are
//
//     scale(half) * (codes(half) - ZERO)  +  minimum(half)
//
// where `codes` gives a quarter's four unsigned bytes. Scales and minima are exact.
// For the repacker, a type also reads a row's 256 columns as the file has them.
#pragma once
#include "numeric.h"

// One quarter's view of a tile's row. The arrays are registers: index them by constants alone.
struct Quarter {
  const u32* header;
  const u32* own;
  int index;
  const u32* codebooks;
};

// A row's bytes from one tile's first column on. Past the row's end they are zeros.
struct FileBytes {
  const u8* bytes;
  int count;
  DEV u32 operator[](int at) const { return at < count ? bytes[at] : 0; }
};

// A half's scale and offset as widen.h wants them, each in both halves of its word.
struct Ramp {
  u32 step, base;
};

struct TypeDefaults {
  static constexpr float ZERO = 128;
  static constexpr bool MINIMA = false;
  static constexpr bool IN_PLACE = false;   // whether it has `word`, whose codes start at bit `place`
  static constexpr bool FLOAT_CODES = false;  // whether it has `floats`, f16s 2^14 too small, in place of `codes`
  static constexpr bool OWN_RAMPS = false;  // whether it has `ramp` and `bound`, which are quicker
  static constexpr int SIGN_BITS = 0;       // if it has `magnitudes` and `signs` (codebooks.h)

  static DEV constexpr int place(int) { return 0; }
};

template <class Type> DEV Floats4 dequantised(const Quarter& quarter, int half) {
  Floats4 values;
  UNROLL for (int i = 0; i < 4; i++) {
    float level;
    if constexpr (Type::FLOAT_CODES) level = from_half(Type::floats(quarter, half, i % 2) >> i / 2 * 16) * 0x1p14f;
    else level = (float)(Type::codes(quarter, half) >> 8 * i & 255) - Type::ZERO;
    values.at[i] = 0.f + Type::scale(quarter.header, half) * level;
    if constexpr (Type::MINIMA) values.at[i] += Type::minimum(quarter.header, half);
  }
  return values;
}

DEV float half_at(const u32* words, int index) { return from_half(words[index / 2] >> index % 2 * 16); }

// Bits `first` to `first + count - 1` of an array of words, which must not straddle two.
DEV u32 bits_at(const u32* words, int first, int count) {
  return words[first / 32] >> first % 32 & ((1 << count) - 1);
}

DEV constexpr u32 in_each_byte(u32 byte) { return byte * 0x01010101; }

// In each byte, moves `count` bits from one place to another and clears the rest.
DEV u32 move_bits(u32 word, int from, int to, int count) {
  return (from > to ? word >> (from - to) : word << (to - from)) & in_each_byte(((1 << count) - 1) << to);
}

// BITS of each code. A group's two halves have the same bits of two neighbouring words.
template <int BITS> struct Plane {
  static DEV constexpr int word(int half) { return half / 2 * BITS / 8 * 2 + half % 2; }
  static DEV constexpr int bit(int half) { return half / 2 * BITS % 8; }
};

// Types that store each column's code as it is: MAIN high bits and EXTRA low ones, in two planes.
// Those that are CENTRED have their zero half way up.
template <int MAIN, int EXTRA, bool CENTRED> struct Planes : TypeDefaults {
  static constexpr int OWN = 2 * (MAIN + EXTRA), BITS = MAIN + EXTRA;
  static constexpr float ZERO = CENTRED ? 1 << (BITS - 1) : 0;
  static constexpr bool IN_PLACE = EXTRA == 0 && MAIN < 8;

  static DEV u32 word(const Quarter& quarter, int half) { return quarter.own[2 * EXTRA + Plane<MAIN>::word(half)]; }
  static DEV constexpr int place(int half) { return IN_PLACE ? Plane<MAIN>::bit(half) : 0; }

  static DEV u32 codes(const Quarter& quarter, int half) {
    const u32 main = move_bits(word(quarter, half), Plane<MAIN>::bit(half), EXTRA, MAIN);
    if constexpr (EXTRA == 0) return main;
    else return main | move_bits(quarter.own[Plane<EXTRA>::word(half)], Plane<EXTRA>::bit(half), 0, EXTRA);
  }

  static DEV void pack(u32* own, int half, int member, u32 code) {
    own[2 * EXTRA + Plane<MAIN>::word(half)] |= code >> EXTRA << (8 * member + Plane<MAIN>::bit(half));
    own[Plane<EXTRA>::word(half)] |= (code & ((1 << EXTRA) - 1)) << (8 * member + Plane<EXTRA>::bit(half));
  }
};

// Types whose 4-bit codes index sixteen signed bytes.
// Nibble i of PLACES is where TABLE has the file's entry i.
template <u64 PLACES, u32... TABLE> struct Indexed : TypeDefaults {
  static constexpr int OWN = 8;

  static DEV u32 codes(const Quarter& quarter, int half) {
    return look_up(Words4{{TABLE...}}, quarter.own[half / 2], half % 2);
  }

  static DEV void pack(u32* own, int half, int member, u32 code) {
    own[half / 2] |= (u32)(PLACES >> 4 * code & 15) << index_shift(half % 2, member);
  }
};

// -127 -104 -83 -65, 1 13 25 38, -49 -35 -22 -10, 53 69 89 113
typedef Indexed<0xfedc7654ba983210, 0xbfad9881, 0x26190d01, 0xf6eaddcf, 0x71594535> NonLinear;

// The file keeps a group's first half in the low nibbles of 16 bytes, and its second in the high ones.
DEV u32 file_nibble(FileBytes file, int start, int column) {
  return file[start + column % 16] >> column % 32 / 16 * 4 & 15;
}
