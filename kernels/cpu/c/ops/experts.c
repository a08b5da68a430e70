// Experts: the step's tokens are grouped by expert, so that each expert's weights are read once.
//
//   picks, by row      r0: e5 e2   r1: e2 e7        pick_task
//   groups, by expert  e2: r0 r1   e5: r0   e7: r1  form_groups; each pick gets a staged row
//
// Then gate and up (expand_task), down (contract_task), and each row's sum in order of rank (mix_task).
#include "staging.h"

// One use of an expert by a row.
typedef struct Pick {
  int expert, group, staged_row;
  float weight;
} Pick;
static_assert(sizeof(Pick) == PICK_BYTES, "scratch.py reserves this much");

typedef struct {
  const ExpertsCall *op;
  long groups[2];
} Mixture;

static void choose_best(const Bank *routed, const float *scores, Pick *best) {
  long count = 0;
  for (int expert = 0; expert < routed->experts; expert++) {
    if (count == routed->used && !(scores[expert] > scores[best[count - 1].expert])) continue;
    long place = count < routed->used ? count++ : count - 1;
    for (; place > 0 && scores[expert] > scores[best[place - 1].expert]; place--)
      best[place] = best[place - 1];
    best[place].expert = expert;
  }
}

static void pick_task(const void *context, long row, int thread) {
  const ExpertsCall *op = context;
  const Bank *routed = &op->banks[0];
  const float *scores = row_at(op->scores, row);
  Pick *best = routed->picks + row * routed->used;
  float sum = 0;
  if (op->gating == GATING_SOFTMAX) {
    choose_best(routed, scores, best);
    for (long i = 0; i < routed->used; i++)
      sum += best[i].weight = exponential(splat(scores[best[i].expert] - scores[best[0].expert]))[0];
  } else {
    float merits[routed->experts];
    for (long i = 0; i < routed->experts; i++)
      merits[i] = sigmoid(splat(scores[i]))[0] + (op->selection_bias ? op->selection_bias[i] : 0);
    choose_best(routed, merits, best);
    for (long i = 0; i < routed->used; i++) sum += best[i].weight = sigmoid(splat(scores[best[i].expert]))[0];
    sum += 1e-20f;  // every sigmoid may be zero
  }
  for (long i = 0; i < routed->used; i++) {
    best[i].weight /= sum;
    if (op->mixing_scales) best[i].weight *= op->mixing_scales[best[i].expert];
  }
  if (op->banks_count == 2) {
    const Buffer score = op->shared.score;
    const Bank *shared = &op->banks[1];
    const float weight = score.start ? sigmoid(splat(*(float *)row_at(score, row)))[0] : 1;
    for (int part = 0; part < shared->used; part++)
      shared->picks[row * shared->used + part] = (Pick){.expert = part, .weight = weight};
  }
}

// Gives each pick a staged row beside the others of its expert. Returns the number of groups.
static long form_groups(const Bank *bank, long rows) {
  struct {
    int picks, first_group, size, placed;
  } experts[bank->experts];
  memset(experts, 0, sizeof experts);
  for (long i = 0; i < rows * bank->used; i++) experts[bank->picks[i].expert].picks++;
  long groups = 0;
  for (int expert = 0, staged_row = 0; expert < bank->experts; expert++) {
    int picks = experts[expert].picks;
    if (!picks) continue;
    int size = experts[expert].size = group_size(picks, max_of(bank->input.columns, bank->hidden.columns));
    experts[expert].first_group = groups;
    for (int done = 0; done < picks; done += size)
      bank->groups[groups++] = (Group){expert, staged_row + done, min_of(size, picks - done)};
    staged_row += picks;
  }
  for (Pick *pick = bank->picks; pick < bank->picks + rows * bank->used; pick++) {
    int place = experts[pick->expert].placed++, size = experts[pick->expert].size;
    pick->group = experts[pick->expert].first_group + place / size;
    pick->staged_row = bank->groups[pick->group].first + place % size;
  }
  return groups;
}

static void stage_pick_task(const void *context, long index, int thread) {
  const ExpertsCall *op = context;
  const Bank *bank = op->banks;
  const long routed = *op->live * bank->used;
  if (index >= routed) index -= routed, bank++;
  Pick pick = bank->picks[index];
  stage_row(&bank->input, bank->groups[pick.group], pick.staged_row, op->norm,
            row_at(op->x, index / bank->used));
}

static void expand_task(const void *context, long index, int thread) {
  const Mixture *job = context;
  const Bank *bank = job->op->banks;
  const long routed = job->groups[0] * panels_of(&bank->up);
  if (index >= routed) index -= routed, bank++;
  Group group = bank->groups[index / panels_of(&bank->up)];
  long panel = index % panels_of(&bank->up);
  float sums[MAX_GROUP][PANEL] ALIGNED;
  const GateAndUp pair = {&bank->gate, &bank->up, bank->gate_bias, bank->up_bias, job->op->activation};
  gated_panel(pair, panel, &bank->input, group, sums);
  // A panel's rows are exactly one part of the down matrix's input.
  for (long token = 0; token < group.tokens; token++)
    stage_part(&bank->hidden, group, group.first + token, panel * PANEL, (const Floats *)sums[token]);
}

static void contract_task(const void *context, long index, int thread) {
  const Mixture *job = context;
  const Bank *bank = job->op->banks;
  long panels = panels_of(&bank->down), panel = index % panels, number = index / panels;
  if (number >= job->groups[0]) number -= job->groups[0], bank++;
  Group group = bank->groups[number];
  float sums[MAX_GROUP][PANEL] ALIGNED;
  biased_panel(&bank->down, bank->down_bias, panel, &bank->hidden, group, sums);
  for (long token = 0; token < group.tokens; token++)
    memcpy(bank->outputs + (group.first + token) * bank->down.rows + panel * PANEL, sums[token],
           sizeof *sums);
}

static void mix_task(const void *context, long row, int thread) {
  const ExpertsCall *op = context;
  float *out = row_at(op->out.start ? op->out : op->x, row);
  for (long i = 0; i < op->x.width; i += LANES) {
    Floats mix = splat(0);
    for (const Bank *bank = op->banks; bank < op->banks + op->banks_count; bank++)
      for (const Pick *pick = bank->picks + row * bank->used; pick < bank->picks + (row + 1) * bank->used;
           pick++)
        mix = fused(splat(pick->weight), load(bank->outputs + pick->staged_row * op->x.width + i), mix);
    store(out + i, op->out.start ? mix : load(out + i) + mix);
  }
}

void op_experts(ThreadPool *pool, const ExpertsCall *op) {
  long rows = *op->live, picks = 0, expansions = 0, contractions = 0;
  parallel(pool, rows, pick_task, op);
  Mixture job = {op, {0}};
  for (long i = 0; i < op->banks_count; i++) {
    const Bank *bank = &op->banks[i];
    job.groups[i] = form_groups(bank, rows);
    picks += rows * bank->used;
    expansions += job.groups[i] * panels_of(&bank->up);
    contractions += job.groups[i] * panels_of(&bank->down);
  }
  parallel(pool, picks, stage_pick_task, op);
  parallel(pool, expansions, expand_task, &job);
  parallel(pool, contractions, contract_task, &job);
  parallel(pool, rows, mix_task, op);
}
