#include "runtime/cuda/capture.h"

#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include "runtime/locks.h"

namespace fusewright::runtime::gpu {
namespace {

struct Retired {
  Device device;
  std::function<void()> release;
};

struct GraphBlock {
  std::shared_ptr<void> memory;
  size_t bytes;
  Stream stream;
};

/// The driver's callback takes the lock, so the driver is never called under it and it never waits for a
/// `fork`. A forked child has nothing to free, and leaves it alone.
struct State {
  std::mutex mutex;
  std::vector<Retired> retired;
  std::atomic<bool> has_retired = false;
  std::map<uint64_t, std::vector<GraphBlock>> graph_blocks;  ///< By the capture's id.
};

State& state() {
  static Lazy<State> instance;
  return instance.get();
}

/// The driver calls this once a graph, its instances and their launches are all gone.
void forget_graph(void* id) {
  std::unique_lock lock(state().mutex);
  auto blocks = state().graph_blocks.extract(reinterpret_cast<uintptr_t>(id));
  lock.unlock();
}

/// The smallest of the capture's blocks that fits, and that nothing but earlier work on `stream` uses.
std::shared_ptr<void> reuse(uint64_t id, size_t bytes, Stream stream) {
  std::lock_guard lock(state().mutex);
  auto found = state().graph_blocks.find(id);
  if (found == state().graph_blocks.end()) return nullptr;
  const GraphBlock* best = nullptr;
  for (const GraphBlock& block : found->second) {
    bool fits = block.memory.use_count() == 1 && block.stream == stream && block.bytes >= bytes;
    if (fits && (!best || block.bytes < best->bytes)) best = &block;
  }
  return best ? best->memory : nullptr;
}

void give_to_graph(uint64_t id, Graph graph, GraphBlock block) {
  std::unique_lock lock(state().mutex);
  auto [entry, is_first] = state().graph_blocks.try_emplace(id);
  entry->second.push_back(std::move(block));
  lock.unlock();
  if (!is_first) return;
  UserObject object = nullptr;
  driver().user_object_create(&object, reinterpret_cast<void*>(id), forget_graph, 1,
                              kUserObjectNoDestructorSync);
  driver().graph_retain_user_object(graph, object, 1, kUserObjectMove);
}

}  // namespace

bool is_capturing(Stream stream) {
  CaptureStatus status = CaptureStatus::none;
  Result result = driver().capture_status.unchecked(stream, &status);
  if (result == Result::capture_implicit) return true;
  driver().capture_status.check(result);
  return status != CaptureStatus::none;
}

void refuse_during_capture(std::string_view op) {
  if (is_capturing(current_stream())) {
    throw Error("{}: cannot wait for the GPU while a CUDA graph is being captured", op);
  }
}

void retire(Device device, std::function<void()> release) {
  if (is_driver_inherited()) return;
  std::lock_guard lock(state().mutex);
  state().retired.push_back({device, std::move(release)});
  state().has_retired = true;
}

void release_retired() noexcept {
  if (is_driver_inherited() || !state().has_retired) return;
  std::unique_lock lock(state().mutex);
  std::vector<Retired> due = std::exchange(state().retired, {});
  state().has_retired = false;
  lock.unlock();
  for (Retired& item : due) {
    try {
      ContextGuard context(item.device);
      RelaxedCapture relaxed;
      is_capturing(current_stream()) ? retire(item.device, std::move(item.release)) : item.release();
    } catch (const Error&) {
      continue;  // The context is broken or has shut down, and has taken its resources with it.
    }
  }
}

void throw_out_of_memory(size_t bytes, Device device) {
  throw Error("allocate: out of memory for {} bytes on {}, which has {} in all", bytes, device,
              properties(device).memory_bytes);
}

std::shared_ptr<void> allocate_ordinary(size_t bytes, Device device) {
  RelaxedCapture relaxed;
  Address address = 0;
  Result result = driver().mem_alloc.unchecked(&address, bytes);
  if (result == Result::out_of_memory) throw_out_of_memory(bytes, device);
  driver().mem_alloc.check(result);
  auto free = [=, context = ContextGuard(device).id()] {
    if (is_live(device, context)) driver().mem_free(address);
  };
  return {reinterpret_cast<void*>(address), [=](void*) { retire(device, free); }};
}

std::shared_ptr<void> allocate_for_graph(size_t bytes, Device device) {
  Stream stream = current_stream();
  CaptureStatus status = CaptureStatus::none;
  uint64_t id = 0;
  Graph graph = nullptr;
  driver().capture_info(stream, &status, &id, &graph, nullptr, nullptr);
  if (status != CaptureStatus::active) throw Error("allocate: an earlier error ruined the stream's capture");
  if (std::shared_ptr<void> memory = reuse(id, bytes, stream)) return memory;
  // An allocation made by the graph itself would fail its second replay if it were still alive.
  std::shared_ptr<void> memory = allocate_ordinary(bytes, device);
  give_to_graph(id, graph, {memory, bytes, stream});
  return memory;
}

}  // namespace fusewright::runtime::gpu
