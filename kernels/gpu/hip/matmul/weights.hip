// Weights of one TYPE on their way into the device's layout, and out of it as embeddings.
#include "layout.h"
#include "types/all.h"
#include "widen.h"

#define THREADS 128

DEV int token_of(const Row& row, const int* sampled) {
  return row.token < 0 ? sampled[~row.token] : row.token;
}

#if QUANTISED

template <class Type> DEV u32 header_word(FileBytes file, int word) {
  u32 bytes = 0;
  UNROLL for (int i = 0; i < 4; i++) bytes |= Type::header_byte(file, 4 * word + i) << 8 * i;
  return bytes;
}

template <class Type> DEV RowScale scale_of_row(FileBytes file) {
  float bound = 0;
  NO_UNROLL for (; file.count > 0; file.bytes += Type::FILE_BYTES, file.count -= Type::FILE_BYTES) {
    u32 header[Type::HEADER];
    UNROLL for (int word = 0; word < Type::HEADER; word++) header[word] = header_word<Type>(file, word);
    bound = larger(bound, bound_of<Type>(header));
  }
  return RowScale::of(bound);
}

template <class Type> DEV void repack_quarter(FileBytes file, u8* tile, int room, int row, int quarter) {
  for (int word = quarter; word < Type::HEADER; word += 4)
    *(u32*)(tile + header_offset<Type>(row, word)) = header_word<Type>(file, word);
  if constexpr (Type::OWN > 0) {
    u32 own[Type::OWN] = {};
    NO_UNROLL for (int member = 0; member < 4; member++) {
      UNROLL for (int half = 0; half < 16; half++)
        Type::pack(own, half, member, Type::file_code(file, 16 * half + 4 * quarter + member));
    }
    UNROLL for (int word = 0; word < Type::OWN; word++) {
      const int offset = own_offset<Type>(row, quarter, word);
      if (offset < room) *(u32*)(tile + offset) = own[word];
    }
  }
}

// A thread for each quarter of each tile's row. Rows are numbered across experts.
KERNEL(THREADS) repack(const RepackArguments given) {
  const PackedMatrix& matrix = given.matrix;
  await_inputs();
  const int thread = blockIdx.x * THREADS + threadIdx.x;
  const int block = thread / 4 % given.block_count, staged_row = thread / 4 / given.block_count;
  if (staged_row >= given.count) return;
  const int file_row = given.first_row + staged_row;
  const int expert = file_row / matrix.rows, row = file_row % matrix.rows;
  const int read = block * TYPE::FILE_BYTES, written = block * TILE_BYTES<TYPE>;
  const FileBytes file = {given.staged + (u64)staged_row * given.row_bytes + read, given.row_bytes - read};
  repack_quarter<TYPE>(file, (u8*)band_of(matrix, expert, row) + written, matrix.band_bytes - written,
                       row % BAND_ROWS, thread % 4);
  u8* exponents = (u8*)matrix.exponents + band_index(matrix, expert, row) * BAND_ROWS;
  if (block == 0 && thread % 4 == 0) exponents[row % BAND_ROWS] = scale_of_row<TYPE>(file).exponent;
}

template <class Type>
DEV void embed_quarter(const u8* tile, int row, int index, const u32* codebooks, float* out, int columns) {
  u32 header[Type::HEADER], own[Type::OWN + 1];
  load_header<Type>(header, tile, row);
  UNROLL for (int word = 0; word < Type::OWN; word++)
    own[word] = *(const u32*)(tile + own_offset<Type>(row, index, word));
  const Quarter quarter = {header, own, index, codebooks};
  UNROLL for (int half = 0; half < 16; half++)
    if (16 * half < columns) *(Floats4*)(out + 16 * half + 4 * index) = dequantised<Type>(quarter, half);
}

KERNEL(THREADS) embed(const Embed op, const u32* codebooks) {
  const int columns = op.out.width;
  await_inputs();
  const int thread = blockIdx.x * THREADS + threadIdx.x, block = thread / 4, row = blockIdx.y;
  if (row >= op.table.counts->rows || block * BLOCK >= columns) return;
  const int token = token_of(op.table.rows[row], op.sampled);
  embed_quarter<TYPE>(band_of(op.weight, 0, token) + block * TILE_BYTES<TYPE>, token % BAND_ROWS, thread % 4,
                      codebooks, op.out[row] + block * BLOCK, columns - block * BLOCK);
}

#else

KERNEL(THREADS) repack(const RepackArguments given) {
  await_inputs();
  const int thread = blockIdx.x * THREADS + threadIdx.x;
  if (thread < given.count * (given.row_bytes / 16))
    ((Words4*)(given.matrix.bands + (u64)given.first_row * given.row_bytes))[thread] =
        ((const Words4*)given.staged)[thread];
}

KERNEL(THREADS) embed(const Embed op, const u32* codebooks) {
  const int columns = op.out.width;
  await_inputs();
  const int column = (blockIdx.x * THREADS + threadIdx.x) * 4, row = blockIdx.y;
  if (row >= op.table.counts->rows || column >= columns) return;
  const u64 first = (u64)token_of(op.table.rows[row], op.sampled) * columns + column;
  *(Floats4*)(op.out[row] + column) = TYPE::four(op.weight.bands + first * TYPE::BYTES);
}

#endif
