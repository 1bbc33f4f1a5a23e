#include "bench/gpu.h"

#include <algorithm>

#include "compiler/ir/shape.h"

namespace fusewright::bench {
namespace {

namespace gpu = runtime::gpu;

// L2 does not evict strictly the oldest line, so the sets together are several times its size.
constexpr int64_t kRotationInL2s = 4;
// These bound the set-up of tiny cases, which then stay in L2, as their floor does.
constexpr int64_t kMaxCalls = 256;
constexpr int64_t kMaxRotationBytes = int64_t{2} << 30;
// About a millisecond of traffic, beside which the microseconds between two graphs vanish.
constexpr int64_t kGraphBytes = int64_t{2} << 30;

template <class Handle>
using Shared = std::shared_ptr<std::remove_pointer_t<Handle>>;

Shared<Stream> new_stream() {
  gpu::driver().stream_synchronize(current_stream());
  Stream stream = nullptr;
  gpu::driver().stream_create(&stream, gpu::kStreamNonBlocking);
  return {stream, [](Stream done) {
            gpu::driver().stream_synchronize.unchecked(done);
            gpu::driver().stream_destroy.unchecked(done);
          }};
}

Shared<gpu::Event> record_event() {
  gpu::Event event = nullptr;
  gpu::driver().event_create(&event, 0);
  Shared<gpu::Event> owned(event, gpu::driver().event_destroy.unchecked);
  gpu::driver().event_record(event, current_stream());
  return owned;
}

Shared<gpu::GraphExec> capture(const Work& work, const Rotation& rotation) {
  const gpu::Driver& driver = gpu::driver();
  gpu::Graph graph = nullptr;
  driver.begin_capture(current_stream(), gpu::CaptureMode::thread_only);
  try {
    for (int call = 0; call < rotation.calls; ++call) work(call % rotation.sets);
  } catch (...) {
    driver.end_capture.unchecked(current_stream(), &graph);
    if (graph) driver.graph_destroy.unchecked(graph);
    throw;
  }
  driver.end_capture(current_stream(), &graph);
  const Shared<gpu::Graph> owned(graph, driver.graph_destroy.unchecked);
  gpu::GraphExec executable = nullptr;
  driver.graph_instantiate(&executable, graph, 0);
  return {executable, driver.graph_exec_destroy.unchecked};
}

}  // namespace

bool is_emulated(Device device) { return device.is_cuda() && gpu::properties(device).name == "emulator"; }

PrivateStream::PrivateStream(Device device)
    : context_(device), stream_(new_stream()), current_(stream_.get()) {}

Rotation gpu_rotation(Device device, int64_t bytes, int64_t set_bytes) {
  // The emulator is slow, and needs only enough to take every path.
  if (is_emulated(device)) return {device, bytes, 2, 2};
  const int64_t wanted = ir::ceil_div(kRotationInL2s * gpu::properties(device).l2_bytes, bytes);
  const int64_t sets = std::clamp(std::min(wanted, kMaxRotationBytes / set_bytes), int64_t{1}, kMaxCalls);
  const int64_t laps = std::min(ir::ceil_div(kGraphBytes, sets * bytes), kMaxCalls / sets);
  return {device, bytes, static_cast<int>(sets), static_cast<int>(sets * laps)};
}

Batch gpu_batch(const Work& work, const Rotation& rotation) {
  // Plans and loads whatever is new, outside the capture.
  work(0);
  const Shared<gpu::GraphExec> graph = capture(work, rotation);
  // The first replay also uploads the graph.
  gpu::driver().graph_launch(graph.get(), current_stream());
  return [graph, calls = rotation.calls]() -> Reading {
    const Shared<gpu::Event> start = record_event();
    gpu::driver().graph_launch(graph.get(), current_stream());
    return [start, stop = record_event(), calls] {
      float milliseconds = 0;
      gpu::driver().event_synchronize(stop.get());
      gpu::driver().event_elapsed_ms(&milliseconds, start.get(), stop.get());
      return 1e3 * milliseconds / calls;
    };
  };
}

}  // namespace fusewright::bench
