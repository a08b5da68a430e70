// Named barriers, mbarriers, and the asynchronous copies that end at them.
// A copy ends as late as it can, when a thread waits for it. Until then its destination holds NaNs.
#include <cstdint>
#include <cstring>
#include <deque>
#include <vector>

#include "order.h"

namespace {

struct Copy {
  unsigned to, bytes, read_bytes;
  const void* from;
  unsigned group;
};

struct {
  std::vector<Copy> started;
  unsigned groups;
} copies[MOST_THREADS];

// A bulk copy, or the arrival that follows a thread's cp.async.
struct Report {
  bool bulk;
  std::vector<Copy> copies;
};

struct Barrier {
  unsigned address, expected, pending, phase;
  int pending_bytes;
  Clock gathered, completed;
  std::deque<Report> reports;

  void settle() {
    if (pending || pending_bytes) return;
    phase++, pending = expected, completed = gathered;
  }
};

constexpr unsigned NAMED_BARRIERS = 16, BARRIER_BYTES = 8, MOST_COUNT = (1 << 20) - 1;
Barrier barriers[MOST_BARRIERS], named_barriers[NAMED_BARRIERS];
unsigned barrier_count;

Barrier* barrier_if_any(unsigned address) {
  Barrier* const found = std::ranges::find(barriers, barriers + barrier_count, address, &Barrier::address);
  return found == barriers + barrier_count ? nullptr : found;
}

Barrier& barrier_at(unsigned address) {
  memory::touch_shared(address, BARRIER_BYTES, false);
  Barrier* const barrier = barrier_if_any(address);
  if (!barrier || memcmp(memory::shared(address, BARRIER_BYTES), &barrier, BARRIER_BYTES))
    machine::fault("shared address %u holds no mbarrier", address);
  return *barrier;
}

unsigned agent_of(const Barrier& barrier) { return MOST_WARPS + (&barrier - barriers); }

void count_arrivals(Barrier& barrier, unsigned count) {
  if (count > barrier.pending) machine::fault("a barrier has more arrivals in one phase than it expects");
  barrier.pending -= count;
  barrier.settle(), note_progress();
}

Copy begin(unsigned to, const void* from, unsigned bytes, unsigned read_bytes, unsigned alignment) {
  char* const at = memory::shared(to, bytes);
  if (to % alignment || (uintptr_t)from % alignment || bytes % alignment) machine::fault("a misaligned copy");
  if (read_bytes) memory::touch_global(from, read_bytes, false);
  memory::touch_shared(to, bytes, true);
  memset(at, POISON, bytes);
  return {to, bytes, read_bytes, from, copies[threadIdx.x].groups};
}

void finish(const Copy& copy) {
  char* const at = memory::shared(copy.to, copy.bytes);
  memset((char*)memcpy(at, copy.from, copy.read_bytes) + copy.read_bytes, 0, copy.bytes - copy.read_bytes);
}

void take_report(Barrier& barrier) {
  const Report report = std::move(barrier.reports.front());
  barrier.reports.pop_front();
  for (const Copy& copy : report.copies) {
    finish(copy);
    memory::note_write(copy.to, copy.bytes, {order::now, agent_of(barrier) * WARP}, report.bulk);
    barrier.pending_bytes -= report.bulk ? copy.bytes : 0;
  }
  barrier.gathered.past[agent_of(barrier)] = ++order::now;
  count_arrivals(barrier, !report.bulk);
}

void report_later(Barrier& barrier, Report report) {
  for (const Copy& copy : report.copies)
    memory::note_write(copy.to, copy.bytes, {IN_FLIGHT, agent_of(barrier) * WARP}, report.bulk);
  barrier.reports.push_back(std::move(report)), note_progress();
}

}

void barriers_begin_block() {
  barrier_count = 0;
  for (Barrier& barrier : named_barriers) barrier.pending = 0;
  for (unsigned i = 0; i < blockDim.x; i++) copies[i].started.clear();
}

