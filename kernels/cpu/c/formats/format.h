// What a quantised type supplies: `format_TYPE`, and `decode_TYPE` for PART columns of LANES rows.
#pragma once

#include "../matrix.h"

typedef struct {
  // A file block is whole 32-bit words, but for one short field that may stand first or last.
  int short_bytes;
  bool short_last;
  int scale_word;      // where a type with no short field keeps its f16 scale and minimum
  int bit_words;       // a mask of the words with one bit a column, which `repack` regroups by byte
  bool pair_words;     // the same, for a type whose words all have two bits a column
  int top_bits_word;   // if the words from this one on are enough for an estimate
  bool levels;         // the decoder gives places in the codebook's levels, which hold the codes
  // Codes are unsigned bytes. Those with no zero point are below 16, or 32 with `five_bits`.
  int zero;  // 0, 32 (codes below 64) or 128
  bool five_bits;
  bool halves;  // each half of a part has its own scale and minimum
  bool minimum;
} Format;

// weight = scale * (code - zero) + minimum. Word i of a lane has the codes of columns 4i to 4i + 3.
typedef struct {
  Words codes[PART / 4];
  Words high_nibbles[PART / 4];  // the shared loops may split the codes
  Floats scale[2], minimum[2];
} Part;

// One block of LANES rows within a panel.
typedef struct {
  const uint8_t *shorts, *words;
  const Codebook *codebook;
  Floats scale, minimum;  // converted once for all its parts
  bool top_bits_only;
} Block;

#define EACH_WORD(i) FOR_UNROLLED(int i = 0; i < PART / 4; i++)
#define EACH_HALF(half) FOR_UNROLLED(int half = 0; half < 2; half++)
#define EVERY_BYTE(value) ((value) * 0x01010101u)

INLINE Words word(Block block, int index) { return (Words)load(block.words + index * 4 * PANEL); }

// `count` bits that lie within one word, `start` bits after the beginning of word `first`.
INLINE Words field(Block block, int first, int start, int count) {
  return word(block, first + start / 32) >> start % 32 & ((1u << count) - 1);
}

// In every byte, moves `count` bits from position `from` to position `to`, and clears the rest.
INLINE Words move_bits(Words bytes, int from, int count, int to) {
  return (from >= to ? bytes >> (from - to) : bytes << (to - from)) & EVERY_BYTE(((1u << count) - 1) << to);
}

INLINE Floats times(Floats scale, Words factor) { return scale * to_floats((Ints)factor); }
