#include "runtime/cuda/stream.h"

#include <map>
#include <mutex>
#include <utility>

#include "runtime/cuda/capture.h"

namespace fusewright {
namespace runtime::gpu {
namespace {

thread_local Stream current = nullptr;

struct DestroyEvent {
  void operator()(Event event) const { driver().event_destroy.unchecked(event); }
};
using OwnedEvent = std::unique_ptr<CUevent_st, DestroyEvent>;

OwnedEvent record_event(Stream stream) {
  Event event = nullptr;
  driver().event_create(&event, kEventDisableTiming);
  OwnedEvent owned(event);
  driver().event_record(event, stream);
  return owned;
}

struct StreamUse {
  int guards = 0;
  int64_t blocks = 0;
  Device device;
  OwnedEvent left;  ///< Follows the work that was queued when the last guard ended.
};

/// Never destroyed. The legacy stream always exists, and has no entry.
struct Streams {
  std::mutex mutex;
  std::map<Stream, StreamUse> uses;
};

Streams& streams() {
  static Streams* const instance = new Streams;
  return *instance;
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
    if (!is_capturing(stream)) use.left = record_event(stream);
  } catch (const Error&) {
    use.left = nullptr;  // The context is broken, and the next call reports it.
  }
}

bool wait_for_live(Stream stream) {
  if (stream == current) return true;
  if (is_capturing(stream)) return false;
  driver().stream_wait_event(current, record_event(stream).get(), 0);
  return true;
}

}  // namespace

void add_block(Device device) {
  if (!current) return;
  std::lock_guard lock(streams().mutex);
  StreamUse& use = streams().uses[current];
  use.device = device;
  ++use.blocks;
}

bool take_over_block(Stream stream) {
  if (is_capturing(current)) return false;
  if (!stream) return wait_for_live(stream);
  std::lock_guard lock(streams().mutex);
  StreamUse& use = streams().uses[stream];
  if (use.guards > 0 && !wait_for_live(stream)) return false;
  if (use.guards == 0 && use.left) driver().stream_wait_event(current, use.left.get(), 0);
  if (--use.blocks == 0 && use.guards == 0) streams().uses.erase(stream);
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
}

}  // namespace fusewright
