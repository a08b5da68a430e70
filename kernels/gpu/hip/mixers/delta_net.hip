// Gated DeltaNet (delta.h) in one kernel. A workgroup keeps one head's matrix in registers, replays the log,
// and takes the rows a tile at a time: stage, recur, write the outputs. Of a long sequence, it takes only the
// rows that the scan left. A column of the matrix meets only its own value, so columns are dealt to lanes.
// Macros: those of delta_rows.h, and AHEAD, how many workgroups on lies the one whose matrix is prefetched, or 0.
#define COLUMNS 4
#include "mixers/delta_rows.h"
#include "mixers/state_columns.h"

constexpr int BLOCK_THREADS = STAGING_WAVES * WAVE;
static_assert(DELTA_DIM == COLUMN_LENGTH, "a column has a value for each key dimension");
static_assert(BLOCK_THREADS * COLUMNS == DELTA_DIM * COLUMN_LANES, "a workgroup holds a whole head");

struct Shared {
  Staged staged;  // each value gives way to its output
  HeadRow output_gates[STAGED_ROWS];
  HeadRow gain;
};

// `t` is a place in `staged`.
struct State : StateColumns {
  const Staged& staged;

  DEV KeyVector vector(Part part, int t) const { return KeyVector::load(staged.mixed[part][t].at, member); }
  DEV float value(int t) const { return staged.mixed[VALUE][t].at[column]; }

  DEV void replay(int t) {
    if (staged.gates[t].rescale != 1) multiply(staged.gates[t].rescale);
    add(vector(KEY, t), value(t));
  }

  // Gives the first column's update.
  DEV float take_in(int t, bool rescales) {
    const KeyVector k = vector(KEY, t);
    const Gates gates = staged.gates[t];
    const float update = fused(gates.feedback, dot(k), gates.weight * value(t));
    if (rescales) multiply(gates.rescale);
    add(k, update);
    return update;
  }
};

DEV void stage_tile(const Stager& stager, Shared& shared, int first, int count) {
  const DeltaNet& net = stager.net;
  const int lane = stager.lane;
  NO_UNROLL for (int t = stager.first_run(); t < count; t += STAGING_WAVES / PARTS * RUN) {
    if (stager.part() != GATES) {
      stager.convolve(first + t, t);
      continue;
    }
    Floats4 z[RUN];
    UNROLL for (int r = 0; r < RUN; r++)
      z[r] = load4(net.z[step_row(stager.sequence, first + t + r)] + stager.head * DELTA_DIM + lane * 4);
    stager.stage_gates(first + t, t);
    UNROLL for (int r = 0; r < RUN; r++)
      shared.output_gates[t + r].lanes[lane] = output_gate(z[r], shared.gain.lanes[lane]);
  }
  const int ahead = first + STAGED_ROWS + stager.first_run() / RUN * 8;
  if (ahead < stager.sequence.rows) stager.prefetch_rows(ahead);
}

// Registers hold too few matrices to keep memory busy, so each workgroup asks for its successor's.
DEV void prefetch_later_matrix(const DeltaNet& net) {
  const u32 later = blockIdx.y * VALUE_HEADS + blockIdx.x + AHEAD;
  if ((int)(later / VALUE_HEADS) >= net.table.counts->sequences) return;
  prefetch(net.matrix(net.table.sequences[later / VALUE_HEADS].slot, later % VALUE_HEADS),
           DELTA_DIM * DELTA_DIM * sizeof(float));
}

// Grid: (value heads, sequences).
BOUNDED_KERNEL(BLOCK_THREADS, 2) delta_net(DeltaNet net, Operand operand) {
  __shared__ Shared shared;
  Staged& staged = shared.staged;
  const Sequence sequence = net.table.sequences[blockIdx.y];
  if ((int)blockIdx.y >= net.table.counts->sequences) return leave_idle();
  const int head = blockIdx.x;
  LogSpan span = net.span(sequence);
  if (net.is_long(sequence)) span.loaded = span.stored;
  const auto stager = [&] { return Stager::anew(net, sequence, staged, head); };
  State state = {empty_columns(threadIdx.x), staged};
  const auto store = [&] { state.store(net.matrix(unhoisted(sequence.slot), head)); };

  // No other op of a plan touches this state, so it can be brought up to date ahead of the inputs.
  state.load(net.matrix(sequence.slot, head));
  if (threadIdx.x / WAVE == GATES)
    shared.gain.lanes[threadIdx.x % WAVE] = load4(net.norm.weight + threadIdx.x % WAVE * 4);
  stager().stage_past(-span.loaded);
  if (AHEAD && threadIdx.x == BLOCK_THREADS / 2) prefetch_later_matrix(net);
  if (sequence.start + span.loaded == 0) state.clear();
  __syncthreads();
  NO_UNROLL for (int row = span.loaded; row < 0; row++) {
    state.replay(row - span.loaded);
    if (row + 1 == span.stored) store();
  }
  shared_barrier();
  await_inputs();

  NO_UNROLL for (int first = larger(span.loaded, 0); first < sequence.rows; first += STAGED_ROWS) {
    const int count = smaller(STAGED_ROWS, sequence.rows - first);
    stage_tile(stager(), shared, first, count);
    shared_barrier();
    NO_UNROLL for (int t = 0; t < count; t++) {
      const int row = first + t;
      const float update = state.take_in(t, (u32)(sequence.start + row + 1) % DECAY_RUN == 0);
      if (row + 1 == span.stored) store();
      if (row >= span.stored && row < span.end)
        net.record(sequence, row, head).update[state.column] = update;
      const float output = state.dot(state.vector(QUERY, t));
      wave_barrier();  // two lanes share a column, and both must have read its value
      staged.mixed[VALUE][t].at[state.column] = output;
    }
    const Stager writer = stager();
    shared_barrier();
    NO_UNROLL for (int t = writer.wave; t < count; t += STAGING_WAVES) {
      const int row = first + t, lane = writer.lane;
      store_output(net, operand, sequence.first_row + row, head * DELTA_DIM + lane * 4,
                   staged.mixed[VALUE][t].lanes[lane], staged.gates[t].scale, shared.output_gates[t].lanes[lane]);
      if (row < span.stored || row >= span.end) continue;
      Record& record = net.record(sequence, row, head);
      store4(record.k + lane * 4, staged.mixed[KEY][t].lanes[lane]);
      if (lane == 0) record.gates = staged.gates[t];
    }
    shared_barrier();
  }
}
