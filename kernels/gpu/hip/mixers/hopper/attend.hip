// mixers/attend.hip's job with wgmma, for an f16 cache. It takes every step, so it has its own arithmetic.
//
// Workers (crews.h) keep their scores, weights and sums in registers, and the last team copies pages
// (ring.h). Nothing but the ring ties crews together, so one weighs while another multiplies.
//
// Macros: those of totals.h and heads.h, RESIDENT, and WORKER_REGISTERS and COPIER_REGISTERS, which are 0
// if the teams keep those that they were launched with.
#include "mixers/hopper/totals.h"
#include "mixers/new_rows.h"

// Rows past the task's queries are left as they are: they reach no other row.
DEV void stage_queries(Shared& shared, const AttendArguments& op, const Task& task, int kv_head, int wave,
                       int lane) {
  constexpr int WAVES = WORKERS * TEAM_WAVES, AT_ONCE = CREWS > 1 ? 4 : 2;
  const Placement& sequence = task.sequence;
  NO_UNROLL for (int first = wave; first < task.queries; first += AT_ONCE * WAVES) {
    Head q[AT_ONCE];
    UNROLL for (int j = 0; j < AT_ONCE; j++) {
      const u32 number = task.first_query + smaller(first + j * WAVES, task.queries - 1);
      const int row = sequence.first_row + number / GROUP, head = kv_head * GROUP + number % GROUP;
      q[j] = transformed(op.q[row] + head * op.head_stride, op.norm, op.rope, row, lane);
    }
    UNROLL for (int j = 0; j < AT_ONCE; j++) {
      const u32 query = first + j * WAVES;
      UNROLL for (int i = 0; i < DIM_BLOCKS; i++) {
        Words4& piece = shared.queries[query / SIDE][i / 2].piece(query % SIDE, i % 2 * 4 + lane / PIECE);
        ((u16*)&piece)[lane % PIECE] = rounded_half(q[j].at[i]);
      }
    }
  }
  if (const int query = threadIdx.x; query < QUERIES) {
    const u32 number = task.first_query + smaller(query, task.queries - 1), row = number / GROUP;
    shared.firsts[query] = larger(op.first_key, sequence.first_seen(row));
    shared.lasts[query] = sequence.last_seen(row) + rows_ahead(op.images, sequence.first_row + row);
    shared.partials[query] = sequence.place(row) * op.heads + kv_head * GROUP + number % GROUP;
  }
  publish_shared();
  arrive_as_wave(shared.staged);
  shared.staged.await(0);
}

struct Worker {
  Shared& shared;
  const Task& task;
  const int crew, member;
  Totals totals;
  SquareSums sums[OWN_SQUARES];
  Softmax softmax[2];  // the weight is this lane's part
  Factors factors[2];
  Words4 weights[STEPS];
  RingPlace<SLOTS> place;

  DEV int query(int half) const { return own_query(crew, half); }

  DEV Squares await_side(int first_square = 0) {
    shared.ring.full[place.slot].await(place.lap);
    publish_shared();
    return Squares(shared.slots[place.slot] + first_square);
  }

  DEV void release_side() {
    arrive_as_wave(shared.ring.empty[place.slot]);
    place.advance();
  }

  DEV void start_segment() {
    softmax[0] = softmax[1] = {NO_SCORE, 0.f};
    UNROLL for (int i = 0; i < OWN_SQUARES; i++) sums[i] = {};
  }

  DEV void score(SquareSums& scores) {
    const Squares keys = await_side(), queries(shared.queries[crew]);
    open_products();
    team_products<false>(scores.at, queries.columns(0), keys.columns(0));
    UNROLL for (int i = 1; i < KEY_SQUARES * STEPS; i++)
      team_products<true>(scores.at, queries.columns(i), keys.columns(i));
    close_products();
    await_products<0>();
    hold(scores.at);
    if (!LATENT) release_side();
  }

  DEV void mask(SquareSums& scores, int page) const {
    const int position = page * PAGE_TOKENS + threadIdx.x % 4 * 2;
    UNROLL for (int half = 0; half < 2; half++) {
      const int first = shared.firsts[query(half)] - position, last = shared.lasts[query(half)] - position;
      UNROLL for (int i = 0; i < 16; i++) {
        const int key = i / 2 * 8 + i % 2;
        if (key < first || key > last) scores.at[i / 2 * 4 + half * 2 + i % 2] = -INFINITE;
      }
    }
  }

  // Two tiles of scores, as they lie, are one step of the next product's left side.
  DEV void weigh(const SquareSums& scores, float scale) {
    UNROLL for (int half = 0; half < 2; half++) {
      const float* own = scores.at + 2 * half;
      float bests[4];
      UNROLL for (int i = 0; i < 4; i++)
        bests[i] = larger(larger(own[8 * i], own[8 * i + 1]), larger(own[8 * i + 4], own[8 * i + 5]));
      const float best = wave_max<4>(larger(larger(bests[0], bests[1]), larger(bests[2], bests[3]))) * scale;
      factors[half] = {softmax[half].follow(best)};
      const float top = softmax[half].top;
      UNROLL for (int tile = 0; tile < 8; tile++) {
        const float even = power_of_two(fused(own[4 * tile], scale, -top));
        const float odd = power_of_two(fused(own[4 * tile + 1], scale, -top));
        softmax[half].weight += even + odd;
        weights[tile / 2].at[tile % 2 * 2 + half] = paired_halves(even, odd);
      }
    }
  }

