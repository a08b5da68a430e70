// What Hopper adds for large tiles: barriers in shared memory, bulk copies, and wgmma.
// Shared memory is named here by its own 32-bit addresses.
#pragma once
#include "port.h"

constexpr int TEAM_WAVES = 4, TEAM_THREADS = TEAM_WAVES * WAVE;  // a team is what NVIDIA calls a warpgroup

DEV u32 shared_address(const void* at) { return (u32)__cvta_generic_to_shared(at); }

// A phase ends when it has had all its arrivals, and all the bytes that they promised.
struct PhasedBarrier {
  u32 address;

  DEV void start(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  DEV void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  DEV void arrive_expecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  // Once all of this thread's `copy_async`s so far have landed.
  DEV void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }
  // For the end of the phase with this parity. A new barrier has just ended an odd one.
  DEV void await(u32 parity) const {
    asm volatile("{.reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra AGAIN;}"
                 ::"r"(address), "r"(parity) : "memory");
  }
};

// A place in a ring of slots, which barriers guard. `lap` is the parity of the phase that fills the slot.
template <int COUNT> struct RingPlace {
  u32 slot = 0, lap = 0;
  DEV void advance() {
    if (++slot == COUNT) slot = 0, lap ^= 1;
  }
};

// Lets bulk copies and wgmma see this thread's stores to shared memory, new barriers included.
DEV void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Both addresses and the length are multiples of 16.
DEV void copy_bulk(u32 to, const void* from, u32 bytes, PhasedBarrier counter) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(to), "l"(from), "r"(bytes), "r"(counter.address) : "memory");
}

// The same, for bytes that nobody wants again. They are the first to leave the second-level cache.
DEV void copy_once(u32 to, const void* from, u32 bytes, PhasedBarrier counter) {
  constexpr u64 EVICT_FIRST = 0x12f0000000000000;
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
               "[%0], [%1], %2, [%3], %4;"
               ::"r"(to), "l"(from), "r"(bytes), "r"(counter.address), "l"(EVICT_FIRST) : "memory");
}

// True in one lane. The compiler knows that, and so makes no loop over the lanes around a bulk copy.
DEV bool is_elected() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

DEV void team_barrier(int team) { asm volatile("bar.sync %0, 128;" ::"r"(team + 1) : "memory"); }

template <int COUNT> DEV void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> DEV void take_up_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }

// wgmma reads rows of 64 halves from shared memory. Each row's eight pieces of 16 bytes are permuted,
// which spreads them over the banks. The first row is at a multiple of 1,024.
constexpr int SWIZZLED_ROW_BYTES = 128;
template <class Index> DEV Index swizzled_piece(Index row, Index piece) { return row * 8 + (piece ^ row % 8); }

// How wgmma finds such rows. Both of the descriptor's strides are those of 8 rows, so that it serves
// for 16 columns of many rows, and for all the columns of 16.
struct SwizzledRows {
  u32 low;
  DEV explicit SwizzledRows(const void* first) : low(shared_address(first) / 16 | 64 << 16) {}
  DEV u64 from(int piece) const { return 0x40000040ull << 32 | (low + piece); }
};

// wgmma runs on by itself: `open_products`, some of them, `close_products`, and later `await_products`,
// which waits for all but the last PENDING sets. Until then their registers are not to be touched.
DEV void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEV void close_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEV void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving a register's other uses across the calls above.
DEV void hold(float& value) { asm volatile("" : "+f"(value)); }
DEV void hold(u32& value) { asm volatile("" : "+r"(value)); }
template <class T, int COUNT> DEV void hold(T (&values)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; i++) hold(values[i]);
}

// A team's sums += its 64 x 16 values in registers, times 16 columns of 2 * COUNT swizzled rows.
// Each wave's share lies in its registers as for a row of mma.sync's 16 x 8 tiles, and has the same bits.
template <int COUNT> DEV void add_team_products(float (&sums)[COUNT], const Words4& values, u64 rows);

#define EIGHT_SUMS(at)                                                                                   \
  "+f"(sums[at]), "+f"(sums[at + 1]), "+f"(sums[at + 2]), "+f"(sums[at + 3]), "+f"(sums[at + 4]),        \
      "+f"(sums[at + 5]), "+f"(sums[at + 6]), "+f"(sums[at + 7])
#define SUMS_8 EIGHT_SUMS(0)
#define NAMES_8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define SUMS_16 SUMS_8, EIGHT_SUMS(8)
#define NAMES_16 NAMES_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define SUMS_24 SUMS_16, EIGHT_SUMS(16)
#define NAMES_24 NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define SUMS_32 SUMS_24, EIGHT_SUMS(24)
#define NAMES_32 NAMES_24 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define SUMS_48 SUMS_32, EIGHT_SUMS(32), EIGHT_SUMS(40)
#define NAMES_48 NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define SUMS_64 SUMS_48, EIGHT_SUMS(48), EIGHT_SUMS(56)
#define NAMES_64 NAMES_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define SUMS_80 SUMS_64, EIGHT_SUMS(64), EIGHT_SUMS(72)
#define NAMES_80 NAMES_64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define SUMS_88 SUMS_80, EIGHT_SUMS(80)
#define NAMES_88 NAMES_80 ",%80,%81,%82,%83,%84,%85,%86,%87"

#define TEAM_PRODUCTS(count, shape, others)                                                              \
  template <> DEV void add_team_products(float (&sums)[count], const Words4& values, u64 rows) {         \
    asm volatile("wgmma.mma_async.sync.aligned." shape ".f32.f16.f16 {" NAMES_##count "}, " others ", 1, 1, 1, 0;" \
                 : SUMS_##count                                                                          \
                 : "r"(values.at[0]), "r"(values.at[1]), "r"(values.at[2]), "r"(values.at[3]), "l"(rows)); \
  }
TEAM_PRODUCTS(8, "m64n16k16", "{%8,%9,%10,%11}, %12")
TEAM_PRODUCTS(16, "m64n32k16", "{%16,%17,%18,%19}, %20")
TEAM_PRODUCTS(24, "m64n48k16", "{%24,%25,%26,%27}, %28")
TEAM_PRODUCTS(32, "m64n64k16", "{%32,%33,%34,%35}, %36")
TEAM_PRODUCTS(48, "m64n96k16", "{%48,%49,%50,%51}, %52")
TEAM_PRODUCTS(64, "m64n128k16", "{%64,%65,%66,%67}, %68")
TEAM_PRODUCTS(80, "m64n160k16", "{%80,%81,%82,%83}, %84")
TEAM_PRODUCTS(88, "m64n176k16", "{%88,%89,%90,%91}, %92")

// The same, times all 64 columns of 16 swizzled rows.
DEV void add_team_products_down(float (&sums)[32], const Words4& values, u64 rows) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" NAMES_32 "}, {%32,%33,%34,%35}, %36, 1, 1, 1, 1;"
               : SUMS_32
               : "r"(values.at[0]), "r"(values.at[1]), "r"(values.at[2]), "r"(values.at[3]), "l"(rows));
}

// With 16 columns of 64 swizzled rows on both sides. Unless they ADD, the products replace the sums.
template <bool ADD> DEV void team_products(float (&sums)[32], u64 left, u64 right) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" NAMES_32 "}, %32, %33, %34, 1, 1, 0, 0;"
               : SUMS_32
               : "l"(left), "l"(right), "n"((int)ADD));
}
