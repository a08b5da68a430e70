// Types whose file blocks are 256 columns wide, with small integer scales under an f16 one.
#pragma once
#include "type.h"

// Two neighbouring bytes of a word, as the f16 subnormals byte * 2^-24, and as the f16 values byte - ZERO.
DEV u32 subnormal_bytes(u32 word, int pair) { return permute_bytes(word, 0, pair ? 0x4342 : 0x4140); }
template <int ZERO> DEV u32 whole_bytes(u32 word, int pair) {
  const u32 plus_1024 = permute_bytes(word, in_register(in_each_byte(0x64)), pair ? 0x4342 : 0x4140);
  return add_halves(plus_1024, (0xe400 + ZERO) * 0x10001u);
}

// One of two neighbouring halves' ramps, from their small scales, for codes that count from -ZERO.
template <int ZERO> DEV Ramp centred_ramp(u32 small_scales, int half, float step) {
  const u32 steps = multiply_halves(small_scales, to_halves(step, step));
  const u32 bases = multiply_halves(steps, (0x8000 + ZERO) * 0x10001u);  // -ZERO * 2^-24
  return {twice(steps, half % 2), twice(bases, half % 2)};
}

// Header: the two f16 scales, then eight 6-bit scales and eight 6-bit minima as the file packs them.
template <int EXTRA> struct WithMinima : Planes<4, EXTRA, false> {
  static constexpr int HEADER = 4, FILE_BYTES = 144 + 32 * EXTRA;
  static constexpr bool MINIMA = true, OWN_RAMPS = true;

  static DEV u32 six_bits(u32 first_four, u32 low_nibbles, int group) {
    const u32 last_four = (low_nibbles & in_each_byte(15)) | move_bits(first_four, 6, 4, 2);
    return group < 4 ? first_four & in_each_byte(63) : last_four;
  }
  static DEV float scale(const u32* header, int half) {
    return scaled_byte(six_bits(header[1], header[3], half / 2), half / 2 % 4, half_at(header, 0));
  }
  static DEV float minimum(const u32* header, int half) {
    return scaled_byte(six_bits(header[2], header[3] >> 4, half / 2), half / 2 % 4, -half_at(header, 1));
  }

  static DEV float bound(const u32* header) {
    return larger(63 * magnitude(half_at(header, 0)), magnitude(half_at(header, 1)));
  }
  // Two groups' at once.
  static DEV Ramp ramp(const u32* header, int half, float unit) {
    const int group = half / 2, pair = group / 2 % 2;
    const float step = half_at(header, 0) * unit, base = -half_at(header, 1) * unit;
    const u32 steps = multiply_halves(whole_bytes<0>(six_bits(header[1], header[3], group), pair),
                                      to_halves(step, EXTRA ? step : step * (1.f / 16)));
    const u32 bases = multiply_halves(subnormal_bytes(six_bits(header[2], header[3] >> 4, group), pair),
                                      to_halves(base, base));
    return {twice(steps, group % 2), twice(bases, group % 2)};
  }

  static DEV u32 header_byte(FileBytes file, int at) { return file[at]; }
  static DEV u32 file_code(FileBytes file, int column) {
    const u32 low = file[16 + 32 * EXTRA + column / 64 * 32 + column % 32] >> column % 64 / 32 * 4 & 15;
    return EXTRA ? (file[16 + column % 32] >> column / 32 & 1) << 4 | low : low;
  }
};
typedef WithMinima<0> Q4_K;
typedef WithMinima<1> Q5_K;

DEV u32 file_two_bits(FileBytes file, int start, int column) {
  return file[start + column / 128 * 32 + column % 32] >> column % 128 / 32 * 2 & 3;
}

// Header: sixteen scales, each plus 128, then the f16 one.
struct Q6_K : Planes<4, 2, true> {
  static constexpr int HEADER = 5, FILE_BYTES = 210;
  static constexpr bool OWN_RAMPS = true;

  static DEV float scale(const u32* header, int half) {
    return scaled_byte(header[half / 4], half % 4, half_at(header, 8), 128);
  }

  static DEV float bound(const u32* header) { return 128 * magnitude(half_at(header, 8)); }
  static DEV Ramp ramp(const u32* header, int half, float unit) {
    return centred_ramp<32>(whole_bytes<128>(header[half / 4], half / 2 % 2), half, half_at(header, 8) * unit);
  }

