// The library of everything but the tensor types. It is one unit so that it compiles quickly.
#define _GNU_SOURCE
#include "pool.c"

#include "ops/attend.c"
#include "ops/attend_within.c"
#include "ops/choose_blocks.c"
#include "ops/delta_net.c"
#include "ops/encoder_rows.c"
#include "ops/experts.c"
#include "ops/mamba.c"
#include "ops/pointwise.c"
#include "ops/project.c"
#include "ops/project_heads.c"
#include "ops/ring_convolve.c"
#include "ops/rows.c"
#include "ops/sample.c"
#include "ops/sparse_attend.c"
#include "ops/store_kv.c"
#include "ops/streams.c"

typedef struct {
  void (*op)(ThreadPool *pool, const void *arguments);
  const void *arguments;
} Call;

// Runs a plan. The clock is read only when there is a place for each call's `seconds`.
void run_calls(ThreadPool *pool, const Call *calls, long count, double *seconds) {
  pool_enter(pool);
  for (long i = 0; i < count; i++) {
    double start = seconds ? seconds_now() : 0;
    calls[i].op(pool, calls[i].arguments);
    if (seconds) seconds[i] = seconds_now() - start;
  }
  pool_leave(pool);
}

static void repack_task(const void *context, long index, int thread) {
  const Repack *op = context;
  const PanelMatrix *matrix = &op->matrix;
  matrix->codec->repack(op->file_rows + index * matrix->panel_bytes, min_of(PANEL, op->rows - index * PANEL),
                        matrix->columns, panel_at(matrix, op->expert, op->first_row / PANEL + index));
}

void op_repack(ThreadPool *pool, const Repack *op) {
  parallel(pool, divide_up(op->rows, PANEL), repack_task, op);
}

// Reads memory as the matrix loops do, to measure the bandwidth.
static void read_task(const void *context, long index, int thread) {
  const ReadThrough *op = context;
  const uint8_t *piece = op->start + index * op->piece_bytes;
  Words seen = {0};
  for (long at = 0; at < op->piece_bytes; at += CACHE_LINE) {
    prefetch(piece + at + PREFETCH_AHEAD, CACHE_LINE);
    seen |= (Words)load(piece + at);
  }
  op->sums[index] = largest_int((Ints)seen);
}

void op_read_through(ThreadPool *pool, const ReadThrough *op) { parallel(pool, op->pieces, read_task, op); }
