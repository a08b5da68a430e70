// A loaded code object, and launches of its kernels.
#pragma once

#include <array>
#include <deque>

#include "comgr.h"
#include "fault.h"
#include "instruction.h"

// The kernel descriptor, as in LLVM's "User Guide for AMDGPU Backend".
struct Descriptor {
  u32 lds_bytes, scratch_bytes, argument_bytes, reserved;
  i64 entry_offset;
  u8 reserved_too[20];
  u32 resources3, resources1, resources2;
  u16 properties, preloaded_arguments;
  u32 reserved_last;
};
static_assert(sizeof(Descriptor) == 64);

struct Module;

struct Kernel {
  const Module* module;
  KernelMetadata metadata;
  Descriptor descriptor;
  u32 entry;
  u32 explicit_argument_bytes;
  mutable u32 launches = 0;
};

struct Module {
  explicit Module(const u8* elf);  // fails on any instruction that the executor does not know
  Module(const Module&) = delete;
  ~Module();

  INLINE const Instruction& at(u64 address) const {
    u64 word = address / 4;
    if (word >= index_of_word.size() || index_of_word[word] < 0)
      fail("a jump to %#lx, which is no instruction", address);
    return code[index_of_word[word]];
  }
  std::string assembly_at(u32 address) const;

  std::string target;
  u64 base = 0;  // the device address of the mapped image
  std::vector<u8> image;
  std::vector<Kernel> kernels;
  std::vector<Instruction> code;
  std::vector<i32> index_of_word;
  std::deque<LaneMap> maps;
};

struct Launch {
  const Kernel* kernel;
  std::array<u32, 3> grid, block;
  u32 dynamic_lds_bytes;
  std::vector<u8> arguments;
};

void check_launch(const Launch&);  // what a runtime can see at once
u64 run_launch(const Launch&);     // gives the count of wave instructions
void run_one_group(const Launch&, u64 index);  // as a launch of its own, with its waves in order
