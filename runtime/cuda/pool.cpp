#include "runtime/cuda/pool.h"

#include <limits>

#include "runtime/cuda/capture.h"
#include "runtime/cuda/stream.h"
#include "runtime/locks.h"

namespace fusewright::runtime::gpu {
namespace {

/// Our own, so that the settings of the device's default pool stay the caller's. Null if the GPU has none.
Pool new_pool(Device device) {
  if (!properties(device).has_memory_pools) return nullptr;
  Pool pool = nullptr;
  PoolProperties settings{.device = device.index};
  driver().pool_create(&pool, &settings);
  // By default a pool gives its free memory back at every synchronisation.
  uint64_t threshold = std::numeric_limits<uint64_t>::max();
  driver().pool_set_attribute(pool, PoolAttribute::release_threshold, &threshold);
  return pool;
}

Pool pool_of(Device device) {
  static Lazy<std::vector<Lazy<Pool>>> pools;
  Lazy<Pool>& pool = pools.get([] { return std::vector<Lazy<Pool>>(driver().devices); })[device.index];
  return pool.get([&] { return new_pool(device); });
}

struct Free {
  BlockUsers users;

  void operator()(void* data) noexcept {
    try {
      ContextGuard context(users.device());
      RelaxedCapture relaxed;
      if (users.hand_over()) return driver().mem_free_async(address_of(data), current_stream());
      users.add_current();
      retire(users.device(), [*this, data]() mutable { (*this)(data); });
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
  take.check(result);
  return {reinterpret_cast<void*>(address), Free{BlockUsers(device)}};
}

void note_use(const std::shared_ptr<const void>& memory) {
  if (Free* free = std::get_deleter<Free>(memory)) free->users.add_current();
}

}  // namespace fusewright::runtime::gpu
