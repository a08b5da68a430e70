// The part of the processor that each instruction of a module uses.
#pragma once

#include "../executor/access.h"
#include "../executor/decoder.h"
#include "../executor/module.h"

enum class Unit : u8 { Hint, Scalar, Vector, Dot, Matrix, NibbleMatrix, Exchange, Memory, ScalarLoad, Wait, Barrier };

inline std::string_view name_at(const Module& module, u32 index) {
  return opcode_name(module.target, reinterpret_cast<const u32*>(&module.image[module.code[index].address]));
}

// A dual or packed instruction takes two entries of the code, and its first runs both.
inline bool is_pair(const Module& module, u32 index) {
  return index + 1 < module.code.size() && module.code[index + 1].address == module.code[index].address;
}

inline Unit unit_at(const Module& module, u32 index) {
  const std::string_view name = name_at(module, index);
  auto is = [&](auto... prefixes) { return (name.starts_with(prefixes) || ...); };
  if (is("v_wmma")) return name.ends_with("iu4") ? Unit::NibbleMatrix : Unit::Matrix;
  if (is("v_")) return is("v_dot") && !is_pair(module, index) ? Unit::Dot : Unit::Vector;
  if (is("ds_bpermute", "ds_permute", "ds_swizzle")) return Unit::Exchange;
  if (is("ds_", "global_", "flat_", "scratch_")) return Unit::Memory;
  if (is("s_load")) return Unit::ScalarLoad;
  if (name == "s_waitcnt") return Unit::Wait;
  if (name == "s_barrier") return Unit::Barrier;
  return is("s_delay_alu", "s_clause", "s_waitcnt_", "buffer_gl0_inv") ? Unit::Hint : Unit::Scalar;
}

inline const Access& access_of(const Instruction& instruction) {
  return *static_cast<const Access*>(instruction.detail);
}
