// Experts' weights times their groups of at most eight tokens. streamed_nvidia.hip gives the arithmetic.
//
// With many small groups, short-lived workgroups spend their time waiting for records, tokens and first weights.
// Here each unit has one workgroup, which walks an equal run of the tasks of the groups that are not empty.
// A task is SLABS slabs of one group.
//
//   groups   |        e2         |        e5         |      shared       | empty
//   tasks    |    |    |    |    |    |    |    |    |    |    |    |    |
//            |  workgroup 0 |  workgroup 1 |  workgroup 2 |  workgroup 3 |
//
// Widening takes nearly as long as memory does, so the two crews of waves that multiply do nothing else. Each has
// half of a task, and a wave one band and one segment. Other waves feed them, gather tokens and finish the sums.
#include "walk_nvidia.h"

#include "band_nvidia.h"

static_assert(GATHERERS * TOKENS_AT_ONCE == TOKENS, "each token has its lanes");
constexpr int FIRST_FINISHER = CREWS * CREW_WAVES, FIRST_GATHERER = FIRST_FINISHER + FINISHERS;
constexpr int FEEDER = FIRST_GATHERER + GATHERERS;

// Memory idles while the tokens are routed, and most experts will be chosen. So each one's first rows are fetched.
DEV void fetch_likely(const Product& product, const WalkPlan& plan, u32 lane) {
  const int matrices = product.batch.experts << GATED;
  NO_UNROLL for (int index = blockIdx.x + lane * gridDim.x; index < matrices; index += WAVE * gridDim.x)
    prefetch(band_of(product.targets.at[index & GATED].matrix, index >> GATED, 0), plan.likely_bytes);
}

// It also idles from this launch's last weights to the next one's first. That will walk the same groups, so
// a lane fetches the part of its matrix that lies as far along as one of this workgroup's first tasks.
DEV void fetch_following(const Product& product, const WalkPlan& plan, const Walk& walk, const SharedMemory& memory,
                         u32 lane) {
  const u32 task = walk.start + lane, bands = (plan.following.rows + BAND_ROWS - 1) / BAND_ROWS;
  if ((int)lane >= plan.following_tasks || task >= walk.end) return;
  const int expert = memory.heads[task / GROUP_TASKS].number;
  const u32 first = task % GROUP_TASKS * bands / GROUP_TASKS, end = (task % GROUP_TASKS + 1) * bands / GROUP_TASKS;
  if (expert < product.batch.experts && end > first)
    prefetch(band_of(plan.following, expert, first * BAND_ROWS), (end - first) * plan.following.band_bytes);
}

// A lane copies a band, or its exponents.
DEV void feed(const Product& product, const WalkPlan& plan, const Walk& walk, SharedMemory& memory, u32 lane) {
  const u32 band = lane % CREW_BANDS;
  const bool of_weights = lane < CREW_BANDS, copies = lane < 2 * CREW_BANDS;
  RingPlace<STAGES> stage;
  walk.each_leg(product, memory, [&](const Leg& leg) INLINED {
    NO_UNROLL for (int part = leg.first_task * CREWS; part < leg.end_task * CREWS; part++, stage.advance()) {
      const Slab slab(product.targets, part * CREW_SLABS + band / SLAB_BANDS, SLAB_ROWS, leg.shared);
      const ProductTarget& target = product.targets.at[slab.target];
      // Rows past the matrix's end repeat its last band, and are never stored.
      const int row = smaller(slab.first_row + (int)(band % SLAB_BANDS * BAND_ROWS), target.matrix.rows - 1);
      const u32 index = band_index(target.matrix, leg.expert, row);
      u32 bytes = BAND_ROWS;
      if (of_weights)
        with_type<TYPES>(target.type, [&](auto type) INLINED { bytes = BLOCKS * TILE_BYTES<decltype(type)>; });
      const u32 all_bytes = wave_sum(copies ? bytes : 0);
      const u8* from = of_weights ? band_at(target.matrix, index) : target.matrix.exponents + index * BAND_ROWS;
      Stage& to = memory.stages[stage.slot];

      const PhasedBarrier filled = memory.filled(stage.lap * STAGES + stage.slot);
      memory.emptied(stage.slot).await(stage.lap ^ 1);
      if (lane == 0) filled.arrive_expecting(all_bytes);
      wave_barrier();
      if (copies) copy_once(shared_address(of_weights ? to.bands[band] : to.exponents[band]), from, bytes, filled);
    }
  });
  memory.emptied(stage.slot).await(stage.lap ^ 1);
  fetch_following(product, plan, walk, memory, lane);
}

