// A recurrent state in registers, for DeltaNet and Mamba. Value dimensions (columns) evolve independently,
// each in eight lanes, its members, that hold 16 of its key dimensions apiece. How many columns they take
// changes no operation.
//
// A member's i'th column is column `i ^ member` of its group. Sums over the members then need no
// selects, and end with each member holding the total for its first column.
// Macros: COLUMNS, for each lane.
#pragma once
#include "mixers/common.h"

constexpr int COLUMN_LENGTH = 128;
constexpr int QUADS = COLUMN_LENGTH / COLUMN_LANES / 4;

// Neighbouring lanes are the same member of two groups, which halves the cost of reading a key.
DEV int member_of(u32 thread) { return thread / 2 % COLUMN_LANES; }
DEV int group_of(u32 thread) { return thread / (2 * COLUMN_LANES) * 2 + thread % 2; }
template <int MASK> DEV float from_member(float value) { return exchange<2 * MASK>(value); }

// A lane's part of a vector over the key dimensions.
struct KeyVector {
  Floats4 quad[QUADS];

  DEV static KeyVector load(const float* vector, int member) {
    KeyVector part;
    UNROLL for (int i = 0; i < QUADS; i++) part.quad[i] = load4(vector + (i * COLUMN_LANES + member) * 4);
    return part;
  }
  DEV void store(float* vector, int member) const {
    UNROLL for (int i = 0; i < QUADS; i++) store4(vector + member * 4 + i * COLUMN_LANES * 4, quad[i]);
  }
  DEV float dot(const KeyVector& other) const {
    float sums[2] = {};
    UNROLL for (int i = 0; i < QUADS * 4; i++)
      sums[i % 2] = fused(quad[i / 4].at[i % 4], other.quad[i / 4].at[i % 4], sums[i % 2]);
    return sums[0] + sums[1];
  }
  DEV void multiply(float factor) {
    UNROLL for (int i = 0; i < QUADS * 4; i++) quad[i / 4].at[i % 4] *= factor;
  }
  DEV void add(const KeyVector& k, float update) {
    UNROLL for (int i = 0; i < QUADS * 4; i++)
      quad[i / 4].at[i % 4] = fused(k.quad[i / 4].at[i % 4], update, quad[i / 4].at[i % 4]);
  }
};

// For each of ROWS, sums the members' parts for this member's first column into parts[row][0].
template <int ROWS, int MASK = 1> DEV void sum_members(float (&parts)[ROWS][COLUMNS]) {
  UNROLL for (int row = 0; row < ROWS; row++) {
    UNROLL for (int i = 0; i < COLUMNS; i += 2 * MASK)
      parts[row][i] += from_member<MASK>(parts[row][(i + MASK) % COLUMNS]);
  }
  if constexpr (2 * MASK < COLUMN_LANES) sum_members<ROWS, 2 * MASK>(parts);
}

// Where a member's part of a column lies. At four columns a lane, the members' i'th columns are then side by side.
DEV float* stored_column(float* matrix, int column, int member) {
  return matrix + (column ^ member % 4) * COLUMN_LENGTH;
}

// A lane's part of a head's state.
struct StateColumns {
  const int member, column;  // its first
  KeyVector columns[COLUMNS];

  DEV float* stored(float* matrix, int i) const {
    if (COLUMNS == 4) return stored_column(matrix, column, member) + i * COLUMN_LENGTH;  // one address for all
    return stored_column(matrix, column ^ i, member);
  }
  DEV void clear() {
    UNROLL for (int i = 0; i < COLUMNS; i++) columns[i] = {};
  }
  DEV void load(float* matrix) {
    UNROLL for (int i = 0; i < COLUMNS; i++) columns[i] = KeyVector::load(stored(matrix, i), member);
  }
  DEV void store(float* matrix) const {
    UNROLL for (int i = 0; i < COLUMNS; i++) columns[i].store(stored(matrix, i), member);
  }

  // This lane's parts, for sum_members.
  DEV void dots(const KeyVector& vector, float (&parts)[COLUMNS]) const {
    UNROLL for (int i = 0; i < COLUMNS; i++) parts[i] = columns[i].dot(vector);
  }
  DEV float dot(const KeyVector& vector) const {
    float parts[1][COLUMNS];
    dots(vector, parts[0]);
    sum_members(parts);
    return parts[0][0];
  }

  DEV void multiply(float factor) {
    UNROLL for (int i = 0; i < COLUMNS; i++) columns[i].multiply(factor);
  }
  // `update` is the first column's.
  DEV void add(const KeyVector& k, float update) {
    columns[0].add(k, update);
    if constexpr (COLUMNS > 1) columns[1].add(k, from_member<1>(update));
    if constexpr (COLUMNS > 2) columns[2].add(k, from_member<2>(update));
    if constexpr (COLUMNS > 3) columns[3].add(k, from_member<3>(update));
  }
  DEV void advance(const KeyVector& k, float update, float decay) {
    multiply(decay);
    add(k, update);
  }
};

// For thread `thread` of those that share a head.
DEV StateColumns empty_columns(u32 thread) {
  return {member_of(thread), group_of(thread) * COLUMNS + member_of(thread) % COLUMNS};
}
