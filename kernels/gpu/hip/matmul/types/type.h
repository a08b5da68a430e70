// What a quantised type tells the shared loops. In a half of 16 columns, its weights are
//
//     scale(half) * (code - ZERO)  +  minimum(half)
//
// `codes` gives a quarter's even or odd pair as f16s, each its code times 2^(place(half) - 24). A type that looks
// its codes up does so in `entry`, which a kernel may call early. `ramp` gives what widen.h turns codes into
// weights with. `scale` and `minimum` are exact, and times the row's `unit` (widen.h).
//
// The repacker shows a type a row's 256 columns as the file has them. `bound` is the largest step that they
// may need. `fill_header` and `pack` lay them out, the f16 scales already times `unit`.
#pragma once
#include "fields.h"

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
  DEV u32 two(int at) const { return (*this)[at] | (*this)[at + 1] << 8; }
  DEV float half(int at) const { return from_half(two(at)); }

  // A group's first half is in the low nibbles of 16 bytes, and its second in the high ones.
  DEV u32 nibble(int start, int column) const { return (*this)[start + column % 16] >> column % 32 / 16 * 4 & 15; }
};

// A half's scale and offset as widen.h wants them, each in both halves of its word.
struct Ramp {
  u32 step, base;
};

struct TypeDefaults {
  static constexpr float ZERO = 0;
  static constexpr bool MINIMA = false;
  static constexpr bool HOLDS_UNIT = true;  // if not, its scales are the file's, and it has no `ramp`

  static DEV constexpr int place(int) { return 0; }
  static DEV u32 entry(const Quarter&, int) { return 0; }
};

constexpr u32 BOTH_SIGNS = 0x80008000;

DEV float half_at(const u32* words, int index) { return from_half(words[index / 2] >> index % 2 * 16); }

// Bits `first` to `first + count - 1` of an array of words, which must not straddle two.
DEV u32 bits_at(const u32* words, int first, int count) { return words[first / 32] >> first % 32 & low_bits(count); }

// The f16s 2^low and 2^high.
DEV constexpr u32 powers_of_two(int low, int high) { return (15 + low) << 10 | (15 + high) << 26; }

// Ramps are made two at a time. This takes one of them.
DEV Ramp one_of(u32 steps, u32 bases, int upper) { return {twice(steps, upper), twice(bases, upper)}; }

// The bases that go with two steps, for codes at these places that count from -ZERO.
template <int ZERO> DEV u32 centred_bases(u32 steps, int low_place, int high_place) {
  return multiply_halves(steps, BOTH_SIGNS | ZERO << low_place | ZERO << (16 + high_place));
}

// Types that store each column's code as it is. Those that are CENTRED have their zero half way up.
template <int BITS, bool CENTRED> struct PlainCodes : TypeDefaults {
  static constexpr int OWN = 2 * BITS;
  static constexpr float ZERO = CENTRED ? 1 << (BITS - 1) : 0;

  static DEV constexpr int place(int half) { return code_field<BITS>(half, 0).place; }
  static DEV u32 codes(const Quarter& quarter, int half, int odd, u32) {
    return read_pair(quarter.own, code_field<BITS>(half, odd));
  }
  static DEV void pack(u32* own, int half, int odd, int upper, u32 code) {
    write_one(own, code_field<BITS>(half, odd), upper, code);
  }
};

DEV u32 pair_of_bytes(u32 bytes, int odd) { return read_pair(&bytes, {0, {0, 8 * odd, 8}}); }

// Types whose 4-bit codes index sixteen signed bytes.
// Nibble i of PLACES is where TABLE has the file's entry i.
template <u64 PLACES, u32... TABLE> struct Indexed : TypeDefaults {
  static constexpr int OWN = 8;
  static constexpr float ZERO = 128;

  static DEV u32 entry(const Quarter& quarter, int half) {
    return look_up(Words4{{TABLE...}}, quarter.own[half / 2], half % 2);
  }
  static DEV u32 codes(const Quarter&, int, int odd, u32 entry) { return pair_of_bytes(entry, odd); }
  static DEV void pack(u32* own, int half, int odd, int upper, u32 code) {
    own[half / 2] |= (u32)(PLACES >> 4 * code & 15) << index_shift(half % 2, 2 * upper + odd);
  }
};

// -127 -104 -83 -65, 1 13 25 38, -49 -35 -22 -10, 53 69 89 113
typedef Indexed<0xfedc7654ba983210, 0xbfad9881, 0x26190d01, 0xf6eaddcf, 0x71594535> NonLinear;

// An f16 scale that shares a word with fields, and so has the low byte of each of its halves.
DEV u32 spread_scale(float scale) { return permute_bytes(rounded_half(scale), 0, 0x4140); }
DEV u32 gathered_scale(u32 word) { return permute_bytes(word, 0, 0x2020); }
