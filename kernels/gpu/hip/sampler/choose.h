// The second kernel: a workgroup for each row merges its summaries, and chooses a token.
#pragma once
#include "candidates.h"

// Probability is added as integers, which gives one sum in any order.
DEV u64 weight_of(float odds) {
  float scaled = odds * 0x1p20f;
  u32 whole = scaled;
  return (u64)whole << 20 | (u32)((scaled - (float)whole) * 0x1p20f);
}

template <class T, class Of, class Combine> DEV T over_chunks(Of of, Combine combine) {
  T value = 0;
  for (int chunk = threadIdx.x; chunk < CHUNKS; chunk += THREADS) value = combine(value, of(chunk));
  return group_reduce<THREADS>(value, combine);
}

// Top-p needs no threshold. A winner is outside the nucleus just when the tokens above it already
// fill the nucleus, and then the draw is held again among those; each round halves the field on average.
DEV int draw(const Sample& sample, const float* logits, const Summary* summaries, Level top,
             Candidates::Shared& shared) {
  GumbelMax noise(sample);
  Candidates candidates(shared, logits, [&](int chunk) { return level_in(summaries[chunk].best); });
  float best = value_at(top);
  auto weight_from = [&](Level floor) {
    u64 weight = 0;
    candidates.sweep(floor, [&](Level level, int) { weight += weight_of(noise.odds(value_at(level), best)); });
    return group_sum<THREADS>(weight);
  };
  auto winner_from = [&](Level floor) {
    Ranked winner = 0;
    candidates.sweep(floor, [&](Level level, int token) {
      winner = larger(winner, noise.perturbed(value_at(level), best, token));
    });
    return token_in(group_max<THREADS>(winner));
  };
  auto unfiltered_winner = [&](int chunk) {
    int token = summaries[chunk].winner;
    return token < 0 ? 0 : noise.perturbed(logits[token], best, token);
  };
  auto chunk_weight = [&](int chunk) {
    return weight_of(summaries[chunk].mass * noise.odds(value_at(shared.peaks[chunk]), best));
  };

  Level floor = ALLOWED;
  u64 total = 0;
  int token = -1;
  if (has_top_k(sample)) {
    candidates.narrow_to_best(sample.top_k);
    floor = candidates.kth_best(sample.top_k);
    if (sample.top_p < 1.0f) total = weight_from(floor);
  } else {
    token = token_in(over_chunks<Ranked>(unfiltered_winner, Larger()));
    if (sample.top_p < 1.0f) total = over_chunks<u64>(chunk_weight, Add());
  }
  if (sample.min_p > 0.0f)
    floor = larger(floor, smaller(top, level_of(fused(logarithm(sample.min_p), sample.temperature, best))));

  if (token >= 0 && level_of(logits[token]) < floor) token = -1;
  while (true) {
    if (token < 0) token = winner_from(floor);
    if (!(sample.top_p < 1.0f)) return token;
    floor = level_of(logits[token]) + 1;
    if (floor > top || (float)weight_from(floor) < sample.top_p * (float)total) return token;
    token = -1;
  }
}

// For a draw with no filter. The runner-up won another chunk, or lies in the winner's.
DEV bool won_closely(const Sample& sample, const float* logits, const Summary* summaries, float best, int winner) {
  GumbelMax noise(sample);
  auto score = [&](int token) { return level_in(noise.perturbed(logits[token], best, token)); };
  Level second = 0;
  for (int i = threadIdx.x; i < CHUNKS + CHUNK; i += THREADS) {
    int token = i < CHUNKS ? summaries[i].winner : winner / CHUNK * CHUNK + i - CHUNKS;
    if (token >= 0 && token < VOCABULARY && token != winner) second = larger(second, score(token));
  }
  return value_at(score(winner)) - value_at(group_max<THREADS>(second)) < (float)CLEAR_LEAD;
}

DEV void list_best(Result& result, int count, const float* logits, const Summary* summaries, float best,
                   float log_mass, Candidates::Shared& shared) {
  Candidates candidates(shared, logits, [&](int chunk) { return level_in(summaries[chunk].raw_best); });
  Level floor = candidates.narrow_to_best(count);
  Ranked previous = ~0ull;
  for (int place = 0; place < count; place++) {
    Ranked next = 0;
    candidates.sweep(floor, [&](Level level, int token) {
      if (ranked(level, token) < previous) next = larger(next, ranked(level, token));
    });
    previous = group_max<THREADS>(next);
    if (threadIdx.x == 0) {
      result.top_tokens[place] = token_in(previous);
      result.top_logprobs[place] = value_at(level_in(previous)) - best - log_mass;
    }
  }
}

KERNEL(THREADS) choose_token(const SampleArguments op) {
  __shared__ Candidates::Shared shared;
  await_inputs();
  int row = blockIdx.x;
  if (row >= op.table.counts->samples) return;
  const Sample sample = op.table.samples[row];
  Result& result = *(Result*)op.results[row];
  const float* logits = op.logits[row];
  const Summary* summaries = op.summaries + row * CHUNKS;

  Ranked raw_best = over_chunks<Ranked>([&](int chunk) { return summaries[chunk].raw_best; }, Larger());
  float best = value_at(level_in(raw_best));
  auto chunk_mass = [&](int chunk) {
    return summaries[chunk].raw_mass * exponential(value_at(level_in(summaries[chunk].raw_best)) - best);
  };
  auto runner_up = [&](int chunk) {
    const Summary& summary = summaries[chunk];
    return summary.raw_best == raw_best ? summary.raw_second : level_in(summary.raw_best);
  };
  float mass = over_chunks<float>(chunk_mass, Add());
  float log_mass = mass < 2.0f ? log_one_plus(mass - 1.0f) : logarithm(mass);
  Level second = over_chunks<Level>(runner_up, Larger());

  int token = 0;
  bool finite = is_finite(mass), undecided = false;
  if (finite && sample.top_logprobs > 0)
    list_best(result, smaller(sample.top_logprobs, MAX_TOP_LOGPROBS), logits, summaries, best, log_mass, shared);
  if (finite && sample.forced >= 0) {
    token = sample.forced;
  } else if (finite) {
    Ranked top = raw_best;
    if (is_edited(sample)) top = over_chunks<Ranked>([&](int chunk) { return summaries[chunk].best; }, Larger());
    token = token_in(top);
    const float* row_logits = is_edited(sample) ? op.edited + (i64)row * CHUNKS * CHUNK : logits;
    if (sample.temperature > 0.0f && level_in(top) >= ALLOWED) {
      token = draw(sample, row_logits, summaries, level_in(top), shared);
      if (sample.mask == MASK_LATER)
        undecided = won_closely(sample, row_logits, summaries, value_at(level_in(top)), token);
    }
  }
  if (threadIdx.x > 0) return;
  op.sampled[sample.destination] = token;
  result.token = undecided ? UNDECIDED : token;
  result.logprob = logits[token] - best - log_mass;
  result.gap = best - value_at(second);
  result.finite = finite;
}
