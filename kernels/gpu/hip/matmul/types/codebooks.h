// Types that look up four or eight columns at a time. The header is the whole file block, with two
// bytes of padding after its scale.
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

template <int BYTES> struct Codebook : TypeDefaults {
  static constexpr int PADDING = BYTES % 4, HEADER = (BYTES + PADDING) / 4, OWN = 0, FILE_BYTES = BYTES;

  static DEV u32 header_byte(FileBytes file, int at) { return file[at < 2 + PADDING ? at : at - PADDING]; }

  // Which of its group's four runs of eight columns a quarter is in.
  static DEV int run(const Quarter& quarter, int half) { return half % 2 * 2 + quarter.index / 2; }

  // The quarter's part of an eight-column entry.
  static DEV u32 entry(const Quarter& quarter, int codebook, u32 index) {
    return quarter.codebooks[codebook + index * 2 + (quarter.index & 1)];
  }

  // Negates the bytes, none of them zero, that the low four bits mark, and adds ZERO.
  static DEV u32 negated(u32 bytes, u32 signs) {
    const u32 ones = (signs & 15) * 0x00204081 & in_each_byte(1);
    return (bytes ^ ones * 255 ^ in_each_byte(128)) + ones;
  }

  // The quarter's signs among a run's eight, of which the last makes the number of minuses even.
  static DEV u32 even_signs(const Quarter& quarter, u32 seven) {
    return ((seven & 127) | count_bits(seven & 127) << 7) >> quarter.index % 2 * 4;
  }

  static DEV float odd_scale(float unit, u32 small) { return unit * (float)(2 * small + 1); }

  // The 1-bit types' entries are 0, 8 or 16, for -1, 0 or 1. This gives eighths, moved one either way.
  static DEV u32 nudged(u32 bytes, bool down) { return bytes + in_each_byte(down ? 119 : 121); }
};

// Types whose entries are magnitudes. The low bits of `signs` are those of the quarter's run: SIGN_BITS of them.
template <class Type, int BYTES, int STORED_SIGNS> struct SignedCodebook : Codebook<BYTES> {
  static constexpr int SIGN_BITS = STORED_SIGNS;

  static DEV u32 codes(const Quarter& quarter, int half) {
    const u32 signs = Type::signs(quarter, half);
    return Type::negated(Type::magnitudes(quarter, half),
                         SIGN_BITS == 7 ? Type::even_signs(quarter, signs) : signs >> quarter.index % 2 * 4);
  }
};

struct IQ2_XXS : SignedCodebook<IQ2_XXS, 66, 7> {
  static DEV u32 magnitudes(const Quarter& quarter, int half) {
    return entry(quarter, IQ2_XXS_START, quarter.header[1 + half / 2 * 2] >> 8 * run(quarter, half) & 255);
  }
  static DEV u32 signs(const Quarter& quarter, int half) {
    return quarter.header[2 + half / 2 * 2] >> 7 * run(quarter, half);
  }
  static DEV float scale(const u32* header, int half) {
    return odd_scale(half_at(header, 0) * 0.125f, header[2 + half / 2 * 2] >> 28);
  }
};

struct IQ2_XS : SignedCodebook<IQ2_XS, 74, 7> {
  static DEV u32 bits(const Quarter& quarter, int half) { return quarter.header[1 + half] >> quarter.index / 2 * 16; }
  static DEV u32 magnitudes(const Quarter& quarter, int half) {
    return entry(quarter, IQ2_XS_START, bits(quarter, half) & 511);
  }
  static DEV u32 signs(const Quarter& quarter, int half) { return bits(quarter, half) >> 9; }
  static DEV float scale(const u32* header, int half) {
    return odd_scale(half_at(header, 0) * 0.125f, bits_at(header + 17, 4 * half, 4));
  }
};

struct IQ2_S : SignedCodebook<IQ2_S, 82, 8> {
  static DEV u32 magnitudes(const Quarter& quarter, int half) {
    const u32* header = quarter.header;
    const int group = half / 2, at = run(quarter, half);
    const u32 index = (header[1 + group] >> 8 * at & 255) | (bits_at(header + 17, 8 * group, 8) >> 2 * at & 3)
                                                                << 8;
    return entry(quarter, IQ2_S_START, index);
  }
  static DEV u32 signs(const Quarter& quarter, int half) {
    return quarter.header[9 + half / 2] >> 8 * run(quarter, half);
  }
  static DEV float scale(const u32* header, int half) {
    return odd_scale(half_at(header, 0) * 0.125f, bits_at(header + 19, 4 * half, 4));
  }
};

struct IQ3_XXS : SignedCodebook<IQ3_XXS, 98, 7> {
  static DEV u32 magnitudes(const Quarter& quarter, int half) {
    return quarter.codebooks[IQ3_XXS_START + (quarter.header[1 + half] >> 8 * quarter.index & 255)];
  }
  static DEV u32 signs(const Quarter& quarter, int half) {
    return quarter.header[17 + half / 2] >> 7 * run(quarter, half);
  }
  static DEV float scale(const u32* header, int half) {
    return odd_scale(half_at(header, 0) * 0.25f, header[17 + half / 2] >> 28);
  }
};

struct IQ3_S : SignedCodebook<IQ3_S, 110, 8> {
  static DEV u32 magnitudes(const Quarter& quarter, int half) {
    const u32* header = quarter.header;
    const u32 high = bits_at(header + 17, 4 * half, 4) >> quarter.index & 1;
    const u32 index = (header[1 + half] >> 8 * quarter.index & 255) | high << 8;
    return quarter.codebooks[IQ3_S_START + index];
  }
  static DEV u32 signs(const Quarter& quarter, int half) {
    return quarter.header[19 + half / 2] >> 8 * run(quarter, half);
  }
  static DEV float scale(const u32* header, int half) {
    return odd_scale(half_at(header, 0), bits_at(header + 27, half / 2 * 4, 4));
  }
};

struct IQ1_S : Codebook<50> {
  static DEV u32 codes(const Quarter& quarter, int half) {
    const int group = half / 2, at = run(quarter, half);
    const u32 rest = bits_at(quarter.header + 9, 16 * group, 16);
    const u32 index = (quarter.header[1 + group] >> 8 * at & 255) | (rest >> 3 * at & 7) << 8;
    return nudged(entry(quarter, IQ1_S_START, index), rest >> 15);
  }
  static DEV float scale(const u32* header, int half) {
    return odd_scale(half_at(header, 0) * 0.125f, bits_at(header + 9, half / 2 * 16 + 12, 3));
  }
};

// Its f16 scale is spread over the top nibbles of the four 16-bit words that hold the small ones.
struct IQ1_M : Codebook<56> {
  static DEV u32 codes(const Quarter& quarter, int half) {
    const u32 rest = bits_at(quarter.header + 8, 8 * half, 8) >> quarter.index / 2 * 4;
    const u32 index = (quarter.header[half / 2] >> 8 * run(quarter, half) & 255) | (rest & 7) << 8;
    return nudged(entry(quarter, IQ1_S_START, index), rest & 8);
  }
  static DEV float scale(const u32* header, int half) {
    u32 bits = 0;
    UNROLL for (int i = 0; i < 4; i++) bits |= bits_at(header + 12, 16 * i + 12, 4) << 4 * i;
    return odd_scale(from_half(bits) * 0.125f, bits_at(header + 12, half / 4 * 16 + half % 4 * 3, 3));
  }
};
