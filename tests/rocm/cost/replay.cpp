#include "replay.h"

#include <algorithm>
#include <utility>

namespace {

constexpr u64 NEVER = ~0ull;

// When each of a wave's latest accesses of one kind ends. They end in order.
class Pending {
 public:
  static constexpr u32 MOST = 63;
  void add(u64 end) { ends[count++ % (MOST + 1)] = end; }
  u64 down_to(u32 allowed) const { return count > allowed ? ends[(count - allowed - 1) % (MOST + 1)] : 0; }

 private:
  u64 ends[MOST + 1];
  u32 count = 0;
};

struct Seat;

struct Runner {
  const Event *next = nullptr, *end = nullptr;
  u64 ready = NEVER, scalar_loads_end = 0;
  u32 simd = 0;
  bool at_barrier = false;
  Seat* seat = nullptr;
  Pending loads, lds;
};

struct Seat {
  std::vector<Runner> waves;
  u32 number = 0, running = 0, arrived = 0;
  u64 began = 0, latest = 0;  // the second, of the arrivals and ends so far
};

struct Simd {
  std::vector<Runner*> waves;  // oldest first
  u64 free = 0;
  Runner* chosen = nullptr;
  u64 start = NEVER;  // of the chosen wave's next event

  void choose() {
    start = NEVER;
    for (Runner* wave : waves) {
      if (wave->ready >= start) continue;
      u64 at = wave->next->kind == Event::Vector && wave->next->pipe_clocks ? std::max(wave->ready, free) : wave->ready;
      if (at < start) start = at, chosen = wave;
    }
  }
};

struct SimdPair {
  u64 lds_free = 0, queue_free = 0, latest_answer = 0;
};

class Processor {
 public:
  Processor(const Chip& chip, Latencies latencies, std::span<const GroupTrace* const> groups, u32 count, bool refill)
      : latencies(latencies), groups(groups), refill(refill), simds(chip.simds), pairs(chip.simds / 2), seats(count) {}

  Lifetimes run() {
    for (Seat& seat : seats) begin(seat, 0);
    const u32 wanted = refill ? groups.size() : seats.size();
    while (ended < wanted) {
      if (std::exchange(unsettled, false))
        for (Simd& simd : simds) simd.choose();
      Simd& simd = *std::ranges::min_element(simds, {}, &Simd::start);
      issue(*simd.chosen, simd.start);
      simd.choose();
    }
    return {total / wanted, longest};
  }

 private:
  void begin(Seat& seat, u64 now) {
    const GroupTrace& group = *groups[begun % groups.size()];
    seat = {std::vector<Runner>(group.waves.size()), begun++, u32(group.waves.size()), 0, now, now};
    for (u32 index = 0; index < seat.waves.size(); index++) {
      Runner& wave = seat.waves[index];
      wave.next = group.waves[index].data(), wave.end = wave.next + group.waves[index].size();
      wave.ready = now, wave.seat = &seat;
      wave.simd = std::ranges::min_element(simds, {}, [](const Simd& simd) { return simd.waves.size(); }) - simds.begin();
      simds[wave.simd].waves.push_back(&wave);
    }
    unsettled = true;
  }

  void issue(Runner& wave, u64 now) {
    const Event& event = *wave.next++;
    SimdPair& pair = pairs[wave.simd / 2];
    const u32 latency = event.from_memory ? latencies.memory : latencies.cache;
    wave.ready = now + 1;
    switch (event.kind) {
      case Event::Vector:
        wave.ready = now + event.pipe_clocks;
        if (event.pipe_clocks) simds[wave.simd].free = wave.ready;
        break;
      case Event::Lds:
        pair.lds_free = std::max(now, pair.lds_free) + event.pipe_clocks;
        wave.lds.add(pair.lds_free + latencies.lds);
        wave.ready = std::max(wave.ready, wave.lds.down_to(Pending::MOST));
        break;
      case Event::Load: case Event::Store:
        pair.queue_free = std::max(now, pair.queue_free) + event.pipe_clocks;
        if (event.kind == Event::Store) break;
        pair.latest_answer = std::max(pair.latest_answer + event.pipe_clocks, pair.queue_free + latency);
        wave.loads.add(pair.latest_answer);
        wave.ready = std::max(wave.ready, wave.loads.down_to(Pending::MOST));
        break;
      case Event::ScalarLoad:
        wave.scalar_loads_end = std::max(wave.scalar_loads_end, now + latency);
        break;
      case Event::Wait:
        wave.ready = waited(wave, event, now);
        break;
      case Event::Barrier:
        wave.at_barrier = true;
        break;
    }
    wave.ready += event.scalar_clocks;
    // A wait needs no pipe, and what it waits for is known already.
    for (; !wave.at_barrier && wave.next != wave.end && wave.next->kind == Event::Wait; wave.next++)
      wave.ready = waited(wave, *wave.next, wave.ready) + wave.next->scalar_clocks;
    if (wave.at_barrier || wave.next == wave.end) stop(wave);
  }

  // Scalar loads return in any order, so only a wait for none covers them.
  static u64 waited(const Runner& wave, const Event& event, u64 now) {
    return std::max({now, wave.loads.down_to(event.loads_allowed), wave.lds.down_to(event.lds_allowed),
                     event.lds_allowed ? 0 : wave.scalar_loads_end});
  }

  void stop(Runner& wave) {
    Seat& seat = *wave.seat;
    seat.latest = std::max(seat.latest, std::exchange(wave.ready, NEVER));
    if (wave.next == wave.end) {
      wave.at_barrier = false;
      std::erase(simds[wave.simd].waves, &wave);
      seat.running--;
    } else {
      seat.arrived++;
    }
    if (!seat.running) return finish(seat);
    if (seat.arrived < seat.running) return;
    for (Runner& other : seat.waves)
      if (std::exchange(other.at_barrier, false)) other.ready = seat.latest;
    seat.arrived = 0;
    unsettled = true;
  }

  void finish(Seat& seat) {
    if (!refill || seat.number - seats.size() < groups.size()) {
      total += seat.latest - seat.began;
      longest = std::max<double>(longest, seat.latest - seat.began);
      ended++;
    }
    if (refill) begin(seat, seat.latest);
  }

  const Latencies latencies;
  const std::span<const GroupTrace* const> groups;
  const bool refill;
  std::vector<Simd> simds;
  std::vector<SimdPair> pairs;
  std::vector<Seat> seats;
  u32 begun = 0, ended = 0;
  double total = 0, longest = 0;
  bool unsettled = false;  // waves of several SIMDs have become ready
};

}  // namespace

Lifetimes replay(const Chip& chip, Latencies latencies, std::span<const GroupTrace* const> groups, u32 seats,
                 bool refill) {
  return Processor(chip, latencies, groups, seats, refill).run();
}
