// streamed_nvidia.hip's arithmetic for few tokens with no experts, where a launch lasts a few microseconds.
//
// So it is compiled for one product, and does all that it can before its inputs are ready. A unit has one workgroup,
// which takes every gridDim.x'th output, BATCH_OUTPUTS at a time. An output is a slab, or a gate and up pair, and a
// task is one band's segment. A batch's tasks are dealt to the waves in turn, and then the last waves finish it.
//
//             segment 0   segment 1   segment 2
//   slab 0  |  wave 0   |  wave 2   |  wave 4   |
//           |  wave 1   |  wave 3   |  wave 5   |
//   slab 1  |  wave 6   |  ...
//
// Macros: those of finish.h, tile_nvidia.h and copied_codebooks.h, and those that resident_nvidia.py names.
#include "copied_codebooks.h"
#include "tile_nvidia.h"
#include "wave_ring_nvidia.h"

constexpr int BLOCKS = (COLUMNS + BLOCK - 1) / BLOCK, SEGMENTS = (BLOCKS + SEGMENT_BLOCKS - 1) / SEGMENT_BLOCKS;
constexpr int SLAB_TASKS = SLAB_BANDS * SEGMENTS;
constexpr int BATCH_SLABS = BATCH_OUTPUTS << GATED, ROUNDS = (BATCH_SLABS * SLAB_TASKS + ALL_WAVES - 1) / ALL_WAVES;
constexpr int WAVE_TASKS = BATCHES * ROUNDS, SEGMENT_SUMS = KEPT_TOKENS * TOKEN_STRIDE;
constexpr int QUARTETS = TOKENS / TOKENS_AT_ONCE, FINISHERS = BATCH_OUTPUTS * QUARTETS;
static_assert(BANDS == 1 && WAVE_TASKS <= WAVE && FINISHERS <= ALL_WAVES, "a lane lists a task");

// What one wave will multiply.
struct WavePlan {
  ListedTile tiles[WAVE_TASKS * SEGMENT_BLOCKS + SLOTS];
  u8 exponents[WAVE_TASKS][BAND_ROWS], types[WAVE];
  i16 shifts[WAVE];  // of each lane's token, to spare a register
};

struct Shared {
  u8 slots[ALL_WAVES][SLOTS * SLOT_BYTES];
  WavePlan plans[ALL_WAVES];
  Floats4 before[FINISHERS][ACCUMULATE ? WAVE : 1], gains[FINISHERS][NORMED_OUTPUT ? WAVE : 1];
  float sums[BATCH_SLABS][SEGMENTS][SEGMENT_SUMS];
  u64 barriers[ALL_WAVES][SLOTS];
  float factors[TOKENS];
  int live_count;
};
static_assert(4 * CODEBOOK_WORDS + sizeof(Shared) <= SHARED_BYTES, "resident_nvidia.py adds this up");

// The product with one of its targets, or its pair, in first place. All that the macros say is a constant in it.
DEV Product narrowed(const Product& whole, int target) {
  Product own = whole;
  if (!ONE_TARGET) own.targets.at[0] = whole.targets.at[target];
  if (!ONE_TARGET && target) own.output.blocks = nullptr;
  own.targets.gated = GATED, own.targets.accumulate = ACCUMULATE;
  own.input.columns = COLUMNS, own.input.block_count = BLOCKS, own.input.size_stride = SIZE_STRIDE;
  if (!NORMED) own.input.gain = nullptr;
  if (!NORMED_OUTPUT) own.output.gain = nullptr;
  if (KEPT_TOKENS == 1) own.batch.capacity = 1;
  return own;
}

// The workgroup's index'th.
DEV Slab own_slab(const Product& whole, u32 index) {
  const u32 output = blockIdx.x + (index >> GATED) * gridDim.x;
  return ONE_TARGET ? Slab(index & GATED, output * SLAB_ROWS) : Slab(whole.targets, output, SLAB_ROWS, false);
}

struct Task {
  u32 slab, first_row, segment;  // in its batch, and in that slab

