// Types that look up a quarter's four columns at a time, or a run's eight. Quarters 0 and 1 of a half make the
// run on side 0, and the other two that on side 1. A file numbers a tile's 32 runs in the order of their columns.
//
// The sixteen indices of a quarter or a side follow each other as a stream of bits, so that a shift and a mask
// make one an address. A word of signs has a byte for each of a quarter's columns, and in it a bit for each of
// eight halves, from the top.
#pragma once
#include "type.h"

// Where each codebook starts, in words, in the one array that layout.py builds.
enum {
  IQ2_XXS_START = 0,
  IQ2_XS_START = 512,
  IQ2_S_START = 1536,
  IQ3_XXS_START = 3584,
  IQ3_S_START = 3840,
  IQ1_S_START = 4352
};

// A half's BITS bits, at `place` among others. word(i) gives the stream's words.
template <int BITS, class Word> DEV u32 read_stream(Word word, int half, int place) {
  const int at = half * BITS / 32, bit = half * BITS % 32;
  if (bit + BITS <= 32) return moved(word(at), bit, place);
  return word(at) >> (bit - place) | word(at + 1) << (32 + place - bit);
}

template <int BITS> DEV void write_stream(u32* words, int half, u32 value) {
  const int at = half * BITS / 32, bit = half * BITS % 32;
  words[at] |= value << bit;
  if (bit + BITS > 32) words[at + 1] |= value >> (32 - bit);
}

DEV u32 word_at(const Quarter& quarter, int codebook, u32 offset) {
  return *(const u32*)((const u8*)(quarter.codebooks + codebook) + offset);
}

// The two sides' streams take BITS words of a header, in turn. They share an odd last one.
template <int BITS> struct RunIndices {
  static DEV u32 read(const u32* words, const Quarter& quarter, int half) {
    const int side = quarter.index / 2;
    const auto word = [&](int at) INLINED {
      const u32 first = words[2 * at];
      if (2 * at + 1 == BITS) return first >> 16 * side;
      const u32 second = words[2 * at + 1];
      return side ? second : first;
    };
    return read_stream<BITS>(word, half, 3);
  }

  // The quarter's part of its run's entry.
  static DEV u32 entry(const u32* words, const Quarter& quarter, int half, int codebook, int index_bits = BITS) {
    const u32 offset = masked_or(read(words, quarter, half), low_bits(index_bits) << 3, (quarter.index & 1) * 4);
    return word_at(quarter, codebook, offset);
  }

  template <class Type> static DEV void fill(u32* words, FileBytes file) {
    UNROLL for (int side = 0; side < 2; side++) {
      u32 stream[(BITS + 1) / 2] = {};
      UNROLL for (int half = 0; half < 16; half++)
        write_stream<BITS>(stream, half, Type::file_index(file, 2 * half + side));
      UNROLL for (int at = 0; at < BITS / 2; at++) words[2 * at + side] = stream[at];
      if constexpr (BITS % 2) words[BITS - 1] |= stream[BITS / 2] << 16 * side;
    }
  }
};

DEV u32 sign_bit(u32 negative, int half, int member) { return (negative & 1) << (8 * member + 7 - half % 8); }

// The signs go straight into the f16s.
DEV u32 signed_pair(u32 magnitudes, u32 signs, int half, int odd) {
  return permute_bytes(magnitudes, signs << half % 8 & in_each_byte(128), odd ? 0x7351 : 0x6240);
}

// Runs with seven signs, and an eighth that makes the number of minuses even. A header's first eight words have
// four for each eight halves: the words of signs of quarters 0 and 2, and then three bytes for quarter 1 and three
// for quarter 3. That leaves the top byte of each half of the fourth word for small scales.
struct EvenSigns {
  static DEV u32 read(const Quarter& quarter, int half) {
    const u32* words = quarter.header + half / 8 * 4;
    const u32 left = words[0], right = words[1], left_rest = words[2];
    const u32 right_rest = permute_bytes(words[2], words[3], 0x0643);
    const u32 four = quarter.index / 2 ? right : left, three = quarter.index / 2 ? right_rest : left_rest;
    u32 parity = four ^ (three & 0xffffff);
    parity ^= parity << 16;
    parity ^= parity << 8;
    return quarter.index % 2 ? permute_bytes(three, parity, 0x7210) : four;
  }

  template <class Type> static DEV void fill(u32* header, FileBytes file) {
    UNROLL for (int first = 0; first < 16; first += 8) {
      u32 *words = header + first / 2, rest[2] = {};
      NO_UNROLL for (int half = first; half < first + 8; half++)
        UNROLL for (int side = 0; side < 2; side++) {
          const u32 signs = Type::file_signs(file, 2 * half + side);
          UNROLL for (int i = 0; i < 4; i++) words[side] |= sign_bit(signs >> i, half, i);
          UNROLL for (int i = 0; i < 3; i++) rest[side] |= sign_bit(signs >> (4 + i), half, i);
        }
      words[2] = rest[0] | rest[1] << 24;
      words[3] = permute_bytes(rest[1], 0, 0x4241);
    }
  }

