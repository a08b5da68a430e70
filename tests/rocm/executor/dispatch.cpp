// What the command processor does for a launch: sets up arguments and waves, and runs the workgroups.
#include "module.h"
#include "wave.h"

namespace {

constexpr u32 MOST_THREADS = 1024, PACKET_BYTES = 64, MOST_ARGUMENT_BYTES = 4096;
constexpr u32 ARGUMENT_ROOM = MOST_ARGUMENT_BYTES + 512;  // for hidden ones, and loads that were widened

struct Machine {
  Wave waves[MOST_THREADS / LANES];
  Lds lds;
  Clock clock;
  u64 packet = device_memory().allocate(PACKET_BYTES + ARGUMENT_ROOM, true);  // the arguments follow it
  bool backwards = false;
};

u32 thread_count(const Launch& launch) { return launch.block[0] * launch.block[1] * launch.block[2]; }

void write_arguments(const Launch& launch, u8* to) {
  memset(to, POISON, ARGUMENT_ROOM);
  memcpy(to, launch.arguments.data(), launch.arguments.size());
  for (const auto& [kind, offset, size] : launch.kernel->metadata.arguments) {
    int axis = kind.back() - 'x';
    u64 value;
    if (kind.starts_with("hidden_block_count_")) value = launch.grid[axis];
    else if (kind.starts_with("hidden_group_size_")) value = launch.block[axis];
    else if (kind.starts_with("hidden_remainder_") || kind.starts_with("hidden_global_offset_")) value = 0;
    else if (kind == "hidden_grid_dims") value = 3;
    else if (kind == "hidden_dynamic_lds_size") value = launch.dynamic_lds_bytes;
    else continue;
    memcpy(to + offset, &value, size);
  }
}

// The sizes in an HSA dispatch packet.
void write_packet(const Launch& launch, u8* to) {
  for (int axis = 0; axis < 3; axis++) {
    u32 threads = launch.grid[axis] * launch.block[axis];
    memcpy(to + 4 + 2 * axis, &launch.block[axis], 2);
    memcpy(to + 12 + 4 * axis, &threads, 4);
  }
}

void start_wave(Machine& machine, const Launch& launch, const u32* group, u32 index) {
  const Kernel& kernel = *launch.kernel;
  const Descriptor& descriptor = kernel.descriptor;
  Wave& wave = machine.waves[index];
  memset(wave.v, POISON, (field(descriptor.resources1, 5, 0) + 1) * 8 * sizeof wave.v[0]);
  memset(wave.s, POISON, sizeof wave.s);
  wave.scratch.assign(descriptor.scratch_bytes * LANES, POISON);

  u32* next = wave.s;
  for (auto [bit, address] : {std::pair{1, machine.packet}, {3, machine.packet + PACKET_BYTES}})
    if (descriptor.properties >> bit & 1) {
      *next++ = address;
      *next++ = address >> 32;
    }
  if (is_gfx12(kernel.module->target)) {
    wave.s[TTMP + 7] = group[1] | group[2] << 16;
    wave.s[TTMP + 8] = index << 25;
    wave.s[TTMP + 9] = group[0];
  } else {
    next = wave.s + field(descriptor.resources2, 5, 1);
    for (int axis = 0; axis < 3; axis++)
      if (descriptor.resources2 >> (7 + axis) & 1) *next++ = group[axis];
  }

  u32 first = index * LANES, live = thread_count(launch) - first;
  auto [width, height, depth] = launch.block;
  wave.s[EXEC] = live >= LANES ? ~0u : (1u << live) - 1;
  wave.s[EXEC + 1] = 0;
  if (height * depth == 1) EACH_LANE wave.v[0][lane] = first + lane;
  else EACH_LANE {
    u32 thread = first + lane;
    wave.v[0][lane] = thread % width | thread / width % height << 10 | thread / width / height << 20;
  }
  wave.scc = false;
  wave.state = Wave::Running;
  wave.jumps = 0;
  wave.counters.reset();
  wave.lds = &machine.lds;
  wave.memory = &device_memory();
  wave.module = kernel.module;
  wave.next = &kernel.module->at(kernel.entry);
}

u64 run_to_barrier(Wave& wave) {
  u64 count = 0;
  for (wave.state = Wave::Running; wave.state == Wave::Running; count++) {
    const Instruction& instruction = *wave.next++;
    if (wave.counters.any_in_flight && instruction.uses.meets(wave.counters.in_flight))
      wave.counters.report(instruction.uses);
    instruction.run(wave, instruction);
  }
  return count;
}

u64 run_group(Machine& machine, const Launch& launch, const u32* group) {
  u32 waves = (thread_count(launch) + LANES - 1) / LANES;
  Clock& clock = machine.clock;
  u64 count = 0;
  machine.lds.start_group(launch.kernel->descriptor.lds_bytes + launch.dynamic_lds_bytes);
  for (u32 index = 0; index < waves; index++) start_wave(machine, launch, group, index);
  clock.since_group = clock.now + 1;
  for (u32 running = waves; running;) {
    clock.since_barrier = clock.now + 1;
    machine.lds.pass_barrier();
    const Instruction* meeting = nullptr;
    for (u32 turn = 0; turn < waves; turn++) {
      u32 index = machine.backwards ? waves - 1 - turn : turn;
      Wave& wave = machine.waves[index];
      if (wave.state == Wave::Ended) continue;
      clock.now++;
      wave.clock = clock;
      if (turn) machine.lds.next_wave();
      try {
        count += run_to_barrier(wave);
        // The hardware only counts arrivals, but the language leaves this undefined.
        if (wave.state == Wave::AtBarrier && meeting && meeting != wave.next)
          fail("a split barrier: another wave waits at %#x", meeting[-1].address);
        if (wave.state == Wave::AtBarrier) meeting = wave.next;
      } catch (const Fault& fault) {
        u32 address = wave.next[-1].address;
        fail("%s: %s\n  in workgroup (%u, %u, %u) of (%u, %u, %u), wave %u of %u, at %#x: %s",
             launch.kernel->metadata.name.c_str(), fault.message.c_str(), group[0], group[1], group[2], launch.grid[0],
             launch.grid[1], launch.grid[2], index, waves, address, wave.module->assembly_at(address).c_str());
      }
      running -= wave.state == Wave::Ended;
    }
  }
  return count;
}

Machine& start_launch(const Launch& launch) {
  static Machine& machine = *new Machine;
  u8* packet = device_memory().at(machine.packet, PACKET_BYTES + ARGUMENT_ROOM);
  write_packet(launch, packet);
  write_arguments(launch, packet + PACKET_BYTES);
  machine.clock.since_launch = machine.clock.now + 1;
  return machine;
}

std::array<u32, 3> group_at(const Launch& launch, u64 index) {
  auto [width, height, depth] = launch.grid;
  return {u32(index % width), u32(index / width % height), u32(index / width / height)};
}

}  // namespace

