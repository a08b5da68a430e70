// Watches every access. Kernels are built with GCC's sanitizers, whose calls come here instead.
//
// Global memory: an access lies within an allocation, and races with no other warp's. Until its
// griddepcontrol.wait, a thread of an early launch writes nothing, and reads nothing that a kernel which
// may still be running has written.
// Shared memory: an access lies within the block's, and a barrier parts it from any other thread's write.
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "runtime.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

using machine::fault;

namespace {

constexpr unsigned char POISON = 0xff;  // a NaN in every float type

bool lies_within(const void* at, size_t bytes, const void* first, size_t size) {
  const size_t offset = (uintptr_t)at - (uintptr_t)first;
  return offset < size && offset + bytes <= size;
}

// Time moves on at each kernel, block and barrier.
struct Touch { unsigned time, thread; };
struct History { Touch write, read; };
unsigned now = 1, kernel_start, block_start, last_barrier, last_warp_barriers[MOST_THREADS / WARP];

// Each allocation starts a slot of the address space, so that an address names it.
constexpr size_t SLOT_BYTES = 1 << 30, SLOTS = 8192, MOST_HISTORIES = 2 << 20;
char* const arena =
    (char*)mmap(nullptr, SLOTS * SLOT_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

struct Allocation {
  size_t bytes;
  std::vector<unsigned> writers;   // for each word, the last launch that wrote it
  std::vector<History> histories;  // for each byte, if there are at most MOST_HISTORIES
} allocations[SLOTS];

unsigned this_launch, oldest_running_launch;

// A warp's own lanes do not count: those past a row's end read a neighbour's values, and drop them.
bool is_of_rival_warp(Touch other) {
  return other.time >= kernel_start &&
         (other.time < block_start || (other.time >= last_barrier && other.thread / WARP != threadIdx.x / WARP));
}

// For speed, an access of whole words is noted at their first bytes alone.
void check_races(History* first, size_t bytes, bool writes) {
  for (size_t i = 0; i < bytes; i += 4) {
    auto& [write, read] = first[i];
    if (is_of_rival_warp(write) || (writes && is_of_rival_warp(read)))
      fault("a race in global memory with another warp");
    if (!is_of_rival_warp(read)) (writes ? write : read) = {now, threadIdx.x};
  }
}

void touch_global(const void* at, size_t bytes, bool writes) {
  const size_t slot = ((uintptr_t)at - (uintptr_t)arena) / SLOT_BYTES;
  const size_t offset = ((uintptr_t)at - (uintptr_t)arena) % SLOT_BYTES;
  const char* const verb = writes ? "writes" : "reads";
  if (slot >= SLOTS) fault("%s %zu bytes at %p, outside shared memory and every allocation", verb, bytes, at);
  auto& [size, writers, histories] = allocations[slot];
  if (offset + bytes > size)
    fault("%s %zu bytes at offset %zu of an allocation of %zu", verb, bytes, offset, size);
  const size_t first = offset / 4, end = (offset + bytes + 3) / 4;
  if (writes) {
    if (may_overlap) fault("writes global memory before await_inputs");
    if (writers.empty()) writers.resize((size + 3) / 4), histories.resize(size > MOST_HISTORIES ? 0 : size);
    std::fill(writers.data() + first, writers.data() + end, this_launch);
  } else if (may_overlap && !writers.empty()) {
    for (size_t word = first; word < end; word++)
      if (writers[word] >= oldest_running_launch && writers[word] < this_launch)
        fault("reads, before await_inputs, what the kernel %u ahead of it writes",
              this_launch - writers[word]);
  }
  if (!histories.empty()) check_races(&histories[offset], bytes, writes);
}

// Shared addresses count through the kernel's own variables, and then the dynamic memory.
KernelImage kernel;
unsigned declared_bytes, dynamic_start, dynamic_bytes;
struct { alignas(16) char guard[4096], bytes[256 << 10]; } dynamic;

constexpr unsigned HISTORY_BYTES = 2;  // no kernel stores less to shared memory
History histories[sizeof dynamic.bytes / HISTORY_BYTES];

bool is_unordered(Touch other) {
  const unsigned warp = threadIdx.x / WARP;
  return other.time >= last_barrier && other.thread != threadIdx.x &&
         (other.thread / WARP != warp || other.time >= last_warp_barriers[warp]);
}

void touch_shared(unsigned address, size_t bytes, bool writes) {
  for (unsigned i = address / HISTORY_BYTES; i * HISTORY_BYTES < address + bytes; i++) {
    auto& [write, read] = histories[i];
    // A warp's lanes may all store one value, which saves a branch.
    if (is_unordered(write) && !(writes && write.thread / WARP == threadIdx.x / WARP))
      fault("a race: uses shared address %u, which thread %u wrote", address, write.thread);
    if (!is_unordered(read)) (writes ? write : read) = {now, threadIdx.x};
    else if (writes) fault("a race: writes shared address %u, which thread %u read", address, read.thread);
  }
}

inline void touch(const void* at, size_t bytes, bool writes) {
  if (lies_within(at, 0, &private_memory, sizeof private_memory)) return;
  if (lies_within(at, bytes, dynamic.bytes, dynamic_bytes))
    touch_shared(dynamic_start + ((char*)at - dynamic.bytes), bytes, writes);
  else if (lies_within(at, bytes, kernel.shared, declared_bytes))
    touch_shared((char*)at - kernel.shared, bytes, writes);
  else if (writes || !lies_within(at, bytes, kernel.constants, kernel.shared - kernel.constants))
    touch_global(at, bytes, writes);
}

void check_aligned(const void* at, size_t alignment) {
  if ((uintptr_t)at % alignment) fault("a misaligned access of %zu bytes at %p", alignment, at);
}

// cp.async: its destination is undefined from its start until the wait for its group.
constexpr unsigned COPY_BYTES = 16;
struct Copy { char* to; const void* from; unsigned group; };
struct { std::vector<Copy> started; unsigned groups; } copies[MOST_THREADS];

}

void memory::begin_kernel(const KernelImage& image, unsigned bytes, bool early) {
  kernel = image, declared_bytes = image.shared_end - image.shared;
  dynamic_start = (declared_bytes + 15) / 16 * 16, dynamic_bytes = bytes;
  this_launch++, kernel_start = ++now;
  if (!early) oldest_running_launch = this_launch;
}

void memory::begin_block() {
  memset(kernel.shared, POISON, declared_bytes);
  memset(dynamic.bytes, POISON, dynamic_bytes);
  for (unsigned i = 0; i < blockDim.x; i++) copies[i].started.clear();
  block_start = last_barrier = ++now;
}

void memory::order_block() { last_barrier = ++now; }
void memory::order_warp(unsigned warp) { last_warp_barriers[warp] = ++now; }

void* machine::dynamic_shared() { return dynamic.bytes; }

unsigned machine::shared_address(const void* at) {
  if (lies_within(at, 1, kernel.shared, declared_bytes)) return (char*)at - kernel.shared;
  if (!lies_within(at, 1, dynamic.bytes, dynamic_bytes)) fault("%p is outside shared memory", at);
  return dynamic_start + ((char*)at - dynamic.bytes);
}

// Like reads, atomics race with writes but not with each other.
void machine::check_atomic(const void* at, unsigned bytes) {
  check_aligned(at, bytes), touch(at, bytes, false);
}

void machine::load_global(void* to, const void* from, unsigned bytes) {
  check_aligned(from, bytes), touch_global(from, bytes, false), memcpy(to, from, bytes);
}

void machine::store_global(void* to, const void* from, unsigned bytes) {
  check_aligned(to, bytes), touch_global(to, bytes, true), memcpy(to, from, bytes);
}

void machine::start_copy(unsigned address, const void* from) {
  char* to = address < dynamic_start ? kernel.shared + address : dynamic.bytes + (address - dynamic_start);
  check_aligned(from, COPY_BYTES), touch_global(from, COPY_BYTES, false);
  check_aligned(to, COPY_BYTES), touch(to, COPY_BYTES, true);
  memset(to, POISON, COPY_BYTES);
  copies[threadIdx.x].started.push_back({to, from, copies[threadIdx.x].groups});
}

void machine::commit_copies() { copies[threadIdx.x].groups++; }

void machine::await_copies(unsigned pending) {
  auto& own = copies[threadIdx.x];
  auto copy = own.started.begin();
  for (; copy != own.started.end() && own.groups - copy->group > pending; copy++)
    touch(copy->to, COPY_BYTES, true), memcpy(copy->to, copy->from, COPY_BYTES);
  own.started.erase(own.started.begin(), copy);
}

// Null if there is no room.
EXPORTED void* host_allocate(size_t bytes) {
  const size_t slot = std::ranges::find(allocations, 0u, &Allocation::bytes) - allocations;
  char* const at = arena + slot * SLOT_BYTES;
  if (slot == SLOTS || bytes > SLOT_BYTES || mprotect(at, bytes, PROT_READ | PROT_WRITE)) return nullptr;
  allocations[slot].bytes = bytes;
  return memset(at, POISON, bytes);
}

EXPORTED void host_release(char* at) {
  Allocation& allocation = allocations[(at - arena) / SLOT_BYTES];
  madvise(at, allocation.bytes, MADV_DONTNEED);
  allocation = {};
}

#define WATCH(bytes)                                                        \
  EXPORTED void __tsan_read##bytes(void* at) { touch(at, bytes, false); }   \
  EXPORTED void __tsan_write##bytes(void* at) { touch(at, bytes, true); }
WATCH(1) WATCH(2) WATCH(4) WATCH(8) WATCH(16)
EXPORTED void __tsan_read_range(void* at, size_t bytes) { touch(at, bytes, false); }
EXPORTED void __tsan_write_range(void* at, size_t bytes) { touch(at, bytes, true); }
EXPORTED void __tsan_init() {}

struct SourceLine { const char* file; unsigned line; };
#define REPORT(check, message)                                   \
  EXPORTED void __ubsan_handle_##check##_abort(SourceLine* at) { \
    fault("%s:%u: " message, at->file, at->line);                \
  }
REPORT(type_mismatch_v1, "a misaligned access")
REPORT(shift_out_of_bounds, "a shift by the whole width or more, which NVIDIA clamps and AMD wraps")
REPORT(divrem_overflow, "a division by zero")
