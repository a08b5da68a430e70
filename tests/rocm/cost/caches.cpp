#include "caches.h"

#include <algorithm>
#include <map>

void Caches::Level::unlink(u32 entry) {
  entries[entries[entry].newer].older = entries[entry].older;
  entries[entries[entry].older].newer = entries[entry].newer;
}

// A write fetches nothing, and is charged its write-back when it first dirties the line.
bool Caches::Level::moves(u32 line, bool writes) {
  Entry& entry = entries[line + 1];
  const bool moved = writes ? !entry.dirty : !entry.held;
  if (entry.held) {
    unlink(line + 1);
  } else if (++count > capacity) {
    u32 oldest = entries[0].newer;
    unlink(oldest);
    entries[oldest] = {};
    count--;
  }
  entry = {.newer = 0, .older = entries[0].older, .held = true, .dirty = entry.dirty || writes};
  entries[entry.older].newer = entries[0].older = line + 1;
  return moved;
}

Caches::Caches(const Chip& chip, const Lines& lines, bool warm)
    : chip(chip), lines(lines), warm(warm), second(chip.second_cache_bytes), last(chip.last_cache_bytes) {}

void Caches::pass(GroupTrace& trace, u32 turn, u16 run) {
  if (histories.size() < lines.count()) {
    histories.resize(lines.count());
    second.make_room_for(lines.count());
    last.make_room_for(lines.count());
  }
  for (const Touch& touch : trace.turns[turn]) {
    History& history = histories[touch.line];
    const bool is_new = !history.cache_moves;
    if (is_new) history.first_run = run;
    history.shared |= history.first_run != run;
    if (second.moves(touch.line, touch.writes)) {
      history.cache_moves++;
      const bool handed_over =
          is_new && warm && !touch.writes && contents_at(lines.address_near(touch.line)) == Contents::Working;
      history.handed_over |= handed_over;
      if (last.moves(touch.line, touch.writes) && !handed_over) {
        history.memory_moves++;
        if (!touch.writes) history.fetched_in_turn = now;
        turn_channels |= 1ull << touch.line / (chip.channel_bytes / LINE_BYTES) % chip.channels;
        turn_lines++;
      }
    }
    // A hit on a line that is still on its way waits as long as the miss.
    if (history.fetched_in_turn == now && !trace.waves.empty()) trace.waves[touch.wave][touch.event].from_memory = true;
  }
  trace.turns[turn] = std::vector<Touch>();
}

void Caches::end_turn() {
  memory_lines += turn_lines;
  if (turn_lines) stretched_lines += double(turn_lines) * chip.channels / std::popcount(turn_channels);
  turn_lines = turn_channels = 0;
  now++;
}

// A line that one run of the sample had to itself stands for as many as the sample is short of the launch. One
// that several runs shared is taken to be shared by all, and so is first fetched just once.
Traffic Caches::traffic(Scale scale) const {
  Traffic total = {.channel_share = memory_lines ? memory_lines / stretched_lines : 1};
  struct Firsts {
    double touched = 0, from_memory = 0;
  };
  std::map<const Allocation*, Firsts> firsts;
  for (u32 page = 0; page < histories.size(); page += Lines::PAGE_LINES) {
    Firsts& of_allocation = firsts[&device_memory().holding(lines.address_near(page), 0)];
    for (u32 line = page; line < page + Lines::PAGE_LINES; line++) {
      const History& history = histories[line];
      if (!history.cache_moves) continue;
      const double first = LINE_BYTES * (history.shared ? 1 : scale.all);
      const double again = LINE_BYTES * (history.shared ? scale.later : scale.all);
      of_allocation.touched += first;
      of_allocation.from_memory += first * !history.handed_over;
      total.cache_bytes += first + again * (history.cache_moves - 1);
      total.memory_bytes += again * (history.memory_moves - !history.handed_over);
    }
  }
  for (const auto& [allocation, bytes] : firsts) {
    const double possible = std::min(1.0, (allocation->size + LINE_BYTES) / bytes.touched);
    total.touched_bytes += possible * bytes.touched;
    total.memory_bytes += possible * bytes.from_memory;
  }
  return total;
}
