// Quantised weights times the operand, for few tokens: each wave streams its weights into registers.
//
// The arithmetic, which the staged kernels share, for one row and token: the columns are cut into segments
// whose length depends on the matrix's width alone. Within a segment, the f16 matrix instruction adds
// 16 columns at a time to a float32 sum, in ascending order, from zero. Each segment's sum is multiplied
// by the row's restorer (widen.h), and they are added in ascending order.
//
// A workgroup has TOKENS tokens and a slab of 32 rows, or a gate and up pair of slabs, and a wave WAVE_ROWS
// of those rows. Waves also split the segments, which is what keeps memory busy.
// TYPES lists the weights' types. CODEBOOK_WORDS of their codebooks are copied to shared memory.
//
//            segment 0     segment 1
//          | tile | tile | tile | tile |   a tile is a band's BLOCK columns (layout.h)
//   slab   |  wave 0     |  wave 1     |
#include "finish.h"
#include "tile_nvidia.h"
#include "types/all.h"

constexpr int SLAB_WAVES = SLAB_ROWS / WAVE_ROWS;
constexpr int SLAB_SUMS = TOKENS * TOKEN_STRIDE;  // in shared memory
constexpr int SHIFT_LANES = WAVE / TOKENS;

// One wave's place in the launch. shapes.py adds up the shared memory.
struct Work {
  u32 lane, wave, split, row_wave, slab_stride;
  Slab slab;
  const u32* codebooks;
  float *norm_scales, *powers;  // [token]
  float* sums;                  // [slab][segment][token][row]

  DEV Work(const Product& product, const Tokens& tokens, u8* shared)
      : lane(threadIdx.x % WAVE),
        wave(wave_index()),
        split(wave / SLAB_WAVES >> product.targets.gated),
        row_wave(wave - (split * SLAB_WAVES << product.targets.gated)),
        slab_stride(product.segments * SLAB_SUMS),
        slab(product.targets, (blockIdx.y << product.targets.gated) + row_wave / SLAB_WAVES, SLAB_ROWS,
             tokens.shared),
        codebooks(CODEBOOK_WORDS ? (u32*)shared - CODEBOOK_START : product.codebooks),
        norm_scales((float*)shared + CODEBOOK_WORDS),
        powers(norm_scales + TOKENS),
        sums(powers + TOKENS) {}
};

// The last waves do the norms, since theirs is the short segment if there is one.
DEV RowShift find_factors(const Product& product, const Tokens& tokens, const Work& work) {
  const u32 lane = work.lane;
  const RowShift shifts = row_shift<SHIFT_LANES>(product.input, tokens.input_row(lane / SHIFT_LANES), lane);
  if (work.wave == 0 && lane % SHIFT_LANES == 0) work.powers[lane / SHIFT_LANES] = two_to(shifts.shift);

  const int waves = blockDim.x / WAVE, at_once = WAVE / NORM_LANES;
  for (int first = (waves - 1 - work.wave) * at_once; first < tokens.most; first += waves * at_once) {
    const int token = first + lane / NORM_LANES;
    const float scale = norm_scale(product.input, tokens.input_row(token), product.eps, lane);
    if (lane % NORM_LANES == 0) work.norm_scales[token] = scale;
  }
  return shifts;
}

