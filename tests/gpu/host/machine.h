// What a kernel, compiled as host C++, asks of the model of an NVIDIA GPU.
#pragma once

struct Index { unsigned x, y, z; };

enum class Collective {
  SHUFFLE, BALLOT, MAXIMUM, SYNC_WARP, CONVERGE, MMA_F16, MMA_BF16, MMA_TF32, MMA_S8_K16, MMA_S8_K32
};

// A lane's registers in an instruction that the whole warp executes. The results replace `c`.
struct LaneRegisters { unsigned a[4], b[2], c[4]; };

struct SharedMatrix {
  unsigned long descriptor;
  bool transposed;  // its rows, not its depths, are next to each other
};

// A lane's operands of a wgmma.m64nNk16.
struct GroupProduct {
  Collective kind;
  unsigned columns;
  float* const* sums;
  const unsigned* a_words;  // or null, for `a`
  SharedMatrix a, b;
  bool adds, negated;
};

struct KernelImage {
  void (*run)(const char* arguments);
  unsigned long argument_bytes;
  const char* constants;  // they reach up to `shared`
  char *shared, *shared_end;
  unsigned dynamic_alignment;
  unsigned resident;  // the blocks that share an SM's registers
};

#pragma GCC visibility push(default)
namespace machine {

[[noreturn]] void fault(const char* format, ...) __attribute__((format(printf, 1, 2)));

void join_warp(Collective instruction, LaneRegisters& registers);
void sync_threads();
void await_earlier_kernels();

void* dynamic_shared();
unsigned shared_address(const void* generic);
void check_atomic(const void* at, unsigned bytes);
void load_global(void* to, const void* from, unsigned bytes);
void store_global(void* to, const void* from, unsigned bytes);

// barriers.cpp. An mbarrier is given by its shared address.
void join_named_barrier(unsigned name, unsigned threads, bool waits);
void create_barrier(unsigned barrier, unsigned arrivals);
void arrive(unsigned barrier, unsigned count, unsigned expected_bytes);
void await_phase(unsigned barrier, unsigned parity);
void fence_async_proxy();
void start_copy(unsigned shared, const void* global, unsigned bytes, unsigned read_bytes);
void commit_copies();
void await_copies(unsigned pending_groups);
void arrive_after_copies(unsigned barrier);
void start_bulk_copy(unsigned shared, const void* global, unsigned bytes, unsigned barrier);

// warpgroup.cpp
void start_product(const GroupProduct& product);
void fence_products();
void commit_products();
void await_products(unsigned pending_groups);
void set_registers(unsigned count, bool grows);

}
#pragma GCC visibility pop
