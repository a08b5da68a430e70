// Types whose file blocks are 256 columns wide, with small integer scales under an f16 one.
#pragma once
#include "type.h"

// `scale` times a pair of small scales that count from -ZERO, as steps for codes at these places.
template <int ZERO> DEV u32 steps_of(const u32* header, Field small, u32 scale, int low_place, int high_place) {
  const u32 leading = powers_of_two(10 - small.place - low_place, 10 - small.place - high_place);
  const u32 offset = BOTH_SIGNS | leading | in_each_half(ZERO << small.place);
  return multiply_halves(add_halves(read_pair(header, small, in_register(leading)), offset), scale);
}

// Header: the two f16 scales, then three words with eight 6-bit scales and eight 6-bit minima.
template <int BITS> struct WithMinima : PlainCodes<BITS, false> {
  static constexpr int HEADER = 4, FILE_BYTES = 16 + 32 * BITS;
  static constexpr bool MINIMA = true;

  static DEV constexpr Field small(int group, bool of_minimum) {
    return code_field<6>(group / 4 * 2 + of_minimum, group / 2 % 2);
  }
  static DEV float scale(const u32* header, int half) {
    return half_at(header, 0) * read_one(header + 1, small(half / 2, false), half / 2 % 2);
  }
  static DEV float minimum(const u32* header, int half) {
    return half_at(header, 1) * read_one(header + 1, small(half / 2, true), half / 2 % 2);
  }

  // A small scale fills the top of the mantissa of 64, which one multiply-add removes exactly.
  static DEV Ramp ramp(const u32* header, int half) {
    constexpr u32 LEADING = powers_of_two(6, 6 - code_field<BITS>(2, 0).place);
    const u32 scale = twice(header[0], 0), scales = read_pair(header + 1, small(half / 2, false), in_register(LEADING));
    return one_of(fused_halves(scales, scale, multiply_halves(scale, BOTH_SIGNS | LEADING)),
                  multiply_halves(read_pair(header + 1, small(half / 2, true)), twice(header[0], 1)), half / 2 % 2);
  }

  static DEV float bound(FileBytes file) { return larger(63 * magnitude(file.half(0)), magnitude(file.half(2))); }
  static DEV void fill_header(u32* header, FileBytes file, float unit) {
    header[0] = to_halves(file.half(0) * unit, file.half(2) * -unit);
    UNROLL for (int at = 0; at < 16; at++) {
      const int group = at % 8, of_minimum = at / 8;
      const u32 first = file[4 + 4 * of_minimum + group % 4], nibble = file[12 + group % 4] >> 4 * of_minimum & 15;
      write_one(header + 1, small(group, of_minimum), group % 2, group < 4 ? first : first >> 6 << 4 | nibble);
    }
  }
  static DEV u32 file_code(FileBytes file, int column) {
    const u32 low = file[FILE_BYTES - 128 + column / 64 * 32 + column % 32] >> column % 64 / 32 * 4 & 15;
    return BITS == 5 ? (file[16 + column % 32] >> column / 32 & 1) << 4 | low : low;
  }
};
typedef WithMinima<4> Q4_K;
typedef WithMinima<5> Q5_K;

// Types with a small scale for each SPAN halves, which counts from -SMALL_ZERO. `small` says where a pair of them
// lies in the header, and `large` gives the f16 scale in both halves of a word. The file has that at SCALE_AT.
template <class Type, class Codes, int SPAN, int SMALL_ZERO> struct SignedScales : Codes {
  static DEV float scale(const u32* header, int half) {
    const int small = read_one(header, Type::small(half / SPAN / 2), half / SPAN % 2);
    return from_half(Type::large(header)) * (small - SMALL_ZERO);
  }
  static DEV Ramp ramp(const u32* header, int half) {
    const int pair = half / SPAN / 2, low = Codes::place(2 * pair * SPAN), high = Codes::place((2 * pair + 1) * SPAN);
    const u32 steps = steps_of<SMALL_ZERO>(header, Type::small(pair), Type::large(header), low, high);
    return one_of(steps, centred_bases<(int)Codes::ZERO>(steps, low, high), half / SPAN % 2);
  }

  static DEV float bound(FileBytes file) { return SMALL_ZERO * magnitude(file.half(Type::SCALE_AT)); }
  static DEV void fill_header(u32* header, FileBytes file, float unit) {
    Type::set_large(header, file.half(Type::SCALE_AT) * unit);
    UNROLL for (int at = 0; at < 16 / SPAN; at++)
      write_one(header, Type::small(at / 2), at % 2, Type::file_small(file, at));
  }
  static DEV u32 large(const u32* header) { return twice(header[Type::HEADER - 1], 0); }
  static DEV void set_large(u32* header, float scale) { header[Type::HEADER - 1] = rounded_half(scale); }
};