  DEV explicit Task(u32 index)
      : slab(index / SLAB_TASKS), first_row(index % SLAB_BANDS * BAND_ROWS), segment(index / SLAB_BANDS % SEGMENTS) {}
  DEV int start() const { return segment * SEGMENT_BLOCKS; }
  DEV int end() const {
    return BLOCKS % SEGMENT_BLOCKS ? smaller(start() + SEGMENT_BLOCKS, BLOCKS) : start() + SEGMENT_BLOCKS;
  }
};

// Lane i lists the wave's i'th task. The exponents are still on their way when this returns.
DEV void make_plan(WavePlan& plan, const Product& whole, int slabs, u32 wave, u32 lane) {
  const Task task(lane % ROUNDS * ALL_WAVES + wave);
  const int index = lane / ROUNDS * BATCH_SLABS + task.slab;
  const int blocks = task.slab < BATCH_SLABS && index < slabs ? task.end() - task.start() : 0;
  const int end = WAVE_TASKS > 1 ? sum_through(blocks, lane) : blocks, total = shuffle(end, WAVE_TASKS - 1);
  if (lane < SLOTS) plan.tiles[total + lane] = {};
  if (blocks) {
    const Slab slab = own_slab(whole, index);
    const ProductTarget& target = whole.targets.at[slab.target];
    // Rows past the matrix's end repeat its last band, and are never stored.
    const int first_row = slab.first_row + task.first_row;
    const u32 band = band_index(target.matrix, 0, smaller(first_row, target.matrix.rows - 1));
    u32 bytes;
    with_type<TYPES>(target.type, [&](auto type) INLINED { bytes = TILE_BYTES<decltype(type)>; });
    NO_UNROLL for (int i = 0; i < blocks; i++)
      plan.tiles[end - blocks + i] = {band_at(target.matrix, band) + (task.start() + i) * bytes, bytes};
    plan.types[lane] = target.type;
    copy_async(plan.exponents[lane], target.matrix.exponents + band * BAND_ROWS);
  }
  end_copy_group();
  wave_barrier();
}

// A finishing wave's `place` gives it four tokens of one of the batch's slabs, or pairs.
DEV int slab_at(u32 place) { return place / QUARTETS << GATED; }
DEV int token_at(u32 place, u32 lane) { return place % QUARTETS * TOKENS_AT_ONCE + lane / TOKEN_LANES; }

// Starts to copy what `finish` needs from memory.
DEV void fetch_for_finishing(Shared& shared, const Product& whole, const Tokens& tokens, Slab slab, u32 place) {
  const u32 lane = (u32)unhoisted(threadIdx.x) % WAVE;
  const Product product = narrowed(whole, slab.target);
  const Finisher finisher(product, tokens, Slab(0, slab.first_row), lane);
  if (finisher.row < finisher.target().matrix.rows) {
    if (ACCUMULATE) copy_popular(shared.before[place] + lane, finisher.out(tokens.output_row(token_at(place, lane))));
    if (finisher.needs_gain()) copy_popular(shared.gains[place] + lane, product.output.gain + finisher.row);
  }
  end_copy_group();
}

DEV void finish(const Shared& shared, const Product& whole, const Tokens& tokens, Slab slab, u32 place) {
  const u32 lane = (u32)unhoisted(threadIdx.x) % WAVE;
  const Product product = narrowed(whole, slab.target);
  const Finisher finisher(product, tokens, Slab(0, slab.first_row), lane);
  if (!ONE_TARGET && slab.first_row >= finisher.target().matrix.rows) return;
  const int wanted = token_at(place, lane), token = tokens.output_row(wanted);
  const float* sums = shared.sums[slab_at(place)][0] + (token * TOKEN_STRIDE + lane % TOKEN_LANES * 4);
  const Floats4 values = total_of(sums, SEGMENT_SUMS, SEGMENTS);
  const Floats4 up = GATED ? total_of(sums + SEGMENTS * SEGMENT_SUMS, SEGMENT_SUMS, SEGMENTS) : values;
  await_copies<0>();
  Summed summed[] = {{token, values, up, shared.factors[token], shared.before[place][lane * ACCUMULATE],
                      wanted < shared.live_count, wanted < tokens.most}};
  finisher.store(summed, shared.gains[place][lane * NORMED_OUTPUT]);
}