template <class Type>
DEV void multiply(const Product& product, const PackedMatrix& matrix, const Tokens& tokens,
                  const Work& work) {
  const int first_row = work.slab.first_row + work.row_wave % SLAB_WAVES * WAVE_ROWS;
  // Rows past the matrix's end repeat its last band, and are never stored.
  const u32 band = band_index(matrix, tokens.expert, smaller(first_row, matrix.rows - 1));
  const bool has_next = first_row + BAND_ROWS < matrix.rows;
  const u32 next_band = has_next ? matrix.band_bytes : 0;
  int segment = work.split * product.split_segments, segment_end = (segment + 1) * product.segment_blocks;
  const int start = segment * product.segment_blocks;
  const int end = smaller(start + product.split_segments * product.segment_blocks, product.input.block_count);
  const auto tile = [&](u32 block) { return band_at(matrix, band) + block * TILE_BYTES<Type>; };

  WaveWeights<Type> weights;
  weights.load(tile(start), next_band, work.lane);
  const WaveRows rows(matrix.exponents + band * BAND_ROWS, has_next, work.lane);
  const int ahead = smaller(product.ahead, end - start - 1);
  if (ahead > 0 && work.lane == 0)
    UNROLL for (int i = 0; i < WAVE_ROWS / BAND_ROWS; i++)
      prefetch(tile(start + 1) + i * next_band, ahead * TILE_BYTES<Type>);
  await_inputs();

  WaveTokens feed(product.input, tokens, work.lane);
  feed.load(start);
  const RowShift shifts = find_factors(product, tokens, work);
  float* kept = work.sums + (work.row_wave / SLAB_WAVES * work.slab_stride + work.row_wave % SLAB_WAVES * WAVE_ROWS);
  WaveSums sums = {};
  NO_UNROLL for (int block = start; block < end; block++) {
    if (shifts.uneven) feed.level(block, shifts);
    sums.add_block(weights, rows, feed, product.input.columns - block * BLOCK, work.codebooks, work.lane);
    const bool last = block + 1 == end;
    if (!last) feed.load(block + 1), weights.load(tile(block + 1), next_band, work.lane);
    if (last || block + 1 == segment_end) {
      sums.move_to(kept + segment++ * SLAB_SUMS, rows, work.lane);
      segment_end += product.segment_blocks;
    }
  }
}

// The workgroup's waves share out the tokens.
DEV void finish(const Product& product, const Tokens& tokens, const Work& work) {
  const Finisher finisher(product, tokens, work.slab, work.lane);
  if (work.slab.first_row >= finisher.target().matrix.rows) return;
  const int count = tokens.live_count();
  // The bound is not `count`, so that no load has to wait for it.
  for (int first = work.wave * TOKENS_AT_ONCE; first < tokens.most; first += blockDim.x / TOKEN_LANES) {
    const int wanted = first + work.lane / TOKEN_LANES, token = smaller(wanted, tokens.most - 1);
    const int out_row = tokens.output_row(token);
    const Floats4 before = finisher.before(out_row);
    const float* sums = work.sums + (token * TOKEN_STRIDE + work.lane % TOKEN_LANES * 4);
    const Floats4 values = total_of(sums, SLAB_SUMS, product.segments);
    const Floats4 up = product.targets.gated ? total_of(sums + work.slab_stride, SLAB_SUMS, product.segments) : values;
    const float factor = work.norm_scales[token] * work.powers[token];
    finisher.store(out_row, values, up, factor, before, wanted < count, wanted < tokens.most);
  }
}

BOUNDED_KERNEL(MOST_THREADS, 1) product(const Product product) {
  extern __shared__ Words4 shared[];
  // A step's first tokens are always live, so their workgroups can fetch weights before they wait.
  const bool may_be_idle = (GROUPED && !HEAD_GROUPS) || blockIdx.x > 0;
  if (may_be_idle) await_inputs();
  const Tokens tokens(product.batch, blockIdx.z, blockIdx.x * TOKENS, TOKENS);
  if (may_be_idle && tokens.live_count() <= 0) return;

  const Work work(product, tokens, (u8*)shared);
  const ProductTarget& target = product.targets.at[work.slab.target];
  if (GROUPED && !target.matrix.rows) return;  // another launch has this kind of expert
  if (product.output.gain && threadIdx.x == 0 && work.slab.first_row < product.output.columns)
    prefetch(product.output.gain + work.slab.first_row, SLAB_ROWS * sizeof(float));
  if (CODEBOOK_WORDS) {
    const Words4* codebooks = (const Words4*)(product.codebooks + CODEBOOK_START);
    for (int i = threadIdx.x; i < CODEBOOK_WORDS / 4; i += blockDim.x) shared[i] = codebooks[i];
    __syncthreads();
  }
  with_type<TYPES>(target.type, [&](auto type) INLINED {
    multiply<decltype(type)>(product, target.matrix, tokens, work);
  });
  __syncthreads();
  finish(product, tokens, Work(product, tokens, (u8*)shared));  // made again, to spare the loop's registers
}
