#include "decoder.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "comgr.h"
#include "wave.h"

namespace {

struct Layout {
  Format format;
  u32 prefix, prefix_mask, opcode_mask, words;
};

// The first match wins.
constexpr Layout LAYOUTS[] = {
    {Format::VOP1, 0x7e000000, 0xfe000000, 0x0001fe00, 1},  {Format::VOPC, 0x7c000000, 0xfe000000, 0x01fe0000, 1},
    {Format::VOP2, 0x00000000, 0x80000000, 0x7e000000, 1},  {Format::SOP1, 0xbe800000, 0xff800000, 0x0000ff00, 1},
    {Format::SOPC, 0xbf000000, 0xff800000, 0x007f0000, 1},  {Format::SOPP, 0xbf800000, 0xff800000, 0x007f0000, 1},
    {Format::SOPK, 0xb0000000, 0xf0000000, 0x0f800000, 1},  {Format::SOP2, 0x80000000, 0xc0000000, 0x3f800000, 1},
    {Format::VOP3, 0xd4000000, 0xfc000000, 0x03ff0000, 2},  {Format::VOP3P, 0xcc000000, 0xff000000, 0x007f0000, 2},
    {Format::VOPD, 0xc8000000, 0xfc000000, 0x03fe0000, 2},  {Format::SMEM, 0xf4000000, 0xfc000000, 0x03fc0000, 2},
    {Format::DS, 0xd8000000, 0xfc000000, 0x03fc0000, 2},    {Format::FLAT, 0xdc000000, 0xfc000000, 0x01ff0000, 2},
    {Format::MUBUF, 0xe0000000, 0xfc000000, 0x03fc0000, 2},
};

constexpr Layout GFX12_LAYOUTS[] = {
    {Format::SMEM, 0xf4000000, 0xfc000000, 0x0007e000, 2},
    {Format::FLAT, 0xec000000, 0xfc000000, 0x033fc000, 3},
};

// gfx12 renamed these, and put `_num` into the names of float minima and maxima.
const std::map<std::string, std::string> GFX11_NAMES = {
    {"s_add_co_u32", "s_add_u32"},         {"s_sub_co_u32", "s_sub_u32"},         {"s_add_co_i32", "s_add_i32"},
    {"s_sub_co_i32", "s_sub_i32"},         {"s_add_co_ci_u32", "s_addc_u32"},     {"s_sub_co_ci_u32", "s_subb_u32"},
    {"s_addk_co_i32", "s_addk_i32"},       {"v_mad_co_u64_u32", "v_mad_u64_u32"}, {"v_mad_co_i64_i32", "v_mad_i64_i32"},
};

const Layout& layout_of(u32 word, bool gfx12) {
  for (const Layout& layout : GFX12_LAYOUTS)
    if (gfx12 && (word & layout.prefix_mask) == layout.prefix) return layout;
  for (const Layout& layout : LAYOUTS)
    if ((word & layout.prefix_mask) == layout.prefix) return layout;
  fail("unknown encoding");
}

std::string mnemonic(std::string assembly) {
  assembly.resize(std::min(assembly.size(), assembly.find(' ')));
  for (std::string_view suffix : {"_dpp", "_e32", "_e64"})
    if (assembly.ends_with(suffix)) assembly.resize(assembly.size() - suffix.size());
  if (size_t at = assembly.find("_num_f"); at != assembly.npos) assembly.erase(at, 4);
  if (GFX11_NAMES.contains(assembly)) return GFX11_NAMES.at(assembly);
  return assembly.starts_with("v_dual_") ? "v_" + assembly.substr(7) : assembly;
}

struct Names {
  std::string first, second;
};

// Only the name comes from the disassembler: an old one cannot print the 16-bit operands that a new
// compiler uses, and then it is asked about the opcode with no operands, or at last in its short form.
const Names& names_of(const std::string& target, const Layout& layout, const u32* words) {
  static std::map<std::string, std::unordered_map<u32, Names>> known;
  u32 bare[4] = {words[0] & (layout.prefix_mask | layout.opcode_mask)};
  Names& names = known[target][bare[0]];
  if (names.first.empty()) {
    std::string assembly = disassemble(target, words, 4);
    if (assembly.empty()) assembly = disassemble(target, bare, 4);
    if (const u32 opcode = field(bare[0], 25, 16); assembly.empty() && layout.format == Format::VOP3 && opcode / 128 == 3) {
      const u32 short_form[4] = {0x7e000000 | opcode % 128 << 9};  // these opcodes are VOP1's
      assembly = disassemble(target, short_form, 4);
    }
    names.first = mnemonic(assembly);
    if (layout.format == Format::VOPD) names.second = mnemonic(assembly.substr(assembly.find(":: ") + 3));
  }
  return names;
}

u64 float_constant(u32 index, Type type) {
  constexpr double VALUES[] = {0.5, -0.5, 1, -1, 2, -2, 4, -4, 0.15915494309189532};
  if (is_wide(type)) return to_words(VALUES[index]);
  return type == Type::Float16 ? to_half(VALUES[index]) : as_bits(VALUES[index]);
}

// Gives how many entries the instruction takes.
int decode(Encoded& encoded, Instruction& first, Instruction& second) {
  if (decode_control(encoded, first) || decode_cross_lane(encoded, first) || decode_matrix(encoded, first)) return 1;
  switch (encoded.format) {
    case Format::SOP1: case Format::SOP2: case Format::SOPC: case Format::SOPK:
      decode_scalar(encoded, first);
      break;
    case Format::VOP1: case Format::VOP2: case Format::VOPC: case Format::VOP3:
      decode_vector(encoded, first);
      break;
    case Format::VOP3P:
      decode_packed(encoded, first, second);
      break;
    case Format::VOPD:
      decode_dual(encoded, first, second);
      break;
    case Format::SMEM: case Format::DS: case Format::FLAT:
      decode_memory(encoded, first);
      break;
    default:
      encoded.refuse();
  }
  return second.lanes ? 2 : 1;
}

}  // namespace

