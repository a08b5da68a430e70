// What a workgroup did, in the two forms that the model needs: events to replay, and lines for the caches.
#pragma once

#include <vector>

#include "../executor/numbers.h"

constexpr u32 LINE_BYTES = 128;

struct Event {
  enum Kind : u8 { Vector, Lds, Load, Store, ScalarLoad, Wait, Barrier } kind;
  bool from_memory = false;  // a load that waits for memory; the caches find that out
  u8 loads_allowed = 0, lds_allowed = 0;  // by a wait
  u16 pipe_clocks = 0;
  u16 scalar_clocks = 0;  // of the instructions that follow it, which hold up this wave alone
};

// One instruction's use of one line.
struct Touch {
  u32 line;  // as numbered by `Lines`
  u32 event : 26, wave : 5, writes : 1;
};

struct Counts {
  double matrix = 0, vector = 0, issue_clocks = 0, lds_clocks = 0, lines = 0;
};

struct GroupTrace {
  // In a turn, each wave makes the accesses that it has in flight together.
  std::vector<std::vector<Touch>> turns;
  std::vector<std::vector<Event>> waves;  // these two are empty unless the workgroup is to be replayed
  Counts counts;
};
