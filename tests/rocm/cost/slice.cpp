#include "slice.h"

#include <algorithm>

void Slice::add(std::vector<u16>& to, const Operand& operand, int words) {
  if (operand.kind != Operand::Vector && operand.kind != Operand::Scalar) return;
  const u32 first = operand.index + (operand.kind == Operand::Scalar) * SCALARS;
  for (int i = 0; i < (words ? words : 1 + is_wide(operand.type)); i++) to.push_back(first + i);
}

void Slice::describe_access(Flow& flow, const Instruction& instruction) {
  const Access& access = access_of(instruction);
  const bool in_lds = access.space == Space::Lds;
  add(flow.addresses, instruction.source[0]);
  add(in_lds ? flow.sources : flow.addresses, instruction.source[1], in_lds ? access.words() : 0);
  add(flow.sources, instruction.source[2], access.words() * (1 + access.compares));
  if (access.kind == Access::Load || access.returns)
    add(flow.results, {.kind = Operand::Vector, .index = instruction.result.index},
        access.words() * (access.pair_stride ? 2 : 1));
  flow.replaces = access.part == Access::Whole;
  flow.reads = access.kind != Access::Store;
  flow.writes = access.kind != Access::Load;
  flow.needed = access.space == Space::Scratch && access.kind == Access::Store;  // a spill may be an address
}

Slice::Slice(const Module& module) : flows(module.code.size()) {
  for (u32 index = 0; index < flows.size(); index++) {
    Flow& flow = flows[index];
    const Instruction& instruction = module.code[index];
    const std::string_view name = name_at(module, index);
    auto is = [&](auto... prefixes) { return (name.starts_with(prefixes) || ...); };
    const Operand vector_result = {.kind = Operand::Vector, .index = instruction.result.index};
    switch (const Unit unit = unit_at(module, index)) {
      case Unit::Memory:
        describe_access(flow, instruction);
        break;
      case Unit::Matrix: case Unit::NibbleMatrix: case Unit::Dot:  // the recorder has these give zeros
        add(flow.results, vector_result, unit == Unit::Dot ? 1 : 8);
        break;
      case Unit::ScalarLoad:
        for (const Operand& source : instruction.source) add(flow.sources, source);
        add(flow.results, {.kind = Operand::Scalar, .index = instruction.result.index}, access_of(instruction).words());
        flow.needed = true;
        break;
      default:
        for (const Operand& source : instruction.source) add(flow.sources, source);
        add(flow.results, unit == Unit::Exchange ? vector_result : instruction.result);
        if (instruction.carry != DISCARD) flow.results.push_back(SCALARS + instruction.carry);
        flow.is_pair = is_pair(module, index);
        if (is("v_mad_u64", "v_mad_i64") && instruction.source[2].kind != Operand::Constant) {
          flow.high_addend = flow.sources.back();
          flow.sources.pop_back();
        }
        if (is("s_cbranch_vcc")) flow.sources.push_back(SCALARS + VCC);
        if (is("v_swap")) add(flow.sources, instruction.result), add(flow.results, instruction.source[0]);
        flow.crosses_lanes = instruction.map || unit == Unit::Exchange || is("v_read", "v_permlane", "v_writelane");
        flow.replaces = !instruction.map && !is("v_writelane", "v_swap", "s_cmov", "s_bitset") &&
                        (!is_narrow(instruction.result.type) || is("v_pk_"));
        flow.needed = unit == Unit::Scalar;
    }
  }
}

void Slice::note_lds(u32 instruction, u32 address, u32 bytes) {
  Flow& flow = flows[instruction];
  flow.lds_start = std::min(flow.lds_start, address), flow.lds_end = std::max(flow.lds_end, address + bytes);
}

bool Slice::walk_back(const std::vector<Step>& path) {
  u32 wanted[REGISTERS] = {};  // lanes
  bool found_more = false;
  for (auto step = path.rbegin(); step != path.rend(); step++) {
    const std::span<Flow> halves(&flows[step->instruction], 1 + flows[step->instruction].is_pair);
    const auto lanes = [&](u32 index, bool all) { return all || index >= SCALARS ? ~0u : step->exec; };
    const bool wants_high = halves[0].high_addend && wanted[halves[0].results[1]] & step->exec;
    halves[0].seen = true;
    wanted[SCALARS + EXEC] = ~0u;
    for (Flow& flow : halves)
      for (u16 result : flow.results)
        if (!flow.needed && wanted[result] & lanes(result, flow.crosses_lanes)) found_more = flow.needed = true;
    for (const Flow& flow : halves)
      if (flow.replaces) for (u16 result : flow.results) wanted[result] &= ~lanes(result, false);
    for (const Flow& flow : halves) {
      if (flow.needed) for (u16 source : flow.sources) wanted[source] |= lanes(source, flow.crosses_lanes);
      for (u16 address : flow.addresses) wanted[address] |= lanes(address, false);
    }
    if (wants_high) wanted[halves[0].high_addend] |= lanes(halves[0].high_addend, false);
  }
  return found_more;
}

bool Slice::follow_lds() {
  bool found_more = false;
  for (const Flow& load : flows)
    if (load.needed && load.reads && load.lds_end)
      for (Flow& store : flows)
        if (store.writes && !store.needed && store.lds_start < load.lds_end && load.lds_start < store.lds_end)
          found_more = store.needed = true;
  return found_more;
}

// An instruction that is needed once runs every time, and so may need others.
void Slice::learn(std::span<const std::vector<Step>> paths) {
  while (std::ranges::count_if(paths, [&](const auto& path) { return walk_back(path); }) + follow_lds()) continue;
}
