#include "runtime/memory.h"

#include <algorithm>
#include <atomic>

#include "runtime/cuda/pool.h"
#include "runtime/host_memory.h"
#include "runtime/locks.h"
#include "runtime/tensor_impl.h"

namespace fusewright {
namespace {

/// The user's allocator. It is shared, so that a call in progress survives its replacement.
struct Hook {
  std::atomic<bool> is_set = false;  ///< Spares the default path the lock.
  runtime::Mutex mutex;
  std::shared_ptr<const Allocator> allocator;
};

Hook& hook() {
  static runtime::Lazy<Hook> instance;
  return instance.get();
}

std::shared_ptr<const Allocator> users_allocator() {
  if (!hook().is_set) return nullptr;
  std::lock_guard lock(hook().mutex);
  return hook().allocator;
}

}  // namespace

void set_allocator(Allocator allocator) {
  auto replacement = allocator ? std::make_shared<const Allocator>(std::move(allocator)) : nullptr;
  std::lock_guard lock(hook().mutex);
  hook().is_set = replacement != nullptr;
  hook().allocator.swap(replacement);
}

std::shared_ptr<void> runtime::allocate(size_t bytes, Device device) {
  // Allocators disagree on what no bytes means, and an empty tensor still wants an address.
  bytes = std::max<size_t>(bytes, 1);
  std::shared_ptr<const Allocator> allocator = users_allocator();
  if (allocator) return allocate_from(*allocator, bytes, device);
  return device.is_cuda() ? gpu::allocate(bytes, device) : allocate_on_host(bytes);
}

std::shared_ptr<void> runtime::allocate_from(const Allocator& allocator, size_t bytes, Device device) {
  std::shared_ptr<void> memory = allocator(bytes, device, current_stream());
  if (!memory) throw Error("allocate: the allocator returned null for {} bytes on {}", bytes, device);
  if (misalignment_of(memory.get()) != 0) {
    throw Error("allocate: the allocator returned {}, which is not aligned to 16 bytes", memory.get());
  }
  return memory;
}

}  // namespace fusewright
