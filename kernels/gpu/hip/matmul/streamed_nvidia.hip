// Quantised weights times the operand on NVIDIA, for few tokens: each wave streams its weights into registers.
//
// The arithmetic, which staged_nvidia.hip shares, for one row and token: the columns are cut into segments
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
#include "copied_codebooks.h"
#include "finish.h"
#include "lookahead_nvidia.h"

constexpr int SLAB_WAVES = SLAB_ROWS / WAVE_ROWS;
constexpr int SLAB_SUMS = TOKENS * TOKEN_STRIDE;  // in shared memory

// What finishing needs from memory. The lanes that will read it fetch it at the start, so that they need not wait.
struct Fetched {
  Floats4 before[TOKENS * TOKEN_LANES], gains[TOKENS * TOKEN_LANES];
  float powers[TOKENS];
};

// One wave's place in the launch. streamed_nvidia.py adds up the shared memory.
struct Work {
  u32 lane, wave, split, row_wave, slab_stride;
  Slab slab;
  Fetched* fetched;
  float* sums;       // [slab][segment][token][row]
  Floats4* squares;  // [token][run]
  u8* slot;

  DEV Work(const Product& product, const Tokens& tokens, u8* shared)
      : lane(threadIdx.x % WAVE),
        wave(wave_index()),
        split(wave / SLAB_WAVES >> product.targets.gated),
        row_wave(wave - (split * SLAB_WAVES << product.targets.gated)),
        slab_stride(product.segments * SLAB_SUMS),
        slab(product.targets, (blockIdx.y << product.targets.gated) + row_wave / SLAB_WAVES, SLAB_ROWS,
             tokens.shared),
        fetched((Fetched*)(shared + 4 * CODEBOOK_WORDS)),
        sums((float*)(fetched + 1)),
        squares((Floats4*)(sums + (slab_stride << product.targets.gated))),
        slot((u8*)(squares + TOKENS * square_runs(product.input)) + wave * SLOT_BYTES) {}
};

// Calls visit(a place among the tokens' lanes, its token). The last waves share them out, since theirs is the
// short segment if there is one. Past the last token, lanes repeat it.
template <class Visit> DEV void each_finishing_place(const Tokens& tokens, const Work& work, Visit visit) {
  NO_UNROLL for (int first = blockDim.x - (work.wave + 1) * WAVE; first < tokens.most * TOKEN_LANES;
                 first += blockDim.x)
    visit(first + work.lane, smaller((int)((first + work.lane) / TOKEN_LANES), tokens.most - 1));
}

DEV void fetch_for_finishing(const Product& product, const Tokens& tokens, const Work& work) {
  static_assert(NORM_LANES == TOKEN_LANES, "a wave reads only what it has fetched");
  const Finisher finisher(product, tokens, work.slab, work.lane);
  const bool inside = finisher.row < finisher.target().matrix.rows;
  each_finishing_place(tokens, work, [&](int place, int token) INLINED {
    const int runs = product.input.gain && place / TOKEN_LANES == token ? square_runs(product.input) : 0;
    const Floats4* squares = squares_of(product.input, tokens.input_row(token));
    NO_UNROLL for (int run = place % NORM_LANES; run < runs; run += NORM_LANES)
      copy_popular(work.squares + (token * runs + run), squares + run);
    if (inside && product.targets.accumulate)
      copy_popular(work.fetched->before + place, finisher.out(tokens.output_row(token)));
    if (inside && finisher.needs_gain()) copy_popular(work.fetched->gains + place, product.output.gain + finisher.row);
  });
  end_copy_group();
}