// TOKEN_LANES neighbours take a token. They work a group ahead of the others.
DEV void gather(const Product& product, const Walk& walk, SharedMemory& memory, u32 wave, u32 lane) {
  static_assert(NORM_LANES == TOKEN_LANES, "the same lanes find a token's norm");
  static_assert(BLOCKS <= TOKEN_LANES, "and each reads a block's sizes");
  constexpr int PIECES = BLOCKS * OPERAND_BLOCK_BYTES / 16;
  const Operand& input = product.input;
  const int token = wave * TOKENS_AT_ONCE + lane / TOKEN_LANES, member = lane % TOKEN_LANES;
  walk.each_leg(product, memory, [&](const Leg& leg) INLINED {
    Gathered& to = memory.gathered[leg.tokens.slot];
    memory.tokens_used(leg.tokens.slot).await(leg.tokens.lap ^ 1);
    if ((int)wave * TOKENS_AT_ONCE < leg.count) {
      const Tokens tokens(product.batch, leg.group, 0, TOKENS);
      const int row = tokens.input_row(token);
      const bool present = token < leg.count;
      Words4* values = (Words4*)to.values[token];
      if (present)
        UNROLL for (int i = 0; i < PIECES; i += TOKEN_LANES)
          copy_async(values + member + i, (const Words4*)values_of(input, row) + member + i);
      end_copy_group();
      // Asked for before the norm waits for its squares. Nearly always they show that there is no shift.
      const Words2 sizes = ((const Words2*)sizes_of(input, row))[smaller(member, BLOCKS - 1)];
      const float scale = norm_scale(input, row, product.eps, lane);
      const bool uneven = ballot((sizes.at[0] | sizes.at[1]) & ~(ORDINARY * 0x01010101));
      const RowShift shifts = uneven ? row_shift<TOKEN_LANES>(input, row, lane) : RowShift{};
      if (member == 0) to.factors[token] = scale * two_to(shifts.shift), to.out_rows[token] = tokens.output_row(token);
      await_copies<0>();
      NO_UNROLL for (int piece = member; piece < PIECES && present && uneven; piece += TOKEN_LANES) {
        const u32 factor = shifts.leveller(sizes_of(input, row)[piece * 16 / GROUP_BYTES]);
        UNROLL for (u32& word : values[piece].at) word = multiply_halves(word, factor);
      }
    }
    wave_barrier();
    if (lane == 0) memory.tokens_ready(leg.tokens.slot).arrive();
  });
}

template <class Type>
DEV void add_block(float (&sums)[4], const u8* tile, const u8* values, const BandRows& rows, const u32* codebooks,
                   u32 lane) {
  BandWeights<Type> weights;
  weights.load(tile, lane, Staged());
  UNROLL for (int group = 0; group < BLOCK_GROUPS; group++) {
    const Words4 pairs = *(const Words4*)(values + group * GROUP_BYTES);
    UNROLL for (int i = 0; i < 2; i++)
      add_products(sums, weights.fragment(2 * group + i, rows, codebooks, lane), pairs.at[2 * i], pairs.at[2 * i + 1]);
  }
}

DEV void multiply(const Product& product, const Walk& walk, SharedMemory& memory, u32 wave, u32 lane) {
  const u32 crew = wave / CREW_WAVES, band = wave % CREW_BANDS, segment = wave % CREW_WAVES / CREW_BANDS;
  const u32 own_slab = crew * CREW_SLABS + band / SLAB_BANDS, first_block = segment * SEGMENT_BLOCKS;
  float* corner = &memory.sums[own_slab][segment][lane % 4 * 2][band % SLAB_BANDS * BAND_ROWS + lane / 4];
  RingPlace<STAGES> turn;  // its lap is two of the feeder's
  u32 tasks_done = 0;
  walk.each_leg(product, memory, [&](const Leg& leg) INLINED {
    const u8* values = memory.gathered[leg.tokens.slot].values[smaller((int)lane / 4, leg.count - 1)] +
                       first_block * OPERAND_BLOCK_BYTES + lane % 4 * 16;
    const Slab slab(product.targets, own_slab, SLAB_ROWS, leg.shared);
    memory.tokens_ready(leg.tokens.slot).await(leg.tokens.lap);
    with_type<TYPES>(product.targets.at[slab.target].type, [&](auto type) INLINED {
      typedef decltype(type) Type;
      NO_UNROLL for (int task = leg.first_task; task < leg.end_task; task++, turn.advance(), tasks_done++) {
        const u32 place = CREWS * turn.slot + crew, slot = place < STAGES ? place : place - STAGES;
        const Stage& stage = memory.stages[slot];
        memory.filled(place).await(turn.lap);
        BandRows rows;
        rows.load(stage.exponents[band], lane);
        float sums[4] = {};
        UNROLL for (int block = 0; block < SEGMENT_BLOCKS; block++)
          if (BLOCKS % SEGMENT_BLOCKS == 0 || first_block + block < BLOCKS)
            add_block<Type>(sums, stage.bands[band] + (first_block + block) * TILE_BYTES<Type>,
                            values + block * OPERAND_BLOCK_BYTES, rows, product.codebooks, lane);
        wave_barrier();
        if (lane == 0) memory.emptied(slot).arrive();
        memory.finished().await(~tasks_done & 1);
        UNROLL for (int i = 0; i < 4; i++) corner[i % 2 * TOKEN_STRIDE + i / 2 * 8] = sums[i] * rows.restorer(i / 2);
        wave_barrier();
        if (lane == 0) memory.summed().arrive();
      }
    });
  });
}

