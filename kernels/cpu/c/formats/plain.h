// The types whose 32 columns lie together: a scale or two, and codes of one width.
#pragma once

#include "format.h"

// Four words whose low nibbles are columns 0 to 15, and whose high nibbles are the rest.
INLINE Words nibbles(Block block, int first, int i) {
  return move_bits(word(block, first + i % 4), i / 4 * 4, 4, 0);
}

INLINE Part with_scale(Floats scale, Floats minimum) {
  return (Part){.scale = {scale}, .minimum = {minimum}};
}

static const Format format_Q8_0 = {.short_bytes = 2, .zero = 128};
INLINE Part decode_Q8_0(Block block, int part) {
  Part out = {.scale = {block.scale}};
  EACH_WORD(i) out.codes[i] = word(block, i) ^ EVERY_BYTE(128);
  return out;
}

static const Format format_Q4_0 = {.short_bytes = 2, .minimum = true};
INLINE Part decode_Q4_0(Block block, int part) {
  Part out = with_scale(block.scale, block.scale * -8.0f);
  EACH_WORD(i) out.codes[i] = nibbles(block, 0, i);
  return out;
}

static const Format format_Q4_1 = {.minimum = true};
INLINE Part decode_Q4_1(Block block, int part) {
  Part out = with_scale(block.scale, block.minimum);
  EACH_WORD(i) out.codes[i] = nibbles(block, 1, i);
  return out;
}

static const Format format_Q5_0 = {.short_bytes = 2, .five_bits = true, .minimum = true, .bit_words = 1};
INLINE Part decode_Q5_0(Block block, int part) {
  Part out = with_scale(block.scale, block.scale * -16.0f);
  EACH_WORD(i) out.codes[i] = nibbles(block, 1, i) | move_bits(word(block, 0), i, 1, 4);
  return out;
}

static const Format format_Q5_1 = {.five_bits = true, .minimum = true, .bit_words = 1 << 1};
INLINE Part decode_Q5_1(Block block, int part) {
  Part out = with_scale(block.scale, block.minimum);
  EACH_WORD(i) out.codes[i] = nibbles(block, 2, i) | move_bits(word(block, 1), i, 1, 4);
  return out;
}

static const Format format_MXFP4 = {.short_bytes = 1, .levels = true, .zero = 32};
INLINE Part decode_MXFP4(Block block, int part) {
  Words exponent = (Words)load_chars(block.shorts) & 0xff;
  // The levels are doubled, so the scale is halved. Exponents 0 and 1 would give denormals.
  Part out = {.scale = {(Floats)((Words)larger_ints((Ints)exponent - 1, splat_int(0)) << 23)}};
  EACH_WORD(i) out.codes[i] = nibbles(block, 0, i);
  return out;
}

// Four E4M3 scales, each for two words: their low nibbles are eight columns, and their high ones the next.
static const Format format_NVFP4 = {.levels = true, .zero = 32, .halves = true};
INLINE Part decode_NVFP4(Block block, int part) {
  Part out = {0};
  EACH_HALF(half) {
    // Moved into an f16, it is 256 times too small, and the levels are doubled. A NaN counts as zero.
    Words bits = field(block, 0, 16 * part + 8 * half, 8);
    out.scale[half] = low_halves((bits & 127 & (Words)(bits != 127)) << 7) * 128.0f;
  }
  EACH_WORD(i) out.codes[i] = move_bits(word(block, 1 + 4 * part + i / 4 * 2 + i % 2), i / 2 % 2 * 4, 4, 0);
  return out;
}

static const Format format_Q1_0 = {.short_bytes = 2, .minimum = true, .bit_words = 15};
INLINE Part decode_Q1_0(Block block, int part) {
  Part out = with_scale(block.scale * 2.0f, -block.scale);
  EACH_WORD(i) out.codes[i] = move_bits(word(block, part), i, 1, 0);
  return out;
}

static const Format format_Q2_0 = {.short_bytes = 2, .minimum = true, .pair_words = true};
INLINE Part decode_Q2_0(Block block, int part) {
  Part out = with_scale(block.scale, -block.scale);
  EACH_WORD(i) out.codes[i] = move_bits(word(block, 2 * part + i / 4), i % 4 * 2, 2, 0);
  return out;
}

static const Format format_IQ4_NL = {.short_bytes = 2, .levels = true, .zero = 128};
INLINE Part decode_IQ4_NL(Block block, int part) {
  Part out = {.scale = {block.scale}};
  EACH_WORD(i) out.codes[i] = nibbles(block, 0, i);
  return out;
}

static const Format format_IQ4_XS = {.levels = true, .zero = 128};
INLINE Part decode_IQ4_XS(Block block, int part) {
  Words scale = field(block, 1, 4 * part, 4) | field(block, 0, 16 + 2 * part, 2) << 4;
  Part out = {.scale = {times(block.scale, scale - 32)}};
  EACH_WORD(i) out.codes[i] = nibbles(block, 2 + 4 * part, i);
  return out;
}
