// Quantised weights times the operand, for many tokens, with wgmma. streamed_nvidia.hip gives the arithmetic.
//
// Workgroups stay for the whole launch, and take tasks in turn (pipeline_nvidia.h). In each, one wave feeds
// a ring of STAGES stages by bulk copies. TEAMS teams read it, each for 64 rows and all TOKENS tokens:
// they widen STEP_HALVES halves of their weights into registers while the last ones are multiplied.
//
// With few tokens there are too few such tasks. If SPLIT, each segment is therefore a task of its own,
// which leaves its sums in memory for join.hip.
#include "pipeline_nvidia.h"

#include "band_nvidia.h"

constexpr int SUMS = TOKENS / 2, STAGE_HALVES = STAGE_CHUNKS * CHUNK_COLUMNS / 16;

// With TEAM_REGISTERS, the feeder comes with three idle waves, and all four hand their registers over.
constexpr int THREADS = TEAMS * TEAM_THREADS + (TEAM_REGISTERS ? TEAM_THREADS : WAVE);

// A lane copies a band's weights, and the last lanes a chunk of the tokens each.
DEV void feed(const Product& product, const TaskList& tasks, Ring ring, u32 lane) {
  for_each_task(product, tasks, [&](const Task& task, const Tokens& tokens) INLINED {
    const u32 chunk = WAVE - 1 - lane, token_bytes = tokens.live_count() * SWIZZLED_ROW_BYTES;
    const TaskBand band(product, task, tokens.shared, tokens.expert, lane % BANDS);
    prefetch(band.target.matrix.exponents + band.index * BAND_ROWS);
    const u32 tile_bytes = band.tile_bytes(), weight_bytes = wave_sum(lane < BANDS ? tile_bytes : 0);
    const u8* source = band_at(band.target.matrix, band.index) + task.start * tile_bytes;
    if (lane >= BANDS)
      source = tasks.tiles.values + chunk * CHUNK_BYTES +
               ((u64)task.tile * product.input.block_count + task.start) * (BLOCK_STAGES * STAGE_BYTES);

    NO_UNROLL for (int step = 0; step < (task.end - task.start) * BLOCK_STAGES; step++) {
      const bool opens_block = step % BLOCK_STAGES == 0;
      ring.emptied(ring.stage.slot).await(ring.stage.lap ^ 1);
      if (lane == 0) ring.filled().arrive_expecting(STAGE_CHUNKS * token_bytes + (opens_block ? weight_bytes : 0));
      wave_barrier();
      const bool of_tokens = chunk < STAGE_CHUNKS;
      if (of_tokens || (opens_block && lane < BANDS)) {
        const u8* to = of_tokens ? ring.shared.stages[ring.stage.slot] + chunk * CHUNK_BYTES
                                 : ring.shared.weights[ring.block.slot][lane];
        copy_bulk(shared_address(to), source, of_tokens ? token_bytes : tile_bytes, ring.filled());
        source += of_tokens ? STAGE_BYTES : tile_bytes;
      }
      ring.stage.advance();
      if (opens_block) ring.block.advance();
    }
  });
}

// Sums one segment.
template <class Type, int COUNT>
DEV void multiply(float (&sums)[COUNT], int blocks, const BandRows& rows, const u32* codebooks, Ring& ring,
                  u32 wave, u32 lane) {
  const auto release = [&]() INLINED {
    if (lane == 0) ring.emptied(ring.previous()).arrive();
  };
  hold(sums);
  NO_UNROLL for (int block = 0; block < blocks; block++) {
    BandWeights<Type> weights;
    UNROLL for (int first = 0; first < 16; first += STEP_HALVES) {
      const bool opens_stage = first % STAGE_HALVES == 0;
      if (first == 0) ring.filled().await(ring.stage.lap);
      // The compiler loads only what the next HELD_HALVES need.
      if (first % HELD_HALVES == 0) weights.load(ring.shared.weights[ring.block.slot][wave], lane, Staged());
      Words4 values[STEP_HALVES];
      UNROLL for (int i = 0; i < STEP_HALVES; i++) {
        values[i] = weights.fragment(first + i, rows, codebooks, lane);
        hold(values[i].at);
      }
      if (first > 0 && opens_stage) ring.filled().await(ring.stage.lap);

      const u64 tokens = SwizzledRows(ring.shared.stages[ring.stage.slot]).from(0);
      open_products();
      UNROLL for (int i = 0; i < STEP_HALVES; i++) {
        const int half = (first + i) % STAGE_HALVES;
        add_team_products(sums, values[i], tokens + (half / 4 * CHUNK_BYTES + half % 4 * 32) / 16);
      }
      close_products();
      await_products<1>();
      if (opens_stage && (first > 0 || block > 0)) release();
      if ((first + STEP_HALVES) % STAGE_HALVES == 0) ring.stage.advance();
    }
    ring.block.advance();
  }
  await_products<0>();
  hold(sums);
  release();
}

