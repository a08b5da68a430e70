#include "access.h"

#include "wave.h"

namespace {

const Access& access_of(const Instruction& instruction) { return *static_cast<const Access*>(instruction.detail); }

template <Space SPACE>
INLINE void find_addresses(const Wave& wave, const Instruction& instruction, u64* __restrict addresses) {
  const Operand& vector = instruction.source[0];
  const u32 *low = wave.v[vector.index], *high = wave.v[vector.index + 1];
  u64 base = (SPACE == Space::Lds ? 0 : wave.pair(instruction.source[1])) + instruction.immediate;
  if (vector.type == Type::None) EACH_LANE addresses[lane] = base;
  else if (is_wide(vector.type)) EACH_LANE addresses[lane] = base + (u64(high[lane]) << 32 | low[lane]);
  else EACH_LANE addresses[lane] = base + low[lane];
}

u8* scratch_at(Wave& wave, int lane, u32 address, u32 bytes) {
  u64 size = wave.scratch.size() / LANES;
  if (u64(address) + bytes > size) fail("out of bounds: %u bytes at %d in %lu bytes of scratch", bytes, address, size);
  return &wave.scratch[lane * size + address];
}

template <Space SPACE>
INLINE Space space_of(u64 address) {
  if (SPACE != Space::Flat) return SPACE;
  u64 aperture = address >> 32 << 32;
  return aperture == LDS_APERTURE ? Space::Lds : aperture == SCRATCH_APERTURE ? Space::Scratch : Space::Global;
}

template <Space SPACE, int BYTES>
INLINE void read(Wave& wave, const Clock& clock, int lane, u64 address, void* to) {
  Space space = space_of<SPACE>(address);
  if (space == Space::Global) wave.memory->read<BYTES>(clock, address, to);
  else if (space == Space::Lds) wave.lds->read<BYTES>(address, to);
  else memcpy(to, scratch_at(wave, lane, address, BYTES), BYTES);
}

template <Space SPACE, int BYTES>
INLINE void write(Wave& wave, const Clock& clock, int lane, u64 address, const void* from, bool atomic = false) {
  Space space = space_of<SPACE>(address);
  if (space == Space::Global) wave.memory->write<BYTES>(clock, address, from, atomic);
  else if (space == Space::Lds) wave.lds->write<BYTES>(address, from, atomic);
  else memcpy(scratch_at(wave, lane, address, BYTES), from, BYTES);
}

void count_load(Wave& wave, Space space, Span destination) {
  if (space != Space::Lds) wave.counters.issue(Counters::VECTOR_LOADS, destination);
  if (space == Space::Lds || space == Space::Flat) wave.counters.issue(Counters::LDS, destination);
}

void count_store(Wave& wave, Space space) {
  if (space == Space::Lds) wave.counters.issue(Counters::LDS, {});
}

template <Space SPACE, int BYTES>
void load(Wave& wave, const Instruction& instruction) {
  constexpr int WORDS = (BYTES + 3) / 4;
  const Access& access = access_of(instruction);
  const Clock clock = wave.clock;
  int first = instruction.result.index, copies = access.pair_stride ? 2 : 1;
  u64 addresses[LANES];
  find_addresses<SPACE>(wave, instruction, addresses);
  for (int copy = 0; copy < copies; copy++) {
    u32(*rows)[LANES] = wave.v + first + copy * WORDS;
    EACH_ACTIVE_LANE(wave) {
      u32 words[WORDS] = {};
      read<SPACE, BYTES>(wave, clock, lane, addresses[lane] + copy * instruction.second_immediate, words);
      if constexpr (BYTES < 4) {
        if (access.is_signed) words[0] = sign_extend(words[0], 8 * BYTES);
        if (access.part == Access::Low) words[0] = (rows[0][lane] & 0xffff0000) | (words[0] & 0xffff);
        if (access.part == Access::High) words[0] = (rows[0][lane] & 0xffff) | words[0] << 16;
      }
      for (int i = 0; i < WORDS; i++) rows[i][lane] = words[i];
    }
  }
  bool whole = access.part == Access::Whole;
  count_load(wave, SPACE, whole ? Span::vector(first, copies * WORDS) : Span::half(first, access.part == Access::High));
}

template <Space SPACE, int BYTES>
void store(Wave& wave, const Instruction& instruction) {
  constexpr int WORDS = (BYTES + 3) / 4;
  const Access& access = access_of(instruction);
  const Clock clock = wave.clock;
  u64 addresses[LANES];
  find_addresses<SPACE>(wave, instruction, addresses);
  for (int copy = 0; copy < (access.pair_stride ? 2 : 1); copy++) {
    const u32(*rows)[LANES] = wave.v + instruction.source[2 - copy].index;
    EACH_ACTIVE_LANE(wave) {
      u32 words[WORDS];
      for (int i = 0; i < WORDS; i++) words[i] = rows[i][lane];
      if (BYTES < 4 && access.part == Access::High) words[0] >>= 16;
      write<SPACE, BYTES>(wave, clock, lane, addresses[lane] + copy * instruction.second_immediate, words);
    }
  }
  count_store(wave, SPACE);
}

template <Space SPACE, int BYTES>
void atomic(Wave& wave, const Instruction& instruction) {
  constexpr int WORDS = BYTES / 4;
  const Access& access = access_of(instruction);
  int value = instruction.source[2].index, result = instruction.result.index;
  int expected = SPACE == Space::Lds ? instruction.source[1].index : value + WORDS;
  u64 addresses[LANES];
  find_addresses<SPACE>(wave, instruction, addresses);
  EACH_ACTIVE_LANE(wave) {
    auto held = [&](int index) { return (WORDS == 2 ? u64(wave.v[index + 1][lane]) << 32 : 0) | wave.v[index][lane]; };
    u64 address = addresses[lane], old = 0;
    if (address % BYTES) fail("an atomic on the misaligned address %#lx", address);
    memcpy(&old,
           space_of<SPACE>(address) == Space::Lds ? wave.lds->at(address, BYTES) : wave.memory->at(address, BYTES),
           BYTES);
    u64 updated = access.combine(old, held(value), held(expected));
    write<SPACE, BYTES>(wave, wave.clock, lane, address, &updated, true);
    for (int i = 0; access.returns && i < WORDS; i++) wave.v[result + i][lane] = old >> 32 * i;
  }
  if (access.returns) count_load(wave, SPACE, Span::vector(result, WORDS));
  else count_store(wave, SPACE);
}

u64 scalar_address(const Wave& wave, const Instruction& instruction) {
  u64 base = wave.pair(instruction.source[0]), offset = wave.word(instruction.source[1]);
  // The hardware drops the low bits of each part.
  if ((base | offset | instruction.immediate) % std::min(4, access_of(instruction).bytes))
    fail("a scalar load from a misaligned address");
  return base + offset + instruction.immediate;
}

template <Space SPACE>
Handler handler_in(const Access& access) {
  bool loads = access.kind == Access::Load;
  if (access.kind == Access::Atomic) return access.bytes == 4 ? atomic<SPACE, 4> : atomic<SPACE, 8>;
  switch (access.bytes) {
    case 1: return loads ? load<SPACE, 1> : store<SPACE, 1>;
    case 2: return loads ? load<SPACE, 2> : store<SPACE, 2>;
    case 4: return loads ? load<SPACE, 4> : store<SPACE, 4>;
    case 8: return loads ? load<SPACE, 8> : store<SPACE, 8>;
    case 12: return loads ? load<SPACE, 12> : store<SPACE, 12>;
    default: return loads ? load<SPACE, 16> : store<SPACE, 16>;
  }
}

}  // namespace

