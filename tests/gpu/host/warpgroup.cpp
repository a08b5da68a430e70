// The instructions that four warps execute as one.
//
// A warp's share of a wgmma is a row of mma.m16n8k16, with the same registers and the same sums. It is
// worked out at once, but until its wait the accumulators hold NaNs, and its operands count as being read.
#include <bit>
#include <cstring>
#include <vector>

#include "order.h"

namespace {

constexpr unsigned GROUP_WARPS = 4, PIECE_BYTES = 16, UNFINISHED = 0xffc0dead;
constexpr unsigned SM_REGISTERS = 64 << 10;

struct Flight {
  unsigned group;
  std::vector<unsigned> pieces;     // the shared addresses that it reads
  std::vector<float*> destinations;  // by lane, then by register. Empty once a later one takes them over
  std::vector<unsigned> sums;
};

struct WarpState {
  const GroupProduct* lanes[WARP];
  std::vector<Flight> flights;
  unsigned groups, products, registers;
  bool fenced;
} warp_states[MOST_WARPS];

WarpState& own_state() { return warp_states[order::own_warp()]; }
bool is_first_lane() { return threadIdx.x % WARP == 0; }

// A descriptor has the start in bits 0-13, the leading offset in 16-29 and the stride in 32-45, all over 16.
// Bits 62-63 choose the swizzle, which xors an address's bits from 7 up into those from 4 up.
unsigned address_of(SharedMatrix matrix, unsigned row, unsigned depth) {
  const auto field = [&](int shift) { return unsigned(matrix.descriptor >> shift & 0x3fff) << 4; };
  const unsigned leading = field(16), stride = field(32), mode = matrix.descriptor >> 62;
  const unsigned pitch = mode ? 256 >> mode : PIECE_BYTES, run = pitch / 2;
  unsigned at = field(0);
  if (!matrix.transposed)
    at += row / 8 * stride + row % 8 * pitch + depth % 8 * 2 + depth / 8 * (mode ? PIECE_BYTES : leading);
  else
    at += row % run * 2 + row / run * (mode ? leading : stride) + depth % 8 * pitch +
          depth / 8 * (mode ? stride : leading);
  return at ^ (at >> 3 & (pitch - PIECE_BYTES));
}

// Eight rows of 16 halves, as the two registers that each lane has of them.
void read_rows(SharedMatrix matrix, unsigned first, unsigned (&words)[WARP][2], Flight& flight) {
  if (matrix.descriptor & 0x3fffc000c000c000) machine::fault("a descriptor has a base offset or a stray bit");
  unsigned short halves[8][16];
  for (unsigned piece = 0; piece < 16; piece++) {
    const unsigned row = matrix.transposed ? 0 : piece / 2, depth = matrix.transposed ? piece : piece % 2 * 8;
    const unsigned at = address_of(matrix, first + row, depth);
    const auto* const values = (const unsigned short*)memory::shared(at, PIECE_BYTES);
    memory::begin_async_read(at, PIECE_BYTES), flight.pieces.push_back(at);
    for (unsigned i = 0; i < 8; i++) (matrix.transposed ? halves[i][depth] : halves[row][depth + i]) = values[i];
  }
  for (unsigned lane = 0; lane < WARP; lane++)
    for (unsigned i = 0; i < 2; i++) memcpy(&words[lane][i], &halves[lane / 4][8 * i + lane % 4 * 2], 4);
}

void take_accumulators(WarpState& warp, Flight& flight) {
  for (const GroupProduct* lane : warp.lanes)
    flight.destinations.insert(flight.destinations.end(), lane->sums, lane->sums + lane->columns / 2);
  for (Flight& earlier : warp.flights)
    if (earlier.destinations == flight.destinations)
      flight.sums = std::move(earlier.sums), earlier.destinations.clear();
  const bool continues = !flight.sums.empty();
  for (float* destination : flight.destinations) {
    const unsigned bits = std::bit_cast<unsigned>(*destination);
    if (continues && bits != UNFINISHED) machine::fault("a wgmma's accumulator is written before its wait");
    if (!continues) flight.sums.push_back(bits);
    *destination = std::bit_cast<float>(UNFINISHED);
  }
}

void multiply_for_warp(WarpState& warp) {
  const GroupProduct& product = *warp.lanes[0];
  if (!warp.fenced) machine::fault("a wgmma comes before any wgmma.fence");
  for (const GroupProduct* lane : warp.lanes)
    if (lane->a.descriptor != product.a.descriptor || lane->b.descriptor != product.b.descriptor ||
        lane->adds != product.adds)
      machine::fault("a warp's lanes give a wgmma different descriptors");
  Flight flight = {warp.groups};
  take_accumulators(warp, flight);

  LaneRegisters registers[WARP], *lanes[WARP];
  unsigned words[WARP][2];
  for (unsigned half = 0; half < 2; half++) {
    if (!product.a_words) read_rows(product.a, order::own_warp() % GROUP_WARPS * 16 + 8 * half, words, flight);
    for (unsigned lane = 0; lane < WARP; lane++)
      for (unsigned i = 0; i < 2; i++) {
        const unsigned word = product.a_words ? warp.lanes[lane]->a_words[2 * i + half] : words[lane][i];
        registers[lane].a[2 * i + half] = word ^ (product.negated ? 0x80008000 : 0);
      }
  }
  for (unsigned column = 0; column < product.columns; column += 8) {
    const auto sums = [&](unsigned lane) { return &flight.sums[(lane * product.columns + column) / 2]; };
    read_rows(product.b, column, words, flight);
    for (unsigned lane = 0; lane < WARP; lane++) {
      lanes[lane] = &registers[lane];
      std::copy_n(words[lane], 2, registers[lane].b);
      for (unsigned i = 0; i < 4; i++) registers[lane].c[i] = product.adds ? sums(lane)[i] : 0;
    }
    execute(product.kind, lanes);
    for (unsigned lane = 0; lane < WARP; lane++) std::copy_n(registers[lane].c, 4, sums(lane));
  }
  warp.flights.push_back(std::move(flight));
  warp.products++;
}

void land(const Flight& flight) {
  for (unsigned at : flight.pieces) memory::end_async_read(at, PIECE_BYTES);
  for (unsigned i = 0; i < flight.destinations.size(); i++) {
    if (std::bit_cast<unsigned>(*flight.destinations[i]) != UNFINISHED)
      machine::fault("a wgmma's accumulator is written before its wait");
    *flight.destinations[i] = std::bit_cast<float>(flight.sums[i]);
  }
}

// The most that a launch of so many threads can start with.
unsigned launch_registers;

}

