#include "survey.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <utility>

#include "recorder.h"
#include "replay.h"

namespace {

constexpr u32 LEAST_RUNS = 8, LEAST_RUN = 8, LONGEST_ROW = 64, LEAST_REPLAYED = 6, LEAST_UNEQUAL = 16;

u32 divide_up(u32 value, u32 divisor) { return (value + divisor - 1) / divisor; }

void find_residency(const Chip& chip, const Launch& launch, Survey& found) {
  const Descriptor& descriptor = launch.kernel->descriptor;
  const u32 waves = divide_up(launch.block[0] * launch.block[1] * launch.block[2], LANES);
  found.registers = (field(descriptor.resources1, 5, 0) + 1) * 8;
  found.lds_bytes = descriptor.lds_bytes + launch.dynamic_lds_bytes;
  const u32 dealt = divide_up(found.registers, chip.register_granule) * chip.register_granule;
  found.residency = std::min(chip.simds * std::min(chip.most_waves, chip.registers / dealt) / waves,
                             chip.lds_bytes / std::max(found.lds_bytes, 1u));
  if (!found.residency) fail("%s: no workgroup fits a processor", launch.kernel->metadata.name.c_str());
}

struct Sampled {
  u64 group;
  u16 run;
  bool replayed = false;
};

// Neighbours in the grid share weights or pages, so the sample is runs of whole rows or planes, evenly spaced.
// Every other run comes first, so that each half spans the grid.
std::vector<Sampled> draw_sample(const Launch& launch, const std::vector<u64>& working, u32 wanted) {
  auto [width, height, depth] = launch.grid;
  const u32 row = depth > 1 && width * height <= LONGEST_ROW ? 4 * width * height : width <= LONGEST_ROW ? width : 1;
  const u32 length = divide_up(LEAST_RUN, row) * row, all_runs = working.size() / length;
  const u32 runs = std::max(LEAST_RUNS, divide_up(wanted, length));
  std::vector<Sampled> sample;
  if (2 * all_runs <= 3 * runs) {
    for (u64 group : working) sample.push_back({group, 0});
    return sample;
  }
  for (u32 parity : {0, 1})
    for (u32 run = parity; run < runs; run += 2)
      for (u32 i = 0, first = (2 * run + 1) * u64(all_runs) / (2 * runs) * length; i < length; i++)
        sample.push_back({working[first + i], u16(run)});
  return sample;
}

// The first workgroups find the caches empty, so they stand for the rest only if there are few others.
void choose_replayed(std::vector<Sampled>& sample, bool is_whole, u32 wanted) {
  const u32 first = is_whole ? 0 : sample.size() / 2, among = sample.size() - first, count = std::min(wanted, among);
  for (u32 i = 0; i < count; i++) sample[first + (2 * i + 1) * u64(among) / (2 * count)].replayed = true;
}

// A few unequal workgroups taken blindly would miss the mean by a fifth. So the launch's are ranked by load and
// cut into equal shares, and each share is played by the sampled one that is nearest to its mean.
void choose_replayed_by_load(std::vector<Sampled>& sample, std::vector<u64> working, const u32* loads, u32 wanted) {
  std::ranges::sort(working, {}, [&](u64 group) { return loads[group]; });
  const u32 count = std::min<u32>(wanted, sample.size());
  double owed = 0;  // what the earlier choices fell short by
  for (u32 i = 0; i < count; i++) {
    const u64 first = i * working.size() / count, end = (i + 1) * working.size() / count;
    for (u64 at = first; at < end; at++) owed += double(loads[working[at]]) / (end - first);
    const auto distance = [&](const Sampled& each) { return std::pair(each.replayed, std::abs(loads[each.group] - owed)); };
    Sampled& nearest = *std::ranges::min_element(sample.rbegin(), sample.rend(), {}, distance);
    nearest.replayed = true;
    owed -= loads[nearest.group];
  }
}

// A workgroup starts when another ends. Gives the traces that are to be replayed.
std::deque<GroupTrace> pass_through(Caches& caches, Recorder& recorder, const std::vector<Sampled>& sample, u32 places) {
  struct Resident {
    GroupTrace trace;
    u32 turn = 0;
    u16 run = 0;
  };
  std::vector<Resident> residents(places);
  std::deque<GroupTrace> kept;
  auto next = sample.begin();
  for (bool busy = true; std::exchange(busy, false); caches.end_turn())
    for (Resident& resident : residents) {
      while (resident.turn == resident.trace.turns.size()) {
        if (!resident.trace.waves.empty()) kept.push_back(std::move(resident.trace));
        resident = {};
        if (next == sample.end()) break;
        resident = {recorder.record(next->group, next->replayed), 0, next->run};
        next++;
      }
      if (resident.turn == resident.trace.turns.size()) continue;
      caches.pass(resident.trace, resident.turn++, resident.run);
      busy = true;
    }
  return kept;
}

Counts scaled_counts(const std::deque<GroupTrace>& traces, u32 groups) {
  Counts total;
  for (const GroupTrace& trace : traces)
    for (auto count : {&Counts::matrix, &Counts::vector, &Counts::issue_clocks, &Counts::lds_clocks, &Counts::lines})
      total.*count += trace.counts.*count * groups / traces.size();
  return total;
}

}  // namespace

Survey survey(const Chip& chip, Module& module, const Launch& launch, Sampling sampling,
              std::span<const Latencies> latencies, double* clocks) {
  Survey found = {};
  find_residency(chip, launch, found);
  Lines lines;
  Recorder recorder(chip, module, launch, lines, sampling.sliced);
  std::vector<u64> working, idle;
  for (u64 group = 0; group < u64(launch.grid[0]) * launch.grid[1] * launch.grid[2]; group++)
    (recorder.is_idle(group) ? idle : working).push_back(group);

  const u32 places = chip.processors * found.residency, groups = found.working_groups = working.size();
  const u32 seats = std::min(found.residency, divide_up(groups, chip.processors));
  found.rounds = divide_up(groups, places);
  std::vector<Sampled> sample = draw_sample(launch, working, sampling.rounds * places);
  const bool is_whole = (found.sampled_groups = sample.size()) == groups, refill = found.rounds > 1;
  const u32 replays = (1 + refill) * seats;
  if (sampling.loads) choose_replayed_by_load(sample, working, sampling.loads, std::max(LEAST_UNEQUAL, replays));
  else choose_replayed(sample, is_whole, std::max(LEAST_REPLAYED, replays));

  Caches caches(chip, lines, sampling.warm);
  const std::deque<GroupTrace> traces = pass_through(caches, recorder, sample, places);
  const double all = double(groups) / sample.size(), later = double(groups - places) / (sample.size() - places);
  found.traffic = caches.traffic(is_whole ? Scale{1, 1} : Scale{all, later});
  found.counts = scaled_counts(traces, groups);

  std::vector<const GroupTrace*> replayed;
  for (const GroupTrace& trace : traces) replayed.push_back(&trace);
  // A single round lasts as long as its slowest processor.
  if (!refill) std::ranges::stable_sort(replayed, std::greater(), [](auto trace) { return trace->counts.issue_clocks; });
  const GroupTrace idler = idle.empty() ? GroupTrace() : recorder.record(idle.back(), true), *idlers[] = {&idler};
  for (const Latencies& each : latencies) {
    const Lifetimes lived = groups ? replay(chip, each, replayed, seats, refill) : Lifetimes();
    *clocks = found.rounds * (refill ? lived.mean : lived.longest);
    if (!idle.empty()) *clocks += replay(chip, each, idlers, 1, false).mean * idle.size() / places;
    clocks++;
  }
  return found;
}
