#pragma once

// What the emulated driver's entry points share. Work runs as soon as it is queued, unless it is captured.

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "emulator/control.h"
#include "emulator/machine.h"

struct CUctx_st {
  unsigned long long id = 0;  ///< Zero while it is inactive.
};

struct CUgraph_st {
  std::vector<std::function<void()>> work;
  std::vector<std::shared_ptr<void>> user_objects;
};

struct CUstream_st {
  CUctx_st* context = nullptr;
  bool blocking = true;  ///< Ordered with the legacy stream.
  fusewright::runtime::gpu::CaptureStatus status = {};
  fusewright::runtime::gpu::CaptureMode mode = {};
  std::thread::id capturer = {};
  uint64_t capture_id = 0;
  std::unique_ptr<CUgraph_st> graph = {};
};

namespace emulator {

using namespace fusewright::runtime::gpu;
using fusewright::Stream;

struct Injection {
  Result result;
  int times, after;
};

/// Never destroyed, since objects in static storage call the driver at exit.
struct State {
  std::mutex mutex;
  std::set<Stream> streams;
  std::set<Module> modules;  ///< A captured kernel is never unloaded, which must not look like a leak.
  /// A reset frees events, so those that it ends are no leak. The live ones are kept by their addresses'
  /// complements, where the leak checker does not find them.
  std::set<uintptr_t> live_events;
  std::vector<Event> ended_events;
  std::map<std::string, Injection, std::less<>> injected;
  Counts counts;
  Settings settings;
  std::optional<Failure> fatal;
  Failure last_failure = {};
};

State& state();

/// Null if the thread has none.
Context current_context();

/// Runs the body of an entry point under the lock, and turns a `Failure` into its result.
Result entry_point(const char* symbol, const std::function<void()>& body);
/// The same for one that needs a current context.
Result in_context(const char* symbol, const std::function<void()>& body);

inline void require(bool condition, Result result, const char* cause) {
  if (!condition) throw Failure{result, cause};
}

/// Refuses a kernel or event that belongs to another context than the stream does.
void check_owner(Context owner, Stream stream);
/// Checks that the stream can be used, and says whether it is capturing.
bool check_stream(Stream stream);
/// Refuses a call that a capture in progress forbids to this thread, which also ruins that capture.
void check_safe_during_capture();
/// The same, for a call that cannot be captured on `stream` either.
void check_uncaptured(Stream stream);
/// Runs the work, or adds it to the stream's graph.
void queue(Stream stream, std::function<void()> work);
/// What a reset does to them.
void end_events_of(Context context);

}  // namespace emulator

/// Declares each entry point with the library's own idea of its signature, so that the two cannot drift.
#define EMULATOR_DECLARE(name, symbol, ...) extern "C" Result symbol(__VA_ARGS__);
namespace emulator {
FUSEWRIGHT_DRIVER_FUNCTIONS(EMULATOR_DECLARE)
#undef EMULATOR_DECLARE
}  // namespace emulator
