// Weights of one TYPE on their way into the device's layout, and out of it as embeddings.
#include "read.h"
#include "widen.h"

#define THREADS 128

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
