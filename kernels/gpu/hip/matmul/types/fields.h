// Small numbers, kept in pairs: one in each half of a word, and at the same bits. An f16 whose bits are a
// number under 2,048 is that number times 2^-24, so masking a pair out of its word makes two f16s.
#pragma once
#include "numeric.h"

struct Piece {
  int word, bit, count;
};

// A pair's bits. They are read to bit `place`, and one that lies there needs no shift.
struct Field {
  int place;
  Piece low, middle, high;  // as an array, they would be resolved too late for AMD's compiler to drop unused loads
};

DEV constexpr u32 in_each_half(u32 half) { return half * 0x10001; }
DEV constexpr u32 in_each_byte(u32 byte) { return byte * 0x01010101; }
DEV constexpr u32 low_bits(int count) { return (1 << count) - 1; }
DEV u32 moved(u32 word, int from, int to) { return from > to ? word >> (from - to) : word << (to - from); }

DEV u32 read_piece(const u32* words, Piece piece, int place) {
  return moved(words[piece.word], piece.bit, place) & in_each_half(low_bits(piece.count) << place);
}

// `around` has the bits that are wanted around the field's.
DEV u32 read_pair(const u32* words, Field field, u32 around = 0) {
  if (field.low.bit == 8 && field.low.count == 8) return permute_bytes(words[field.low.word], around, 0x7351);
  const int second = field.place + field.low.count, third = second + field.middle.count;
  return around | read_piece(words, field.low, field.place) | read_piece(words, field.middle, second) |
         read_piece(words, field.high, third);
}

DEV u32 read_one(const u32* words, Field field, int upper) {
  return (read_pair(words, field) >> 16 * upper & 0xffff) >> field.place;
}

DEV void write_one(u32* words, Field field, int upper, u32 value) {
  const auto write = [&](Piece piece) INLINED {
    words[piece.word] |= (value & low_bits(piece.count)) << (piece.bit + 16 * upper);
    value >>= piece.count;
  };
  write(field.low), write(field.middle), write(field.high);
}

// Where a quarter keeps its codes of BITS bits: the even or the odd pair of one half, which share their place.
// Four halves need few words. With 4, 5 or 8 bits, a band's last tile can drop those of the columns that it lacks.
template <int BITS> DEV constexpr Field code_field(int half, int odd) {
  if constexpr (BITS == 8) return {0, {half, 8 * odd, 8}};
  if constexpr (BITS == 4) return {half / 2 % 2 * 4, {half / 4 * 2 + half % 2, half / 2 % 2 * 4 + 8 * odd, 4}};
  if constexpr (BITS <= 2) {  // neighbouring halves share a place, and so can share a step
    const int place = half / (2 * BITS) * BITS;
    return {place, {half % (2 * BITS), place + 8 * odd, BITS}};
  }
  if constexpr (BITS == 6) {
    const int own = half / 4 * 3 + odd, third = half / 4 * 3 + 2;
    if (half % 4 == 0) return {4, {own, 4, 6}};
    if (half % 4 == 1) return {0, {own, 10, 6}};
    if (half % 4 == 2) return {4, {third, 4 + 6 * odd, 6}};
    return {0, {own, 0, 4}, {third, 2 * odd, 2}};
  }
  if constexpr (BITS == 5) {  // two words, and a byte of one of the first two
    const int first = 2 + half / 4 * 2, shared = half / 8, byte = half / 4 % 2 * 8;
    if (half % 2 == 0) return {half % 4 / 2 * 5, {first + odd, half % 4 / 2 * 5, 5}};
    if (!odd) return {half % 4 / 2 * 5, {first + half % 4 / 2, 10, 5}};
    if (half % 4 == 1) return {0, {shared, byte, 5}};
    return {5, {shared, byte + 5, 3}, {first, 15, 1}, {first + 1, 15, 1}};
  }
  if constexpr (BITS == 3) {  // three words for eight halves
    const int first = half / 8 * 3, place = half % 2 * 3;
    if (half % 8 < 4) return {place, {first + odd, place + half % 8 / 2 * 9, 3}};
    if (half % 8 < 6) return {place, {first + 2, place + 9 * odd, 3}};
    if (half % 8 == 6 || !odd) return {6, {first + odd + half % 2 * 2, 6, 3}};
    return {6, {first, 15, 1}, {first + 1, 15, 1}, {first + 2, 15, 1}};
  }
}
