// Runs single workgroups, and notes what they do.
//
// For as long as it lives, it stands in for the handlers of the kernel's module, so the executor itself counts
// nothing. Device memory is left as it was, and matrix and dot instructions give zeros: only the path and the
// addresses matter.
#pragma once

#include "../executor/module.h"
#include "lines.h"
#include "machine.h"

class Recorder {
 public:
  Recorder(const Chip&, Module&, const Launch&, Lines&, bool sliced);  // if so, it runs only what slice.h needs
  ~Recorder();

  bool is_idle(u64 group);  // its first wave soon ends, having read no more than a table
  GroupTrace record(u64 group, bool with_events);

 private:
  const bool sliced;
};
