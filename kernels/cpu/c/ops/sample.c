// Sample, by Gumbel-max: the argmax of logit / T plus the noise of reference/sampling.py. Nothing is sorted.
//
// First a task surveys each stretch of each row, for its best logits and its mass. Then a task for each
// row joins the surveys, lets each filter narrow a list of candidates (candidates.h), and draws from it.
#include "candidates.h"

#define NOISE_RANGE 19.5f

typedef struct Survey {
  float best, second, weight;  // the weight is the sum of exp(logit - best)
  int finite;
} Survey;
static_assert(sizeof(Survey) == SURVEY_BYTES, "scratch.py reserves this much");

INLINE uint64_t scramble64(uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

INLINE Words scramble32(Words x) {
  x = (x ^ x >> 16) * 0x7FEB352D;
  x = (x ^ x >> 15) * 0x846CA68B;
  return x ^ x >> 16;
}

typedef struct Choice {
  int token;
  bool close;  // it won its draw by less than CLEAR_LEAD
} Choice;

static Choice draw(Candidates list, float best, const Sample *request) {
  const uint64_t key =
      scramble64(scramble64(request->seed) + (request->position + 1ull) * 0x9E3779B97F4A7C15);
  double winning = -NOISE_RANGE, second = -INFINITY;
  int winner = 0;
  for (long i = 0; i < list.count; i += LANES) {
    Words tokens = list.tokens ? (Words)load(list.tokens + i) : (Words)lane_numbers() + (uint32_t)i;
    Words bits = scramble32(scramble32(tokens ^ (uint32_t)key) + (uint32_t)(key >> 32));
    Floats uniform = (to_floats((Ints)(bits >> 9)) + 0.5f) * 0x1p-23f;
    Floats z = (logits_at(list, i) - best) / request->temperature;
    // The noise is below -log(1 - uniform), which rules out nearly every token with no logarithm.
    EACH_SET_BIT(lane, lanes_at_least(exponential(z - (float)(winning - 0.01)), 1.0f - uniform)) {
      double score = z[lane] - own_log(-own_log(uniform[lane]));
      if (score > winning)
        second = winning, winning = score, winner = tokens[lane];
      else if (score > second)
        second = score;
    }
  }
  return (Choice){winner, winning - second < CLEAR_LEAD};
}

static Candidates nucleus(Candidates list, float best, const Sample *request, Workspace space) {
  double weight = total_weight(list, best, request->temperature, NULL);
  // Tokens lighter than this cannot, all together, make up the part that is left out.
  double negligible = (1.0 - request->top_p) * weight / list.count / 2;
  list = at_least(list, best + request->temperature * own_log(negligible), space);
  total_weight(list, best, request->temperature, space.weights);
  return at_least(list, highest_floor(list, space.weights, request->top_p * weight), space);
}

INLINE bool is_edited(const Sample *request) { return request->adjustments > 0 || request->mask >= 0; }

static Candidates adjusted(const SampleCall *op, const Sample *request, Candidates raw, float *logits) {
  memcpy(logits, raw.logits, raw.count * sizeof(float));
  for (long i = 0; i < request->adjustments; i++) {
    Adjustment edit = op->adjustments[request->first_adjustment + i];
    float logit = logits[edit.token];
    logit = (logit > 0 ? logit / edit.penalty : logit * edit.penalty) + edit.bias;
    logits[edit.token] = logit > FLT_MAX ? FLT_MAX : logit;
  }
  const uint32_t *mask = request->mask >= 0 ? row_at(op->masks, request->mask) : NULL;
  for (long i = 0; mask && i < raw.count; i += LANES) {
    Ints allowed = (splat_int(mask[i / 32] >> i % 32) & splat_int(1) << lane_numbers()) != 0;
    store(logits + i, choose(allowed, load(logits + i), splat(-INFINITY)));
  }
  return (Candidates){logits, NULL, raw.count};
}

static Choice choose_token(const SampleCall *op, const Sample *request, Candidates list, float best,
                           Workspace space) {
  if (is_edited(request)) {
    list = adjusted(op, request, list, space.logits);
    best = best_logit(list);
  }
  if (request->temperature == 0 || best == -INFINITY) return (Choice){first_at_least(list, best), false};
  if (0 < request->top_k && request->top_k < list.count) list = best_of(list, request->top_k, space);
  if (request->top_p < 1) list = nucleus(list, best, request, space);
  if (request->min_p > 0)
    list = at_least(list, best + request->temperature * own_log(request->min_p), space);
  return draw(list, best, request);
}

static void list_top(Candidates raw, long wanted, float best, float log_weight, Workspace space,
                     Result *result) {
  Candidates list = best_of(raw, wanted, space);
  int *top = result->top_tokens;
  long count = 0;
  for (long i = 0; i < list.count; i++) {
    if (count == wanted && list.logits[i] <= raw.logits[top[count - 1]]) continue;
    long place = count < wanted ? count++ : count - 1;
    for (; place > 0 && list.logits[i] > raw.logits[top[place - 1]]; place--) top[place] = top[place - 1];
    top[place] = list.tokens[i];
  }
  for (long i = 0; i < count; i++) result->top_logprobs[i] = raw.logits[top[i]] - best - log_weight;
}

static void survey_task(const void *context, long index, int thread) {
  const SampleCall *op = context;
  const long first = index % op->stretches * STRETCH;
  const float *logits = row_at(op->logits, index / op->stretches);
  const Candidates list = {logits + first, NULL, min_of(STRETCH, op->logits.width - first)};
  Floats firsts = splat(-INFINITY), seconds = firsts;
  Ints magnitudes = {0};
  for (long i = 0; i < list.count; i += LANES) {
    Floats values = logits_at(list, i);
    Ints present = lane_numbers() < (int32_t)(list.count - i);
    magnitudes = larger_ints(magnitudes, (Ints)values & 0x7fffffff & present);
    seconds = larger(seconds, smaller(firsts, values));
    firsts = larger(firsts, values);
  }
  Survey *survey = &op->surveys[index];
  *survey = (Survey){.best = largest(firsts) + 0.0f, .finite = largest_int(magnitudes) < 0x7f800000};
  if (!survey->finite) return;
  firsts[__builtin_ctz(lanes_at_least(firsts, splat(survey->best)))] = -INFINITY;
  survey->second = largest(larger(firsts, seconds)) + 0.0f;
  survey->weight = total_weight(list, survey->best, 1, NULL);
}

// Joins a row's surveys into one, and finds the first token that has the best logit.
static Survey join(const Survey *surveys, long count, Candidates raw, int *best_token) {
  long winner = 0;
  for (long i = 0; i < count; i++) {
    if (!surveys[i].finite) return surveys[i];
    if (surveys[i].best > surveys[winner].best) winner = i;
  }
  Survey whole = surveys[winner];
  double weight = 0;
  for (long i = 0; i < count; i++) {
    if (i != winner && surveys[i].best > whole.second) whole.second = surveys[i].best;
    weight += surveys[i].weight * own_exp((double)surveys[i].best - whole.best);
  }
  whole.weight = weight;
  const long first = winner * STRETCH;
  *best_token = first + first_at_least((Candidates){raw.logits + first, NULL, raw.count - first}, whole.best);
  return whole;
}

static void sample_task(const void *context, long index, int workspace) {
  const SampleCall *op = context;
  const Sample *request = &op->table.samples[index];
  const Candidates raw = {row_at(op->logits, index), NULL, op->logits.width};
  float *floats = op->workspaces + 3 * workspace * op->padded_width;
  const Workspace space = {floats, floats + op->padded_width, (int *)(floats + 2 * op->padded_width)};
  Choice choice = {0};
  const Survey survey = join(op->surveys + index * op->stretches, op->stretches, raw, &choice.token);
  Result *result = row_at(op->results, index);
  *result = (Result){.finite = survey.finite};
  if (survey.finite) {
    if (request->forced >= 0)
      choice.token = request->forced;
    else if (request->temperature != 0 || is_edited(request))
      choice = choose_token(op, request, raw, survey.best, space);
    const float log_weight = own_log(survey.weight);
    result->logprob = raw.logits[choice.token] - survey.best - log_weight;
    result->gap = survey.best - survey.second;
    if (request->top_logprobs > 0)
      list_top(raw, request->top_logprobs, survey.best, log_weight, space, result);
  }
  op->sampled[request->destination] = choice.token;
  result->token = choice.close && request->mask == MASK_LATER ? UNDECIDED : choice.token;
}

static void own_workspace_task(const void *context, long index, int thread) {
  sample_task(context, index, index);
}

void op_sample(ThreadPool *pool, const SampleCall *op) {
  long samples = op->table.counts->samples;
  parallel(pool, samples * op->stretches, survey_task, op);
  parallel(pool, samples, samples > pool_threads(pool) ? sample_task : own_workspace_task, op);
}
