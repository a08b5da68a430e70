#include "recorder.h"

#include <algorithm>
#include <random>
#include <set>
#include <utility>

#include "../executor/wave.h"
#include "slice.h"

namespace {

constexpr u32 LONGEST_IDLE_PATH = 1000;  // instructions
constexpr u32 MOST_IDLE_LINES = 24;      // enough for the step's table
constexpr u32 LONGEST_RUN = 68;          // clocks of vector work in one event, after which another wave may issue
constexpr u32 NOISE_BYTES = 1 << 16;
constexpr u8 ANY_NUMBER = 63;

struct Original {
  Handler run;
  Unit unit;
  bool runs = true;   // or else it is only noted
  u32 following = 0;  // the next instruction that bears on lines
};

struct Unseen {};  // thrown on a path that the slice has not learnt

struct Progress {
  u32 turn = 0;
  u32 loads_in_turn = 0;
};

// Handlers are plain functions, so the one recorder that lives keeps its state here.
struct State {
  const Chip& chip;
  Module& module;
  const Launch& launch;
  Lines& lines;
  Slice slice{module};
  std::vector<Original> originals = {};

  GroupTrace trace = {};
  std::vector<Progress> progress = {};
  std::vector<std::vector<Step>> paths = {};
  const Wave* first_wave = nullptr;  // a workgroup's waves lie in an array, and the first runs first
  u32 since_barrier = 0;
  u32 probed = 0;
  bool works = false;

  INLINE const Original& original(const Instruction& instruction) const {
    return originals[&instruction - module.code.data()];
  }
  INLINE u32 index_of(const Wave& wave) { return &wave - (first_wave = first_wave ? first_wave : &wave); }
}* state;

const u8* noise_at(u64 address) {
  static const std::vector<u8> noise = [] {
    std::vector<u8> bytes(NOISE_BYTES + 16);
    std::ranges::generate(bytes, std::mt19937());
    return bytes;
  }();
  return &noise[address % NOISE_BYTES];
}

// Where the lanes of a vector access go. Flat accesses are taken to go where their first lane does.
struct Addresses {
  u64 of[LANES], first;
  Space space;

