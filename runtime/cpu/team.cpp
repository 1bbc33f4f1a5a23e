// Each thread starts on a share of its own, so that repeated calls find their data in the same core's cache,
// and then takes what is left of the others'. A helper reads the job only once it has claimed a piece, which
// is why the caller need not know whether an idle one has woken.

#include "runtime/cpu/team.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <exception>
#include <thread>

#include "runtime/float_mode.h"

namespace fusewright::runtime {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Bridges the gap between one kernel and the next, and is short beside another library's threaded operation.
constexpr auto kStayAwake = 200us;
// Waking costs a system call, so those who are woken wake others in turn.
constexpr int kWokenByEach = 4;
// A helper whose own clock stands still for this long has lost its core.
constexpr auto kStalled = 10us;

/// Spins until `is_done`, and gives up after `patience`.
bool spin_until(const auto& is_done, Clock::duration patience) {
  for (const Clock::time_point end = Clock::now() + patience; !is_done();) {
    if (Clock::now() > end) return false;
#ifdef __x86_64__
    _mm_pause();
#endif
  }
  return true;
}

/// A state on which one thread can sleep until another changes it.
class Signal {
 public:
  int get() const { return state_; }
  void set(int state) {
    state_ = state;
    if (has_sleeper_) syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1);
  }
  void sleep_while(int state) {
    has_sleeper_ = true;
    while (state_ == state) syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, state, nullptr);
    has_sleeper_ = false;
  }

 private:
  std::atomic<int> state_ = 0;
  std::atomic<bool> has_sleeper_ = false;
};

/// A thread's place in the team. The first is the caller's.
struct alignas(64) Member {
  std::atomic<int> pieces_left = 0;  ///< Of its share.
  Signal summons;                    ///< The number of the last job that wanted it.
  Signal is_working;
  pthread_t thread = {};
};

std::chrono::nanoseconds time_run_by(pthread_t thread) {
  clockid_t clock = {};
  timespec time = {};
  pthread_getcpuclockid(thread, &clock);
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// Another program may keep a helper from its core for milliseconds, so it finishes on the caller's instead.
void lend_core_if_stalled(Member& helper) {
  const auto time_run = time_run_by(helper.thread);
  if (spin_until([&] { return !helper.is_working.get(); }, kStalled)) return;
  if (time_run_by(helper.thread) != time_run) return;
  cpu_set_t usual, here;
  CPU_ZERO(&here);
  CPU_SET(sched_getcpu(), &here);
  const bool is_moved = pthread_getaffinity_np(helper.thread, sizeof usual, &usual) == 0 &&
                        pthread_setaffinity_np(helper.thread, sizeof here, &here) == 0;
  helper.is_working.sleep_while(true);
  if (is_moved) pthread_setaffinity_np(helper.thread, sizeof usual, &usual);
}

class Team {
 public:
  bool try_to_take() { return !is_taken_.exchange(true, std::memory_order_acquire); }

  /// Does the job, less its first `done` pieces, and gives the team back.
  void run(const Job& job, int64_t done) {
    hire(job.threads);
    const Clock::time_point start = Clock::now();
    job_ = job;
    unfinished_.store(int64_t{job.threads} * job.pieces_per_thread - done, std::memory_order_relaxed);
    for (int i = 0; i < job.threads; ++i) {
      const int64_t left = int64_t{i + 1} * job.pieces_per_thread - done;
      members_[i].pieces_left.store(static_cast<int>(std::min<int64_t>(left, job.pieces_per_thread)),
                                    std::memory_order_release);
    }
    shares_.store(job.threads, std::memory_order_release);
    summon_after(0, ++serial_ & INT32_MAX);
    work(0);

    const Clock::duration patience = kStalled + (Clock::now() - start) / 16;
    while (!spin_until([&] { return unfinished_ == 0; }, patience)) {
      for (int i = 1; i < hired_; ++i) {
        if (members_[i].is_working.get()) lend_core_if_stalled(members_[i]);
      }
    }
    is_taken_.store(false, std::memory_order_release);
  }

 private:
  void hire(int count) try {
    for (; hired_ < count; ++hired_) {
      std::thread helper([this, index = hired_] { help(index); });
      members_[hired_].thread = helper.native_handle();
      // It would inherit the cores of a caller that may be pinned to one.
      if (cpu_set_t cores; sched_getaffinity(getpid(), sizeof cores, &cores) == 0)
        pthread_setaffinity_np(helper.native_handle(), sizeof cores, &cores);
      helper.detach();
    }
  } catch (const std::exception&) {
    return;  // The system allows no more threads, and the others will take those shares.
  }

  void summon_after(int index, int serial) {
    const int first = index * kWokenByEach + 1, end = std::min(first + kWokenByEach, shares_.load());
    for (int i = first; i < end; ++i) members_[i].summons.set(serial);
  }

  [[noreturn]] void help(int index) {
    pthread_setname_np(pthread_self(), "fusewright");
    std::fesetenv(FE_DFL_ENV);
    Member& self = members_[index];
    for (int serial = 0;;) {
      const auto is_summoned = [&] { return self.summons.get() != serial; };
      // Between looks it offers its core to any thread that has work.
      for (const auto end = Clock::now() + kStayAwake; !spin_until(is_summoned, kStalled / 2);
           sched_yield()) {
        if (Clock::now() < end) continue;
        self.summons.sleep_while(serial);
        break;
      }
      serial = self.summons.get();
      summon_after(index, serial);
      self.is_working.set(true);
      work(index);
      self.is_working.set(false);
    }
  }

  void work(int own) {
    const int shares = shares_;
    for (int turn = 0; turn < shares; ++turn) {
      const int share = (own + turn) % shares;
      std::atomic<int>& pieces_left = members_[share].pieces_left;
      int done = 0;
      for (int left = pieces_left; left > 0;) {
        if (!pieces_left.compare_exchange_weak(left, left - 1)) continue;
        job_.run(job_.context, int64_t{share + 1} * job_.pieces_per_thread - left);
        ++done, --left;
      }
      if (done > 0) unfinished_ -= done;
    }
  }

  std::array<Member, kMaxThreads> members_;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  alignas(64) Job job_ = {};
  std::atomic<int> shares_ = 0;
  // Only the caller who has taken the team uses the rest.
  alignas(64) std::atomic<bool> is_taken_ = false;
  int hired_ = 1;  ///< Counting the caller.
  uint32_t serial_ = 0;
};

constinit Team team;
// A child has none of the helpers, and hires its own.
[[maybe_unused]] const int kTeamAtFork = pthread_atfork(nullptr, nullptr, [] { new (&team) Team; });

}  // namespace

void share_out(const Job& job) {
  const StandardFloatMode mode;
  for (int64_t piece = 0; piece < int64_t{job.threads} * job.pieces_per_thread; ++piece) {
    if (job.threads > 1 && team.try_to_take()) return team.run(job, piece);
    job.run(job.context, piece);
  }
}

}  // namespace fusewright::runtime
