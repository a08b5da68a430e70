// The first kernel: each wave edits one chunk of a row's logits, and summarises it.
#pragma once
#include "common.h"

constexpr int SLICE = SUMMARY_THREADS / WAVE * CHUNK;  // a workgroup's tokens

DEV Ranked best_of(const float (&values)[LANE_TOKENS], int chunk) {
  Ranked best = 0;
  UNROLL for (int i = 0; i < LANE_TOKENS; i++)
    best = larger(best, ranked(level_of(values[i]), lane_token(chunk, i)));
  return wave_max(best);
}

DEV void summarize_raw(Summary& summary, const float (&values)[LANE_TOKENS], int chunk) {
  summary.raw_best = best_of(values, chunk);
  float best = value_at(level_in(summary.raw_best)), second = -INFINITE, mass = 0.0f;
  UNROLL for (int i = 0; i < LANE_TOKENS; i++) {
    int token = lane_token(chunk, i);
    if (token != token_in(summary.raw_best)) second = larger(second, values[i]);
    if (token < VOCABULARY) mass += is_finite(values[i]) ? exponential(values[i] - best) : as_float(~0u);
  }
  summary.raw_second = level_of(wave_max(second));
  summary.raw_mass = wave_sum(mass);
}

DEV void adjust(float (&values)[LANE_TOKENS], int chunk, const Adjustment* adjustments, int count) {
  __shared__ float slice[SLICE];
  UNROLL for (int i = 0; i < LANE_TOKENS; i++) slice[lane_token(chunk, i) % SLICE] = values[i];
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += SUMMARY_THREADS) {
    Adjustment edit = adjustments[i];
    if ((u32)edit.token / SLICE != blockIdx.x) continue;
    float& logit = slice[edit.token % SLICE];
    logit = smaller((logit > 0.0f ? logit / edit.penalty : logit * edit.penalty) + edit.bias, LARGEST);
  }
  __syncthreads();
  UNROLL for (int i = 0; i < LANE_TOKENS; i++) values[i] = slice[lane_token(chunk, i) % SLICE];
}

DEV void apply_mask(float (&values)[LANE_TOKENS], int chunk, const u32* mask) {
  UNROLL for (int i = 0; i < LANE_TOKENS; i++) {
    int token = lane_token(chunk, i);
    if (token < VOCABULARY && !(mask[token / 32] >> token % 32 & 1)) values[i] = -INFINITE;
  }
}

DEV void draw_in_chunk(Summary& summary, const float (&values)[LANE_TOKENS], int chunk, GumbelMax noise) {
  float best = value_at(level_in(summary.best)), mass = 0.0f;
  Ranked winner = 0;
  UNROLL for (int i = 0; i < LANE_TOKENS; i++) {
    if (values[i] == -INFINITE) continue;
    mass += noise.odds(values[i], best);
    winner = larger(winner, noise.perturbed(values[i], best, lane_token(chunk, i)));
  }
  summary.mass = wave_sum(mass);
  summary.winner = token_in(wave_max(winner));
}

KERNEL(SUMMARY_THREADS) summarize_logits(const SampleArguments op) {
  await_inputs();
  int row = blockIdx.y, chunk = blockIdx.x * (SLICE / CHUNK) + threadIdx.x / WAVE;
  if (row >= op.table.counts->samples) return;
  const Sample sample = op.table.samples[row];
  float values[LANE_TOKENS];
  load_chunk(values, op.logits[row], chunk);
  Summary summary = {};
  summarize_raw(summary, values, chunk);
  summary.best = summary.raw_best;

  if (sample.adjustments > 0)
    adjust(values, chunk, op.adjustments + sample.first_adjustment, sample.adjustments);
  if (chunk >= CHUNKS) return;
  if (sample.mask >= 0) apply_mask(values, chunk, (const u32*)op.masks[sample.mask]);
  if (is_edited(sample)) {
    summary.best = best_of(values, chunk);
    UNROLL for (int i = 0; i < LANE_TOKENS; i += 4)
      *(Floats4*)(op.edited + (i64)row * CHUNKS * CHUNK + lane_token(chunk, i)) =
          Floats4{{values[i], values[i + 1], values[i + 2], values[i + 3]}};
  }
  if (sample.temperature > 0.0f && !has_top_k(sample))
    draw_in_chunk(summary, values, chunk, GumbelMax(sample));
  if (threadIdx.x % WAVE == 0) op.summaries[row * CHUNKS + chunk] = summary;
}
