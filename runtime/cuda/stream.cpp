#include "runtime/cuda/stream.h"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/cuda/capture.h"
#include "runtime/index_faults.h"
#include "runtime/locks.h"

namespace fusewright {
namespace runtime::gpu {
namespace {

thread_local Stream current = nullptr;

struct DestroyEvent {
  Device device;
  ContextId context = 0;

  bool is_needed() const { return !is_driver_inherited() && ContextGuard(device).id() == context; }
  void operator()(Event event) const try {
    if (is_needed()) driver().event_destroy.unchecked(event);
  } catch (const Error&) {
    return;  // The context is broken or has shut down, and has taken its events with it.
  }
};
using OwnedEvent = std::unique_ptr<CUevent_st, DestroyEvent>;

/// A reset of the GPU ends its events, and all the work that they stood for.
bool exists(const OwnedEvent& event) { return event && event.get_deleter().is_needed(); }

OwnedEvent record_event(Stream stream, Device device) {
  Event event = nullptr;
  driver().event_create(&event, kEventDisableTiming);
  OwnedEvent owned(event, {device, ContextGuard(device).id()});
  driver().event_record(event, stream);
  return owned;
}

struct StreamUse {
  int guards = 0;
  int64_t blocks = 0;
  Device device;
  OwnedEvent left;  ///< Follows the work that was queued when the last guard ended.
};

/// The legacy stream always exists, and has no entry.
struct Streams {
  Mutex mutex;
  std::map<Stream, StreamUse> uses;
};

Streams& streams() {
  static Lazy<Streams> instance;
  return instance.get();
}

void add_guard(Stream stream) {
  std::lock_guard lock(streams().mutex);
  ++streams().uses[stream].guards;
}

void remove_guard(Stream stream) {
  std::lock_guard lock(streams().mutex);
  StreamUse& use = streams().uses[stream];
  if (--use.guards > 0) return;
  if (use.blocks == 0) {
    streams().uses.erase(stream);
    return;
  }
  try {
    ContextGuard context(use.device);
    if (is_capturing(stream)) return;
    // Making an event costs more than recording one, and some callers take a guard for every call.
    if (!exists(use.left) || driver().event_record.unchecked(use.left.get(), stream) != Result::success) {
      use.left = record_event(stream, use.device);
    }
  } catch (const Error&) {
    use.left = nullptr;  // The context is broken, and the next call reports it.
  }
}

// These order the current stream after `stream`, unless that is capturing.

bool wait_for_live(Stream stream, Device device) {
  if (stream == current) return true;
  if (is_capturing(stream)) return false;
  driver().stream_wait_event(current, record_event(stream, device).get(), 0);
  return true;
}

bool wait_for_used(Stream stream) {
  const StreamUse& use = streams().uses[stream];
  if (use.guards > 0) return wait_for_live(stream, use.device);
  if (exists(use.left)) driver().stream_wait_event(current, use.left.get(), 0);
  return true;
}

}  // namespace

bool is_guarded(Stream stream) {
  std::lock_guard lock(streams().mutex);
  const auto use = streams().uses.find(stream);
  return use != streams().uses.end() && use->second.guards > 0;
}

BlockUsers::BlockUsers(Device device) : device_(device), latest_(nullptr), has_legacy_(!current) {
  add_current();
}

void BlockUsers::add_current() {
  std::atomic_ref latest(latest_);
  if (latest.load(std::memory_order_relaxed) == current) return;
  std::lock_guard lock(streams().mutex);
  if (!current) {
    has_legacy_ = true;
  } else if (std::ranges::find(others_, current) == others_.end()) {
    others_.push_back(current);
    StreamUse& use = streams().uses[current];
    use.device = device_;
    ++use.blocks;
  }
  latest.store(current, std::memory_order_relaxed);
}

bool BlockUsers::hand_over() {
  if (is_capturing(current) || (has_legacy_ && !wait_for_live(nullptr, device_))) return false;
  if (others_.empty()) return true;
  std::lock_guard lock(streams().mutex);
  if (!std::ranges::all_of(others_, wait_for_used)) return false;
  for (Stream stream : others_) {
    StreamUse& use = streams().uses[stream];
    if (--use.blocks == 0 && use.guards == 0) streams().uses.erase(stream);
  }
  return true;
}

}  // namespace runtime::gpu

namespace gpu = runtime::gpu;

Stream current_stream() { return gpu::current; }

StreamGuard::StreamGuard(Stream stream) : previous_(std::exchange(gpu::current, stream)) {
  if (stream) gpu::add_guard(stream);
}

StreamGuard::~StreamGuard() {
  if (Stream stream = std::exchange(gpu::current, previous_)) gpu::remove_guard(stream);
}

void synchronize() {
  // Each GPU has its own legacy stream.
  for (Device device : gpu::devices_in_use()) {
    gpu::ContextGuard context(device);
    gpu::refuse_during_capture("synchronize");
    gpu::RelaxedCapture relaxed;
    gpu::release_retired();
    gpu::driver().stream_synchronize(gpu::current);
  }
  for (Device device : gpu::devices_in_use()) runtime::throw_index_faults(device);
}

}  // namespace fusewright