  Addresses(const Wave& wave, const Instruction& instruction) : space(access_of(instruction).space) {
    lane_addresses(wave, instruction, of);
    first = of[std::countr_zero(wave.exec()) % LANES];
    if (space != Space::Flat) return;
    u64 aperture = first >> 32 << 32;
    space = aperture == LDS_APERTURE ? Space::Lds : aperture == SCRATCH_APERTURE ? Space::Scratch : Space::Global;
  }
};

void note(const Wave& wave, Event event) {
  if (!state->trace.waves.empty()) state->trace.waves[state->index_of(wave)].push_back(event);
}

void note_vector(const Wave& wave, u16 clocks) {
  auto& events = state->trace.waves[state->index_of(wave)];
  state->trace.counts.issue_clocks += clocks;
  if (!events.empty() && events.back().kind == Event::Vector && events.back().pipe_clocks + clocks <= LONGEST_RUN)
    events.back().pipe_clocks += clocks;
  else events.push_back({.kind = Event::Vector, .pipe_clocks = clocks});
}

void note_scalar(const Wave& wave) {
  auto& events = state->trace.waves[state->index_of(wave)];
  if (events.empty() || events.back().scalar_clocks >= LONGEST_RUN) events.push_back({.kind = Event::Vector});
  events.back().scalar_clocks++;
}

void note_lds(const Wave& wave, u16 clocks) {
  state->trace.counts.lds_clocks += clocks;
  note(wave, {.kind = Event::Lds, .pipe_clocks = clocks});
}

// The larger of its bytes over the banks' width, and the distinct words in its worst bank.
u16 lds_clocks(const Wave& wave, const Instruction& instruction, const Addresses& addresses) {
  static u32 seen[Lds::CAPACITY / 4], stamp;
  const Access& access = access_of(instruction);
  const u32 banks = state->chip.lds_banks, copies = access.pair_stride ? 2 : 1;
  u8 in_bank[256] = {};
  u32 worst = 1;
  stamp++;
  for (u32 copy = 0; copy < copies; copy++) EACH_ACTIVE_LANE(wave) {
    u32 first = u32(addresses.of[lane] + copy * instruction.second_immediate) / 4;
    for (u32 word = first; word < first + access.words(); word++)
      if (std::exchange(seen[word % std::size(seen)], stamp) != stamp || access.kind == Access::Atomic)
        worst = std::max<u32>(worst, ++in_bank[word & (banks - 1)]);
  }
  return std::max(worst, (std::popcount(wave.exec()) * access.bytes * copies + 4 * banks - 1) / (4 * banks));
}

// For the event that is noted next.
void touch(const Wave& wave, u64 address, bool writes) {
  if (contents_at(address) == Contents::Constants) return;
  GroupTrace& trace = state->trace;
  u32 index = state->index_of(wave);
  if (wave.clock.since_barrier != state->since_barrier) {  // the waves have met, so all start a new turn
    state->since_barrier = wave.clock.since_barrier;
    std::ranges::fill(state->progress, Progress{.turn = u32(trace.turns.size())});
  }
  u32 turn = state->progress[index].turn, event = trace.waves.empty() ? 0 : trace.waves[index].size();
  if (turn >= trace.turns.size()) trace.turns.resize(turn + 1);
  trace.turns[turn].push_back({state->lines.number(address), event, index, writes});
}

u16 touch_lines(const Wave& wave, const Access& access, const Addresses& addresses) {
  u64 lines[2 * LANES], highest = 0;
  u16 count = 0;
  const auto add = [&](u64 line) {
    if (line > highest || std::find(lines, lines + count, line) == lines + count) lines[count++] = line;
    highest = std::max(highest, line);
  };
  u64 firsts[LANES], lasts[LANES];
  u32 news = 0;  // lanes that may have a line which the lane before has not
  EACH_LANE firsts[lane] = addresses.of[lane] / LINE_BYTES;
  EACH_LANE lasts[lane] = (addresses.of[lane] + access.bytes - 1) / LINE_BYTES;
  for (u32 lane = 1; lane < LANES; lane++) news |= u32((firsts[lane] != lasts[lane - 1]) | (lasts[lane] != firsts[lane])) << lane;
  for (u32 left = (news | ~(wave.exec() << 1)) & wave.exec(); left; left &= left - 1) {
    const u32 lane = std::countr_zero(left);
    add(firsts[lane]);
    if (lasts[lane] != firsts[lane]) add(lasts[lane]);
  }
  for (u16 i = 0; i < count; i++) touch(wave, lines[i] * LINE_BYTES, access.kind != Access::Load);
  state->trace.counts.lines += count;
  return count;
}

void load_noise(Wave& wave, const Instruction& instruction, const Addresses& addresses) {
  EACH_ACTIVE_LANE(wave)
    for (int word = 0; word < access_of(instruction).words(); word++)
      memcpy(&wave.v[instruction.result.index + word][lane], noise_at(addresses.of[lane]) + 4 * word, 4);
}

// Missing waits are the executor's business, and here it does not see every wait.
void run_original(Wave& wave, const Instruction& instruction) {
  if (!state->original(instruction).runs) {
    wave.next += is_pair(state->module, &instruction - state->module.code.data());
    return;
  }
  state->original(instruction).run(wave, instruction);
  if (wave.counters.any_in_flight) wave.counters.reset();
}

void access_memory(Wave& wave, const Instruction& instruction) {
  const Access& access = access_of(instruction);
  const Addresses addresses(wave, instruction);
  const bool loads = access.kind == Access::Load || access.returns;
  if (addresses.space != Space::Lds) {
    u16 lines = addresses.space == Space::Global ? touch_lines(wave, access, addresses) : access.words();
    state->progress[state->index_of(wave)].loads_in_turn += loads;
    note(wave, {.kind = loads ? Event::Load : Event::Store, .pipe_clocks = lines});
  } else if (!state->trace.waves.empty()) {
    note_lds(wave, lds_clocks(wave, instruction, addresses));
  }
  const bool is_global = addresses.space == Space::Global;
  if (!wave.exec() || !state->original(instruction).runs || (is_global && access.kind == Access::Store)) return;
  if (is_global && access.bytes >= 4 && contents_at(addresses.first) == Contents::Weights)
    load_noise(wave, instruction, addresses);
  else run_original(wave, instruction);
}

void load_scalar(Wave& wave, const Instruction& instruction) {
  u64 address = wave.pair(instruction.source[0]) + wave.word(instruction.source[1]) + instruction.immediate;
  touch(wave, address, false);
  note(wave, {.kind = Event::ScalarLoad});
  run_original(wave, instruction);
}

void wait(Wave& wave, const Instruction& instruction) {
  u8 loads = field(instruction.immediate, 15, 10), lds = field(instruction.immediate, 9, 4);
  Progress& progress = state->progress[state->index_of(wave)];
  if (loads < progress.loads_in_turn && loads != ANY_NUMBER) progress = {.turn = progress.turn + 1};
  note(wave, {.kind = Event::Wait, .loads_allowed = loads, .lds_allowed = lds});
}

void barrier(Wave& wave, const Instruction&) {
  note(wave, {.kind = Event::Barrier});
  wave.state = Wave::AtBarrier;
}

void exchange(Wave& wave, const Instruction& instruction) {
  note_lds(wave, 1);
  run_original(wave, instruction);
}

template <int WORDS>
void give_zeros(Wave& wave, const Instruction& instruction) {
  if (state->original(instruction).runs) memset(wave.v[instruction.result.index], 0, WORDS * sizeof wave.v[0]);
}

// What runs an instruction when only lines are wanted.
Handler quick_handler(const Original& original) {
  switch (original.unit) {
    case Unit::Matrix: case Unit::NibbleMatrix: return give_zeros<8>;
    case Unit::Dot: return give_zeros<1>;
    case Unit::Exchange: return exchange;
    case Unit::Memory: return access_memory;
    case Unit::ScalarLoad: return load_scalar;
    case Unit::Wait: return wait;
    case Unit::Barrier: return barrier;
    default: return original.runs ? original.run : run_original;
  }
}

void run_with_events(Wave& wave, const Instruction& instruction) {
  const Original& original = state->original(instruction);
  const Unit unit = original.unit;
  if (unit == Unit::Scalar) {
    note_scalar(wave);
  } else if (unit == Unit::Vector || unit == Unit::Dot) {
    state->trace.counts.vector++;
    note_vector(wave, 1);
  } else if (unit == Unit::Matrix || unit == Unit::NibbleMatrix) {
    state->trace.counts.matrix++;
    note_vector(wave, unit == Unit::Matrix ? state->chip.matrix_clocks : state->chip.nibble_matrix_clocks);
  }
  quick_handler(original)(wave, instruction);
}

template <bool WITH_EVENTS>
void run_and_log(Wave& wave, const Instruction& instruction) {
  const u32 index = &instruction - state->module.code.data();
  state->paths[state->index_of(wave)].push_back({index, wave.exec()});
  if (state->original(instruction).unit == Unit::Memory)
    if (const Addresses addresses(wave, instruction); addresses.space == Space::Lds)
      EACH_ACTIVE_LANE(wave)
        for (int offset : {0, instruction.second_immediate})
          state->slice.note_lds(index, addresses.of[lane] + offset, access_of(instruction).bytes);
  (WITH_EVENTS ? run_with_events : quick_handler(state->original(instruction)))(wave, instruction);
}

void skip(Wave& wave, const Instruction& instruction) {
  wave.next = &state->module.code[state->original(instruction).following];
}

void leave_path(Wave&, const Instruction&) { throw Unseen(); }

bool bears_on_lines(const Original& original, const Instruction& instruction) {
  if (original.unit == Unit::Memory && access_of(instruction).space != Space::Lds) return true;
  if (original.unit == Unit::Wait) return field(instruction.immediate, 15, 10) != ANY_NUMBER;
  return original.runs || original.unit == Unit::Barrier;
}

// Ends the workgroup at the first sign of work.
void probe(Wave& wave, const Instruction& instruction) {
  const Original& original = state->original(instruction);
  if (original.unit == Unit::Memory && wave.exec() && !state->works) {
    const Addresses addresses(wave, instruction);
    state->works = access_of(instruction).kind != Access::Load || addresses.space != Space::Global ||
                   contents_at(addresses.first) == Contents::Weights;
  }
  state->probed += !state->index_of(wave);
  state->works |= original.unit == Unit::Barrier || state->probed > LONGEST_IDLE_PATH;
  if (state->works || state->index_of(wave)) wave.state = Wave::Ended;
  else quick_handler(original)(wave, instruction);
}

void install_for_all(Handler handler) {
  for (Instruction& instruction : state->module.code) instruction.run = handler;
  for (Original& original : state->originals) original.runs = true;
}

void install_slice(bool with_events) {
  auto& code = state->module.code;
  for (u32 index = code.size(), following = 0; index--;) {
    Original& original = state->originals[index];
    original.runs = state->slice.needs(index), original.following = following;
    if (index && is_pair(state->module, index - 1)) continue;
    if (!state->slice.has_seen(index)) code[index].run = leave_path;
    else if (with_events) code[index].run = run_with_events;
    else code[index].run = bears_on_lines(original, code[index]) ? quick_handler(original) : skip;
    if (code[index].run != skip) following = index;
  }
}

void run(u64 group, bool with_events) {
  auto [width, height, depth] = state->launch.block;
  u32 waves = (width * height * depth + LANES - 1) / LANES;
  state->trace = {};
  state->trace.waves.resize(with_events ? waves : 0);
  state->progress.assign(waves, {});
  state->paths.assign(waves, {});
  state->first_wave = nullptr;
  run_one_group(state->launch, group);
}

}  // namespace

