#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "runtime/digest.h"

namespace fusewright::runtime {

/// Keeps the most recently used values. Any thread may use it.
template <class T>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  std::shared_ptr<T> find(Digest key) {
    std::lock_guard lock(mutex_);
    if (!entries_.empty() && entries_.front().first == key) return entries_.front().second;
    auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  /// Returns the value under `key`, which is another thread's if that came first.
  std::shared_ptr<T> insert(Digest key, std::shared_ptr<T> value) {
    std::shared_ptr<T> evicted;  // Destroyed after the lock is released, since unloading code can be slow.
    std::lock_guard lock(mutex_);
    if (auto found = index_.find(key); found != index_.end()) return found->second->second;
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
  using Entries = std::list<std::pair<Digest, std::shared_ptr<T>>>;
  struct Hash {
    size_t operator()(Digest key) const { return key.low; }
  };

  size_t capacity_;
  std::mutex mutex_;
  Entries entries_;
  std::unordered_map<Digest, typename Entries::iterator, Hash> index_;
};

}  // namespace fusewright::runtime
