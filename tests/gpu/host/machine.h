// What a kernel, compiled as host C++, asks of the model of an NVIDIA GPU.
#pragma once

struct Index { unsigned x, y, z; };

enum class Collective {
  SHUFFLE, BALLOT, MAXIMUM, SYNC_WARP, MMA_F16, MMA_BF16, MMA_TF32, MMA_S8_K16, MMA_S8_K32
};

// A lane's registers in an instruction that the whole warp executes. The results replace `c`.
struct LaneRegisters { unsigned a[4], b[2], c[4]; };

struct KernelImage {
  void (*run)(const char* arguments);
  unsigned long argument_bytes;
  const char* constants;  // they reach up to `shared`
  char *shared, *shared_end;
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
void start_copy(unsigned shared, const void* global);
void commit_copies();
void await_copies(unsigned pending_groups);

}
#pragma GCC visibility pop
