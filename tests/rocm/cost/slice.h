// The instructions whose results reach an address or a branch. Only those need to run, and they are few.
//
// It learns them from workgroups that ran in full, by going backwards along each wave's path.
#pragma once

#include <span>

#include "units.h"

struct Step {
  u32 instruction, exec;
};

class Slice {
 public:
  explicit Slice(const Module&);

  void note_lds(u32 instruction, u32 address, u32 bytes);  // on the paths that are learnt next
  void learn(std::span<const std::vector<Step>> paths);
  bool has_seen(u32 instruction) const { return flows[instruction].seen; }
  bool needs(u32 instruction) const {
    return flows[instruction].needed || (flows[instruction].is_pair && flows[instruction + 1].needed);
  }

 private:
  // Vector registers, and then scalar ones.
  static constexpr u32 SCALARS = 272, REGISTERS = SCALARS + 144;
  struct Flow {
    std::vector<u16> results, sources;
    std::vector<u16> addresses;  // wanted even if the access is not carried out
    u16 high_addend = 0;         // of a 64-bit multiply-add that may be used for its low word, with any junk here
    bool replaces = true;        // the whole of its results, in the active lanes
    u32 lds_start = ~0u, lds_end = 0;
    bool is_pair = false, crosses_lanes = false, reads = false, writes = false;
    bool seen = false, needed = false;
  };

  static void add(std::vector<u16>& to, const Operand&, int words = 0);
  static void describe_access(Flow&, const Instruction&);
  bool walk_back(const std::vector<Step>& path);  // these two say whether they found more
  bool follow_lds();

  std::vector<Flow> flows;
};
