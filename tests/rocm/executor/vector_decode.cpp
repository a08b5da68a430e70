// The encodings of lane-wise operations: short, long, packed and dual.
#include <unordered_map>

#include "decoder.h"
#include "vector_op.h"

namespace {

constexpr u32 DPP8 = 233, DPP8_FETCHING_INACTIVE = 234, DPP16 = 250;

const VectorOp* lookup(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const VectorOp*> table;
    for (auto ops : {INTEGER_OPS, FLOAT_OPS, COMPARE_OPS})
      for (const VectorOp& entry : ops) table[entry.name] = &entry;
    return table;
  }();
  auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

// An instruction's fields, whichever encoding they came from. Masks have a bit for each source.
struct Fields {
  std::string name;
  u32 destination, sources[3];
  u32 carry = VCC;
  u32 high = 0, absolute = 0, negate = 0;
  bool high_result = false, clamp = false, uniform = false;
  bool short_form = false;  // bit 7 of a 16-bit operand's register then selects the half
};

// Opcodes that are another with its operands in other places.
void resolve_alias(Fields& fields) {
  std::string& name = fields.name;
  if (name.starts_with("v_cmpx_")) {
    name.erase(5, 1);
    fields.destination = EXEC;
  } else if (name.starts_with("v_s_")) {
    name.erase(1, 2);
    fields.uniform = true;
  } else if (name.starts_with("v_fmac_") || name == "v_dot2acc_f32_f16") {
    name = name.starts_with("v_fmac_") ? "v_fma_" + name.substr(7) : "v_dot2_f32_f16";
    fields.sources[2] = FIRST_VGPR + fields.destination;
    fields.high = (fields.high & 3) | fields.high_result << 2;
  } else if (name.starts_with("v_fmaak_") || name.starts_with("v_fmamk_")) {
    fields.sources[2] = LITERAL;
    if (name.starts_with("v_fmamk_")) std::swap(fields.sources[1], fields.sources[2]);
    name = "v_fma_" + name.substr(8);
  }
}

void take_lane_map(Encoded& encoded, Instruction& instruction, Fields& fields) {
  u32 code = fields.sources[0];
  if (code != DPP16 && code != DPP8 && code != DPP8_FETCHING_INACTIVE) return;
  u32 word = encoded.trailing_word();
  instruction.map = decode_lane_map(encoded, code, word);
  fields.sources[0] = FIRST_VGPR + field(word, 7, 0);
  if (code == DPP16 && fields.short_form) {
    fields.negate = field(word, 20, 20) | field(word, 22, 22) << 1;
    fields.absolute = field(word, 21, 21) | field(word, 23, 23) << 1;
  }
}

const VectorOp& choose(Encoded& encoded, Instruction& instruction, const Fields& fields) {
  const VectorOp* entry = encoded.gfx12 ? lookup(fields.name + " gfx12") : nullptr;
  if (!entry) entry = lookup(fields.name);
  if (!entry) encoded.refuse();
  if (!fields.clamp) return *entry;
  instruction.clamp = entry->result == Type::Float32 || entry->result == Type::Float16;
  if (!instruction.clamp) entry = lookup(fields.name + " clamp");
  encoded.refuse_if(!entry, "clamp");
  return *entry;
}

Operand bind_source(Encoded& encoded, Instruction& instruction, const Fields& fields, int i, Type type) {
  u32 code = fields.sources[i];
  bool high = fields.high >> i & 1;
  if (fields.short_form && is_narrow(type) && code >= FIRST_VGPR) {
    high = code & 128;
    code &= ~128u;
  }
  encoded.refuse_if(high && !is_narrow(type), "op_sel");
  Operand operand = encoded.source(instruction, code, type, high);
  operand.absolute = fields.absolute >> i & 1;
  operand.negate = fields.negate >> i & 1;
  if (operand.absolute || operand.negate) {
    encoded.refuse_if(!is_float(type) && !fields.name.starts_with("v_cndmask_"), "abs or neg on an integer");
    operand.direct = false;
  }
  return operand;
}

void bind_result(Encoded& encoded, Instruction& instruction, const Fields& fields, const VectorOp& entry) {
  if (entry.result == Type::Mask || fields.uniform) {
    instruction.result = encoded.scalar_result(instruction, fields.destination, entry.result);
    return;
  }
  bool halves_in_index = fields.short_form && is_narrow(entry.result);
  bool high = halves_in_index ? fields.destination & 128 : fields.high_result;
  encoded.refuse_if(high && !is_narrow(entry.result), "op_sel");
  u32 index = halves_in_index ? fields.destination & 127 : fields.destination;
  instruction.result = encoded.source(instruction, FIRST_VGPR + index, entry.result, high);
  if (entry.carries) instruction.carry = encoded.scalar_result(instruction, fields.carry, Type::Mask).index;
}

// `halves` marks float32 sources that are stored as float16.
void bind(Encoded& encoded, Instruction& instruction, Fields fields, u32 halves = 0) {
  resolve_alias(fields);
  take_lane_map(encoded, instruction, fields);
  const VectorOp& entry = choose(encoded, instruction, fields);
  for (int i = 0; i < 3 && entry.sources[i] != Type::None; i++) {
    bool widen = halves >> i & 1;
    Operand& operand = instruction.source[i];
    operand = bind_source(encoded, instruction, fields, i, widen ? Type::Float16 : entry.sources[i]);
    operand.widen = widen;
    operand.direct &= !widen;
    // What a pair of halves makes of a float constant differs between generations.
    encoded.refuse_if(
        fields.name.starts_with("v_dot2_") && i < 2 && fields.sources[i] >= 240 && fields.sources[i] <= 248,
        "a float constant for a pair");
  }
  bind_result(encoded, instruction, fields, entry);
  instruction.lanes = entry.lanes;
  instruction.run = fields.uniform ? run_uniform : is_plain(instruction) ? run_plain : run_vector;
}

void join(Instruction& first, const Instruction& second) {
  for (int i = 0; i < RegisterSet::WORDS; i++) first.uses.words[i] |= second.uses.words[i];
  first.run = run_pair;
}

Fields long_fields(const Encoded& encoded) {
  return {.name = std::string(encoded.name),
          .destination = encoded.bits(7, 0),
          .sources = {encoded.bits(40, 32), encoded.bits(49, 41), encoded.bits(58, 50)},
          .high = encoded.bits(13, 11),
          .absolute = encoded.bits(10, 8),
          .negate = encoded.bits(63, 61),
          .clamp = encoded.bit(15)};
}

Fields short_fields(std::string_view name, u32 destination, u32 first, u32 second) {
  return {.name = std::string(name), .destination = destination, .sources = {first, FIRST_VGPR + second, VCC},
          .short_form = true};
}

}  // namespace

