#include "runtime/kernel_cache.h"

#include "runtime/lru_cache.h"
#include "runtime/stats.h"

namespace fusewright::runtime {
namespace {

constexpr size_t kMaxKernels = 4096;

// Has its own lock, so that a kernel compiles once and blocks only those who wait for it.
struct Entry {
  std::mutex mutex;
  std::shared_ptr<const Kernel> kernel;
};

}  // namespace

std::shared_ptr<const Kernel> kernel_for(const Launch& launch, const Target& target, Device device) {
  // Never destroyed, so that functions in static storage can be called at exit.
  static auto* cache = new LruCache<Entry>(kMaxKernels);

  Digest key = digest_of(std::as_bytes(std::span(launch.source)));
  key.mix(device.is_cuda() ? device.index : -target.vector_bytes);
  std::shared_ptr<Entry> entry = cache->find(key);
  if (!entry) entry = cache->insert(key, std::make_shared<Entry>());

  std::lock_guard lock(entry->mutex);
  if (entry->kernel) {
    count(Counter::kernel_cache_hits);
  } else {
    const Backend& backend = backend_for(device.is_cuda());
    entry->kernel = backend.load(backend.compile(launch.source, target), launch.name, device);
    count(Counter::compilations);
  }
  return entry->kernel;
}

}  // namespace fusewright::runtime
