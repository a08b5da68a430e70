// What Mamba does to each row before and after the recurrence, four values a thread.
// Macros: BLOCK_THREADS.
#include "mamba/mamba.h"
#include "matmul/operand.h"

constexpr int HISTORY = CONV_TAPS - 1;

// Grid: (channels / 4 / BLOCK_THREADS, rows).
KERNEL(BLOCK_THREADS) mamba_prepare(const MambaLayer layer) {
  const int row = blockIdx.y, width = layer.vbc.width;
  const Sequence sequence = layer.sequence_with(row);
  if (!sequence.rows) return leave_idle();
  const int token = row - sequence.first_row, column = (blockIdx.x * BLOCK_THREADS + threadIdx.x) * 4;
  const int channel = smaller(column, width - 4), head = smaller(channel / MAMBA_HEAD_DIM, layer.heads - 1);

  // Only an earlier step wrote the ring, so it too can be read ahead of the inputs.
  Floats4 sum = load4(layer.conv_bias + channel), taps[CONV_TAPS], window[CONV_TAPS] = {};
  UNROLL for (int tap = 0; tap < CONV_TAPS; tap++) taps[tap] = load4(layer.conv + tap * width + channel);
  UNROLL for (int tap = 0; tap < HISTORY; tap++) {
    const int earlier = token + tap - HISTORY;
    if (earlier < 0 && sequence.start + earlier >= 0)
      window[tap] = load4(layer.ring_row(sequence, earlier) + channel);
  }
  const float decay_rate = layer.decay_rate[head], time_bias = layer.time_bias[head];
  await_inputs();

  const float dt = layer.dt[row][head];
  UNROLL for (int tap = 0; tap < CONV_TAPS; tap++)
    if (token + tap >= HISTORY) window[tap] = load4(layer.vbc[row + tap - HISTORY] + channel);
  UNROLL for (int i = 0; i < 4; i++) {
    UNROLL for (int tap = 0; tap < CONV_TAPS; tap++)
      sum.at[i] = fused(taps[tap].at[i], window[tap].at[i], sum.at[i]);
    sum.at[i] = silu(sum.at[i]);
  }
  if (column < width) store4(layer.prepared[row] + layer.channel_place(column), sum);
  if (column != head * MAMBA_HEAD_DIM) return;
  const float time = softplus(dt + time_bias);
  store4(layer.prepared[row] + head * MAMBA_STEP_FLOATS, {{time, exponential(decay_rate * time)}});
}

// The workgroups of a row share this out.
DEV void copy_row(float* to, const float* from, int width) {
  const int first = (blockIdx.x * BLOCK_THREADS + threadIdx.x) * 4, stride = gridDim.x * BLOCK_THREADS * 4;
  NO_UNROLL for (int i = first; i < width; i += stride) store4(to + i, load4(from + i));
}

// Grid: (groups, rows). A workgroup is at least as wide as a group.
KERNEL(BLOCK_THREADS) mamba_finish(const MambaLayer layer, const Operand operand) {
  const int row = blockIdx.y, width = layer.group_heads * MAMBA_HEAD_DIM;
  const Sequence sequence = layer.sequence_with(row);
  if (!sequence.rows) return leave_idle();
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

  const int token = row - sequence.first_row, certain = sequence.rows - sequence.drafts;
  if (token < certain - HISTORY || token >= kept_rows(layer.state, sequence)) return;
  copy_row(layer.ring_row(sequence, token), layer.vbc[row], layer.vbc.width);
  if (token >= certain) copy_row(layer.record(sequence, token), layer.prepared[row], layer.record_width);
}