  // Two of the four pairs of 4-bit scales that they leave room for, in each eight halves.
  static DEV constexpr Field small(int pair) { return {6, {pair / 2 * 4 + 3, 8 + pair % 2 * 4, 4}}; }
};

// Each SPAN halves have a small scale s of SMALL_BITS, and their scale is (2s + 1) / 2^SHIFT of the f16 one.
// `small` says where a pair of them lies in the header, whose last word has the f16 one.
template <class Type, int SPAN, int SMALL_BITS, int SHIFT> struct Codebook : TypeDefaults {
  static DEV float scale(const u32* header, int half) {
    return from_half(Type::large(header)) * (2 * read_one(header, Type::small(half / SPAN / 2), half / SPAN % 2) + 1);
  }

  // 2s + 1 fills the top of the mantissa of a power of two, which one multiply-add removes exactly.
  static DEV Ramp ramp(const u32* header, int half) {
    constexpr u32 LEADING = powers_of_two(SMALL_BITS + 1, SMALL_BITS + 1), ONES = in_each_half(1 << (9 - SMALL_BITS));
    const u32 scale = Type::large(header);
    const u32 scales = read_pair(header, Type::small(half / SPAN / 2), in_register(LEADING | ONES));
    const u32 steps = fused_halves(scales, scale, multiply_halves(scale, BOTH_SIGNS | LEADING));
    if constexpr (Type::ZERO == 0) return {twice(steps, half / SPAN % 2), 0};
    else return one_of(steps, centred_bases<(int)Type::ZERO>(steps, 0, 0), half / SPAN % 2);
  }

  static DEV float bound(FileBytes file) {
    return magnitude(Type::file_large(file)) * (low_bits(SMALL_BITS + 1) * two_to(-SHIFT));
  }
  static DEV void fill_header(u32* header, FileBytes file, float unit) {
    Type::fill_codes(header, file);
    Type::set_large(header, Type::file_large(file) * (unit * two_to(-SHIFT)));
    UNROLL for (int at = 0; at < 16 / SPAN; at++)
      write_one(header, Type::small(at / 2), at % 2, Type::file_small(file, at));
  }
  static DEV float file_large(FileBytes file) { return file.half(0); }
  static DEV u32 large(const u32* header) { return twice(header[Type::HEADER - 1], 0); }
  static DEV void set_large(u32* header, float scale) { header[Type::HEADER - 1] = rounded_half(scale); }
};

DEV constexpr Field nibble_pair(int first_word, int pair) { return {6, {first_word + pair / 4, pair % 4 * 4, 4}}; }
DEV u32 file_nibble_at(FileBytes file, int start, int at) { return file[start + at / 2] >> at % 2 * 4; }

// A group's word in the file, which has its four runs' seven signs, and then its small scale.
DEV u32 file_seven_signs(FileBytes file, int word_start, int run) {
  return file.two(word_start + run % 4 * 7 / 8) >> run % 4 * 7 % 8;
}

// Header: signs, indices, the scale.
struct IQ2_XXS : Codebook<IQ2_XXS, 2, 4, 3> {
  static constexpr int HEADER = 17, OWN = 0, FILE_BYTES = 66;

  static DEV u32 entry(const Quarter& quarter, int half) {
    return RunIndices<8>::entry(quarter.header + 8, quarter, half, IQ2_XXS_START);
  }
  static DEV u32 codes(const Quarter& quarter, int half, int odd, u32 entry) {
    return signed_pair(entry, EvenSigns::read(quarter, half), half, odd);
  }
  static DEV constexpr Field small(int pair) { return EvenSigns::small(pair); }

  static DEV void fill_codes(u32* header, FileBytes file) {
    EvenSigns::fill<IQ2_XXS>(header, file);
    RunIndices<8>::fill<IQ2_XXS>(header + 8, file);
  }
  static DEV u32 file_index(FileBytes file, int run) { return file[2 + run / 4 * 8 + run % 4]; }
  static DEV u32 file_signs(FileBytes file, int run) { return file_seven_signs(file, 6 + run / 4 * 8, run); }
  static DEV u32 file_small(FileBytes file, int group) { return file[9 + 8 * group] >> 4; }
};

// Header: signs, indices, the small scales that found no room among the signs, the scale.
struct IQ2_XS : Codebook<IQ2_XS, 1, 4, 3> {
  static constexpr int HEADER = 19, OWN = 0, FILE_BYTES = 74;

