// The way of an f16 cache into shared memory. One team copies it through a ring of slots, a side at a time:
//
//   | keys 0 | values 0 | keys 1 | values 1 | keys 2 | ...      a latent's page is one side, and serves as both
//
// A square of keys is 64 positions by 64 dimensions, and a square of values is 64 dimensions by 64 positions.
// Macros: those of pages.h and tasks.h, and SLOTS.
#pragma once
#include "mixers/hopper/squares.h"
#include "mixers/pages.h"
#include "mixers/tasks.h"

constexpr int KEY_SQUARES = DIM / SIDE, VALUE_SQUARES = VALUE_DIM / SIDE;
static_assert(PAGE_TOKENS == SIDE && DIM % SIDE == 0, "a page is whole squares");
static_assert(!KEYS_Q8 && !VALUES_Q8, "they are copied as they are");

typedef Square Side[KEY_SQUARES];

struct Barrier {
  u64 state;
  DEV PhasedBarrier named() const { return {shared_address(this)}; }
  DEV void start(int arrivals) { named().start(arrivals); }
  DEV void await(int parity) { named().await(parity); }
  DEV void arrive() { named().arrive(); }
  DEV void arrive_after_copies() { named().arrive_after_copies(); }
};

struct RingBarriers { Barrier full[SLOTS], empty[SLOTS]; };

// A thread copies one piece of one row in every 16. Keys are put in order. Values keep the order of a page's
// rows, which gives each lane the sums of four dimensions in a row.
struct Copier {
  const int row, piece;

  template <bool KEYS> DEV void copy(Side& side, const u8* head) const {
    const int within = KEYS ? piece_place(row, piece % 4 * PIECE) : row * 4 + piece % 4;
    const Words4* from = (const Words4*)head + piece / 4 * BLOCK_PIECES + within;
    Words4* to = &side[0].piece(row, piece);
    UNROLL for (int i = 0; i < KEY_SQUARES * 4; i++) {
      const int block = KEYS ? i % 4 * DIM_BLOCKS + i / 4 * 2 : i * 2;
      copy_async(to + i * TILE * ROW_PIECES, from + block * BLOCK_PIECES);
    }
  }

  // Positions outside [low, high) may hold NaNs, which a weight of zero would let through.
  DEV void clear_outside(Side& side, int low, int high) const {
    const auto kept = [&](int position) { return position >= low && position < high; };
    Words4 mask;
    UNROLL for (int i = 0; i < 4; i++)
      mask.at[i] = kept(piece * PIECE + 2 * i) * 0xffffu | kept(piece * PIECE + 2 * i + 1) * 0xffff0000u;
    Words4* own = &side[0].piece(row, piece);
    _Pragma("unroll 4") for (int i = 0; i < KEY_SQUARES * 4; i++) {
      Words4 words = own[i * TILE * ROW_PIECES];
      UNROLL for (int j = 0; j < 4; j++) words.at[j] &= LATENT ? -kept(i % 4 * TILE + row) : mask.at[j];
      own[i * TILE * ROW_PIECES] = words;
    }
  }
};

DEV void copy_pages(Side* slots, RingBarriers& ring, const AttendArguments& op, const Task& task,
                    const int* pages, int opening, int kv_head) {
  const Cache cache(op.cache);
  const int thread = threadIdx.x % TEAM_THREADS;
  const Copier copier = {thread / ROW_PIECES, thread % ROW_PIECES};
  RingPlace<SLOTS> place;
  int next = opening;
  NO_UNROLL for (int page = task.first_page; page < task.end_page; page++) {
    const int own = next;
    next = pages[smaller(page + 1, task.end_page - 1)];
    const int low = op.first_key - page * PAGE_TOKENS, high = task.last_position + 1 - page * PAGE_TOKENS;
    UNROLL for (int values = 0; values < 2 - LATENT; values++, place.advance()) {
      ring.empty[place.slot].await(place.lap ^ 1);
      if (values) copier.copy<false>(slots[place.slot], cache.values.head(own, kv_head));
      else copier.copy<true>(slots[place.slot], cache.keys.head(own, kv_head));
      if ((values || LATENT) && (low > 0 || high < PAGE_TOKENS)) {
        end_copy_group();
        await_copies<0>();
        copier.clear_outside(slots[place.slot], low, high);
        ring.full[place.slot].arrive();
      } else {
        ring.full[place.slot].arrive_after_copies();
      }
    }
  }
  end_copy_group();
  await_copies<0>();
}
