// DeltaNet's recurrence for long sequences, whose heads alone are too few to fill a large GPU.
// A workgroup takes a strip of a head's columns, and leaves the norm to delta_tail.hip. Its first
// waves stage one tile of rows while the others recur through the tile before.
// Macros: those of delta_state.h, STATE_THREADS, and OVERLAP, the rows whose outputs are summed at once.
#define RUN 4
#include "mixers/delta_state.h"

constexpr int STAGING_THREADS = STAGING_WAVES * WAVE;
constexpr int STRIPS = DELTA_DIM * COLUMN_LANES / (STATE_THREADS * COLUMNS);
constexpr int TILE_ROWS = STAGED_ROWS / 2;
static_assert(STAGING_WAVES / PARTS * RUN == TILE_ROWS, "a wave stages one run of each tile");

// Takes in ROWS rows from `row`. Only the updates wait for one another.
template <int ROWS> DEV void recur(State& state, int row, const Rows& out) {
  const int t = (u32)row % STAGED_ROWS;
  float outputs[ROWS][COLUMNS];
  UNROLL for (int i = 0; i < ROWS; i++) {
    state.take_in(t + i);
    state.dots(state.vector(QUERY, t + i), outputs[i]);
  }
  sum_members(outputs);
  if (state.member >= COLUMNS) return;
  UNROLL for (int i = 0; i < ROWS; i++) out[row + i][state.column] = outputs[i][0];
}

// Grid: (value heads * STRIPS, sequences).
BOUNDED_KERNEL(STAGING_THREADS + STATE_THREADS, 1) delta_strips(DeltaNet net) {
  __shared__ Staged staged;
  const Sequence sequence = net.table.sequences[blockIdx.y];
  if ((int)blockIdx.y >= net.table.counts->sequences || !net.is_long(sequence)) return leave_idle();
  const int head = blockIdx.x / STRIPS, strip = blockIdx.x % STRIPS, wave = wave_index();
  const bool stages = wave < STAGING_WAVES;
  Stager stager = {net, sequence, staged, head, net.key_head(head), wave, (int)(threadIdx.x % WAVE)};
  State state = empty_state(staged, strip * STATE_THREADS + threadIdx.x - STAGING_THREADS);
  const Rows out = {net.out[sequence.first_row] + head * DELTA_DIM, net.out.stride};
  await_inputs();

  if (stages) stager.stage_past();
  else if (sequence.start) state.load(net.matrix(sequence.slot, head));
  __syncthreads();
  if (!stages) state.replay(sequence.replay);
  __syncthreads();
  NO_UNROLL for (int first = -TILE_ROWS; first < sequence.rows; first += TILE_ROWS) {
    if (stages) {
      const int row = first + TILE_ROWS + stager.first_run();
      if (wave < PARTS) stager.prefetch_rows(first + 3 * TILE_ROWS);
      if (stager.part() == GATES) stager.stage_gates(row);
      else stager.convolve(row, false);
    } else {
      const int end = smaller(first + TILE_ROWS, sequence.rows);
      int row = larger(first, 0);
      NO_UNROLL for (; row + OVERLAP <= end; row += OVERLAP) recur<OVERLAP>(state, row, out);
      NO_UNROLL for (; row < end; row++) recur<1>(state, row, out);
    }
    __syncthreads();  // not at the loop's top, where clang 22 omits its wait for the last round's stores
  }
  if (!stages) state.store(net.matrix(sequence.slot, head));
}