  static DEV u32 entry(const Quarter& quarter, int half) {
    return RunIndices<9>::entry(quarter.header + 8, quarter, half, IQ2_XS_START);
  }
  static DEV u32 codes(const Quarter& quarter, int half, int odd, u32 entry) {
    return signed_pair(entry, EvenSigns::read(quarter, half), half, odd);
  }
  static DEV constexpr Field small(int pair) {
    return pair % 2 ? nibble_pair(17, pair / 2) : EvenSigns::small(pair / 2);
  }

  static DEV void fill_codes(u32* header, FileBytes file) {
    EvenSigns::fill<IQ2_XS>(header, file);
    RunIndices<9>::fill<IQ2_XS>(header + 8, file);
  }
  static DEV u32 file_index(FileBytes file, int run) { return file.two(2 + 2 * run) & 511; }
  static DEV u32 file_signs(FileBytes file, int run) { return file[3 + 2 * run] >> 1; }
  static DEV u32 file_small(FileBytes file, int half) { return file_nibble_at(file, 66, half); }
};

// Header: indices, small scales, the scale. A quarter owns its signs.
struct IQ2_S : Codebook<IQ2_S, 1, 4, 3> {
  static constexpr int HEADER = 13, OWN = 2, FILE_BYTES = 82;

  static DEV u32 entry(const Quarter& quarter, int half) {
    return RunIndices<10>::entry(quarter.header, quarter, half, IQ2_S_START);
  }
  static DEV u32 codes(const Quarter& quarter, int half, int odd, u32 entry) {
    return signed_pair(entry, quarter.own[half / 8], half, odd);
  }
  static DEV constexpr Field small(int pair) { return nibble_pair(10, pair); }

  static DEV void fill_codes(u32* header, FileBytes file) { RunIndices<10>::fill<IQ2_S>(header, file); }
  static DEV void pack(u32* own, int half, int odd, int upper, u32 code) {
    own[half / 8] |= sign_bit(code, half, 2 * upper + odd);
  }
  static DEV u32 file_index(FileBytes file, int run) {
    return file[2 + run] | (file[66 + run / 4] >> run % 4 * 2 & 3) << 8;
  }
  static DEV u32 file_code(FileBytes file, int column) { return file[34 + column / 8] >> column % 8; }
  static DEV u32 file_small(FileBytes file, int half) { return file_nibble_at(file, 74, half); }
};

// Header: signs, the scale. A quarter owns its indices.
struct IQ3_XXS : Codebook<IQ3_XXS, 2, 4, 2> {
  static constexpr int HEADER = 9, OWN = 4, FILE_BYTES = 98;

  static DEV u32 entry(const Quarter& quarter, int half) {
    const u32 index = read_stream<8>([&](int at) INLINED { return quarter.own[at]; }, half, 2);
    return word_at(quarter, IQ3_XXS_START, index & 255 << 2);
  }
  static DEV u32 codes(const Quarter& quarter, int half, int odd, u32 entry) {
    return signed_pair(entry, EvenSigns::read(quarter, half), half, odd);
  }
  static DEV constexpr Field small(int pair) { return EvenSigns::small(pair); }

  static DEV void fill_codes(u32* header, FileBytes file) { EvenSigns::fill<IQ3_XXS>(header, file); }
  static DEV void pack(u32* own, int half, int, int, u32 code) { write_stream<8>(own, half, code); }
  static DEV u32 file_code(FileBytes file, int column) { return file[2 + column / 4]; }
  static DEV u32 file_signs(FileBytes file, int run) { return file_seven_signs(file, 66 + run / 4 * 4, run); }
  static DEV u32 file_small(FileBytes file, int group) { return file[69 + 4 * group] >> 4; }
};

// Header: the last 16 bits of each quarter's indices, small scales, the scale. It owns its signs, then the rest.
struct IQ3_S : Codebook<IQ3_S, 2, 4, 4> {
  static constexpr int HEADER = 4, OWN = 6, FILE_BYTES = 110;

  static DEV u32 entry(const Quarter& quarter, int half) {
    const u32 first = quarter.header[0], second = quarter.header[1];
    const u32 last = (quarter.index / 2 ? second : first) >> quarter.index % 2 * 16;
    const u32 index = read_stream<9>([&](int at) INLINED { return at < 4 ? quarter.own[2 + at] : last; }, half, 2);
    return word_at(quarter, IQ3_S_START, index & 511 << 2);
  }
  static DEV u32 codes(const Quarter& quarter, int half, int odd, u32 entry) {
    return signed_pair(entry, quarter.own[half / 8], half, odd);
  }
  static DEV constexpr Field small(int pair) { return nibble_pair(2, pair); }

