// StoreKv inside attention, for steps in which a page has one reader. Macro: BLOCK_THREADS.
#pragma once
#include "mixers/heads.h"
#include "mixers/tasks.h"

// Stores the step's rows that lie in this task's pages, which no other task may read.
DEV void store_new_rows(const StoreKv& store, const Task& task, const int* pages, int kv_head, int wave,
                        int lane) {
  const Placement& sequence = task.sequence;
  const int first = larger(sequence.start, task.first_page * PAGE_TOKENS);
  const int end = smaller(task.last_position + 1, task.end_page * PAGE_TOKENS);
  if (first >= end) return;
  NO_UNROLL for (int item = wave; first + item / 2 < end; item += BLOCK_THREADS / WAVE) {
    const int position = first + item / 2, row = sequence.first_row + position - sequence.start;
    const Row place = {0, position, 0, pages[position / PAGE_TOKENS]};
    const int own = unhoisted(lane) & (WAVE - 1);
    if (item % 2) store_value(store, row, place, kv_head, own);
    else store_key(store, row, place, kv_head, own);
  }
  __syncthreads();
}

DEV void prefetch_norms(const AttendArguments& op) {
  if (!NORMED || threadIdx.x >= DIM_BLOCKS) return;
  prefetch(op.norm.weight + threadIdx.x * WAVE);
  if (op.store.k.first) prefetch(op.store.norm.weight + threadIdx.x * WAVE);
}
