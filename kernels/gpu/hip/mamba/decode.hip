// mamba_prepare and mamba_scan in one kernel, for sequences with few rows, which cost less than a launch.
// Each workgroup prepares what its strip needs, a row at a time. The threads lie along a StripRow:
//
//   | a wave for B | a wave for C | a few for v | one for the time step |
// Macros: those of strip.h.
#include "mamba/strip.h"

constexpr int STEP_THREAD = (2 * MAMBA_STATE_DIM + STRIP_COLUMNS) / 4;
static_assert(STEP_THREAD < BLOCK_THREADS, "each thread prepares four values");

// Grid: (heads * STRIPS, sequences).
KERNEL(BLOCK_THREADS) mamba_decode(const MambaLayer layer) {
  __shared__ StripRow rows[2];
  const Sequence sequence = layer.table.sequences[blockIdx.y];
  if ((int)blockIdx.y >= layer.table.counts->sequences || layer.is_long(sequence)) return leave_idle();
  Strip strip = Strip::of(layer, sequence);
  const StripPlaces& places = strip.places;
  const int thread = threadIdx.x, head = strip.head, four = thread % WAVE * 4;
  const int place = thread < WAVE ? places.b + four
                    : thread < 2 * WAVE ? places.c + four
                                        : places.v + four % STRIP_COLUMNS;
  const int channel = place - layer.channel_place(0);
  // What goes into a record: a group's first strip gives B, and a head's first its time step.
  const bool records = thread < WAVE           ? blockIdx.x % (layer.group_heads * STRIPS) == 0
                       : thread == STEP_THREAD ? blockIdx.x % STRIPS == 0
                                               : thread >= 2 * WAVE;

  const Convolution convolution = Convolution::load(layer, channel);
  Floats4 window[CONV_TAPS];
  UNROLL for (int tap = 0; tap < HISTORY; tap++) window[tap] = layer.earlier_input(sequence, tap - HISTORY, channel);
  const float decay_rate = layer.decay_rate[head], time_bias = layer.time_bias[head];
  strip.resume();
  await_inputs();

  Floats4 input = load4(layer.vbc[sequence.first_row] + channel);
  float dt = layer.dt[sequence.first_row][head];
  NO_UNROLL for (int token = 0; token < sequence.rows; token++) {
    const int row = sequence.first_row + token;
    window[HISTORY] = input;
    const Floats4 step = time_step(dt, time_bias, decay_rate);
    if (token + 1 < sequence.rows) input = load4(layer.vbc[row + 1] + channel), dt = layer.dt[row + 1][head];
    Floats4 prepared = convolution(window);
    UNROLL for (int i = 0; i < 4; i++) prepared.at[i] = thread == STEP_THREAD ? step.at[i] : prepared.at[i];
    if (thread <= STEP_THREAD) {
      ((Floats4*)&rows[token % 2])[thread] = prepared;
      if (records) store4(layer.prepared[row] + (thread == STEP_THREAD ? places.step : place), prepared);
    }
    UNROLL for (int tap = 0; tap < HISTORY; tap++) window[tap] = window[tap + 1];
    shared_barrier();
    strip.recur<1>(&rows[token % 2], token);
    strip.store_if_due(token);
  }
}
