// The start of ProjectHeads, which treats heads as experts that every token picks (routing.hip).
// `x` and `out` have a row for each token and head, and a choice is that row's number.
// The op before may have stored the operand and passed values on. With few tokens, this then has no launch.
#include "operand.h"

// blockIdx.y is the head. A token has SPREAD_LANES threads: a wave, or one if there are only records to write.
// The first token of a group writes the group's head, and each token its own choice.
KERNEL(ROW_THREADS) spread_heads(const SpreadArguments given) {
  const int token = (blockIdx.x * ROW_THREADS + threadIdx.x) / SPREAD_LANES, lane = threadIdx.x % SPREAD_LANES;
  const int head = blockIdx.y, size = given.group_size;
  const int row = token * given.heads + head, columns = given.x.width - given.passed;
  await_inputs();
  if (token >= given.rows) return;
  const int live = *given.live;
  if (lane == 0) {
    int* group = given.groups + (head * given.head_groups + token / size) * (GROUP_HEAD + size);
    if (token % size == 0) group[0] = head, group[1] = larger(smaller(live - token, size), 0);
    group[GROUP_HEAD + token % size] = row;
  }
  if (SPREAD_LANES < WAVE || token >= live) return;
  const float* x = given.x[row];
  for (int i = lane; i < given.passed; i += WAVE) given.out[row][i] = x[columns + i];
  if (!given.operand.blocks) return;
  for (int first = 0; first < columns; first += 4 * WAVE) {
    const bool inside = first + 4 * lane < columns;
    const int column = inside ? first + 4 * lane : first;
    store_operand(given.operand, row, column, *(const Floats4*)(x + column), inside);
  }
}
