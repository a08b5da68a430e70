// What device.py calls. Each function gives a fault's message, or null.
#include "survey.h"

#define API extern "C" __attribute__((visibility("default"))) const char*

namespace {

struct Call {
  Module* module;
  const char* entry;
  u32 grid[3], threads, lds_bytes, argument_bytes;
  const u8* arguments;
};

const char* guarded(auto body) {
  static std::string message;
  try {
    body();
    return nullptr;
  } catch (const Fault& fault) {
    return (message = fault.message).c_str();
  }
}

Launch launch_of(const Call& call) {
  for (const Kernel& kernel : call.module->kernels) {
    if (kernel.metadata.name != call.entry) continue;
    Launch launch{&kernel, {call.grid[0], call.grid[1], call.grid[2]}, {call.threads, 1, 1}, call.lds_bytes,
                  {call.arguments, call.arguments + call.argument_bytes}};
    check_launch(launch);
    return launch;
  }
  fail("the module has no kernel %s", call.entry);
}

}  // namespace

API costAllocate(u64* address, u64 bytes, u32 contents) {
  return guarded([&] {
    if (!(*address = device_memory().allocate(bytes, false, false))) fail("no room for %lu bytes", bytes);
    contents_at(*address) = Contents(contents);
  });
}

API costRelease(u64 address) {
  return guarded([&] {
    device_memory().release(address);
    contents_at(address) = Contents::Constants;
  });
}

API costWrite(u64 address, const u8* from, u64 bytes) {
  return guarded([&] { memcpy(device_memory().at(address, bytes), from, bytes); });
}

API costRead(u64 address, u8* to, u64 bytes) {
  return guarded([&] { memcpy(to, device_memory().at(address, bytes), bytes); });
}

API costLoad(Module** module, const u8* image) {
  return guarded([&] { *module = new Module(image); });
}

API costRun(const Call* call) {
  return guarded([&] {
    Launch launch = launch_of(*call);
    launch.kernel->launches = 0;  // always in one order, so that results do not depend on earlier cases
    run_launch(launch);
  });
}

API costSurvey(const Call* call, const Chip* chip, const Sampling* sampling, const Latencies* latencies, u32 count,
               Survey* found, double* clocks) {
  return guarded(
      [&] { *found = survey(*chip, *call->module, launch_of(*call), *sampling, {latencies, count}, clocks); });
}
