// Project and GatedProject: stage the live rows, then run a task for each group and panel.
//
//   x --stage_task--> groups of tokens, as int8 or floats (staging.h), which stay in the L2 cache
//   a task: one group  x  one panel of PANEL weight rows (matrix.h)  ->  PANEL outputs for each token
//
// A lane owns one weight row and adds its columns in order, so no grouping or thread changes a bit.
#include "candidates.h"
#include "staging.h"

typedef struct {
  const int *live;
  Buffer x;
  RmsNorm norm;
  Staging staging;
} Source;

#define SOURCE(op) ((Source){(op)->live, (op)->x, (op)->norm, (op)->staging})

typedef struct {
  const void *op;
  Source source;
  long rows, group_size;
} Projection;

INLINE Group group_at(const Projection *job, long index) {
  long first = index * job->group_size;
  return (Group){0, first, min_of(job->group_size, job->rows - first)};
}

static void stage_task(const void *context, long row, int thread) {
  const Projection *job = context;
  const Source *source = &job->source;
  stage_row(&source->staging, group_at(job, row / job->group_size), row, source->norm,
            row_at(source->x, row));
}

static Projection run_projection(ThreadPool *pool, const void *op, Source source, long panels, Task *task) {
  Projection job = {op, source, *source.live, group_size(max_of(*source.live, 1), source.staging.columns)};
  parallel(pool, job.rows, stage_task, &job);
  parallel(pool, divide_up(job.rows, job.group_size) * panels, task, &job);
  return job;
}

static void write_panel(Buffer out, long panel, Group group, float sums[][PANEL], const float *bias,
                        bool add) {
  long first = panel * PANEL, count = min_of(PANEL, out.width - first);
  for (long token = 0; token < group.tokens; token++) {
    float *to = (float *)row_at(out, group.first + token) + first;
    long i = 0;
    for (; i + LANES <= count; i += LANES) {
      Floats value = bias ? load(sums[token] + i) + load(bias + first + i) : load(sums[token] + i);
      store(to + i, add ? load(to + i) + value : value);
    }
    for (; i < count; i++) {
      float value = bias ? sums[token][i] + bias[first + i] : sums[token][i];
      to[i] = add ? to[i] + value : value;
    }
  }
}

static void project_task(const void *context, long index, int thread) {
  const Projection *job = context;
  const ProjectCall *op = job->op;
  Group group = group_at(job, index / op->panels);
  long panel = index % op->panels;
  const Target *target = op->targets;
  for (; panel >= panels_of(&target->weight); target++) panel -= panels_of(&target->weight);
  float sums[MAX_GROUP][PANEL] ALIGNED;
  multiply_panel(&target->weight, panel, &op->staging, group, sums);
  write_panel(target->out, panel, group, sums, target->bias, op->accumulate);
}

void op_project(ThreadPool *pool, const ProjectCall *op) {
  run_projection(pool, op, SOURCE(op), op->panels, project_task);
}

static void gated_task(const void *context, long index, int thread) {
  const Projection *job = context;
  const GatedProjectCall *op = job->op;
  Group group = group_at(job, index / panels_of(&op->gate));
  long panel = index % panels_of(&op->gate);
  float sums[MAX_GROUP][PANEL] ALIGNED;
  gated_panel((GateAndUp){&op->gate, &op->up, .activation = op->activation}, panel, &op->staging, group, sums);
  write_panel(op->out, panel, group, sums, NULL, false);
}

void op_gated_project(ThreadPool *pool, const GatedProjectCall *op) {
  run_projection(pool, op, SOURCE(op), panels_of(&op->gate), gated_task);
}

// A Project with `shortlist`: estimate every panel, then redo exactly each row's most promising ones.
#define SHORTLIST 128  // panels

static void estimate_task(const void *context, long index, int thread) {
  const Projection *job = context;
  const ProjectCall *op = job->op;
  const long panels = panels_of(&op->targets->weight), panel = index % panels;
  Group group = group_at(job, index / panels);
  float sums[MAX_GROUP][PANEL] ALIGNED;
  Input input = input_of(&op->staging, group);
  const PanelMatrix *weight = &op->targets->weight;
  weight->codec->estimate(weight, panel_at(weight, 0, panel), input, sums);
  write_panel(op->targets->out, panel, group, sums, NULL, false);
  for (long token = 0; token < group.tokens; token++)
    op->peaks[(group.first + token) * panels + panel] = best_logit((Candidates){sums[token], NULL, PANEL});
}

static void shortlist_task(const void *context, long row, int thread) {
  const ProjectCall *op = context;
  const long panels = panels_of(&op->targets->weight);
  float *peaks = op->peaks + row * panels;
  const float floor = highest_floor((Candidates){peaks, NULL, panels}, NULL, SHORTLIST);
  long count = 0;
  for (long panel = 0; panel < panels && count < SHORTLIST; panel++)
    if (peaks[panel] >= floor) peaks[count++] = panel;
  while (count < SHORTLIST) peaks[count++] = 0;  // only if the row is not finite
}

static void redo_task(const void *context, long index, int thread) {
  const Projection *job = context;
  const ProjectCall *op = job->op;
  const long row = index / SHORTLIST;
  const long panel = op->peaks[row * panels_of(&op->targets->weight) + index % SHORTLIST];
  Group group = group_at(job, row / job->group_size);
  Input input = {input_of(&op->staging, group).parts + row - group.first, NULL, 1, group.tokens};
  float sums[1][PANEL] ALIGNED;
  const PanelMatrix *weight = &op->targets->weight;
  weight->codec->multiply(weight, panel_at(weight, 0, panel), input, sums);
  write_panel(op->targets->out, panel, (Group){0, row, 1}, sums, NULL, false);
}

void op_shortlist(ThreadPool *pool, const ProjectCall *op) {
  Projection job = run_projection(pool, op, SOURCE(op), panels_of(&op->targets->weight), estimate_task);
  parallel(pool, job.rows, shortlist_task, op);
  parallel(pool, job.rows * SHORTLIST, redo_task, &job);
}
