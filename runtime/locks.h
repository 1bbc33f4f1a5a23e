#pragma once

// Locks that are safe across `fork`. A child has only the thread that forked, so a lock that another thread
// held would stay held for ever. `fork` therefore waits until no other thread holds one of these.
// The user's code never runs under them, since it might be waiting for the thread that forks.

#include <atomic>
#include <mutex>

namespace fusewright::runtime {

/// Makes `fork` wait while it lives. It goes around slow work that takes locks of its own, such as a
/// compiler's. It may nest, but is never begun under a `Mutex`.
class ForkDelay {
 public:
  ForkDelay();
  ~ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
};

/// Returns once the `ForkDelay`s that other threads have begun are over.
void wait_for_fork_delays();

/// For brief work. Unlike a `ForkDelay`, it can be taken while a `fork` waits for a compiler.
class Mutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

/// A value that is made on first use and never destroyed, so that it can be used during exit. It stands in
/// for a local static's initialiser, whose lock a child could inherit.
template <class T>
class Lazy {
 public:
  /// If `make` throws, the next call tries again.
  template <class Make>
  T& get(const Make& make) {
    if (T* made = peek()) return *made;
    ForkDelay delay;
    std::lock_guard lock(mutex_);
    if (!peek()) value_ = new T(make());
    return *value_;
  }
  T& get() {
    return get([] { return T(); });
  }

  /// Null until it has been made.
  T* peek() const { return value_.load(std::memory_order_acquire); }

 private:
  std::atomic<T*> value_ = nullptr;
  std::mutex mutex_;
};

}  // namespace fusewright::runtime
