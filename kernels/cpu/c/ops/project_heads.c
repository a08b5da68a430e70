// ProjectHeads: project.c's tasks, for each head in turn. Head h's rows are staged from row h * live on.
#include "staging.h"

typedef struct {
  const ProjectHeadsCall *op;
  long rows, group_size, groups;  // of one head
} HeadProjection;

INLINE Group head_group(const HeadProjection *job, long head, long first_row) {
  return (Group){head, head * job->rows + first_row, min_of(job->group_size, job->rows - first_row)};
}

INLINE float *head_output(const ProjectHeadsCall *op, long row, long head) {
  return (float *)row_at(op->out, row) + head * (op->passed + op->weight.rows);
}

static void stage_head_task(const void *context, long index, int thread) {
  const HeadProjection *job = context;
  const ProjectHeadsCall *op = job->op;
  const long head = index / job->rows, row = index % job->rows, columns = op->weight.columns;
  const float *x = (float *)row_at(op->x, row) + head * (columns + op->passed);
  stage_row(&op->staging, head_group(job, head, row - row % job->group_size), index, (RmsNorm){0}, x);
  memcpy(head_output(op, row, head), x + columns, op->passed * sizeof(float));
}

static void project_head_task(const void *context, long index, int thread) {
  const HeadProjection *job = context;
  const ProjectHeadsCall *op = job->op;
  const long panels = panels_of(&op->weight), panel = index % panels, head = index / panels / job->groups;
  const long first_row = index / panels % job->groups * job->group_size;
  const Group group = head_group(job, head, first_row);
  float sums[MAX_GROUP][PANEL] ALIGNED;
  multiply_panel(&op->weight, panel, &op->staging, group, sums);
  for (long token = 0; token < group.tokens; token++)
    memcpy(head_output(op, first_row + token, head) + op->passed + panel * PANEL, sums[token], sizeof *sums);
}

void op_project_heads(ThreadPool *pool, const ProjectHeadsCall *op) {
  const long rows = *op->live, size = group_size(max_of(rows, 1), op->weight.columns);
  const HeadProjection job = {op, rows, size, divide_up(rows, size)};
  parallel(pool, op->heads * rows, stage_head_task, &job);
  parallel(pool, op->heads * job.groups * panels_of(&op->weight), project_head_task, &job);
}
