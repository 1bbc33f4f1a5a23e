#include "runtime/host_memory.h"

#include <fusewright/error.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <deque>

#include "runtime/locks.h"

namespace fusewright::runtime {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = 2 << 20;
// From about here malloc hands freed memory back to the system.
constexpr size_t kLargeBytes = 64 << 10;
// Enough for the temporaries of a long eager function, and few enough to search in order.
constexpr size_t kMaxCachedBlocks = 64;
constexpr size_t kCacheShareOfMemory = 8;

struct Block {
  void* data;
  size_t bytes;
};

class BlockCache {
 public:
  static BlockCache& instance() {
    static Lazy<BlockCache> cache;
    return cache.get();
  }

  /// The block of this size that was freed last, and so is the likeliest to be in the processor's cache.
  void* take(size_t bytes) {
    std::lock_guard lock(mutex_);
    auto found = std::ranges::find(blocks_, bytes, &Block::bytes);
    if (found == blocks_.end()) return nullptr;
    void* data = found->data;
    blocks_.erase(found);
    held_ -= bytes;
    return data;
  }

  void put(Block block) {
    if (block.bytes > limit_) return std::free(block.data);
    std::lock_guard lock(mutex_);
    blocks_.push_front(block);
    held_ += block.bytes;
    while (held_ > limit_ || blocks_.size() > kMaxCachedBlocks) free_oldest();
  }

  void clear() {
    std::lock_guard lock(mutex_);
    while (!blocks_.empty()) free_oldest();
  }

 private:
  void free_oldest() {
    std::free(blocks_.back().data);
    held_ -= blocks_.back().bytes;
    blocks_.pop_back();
  }

  const size_t limit_ = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / kCacheShareOfMemory;
  Mutex mutex_;
  std::deque<Block> blocks_;
  size_t held_ = 0;
};

void* fresh_block(size_t bytes) {
  void* data = nullptr;
  if (posix_memalign(&data, bytes >= kHugePage ? kHugePage : kCacheLine, bytes) != 0) return nullptr;
  if (bytes >= kHugePage) madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

}  // namespace

std::shared_ptr<void> allocate_on_host(size_t bytes) {
  if (bytes < kLargeBytes) {
    // One malloc holds the reference counts and the elements.
    auto block = std::make_shared_for_overwrite<std::byte[]>(bytes + kCacheLine - 1);
    std::byte* data = block.get() + -reinterpret_cast<uintptr_t>(block.get()) % kCacheLine;
    return {std::move(block), data};
  }
  // Eight sizes to each doubling, so that nearby shapes share blocks.
  size_t grain = std::bit_floor(bytes) / 8;
  size_t rounded = (bytes + grain - 1) / grain * grain;
  BlockCache& cache = BlockCache::instance();
  void* data = cache.take(rounded);
  if (!data) data = fresh_block(rounded);
  if (!data) {
    cache.clear();
    data = fresh_block(rounded);
  }
  if (!data) throw Error("allocate: out of memory for {} bytes on cpu", bytes);
  return {data, [rounded](void* freed) { BlockCache::instance().put({freed, rounded}); }};
}

}  // namespace fusewright::runtime