Handler access_handler(const Access& access) {
  if (access.space == Space::Global) return handler_in<Space::Global>(access);
  if (access.space == Space::Lds) return handler_in<Space::Lds>(access);
  return access.space == Space::Scratch ? handler_in<Space::Scratch>(access) : handler_in<Space::Flat>(access);
}

void lane_addresses(const Wave& wave, const Instruction& instruction, u64* addresses) {
  if (access_of(instruction).space == Space::Lds) find_addresses<Space::Lds>(wave, instruction, addresses);
  else find_addresses<Space::Global>(wave, instruction, addresses);
}

void load_small_scalar(Wave& wave, const Instruction& instruction) {
  const Access& access = access_of(instruction);
  u64 address = scalar_address(wave, instruction);
  u32 value = 0;
  if (access.bytes == 1) wave.memory->read<1>(wave.clock, address, &value);
  else wave.memory->read<2>(wave.clock, address, &value);
  wave.s[instruction.result.index] = access.is_signed ? sign_extend(value, 8 * access.bytes) : value;
  wave.counters.issue(Counters::SCALAR_LOADS, Span::scalar(instruction.result.index, 1));
}

void load_scalars(Wave& wave, const Instruction& instruction) {
  u64 address = scalar_address(wave, instruction);
  int first = instruction.result.index, words = access_of(instruction).words();
  for (int i = 0; i < words; i++) wave.memory->read<4>(wave.clock, address + 4 * i, &wave.s[first + i]);
  wave.counters.issue(Counters::SCALAR_LOADS, Span::scalar(first, words));
}
