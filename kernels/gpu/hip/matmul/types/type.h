// What a quantised type tells the shared loops. In a half of 16 columns, its weights are
//
//     sum over layers of scale(half, layer) * codes(half, layer)  +  minimum_scale * minimum(group)
//
// where `codes` gives a quarter's four signed bytes. Every scale is exact, in at most 22 bits.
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

struct TypeDefaults {
  static constexpr int LAYERS = 1;
  static constexpr bool HALVES = false;  // whether a group's halves have scales of their own
  static constexpr bool MINIMA = false;  // each has at most 11 bits, and `group` may be a variable
};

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

// Types that store each column's code as it is: MAIN high bits and EXTRA low ones, in two planes.
// A signed code sits at the top of its byte, so that it needs no extension; UNIT undoes that.
template <int MAIN, int EXTRA, bool SIGNED> struct Planes : TypeDefaults {
  static constexpr int OWN = 2 * (MAIN + EXTRA), BOTTOM = SIGNED ? 8 - MAIN - EXTRA : 0;
  static constexpr float UNIT = 1.f / (1 << BOTTOM);

  static DEV u32 codes(const Quarter& quarter, int half, int) {
    const u32 main =
        move_bits(quarter.own[2 * EXTRA + half * MAIN / 8], half * MAIN % 8, BOTTOM + EXTRA, MAIN);
    if constexpr (EXTRA == 0) return main;
    else return main | move_bits(quarter.own[half * EXTRA / 8], half * EXTRA % 8, BOTTOM, EXTRA);
  }

  static DEV void pack(u32* own, int half, int member, u32 code) {
    own[2 * EXTRA + half * MAIN / 8] |= code >> EXTRA << (8 * member + half * MAIN % 8);
    own[half * EXTRA / 8] |= (code & ((1 << EXTRA) - 1)) << (8 * member + half * EXTRA % 8);
  }
};

// Types whose 4-bit codes index sixteen signed bytes.
// Nibble i of PLACES is where TABLE has the file's entry i.
template <u64 PLACES, u32... TABLE> struct Indexed : TypeDefaults {
  static constexpr int OWN = 8;

  static DEV u32 codes(const Quarter& quarter, int half, int) {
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
