// The library of one quantised tensor type, named by TYPE: the shared loops around its decoder.
//
// A part of the panel is decoded into registers once, and then meets every token of the group, so
// one loop serves all token counts. For each row and token, parts are added in ascending order:
//   sum = fma(float(dot) * scale, x.scale, sum), then sum = fma(minimum, x.sum, sum),
// where dot is an exact integer, however the route computes it.
#include "formats/grid.h"
#include "formats/k.h"
#include "formats/plain.h"

#define FORMAT PASTE(format_, TYPE)
#define DECODE PASTE(decode_, TYPE)
#define PARTS (BLOCK_VALUES / PART)
#define PANEL_BLOCK_BYTES (PANEL * BLOCK_BYTES)

// dot2 would overflow on whole bytes, so it takes them a nibble at a time, in twice the registers.
#define BY_NIBBLES (!HAS_DOT4 && FORMAT.zero == 128)
// Vectors of rows that share each activation load.
#define TILES (LANES == 16 && !BY_NIBBLES ? 2 : 1)
#define EACH_TILE(tile)                        \
  FOR_UNROLLED(int tile = 0; tile < 2; tile++) \
    if (tile < TILES)

// Unrolling makes the decoder's shifts constant. That is not worth its compile time in portable C,
// or in front of a grid's lookups.
#if defined(X86) && !HAS_GRID
#define FOR_PARTS FOR_UNROLLED
#else
#define FOR_PARTS FOR_ROLLED
#endif

// Moves bit 4i + b to bit i of byte b, which is where word i of the codes wants it.
static uint32_t regroup_bits(uint32_t bits) {
  uint32_t regrouped = 0;
  FOR_UNROLLED(int byte = 0; byte < 4; byte++) {
    uint32_t every_fourth = bits >> byte & 0x11111111;
    every_fourth = (every_fourth | every_fourth >> 3) & 0x03030303;
    regrouped |= (every_fourth * 0x01041040 >> 24) << 8 * byte;
  }
  return regrouped;
}

// The same for pairs of bits, which is to transpose four by four of them.
static uint32_t regroup_pairs(uint32_t bits) {
  uint32_t swapped = (bits ^ bits >> 6) & 0x00cc00cc;
  bits ^= swapped | swapped << 6;
  swapped = (bits ^ bits >> 12) & 0x0000f0f0;
  return bits ^ (swapped | swapped << 12);
}

static void repack(const uint8_t *file_rows, long rows, long columns, uint8_t *panel) {
  const int words = BLOCK_BYTES / 4, short_bytes = FORMAT.short_bytes;
  const long blocks = columns / BLOCK_VALUES;
  for (long block = 0; block < blocks; block++, panel += PANEL_BLOCK_BYTES)
    for (long row = 0; row < rows; row++) {
      const uint8_t *from = file_rows + (row * blocks + block) * BLOCK_BYTES;
      memcpy(panel + row * short_bytes, FORMAT.short_last ? from + 4 * words : from, short_bytes);
      if (!FORMAT.short_last) from += short_bytes;
      FOR_UNROLLED(int i = 0; i < words; i++) {
        uint32_t bits;
        memcpy(&bits, from + 4 * i, 4);
        if (i < 4 && FORMAT.bit_words >> i & 1) bits = regroup_bits(bits);
        if (FORMAT.pair_words) bits = regroup_pairs(bits);
        memcpy(panel + PANEL * short_bytes + (i * PANEL + row) * 4, &bits, 4);
      }
    }
}

INLINE Block block_at(const uint8_t *start, int row, const Codebook *codebook) {
  Block block = {start + row * FORMAT.short_bytes, start + PANEL * FORMAT.short_bytes + row * 4, codebook};
  block.scale = FORMAT.short_bytes ? load_halves(block.shorts) : low_halves(word(block, FORMAT.scale_word));
  block.minimum = low_halves(word(block, FORMAT.scale_word) >> 16);
  return block;
}

INLINE Part decode(Block block, int part, bool by_nibbles) {
  Part out = DECODE(block, part);
  const Codebook *book = block.codebook;
  EACH_WORD(i) {
    Words codes = out.codes[i];
    if (FORMAT.levels) {
      out.codes[i] = look_up(by_nibbles ? book->low_nibbles : book->levels, codes);
      if (by_nibbles) out.high_nibbles[i] = look_up(book->high_nibbles, codes);
    } else if (by_nibbles) {
      out.codes[i] = move_bits(codes, 0, 4, 0);
      out.high_nibbles[i] = move_bits(codes, 4, 4, 0);
    }
  }
  return out;
}

INLINE int32_t less_128(const Quantized *x, int first, int count) {
  if (count == PART / 4) return x->less_128;
  return first == 0 ? x->first_half_less_128 : x->less_128 - x->first_half_less_128;
}

// `dot` gives the exact sum of (code - zero) * activation over `count` words: a part, or half of one.
#if HAS_DOT4
INLINE Ints dot(const Part *weights, const Quantized *x, int first, int count) {
  int32_t offset = FORMAT.zero == 128 ? less_128(x, first, count) : 0;
  if (FORMAT.zero == 32) offset = count == PART / 4 ? x->less_128 / 4 : x->less_32[first / 4];
  Ints sum = splat_int(offset);
  FOR_UNROLLED(int i = first; i < first + count; i++)
    sum = dot4(sum, weights->codes[i], splat_int(x->codes[i]));
  return sum;
}
#else
// Sums stay in 16 bits for as long as they can. They may wrap on the way, if the total fits.
INLINE Pairs chain(Pairs sum, const Words *codes, const Quantized *x, int first, int count) {
  FOR_UNROLLED(int i = first; i < first + count; i++) {
    sum += dot2(codes[i], splat_int(x->codes[i]));
    __asm__("" : "+v"(sum));  // regrouping these sums would spill the codes from their registers
  }
  return sum;
}

