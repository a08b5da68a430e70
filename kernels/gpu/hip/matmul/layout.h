// How quantised weights lie in device memory. layout.py is the host's side.
//
// A matrix is a stack of bands of 16 rows, and a band is a run of tiles of 256 columns. A tile's
// row has 8 groups of 32 columns, or 16 halves, and each half has four quarters of four columns.
// The row is stored as HEADER words that all its quarters need, and OWN words for each quarter (types/type.h).
// A band's last tile stops after the last word that its columns use.
// After all the bands come their rows' `exponents`, a byte each (widen.h).
#pragma once
#include "declared.h"
#include "numeric.h"

template <class Type> constexpr int TILE_BYTES = BAND_ROWS * 4 * (Type::HEADER + 4 * Type::OWN);
template <class... Types> constexpr int LARGEST_TILE = 0;
template <class Type, class... Others>
constexpr int LARGEST_TILE<Type, Others...> =
    TILE_BYTES<Type> > LARGEST_TILE<Others...> ? TILE_BYTES<Type> : LARGEST_TILE<Others...>;

// Headers come first: in runs of four words a row, then the words left over.
template <class Type> DEV int header_offset(int row, int word) {
  if (word >= Type::HEADER / 4 * 4) return (word * BAND_ROWS + row) * 4;
  return (word / 4 * BAND_ROWS + row) * 16 + word % 4 * 4;
}

// Own words lie so that each lane of the vendor's matrix instruction loads 16 bytes at a time.
template <class Type> DEV int own_offset(int row, int quarter, int word) {
#if defined(__AMDGCN__)
  const int place = (word / 2 * WAVE + quarter / 2 * BAND_ROWS + row) * 4 + word % 2 * 2 + quarter % 2;
#else
  const int place = (word / 2 * WAVE + row % 8 * 4 + quarter) * 4 + word % 2 * 2 + row / 8;
#endif
  return (Type::HEADER * BAND_ROWS + place) * 4;
}

// How 16 bytes of a tile are loaded: from the device's memory, or from a copy in shared memory.
struct Streamed { DEV Words4 operator()(const u8* at) const { return load_weights(at); } };
struct Staged { DEV Words4 operator()(const u8* at) const { return *(const Words4*)at; } };

template <class Type, class Load = Streamed>
DEV void load_header(u32 (&header)[Type::HEADER], const u8* tile, u32 row, int rows_further = 0,
                     Load load_run = {}) {
  UNROLL for (int word = 0; word + 4 <= Type::HEADER; word += 4) {
    const Words4 run = load_run(tile + 16 * row + header_offset<Type>(rows_further, word));
    UNROLL for (int i = 0; i < 4; i++) header[word + i] = run.at[i];
  }
  UNROLL for (int word = Type::HEADER / 4 * 4; word < Type::HEADER; word++)
    header[word] = *(const u32*)(tile + 4 * row + header_offset<Type>(rows_further, word));
}

DEV u32 band_index(const PackedMatrix& matrix, u32 expert, u32 row) {
  return expert * (((u32)matrix.rows + BAND_ROWS - 1) / BAND_ROWS) + row / BAND_ROWS;
}
DEV const u8* band_at(const PackedMatrix& matrix, u32 index) {
  return matrix.bands + (u64)index * matrix.band_bytes;
}
DEV const u8* band_of(const PackedMatrix& matrix, u32 expert, u32 row) {
  return band_at(matrix, band_index(matrix, expert, row));
}