Operand Encoded::source(Instruction& instruction, u32 code, Type type, bool high) {
  Operand operand{.type = type, .high = high};
  int count = is_wide(type) ? 2 : 1;
  if (code >= FIRST_VGPR) {
    operand.kind = Operand::Vector;
    operand.index = code - FIRST_VGPR;
    operand.direct = !high;
    instruction.uses.add(is_narrow(type) ? Span::half(operand.index, high) : Span::vector(operand.index, count));
  } else if (code == NULL_REGISTER) {
    operand.constant = 0;
  } else if (code < 128) {
    operand.kind = Operand::Scalar;
    operand.index = code;
    instruction.uses.add(Span::scalar(code, std::min<int>(count, 128 - code)));
  } else if (code <= 208) {
    operand.constant = code <= 192 ? i64(code) - 128 : 192 - i64(code);
  } else if ((code == 235 || code == 237) && is_wide(type)) {
    operand.constant = code == 235 ? LDS_APERTURE : SCRATCH_APERTURE;
  } else if (code >= 240 && code <= 248) {
    operand.constant = float_constant(code - 240, type);
  } else if (code == 253) {
    operand.kind = Operand::Scc;
  } else if (code == LITERAL) {
    u32 literal = trailing_word();
    operand.constant = type == Type::Float64    ? u64(literal) << 32
                       : type == Type::Signed64 ? u64(i32(literal))
                                                : literal;
  } else {
    fail("unknown operand (code %u)", code);
  }
  return operand;
}

Operand Encoded::scalar_result(Instruction& instruction, u32 code, Type type) {
  if (code == NULL_REGISTER) return {.kind = Operand::Scalar, .type = type, .index = DISCARD};
  return source(instruction, code, type);
}

std::string_view opcode_name(const std::string& target, const u32* words) {
  return names_of(target, layout_of(words[0], is_gfx12(target)), words).first;
}

void decode_function(const std::string& target, const u32* words, u32 count, u32 address,
                     std::vector<Instruction>& code, std::deque<LaneMap>& maps) {
  bool gfx12 = is_gfx12(target);
  for (u32 at = 0; at < count;) {
    u32 here[4] = {};
    std::copy_n(words + at, std::min(4u, count - at), here);
    try {
      const Layout& layout = layout_of(here[0], gfx12);
      const Names& names = names_of(target, layout, here);
      Encoded encoded{
          layout.format, gfx12, {here[0], here[1], here[2], here[3]}, layout.words, names.first, names.second, maps};
      Instruction entries[2];
      entries[0].address = entries[1].address = address + 4 * at;
      int used = decode(encoded, entries[0], entries[1]);
      code.insert(code.end(), entries, entries + used);
      at += layout.words + encoded.extended;
    } catch (const Fault& fault) {
      fail("%s at %#x: %s [%08x %08x]", fault.message.c_str(), address + 4 * at, disassemble(target, here, 4).c_str(),
           here[0], here[1]);
    }
  }
}
