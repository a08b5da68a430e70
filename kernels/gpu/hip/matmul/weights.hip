// Weights of one TYPE on their way into the device's layout, and out of it as embeddings.
#include "read.h"

#define THREADS 128

#if QUANTISED

template <class Type> DEV void repack_header(FileBytes file, u8* tile, int row, RowScale scale) {
  u32 header[Type::HEADER] = {};
  Type::fill_header(header, file, scale.unit());
  UNROLL for (int word = 0; word < Type::HEADER; word++) *(u32*)(tile + header_offset<Type>(row, word)) = header[word];
}

template <class Type> DEV void repack_quarter(FileBytes file, u8* tile, int room, int row, int quarter) {
  if constexpr (Type::OWN > 0) {
    u32 own[Type::OWN] = {};
    UNROLL for (int odd = 0; odd < 2; odd++)
      NO_UNROLL for (int upper = 0; upper < 2; upper++) {
        const int first = unhoisted(4 * quarter + 2 * upper + odd) & 15;
        UNROLL for (int half = 0; half < 16; half++)
          Type::pack(own, half, odd, upper, Type::file_code(file, 16 * half + first));
      }
    UNROLL for (int word = 0; word < Type::OWN; word++) {
      const int offset = own_offset<Type>(row, quarter, word);
      if (offset < room) *(u32*)(tile + offset) = own[word];
    }
  }
}

// `row_lanes` neighbouring lanes share a row. Rows are numbered across experts.
KERNEL(THREADS) repack(const RepackArguments given) {
  const PackedMatrix& matrix = given.matrix;
  await_inputs();
  const int thread = blockIdx.x * THREADS + threadIdx.x, lanes = given.row_lanes, lane = thread % lanes;
  const int staged_row = thread / lanes, blocks = staged_row < given.count ? given.block_count : 0;
  const auto file_at = [&](int block) INLINED {
    const int read = block * TYPE::FILE_BYTES;
    return FileBytes{given.staged + (u64)staged_row * given.row_bytes + read, given.row_bytes - read};
  };
  float bound = 0;
  NO_UNROLL for (int block = lane; block < blocks; block += lanes) bound = larger(bound, TYPE::bound(file_at(block)));
  NO_UNROLL for (int mask = 1; mask < lanes; mask *= 2) bound = larger(bound, shuffle_xor(bound, mask));
  if (!blocks) return;

  const RowScale scale = RowScale::of(bound);
  const int file_row = given.first_row + staged_row, row = file_row % matrix.rows % BAND_ROWS;
  const u32 index = band_index(matrix, file_row / matrix.rows, file_row % matrix.rows);
  u8* band = (u8*)band_at(matrix, index);
  if (lane == 0) ((u8*)matrix.exponents)[index * BAND_ROWS + row] = scale.exponent;
  NO_UNROLL for (int block = lane; block < blocks; block += lanes)
    repack_header<TYPE>(file_at(block), band + block * TILE_BYTES<TYPE>, row, scale);
  NO_UNROLL for (int block = lane / 4; block < blocks; block += lanes / 4) {
    const int written = block * TILE_BYTES<TYPE>;
    repack_quarter<TYPE>(file_at(block), band + written, matrix.band_bytes - written, row, lane % 4);
  }
}

#else

KERNEL(THREADS) repack(const RepackArguments given) {
  await_inputs();
  const int thread = blockIdx.x * THREADS + threadIdx.x;
  if (thread < given.count * (given.row_bytes / 16))
    ((Words4*)(given.matrix.bands + (u64)given.first_row * given.row_bytes))[thread] =
        ((const Words4*)given.staged)[thread];
}

#endif

KERNEL(THREADS) embed(const Embed op, const u32* codebooks) {
  await_inputs();
  const int task = blockIdx.x * THREADS + threadIdx.x, row = blockIdx.y;
  if (row < op.table.counts->rows && task / 4 * BLOCK < op.out.width)
    embed_quarter<TYPE>(op, codebooks, row, task);
}