// In a turn, a wave takes TOKENS_AT_ONCE tokens of a slab, or of a gate and up pair.
DEV void finish(const Product& product, const Walk& walk, SharedMemory& memory, u32 wave, u32 lane) {
  constexpr int OUTPUTS = SLABS >> GATED, STRIDE = TOKENS * TOKEN_STRIDE;
  u32 tasks_done = 0;
  walk.each_leg(product, memory, [&](const Leg& leg) INLINED {
    const Tokens tokens(product.batch, leg.group, 0, TOKENS);
    const Gathered& gathered = memory.gathered[leg.tokens.slot];
    NO_UNROLL for (int task = leg.first_task; task < leg.end_task; task++, tasks_done++) {
      memory.summed().await(tasks_done & 1);
      NO_UNROLL for (u32 turn = wave; (int)(turn / OUTPUTS * TOKENS_AT_ONCE) < leg.count; turn += FINISHERS) {
        const int own = turn % OUTPUTS << GATED, wanted = turn / OUTPUTS * TOKENS_AT_ONCE + lane / TOKEN_LANES;
        const Slab slab(product.targets, task * SLABS + own, SLAB_ROWS, leg.shared);
        const Finisher finisher(product, tokens, slab, lane);
        if (slab.first_row >= finisher.target().matrix.rows) continue;
        const int token = smaller(wanted, leg.count - 1);
        const bool live = wanted < leg.count;
        const float* sums = &memory.sums[own][0][token][lane % TOKEN_LANES * 4];
        const Floats4 values = total_of(sums, STRIDE, SEGMENTS);
        const Floats4 up = GATED ? total_of(sums + SEGMENTS * STRIDE, STRIDE, SEGMENTS) : values;
        finisher.store(gathered.out_rows[token], values, up, gathered.factors[token], Floats4{}, live, live);
      }
      wave_barrier();
      if (lane == 0) memory.finished().arrive();
    }
    if (lane == 0) memory.tokens_used(leg.tokens.slot).arrive();
  });
}

BOUNDED_KERNEL((FEEDER + 1) * WAVE, 1) walked_product(const Product product, const WalkPlan plan) {
  extern __shared__ Words4 shared[];
  SharedMemory& memory = *(SharedMemory*)shared;
  const u32 wave = wave_index(), lane = threadIdx.x % WAVE;
  if (wave == FEEDER) {
    if (lane < CREWS * STAGES) memory.filled(lane).start(1);
    if (lane < STAGES) memory.emptied(lane).start(CREW_WAVES);
    if (lane < 2) memory.tokens_ready(lane).start(GATHERERS), memory.tokens_used(lane).start(FINISHERS);
    if (lane == 0) memory.summed().start(CREWS * CREW_WAVES), memory.finished().start(FINISHERS);
    publish_shared();
    if (plan.likely_bytes) fetch_likely(product, plan, lane);
  }
  await_inputs();
  const Walk walk(product, plan.groups, memory);
  if (wave < FIRST_FINISHER) multiply(product, walk, memory, wave, lane);
  else if (wave < FIRST_GATHERER) finish(product, walk, memory, wave - FIRST_FINISHER, lane);
  else if (wave < FEEDER) gather(product, walk, memory, wave - FIRST_GATHERER, lane);
  else feed(product, plan, walk, memory, lane);
}
