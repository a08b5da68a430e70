// Mamba's recurrence. A workgroup keeps a strip of one head's columns in registers (state_columns.h), while
// tiles of prepared rows stream through shared memory. For each row, with S the head's state:
//
//   S = decay * S + B (time * v)';   y = S' C + skip * v
//
// No row waits for a sum across lanes, as DeltaNet's do, so a tile's sums are exchanged together at its end.
//
//   | replayed from the log | certain rows | drafts |
//   ^ S is loaded                          ^ S is stored
// Macros: COLUMNS, BLOCK_THREADS, and OVERLAP, the rows whose outputs are summed at once.
#include "mamba/mamba.h"
#include "mixers/state_columns.h"

static_assert(MAMBA_STATE_DIM == COLUMN_LENGTH, "B and C are keys and queries");
constexpr int STRIP_COLUMNS = BLOCK_THREADS * COLUMNS / COLUMN_LANES;
constexpr int STRIPS = MAMBA_HEAD_DIM / STRIP_COLUMNS;
constexpr int TILE_ROWS = 8;
constexpr int STAGES = ASYNC_COPIES ? 3 : 2;
constexpr int WAVES = BLOCK_THREADS / WAVE;
static_assert(TILE_ROWS % WAVES == 0, "each wave copies whole rows");

// What a strip needs of a prepared row.
struct StripRow {
  float b[MAMBA_STATE_DIM], c[MAMBA_STATE_DIM], v[STRIP_COLUMNS];
  TimeStep step;
};

// Where a prepared row, or a record, has those.
struct StripPlaces { int b, c, v, step; };

// Starts a tile on its way. Past the sequence's end it repeats the last row, so that copies need no branch.
DEV void request(StripRow (&tile)[TILE_ROWS], const MambaLayer& layer, const Sequence& sequence,
                 const StripPlaces& places, int first) {
  const int lane = threadIdx.x % WAVE, four = lane * 4;
  if (first < sequence.rows) {
    UNROLL for (int round = 0; round < TILE_ROWS / WAVES; round++) {
      const int t = round * WAVES + threadIdx.x / WAVE;
      const float* row = layer.prepared[sequence.first_row + smaller(first + t, sequence.rows - 1)];
      copy_async(tile[t].b + four, row + places.b + four);
      copy_async(tile[t].c + four, row + places.c + four);
      // One lane more than v needs takes the time step, which follows it in the tile.
      if (four <= STRIP_COLUMNS)
        copy_async((float*)&tile[t] + 2 * MAMBA_STATE_DIM + four,
                   row + (four < STRIP_COLUMNS ? places.v + four : places.step));
    }
  }
  end_copy_group();
}

template <int ROWS>
DEV void recur(StateColumns& state, const StripRow* rows, float skip, const Rows& out, int first) {
  float outputs[ROWS][COLUMNS], v[ROWS];
  UNROLL for (int i = 0; i < ROWS; i++) {
    const TimeStep step = rows[i].step;
    v[i] = rows[i].v[(u32)state.column % STRIP_COLUMNS];
    state.advance(KeyVector::load(rows[i].b, state.member), v[i] * step.time, step.decay);
    state.dots(KeyVector::load(rows[i].c, state.member), outputs[i]);
  }
  sum_members(outputs);
  if (state.member >= COLUMNS) return;
  UNROLL for (int i = 0; i < ROWS; i++) out[first + i][state.column] = fused(skip, v[i], outputs[i][0]);
}

// Grid: (heads * STRIPS, sequences).
BOUNDED_KERNEL(BLOCK_THREADS, 1) mamba_scan(const MambaLayer layer) {
  __shared__ StripRow tiles[STAGES][TILE_ROWS];
  const Sequence sequence = layer.table.sequences[blockIdx.y];
  if ((int)blockIdx.y >= layer.table.counts->sequences) return leave_idle();
  const int head = blockIdx.x / STRIPS, strip = blockIdx.x % STRIPS;
  const int certain = sequence.rows - sequence.drafts;
  const int v = layer.channel_place(head * MAMBA_HEAD_DIM);
  const int b = layer.channel_place(layer.out.width + head / layer.group_heads * MAMBA_STATE_DIM);
  const StripPlaces places = {b, b + layer.groups * MAMBA_STATE_DIM, v + strip * STRIP_COLUMNS,
                              head * MAMBA_STEP_FLOATS};
  const Rows out = {layer.out[sequence.first_row] + head * MAMBA_HEAD_DIM, layer.out.stride};
  const float skip = layer.skip[head];

  // No earlier kernel of a plan writes this state or its log, so the replay can run ahead of the inputs.
  StateColumns state = empty_columns(strip * BLOCK_THREADS + threadIdx.x);
  if (sequence.start) state.load(layer.matrix(sequence, head));
  NO_UNROLL for (int token = -sequence.replay; token < 0; token++) {
    const float* record = layer.record(sequence, token);
    const TimeStep step = *(const TimeStep*)(record + places.step);
    const float update = record[v + state.column] * step.time;
    state.advance(KeyVector::load(record + b, state.member), update, step.decay);
  }
  await_inputs();

  UNROLL for (int stage = 0; stage < STAGES - 1; stage++)
    request(tiles[stage], layer, sequence, places, stage * TILE_ROWS);
  NO_UNROLL for (int first = 0; first < sequence.rows; first += TILE_ROWS) {
    const u32 stage = (u32)first / TILE_ROWS % STAGES;
    await_copies<STAGES - 2>();
    __syncthreads();
    request(tiles[(stage + STAGES - 1) % STAGES], layer, sequence, places, first + (STAGES - 1) * TILE_ROWS);
    const int count = smaller(TILE_ROWS, sequence.rows - first);
    const int before_store = smaller(count, certain - 1 - first);
    int t = 0;
    NO_UNROLL for (; t + OVERLAP <= before_store; t += OVERLAP)
      recur<OVERLAP>(state, tiles[stage] + t, skip, out, first + t);
    NO_UNROLL for (; t < count; t++) {
      recur<1>(state, tiles[stage] + t, skip, out, first + t);
      if (first + t + 1 == certain) state.store(layer.matrix(sequence, head));
    }
  }
}
