// A matrix's weights as floats, for kernels that take single rows of it.
#pragma once
#include "layout.h"
#include "types/all.h"
#include "widen.h"

// Calls visit(half, values) for a quarter of one block of a row: the four columns from
// BLOCK * block + 16 * half + 4 * index, in each half that starts before `columns`.
template <class Type, class Visit>
DEV void read_quarter(const PackedMatrix& matrix, const u32* codebooks, int columns, int row, int block,
                      int index, Visit visit) {
  const int first_column = block * BLOCK, end = columns % BLOCK ? columns : first_column + BLOCK;
#if QUANTISED
  const u8* tile = band_of(matrix, 0, row) + block * TILE_BYTES<Type>;
  u32 header[Type::HEADER], own[Type::OWN + 1];
  load_header<Type>(header, tile, row % BAND_ROWS);
  UNROLL for (int word = 0; word < Type::OWN; word++)
    own[word] = *(const u32*)(tile + own_offset<Type>(row % BAND_ROWS, index, word));
  const Quarter quarter = {header, own, index, codebooks};
  const RowScale scale = {matrix.exponents[row]};
  UNROLL for (int half = 0; half < 16; half++)
    if (first_column + 16 * half < end) visit(half, dequantised<Type>(quarter, half, scale));
#else
  const u8* first = matrix.bands + ((u64)row * columns + first_column + 4 * index) * Type::BYTES;
  UNROLL for (int half = 0; half < 16; half++)
    if (first_column + 16 * half < end) visit(half, Type::four(first + 16 * half * Type::BYTES));
#endif
}

// A row has four tasks for each block.
template <class Type> DEV void embed_quarter(const Embed& op, const u32* codebooks, int row, int task) {
  const int given = op.table.rows[row].token, token = given < 0 ? op.sampled[~given] : given;
  float* out = op.out[row] + task / 4 * BLOCK + task % 4 * 4;
  read_quarter<Type>(op.weight, codebooks, op.out.width, token, task / 4, task % 4,
                     [&](int half, Floats4 values) { *(Floats4*)(out + 16 * half) = values; });
}
