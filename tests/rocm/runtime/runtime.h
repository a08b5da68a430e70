// A stand-in for libamdhip64.so. It is strict where the real one is forgiving: work waits until a
// synchronise needs it, and whatever is out of bounds, stale or racing fails, with the cause on stderr.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "../executor/lds.h"
#include "../executor/module.h"

#define API extern "C" __attribute__((visibility("default")))

enum Status {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  InvalidConfiguration = 9,
  NoDevice = 100,
  InvalidDevice = 101,
  InvalidImage = 200,
  NoBinaryForGpu = 209,
  InvalidHandle = 400,
  IllegalState = 401,
  NotFound = 500,
  NotReady = 600,
  LaunchFailure = 719,
  CaptureUnsupported = 900,
  CaptureInvalidated = 901,
};

struct Refusal {
  Status status;
  std::string message;
};

// From the variable HIP_STANDIN, whenever it changes: words such as `arch=gfx900 memory=1000000`.
struct Settings {
  std::string arch = "gfx1151";  // or several, with commas; empty for no GPU
  u64 memory = 8ull << 30;
  bool integrated = true;
  std::string fail;  // this entry point gives `status`, once it has succeeded `after` times
  int status = LaunchFailure;
  u64 after = 0;
  std::string hang;  // this entry point never returns
  std::string drop;  // graphs silently lose the launches of kernels whose names start so, or all for `*`
  bool trace = false;  // prints every launch
};

using Work = std::function<void()>;

struct Stream {
  std::deque<Work> queue;
  std::optional<std::vector<Work>> capture;
  bool capture_spoilt = false;
  bool blocking = true;  // whether it synchronises with the null stream

  void submit(Work work);
  void run_until(const std::function<bool()>& done);
  void finish() { run_until([] { return false; }); }
};

// Objects by the handles that the caller holds. A stale or foreign handle is refused.
template <class T>
struct Handles {
  std::map<const void*, std::shared_ptr<T>> live;

  void* add(std::shared_ptr<T> object) { return (live[object.get()] = object).get(); }
  const std::shared_ptr<T>& operator[](const void* handle) const {
    auto found = live.find(handle);
    if (found == live.end()) throw Refusal{InvalidHandle, "the handle is not live"};
    return found->second;
  }
  void remove(const void* handle) { live.erase((*this)[handle].get()); }
};

struct Event {
  bool timed, sleeps;
  u64 recorded = 0, reached = 0;
  std::weak_ptr<Stream> stream;
  double seconds = 0;
};

using Graph = std::vector<Work>;

struct Runtime {
  Settings settings;
  int device = 0;
  Status last_error = Success;
  u64 instructions = 0, spinning_waits = 0;
  std::map<u64, u64> device_sizes, pinned_sizes;  // by address
  std::shared_ptr<Stream> null_stream = std::make_shared<Stream>();
  Handles<Stream> streams;
  Handles<Event> events;
  Handles<Graph> graphs, executables;
  Handles<Module> modules;

  std::vector<std::string> devices() const;
  const std::shared_ptr<Stream>& stream(const void* handle) { return handle ? streams[handle] : null_stream; }
  void refuse_during_capture();
  void finish_all();
};

Runtime& runtime();

// Runs an entry point's body under the lock, and turns what it throws into a status.
// `on_fault` is the status for what the executor throws.
int entry(const char* name, const std::function<void(Runtime&)>& body, Status on_fault = InvalidValue);
