// Settings, injected failures and device discovery.
#include "runtime.h"

#include <unistd.h>

#include <mutex>
#include <sstream>
#include <utility>

namespace {

Settings parse_settings(const std::string& words) {
  Settings settings;
  std::istringstream stream(words);
  for (std::string word; stream >> word;) {
    std::string key = word.substr(0, word.find('=')), value = word.substr(word.find('=') + 1);
    if (key == "arch") settings.arch = value;
    else if (key == "memory") settings.memory = std::stoull(value);
    else if (key == "integrated") settings.integrated = std::stoi(value);
    else if (key == "fail") settings.fail = value;
    else if (key == "status") settings.status = std::stoi(value);
    else if (key == "after") settings.after = std::stoull(value);
    else if (key == "hang") settings.hang = value;
    else if (key == "drop") settings.drop = value;
    else if (key == "trace") settings.trace = std::stoi(value);
    else throw Refusal{InvalidValue, "HIP_STANDIN has no setting " + key};
  }
  return settings;
}

void refresh_settings(Runtime& state) {
  static auto& applied = *new std::string;
  const char* variable = getenv("HIP_STANDIN");
  std::string words = variable ? variable : "";
  if (words == applied) return;
  state.settings = parse_settings(words);
  applied = words;
}

// The start of hipDeviceProp_t, from ROCm 6 on.
struct Properties {
  char name[256], identifiers[32];
  u64 memory, lds_bytes;
  int registers, wave_size;
  u64 pitch;
  int max_threads;
  char limits[64];
  int multiprocessors, timeout, integrated;
  char other[760];
  char arch[256];
};
static_assert(offsetof(Properties, multiprocessors) == 388 && offsetof(Properties, arch) == 1160);

}  // namespace

Runtime& runtime() {
  static auto& state = *new Runtime;
  return state;
}

int entry(const char* name, const std::function<void(Runtime&)>& body, Status on_fault) {
  static std::mutex lock;
  std::lock_guard held(lock);
  Runtime& state = runtime();
  Refusal refusal;
  try {
    refresh_settings(state);
    Settings& settings = state.settings;
    if (settings.arch.empty()) return NoDevice;
    while (settings.hang == name) pause();
    if (settings.fail == name && !settings.after) throw Refusal{Status(settings.status), "an injected failure"};
    settings.after -= settings.fail == name;
    body(state);
    return Success;
  } catch (const Refusal& thrown) {
    refusal = thrown;
  } catch (const Fault& fault) {
    refusal = {on_fault, fault.message};
  }
  if (refusal.status == NotReady) return NotReady;
  fprintf(stderr, "HIP stand-in: %s: %s\n", name, refusal.message.c_str());
  return state.last_error = refusal.status;
}

std::vector<std::string> Runtime::devices() const {
  std::vector<std::string> names;
  std::istringstream stream(settings.arch);
  for (std::string name; getline(stream, name, ',');) names.push_back(name);
  return names;
}

static std::string device_at(const Runtime& state, int index) {
  if (size_t(index) >= state.devices().size()) throw Refusal{InvalidDevice, text("there is no device %d", index)};
  return state.devices()[index];
}

API int hipInit(unsigned) {
  return entry(__func__, [](Runtime&) {});
}

API int hipRuntimeGetVersion(int* version) {
  return entry(__func__, [&](Runtime&) { *version = 70200000; });
}

API int hipGetDeviceCount(int* count) {
  *count = 0;
  return entry(__func__, [&](Runtime& state) { *count = state.devices().size(); });
}

API int hipSetDevice(int index) {
  return entry(__func__, [&](Runtime& state) {
    device_at(state, index);
    state.device = index;
  });
}

API int hipGetDevicePropertiesR0600(Properties* properties, int index) {
  return entry("hipGetDeviceProperties", [&](Runtime& state) {
    *properties = {.name = "Emulated Radeon",
                   .memory = state.settings.memory,
                   .lds_bytes = Lds::CAPACITY,
                   .wave_size = LANES,
                   .max_threads = 1024,
                   .multiprocessors = 20,
                   .integrated = state.settings.integrated};
    device_at(state, index).copy(properties->arch, sizeof properties->arch - 1);
  });
}

API int hipGetLastError() { return std::exchange(runtime().last_error, Success); }

// For the tests alone.
API u64 standInInstructions() { return runtime().instructions; }
API u64 standInSpinningWaits() { return runtime().spinning_waits; }
API u64 standInLiveObjects() {
  Runtime& state = runtime();
  return state.device_sizes.size() + state.pinned_sizes.size() + state.streams.live.size() + state.events.live.size() +
         state.graphs.live.size() + state.executables.live.size() + state.modules.live.size();
}
