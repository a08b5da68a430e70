// DeltaNet's recurrence (delta.h) for long sequences, whose heads alone are too few to fill a large GPU.
//
// A workgroup takes a strip of STRIP columns from each of HEADS heads that share their queries and keys, so
// that a lane reads a key once for all its columns. Its waves have three jobs, and meet once for each tile of rows:
//
//   one wave             copies the next tile's queries and keys
//   one for each head    convolves the next tile's values, and sums and stores the last tile's outputs
//   the first four       recur through this tile, and do nothing else
//
// A row's update waits for three exchanges between lanes. The row before's output fills that wait, so a
// tile's queries and outputs are one row behind its keys. Tiles start with a run of decays, and are
// filled out at both ends with rows that change nothing.
// Macros: those of delta.h, HEADS, STRIP, TILE_ROWS, UNROLLED_RUNS, and SHARED_BYTES.
#define COLUMNS 1
#include "mixers/delta_inputs.h"
#include "mixers/state_columns.h"

constexpr int RECURRING_WAVES = STRIP * COLUMN_LANES / WAVE;
constexpr int RUNS = TILE_ROWS / DECAY_RUN;
constexpr int ROW_LANES = STRIP / 4, LANE_ROWS = TILE_ROWS * ROW_LANES / WAVE;  // in a head's wave
static_assert(DECAY_RUN == 4, "a run's values are read at once");

// The padding parts the banks.
struct PartialOutputs { float members[COLUMN_LANES][STRIP + 4], padding[STRIP]; };

// A Floats4 here holds a run of rows.
struct Tile {
  QueryAndKey rows[TILE_ROWS];
  PartialOutputs partial[HEADS][TILE_ROWS];
  Floats4 weighted[HEADS][STRIP][RUNS + 1];  // weight * v
  Floats4 feedback[HEADS][RUNS];
  Floats4 rescale[RUNS];  // by head
};
static_assert(2 * sizeof(Tile) == SHARED_BYTES, "delta_net.py asks for this much");

// One sequence's rows for this workgroup.
struct Task {
  const DeltaNet& net;
  const Sequence& sequence;
  const LogSpan span;
  const int key, first_nth, first_column;

  DEV int head(int nth) const { return net.value_head(key, first_nth + nth); }
  DEV bool has(int row) const { return (u32)row < (u32)span.stored; }
};

// `first` is the tile's first row.
DEV void copy_queries_and_keys(const Task& task, Tile& tile, int first, int lane) {
  const QueryAndKey* const rows = &task.net.query_and_key(task.sequence.first_row + first, task.key);
  const auto copy_q = [&](int t) { copy_async(tile.rows[t].q + lane * 4, rows[t - 1].q + lane * 4); };
  const auto copy_k = [&](int t) { copy_async(tile.rows[t].k + lane * 4, rows[t].k + lane * 4); };
  if (first > 0 && task.has(first + TILE_ROWS - 1)) {
    UNROLL for (int t = 0; t < TILE_ROWS; t++) copy_q(t), copy_k(t);
  } else {
    NO_UNROLL for (int t = 0; t < TILE_ROWS; t++) {
      if (task.has(first + t - 1)) copy_q(t);
      if (task.has(first + t)) copy_k(t);
      else *(Floats4*)(tile.rows[t].k + lane * 4) = {};
    }
  }
  end_copy_group();
  await_copies<0>();
}