template <class Type>
DEV void multiply(const Product& product, const Prefetches& prefetches, const PackedMatrix& matrix,
                  const Tokens& tokens, const Work& work, const u32* codebooks, int& live_count) {
  const u32 lane = work.lane;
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
  weights.load(tile(start), next_band, lane, Streamed());
  const WaveRows rows(matrix.exponents + band * BAND_ROWS, has_next, lane);
  Lookahead<Type> lookahead(work.slot, next_band, lane);
  if constexpr (WITH_SLOT)
    if (start + 1 < end) lookahead.fill_slot(tile(start + 1));
  lookahead.cache(tile(start + 1 + WITH_SLOT), smaller(prefetches.early, end - start - 1) - WITH_SLOT);
  await_inputs();

  WaveTokens feed(product.input, tokens, lane);
  feed.load(start);
  fetch_for_finishing(product, tokens, work);
  live_count = tokens.live_count();
  const RowShift shifts = row_shift<FEED_LANES>(product.input, tokens.input_row(lane / FEED_LANES), lane);
  if (work.wave == 0 && lane % FEED_LANES == 0) work.fetched->powers[lane / FEED_LANES] = two_to(shifts.shift);

  float* kept = work.sums + (work.row_wave / SLAB_WAVES * work.slab_stride + work.row_wave % SLAB_WAVES * WAVE_ROWS);
  WaveSums sums = {};
  NO_UNROLL for (int block = start; block < end; block++) {
    if (prefetches.ahead && block + prefetches.ahead < end) lookahead.cache(tile(block + prefetches.ahead), 1);
    if (shifts.uneven) feed.level(block, shifts);
    sums.add_block(weights, rows, feed, product.input.columns - block * BLOCK, codebooks, lane);
    const bool last = block + 1 == end;
    if (!last) {
      feed.load(block + 1);
      if constexpr (WITH_SLOT) {
        lookahead.take(weights, block - start);
        if (block + 2 < end) lookahead.fill_slot(tile(block + 2));
      } else weights.load(tile(block + 1), next_band, lane, Streamed());
    }
    if (last || block + 1 == segment_end) {
      sums.move_to(kept + segment++ * SLAB_SUMS, rows, lane);
      segment_end += product.segment_blocks;
    }
  }
}

DEV void finish(const Product& product, const Tokens& tokens, const Work& work, int live_count) {
  const Finisher finisher(product, tokens, work.slab, work.lane);
  await_copies<0>();
  wave_barrier();
  if (work.slab.first_row >= finisher.target().matrix.rows) return;
  each_finishing_place(tokens, work, [&](int place, int token) INLINED {
    const int wanted = place / TOKEN_LANES, segments = product.segments;
    const float* sums = work.sums + (token * TOKEN_STRIDE + place % TOKEN_LANES * 4);
    const Floats4 values = total_of(sums, SLAB_SUMS, segments);
    const Floats4 up = product.targets.gated ? total_of(sums + work.slab_stride, SLAB_SUMS, segments) : values;
    const Floats4* squares = work.squares + token * square_runs(product.input);
    const float factor = norm_scale(product.input, squares, product.eps, work.lane) * work.fetched->powers[token];
    Summed summed[] = {{tokens.output_row(token), values, up, factor, work.fetched->before[place],
                        wanted < live_count, wanted < tokens.most}};
    finisher.store(summed, work.fetched->gains[place]);
  });
}

// Memory would idle from here until the next launch has found its experts. An expert's workgroups share its bands out.
DEV void fetch_following(const PackedMatrix& matrix, const Tokens& tokens) {
  const u32 bands = band_index(matrix, 1, 0), each = (bands + gridDim.y - 1) / gridDim.y, first = blockIdx.y * each;
  if (threadIdx.x || tokens.shared || first >= bands) return;
  const u32 band = tokens.expert * bands + first, count = smaller(each, bands - first);
  prefetch(matrix.exponents + band * BAND_ROWS, count * BAND_ROWS);
  prefetch(band_at(matrix, band), count * matrix.band_bytes);
}

BOUNDED_KERNEL(MOST_THREADS, 1) product(const Product product, const Prefetches prefetches) {
  extern __shared__ Words4 shared[];
  // A step's first tokens are always live, so their workgroups can fetch weights before they wait.
  const bool may_be_idle = (GROUPED && !HEAD_GROUPS) || blockIdx.x > 0;
  if (may_be_idle) await_inputs();
  const Tokens tokens(product.batch, blockIdx.z, blockIdx.x * TOKENS, TOKENS);
  if (may_be_idle && tokens.live_count() <= 0) return;

  const Work work(product, tokens, (u8*)shared);
  const ProductTarget& target = product.targets.at[work.slab.target];
  if (GROUPED && !target.matrix.rows) return;  // another launch has this kind of expert
  const u32* codebooks = share_codebooks(shared, product.codebooks, blockDim.x);
  int live_count;
  with_type<TYPES>(target.type, [&](auto type) INLINED {
    multiply<decltype(type)>(product, prefetches, target.matrix, tokens, work, codebooks, live_count);
  });
  __syncthreads();
#if CHOOSING_ROWS == 1
  fetch_following(prefetches.following, tokens);
#endif
  finish(product, tokens, Work(product, tokens, (u8*)shared), live_count);  // made again, to spare the loop's registers
}
