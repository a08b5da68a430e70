// Gated DeltaNet in one kernel, for all but long sequences (delta_strips.hip). A workgroup keeps one
// head's state in registers, and takes the rows a tile at a time: stage, recur, write the outputs.
//
// For each row, with S the head's DELTA_DIM x DELTA_DIM state:
//   S *= decay;   update = beta * (v - S' k);   S += k update';   output = S' q
// A column of S meets only its own value, so columns are dealt to lanes (state_columns.h).
//
//   | replayed from the log | certain rows | drafts |
//   ^ S is loaded                          ^ S is stored; the drafts go to the log, for the next step
#define COLUMNS 4
#define RUN 2
#include "mixers/delta_state.h"

constexpr int BLOCK_THREADS = STAGING_WAVES * WAVE;
static_assert(BLOCK_THREADS * COLUMNS == DELTA_DIM * COLUMN_LANES, "a workgroup holds a whole head");

struct Shared {
  Staged staged;  // each value gives way to its output
  HeadRow output_gates[STAGED_ROWS];
  HeadRow gain;
};

DEV void stage_tile(Stager& stager, Shared& shared, int first, int count) {
  const DeltaNet& net = stager.net;
  const int lane = stager.lane = unhoisted(stager.lane);
  NO_UNROLL for (int t = stager.first_run(); t < count; t += STAGING_WAVES / PARTS * RUN) {
    if (stager.part() != GATES) {
      stager.convolve(first + t, fits_ring(stager.sequence));
      continue;
    }
    Floats4 z[RUN];
    UNROLL for (int r = 0; r < RUN; r++)
      z[r] = load4(net.z[stager.step_row(first + t + r)] + stager.head * DELTA_DIM + lane * 4);
    stager.stage_gates(first + t);
    UNROLL for (int r = 0; r < RUN; r++)
      shared.output_gates[t + r].lanes[lane] = output_gate(z[r], shared.gain.lanes[lane]);
  }
  const int ahead = first + STAGED_ROWS + stager.wave / PARTS * 8;
  if (ahead < stager.sequence.rows) stager.prefetch_rows(ahead);
}

// Grid: (value heads, sequences).
BOUNDED_KERNEL(BLOCK_THREADS, 2) delta_net(DeltaNet net, Operand operand) {
  __shared__ Shared shared;
  Staged& staged = shared.staged;
  const Sequence sequence = net.table.sequences[blockIdx.y];
  if ((int)blockIdx.y >= net.table.counts->sequences || net.is_long(sequence)) return leave_idle();
  const int head = blockIdx.x, wave = wave_index(), certain_rows = sequence.rows - sequence.drafts;
  const int first_logged = kept_rows(net.state, sequence) > certain_rows ? certain_rows : sequence.rows;
  Stager stager = {net, sequence, staged, head, net.key_head(head), wave, (int)(threadIdx.x % WAVE)};
  State state = empty_state(staged, threadIdx.x);

  // No other op of a plan writes this state, so it can be brought up to date ahead of the inputs.
  if (sequence.start) state.load(net.matrix(sequence.slot, head));
  if (wave == GATES) shared.gain.lanes[stager.lane] = load4(net.norm.weight + stager.lane * 4);
  stager.stage_past();
  __syncthreads();
  state.replay(sequence.replay);
  __syncthreads();
  await_inputs();

  NO_UNROLL for (int first = 0; first < sequence.rows; first += STAGED_ROWS) {
    const int count = smaller(STAGED_ROWS, sequence.rows - first);
    stage_tile(stager, shared, first, count);
    __syncthreads();
    NO_UNROLL for (int t = 0; t < count; t++) {
      const int row = first + t;
      const float update = state.take_in(t);
      if (row + 1 == certain_rows) state.store(net.matrix(unhoisted(sequence.slot), head));
      if (row >= first_logged) net.record(sequence, row, head)[RECORD_UPDATE + state.column] = update;
      const float output = state.dot(state.vector(QUERY, t));
      wave_barrier();  // two lanes share a column, and both must have read its value
      staged.mixed[VALUE][t].at[state.column] = output;
    }
    __syncthreads();
    NO_UNROLL for (int t = wave; t < count; t += STAGING_WAVES) {
      const int row = first + t, lane = stager.lane;
      if (row >= first_logged) {
        float* record = net.record(sequence, row, head);
        store4(record + lane * 4, staged.mixed[KEY][t].lanes[lane]);
        if (lane == 0) record[RECORD_DECAY] = staged.gates[t].decay;
      }
      store_output(net, operand, sequence.first_row + row, head * DELTA_DIM + lane * 4,
                   staged.mixed[VALUE][t].lanes[lane], shared.output_gates[t].lanes[lane]);
    }
    __syncthreads();
  }
}