// Calls visit(index among a lane's sums, its token, whether it is of the band's second eight rows).
template <class Visit> DEV void each_sum(int first_token, int count, u32 lane, Visit visit) {
  UNROLL for (int i = first_token / 2; i < (first_token + count) / 2; i++)
    visit(i, i / 4 * 8 + i % 2 - first_token + lane % 4 * 2, i / 2 % 2);
}

#if SPLIT

DEV void store_sums(const float (&sums)[SUMS], const BandRows& rows, const TaskList& tasks, const Task& task,
                    int count, u32 wave, u32 lane) {
  const u32 stride = tasks.partials.token_stride;
  float* first = tasks.partials.sums + (task.segment * tasks.partials.segment_stride + task.tile * TOKENS * stride +
                                          task.first_slab * SLAB_ROWS + wave * BAND_ROWS + lane / 4);
  each_sum(0, TOKENS, lane, [&](int i, int token, int side) INLINED {
    if (token < count) first[token * stride + 8 * side] = sums[i] * rows.restorer(side);
  });
}

#else

// The totals turn in shared memory, PASS_TOKENS at a time, so that a token's rows come to neighbouring lanes.
// Two waves share each slab's tokens, or all four a gate and up pair's.
template <int COUNT>
DEV void finish(const float (&totals)[COUNT], const Product& product, const Tokens& tokens, const Slab& slab,
                TeamMemory& memory, u32 team, u32 wave, u32 lane) {
  constexpr int TURNS = PASS_TOKENS / TOKENS_AT_ONCE / (GATED ? TEAM_WAVES : TEAM_WAVES / TEAM_SLABS);
  const Finisher finisher(product, tokens, slab, lane);
  const int count = tokens.live_count(), own = wave / 2;
  const int first_token = (GATED ? wave : wave % 2) * TURNS * TOKENS_AT_ONCE + lane / TOKEN_LANES;
  const bool has_rows = slab.first_row < finisher.target().matrix.rows;
  const auto token_at = [&](int pass, int turn) INLINED {
    return pass * PASS_TOKENS + first_token + turn * TOKENS_AT_ONCE;
  };

  Floats4 next[TURNS] = {};
  const auto fetch = [&](int pass) INLINED {
    UNROLL for (int turn = 0; turn < TURNS && !GATED && !GROUPED; turn++)
      next[turn] = finisher.before(tokens.output_row(token_at(pass, turn)));
  };
  fetch(0);
  const Floats4 gain = has_rows ? finisher.gain() : Floats4{};
  NO_UNROLL for (int pass = 0; pass * PASS_TOKENS < count; pass++) {
    float* corner = &memory.sums[own][0][wave % 2 * BAND_ROWS + lane / 4];
    UNROLL for (int each = 0; each < 2 * COUNT / PASS_TOKENS; each++)
      if (each == pass)
        each_sum(each * PASS_TOKENS, PASS_TOKENS, lane, [&](int i, int token, int side) INLINED {
          corner[token * TOKEN_STRIDE + 8 * side] = totals[i];
        });
    team_barrier(team);
    Summed summed[TURNS];
    UNROLL for (int turn = 0; turn < TURNS; turn++) {
      const int token = token_at(pass, turn), within = token_at(0, turn), row = lane % TOKEN_LANES * 4;
      const Floats4 values = *(const Floats4*)&memory.sums[GATED ? 0 : own][within][row];
      const Floats4 up = GATED ? *(const Floats4*)&memory.sums[1][within][row] : values;
      summed[turn] = {memory.out_rows[token], values, up, memory.factors[token], next[turn],
                      token < count, token < count};
    }
    team_barrier(team);
    if ((pass + 1) * PASS_TOKENS < count) fetch(pass + 1);
    if (has_rows) finisher.store(summed, gain);
  }
}