  DEV void close_softmax(const Partials& partials, const Ending& ending) {
    UNROLL for (int half = 0; half < 2; half++) {
      const Softmax segment = {softmax[half].top, wave_sum<4>(softmax[half].weight)};
      Softmax total = ending.folds ? shared.passed[query(half)] : Softmax{NO_SCORE, 0.f};
      factors[half].fold = fold_in(total, segment);
      wave_barrier();
      if (threadIdx.x % 4 || query(half) >= task.queries) continue;
      if (ending.hands_in) partials.softmax[shared.partials[query(half)] + ending.offset] = total;
      else shared.passed[query(half)] = total;
    }
  }

  DEV void hand_over(int parity) {
    shared.taken.await(parity ^ 1);
    UNROLL for (int i = 0; i < STEPS; i++) shared.handed_weights[i][threadIdx.x] = weights[i];
    UNROLL for (int half = 0; half < 2; half++)
      if (threadIdx.x % 4 == 0) shared.handed_factors[query(half)] = factors[half];
    arrive_as_wave(shared.handed);
  }

  DEV void take_over(int parity) {
    shared.handed.await(parity);
    UNROLL for (int i = 0; i < STEPS; i++)
      weights[i] = shared.handed_weights[i][threadIdx.x % TEAM_THREADS];
    UNROLL for (int half = 0; half < 2; half++) factors[half] = shared.handed_factors[query(half)];
    arrive_as_wave(shared.taken);
    if (!LATENT) place.advance();
  }

  DEV void add_values(bool opening) {
    if (!opening && ballot(factors[0].shrink < 1 || factors[1].shrink < 1)) {
      UNROLL for (int i = 0; i < OWN_SQUARES * 32; i++) sums[i / 32].at[i % 32] *= factors[i / 2 % 2].shrink;
    }
    const Squares values = await_side(KEY_SQUARES - VALUE_SQUARES + member * OWN_SQUARES);
    UNROLL for (int i = 0; i < OWN_SQUARES; i++) hold(sums[i].at);
    open_products();
    UNROLL for (int step = 0; step < STEPS; step++) {
      UNROLL for (int i = 0; i < OWN_SQUARES; i++) {
        if (LATENT) add_team_products_down(sums[i].at, weights[step], values.rows(i * STEPS + step));
        else add_team_products(sums[i].at, weights[step], values.columns(i * STEPS + step));
      }
    }
    close_products();
    await_products<0>();
    UNROLL for (int i = 0; i < OWN_SQUARES; i++) hold(sums[i].at);
    release_side();
  }

  DEV void close_sums(const Partials& partials, const Ending& ending) {
    const u32 column = member * OWN_SQUARES * SIDE + (u32)unhoisted(threadIdx.x) % 4 * 4;
    LanePartials own = {partials.sums};
    UNROLL for (int half = 0; half < 2; half++) {
      own.offsets[half] = ((shared.partials[query(half)] + ending.offset) * VALUE_DIM + column) * 4;
      own.live[half] = query(half) < task.queries;
    }
    totals.take(sums, factors, own, ending);
  }

  DEV void run(const AttendArguments& op) {
    bool opening = true;
    start_segment();
    NO_UNROLL for (int page = task.first_page; page < task.end_page; page++) {
      const int parity = (page - task.first_page) & 1;
      const Ending ending = ending_at(task, page, op.heads);
      if (member == 0) {
        SquareSums scores;
        score(scores);
        if (task.is_edge(page, op.first_key)) mask(scores, page);
        weigh(scores, op.log2_scale);
        if (ending.closes) close_softmax(op.partials, ending);
        if (MEMBERS > 1) hand_over(parity);
      } else {
        take_over(parity);
      }
      add_values(opening);
      opening = ending.closes;
      if (ending.closes) {
        close_sums(op.partials, ending);
        start_segment();
      }
    }
  }
};

// Grid: (KV heads, tasks).
BOUNDED_KERNEL(BLOCK_THREADS, RESIDENT) attend(const AttendArguments op) {
  extern __shared__ __align__(1024) Words4 memory[];
  Shared& shared = *(Shared*)memory;
  const int kv_head = blockIdx.x, wave = wave_index(), lane = threadIdx.x % WAVE, team = wave / TEAM_WAVES;
  const Task task = find_task(op.table, op.images, op.partials, op.split_tasks, blockIdx.y, lane);
  if (task.first_page == task.end_page) return leave_idle();
  const int* pages = op.table.pages + task.sequence.first_page;
  const int opening = pages[task.first_page];
  prefetch_norms(op);
  if (threadIdx.x == BLOCK_THREADS - 1) init_barriers(shared);
  __syncthreads();
  await_inputs();
  if (op.store.k.first) store_new_rows(op.store, task, pages, kv_head, wave, lane);

  if (team == WORKERS) {
    if constexpr (COPIER_REGISTERS) give_up_registers<COPIER_REGISTERS>();
    copy_pages(shared.slots, shared.ring, op, task, pages, opening, kv_head);
  } else {
    if constexpr (WORKER_REGISTERS) take_up_registers<WORKER_REGISTERS>();
    stage_queries(shared, op, task, kv_head, wave, lane);
    Worker worker = {shared, task, team / MEMBERS, team % MEMBERS, {shared}};
    worker.run(op);
  }
}
