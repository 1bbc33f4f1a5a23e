#pragma once

// Living with stream capture, during which work is recorded into a graph, and much else is forbidden.
// All but `retire` need a `ContextGuard`.

#include <functional>
#include <string_view>

#include "runtime/cuda/driver.h"

namespace fusewright::runtime::gpu {

/// Also true of the legacy stream while a capture elsewhere makes it unusable.
bool is_capturing(Stream stream);

/// Throws if the current stream is capturing, before waiting for it would ruin the capture.
void refuse_during_capture(std::string_view op);

/// While it lives, the thread may load code and manage memory without disturbing any capture.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver().exchange_capture_mode(&mode_); }
  ~RelaxedCapture() { driver().exchange_capture_mode.unchecked(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  CaptureMode mode_ = CaptureMode::relaxed;
};

/// Puts off freeing something until `release_retired`. It does not call the driver, so the driver's own
/// callbacks may use it.
void retire(Device device, std::function<void()> release);

/// Frees what was retired, unless the current stream is capturing.
void release_retired() noexcept;

/// Memory from outside the pool, whose last owner retires it.
std::shared_ptr<void> allocate_ordinary(size_t bytes, Device device);

/// Memory for the graph that the current stream is capturing. It stays in place until both the graph and
/// the pointer are gone; once only the graph has it, later work in the same capture may reuse it.
std::shared_ptr<void> allocate_for_graph(size_t bytes, Device device);

[[noreturn]] void throw_out_of_memory(size_t bytes, Device device);

}  // namespace fusewright::runtime::gpu
