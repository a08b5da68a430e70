// Streams, events and graphs.
#include <chrono>

#include "runtime.h"

void Stream::submit(Work work) {
  if (capture) capture->push_back(std::move(work));
  else queue.push_back(std::move(work));
}

// A real fault ends the whole context. This one ends only what was queued, so that other tests go on.
void Stream::run_until(const std::function<bool()>& done) {
  try {
    for (; !queue.empty() && !done(); queue.pop_front()) queue.front()();
  } catch (const Fault& fault) {
    queue.clear();
    throw Refusal{LaunchFailure, fault.message};
  }
}

void Runtime::refuse_during_capture() {
  for (auto& [handle, stream] : streams.live)
    if (stream->capture) {
      stream->capture_spoilt = true;
      throw Refusal{CaptureUnsupported, "not allowed while a stream is captured"};
    }
}

void Runtime::finish_all() {
  null_stream->finish();
  for (auto& [handle, stream] : streams.live) stream->finish();
}

API int hipStreamCreateWithFlags(void** handle, unsigned flags) {
  return entry(__func__, [&](Runtime& state) {
    *handle = state.streams.add(std::make_shared<Stream>());
    state.streams[*handle]->blocking = !(flags & 1);
  });
}

API int hipStreamSynchronize(void* stream) {
  return entry(__func__, [&](Runtime& state) {
    state.refuse_during_capture();
    state.stream(stream)->finish();
  });
}

API int hipDeviceSynchronize() {
  return entry(__func__, [&](Runtime& state) {
    state.refuse_during_capture();
    state.finish_all();
  });
}

API int hipStreamDestroy(void* handle) {
  return entry(__func__, [&](Runtime& state) {
    auto stream = state.streams[handle];
    state.streams.remove(handle);
    stream->finish();
  });
}

API int hipEventCreateWithFlags(void** handle, unsigned flags) {
  // As in the real runtime, hipEventBlockingSync counts only when it is the sole flag.
  const Event event{.timed = !(flags & 2), .sleeps = flags == 1};
  return entry(__func__, [&](Runtime& state) { *handle = state.events.add(std::make_shared<Event>(event)); });
}

API int hipEventDestroy(void* handle) {
  return entry(__func__, [&](Runtime& state) { state.events.remove(handle); });
}

API int hipEventRecord(void* handle, void* stream) {
  return entry(__func__, [&](Runtime& state) {
    state.refuse_during_capture();
    auto event = state.events[handle];
    event->stream = state.stream(stream);
    state.stream(stream)->submit([event, record = ++event->recorded] {
      event->reached = record;
      event->seconds = std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
    });
  });
}

API int hipEventSynchronize(void* handle) {
  return entry(__func__, [&](Runtime& state) {
    state.refuse_during_capture();
    Event& event = *state.events[handle];
    state.spinning_waits += !event.sleeps;
    if (auto stream = event.stream.lock()) stream->run_until([&] { return event.reached == event.recorded; });
    if (event.reached != event.recorded) throw Refusal{LaunchFailure, "work before the event failed"};
  });
}

API int hipEventElapsedTime(float* milliseconds, void* start, void* end) {
  return entry(__func__, [&](Runtime& state) {
    for (const auto& event : {state.events[start], state.events[end]}) {
      if (!event->timed || !event->recorded) throw Refusal{InvalidHandle, "the event has no time"};
      if (event->reached != event->recorded) throw Refusal{NotReady, ""};
    }
    *milliseconds = 1000 * (state.events[end]->seconds - state.events[start]->seconds);
  });
}

API int hipStreamBeginCapture(void* handle, int) {
  return entry(__func__, [&](Runtime& state) {
    Stream& stream = *state.streams[handle];
    if (stream.capture) throw Refusal{IllegalState, "the stream is already captured"};
    stream.capture.emplace();
    stream.capture_spoilt = false;
  });
}

API int hipStreamEndCapture(void* handle, void** graph) {
  int status = entry(__func__, [&](Runtime& state) {
    Stream& stream = *state.streams[handle];
    if (!stream.capture) throw Refusal{IllegalState, "the stream is not captured"};
    if (stream.capture_spoilt) throw Refusal{CaptureInvalidated, "a call during the capture was refused"};
    *graph = state.graphs.add(std::make_shared<Graph>(std::move(*stream.capture)));
  });
  entry("the end of a capture", [&](Runtime& state) { state.streams[handle]->capture.reset(); });  // even if it failed
  return status;
}

API int hipGraphInstantiateWithFlags(void** executable, void* graph, u64) {
  return entry(__func__, [&](Runtime& state) {
    *executable = state.executables.add(std::make_shared<Graph>(*state.graphs[graph]));
  });
}

API int hipGraphLaunch(void* executable, void* stream) {
  return entry(__func__, [&](Runtime& state) {
    state.stream(stream)->submit([graph = state.executables[executable]] {
      for (const Work& node : *graph) node();
    });
  });
}

API int hipGraphDestroy(void* graph) {
  return entry(__func__, [&](Runtime& state) { state.graphs.remove(graph); });
}

API int hipGraphExecDestroy(void* executable) {
  return entry(__func__, [&](Runtime& state) { state.executables.remove(executable); });
}
