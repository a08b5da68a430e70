// StoreKv on its own. Small steps leave it to attend.hip, which stores the same bits.
#include "mixers/heads.h"

// Grid: (KV heads, rows). One wave stores the key and one the value.
KERNEL(2 * WAVE) store_kv(const StoreKv op) {
  const int kv_head = blockIdx.x, row = blockIdx.y, lane = threadIdx.x % WAVE;
  if (row >= op.table.counts->rows) return leave_idle();
  const Row place = op.table.rows[row];
  await_inputs();
  if (wave_index() == 0) store_key(op, row, place, kv_head, lane);
  else store_value(op, row, place, kv_head, lane);
}
