// Runs a grid a block at a time, with a fiber for each thread. A warp runs until it must wait,
// and each of its lanes from one warp-wide instruction to the next.
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "order.h"

PrivateMemory private_memory;
Index threadIdx, blockIdx, blockDim, gridDim;
bool may_overlap;

// x86-64's callee-saved registers. swapcontext would make a system call each time. The jump predicts
// better than a return, which never goes back to its caller.
extern "C" void switch_stacks(void** save, void* resume);
asm(R"(.text
switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax; jmp *%rax)");

namespace {

constexpr unsigned SAVED_REGISTERS = 6;
constexpr unsigned MOST_DECLARED_SHARED = 48 << 10, MOST_SHARED = 227 << 10, MOST_GRID_YZ = 65535;

enum class Stop { READY, AT_BARRIER, IN_WARP, WAITING, EXITED };

struct Thread {
  void* stack;
  Stop stop;
  Collective instruction;
  bool may_overlap;
  const char* awaited_kind;
  unsigned awaited;
};

Thread threads[MOST_THREADS];
LaneRegisters* registers[MOST_THREADS / WARP][WARP];
void* scheduler;
const KernelImage* running;
bool has_waited, has_progressed;
char failure[512];

void stop_at(Stop stop) {
  Thread& thread = threads[threadIdx.x];
  thread.stop = stop;
  has_progressed |= stop != Stop::WAITING;
  switch_stacks(&thread.stack, scheduler);
}

void run_thread() {
  running->run(private_memory.arguments);
  stop_at(Stop::EXITED);
}

bool fail(const char* message) {
  snprintf(failure, sizeof failure, "%s", message);
  return false;
}

// Until all its lanes have ended, or must wait for other warps.
bool run_warp(unsigned warp) {
  Thread* const lanes = threads + warp * WARP;
  for (;;) {
    unsigned joined = 0, waiting = 0;
    for (unsigned lane = 0; lane < WARP; lane++) {
      Thread& thread = lanes[lane];
      if (thread.stop == Stop::READY || thread.stop == Stop::WAITING) {
        threadIdx.x = warp * WARP + lane, may_overlap = thread.may_overlap;
        switch_stacks(&scheduler, thread.stack);
        if (*failure) return false;
      }
      joined += thread.stop == Stop::IN_WARP, waiting += thread.stop == Stop::WAITING;
    }
    if (!joined || waiting) return true;
    for (unsigned lane = 0; lane < WARP; lane++)
      if (joined < WARP || lanes[lane].instruction != lanes[0].instruction)
        return fail("a warp's lanes diverge at a shuffle, a ballot, a warp barrier or an mma");
    execute(lanes[0].instruction, registers[warp]);
    for (unsigned lane = 0; lane < WARP; lane++) lanes[lane].stop = Stop::READY;
  }
}

bool fail_at_deadlock() {
  int used = snprintf(failure, sizeof failure, "a deadlock in block (%u, %u, %u)", blockIdx.x,
                      blockIdx.y, blockIdx.z);
  const Thread* last = nullptr;
  for (const Thread* thread = threads; thread < threads + blockDim.x && used < (int)sizeof failure; thread++)
    if (thread->stop == Stop::WAITING && (!last || last->awaited != thread->awaited)) {
      used += snprintf(failure + used, sizeof failure - used, "; thread %td waits at the %s %u", thread - threads,
                       thread->awaited_kind, thread->awaited);
      last = thread;
    }
  return false;
}

bool run_block(bool early) {
  memory::begin_block(), barriers_begin_block(), warpgroups_begin_block(running->resident);
  Thread* const end = threads + blockDim.x;
  for (unsigned i = 0; i < blockDim.x; i++) {
    void** stack = (void**)(private_memory.stacks[i] + sizeof private_memory.stacks[i]) - SAVED_REGISTERS - 2;
    stack[SAVED_REGISTERS] = (void*)run_thread;
    threads[i] = {stack, Stop::READY, {}, early};
  }
  const auto any_is = [&](Stop stop) { return std::ranges::find(threads, end, stop, &Thread::stop) != end; };
  for (;;) {
    has_progressed = false;
    for (unsigned warp = 0; warp < blockDim.x / WARP; warp++)
      if (!run_warp(warp)) return false;
    if (any_is(Stop::WAITING)) {
      if (!has_progressed) return fail_at_deadlock();
      continue;
    }
    if (!any_is(Stop::AT_BARRIER)) break;
    order::pass_block_barrier();
    for (Thread* thread = threads; thread < end; thread++)
      if (thread->stop == Stop::AT_BARRIER) thread->stop = Stop::READY;
  }
  for (const char* message : {barriers_end_block(), warpgroups_end_block()})
    if (message) return fail(message);
  return true;
}

bool run_grid(unsigned dynamic_bytes, unsigned argument_bytes, const char* arguments, bool early) {
  const unsigned declared = running->shared_end - running->shared;
  if (!gridDim.x || !gridDim.y || !gridDim.z || gridDim.y > MOST_GRID_YZ || gridDim.z > MOST_GRID_YZ)
    return fail("the grid is empty, or over CUDA's limits");
  if (!blockDim.x || blockDim.x > MOST_THREADS || blockDim.x % WARP)
    return fail("a block must be 1 to 32 whole warps");
  if (declared > MOST_DECLARED_SHARED || declared + dynamic_bytes > MOST_SHARED)
    return fail("too much shared memory");
  if (argument_bytes != running->argument_bytes || argument_bytes > sizeof private_memory.arguments)
    return fail("the arguments are not the size of the kernel's parameters, or are over 4 KiB");
  memcpy(private_memory.arguments, arguments, argument_bytes);
  memory::begin_kernel(*running, dynamic_bytes, early);
  has_waited = false;
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
        if (!run_block(early)) return false;
  if (early && !has_waited) return fail("no thread calls await_inputs, so it may end before the kernel ahead");
  return true;
}

}

