// A causal convolution of each channel. A task is some channels of one sequence, with their part of its ring.
#include "op.h"

#define RING_CHANNELS 256

INLINE Floats gated_input(const RingConvolve *op, long row, long channel) {
  const Floats x = load((float *)row_at(op->x, row) + channel);
  return op->in_gate.start ? x * load((float *)row_at(op->in_gate, row) + channel) : x;
}

static void ring_convolve_task(const void *context, long index, int thread) {
  const RingConvolve *op = context;
  const long width = op->x.width, runs = divide_up(width, RING_CHANNELS);
  const long first = index % runs * RING_CHANNELS, end = min_of(first + RING_CHANNELS, width);
  const Sequence *sequence = &op->table.sequences[index / runs];
  float *ring = row_at(op->ring, sequence->slot);
  for (long token = 0; token < sequence->rows; token++) {
    const long row = sequence->first_row + token;
    for (long channel = first; channel < end; channel += LANES) {
      Floats sum = splat(0);
      for (long tap = 0, back = op->history; tap < op->taps; tap++, back -= op->dilation) {
        const long position = sequence->start + token - back;
        const Floats u = back <= token   ? gated_input(op, row - back, channel)
                         : position >= 0 ? load(ring + position % op->ring_length * width + channel)
                                         : splat(0);
        sum = fused(load(op->weights + tap * width + channel), u, sum);
      }
      if (op->activated) sum = silu(sum);
      if (op->out_gate.start) sum *= load((float *)row_at(op->out_gate, row) + channel);
      float *out = (float *)row_at(op->out, row) + channel;
      store(out, op->accumulate ? load(out) + sum : sum);
    }
  }
  for (long token = max_of(0, sequence->rows - sequence->drafts - op->history); token < sequence->rows; token++) {
    float *entry = ring + (sequence->start + token) % op->ring_length * width;
    for (long channel = first; channel < end; channel += LANES)
      store(entry + channel, gated_input(op, sequence->first_row + token, channel));
  }
}

void op_ring_convolve(ThreadPool *pool, const RingConvolve *op) {
  const long runs = divide_up(op->x.width, RING_CHANNELS);
  parallel(pool, op->table.counts->sequences * runs, ring_convolve_task, op);
}
