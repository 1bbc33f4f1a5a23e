// The emulated driver's streams, events and graphs, and the rules of capture.

#include <chrono>
#include <optional>
#include <utility>

#include "emulator/state.h"

struct CUevent_st {
  CUctx_st* context;
  bool timed;
  std::optional<std::chrono::steady_clock::time_point> time = {};
  unsigned long long context_id = context->id;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUuserObject_st {
  std::shared_ptr<void> owner;
};

namespace emulator {
namespace {

thread_local CaptureMode thread_mode = CaptureMode::global;

void check_exists(Stream stream) {
  require(!stream || state().streams.contains(stream), Result::invalid_handle, "the stream does not exist");
}

void check_exists(Event event) {
  require(event->context_id == event->context->id, Result::invalid_handle, "a reset ended the event");
}

/// Ruins each capture in progress that `objects`, and then fails if there was one.
void ruin_captures(const std::function<bool(Stream)>& objects, Result result, const char* cause) {
  bool ruined = false;
  for (Stream stream : state().streams) {
    if (stream->status == CaptureStatus::none || !objects(stream)) continue;
    stream->status = CaptureStatus::invalidated;
    ruined = true;
  }
  require(!ruined, result, cause);
}

/// For calls that only ask, and so ruin nothing.
Result query(const char* symbol, Stream stream, const std::function<void(const CUstream_st&)>& read) {
  bool blocked = false;
  Result result = in_context(symbol, [&] {
    check_exists(stream);
    if (stream) return read(*stream);
    for (Stream other : state().streams) blocked |= other->blocking && other->status != CaptureStatus::none;
    read({});
  });
  return blocked ? Result::capture_implicit : result;
}

void check_not_capturing(Stream stream) {
  if (!check_stream(stream)) return;
  ruin_captures([=](Stream other) { return other == stream; }, Result::capture_unsupported,
                "the call cannot be captured");
}

}  // namespace

void check_owner(Context owner, Stream stream) {
  check_exists(stream);
  require(owner == (stream ? stream->context : current_context()), Result::invalid_handle,
          "the stream belongs to another device");
}

bool check_stream(Stream stream) {
  check_exists(stream);
  if (!stream) {
    ruin_captures(&CUstream_st::blocking, Result::capture_implicit,
                  "the legacy stream was used while a blocking stream is capturing");
    return false;
  }
  require(stream->status != CaptureStatus::invalidated, Result::capture_invalidated, "the capture is ruined");
  return stream->status == CaptureStatus::active;
}

void check_safe_during_capture() {
  if (thread_mode == CaptureMode::relaxed) return;
  auto forbids = [](Stream stream) {
    if (stream->capturer == std::this_thread::get_id()) return stream->mode != CaptureMode::relaxed;
    return stream->mode == CaptureMode::global && thread_mode == CaptureMode::global;
  };
  ruin_captures(forbids, Result::capture_unsupported, "the call is unsafe during capture");
}

void check_uncaptured(Stream stream) {
  check_not_capturing(stream);
  check_safe_during_capture();
}

void queue(Stream stream, std::function<void()> work) {
  check_stream(stream) ? stream->graph->work.push_back(std::move(work)) : work();
}

Result cuStreamCreate(Stream* stream, unsigned flags) {
  return in_context(__func__, [&] {
    *stream = new CUstream_st{.context = current_context(), .blocking = !(flags & kStreamNonBlocking)};
    state().streams.insert(*stream);
  });
}

Result cuStreamDestroy_v2(Stream stream) {
  return entry_point(__func__, [&] {
    require(state().streams.erase(stream), Result::invalid_handle, "the stream does not exist");
    delete stream;
  });
}

Result cuStreamSynchronize(Stream stream) {
  return in_context(__func__, [&] {
    check_uncaptured(stream);
    ++state().counts.synchronizations;
  });
}

// Events inside a capture, which fork and join streams, are not emulated.
Result cuStreamWaitEvent(Stream stream, Event event, unsigned) {
  return in_context(__func__, [&] {
    check_exists(event);
    check_not_capturing(stream);
    ++state().counts.event_waits;
  });
}

Result cuEventRecord(Event event, Stream stream) {
  return in_context(__func__, [&] {
    check_not_capturing(stream);
    check_exists(event);
    check_owner(event->context, stream);
    event->time = std::chrono::steady_clock::now();
  });
}

Result cuEventCreate(Event* event, unsigned flags) {
  return in_context(__func__, [&] {
    *event = new CUevent_st{.context = current_context(), .timed = !(flags & kEventDisableTiming)};
    state().live_events.insert(~address_of(*event));
  });
}

Result cuEventDestroy_v2(Event event) {
  return entry_point(__func__, [&] {
    check_exists(event);
    state().live_events.erase(~address_of(event));
    delete event;
  });
}

void end_events_of(Context context) {
  std::erase_if(state().live_events, [&](uintptr_t hidden) {
    const auto event = reinterpret_cast<Event>(~hidden);
    if (event->context == context) state().ended_events.push_back(event);
    return event->context == context;
  });
}

Result cuEventSynchronize(Event) {
  return entry_point(__func__, [] {
    check_safe_during_capture();
    ++state().counts.synchronizations;
  });
}

Result cuEventElapsedTime(float* milliseconds, Event start, Event end) {
  return entry_point(__func__, [&] {
    require(start->timed && end->timed && start->time && end->time, Result::invalid_handle,
            "an event is untimed, or was never recorded");
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  });
}

Result cuStreamBeginCapture_v2(Stream stream, CaptureMode mode) {
  static uint64_t captures = 0;
  return in_context(__func__, [&] {
    require(stream && !check_stream(stream), Result::capture_unsupported,
            "this stream cannot start a capture");
    stream->status = CaptureStatus::active;
    stream->mode = mode;
    stream->capturer = std::this_thread::get_id();
    stream->capture_id = ++captures;
    stream->graph = std::make_unique<CUgraph_st>();
  });
}

Result cuStreamEndCapture(Stream stream, Graph* graph) {
  return in_context(__func__, [&] {
    *graph = nullptr;
    check_exists(stream);
    require(stream && stream->graph, Result::invalid_value, "the stream is not capturing");
    std::unique_ptr<CUgraph_st> captured = std::move(stream->graph);
    require(std::exchange(stream->status, CaptureStatus::none) == CaptureStatus::active,
            Result::capture_invalidated, "the capture is ruined");
    *graph = captured.release();
  });
}

Result cuStreamIsCapturing(Stream stream, CaptureStatus* status) {
  return query(__func__, stream, [&](const CUstream_st& found) { *status = found.status; });
}

Result cuStreamGetCaptureInfo_v2(Stream stream, CaptureStatus* status, uint64_t* id, Graph* graph,
                                 const GraphNode**, size_t*) {
  return query(__func__, stream, [&](const CUstream_st& found) {
    *status = found.status;
    *id = found.capture_id;
    *graph = found.graph.get();
  });
}

Result cuThreadExchangeStreamCaptureMode(CaptureMode* mode) {
  return entry_point(__func__, [&] { std::swap(*mode, thread_mode); });
}

Result cuGraphInstantiateWithFlags(GraphExec* instance, Graph graph, unsigned long long) {
  return in_context(__func__, [&] { *instance = new CUgraphExec_st{*graph}; });
}

Result cuGraphLaunch(GraphExec instance, Stream stream) {
  return in_context(__func__, [&] {
    check_not_capturing(stream);
    for (const auto& work : instance->work) work();
  });
}

Result cuGraphDestroy(Graph graph) {
  return entry_point(__func__, [&] { delete graph; });
}
Result cuGraphExecDestroy(GraphExec instance) {
  return entry_point(__func__, [&] { delete instance; });
}

Result cuUserObjectCreate(UserObject* object, void* data, void (*destroy)(void*), unsigned count,
                          unsigned flags) {
  return in_context(__func__, [&] {
    require(count == 1 && flags == kUserObjectNoDestructorSync, Result::invalid_value, "bad count or flags");
    *object = new CUuserObject_st{{data, destroy}};
  });
}

Result cuGraphRetainUserObject(Graph graph, UserObject object, unsigned count, unsigned flags) {
  return in_context(__func__, [&] {
    require(count == 1 && flags == kUserObjectMove, Result::invalid_value, "only a move is emulated");
    graph->user_objects.push_back(std::move(object->owner));
    delete object;
  });
}

}  // namespace emulator