  static DEV void fill_codes(u32* header, FileBytes file) {
    UNROLL for (int quarter = 0; quarter < 4; quarter++) {
      const u32 last = file_index(file, 56 + quarter) >> 2 | file_index(file, 60 + quarter) << 7;
      header[quarter / 2] |= last << quarter % 2 * 16;
    }
  }
  static DEV void pack(u32* own, int half, int odd, int upper, u32 code) {
    own[half / 8] |= sign_bit(code, half, 2 * upper + odd);
    if (half < 14) write_stream<9>(own + 2, half, code >> 1);
    if (half == 14) own[5] |= code >> 1 << 30;
  }
  static DEV u32 file_index(FileBytes file, int at) { return file[2 + at] | (file[66 + at / 8] >> at % 8 & 1) << 8; }
  static DEV u32 file_code(FileBytes file, int column) {
    return file_index(file, column / 4) << 1 | (file[74 + column / 8] >> column % 8 & 1);
  }
  static DEV u32 file_small(FileBytes file, int group) { return file_nibble_at(file, 106, group); }
};

// The 1-bit types' entries are 128 plus 64ths: -72, -8 or 56. Bit `at` of a word raises them by 16.
DEV u32 nudged_pair(u32 bytes, u32 word, int at, int odd) {
  return pair_of_bytes(bytes + ((int)(word << (31 - at)) >> 31 & in_each_byte(16)), odd);
}

// Header: indices, then for each group a small scale and whether it is raised, then the scale.
struct IQ1_S : Codebook<IQ1_S, 2, 3, 6> {
  static constexpr int HEADER = 13, OWN = 0, FILE_BYTES = 50;
  static constexpr float ZERO = 128;

  static DEV constexpr Field small(int pair) { return {7, {11, 4 * pair, 3}}; }
  static DEV constexpr int raised_bit(int group) { return group % 2 * 16 + group / 2 * 4 + 3; }
  static DEV u32 entry(const Quarter& quarter, int half) {
    return RunIndices<11>::entry(quarter.header, quarter, half, IQ1_S_START);
  }
  static DEV u32 codes(const Quarter& quarter, int half, int odd, u32 entry) {
    return nudged_pair(entry, quarter.header[11], raised_bit(half / 2), odd);
  }

  static DEV void fill_codes(u32* header, FileBytes file) {
    RunIndices<11>::fill<IQ1_S>(header, file);
    UNROLL for (int group = 0; group < 8; group++) header[11] |= (file[35 + 2 * group] >> 7 ^ 1) << raised_bit(group);
  }
  static DEV u32 file_index(FileBytes file, int run) {
    return file[2 + run] | (file.two(34 + run / 4 * 2) >> run % 4 * 3 & 7) << 8;
  }
  static DEV u32 file_small(FileBytes file, int group) { return file[35 + 2 * group] >> 4; }
};

// Header: indices, each with a twelfth bit that raises its run, then small scales around the scale.
struct IQ1_M : Codebook<IQ1_M, 1, 3, 6> {
  static constexpr int HEADER = 14, OWN = 0, FILE_BYTES = 56;
  static constexpr float ZERO = 128;

  static DEV constexpr Field small(int pair) {
    if (pair < 5) return {7, {12, 3 * pair, 3}};
    return pair < 7 ? Field{7, {13, 8 + 3 * (pair - 5), 3}} : Field{7, {13, 14, 2}, {12, 15, 1}};
  }
  static DEV u32 entry(const Quarter& quarter, int half) {
    return RunIndices<12>::entry(quarter.header, quarter, half, IQ1_S_START, 11);
  }
  static DEV u32 codes(const Quarter& quarter, int half, int odd, u32 entry) {
    return nudged_pair(entry, RunIndices<12>::read(quarter.header, quarter, half), 3 + 11, odd);
  }
  static DEV u32 large(const u32* header) { return gathered_scale(header[13]); }
  static DEV void set_large(u32* header, float scale) { header[13] = spread_scale(scale); }

  static DEV void fill_codes(u32* header, FileBytes file) { RunIndices<12>::fill<IQ1_M>(header, file); }
  static DEV u32 file_index(FileBytes file, int run) {
    return file[run] | ((file_nibble_at(file, 32, run) & 15) ^ 8) << 8;
  }
  static DEV u32 file_small(FileBytes file, int half) { return file.two(48 + half / 4 * 2) >> half % 4 * 3; }

  // The file spreads it over the top nibbles of the four 16-bit words that hold the small ones.
  static DEV float file_large(FileBytes file) {
    u32 bits = 0;
    UNROLL for (int i = 0; i < 4; i++) bits |= file[49 + 2 * i] >> 4 << 4 * i;
    return from_half(bits);
  }
};
