// WMMA: D = A B + C on 16 x 16 tiles. Lane l serves row l % 16 of A and column l % 16 of B and D.
//   gfx11: it holds all of K, and its accumulator i is row 2i + l / 16.
//   gfx12: it holds the half of K that l / 16 picks, and its accumulator i is row i + 8 (l / 16).
// Floats are added in ascending K by the rules of float_dot.h: two products at a time, or four on gfx12.
#include <map>

#include "decoder.h"
#include "float_dot.h"
#include "wave.h"

namespace {

constexpr int TILE = 16, ACCUMULATORS = 8;

enum class Element { Half, Bfloat, Byte, Nibble };

constexpr int bits_of(Element element) { return element == Element::Nibble ? 4 : element == Element::Byte ? 8 : 16; }

// Calls take(k, i, bits) for row or column i of an operand. On gfx12 the wave's halves alternate in fours.
template <int BITS, bool GFX12, class Take>
INLINE void unpack(const Wave& wave, const Operand& operand, Take take) {
  for (int word = 0; !GFX12 && word < TILE * BITS / 32; word++)
    if (const u32* row = wave.v[operand.index + word]; memcmp(row, row + TILE, TILE * sizeof(u32)))
      fail("a wrong WMMA layout: lanes 16-31 of v%d do not repeat lanes 0-15", operand.index + word);
  for (int k = 0; k < TILE; k++) {
    const int place = GFX12 ? k / 8 * 4 + k % 4 : k, half = GFX12 ? k / 4 % 2 : 0;
    const u32* row = wave.v[operand.index + place * BITS / 32] + half * TILE;
    for (int i = 0; i < TILE; i++) take(k, i, row[i] >> place * BITS % 32 & ((1 << BITS) - 1));
  }
}

// Eight registers of 32 lanes, one after the other, are 16 rows of the tile in this order.
template <bool GFX12>
constexpr int row_at(int place) { return GFX12 ? place / 2 + place % 2 * 8 : place; }

// Integer products and their sums over a tile are exact in float32.
template <int BITS, bool GFX12>
INLINE void add_integers(const Wave& wave, const Instruction& instruction, u32* c) {
  using Row = float __attribute__((vector_size(TILE * sizeof(float))));
  alignas(64) float tiles[2][TILE][TILE];
  for (int side = 0; side < 2; side++) {
    const bool is_signed = instruction.source[side].negate;
    unpack<BITS, GFX12>(wave, instruction.source[side], [&](int k, int i, u32 bits) {
      tiles[side][k][i] = is_signed ? sign_extend(bits, BITS) : i32(bits);
    });
  }
  Row sums[TILE] = {};
  for (int k = 0; k < TILE; k++) {
    Row right = *reinterpret_cast<Row*>(tiles[1][k]);
#pragma GCC unroll 16
    for (int i = 0; i < TILE; i++) sums[i] += tiles[0][k][row_at<GFX12>(i)] * right;
  }
  const float* flat = reinterpret_cast<float*>(sums);
  for (int i = 0; i < TILE * TILE; i++) c[i] += i32(flat[i]);
}

template <auto TERM, bool GFX12>
INLINE void add_floats(const Wave& wave, const Instruction& instruction, u32* c) {
  using Real = decltype(TERM(0).value);
  alignas(64) Real values[2][TILE][TILE], powers[2][TILE][TILE];
  for (int side = 0; side < 2; side++)
    unpack<16, GFX12>(wave, instruction.source[side], [&](int k, int i, u32 bits) {
      const Term<Real> term = TERM(bits);
      values[side][k][i] = term.value, powers[side][k][i] = term.power;
    });
  for (int k = 0; k < TILE; k += GFX12 ? 4 : 2)
    for (int place = 0; place < TILE; place++)
      for (int column = 0; column < TILE; column++) {
        const auto product = [&](int depth) __attribute__((always_inline)) {
          const int row = row_at<GFX12>(place);
          return Term<Real>{values[0][depth][row], powers[0][depth][row]} *
                 Term<Real>{values[1][depth][column], powers[1][depth][column]};
        };
        u32& sum = c[place * TILE + column];
        if constexpr (GFX12)
          sum = as_bits(gfx12_dot(as_float(sum), product(k), product(k + 1), product(k + 2), product(k + 3)));
        else sum = as_bits(gfx11_dot(as_float(sum), product(k), product(k + 1)));
      }
}

template <Element ELEMENT, bool GFX12>
void multiply(Wave& wave, const Instruction& instruction) {
  if (wave.exec() != ~0u) fail("WMMA in a wave with inactive lanes");
  alignas(64) u32 c[TILE * TILE];
  const Operand& addend = instruction.source[2];
  if (addend.kind == Operand::Vector) memcpy(c, wave.v[addend.index], sizeof c);
  else for (u32& word : c) word = wave.word(addend);

  if constexpr (ELEMENT == Element::Half) add_floats<half_term, GFX12>(wave, instruction, c);
  else if constexpr (ELEMENT == Element::Bfloat) add_floats<bfloat_term<GFX12>, GFX12>(wave, instruction, c);
  else add_integers<bits_of(ELEMENT), GFX12>(wave, instruction, c);
  memcpy(wave.v[instruction.result.index], c, sizeof c);
}

struct MatrixOp {
  Handler gfx11, gfx12;
  int bits;
};

template <Element ELEMENT>
constexpr MatrixOp MATRIX_OP = {multiply<ELEMENT, false>, multiply<ELEMENT, true>, bits_of(ELEMENT)};

const std::map<std::string_view, MatrixOp> OPS = {
    {"v_wmma_f32_16x16x16_f16", MATRIX_OP<Element::Half>},
    {"v_wmma_f32_16x16x16_bf16", MATRIX_OP<Element::Bfloat>},
    {"v_wmma_i32_16x16x16_iu8", MATRIX_OP<Element::Byte>},
    {"v_wmma_i32_16x16x16_iu4", MATRIX_OP<Element::Nibble>},
};

}  // namespace

bool decode_matrix(Encoded& encoded, Instruction& instruction) {
  auto found = OPS.find(encoded.name);
  if (found == OPS.end()) return false;
  int bits = found->second.bits, words = encoded.gfx12 ? bits / 4 : bits / 2;
  u32 signs = encoded.bits(63, 61);  // for integers, neg_lo says which operands are signed
  encoded.refuse_if(encoded.bits(13, 8) || encoded.bit(15) || signs > (bits < 16 ? 3 : 0),
                    "neg, op_sel or clamp on WMMA");
  instruction.run = encoded.gfx12 ? found->second.gfx12 : found->second.gfx11;
  for (int i = 0; i < 3; i++) {
    Operand& operand = instruction.source[i];
    operand = encoded.source(instruction, encoded.bits(40 + 9 * i, 32 + 9 * i), Type::Int32);
    operand.negate = signs >> i & 1;
    if (operand.kind == Operand::Vector)
      instruction.uses.add(Span::vector(operand.index, i < 2 ? words : ACCUMULATORS));
    else encoded.refuse_if(i < 2, "a scalar matrix");
  }
  instruction.result.index = encoded.bits(7, 0);
  instruction.uses.add(Span::vector(instruction.result.index, ACCUMULATORS));
  return true;
}
