// Passes over rows of activations, four columns a thread. Each can leave its result as an operand.
#include "activation.h"
#include "mix.h"
#include "operand.h"
#include "upcoming.h"

#ifndef MIX_APART
#define MIX_APART 0  // whether Experts has an `out`
#endif

DEV Floats4& four_at(const Rows& rows, int row, int column) { return *(Floats4*)(rows[row] + column); }

// Lanes past a row's end stay for their wave's shuffles, and read what its first lane reads.
struct Place {
  int row, column;
  bool inside, idle;
  DEV Place(int columns)
      : row(blockIdx.x), column((blockIdx.y * ROW_THREADS + threadIdx.x) * 4), inside(column < columns) {
    const int wave_start = column - threadIdx.x % WAVE * 4;
    idle = wave_start >= columns;
    if (!inside) column = wave_start;
  }
};

KERNEL(ROW_THREADS) make_operand(const OperandArguments given) {
  await_inputs();
  const Place place(given.operand.columns);
  if (place.idle) return;
  const Floats4 values = four_at(given.x, place.row, place.column);
  if (place.row < *given.live) store_operand(given.operand, place.row, place.column, values, place.inside);
}

// Activate, and the end of gate and up matrices that one launch cannot multiply together.
KERNEL(ROW_THREADS) gate(const GateArguments given) {
  const int columns = given.gates.width, picks_per_token = given.picks_per_token;
  await_inputs();
  const Place place(columns);
  if (place.idle || place.row >= *given.live * picks_per_token) return;
  Floats4 values = four_at(given.gates, place.row, place.column);
  const Floats4 up = four_at(given.ups, place.row, place.column);
  UNROLL for (int i = 0; i < 4; i++) values.at[i] = activated(values.at[i], up.at[i]);
  if (given.operand.blocks) store_operand(given.operand, place.row, place.column, values, place.inside);
  if (!place.inside || !given.out.first) return;
  UNROLL for (int i = 0; i < 4; i++)
    if (place.column + i < columns) four_at(given.out, place.row, place.column).at[i] = values.at[i];
}

// x +=, or out =, the mix.
// The bound frees the compiler to spend registers, without which it waits for each term's load in turn.
BOUNDED_KERNEL(ROW_THREADS, 1) mix_experts(const MixArguments given) {
  const int columns = given.x.width;
  prefetch_vector(given.operand.gain, columns);
  await_inputs();
  const Place place(columns);
  if (place.idle || (place.row > 0 && place.row >= *given.live)) return;
  Floats4 values = MIX_APART ? Floats4{} : four_at(given.x, place.row, place.column);
  const Floats4 mix = mixed(given.mix, place.row, place.column);
  UNROLL for (int i = 0; i < 4; i++) values.at[i] += mix.at[i];
  if (given.operand.blocks) store_operand(given.operand, place.row, place.column, values, place.inside);
  if (place.inside) four_at(MIX_APART ? given.out : given.x, place.row, place.column) = values;
}
