#pragma once

#include <array>
#include <atomic>
#include <list>
#include <memory>
#include <unordered_map>

#include "runtime/digest.h"
#include "runtime/locks.h"

namespace fusewright::runtime {

/// Keeps the most recently used values, and for good the first few. Any thread may use it. A value must not
/// be used after the cache is gone.
template <class T>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  std::shared_ptr<T> find(Digest key) {
    if (T* value = find_pinned(key)) return {std::shared_ptr<T>(), value};
    return find_recent(key);
  }

  /// Returns the value under `key`, which is another thread's if that came first.
  std::shared_ptr<T> insert(Digest key, std::shared_ptr<T> value) {
    std::shared_ptr<T> evicted;  // Destroyed after the lock is released, since unloading code can be slow.
    std::lock_guard lock(mutex_);
    if (T* first = find_pinned(key)) return {std::shared_ptr<T>(), first};
    if (auto found = index_.find(key); found != index_.end()) return found->second->second;
    if (std::atomic<const Entry*>& slot = slot_for(key); !slot) {
      slot = &pinned_.emplace_back(key, value);
      return value;
    }
    entries_.emplace_front(key, value);
    index_.emplace(key, entries_.begin());
    if (entries_.size() > capacity_) {
      evicted = std::move(entries_.back().second);
      index_.erase(entries_.back().first);
      entries_.pop_back();
    }
    return value;
  }

 private:
  // A pinned value is never dropped, so finding it takes no lock and no reference count, which would be
  // much of a warm call. Few functions see more shapes than fit here.
  static constexpr size_t kPinnedSlots = 128;

  using Entry = std::pair<Digest, std::shared_ptr<T>>;
  using Entries = std::list<Entry>;
  struct Hash {
    size_t operator()(Digest key) const { return key.low; }
  };

  std::atomic<const Entry*>& slot_for(Digest key) { return slots_[key.low % kPinnedSlots]; }

  T* find_pinned(Digest key) {
    const Entry* entry = slot_for(key).load(std::memory_order_acquire);
    return entry && entry->first == key ? entry->second.get() : nullptr;
  }

  [[gnu::noinline]] std::shared_ptr<T> find_recent(Digest key) {
    std::lock_guard lock(mutex_);
    auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  std::array<std::atomic<const Entry*>, kPinnedSlots> slots_ = {};
  size_t capacity_;
  Mutex mutex_;
  Entries pinned_;
  Entries entries_;
  std::unordered_map<Digest, typename Entries::iterator, Hash> index_;
};

}  // namespace fusewright::runtime