// With four tokens and no BULKY type, it leaves half of a unit's registers to the kernels before and after.
BOUNDED_KERNEL(ALL_WAVES * WAVE, BULKY || TOKENS > 4 ? 1 : 2) resident_product(const Product whole, const Deal deal) {
  extern __shared__ Words4 memory[];
  Shared& shared = *(Shared*)(memory + CODEBOOK_WORDS / 4);
  const Product product = narrowed(whole, 0);
  const Tokens tokens(product.batch, 0, 0, TOKENS);
  const u32 lane = threadIdx.x % WAVE, wave = wave_index(), place = ALL_WAVES - 1 - wave;
  const int slabs = (deal.each + ((int)blockIdx.x < deal.with_one_more)) << GATED;
  const auto finishes = [&](int first) { return place < FINISHERS && first + slab_at(place) < slabs; };
  const auto finished_slab = [&](int first) { return own_slab(whole, first + slab_at(place)); };
  start_next_kernel();

  WavePlan& plan = shared.plans[wave];
  make_plan(plan, whole, slabs, wave, lane);
  WaveRing ring(plan.tiles, shared.slots[wave], shared.barriers[wave], lane);
  if (NORMED_OUTPUT && finishes(0) && lane == 0) prefetch(product.output.gain + finished_slab(0).first_row);
  ring.fill();
  const u32* codebooks = share_codebooks(memory, product.codebooks, ALL_WAVES * WAVE);
  WaveTokens feed(product.input, tokens, lane);
  await_copies<0>();
  wave_barrier();
  await_inputs();

  feed.load(Task(wave).start());
  const int live_count = place == 0 ? tokens.live_count() : 0;
  const RowShift shifts = row_shift<FEED_LANES>(product.input, tokens.input_row(lane / FEED_LANES), lane);
  if (shifts.uneven) plan.shifts[lane] = shifts.shift;
  if (place < QUARTETS) {
    const int token = token_at(place, lane);
    const int shift = QUARTETS > 1 ? shuffle(shifts.shift, token * FEED_LANES) : shifts.shift;
    const float factor = norm_scale(product.input, tokens.input_row(token), product.eps, lane) * two_to(shift);
    if (lane % TOKEN_LANES == 0) shared.factors[token] = factor;
    if (place + lane == 0) shared.live_count = live_count;
  }

  NO_UNROLL for (int first = 0, planned = 0;; planned += ROUNDS) {
    if ((ACCUMULATE || NORMED_OUTPUT) && finishes(first))
      fetch_for_finishing(shared, whole, tokens, finished_slab(first), place);
    const u32 tasks = smaller(slabs - first, BATCH_SLABS) * SLAB_TASKS;
    NO_UNROLL for (u32 index = wave, own = planned; index < tasks; index += ALL_WAVES, own++) {
      const Task task(index), next(index + ALL_WAVES < tasks ? index + ALL_WAVES : wave);
      const auto rows = [&] { return WaveRows(plan.exponents[own], false, lane); };  // seldom needed in the loop
      WaveSums sums = {};
      with_type<TYPES>(broadcast(plan.types[own], 0), [&](auto type) INLINED {
        NO_UNROLL for (int block = task.start(); block < task.end(); block++) {
          if (shifts.uneven) feed.level(block, {plan.shifts[lane], true});
          WaveWeights<decltype(type)> weights;
          weights.load(ring.take(), 0, lane, Staged());
          sums.add_block(weights, rows(), feed, BLOCK, codebooks, lane);
          feed.load(block + 1 < task.end() ? block + 1 : next.start());
        }
      });
      if (KEPT_TOKENS > 1 || lane % 4 == 0)
        sums.move_to(shared.sums[task.slab][task.segment] + task.first_row, rows(), lane);
    }
    __syncthreads();
    if (finishes(first)) finish(shared, whole, tokens, finished_slab(first), place);
    if (BATCHES == 1 || (first += BATCH_SLABS) >= slabs) break;
    __syncthreads();
  }
}