Recorder::Recorder(const Chip& chip, Module& module, const Launch& launch, Lines& lines, bool sliced)
    : sliced(sliced) {
  if (is_gfx12(module.target)) fail("the cost model knows gfx11 alone");
  state = new State{chip, module, launch, lines};
  for (u32 i = 0; i < module.code.size(); i++) state->originals.push_back({module.code[i].run, unit_at(module, i)});
}

Recorder::~Recorder() {
  for (u32 i = 0; i < state->originals.size(); i++) state->module.code[i].run = state->originals[i].run;
  delete std::exchange(state, nullptr);
}

bool Recorder::is_idle(u64 group) {
  if (state->module.at(state->launch.kernel->entry).run != probe) install_for_all(probe);
  state->probed = state->works = 0;
  run(group, false);
  if (state->works) return false;
  std::set<u32> lines;
  for (const auto& turn : state->trace.turns)
    for (const Touch& touch : turn) lines.insert(touch.line);
  return lines.size() <= MOST_IDLE_LINES;
}

GroupTrace Recorder::record(u64 group, bool with_events) {
  if (sliced) {
    try {
      install_slice(with_events);
      run(group, with_events);
      return std::move(state->trace);
    } catch (const Unseen&) {
    }
  }
  install_for_all(with_events ? run_and_log<true> : run_and_log<false>);
  run(group, with_events);
  if (sliced) state->slice.learn(state->paths);
  return std::move(state->trace);
}
