// Turns machine code into Instructions. Field positions follow AMD's RDNA 3.5 and RDNA 4 ISA guides.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "fault.h"
#include "instruction.h"

enum class Format { SOP1, SOP2, SOPC, SOPK, SOPP, SMEM, VOP1, VOP2, VOPC, VOP3, VOP3P, VOPD, DS, FLAT, MUBUF };

// One machine instruction while it is decoded. The functions below fail on all that they do not know.
struct Encoded {
  Format format;
  bool gfx12;
  u32 words[4];
  const u32 fixed_size;  // in words
  std::string_view name, second_name;  // the second is for dual issue
  std::deque<LaneMap>& maps;
  bool extended = false;  // by a literal or a lane map

  u32 bits(int high, int low) const { return field(words[low / 32], high % 32, low % 32); }
  bool bit(int at) const { return bits(at, at); }
  u32 trailing_word() {
    extended = true;
    return words[fixed_size];
  }

  // These also note the register in `instruction.uses`.
  Operand source(Instruction& instruction, u32 code, Type type, bool high = false);
  Operand scalar_result(Instruction& instruction, u32 code, Type type);

  void refuse_if(bool present, const char* what) const {
    if (present) fail("unknown modifier (%s)", what);
  }
  [[noreturn]] void refuse() const { fail("unknown opcode"); }
};

constexpr u32 LITERAL = 255, FIRST_VGPR = 256;

void decode_scalar(Encoded&, Instruction&);
bool decode_control(Encoded&, Instruction&);
void decode_vector(Encoded&, Instruction&);
void decode_packed(Encoded&, Instruction&, Instruction& second);
void decode_dual(Encoded&, Instruction&, Instruction& second);
bool decode_cross_lane(Encoded&, Instruction&);
bool decode_matrix(Encoded&, Instruction&);
void decode_memory(Encoded&, Instruction&);
const LaneMap* decode_lane_map(Encoded&, u32 code, u32 word);

// Without suffixes. For a dual instruction, its first half's.
std::string_view opcode_name(const std::string& target, const u32* words);

// Appends a function's instructions to `code`. Packed and dual instructions take two entries.
void decode_function(const std::string& target, const u32* words, u32 count, u32 address,
                     std::vector<Instruction>& code, std::deque<LaneMap>& maps);
