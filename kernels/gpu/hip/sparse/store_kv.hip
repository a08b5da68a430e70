// StoreSparseKv. Macros: those of blocks.h.
#include "sparse/blocks.h"

// Grid: (KV heads, rows). One wave stores the key and one the value.
KERNEL(2 * WAVE) store_sparse_kv(const StoreSparseKv op) {
  const int kv_head = blockIdx.x, row = blockIdx.y, lane = threadIdx.x % WAVE;
  if (row >= op.table.counts->rows) return leave_idle();
  const Row place = op.table.rows[row];
  const int position = (u32)place.position % PAGE_TOKENS;
  await_inputs();
  if (wave_index() == 0) {
    const Head key = transformed(op.k[row] + kv_head * DIM, op.norm, op.rope, row, lane);
    u8* head = Cache(op.cache).keys.head(place.page, kv_head);
    UNROLL for (int i = 0; i < DIM_BLOCKS; i++)
      store_dims<KEYS_Q8>(head, position, i, sparse_key_element(position, i * WAVE + lane), key.at[i], lane);
  } else {
    const Head value = load_head(op.v[row] + kv_head * DIM, lane);
    u8* head = Cache(op.cache).values.head(place.page, kv_head);
    UNROLL for (int i = 0; i < DIM_BLOCKS; i++) {
      const int element = sparse_value_element(position, i * WAVE + lane);
      store_dims<VALUES_Q8>(head, position, i, element, value.at[i], lane);
    }
  }
}
