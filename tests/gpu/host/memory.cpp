// Watches every access. Kernels are built with GCC's sanitizers, whose calls come here instead.
//
// Global memory: an access lies within an allocation, and races with no other warp's. Until its
// griddepcontrol.wait, a thread of an early launch reads nothing that a kernel which may still be running has
// written, and writes only what its own kernel has read, and no such kernel has.
// Shared memory: an access lies within the block's, and a barrier parts it from any other thread's write.
// A wgmma reads in the async proxy, so a fence.proxy.async must also follow any write but a bulk copy's.
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "order.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

using machine::fault;
using order::now;

namespace {

bool lies_within(const void* at, size_t bytes, const void* first, size_t size) {
  const size_t offset = (uintptr_t)at - (uintptr_t)first;
  return offset < size && offset + bytes <= size;
}

struct History { Touch write, read; };
unsigned kernel_start, block_start;

// Each allocation starts a slot of the address space, so that an address names it.
constexpr size_t SLOT_BYTES = 1 << 30, SLOTS = 8192, MOST_HISTORIES = 2 << 20;
char* const arena =
    (char*)mmap(nullptr, SLOTS * SLOT_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

struct Allocation {
  size_t bytes;
  std::vector<unsigned> writers;   // for each word, the last launch that wrote it
  std::vector<unsigned> readers;   // and the first that read it, of those that may be running
  std::vector<History> histories;  // for each byte, if there are at most MOST_HISTORIES
} allocations[SLOTS];

unsigned this_launch, oldest_running_launch;

// A warp's own lanes do not count: those past a row's end read a neighbour's values, and drop them.
bool is_of_rival_warp(Touch other) {
  return other.time >= kernel_start &&
         (other.time < block_start || (other.thread / WARP != order::own_warp() && !order::is_past(other)));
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

// Shared addresses count through the kernel's own variables, and then the dynamic memory. As on an H100,
// they leave out the first KiB, and agree with generic addresses in their last ten bits.
constexpr unsigned RESERVED_SHARED = 1024, SHARED_SPAN = 256 << 10;
KernelImage kernel;
unsigned declared_start, declared_bytes, dynamic_start, dynamic_bytes;
struct { alignas(RESERVED_SHARED) char guard[4096], bytes[SHARED_SPAN]; } dynamic;

constexpr unsigned CELL_BYTES = 2, CELLS = SHARED_SPAN / CELL_BYTES;  // no kernel stores less to shared memory
struct Cell {
  Touch write;
  unsigned readers;  // a bit for each warp that has read since
  bool in_async_proxy;
} cells[CELLS];
Touch reads[MOST_WARPS][CELLS];
unsigned char async_reads[MOST_WARPS][CELLS];  // how many are in flight

bool is_unordered(Touch other) { return other.thread != threadIdx.x && !order::is_past(other); }

void check_write_is_past(unsigned address, Touch write) {
  if (!is_unordered(write)) return;
  if (write.thread < MOST_THREADS)
    fault("a race: uses shared address %u, which thread %u wrote", address, write.thread);
  fault("a race: uses shared address %u, but has not waited for the copy to it", address);
}

void check_reads_are_past(unsigned cell) {
  for (unsigned readers = cells[cell].readers; readers; readers &= readers - 1) {
    const unsigned warp = __builtin_ctz(readers), address = cell * CELL_BYTES;
    if (async_reads[warp][cell]) fault("a race: writes shared address %u, which a wgmma is reading", address);
    if (is_unordered(reads[warp][cell]))
      fault("a race: writes shared address %u, which thread %u read", address, reads[warp][cell].thread);
  }
}

void note_read(unsigned cell) {
  Touch& read = reads[order::own_warp()][cell];
  const unsigned own = 1u << order::own_warp();
  read = {now, (cells[cell].readers & own) && is_unordered(read) ? read.thread : threadIdx.x};
  cells[cell].readers |= own;
}

inline void touch(const void* at, size_t bytes, bool writes) {
  if (lies_within(at, 0, &private_memory, sizeof private_memory)) return;
  if (lies_within(at, bytes, dynamic.bytes + dynamic_start, dynamic_bytes))
    memory::touch_shared((char*)at - dynamic.bytes, bytes, writes);
  else if (lies_within(at, bytes, kernel.shared, declared_bytes))
    memory::touch_shared(declared_start + ((char*)at - kernel.shared), bytes, writes);
  else if (writes || !lies_within(at, bytes, kernel.constants, kernel.shared - kernel.constants))
    memory::touch_global(at, bytes, writes);
}

void check_aligned(const void* at, size_t alignment) {
  if ((uintptr_t)at % alignment) fault("a misaligned access of %zu bytes at %p", alignment, at);
}

}

void memory::begin_kernel(const KernelImage& image, unsigned bytes, bool early) {
  kernel = image, declared_bytes = image.shared_end - image.shared, dynamic_bytes = bytes;
  declared_start = RESERVED_SHARED + (declared_bytes ? (uintptr_t)image.shared % RESERVED_SHARED : 0);
  dynamic_start = (declared_start + declared_bytes + image.dynamic_alignment - 1) & -image.dynamic_alignment;
  this_launch++, kernel_start = ++now;
  if (!early) oldest_running_launch = this_launch;
}

void memory::begin_block() {
  memset(kernel.shared, POISON, declared_bytes);
  memset(dynamic.bytes + dynamic_start, POISON, dynamic_bytes);
  block_start = order::last_block_barrier = ++now;
}

void memory::forget_shared() { memset(cells, 0, sizeof cells), memset(async_reads, 0, sizeof async_reads); }

void memory::touch_global(const void* at, size_t bytes, bool writes) {
  const size_t slot = ((uintptr_t)at - (uintptr_t)arena) / SLOT_BYTES;
  const size_t offset = ((uintptr_t)at - (uintptr_t)arena) % SLOT_BYTES;
  const char* const verb = writes ? "writes" : "reads";
  if (slot >= SLOTS) fault("%s %zu bytes at %p, outside shared memory and every allocation", verb, bytes, at);
  auto& [size, writers, readers, histories] = allocations[slot];
  if (offset + bytes > size)
    fault("%s %zu bytes at offset %zu of an allocation of %zu", verb, bytes, offset, size);
  const size_t first = offset / 4, end = (offset + bytes + 3) / 4;
  if (writes) {
    if (writers.empty()) {
      writers.resize((size + 3) / 4), readers.resize(writers.size());
      histories.resize(size > MOST_HISTORIES ? 0 : size);
    }
    for (size_t word = first; may_overlap && word < end; word++)
      if (readers[word] != this_launch) fault("writes global memory before await_inputs");
    std::fill(writers.data() + first, writers.data() + end, this_launch);
  } else if (!writers.empty()) {
    for (size_t word = first; word < end; word++) {
      if (may_overlap && writers[word] >= oldest_running_launch && writers[word] < this_launch)
        fault("reads, before await_inputs, what the kernel %u ahead of it writes",
              this_launch - writers[word]);
      if (readers[word] < oldest_running_launch) readers[word] = this_launch;
    }
  }
  if (!histories.empty()) check_races(&histories[offset], bytes, writes);
}

char* memory::shared(unsigned address, unsigned bytes) {
  if (address >= dynamic_start && address - dynamic_start + size_t(bytes) <= dynamic_bytes)
    return dynamic.bytes + address;
  if (address < declared_start || address - declared_start + size_t(bytes) > declared_bytes)
    fault("%u bytes at shared address %u are outside shared memory", bytes, address);
  return kernel.shared + (address - declared_start);
}

#define FOR_EACH_CELL(cell, address, bytes) \
  for (unsigned cell = (address) / CELL_BYTES; cell * CELL_BYTES < (address) + (bytes); cell++)

void memory::touch_shared(unsigned address, size_t bytes, bool writes) {
  if (address + bytes > SHARED_SPAN) fault("shared address %u is outside shared memory", address);
  FOR_EACH_CELL(cell, address, bytes) {
    // A warp's lanes may all store one value, which saves a branch.
    if (!writes || cells[cell].write.thread / WARP != order::own_warp())
      check_write_is_past(address, cells[cell].write);
    if (writes) check_reads_are_past(cell), cells[cell] = {{now, threadIdx.x}};
    else note_read(cell);
  }
}

void memory::note_write(unsigned address, unsigned bytes, Touch writer, bool in_async_proxy) {
  FOR_EACH_CELL(cell, address, bytes) cells[cell].write = writer, cells[cell].in_async_proxy = in_async_proxy;
}

void memory::begin_async_read(unsigned address, unsigned bytes) {
  const Clock& clock = order::clocks[order::own_warp()];
  FOR_EACH_CELL(cell, address, bytes) {
    const Touch write = cells[cell].write;
    check_write_is_past(address, write);
    if (write.time >= block_start && !cells[cell].in_async_proxy && write.time >= clock.fenced[write.thread / WARP])
      fault("a wgmma reads shared address %u with no fence.proxy.async after its write", address);
    note_read(cell), async_reads[order::own_warp()][cell]++;
  }
}

void memory::end_async_read(unsigned address, unsigned bytes) {
  FOR_EACH_CELL(cell, address, bytes) note_read(cell), async_reads[order::own_warp()][cell]--;
}

void* machine::dynamic_shared() { return dynamic.bytes + dynamic_start; }

unsigned machine::shared_address(const void* at) {
  if (lies_within(at, 1, kernel.shared, declared_bytes)) return declared_start + ((char*)at - kernel.shared);
  if (!lies_within(at, 1, dynamic_shared(), dynamic_bytes)) fault("%p is outside shared memory", at);
  return (char*)at - dynamic.bytes;
}

// Like reads, atomics race with writes but not with each other.
void machine::check_atomic(const void* at, unsigned bytes) {
  check_aligned(at, bytes), touch(at, bytes, false);
}

void machine::load_global(void* to, const void* from, unsigned bytes) {
  check_aligned(from, bytes), memory::touch_global(from, bytes, false), memcpy(to, from, bytes);
}

void machine::store_global(void* to, const void* from, unsigned bytes) {
  check_aligned(to, bytes), memory::touch_global(to, bytes, true), memcpy(to, from, bytes);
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
