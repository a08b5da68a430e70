// Passes the lines of resident workgroups, a turn from each, through two least-recently-used caches.
#pragma once

#include "lines.h"
#include "machine.h"

// From a sample of a launch's workgroups to all of them.
struct Scale {
  double all;
  double later;  // for what can happen only after the first round
};

struct Traffic {
  double cache_bytes;    // between the two caches
  double memory_bytes;   // between the last cache and memory
  double touched_bytes;  // distinct
  double channel_share;
};

class Caches {
 public:
  // If `warm`, the launch finds its activations in the last cache.
  Caches(const Chip&, const Lines&, bool warm);

  // `run` names the run of neighbouring workgroups, in the sample, that this one is of.
  void pass(GroupTrace& trace, u32 turn, u16 run);
  void end_turn();
  Traffic traffic(Scale) const;

 private:
  class Level {
   public:
    explicit Level(u32 bytes) : capacity(bytes / LINE_BYTES) {}
    void make_room_for(u32 lines) { entries.resize(lines + 1); }
    bool moves(u32 line, bool writes);  // whether this use costs a transfer to or from the level behind

   private:
    // A ring through entry 0, newest first. Line n has entry n + 1.
    struct Entry {
      u32 newer = 0, older = 0;
      bool held = false, dirty = false;
    };
    void unlink(u32 entry);
    std::vector<Entry> entries;
    u32 capacity, count = 0;
  };

  struct History {
    u32 fetched_in_turn = 0;
    u16 cache_moves = 0, memory_moves = 0, first_run = 0;
    bool shared = false;  // by several runs
    bool handed_over = false;  // it was in the last cache from the start
  };

  const Chip& chip;
  const Lines& lines;
  const bool warm;
  Level second, last;
  std::vector<History> histories;
  u32 now = 1, turn_lines = 0;
  u64 turn_channels = 0;
  double memory_lines = 0, stretched_lines = 0;  // the second, as if idle channels moved their share too
};
