#include "runtime/cuda/pool.h"

#include <limits>
#include <mutex>

#include "runtime/cuda/capture.h"
#include "runtime/cuda/stream.h"

namespace fusewright::runtime::gpu {
namespace {

/// Our own, so that the settings of the device's default pool stay the caller's. Null if the GPU has none.
Pool pool_of(Device device) {
  static std::mutex mutex;
  static auto* const pools = new Pool[driver().devices]();
  std::lock_guard lock(mutex);
  Pool& pool = pools[device.index];
  if (!pool && properties(device).has_memory_pools) {
    PoolProperties settings{.device = device.index};
    driver().pool_create(&pool, &settings);
    // By default a pool gives its free memory back at every synchronisation.
    uint64_t threshold = std::numeric_limits<uint64_t>::max();
    driver().pool_set_attribute(pool, PoolAttribute::release_threshold, &threshold);
  }
  return pool;
}

struct Free {
  Device device;
  Stream stream;

  void operator()(void* data) const noexcept {
    try {
      ContextGuard context(device);
      RelaxedCapture relaxed;
      if (take_over_block(stream)) return driver().mem_free_async(address_of(data), current_stream());
      retire(device, [*this, data] { (*this)(data); });
    } catch (const Error&) {
      return;  // The context is broken or has shut down, and has taken its memory with it.
    }
  }
};

}  // namespace

std::shared_ptr<void> allocate(size_t bytes, Device device) {
  // The pool would take all the memory there is before it gave up.
  if (bytes > properties(device).memory_bytes) throw_out_of_memory(bytes, device);
  ContextGuard context(device);
  Stream stream = current_stream();
  if (is_capturing(stream)) return allocate_for_graph(bytes, device);
  release_retired();
  RelaxedCapture relaxed;
  Pool pool = pool_of(device);
  if (!pool) return allocate_ordinary(bytes, device);

  const auto& take = driver().pool_alloc_async;
  Address address = 0;
  Result result = take.unchecked(&address, bytes, pool, stream);
  if (result == Result::out_of_memory) {
    // Frees that are still queued may make room.
    driver().stream_synchronize(stream);
    driver().pool_trim(pool, 0);
    result = take.unchecked(&address, bytes, pool, stream);
  }
  if (result == Result::out_of_memory) throw_out_of_memory(bytes, device);
  if (result != Result::success) throw_driver_error(take.symbol, result);
  add_block(device);
  return {reinterpret_cast<void*>(address), Free{device, stream}};
}

}  // namespace fusewright::runtime::gpu
