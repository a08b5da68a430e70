// The Sample op over a row's candidates, with a thread for each. Drafts have no adjustments and no mask.
#include "copy.h"
#include "sampler/common.h"

constexpr int THREADS = CLASSES * CLASS_PLACES;

// Calls visit with each thread's value, in every thread.
template <class T, class Visit> DEV void each_of_all(T own, Visit visit) {
  __shared__ T all[THREADS];
  all[threadIdx.x] = own;
  __syncthreads();
  _Pragma("unroll 16") for (int i = 0; i < THREADS; i++) visit(T(all[i]));
}

struct alignas(16) Rival {
  float logit, count, weight;
};

DEV bool passes_top_k_and_p(const Sample& sample, Rival own) {
  if (!has_top_k(sample) && !(sample.top_p < 1.0f)) return true;
  float count_above = 0, weight_above = 0;
  each_of_all(own, [&](Rival rival) {
    if (rival.logit > own.logit) count_above += rival.count, weight_above += rival.weight;
  });
  const bool kept = !has_top_k(sample) || count_above < (float)sample.top_k;
  if (!(sample.top_p < 1.0f)) return kept;
  return weight_above < sample.top_p * group_sum<THREADS>(kept ? own.weight : 0.f) && kept;
}

KERNEL(THREADS) choose_draft(const DraftArguments given) {
  await_inputs();
  const int row = blockIdx.x;
  const Candidate own = given.candidates[row * THREADS + threadIdx.x];
  const Sample sample = given.table.samples[row];
  if (row >= given.table.counts->samples) return;
  Result& result = *(Result*)given.results[row];

  const bool present = own.count > 0;
  const Ranked entry = present ? ranked(level_of(own.logit), own.token) : 0;
  const Ranked top = group_max<THREADS>(entry);
  const float best = value_at(level_in(top));
  const float mass = group_sum<THREADS>(present ? own.count * exponential(own.logit - best) : 0.f);
  const bool finite = is_finite(mass);

  if (finite && sample.top_logprobs > 0) {
    int rank = 0;
    each_of_all(entry, [&](Ranked rival) { rank += rival > entry; });
    if (present && rank < smaller(sample.top_logprobs, MAX_TOP_LOGPROBS))
      result.top_tokens[rank] = own.token, result.top_logprobs[rank] = own.logit - best - logarithm(mass);
  }
  Ranked winner = top;
  if (finite && sample.temperature > 0.0f) {
    const GumbelMax noise(sample);
    const float odds = noise.odds(own.logit, best);
    const bool kept = passes_top_k_and_p(sample, {own.logit, own.count, own.count * odds});
    const bool running = present && ((kept && odds >= sample.min_p) || entry == top);
    winner = group_max<THREADS>(running ? noise.perturbed(own.logit, best, own.token) : 0);
  }
  if (threadIdx.x > 0) return;
  const int chosen = sample.forced >= 0 ? sample.forced : token_in(winner);
  given.sampled[sample.destination] = result.token = finite ? chosen : 0;
  result.finite = finite;
}
