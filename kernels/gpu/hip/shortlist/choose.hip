// The Sample op over a row's candidates, with a thread for each. Drafts have no adjustments and no mask.
#include "copy.h"
#include "sampler/common.h"

constexpr int THREADS = CLASSES * CLASS_PLACES;

struct alignas(16) Rival {
  Ranked entry;
  float count, weight;
};

// What the candidates that are better than one add up to.
struct Above {
  int rank = 0;
  float count = 0, weight = 0;

  DEV Above(Rival own) {
    __shared__ Rival rivals[THREADS];
    rivals[threadIdx.x] = own;
    __syncthreads();
    _Pragma("unroll 8") for (int i = 0; i < THREADS; i++) {
      const Rival rival = rivals[i];
      if (rival.entry > own.entry) rank++, count += rival.count, weight += rival.weight;
    }
  }
};

KERNEL(THREADS) choose_draft(const DraftArguments given) {
  await_inputs();
  const int row = blockIdx.x;
  const Candidate own = given.candidates[row * THREADS + threadIdx.x];
  const Sample sample = given.table.samples[row];
  if (row >= given.table.counts->samples) return;
  Result& result = *(Result*)given.results[row];

  const bool present = own.count > 0, drawing = sample.temperature > 0.0f;
  const Ranked entry = present ? ranked(level_of(own.logit), own.token) : 0;
  const Ranked top = group_max<THREADS>(entry);
  const float best = value_at(level_in(top));
  const float mass = group_sum<THREADS>(present ? own.count * exponential(own.logit - best) : 0.f);
  const float logprob = own.logit - best - logarithm(mass);
  const bool finite = is_finite(mass);

  Ranked winner = top;
  if (finite && (drawing || sample.top_logprobs > 0)) {
    const GumbelMax noise(sample);
    const float odds = noise.odds(own.logit, best), weight = own.count * odds;
    const Above above({entry, own.count, weight});
    if (present && above.rank < smaller(sample.top_logprobs, MAX_TOP_LOGPROBS))
      result.top_tokens[above.rank] = own.token, result.top_logprobs[above.rank] = logprob;
    if (drawing) {
      bool kept = present && !(has_top_k(sample) && above.count >= (float)sample.top_k);
      if (sample.top_p < 1.0f) kept &= above.weight < sample.top_p * group_sum<THREADS>(kept ? weight : 0.f);
      kept = (kept && odds >= sample.min_p) || entry == top;
      winner = group_max<THREADS>(kept ? noise.perturbed(own.logit, best, own.token) : 0);
    }
  }
  if (threadIdx.x > 0) return;
  const int chosen = sample.forced >= 0 ? sample.forced : token_in(winner);
  given.sampled[sample.destination] = result.token = finite ? chosen : 0;
  result.finite = finite;
}