void warpgroups_begin_block(unsigned resident) {
  launch_registers = std::min(SM_REGISTERS / resident / blockDim.x / 8 * 8, 256u);
  for (unsigned warp = 0; warp < blockDim.x / WARP; warp++) warp_states[warp] = {.registers = launch_registers};
}

const char* warpgroups_end_block() {
  const unsigned warps = blockDim.x / WARP;
  unsigned registers = 0;
  for (unsigned warp = 0; warp < warps; warp++) {
    const WarpState &own = warp_states[warp], &first = warp_states[warp - warp % GROUP_WARPS];
    const bool is_whole = warp - warp % GROUP_WARPS + GROUP_WARPS <= warps;
    if (own.products != (is_whole ? first.products : 0) || own.registers != first.registers)
      return "a warpgroup's warps diverge at a wgmma or a setmaxnreg";
    if (!own.flights.empty()) return "a block ends with a wgmma in flight";
    registers += own.registers;
  }
  return registers > warps * launch_registers ? "setmaxnreg waits for more registers than are given up" : nullptr;
}

// In all of these the first lane resumes first, while the others' registers are still in place.
void machine::start_product(const GroupProduct& product) {
  own_state().lanes[threadIdx.x % WARP] = &product;
  converge();
  if (is_first_lane()) multiply_for_warp(own_state());
}

void machine::fence_products() { converge(), own_state().fenced = true; }

void machine::commit_products() { converge(), own_state().groups += is_first_lane(); }

void machine::await_products(unsigned pending) {
  converge();
  if (!is_first_lane()) return;
  WarpState& warp = own_state();
  auto flight = warp.flights.begin();
  for (; flight != warp.flights.end() && warp.groups - flight->group > pending; flight++) land(*flight);
  warp.flights.erase(warp.flights.begin(), flight);
}

void machine::set_registers(unsigned count, bool grows) {
  converge();
  if (count % 8 || count < 24 || count > 256) fault("setmaxnreg takes a multiple of 8 from 24 to 256");
  if (grows ? count < own_state().registers : count > own_state().registers)
    fault("setmaxnreg goes the wrong way from %u registers to %u", own_state().registers, count);
  own_state().registers = count;
}