void check_launch(const Launch& launch) {
  const Kernel& kernel = *launch.kernel;
  const char* name = kernel.metadata.name.c_str();
  u64 threads = thread_count(launch), lds = u64(kernel.descriptor.lds_bytes) + launch.dynamic_lds_bytes;
  u64 given = launch.arguments.size(), wanted = kernel.explicit_argument_bytes;
  if (!threads || threads > kernel.metadata.max_threads)
    fail("%s: %lu threads, where it allows 1 to %u", name, threads, kernel.metadata.max_threads);
  for (int axis = 0; axis < 3; axis++)
    if (!launch.grid[axis] || (axis && launch.grid[axis] > 65535) || u64(launch.grid[axis]) * launch.block[axis] >> 32)
      fail("%s: a grid of %u along axis %d", name, launch.grid[axis], axis);
  if (lds > Lds::CAPACITY) fail("%s: %lu bytes of LDS", name, lds);
  if (given < wanted || given > (wanted + 7) / 8 * 8 || given > MOST_ARGUMENT_BYTES)
    fail("%s: %lu bytes of arguments, where it takes %lu", name, given, wanted);
}

u64 run_launch(const Launch& launch) {
  Machine& machine = start_launch(launch);
  // Only writes to device memory are stamped, so a race shows when the writer runs first. Each
  // kernel's launches therefore take the workgroups and waves in both orders, by turns.
  machine.backwards = launch.kernel->launches++ % 2;

  auto [width, height, depth] = launch.grid;
  u64 groups = u64(width) * height * depth, count = 0;
  for (u64 turn = 0; turn < groups; turn++) {
    u64 index = machine.backwards ? groups - 1 - turn : turn;
    count += run_group(machine, launch, group_at(launch, index).data());
  }
  return count;
}

void run_one_group(const Launch& launch, u64 index) {
  Machine& machine = start_launch(launch);
  machine.backwards = false;
  run_group(machine, launch, group_at(launch, index).data());
}
