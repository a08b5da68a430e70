// Gated DeltaNet (delta.h) for a step of one row, where only latency counts. It is delta_net.hip with no
// loops or tiles: each of five waves does all that it can for one input ahead of time, and then waits for it.
// Macros: those of delta.h.
#define COLUMNS 4
#include "mixers/delta_inputs.h"
#include "mixers/state_columns.h"

constexpr int BLOCK_THREADS = DELTA_DIM * COLUMN_LANES / COLUMNS;
constexpr int OUTPUT = PARTS;  // the wave that gates and stores it
constexpr int RECORD_THREADS = sizeof(Record) / sizeof(Floats4);

struct Shared {
  Record logged[STORE_PERIOD + LOG_LENGTH / 2];
  float mixed[GATES][DELTA_DIM], output[DELTA_DIM];
  Gates gates;
};

// Grid: (value heads).
BOUNDED_KERNEL(BLOCK_THREADS, 2) delta_token(const DeltaNet net, const Operand operand) {
  __shared__ Shared shared;
  const Sequence sequence = net.table.sequences[0];
  // Only the count can be negative here. The others are named so that all are loaded at once.
  if (((net.table.counts->sequences - 1) | sequence.start | sequence.slot) < 0) return leave_idle();
  const int head = blockIdx.x, key_head = net.key_head(head);
  const int wave = wave_index(), four = threadIdx.x % WAVE * 4;
  const int channel = first_channel(net, smaller(wave, VALUE), wave < VALUE ? key_head : head) + four;
  const LogSpan span = net.span(sequence);
  StateColumns state = empty_columns(threadIdx.x);

  // No other op of a plan touches this state, so it can be brought up to date ahead of the inputs.
  // Every wave loads what any needs, so that all loads are in flight together.
  Floats4 taps[4], history[HISTORY];
  UNROLL for (int j = 0; j < 4; j++) taps[j] = load_taps(net, channel + j);
  UNROLL for (int i = 0; i < HISTORY; i++) history[i] = earlier_input(net, sequence, i - HISTORY, channel);
  const Floats4 gain = load4(net.norm.weight + four);
  const GateSource source = GateSource::load(net, sequence, head);
  state.load(net.matrix(sequence.slot, head));
  NO_UNROLL for (int row = span.loaded; row < 0; row++) {
    const Floats4* const record = (const Floats4*)&net.record(sequence, row, head);
    if (threadIdx.x < RECORD_THREADS)
      copy_async((Floats4*)&shared.logged[row - span.loaded] + threadIdx.x, record + threadIdx.x);
  }
  end_copy_group();
  Floats4 factors, sums = {};  // the last tap and the others' sum; or the norm's weights
  UNROLL for (int j = 0; j < 4; j++) {
    UNROLL for (int i = 0; i < HISTORY; i++) sums.at[j] = fused(taps[j].at[i], history[i].at[j], sums.at[j]);
    factors.at[j] = wave < GATES ? taps[j].at[HISTORY] : gain.at[j];
  }
  const float* const input = wave < GATES ? net.qkv[0] + channel : net.z[0] + head * DELTA_DIM + four;
  if (sequence.start + span.loaded == 0) state.clear();
  await_copies<0>();
  __syncthreads();
  NO_UNROLL for (int t = 0; t < -span.loaded; t++) {
    const Record& record = shared.logged[t];
    if (record.gates.rescale != 1) state.multiply(record.gates.rescale);
    state.add(KeyVector::load(record.k, state.member), record.update[state.column]);
    if (span.loaded + t + 1 == span.stored) state.store(net.matrix(sequence.slot, head));
  }
  const int place = (u32)sequence.start % DECAY_RUN;
  Record& record = net.record(sequence, 0, head);
  await_inputs();

  if (wave < GATES) {
    const Floats4 raw = load4(input);
    Floats4 mixed[1];
    UNROLL for (int j = 0; j < 4; j++) mixed[0].at[j] = silu(fused(factors.at[j], raw.at[j], sums.at[j]));
    if (wave != VALUE) set_lengths(wave, mixed);
    *(Floats4*)(shared.mixed[wave] + four) = mixed[0];
    factors = mixed[0], sums = raw;  // for the log and the ring, which can wait
  } else if (wave == GATES) {
    const float alpha = net.alpha[0][head], beta = net.beta[0][head];
    const float gathered = (place ? source.earlier_scale : 1.f) * source.decay(alpha);
    shared.gates = gates_of(sigmoid(beta), gathered, place);
  } else if (wave == OUTPUT) {
    factors = output_gate(load4(input), factors);
  }
  shared_barrier();

  const KeyVector k = KeyVector::load(shared.mixed[KEY], state.member);
  const Gates gates = shared.gates;
  const float update = fused(gates.feedback, state.dot(k), gates.weight * shared.mixed[VALUE][state.column]);
  if (place == DECAY_RUN - 1) state.multiply(gates.rescale);
  state.add(k, update);
  const float output = state.dot(KeyVector::load(shared.mixed[QUERY], state.member));
  if (state.member < COLUMNS) shared.output[state.column] = output;
  shared_barrier();

  if (wave == OUTPUT)
    store_output(net, operand, 0, head * DELTA_DIM + four, load4(shared.output + four), gates.scale, factors);
  if (wave == KEY) store4(record.k + four, factors);
  if (wave == GATES && !four) record.gates = gates;
  if (wave == VALUE || (wave < VALUE && head == net.value_head(key_head, 0)))
    store4(net.ring_row(sequence, 0) + channel, sums);
  if (state.member < COLUMNS) record.update[state.column] = update;
}
