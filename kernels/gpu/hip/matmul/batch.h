// Which rows of activations a workgroup multiplies: a run of a step's tokens or, if GROUPED, of one expert's.
#pragma once
#include "declared.h"
#include "numeric.h"

#ifndef EXPERT_BIASES
#define EXPERT_BIASES 0  // whether a bias has a row for each expert
#endif
#ifndef HEAD_GROUPS
#define HEAD_GROUPS 0  // whether group h is simply head h of every token, and has no record
#endif
#ifdef CHOOSING_ROWS
#include "own_group.h"
#endif

// routing.hip writes a record for each group: its expert, how many choices it has, then those choices.
// A choice is token * WAVE + rank. Its pick, token * picks_per_token + rank, is the row of its results.

template <bool IN_GROUPS> struct TokenRun {
  const TokenBatch& batch;
#ifdef CHOOSING_ROWS
  u32 choices;
#else
  const u32* choices = nullptr;
#endif
  int first, most, expert = 0;
  bool shared = false;

  // With groups, this must follow `await_inputs`.
  DEV TokenRun(const TokenBatch& batch, int group_index, int first, int length)
      : batch(batch), first(first), most(batch.capacity) {
    if constexpr (HEAD_GROUPS) expert = group_index;
    else if constexpr (IN_GROUPS) {
#ifdef CHOOSING_ROWS
      const OwnGroup group(batch.router, group_index);
      expert = group.expert, most = group.count, choices = group.choices;
#else
      const int* group = batch.groups + group_index * (GROUP_HEAD + batch.capacity);
      expert = group[0], most = group[1], choices = (const u32*)group + GROUP_HEAD;
#endif
      shared = expert >= batch.experts;
      if (shared) expert -= batch.experts;
    }
    most = smaller(most - first, length);
  }

  DEV int live_count() const { return IN_GROUPS && !HEAD_GROUPS ? most : smaller(most, *batch.live - first); }

  DEV int bias_start(int rows) const { return EXPERT_BIASES ? expert * rows : 0; }

  DEV int input_row(int token) const { return row(token, batch.input_by_pick); }
  DEV int output_row(int token) const { return row(token, true); }

 private:
  // Past the last token this repeats it, so that loads need no guard.
  DEV int row(int token, bool by_pick) const {
    const int index = first + smaller(token, most - 1);
    if constexpr (!IN_GROUPS) return index;
    if constexpr (HEAD_GROUPS) return index * batch.experts + expert;
#ifdef CHOOSING_ROWS
    const u32 choice = choices >> 8 * index & 255;
#else
    const u32 choice = choices[index];
#endif
    return by_pick ? choice / WAVE * batch.picks_per_token + choice % WAVE : choice / WAVE;
  }
};