void machine::fault(const char* format, ...) {
  const int used = snprintf(failure, sizeof failure, "thread %u of block (%u, %u, %u): ", threadIdx.x,
                            blockIdx.x, blockIdx.y, blockIdx.z);
  va_list values;
  va_start(values, format);
  vsnprintf(failure + used, sizeof failure - used, format, values);
  va_end(values);
  stop_at(Stop::EXITED);
  __builtin_unreachable();
}

void machine::join_warp(Collective instruction, LaneRegisters& own) {
  threads[threadIdx.x].instruction = instruction;
  registers[threadIdx.x / WARP][threadIdx.x % WARP] = &own;
  stop_at(Stop::IN_WARP);
}

void converge() {
  LaneRegisters none;
  machine::join_warp(Collective::CONVERGE, none);
}

void wait_at(const char* what, unsigned which) {
  Thread& thread = threads[threadIdx.x];
  thread.awaited_kind = what, thread.awaited = which;
  stop_at(Stop::WAITING);
}

void note_progress() { has_progressed = true; }

void machine::sync_threads() { stop_at(Stop::AT_BARRIER); }

void machine::await_earlier_kernels() {
  threads[threadIdx.x].may_overlap = may_overlap = false;
  has_waited = true;
}

// Returns what went wrong, or an empty string.
extern "C" __attribute__((visibility("default"))) const char* host_launch(
    const KernelImage* image, unsigned x, unsigned y, unsigned z, unsigned block_threads,
    unsigned dynamic_bytes, unsigned argument_bytes, const char* arguments, bool early) {
  running = image, gridDim = {x, y, z}, blockDim = {block_threads, 1, 1}, *failure = 0;
  if (!run_grid(dynamic_bytes, argument_bytes, arguments, early)) memory::forget_shared();
  return failure;
}