// A lane takes four columns of LANE_ROWS consecutive rows.
DEV void stage_values(const Task& task, Tile& tile, int first, int nth, u32 lane) {
  const DeltaNet& net = task.net;
  const Sequence& sequence = task.sequence;
  const int head = task.head(nth), column = lane % ROW_LANES * 4, own = lane / ROW_LANES * LANE_ROWS;
  const int channel = first_channel(net, VALUE, head) + task.first_column + column;
  Floats4 taps[4], v[LANE_ROWS];
  UNROLL for (int j = 0; j < 4; j++) taps[j] = load_taps(net, channel + j);
  Gates gates[LANE_ROWS];
  UNROLL for (int r = 0; r < LANE_ROWS; r++) gates[r] = net.gates(step_row(sequence, first + own + r), head);
  Window<LANE_ROWS> window;
  window.load<true>(net, sequence, first + own, channel);
  prefetch(net.qkv[step_row(sequence, first + TILE_ROWS + own + lane / 2 % LANE_ROWS)] + channel);
  UNROLL for (int j = 0; j < 4; j++) window.convolve(j, taps[j], v);
  UNROLL for (int r = 0; r < LANE_ROWS; r++) {
    const int run = (u32)(own + r) / DECAY_RUN, place = (u32)(own + r) % DECAY_RUN;
    // With a key of 0, a filler's gates make an update of -0, which leaves even the sign of a zero alone.
    const bool real = task.has(first + own + r);
    UNROLL for (int j = 0; j < 4; j++)
      tile.weighted[nth][column + j][run].at[place] = real ? gates[r].weight * v[r].at[j] : -0.f;
    if (column) continue;
    tile.feedback[nth][run].at[place] = real ? gates[r].feedback : -1.f;
    if (place == DECAY_RUN - 1) tile.rescale[run].at[nth] = real ? gates[r].rescale : 1.f;
  }
}

DEV void store_outputs(const Task& task, const Tile& tile, int first, int nth, u32 lane) {
  const int column = lane % ROW_LANES * 4;
  UNROLL for (int round = 0; round < LANE_ROWS; round++) {
    const int t = (round * WAVE + lane) / ROW_LANES, row = first + t - 1;
    Floats4 parts[COLUMN_LANES], output;
    UNROLL for (int m = 0; m < COLUMN_LANES; m++) parts[m] = load4(tile.partial[nth][t].members[m] + column);
    UNROLL for (int j = 0; j < 4; j++) {
      const auto four = [&](int m) {  // in the order of sum_members
        return (parts[m].at[j] + parts[m + 1].at[j]) + (parts[m + 2].at[j] + parts[m + 3].at[j]);
      };
      output.at[j] = four(0) + four(4);
    }
    float* const out = task.net.out[task.sequence.first_row + row] + task.head(nth) * DELTA_DIM;
    if (task.has(row)) store4(out + task.first_column + column, output);
  }
}

// Three of these give every member each column's total.
template <int MASK> DEV void add_partners(float (&parts)[HEADS]) {
  UNROLL for (int h = 0; h < HEADS; h++) parts[h] += from_member<MASK>(parts[h]);
}

// A lane's part of one column of each head.
struct Columns {
  const int member, column;  // in the strip
  KeyVector heads[HEADS];

  struct Row { KeyVector q, k; };
  DEV Row load_row(const QueryAndKey& row) const {
    return {KeyVector::load(row.q, member), KeyVector::load(row.k, member)};
  }

  DEV float* stored(const Task& task, int h) const {
    return stored_column(task.net.matrix(task.sequence.slot, task.head(h)), task.first_column + column, member);
  }
  DEV void store(const Task& task) const {
    UNROLL for (int h = 0; h < HEADS; h++) heads[h].store(stored(task, h), member);
  }
  DEV void resume(const Task& task) {
    const Sequence& sequence = task.sequence;
    if (sequence.start + task.span.loaded) {
      UNROLL for (int h = 0; h < HEADS; h++) heads[h] = KeyVector::load(stored(task, h), member);
    }
    NO_UNROLL for (int row = task.span.loaded; row < 0; row++) {
      UNROLL for (int h = 0; h < HEADS; h++) {
        const Record& record = task.net.record(sequence, row, task.head(h));
        heads[h].multiply(record.gates.rescale);
        heads[h].add(KeyVector::load(record.k, member), record.update[task.first_column + column]);
      }
    }
  }