  static DEV u32 header_byte(FileBytes file, int at) {
    return at < 16 ? file[192 + at] ^ 128 : at < 18 ? file[192 + at] : 0;
  }
  static DEV u32 file_code(FileBytes file, int column) {
    const u32 low = file[column / 128 * 64 + column % 64] >> column % 128 / 64 * 4 & 15;
    return file_two_bits(file, 128, column) << 4 | low;
  }
};

// Header: the low nibbles of sixteen scales, their high two bits, then the f16 scale.
struct Q3_K : Planes<2, 1, true> {
  static constexpr int HEADER = 4, FILE_BYTES = 110;
  static constexpr bool OWN_RAMPS = true;

  static DEV u32 four_scales(const u32* header, int half) {
    return move_bits(header[half / 4 % 2], half / 8 * 4, 0, 4) | move_bits(header[2], half / 4 * 2, 4, 2);
  }
  static DEV float scale(const u32* header, int half) {
    return scaled_byte(four_scales(header, half), half % 4, half_at(header, 6), 32);
  }

  static DEV float bound(const u32* header) { return 32 * magnitude(half_at(header, 6)); }
  static DEV Ramp ramp(const u32* header, int half, float unit) {
    return centred_ramp<4>(whole_bytes<32>(four_scales(header, half), half / 2 % 2), half, half_at(header, 6) * unit);
  }

  static DEV u32 header_byte(FileBytes file, int at) { return at < 14 ? file[96 + at] : 0; }
  static DEV u32 file_code(FileBytes file, int column) {
    return (file[column % 32] >> column / 32 & 1) << 2 | file_two_bits(file, 32, column);
  }
};

// Header: a 4-bit scale and minimum for each half, then their f16 scales.
struct Q2_K : Planes<2, 0, false> {
  static constexpr int HEADER = 5, FILE_BYTES = 84;
  static constexpr bool MINIMA = true, OWN_RAMPS = true;

  static DEV float scale(const u32* header, int half) {
    return scaled_byte(header[half / 4] & in_each_byte(15), half % 4, half_at(header, 8));
  }
  static DEV float minimum(const u32* header, int half) {
    return scaled_byte(header[half / 4] >> 4 & in_each_byte(15), half % 4, -half_at(header, 9));
  }

  static DEV float bound(const u32* header) {
    return larger(15 * magnitude(half_at(header, 8)), magnitude(half_at(header, 9)));
  }
  static DEV Ramp ramp(const u32* header, int half, float unit) {
    const float step = half_at(header, 8) * unit * (1.f / (1 << place(half))), base = -half_at(header, 9) * unit;
    const u32 four = header[half / 4], pair = half / 2 % 2;
    const u32 steps = multiply_halves(whole_bytes<0>(four & in_each_byte(15), pair), to_halves(step, step));
    const u32 bases = multiply_halves(subnormal_bytes(four >> 4 & in_each_byte(15), pair), to_halves(base, base));
    return {twice(steps, half % 2), twice(bases, half % 2)};
  }

  static DEV u32 header_byte(FileBytes file, int at) { return file[at < 16 ? at : 64 + at]; }
  static DEV u32 file_code(FileBytes file, int column) { return file_two_bits(file, 16, column); }
};

// Header: the f16 scale, then eight 6-bit scales in a row. The file keeps their low nibbles apart.
struct IQ4_XS : NonLinear {
  static constexpr int HEADER = 2, FILE_BYTES = 136;

  static DEV float scale(const u32* header, int half) {
    // The small scale lands in the mantissa of 32768, which one multiply-add removes exactly.
    const u32 bits = ((u64)header[1] << 32 | header[0]) >> (8 + half / 2 * 6);
    return fused(as_float((bits & 63 << 8) | 0x47000000), half_at(header, 0),
                 -(32768 + 32) * half_at(header, 0));
  }
  static DEV u32 header_byte(FileBytes file, int at) {
    u64 bits = file[0] | file[1] << 8;
    UNROLL for (int group = 0; group < 8; group++) {
      const u64 small =
          (file[4 + group / 2] >> group % 2 * 4 & 15) | (file[2 + group / 4] >> group % 4 * 2 & 3) << 4;
      bits |= small << (16 + 6 * group);
    }
    return bits >> 8 * at & 255;
  }
  static DEV u32 file_code(FileBytes file, int column) {
    return file_nibble(file, 8 + column / 32 * 16, column);
  }
};
