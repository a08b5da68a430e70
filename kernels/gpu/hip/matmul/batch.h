// Which rows of activations a workgroup multiplies: a run of a step's tokens or, if GROUPED, of one expert's.
#pragma once
#include "declared.h"
#include "numeric.h"

#ifndef EXPERT_BIASES
#define EXPERT_BIASES 0  // whether a bias has a row for each expert
#endif

// routing.hip writes a record for each group: its expert, how many choices it has, then those choices.
// A choice is token * WAVE + rank. Its pick, token * picks_per_token + rank, is the row of its results.

template <bool IN_GROUPS> struct TokenRun {
  const TokenBatch& batch;
  const u32* choices = nullptr;
  int first, most, expert = 0;
  bool shared = false;

  // With groups, this must follow `await_inputs`.
  DEV TokenRun(const TokenBatch& batch, int group_index, int first, int length)
      : batch(batch), first(first), most(batch.capacity) {
    if constexpr (IN_GROUPS) {
      const int* group = batch.groups + group_index * (GROUP_HEAD + batch.capacity);
      shared = group[0] >= batch.experts;
      expert = shared ? group[0] - batch.experts : group[0];
      choices = (const u32*)group + GROUP_HEAD, most = group[1];
    }
    most = smaller(most - first, length);
  }

  DEV int live_count() const { return IN_GROUPS ? most : smaller(most, *batch.live - first); }

  DEV int bias_start(int rows) const { return EXPERT_BIASES ? expert * rows : 0; }

  DEV int input_row(int token) const { return row(token, batch.input_by_pick); }
  DEV int output_row(int token) const { return row(token, true); }

 private:
  // Past the last token this repeats it, so that loads need no guard.
  DEV int row(int token, bool by_pick) const {
    const int index = first + smaller(token, most - 1);
    if constexpr (!IN_GROUPS) return index;
    const u32 choice = choices[index];
    return by_pick ? choice / WAVE * batch.picks_per_token + choice % WAVE : choice / WAVE;
  }
};