const char* barriers_end_block() {
  for (unsigned i = 0; i < barrier_count; i++)
    for (const Report& report : barriers[i].reports)
      if (!report.copies.empty()) return "a block ends with copies to its shared memory in flight";
  return nullptr;
}

void machine::join_named_barrier(unsigned name, unsigned threads, bool waits) {
  if (!name || name >= NAMED_BARRIERS) fault("barrier %u is __syncthreads' own, or does not exist", name);
  converge();
  Barrier& barrier = named_barriers[name];
  if (!barrier.pending) barrier.pending = barrier.expected = threads;
  if (threads % WARP || threads != barrier.expected) fault("barrier %u is given unequal or odd counts", name);
  const unsigned phase = barrier.phase;
  order::release(barrier.gathered);
  if (!--barrier.pending) barrier.phase++, barrier.completed = barrier.gathered, note_progress();
  if (!waits) return;
  while (barrier.phase == phase) wait_at("named barrier", name);
  order::acquire(barrier.completed);
  converge();
}

void machine::create_barrier(unsigned address, unsigned arrivals) {
  if (address % BARRIER_BYTES || !arrivals || arrivals > MOST_COUNT) fault("a misaligned mbarrier, or a bad count");
  Barrier* barrier = barrier_if_any(address);
  if (!barrier && barrier_count == MOST_BARRIERS) fault("only %u mbarriers are modelled", MOST_BARRIERS);
  if (!barrier) barrier = &barriers[barrier_count++];
  *barrier = {address, arrivals, arrivals};
  memory::touch_shared(address, BARRIER_BYTES, true);
  memcpy(memory::shared(address, BARRIER_BYTES), &barrier, BARRIER_BYTES);
}

void machine::arrive(unsigned address, unsigned count, unsigned expected_bytes) {
  Barrier& barrier = barrier_at(address);
  if ((barrier.pending_bytes += expected_bytes) > (int)MOST_COUNT) fault("an mbarrier expects too many bytes");
  if (!count) return;
  order::release(barrier.gathered);
  count_arrivals(barrier, count);
}

void machine::await_phase(unsigned address, unsigned parity) {
  if (parity > 1) fault("a phase's parity is 0 or 1, not %u", parity);
  Barrier& barrier = barrier_at(address);
  while (barrier.phase % 2 == parity)
    if (barrier.reports.empty()) wait_at("mbarrier at shared address", address);
    else take_report(barrier);
  order::acquire(barrier.completed);
}

void machine::fence_async_proxy() {
  Clock& clock = order::clocks[order::own_warp()];
  for (unsigned i = 0; i < AGENTS; i++) clock.fenced[i] = std::max(clock.past[i], order::last_block_barrier);
  clock.fenced[order::own_warp()] = ++order::now;
}

void machine::start_copy(unsigned to, const void* from, unsigned bytes, unsigned read_bytes) {
  copies[threadIdx.x].started.push_back(begin(to, from, bytes, read_bytes, bytes));
}

void machine::commit_copies() { copies[threadIdx.x].groups++; }

void machine::await_copies(unsigned pending) {
  auto& own = copies[threadIdx.x];
  auto copy = own.started.begin();
  for (; copy != own.started.end() && own.groups - copy->group > pending; copy++)
    memory::touch_shared(copy->to, copy->bytes, true), finish(*copy);
  own.started.erase(own.started.begin(), copy);
}

// Unlike the thread's own arrival, this one publishes nothing else that it wrote.
void machine::arrive_after_copies(unsigned address) {
  report_later(barrier_at(address), {false, std::move(copies[threadIdx.x].started)});
  copies[threadIdx.x].started.clear();
}

void machine::start_bulk_copy(unsigned to, const void* from, unsigned bytes, unsigned address) {
  report_later(barrier_at(address), {true, {begin(to, from, bytes, bytes, 16)}});
}
