// Mamba's recurrence, for a workgroup that keeps a strip of one head's columns in registers (state_columns.h).
// For each row, with S the head's state:
//
//   S = decay * S + B (time * v)';   y = S' C + skip * v
//
// No row waits for a sum across lanes, as DeltaNet's do, so several rows' sums can be exchanged together.
// Macros: those of mamba.h, COLUMNS, and BLOCK_THREADS.
#pragma once
#include "mamba/mamba.h"
#include "mixers/state_columns.h"

static_assert(MAMBA_STATE_DIM == COLUMN_LENGTH, "B and C are keys and queries");
constexpr int STRIP_COLUMNS = BLOCK_THREADS * COLUMNS / COLUMN_LANES;
constexpr int STRIPS = MAMBA_HEAD_DIM / STRIP_COLUMNS;

// What a strip needs of a prepared row. Asynchronous copies fill whole lines; elsewhere padding costs residency.
struct alignas(ASYNC_COPIES ? 128 : 16) StripRow {
  float b[MAMBA_STATE_DIM], c[MAMBA_STATE_DIM], v[STRIP_COLUMNS];
  TimeStep step;
};

// Where a prepared row, or a record, has those.
struct StripPlaces { int b, c, v, step; };

struct Strip {
  const MambaLayer& layer;
  const Sequence& sequence;
  const LogSpan span;
  const int head;
  const StripPlaces places;
  const float skip;
  StateColumns state;

  // The workgroup's own, in a grid that is heads * STRIPS wide.
  DEV static Strip of(const MambaLayer& layer, const Sequence& sequence) {
    const int head = blockIdx.x / STRIPS, strip = blockIdx.x % STRIPS;
    const int v = layer.channel_place(head * MAMBA_HEAD_DIM + strip * STRIP_COLUMNS);
    const int b = layer.channel_place(layer.out.width + head / layer.group_heads * MAMBA_STATE_DIM);
    const StripPlaces places = {b, b + layer.groups * MAMBA_STATE_DIM, v, head * MAMBA_STEP_FLOATS};
    return {layer, sequence, layer.span(sequence), head, places, layer.skip[head],
            empty_columns(strip * BLOCK_THREADS + threadIdx.x)};
  }

  DEV int column() const { return (u32)state.column % STRIP_COLUMNS; }

  DEV void store_if_due(int token) const {
    if (token + 1 == span.stored) state.store(layer.matrix(sequence, head));
  }

  // No earlier kernel of a plan touches this state or its log, so this can run ahead of the inputs.
  DEV void resume() {
    state.load(layer.matrix(sequence, head));
    if (sequence.start + span.loaded == 0) state.clear();
    NO_UNROLL for (int token = span.loaded; token < 0; token++) {
      const float* record = layer.record(sequence, token);
      const TimeStep step = *(const TimeStep*)(record + places.step);
      const float update = record[places.v + column()] * step.time;
      state.advance(KeyVector::load(record + places.b, state.member), update, step.decay);
      store_if_due(token);
    }
  }

  template <int ROWS> DEV void recur(const StripRow* rows, int first) {
    float outputs[ROWS][COLUMNS], v[ROWS];
    UNROLL for (int i = 0; i < ROWS; i++) {
      const TimeStep step = rows[i].step;
      v[i] = rows[i].v[column()];
      state.advance(KeyVector::load(rows[i].b, state.member), v[i] * step.time, step.decay);
      state.dots(KeyVector::load(rows[i].c, state.member), outputs[i]);
    }
    sum_members(outputs);
    if (state.member >= COLUMNS) return;
    const Rows out = {layer.out[sequence.first_row] + head * MAMBA_HEAD_DIM, layer.out.stride};
    UNROLL for (int i = 0; i < ROWS; i++) out[first + i][state.column] = fused(skip, v[i], outputs[i][0]);
  }
};
