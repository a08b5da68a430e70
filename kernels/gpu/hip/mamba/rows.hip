// What Mamba does to each row before and after the recurrence, four values a thread.
// Macros: those of mamba.h, and BLOCK_THREADS.
#include "mamba/mamba.h"
#include "matmul/operand.h"

// Grid: (channels / 4 / BLOCK_THREADS, rows).
KERNEL(BLOCK_THREADS) mamba_prepare(const MambaLayer layer) {
  const int row = blockIdx.y, width = layer.vbc.width;
  const Sequence sequence = layer.sequence_with(row);
  if (!layer.is_long(sequence)) return leave_idle();
  const int token = row - sequence.first_row, column = (blockIdx.x * BLOCK_THREADS + threadIdx.x) * 4;
  const int channel = smaller(column, width - 4), head = smaller(channel / MAMBA_HEAD_DIM, layer.heads - 1);

  const Convolution convolution = Convolution::load(layer, channel);
  Floats4 window[CONV_TAPS] = {};
  UNROLL for (int tap = 0; tap < HISTORY; tap++)
    if (token + tap < HISTORY) window[tap] = layer.earlier_input(sequence, token + tap - HISTORY, channel);
  const float decay_rate = layer.decay_rate[head], time_bias = layer.time_bias[head];
  await_inputs();

  const float dt = layer.dt[row][head];
  UNROLL for (int tap = 0; tap < CONV_TAPS; tap++)
    if (token + tap >= HISTORY) window[tap] = load4(layer.vbc[row + tap - HISTORY] + channel);
  if (column < width) store4(layer.prepared[row] + layer.channel_place(column), convolution(window));
  if (column == head * MAMBA_HEAD_DIM)
    store4(layer.prepared[row] + head * MAMBA_STEP_FLOATS, time_step(dt, time_bias, decay_rate));
}

// The workgroups of a row share this out. Two rounds are most often all, so they are loaded together.
DEV void copy_row(float* to, const float* from, int width) {
  const int first = (blockIdx.x * BLOCK_THREADS + threadIdx.x) * 4, stride = gridDim.x * BLOCK_THREADS * 4;
  NO_UNROLL for (int i = first; i < width; i += 2 * stride) {
    const int other = i + stride < width ? i + stride : i;
    const Floats4 one = load4(from + i), two = load4(from + other);
    store4(to + i, one);
    store4(to + other, two);
  }
}

DEV void normalize_group(const MambaLayer& layer, const Operand& operand, int row) {
  const int width = layer.group_heads * MAMBA_HEAD_DIM;
  const bool wanted = (int)threadIdx.x * 4 < width;
  const int column = blockIdx.x * width + (wanted ? threadIdx.x * 4 : 0);
  const Floats4 gain = load4(layer.norm.weight + column);
  await_inputs();

  Floats4 y = load4(layer.out[row] + column);
  const Floats4 z = load4(layer.z[row] + column);
  float squares = 0;
  UNROLL for (int i = 0; i < 4; i++) {
    y.at[i] *= silu(z.at[i]);
    squares = fused(y.at[i], y.at[i], squares);
  }
  const float scale = rms_scale(group_sum<BLOCK_THREADS>(wanted ? squares : 0.f), width, layer.norm.eps);
  UNROLL for (int i = 0; i < 4; i++) y.at[i] = y.at[i] * scale * gain.at[i];
  if (wanted) store4(layer.out[row] + column, y);
  if (operand.blocks) store_operand(operand, row, column, y, wanted);
}

// Grid: (groups, rows, 1 or 3). A workgroup is at least as wide as a group. In small steps, the norm, the
// ring and the log each have workgroups of their own, so that their waits for memory overlap.
KERNEL(BLOCK_THREADS) mamba_finish(const MambaLayer layer, const Operand operand) {
  const int row = blockIdx.y;
  const Sequence sequence = layer.sequence_with(row);
  if (!sequence.rows) return leave_idle();
  const auto has_job = [](u32 job) { return gridDim.z == 1 || blockIdx.z == job; };
  if (has_job(0)) normalize_group(layer, operand, row);
  else await_inputs();

  const int token = row - sequence.first_row;
  const LogSpan span = layer.span(sequence);
  if (token >= span.end) return;
  if (has_job(1) && token >= sequence.rows - sequence.drafts - HISTORY)
    copy_row(layer.ring_row(sequence, token), layer.vbc[row], layer.vbc.width);
  if (has_job(2) && token >= span.stored)
    copy_row(layer.record(sequence, token), layer.prepared[row], layer.record_width);
}