// A whole task, for the first WIDTH tokens of its tile, or for fewer if an expert's group has no more.
template <int WIDTH>
DEV void multiply_and_finish(const Product& product, const Tokens& tokens, const TaskBand& band, const BandRows& rows,
                             Ring& ring, u32 wave, u32 lane) {
  if constexpr (GROUPED && WIDTH >= 96) {
    if (tokens.most <= WIDTH - 32)
      return multiply_and_finish<WIDTH - 32>(product, tokens, band, rows, ring, wave, lane);
  }
  float totals[WIDTH / 2];
  UNROLL for (float& total : totals) total = -0.f;  // which changes no sum, not even a zero
  NO_UNROLL for (int left = product.input.block_count; left > 0; left -= product.segment_blocks) {
    float sums[WIDTH / 2] = {};
    with_type<TYPES>(band.target.type, [&](auto type) INLINED {
      multiply<decltype(type)>(sums, smaller(left, product.segment_blocks), rows, product.codebooks, ring, wave, lane);
    });
    UNROLL for (int i = 0; i < WIDTH / 2; i++) totals[i] += sums[i] * rows.restorer(i / 2 % 2);
  }
  finish(totals, product, tokens, band.slab, ring.shared.teams[wave / TEAM_WAVES], wave / TEAM_WAVES,
         wave % TEAM_WAVES, lane);
}

#endif

DEV void work(const Product& product, const TaskList& tasks, Ring ring, u32 wave, u32 lane) {
  for_each_task(product, tasks, [&](const Task& task, const Tokens& tokens) INLINED {
    const TaskBand band(product, task, tokens.shared, tokens.expert, wave);
    BandRows rows;
    rows.load(band.target.matrix.exponents + band.index * BAND_ROWS, lane);
    const int count = tokens.live_count();
#if SPLIT
    with_type<TYPES>(band.target.type, [&](auto type) INLINED {
      float sums[SUMS] = {};
      multiply<decltype(type)>(sums, task.end - task.start, rows, product.codebooks, ring, wave, lane);
      store_sums(sums, rows, tasks, task, count, wave, lane);
    });
#else
    TeamMemory& memory = ring.shared.teams[wave / TEAM_WAVES];
    for (int token = threadIdx.x % TEAM_THREADS; token < count; token += TEAM_THREADS) {
      memory.factors[token] = tasks.tiles.factors[task.tile * TOKENS + token];
      memory.out_rows[token] = tokens.output_row(token);
    }
    multiply_and_finish<TOKENS>(product, tokens, band, rows, ring, wave, lane);
#endif
  });
}

BOUNDED_KERNEL(THREADS, 1) staged_product(const Product product, const TaskList tasks) {
  extern __shared__ __align__(1024) Words4 shared[];
  const Ring ring = {*(SharedMemory*)shared};
  const u32 wave = wave_index(), lane = threadIdx.x % WAVE;
  if (threadIdx.x < STAGES) {
    PhasedBarrier{shared_address(ring.shared.filled + threadIdx.x)}.start(1);
    ring.emptied(threadIdx.x).start(BANDS);
    publish_shared();
  }
  __syncthreads();
  await_inputs();
  if (wave >= BANDS) {
    if constexpr (TEAM_REGISTERS > 0) give_up_registers<FEEDER_REGISTERS>();
    if (wave == BANDS) feed(product, tasks, ring, lane);
  } else {
    if constexpr (TEAM_REGISTERS > 0) take_up_registers<TEAM_REGISTERS>();
    work(product, tasks, ring, wave, lane);
  }
}