  // `row` comes as the run's first, and leaves as the next run's. The compiler would put off the outputs,
  // and leave the waits empty, so each update seems to need them, through a `zero` that it cannot see.
  DEV void recur_run(Tile& tile, u32 run, Row& row, u32 zero) {
    Floats4 feedback[HEADS], weighted[HEADS];
    UNROLL for (int h = 0; h < HEADS; h++) {
      feedback[h] = tile.feedback[h][run];
      weighted[h] = tile.weighted[h][column][run];
    }
    const Floats4 rescale = tile.rescale[run];
    UNROLL for (int i = 0; i < DECAY_RUN; i++) {
      const u32 t = run * DECAY_RUN + i;
      float sums[HEADS], outputs[HEADS];
      UNROLL for (int h = 0; h < HEADS; h++) sums[h] = heads[h].dot(row.k);
      add_partners<1>(sums);
      UNROLL for (int h = 0; h < HEADS; h++) outputs[h] = heads[h].dot(row.q);
      const Row next = load_row(tile.rows[i + 1 < DECAY_RUN ? t + 1 : (t + 1) % TILE_ROWS]);
      add_partners<2>(sums);
      wave_barrier();  // keeps those loads a row ahead of their use
      UNROLL for (int h = 0; h < HEADS; h++) tile.partial[h][t].members[member][column] = outputs[h];
      add_partners<4>(sums);
      UNROLL for (int h = 0; h < HEADS; h++) {
        const float target = as_float(as_bits(weighted[h].at[i]) | (as_bits(outputs[h]) & zero));
        if (i == DECAY_RUN - 1) heads[h].multiply(rescale.at[h]);
        heads[h].add(row.k, fused(feedback[h].at[i], sums[h], target));
      }
      row = next;
    }
  }

  // A whole tile, unrolled, outgrows the instruction cache and takes twice as long.
  DEV void recur(Tile& tile, u32 zero) {
    Row row = load_row(tile.rows[0]);
    NO_UNROLL for (u32 run = 0; run < RUNS; run += UNROLLED_RUNS) {
      UNROLL for (int i = 0; i < UNROLLED_RUNS; i++) recur_run(tile, run + i, row, zero);
    }
  }
};

DEV void scan(const Task& task, Tile* tiles, int wave) {
  const bool recurs = wave < RECURRING_WAVES;
  const int nth = wave - RECURRING_WAVES, lane = threadIdx.x % WAVE;
  const int origin = -(task.sequence.start % DECAY_RUN), count = (task.span.stored - origin) / TILE_ROWS + 1;
  Columns columns = {member_of(threadIdx.x), group_of(threadIdx.x)};
  if (recurs) columns.resume(task);
  NO_UNROLL for (int i = -1; i <= count; i++) {
    const int first = origin + i * TILE_ROWS;
    Tile& other = tiles[~i & 1];
    if (recurs) {
      if (i >= 0 && i < count) columns.recur(tiles[i & 1], task.net.long_rows >> 31);
    } else if (nth < HEADS) {
      if (i + 1 < count) stage_values(task, other, first + TILE_ROWS, nth, lane);
      if (i > 0) store_outputs(task, other, first - TILE_ROWS, nth, lane);
    } else if (i + 1 < count) {
      copy_queries_and_keys(task, other, first + TILE_ROWS, lane);
    }
    shared_barrier();
  }
  if (recurs) columns.store(task);
}

// Grid: (DELTA_DIM / STRIP, a key head's value heads / HEADS, key heads).
BOUNDED_KERNEL((RECURRING_WAVES + HEADS + 1) * WAVE, 1) delta_scan(const DeltaNet net) {
  extern __shared__ Words4 memory[];
  const int wave = wave_index(), sequences = net.table.counts->sequences;
  const int key = blockIdx.z, first_nth = blockIdx.y * HEADS, first_column = blockIdx.x * STRIP;
  await_inputs();
  NO_UNROLL for (int index = 0; index < sequences; index++) {
    const Sequence sequence = net.table.sequences[index];
    if (net.is_long(sequence))
      scan({net, sequence, net.span(sequence), key, first_nth, first_column}, (Tile*)memory, wave);
  }
}