void decode_vector(Encoded& encoded, Instruction& instruction) {
  if (encoded.format != Format::VOP3) {
    u32 destination = encoded.format == Format::VOPC ? VCC : encoded.bits(24, 17);
    return bind(encoded, instruction, short_fields(encoded.name, destination, encoded.bits(8, 0), encoded.bits(16, 9)));
  }
  encoded.refuse_if(encoded.bits(60, 59), "omod");
  Fields fields = long_fields(encoded);
  if (const VectorOp* entry = lookup(encoded.name); entry && entry->carries) {
    fields.carry = encoded.bits(14, 8);
    fields.high = fields.absolute = 0;
  } else {
    fields.high_result = encoded.bit(14);
  }
  bind(encoded, instruction, fields);
}

void decode_packed(Encoded& encoded, Instruction& first, Instruction& second) {
  Fields low = long_fields(encoded);
  u32 upper_select = encoded.bits(60, 59) | encoded.bit(14) << 2, upper_negate = low.absolute;
  if (low.name.starts_with("v_fma_mix")) {
    low.high_result = low.name == "v_fma_mixhi_f16";
    return bind(encoded, first, low, upper_select);
  }
  low.absolute = 0;
  if (low.name.starts_with("v_dot")) {
    encoded.refuse_if(low.high || upper_select != 7 || upper_negate, "op_sel or neg_hi on a dot product");
    if (low.name == "v_dot4_i32_iu8" || low.name == "v_dot8_i32_iu4") {  // neg_lo says which sources are signed
      low.name += {' ', low.negate & 1 ? 'i' : 'u', low.negate & 2 ? 'i' : 'u'};
      low.negate &= 4;
    }
    return bind(encoded, first, low);
  }
  if (!low.name.starts_with("v_pk_")) encoded.refuse();
  Fields high = low;
  high.high = upper_select;
  high.negate = upper_negate;
  high.high_result = true;
  bind(encoded, first, low);
  bind(encoded, second, high);
  join(first, second);
}

void decode_dual(Encoded& encoded, Instruction& first, Instruction& second) {
  u32 destination = encoded.bits(63, 56), other_destination = encoded.bits(55, 49) << 1 | (~destination & 1);
  bind(encoded, first, short_fields(encoded.name, destination, encoded.bits(8, 0), encoded.bits(16, 9)));
  bind(encoded, second,
       short_fields(encoded.second_name, other_destination, encoded.bits(40, 32), encoded.bits(48, 41)));
  join(first, second);
}