DEV u32 file_two_bits(FileBytes file, int start, int column) {
  return file[start + column / 128 * 32 + column % 32] >> column % 128 / 32 * 2 & 3;
}

struct Q6_K : SignedScales<Q6_K, PlainCodes<6, true>, 1, 128> {
  static constexpr int HEADER = 5, FILE_BYTES = 210, SCALE_AT = 208;

  static DEV constexpr Field small(int pair) { return code_field<8>(pair / 2, pair % 2); }
  static DEV u32 file_small(FileBytes file, int half) { return file[192 + half] ^ 128; }
  static DEV u32 file_code(FileBytes file, int column) {
    const u32 low = file[column / 128 * 64 + column % 64] >> column % 128 / 64 * 4 & 15;
    return file_two_bits(file, 128, column) << 4 | low;
  }
};

struct Q3_K : SignedScales<Q3_K, PlainCodes<3, true>, 1, 32> {
  static constexpr int HEADER = 4, FILE_BYTES = 110, SCALE_AT = 108;

  static DEV constexpr Field small(int pair) { return code_field<6>(pair / 2, pair % 2); }
  static DEV u32 file_small(FileBytes file, int half) {
    return (file[96 + half % 8] >> half / 8 * 4 & 15) | (file[104 + half % 4] >> half / 4 * 2 & 3) << 4;
  }
  static DEV u32 file_code(FileBytes file, int column) {
    return (file[column % 32] >> column / 32 & 1) << 2 | file_two_bits(file, 32, column);
  }
};

struct IQ4_XS : SignedScales<IQ4_XS, NonLinear, 2, 32> {
  static constexpr int HEADER = 2, FILE_BYTES = 136, SCALE_AT = 0;

  static DEV constexpr Field small(int pair) {
    if (pair < 2) return {0, {0, 6 * pair, 6}};
    return pair == 2 ? Field{0, {1, 8, 6}} : Field{0, {0, 12, 4}, {1, 14, 2}};
  }
  static DEV u32 large(const u32* header) { return gathered_scale(header[1]); }
  static DEV void set_large(u32* header, float scale) { header[1] = spread_scale(scale); }
  static DEV u32 file_small(FileBytes file, int group) {
    return (file[4 + group / 2] >> group % 2 * 4 & 15) | (file.two(2) >> 2 * group & 3) << 4;
  }
  static DEV u32 file_code(FileBytes file, int column) { return file.nibble(8 + column / 32 * 16, column); }
};

// Header: a 4-bit scale and minimum for each half, then their f16 scales.
struct Q2_K : PlainCodes<2, false> {
  static constexpr int HEADER = 5, FILE_BYTES = 84;
  static constexpr bool MINIMA = true;

  static DEV constexpr Field small(int half, bool of_minimum) {
    return {of_minimum ? 0 : 4, {half / 4, half / 2 % 2 * 8 + (of_minimum ? 0 : 4), 4}};
  }
  static DEV float scale(const u32* header, int half) {
    return half_at(header, 8) * read_one(header, small(half, false), half % 2);
  }
  static DEV float minimum(const u32* header, int half) {
    return half_at(header, 9) * read_one(header, small(half, true), half % 2);
  }
  static DEV Ramp ramp(const u32* header, int half) {
    return one_of(steps_of<0>(header, small(half, false), twice(header[4], 0), place(half & ~1), place(half | 1)),
                  multiply_halves(read_pair(header, small(half, true)), twice(header[4], 1)), half % 2);
  }

  static DEV float bound(FileBytes file) { return larger(15 * magnitude(file.half(80)), magnitude(file.half(82))); }
  static DEV void fill_header(u32* header, FileBytes file, float unit) {
    header[4] = to_halves(file.half(80) * unit, file.half(82) * -unit);
    UNROLL for (int half = 0; half < 16; half++) {
      write_one(header, small(half, false), half % 2, file[half]);
      write_one(header, small(half, true), half % 2, file[half] >> 4);
    }
  }
  static DEV u32 file_code(FileBytes file, int column) { return file_two_bits(file, 16, column); }
};
