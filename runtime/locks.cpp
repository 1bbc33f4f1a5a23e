#include "runtime/locks.h"

#include <pthread.h>

namespace fusewright::runtime {
namespace {

/// Any number of threads may be inside. Closing it turns newcomers away at once, so that busy threads cannot
/// keep it open; `depth` counts a thread's own entries, which lets those already inside finish.
class Gate {
 public:
  void enter(int& depth) {
    if (depth++ == 0) pthread_rwlock_rdlock(&lock_);
  }
  void leave(int& depth) {
    if (--depth == 0) pthread_rwlock_unlock(&lock_);
  }
  void close() { pthread_rwlock_wrlock(&lock_); }
  void open() { pthread_rwlock_unlock(&lock_); }

 private:
  pthread_rwlock_t lock_ = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
};

Gate slow_gate, brief_gate;
thread_local int slow_depth = 0, brief_depth = 0;

// A fork from inside is the driver's or a compiler's own, which only starts another program.
bool is_outside_gates() { return slow_depth == 0 && brief_depth == 0; }

[[maybe_unused]] const int kGatesAtFork = pthread_atfork(
    [] {
      if (is_outside_gates()) slow_gate.close(), brief_gate.close();
    },
    [] {
      if (is_outside_gates()) brief_gate.open(), slow_gate.open();
    },
    [] {
      // The child cannot open them, since they know the parent's thread as their owner.
      if (is_outside_gates()) slow_gate = brief_gate = Gate();
    });

}  // namespace

ForkDelay::ForkDelay() { slow_gate.enter(slow_depth); }
ForkDelay::~ForkDelay() { slow_gate.leave(slow_depth); }

void wait_for_fork_delays() {
  if (is_outside_gates()) slow_gate.close(), slow_gate.open();
}

void Mutex::lock() {
  brief_gate.enter(brief_depth);
  mutex_.lock();
}

void Mutex::unlock() {
  mutex_.unlock();
  brief_gate.leave(brief_depth);
}

}  // namespace fusewright::runtime