INLINE Ints dot(const Part *weights, const Quantized *x, int first, int count) {
  const Pairs none = {0};
  if (BY_NIBBLES)
    return widen(chain(none, weights->codes, x, first, count), 1) +
           widen(chain(none, weights->high_nibbles, x, first, count), 16) + less_128(x, first, count);
  const int length = FORMAT.zero || FORMAT.five_bits ? 4 : count;
  Ints sum = {0};
  FOR_UNROLLED(int i = first; i < first + count; i += length)
    sum += widen(
        chain(FORMAT.zero ? (Pairs)splat_int(x->less_32[i / 4]) : none, weights->codes, x, i, length), 1);
  return sum;
}
#endif

INLINE Floats add_part(Floats sum, const Part *weights, const Quantized *x) {
  Floats product = to_floats(dot(weights, x, 0, FORMAT.halves ? 4 : 8)) * weights->scale[0];
  if (FORMAT.halves) product = fused(to_floats(dot(weights, x, 4, 4)), weights->scale[1], product);
  sum = fused(product, splat(x->scale), sum);
  if (!FORMAT.minimum) return sum;
  if (!FORMAT.halves) return fused(weights->minimum[0], splat(x->sum), sum);
  EACH_HALF(half) sum = fused(weights->minimum[half], splat(x->half_sums[half]), sum);
  return sum;
}

// Adds one part of TILES vectors of rows to every token's sums.
INLINE void meet_tokens(const Part weights[2], const Quantized *x, long tokens, float *sums) {
  const Quantized *end = x + tokens;
  do {
    Floats updated[2];
    EACH_TILE(tile) updated[tile] = add_part(load(sums + tile * LANES), &weights[tile], x);
    EACH_TILE(tile) store(sums + tile * LANES, updated[tile]);
    sums += PANEL;
  } while (++x < end);
}

INLINE void multiply_blocks(const PanelMatrix *matrix, const uint8_t *panel, Input input, float sums[][PANEL],
                            bool top_bits_only) {
  const int passes = PANEL / (TILES * LANES);
  // Each part prefetches its slice of a later block. A decoder may start anywhere in a block.
  const int skipped = top_bits_only ? PANEL * 4 * FORMAT.top_bits_word : 0;
  const int slice = (PANEL_BLOCK_BYTES - skipped) / passes / PARTS;
  const int ahead = top_bits_only ? 2 * PANEL_BLOCK_BYTES + PANEL * FORMAT.short_bytes + skipped
                                  : (PANEL_BLOCK_BYTES + PREFETCH_AHEAD) / CACHE_LINE * CACHE_LINE;
  const Codebook *codebook = matrix->codebook;
  const uint8_t *end = panel + matrix->panel_bytes;
  memset(sums, 0, input.tokens * sizeof *sums);
  for (const Quantized *x = input.parts; panel < end; panel += PANEL_BLOCK_BYTES, x += PARTS * input.stride) {
    FOR_ROLLED(int pass = 0; pass < passes; pass++) {
      const int row = pass * TILES * LANES;
      Block blocks[2];
      EACH_TILE(tile) {
        blocks[tile] = block_at(panel, row + tile * LANES, codebook);
        blocks[tile].top_bits_only = top_bits_only;
      }
      FOR_PARTS(int part = 0; part < PARTS; part++) {
        prefetch(panel + ahead + (pass * PARTS + part) * slice, slice);
        Part weights[2];
        EACH_TILE(tile) weights[tile] = decode(blocks[tile], part, BY_NIBBLES);
        meet_tokens(weights, x + part * input.stride, input.tokens, sums[0] + row);
      }
    }
  }
}

static void multiply(const PanelMatrix *matrix, const uint8_t *panel, Input input, float sums[][PANEL]) {
  multiply_blocks(matrix, panel, input, sums, false);
}

static void estimate(const PanelMatrix *matrix, const uint8_t *panel, Input input, float sums[][PANEL]) {
  if (FORMAT.top_bits_word) multiply_blocks(matrix, panel, input, sums, true);
}

static void read_row(const PanelMatrix *matrix, const uint8_t *panel, int row, float *out) {
  const int lane = row % LANES;
  for (long part = 0; part < matrix->columns / PART; part++) {
    Block block = block_at(panel + part / PARTS * PANEL_BLOCK_BYTES, row - lane, matrix->codebook);
    Part weights = decode(block, part % PARTS, false);
    for (int column = 0; column < PART; column++) {
      int half = FORMAT.halves ? column / 16 : 0;
      int code = weights.codes[column / 4][lane] >> column % 4 * 8 & 0xff;
      float value = weights.scale[half][lane] * (code - FORMAT.zero);
      *out++ = FORMAT.minimum ? value + weights.minimum[half][lane] : value;
    }
  }
}

#if HAS_DOT4
#define LOOP_NAME "/dot4/"
#else
#define LOOP_NAME "/dot2/"
#endif
const Codec codec = {QUOTE(TYPE) LOOP_NAME ROUTE_NAME, repack, multiply, estimate, read_row};
