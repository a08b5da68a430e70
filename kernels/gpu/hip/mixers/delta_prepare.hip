// Long sequences' queries, keys and gates, which many of the scan's workgroups will share.
// Macros: those of delta.h, BLOCK_THREADS, and RUN, the step's rows that a wave takes.
#include "mixers/delta_inputs.h"

static_assert(RUN * DECAY_RUN == WAVE, "a wave finds a head's gates at once");

// `task` names a key head and a part. `first` counts from the sequence's first row, and may precede it.
DEV void prepare(const DeltaNet& net, const Sequence& sequence, int first, int task) {
  const int lane = threadIdx.x % WAVE, key = task / 2, part = task % 2;
  const int channel = first_channel(net, part, key) + lane * 4;
  const int count = smaller(first + RUN, sequence.rows) - larger(first, 0);
  first = larger(first, 0);
  Window<RUN> window;
  window.load(net, sequence, first, channel);
  Floats4 mixed[RUN];
  UNROLL for (int j = 0; j < 4; j++) window.convolve(j, load_taps(net, channel + j), mixed);
  set_lengths(part, mixed);
  UNROLL for (int r = 0; r < RUN; r++) {
    QueryAndKey& both = net.query_and_key(sequence.first_row + first + r, key);
    if (r < count) store4((part == QUERY ? both.q : both.k) + lane * 4, mixed[r]);
  }
  NO_UNROLL for (int head = task; head < net.value_heads; head += 2 * net.key_heads) {
    const int r = lane / DECAY_RUN;
    const Gates gates = GateSource::load(net, sequence, head).gates(net, sequence, head, first + r, lane);
    if (r < count && lane % DECAY_RUN == 0) net.gates(sequence.first_row + first + r, head) = gates;
  }
}

// Grid: (2 * key heads / waves, rows / RUN).
KERNEL(BLOCK_THREADS) delta_prepare(const DeltaNet net) {
  const int first = blockIdx.y * RUN, last = smaller(first + RUN, net.table.counts->rows) - 1;
  const int task = blockIdx.x * (BLOCK_THREADS / WAVE) + wave_index();
  if (first > last) return leave_idle();
  const int first_sequence = net.table.rows[first].sequence, last_sequence = net.table.rows[last].sequence;
  await_inputs();
  if (task >= 2 * net.key_heads) return;
  NO_UNROLL for (int index = first_sequence; index <= last_sequence; index++) {
    const Sequence sequence = net.table.sequences[index];
    if (net.is_long(sequence)) prepare(net, sequence, first - sequence.first_row, task);
  }
}
