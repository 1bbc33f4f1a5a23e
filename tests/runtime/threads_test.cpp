// Many threads, `fork` and `exit`. Every suite's name starts with `Threads`, for the run under
// ThreadSanitizer.

#include <atomic>
#include <cfenv>
#include <fstream>
#include <latch>
#include <thread>

#include "runtime/cpu/cores.h"
#include "runtime/cpu/threads.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/float_mode.h"
#include "support/files.h"
#include "support/gpu.h"
#include "support/ops.h"
#include "support/process.h"

namespace fusewright::test {
namespace {

using testing::Each;

constexpr int kWorkers = 6;

/// Starts the workers at the same moment, and waits for them.
void on_workers(const std::function<void(int worker)>& work) {
  std::latch start(kWorkers);
  std::vector<std::jthread> workers;
  for (int worker = 0; worker < kWorkers; ++worker) {
    workers.emplace_back([&, worker] {
      start.arrive_and_wait();
      EXPECT_NO_THROW(work(worker));
    });
  }
}

/// `x + 1`, in a kernel that only the same serial shares.
Function successor(int serial) {
  return jit([](Value x) { return x + 1; }, {.name = fmt::format("successor{}", serial)});
}
std::atomic<int> next_serial = 0;

class Threads : public OpsTest {
 protected:
  /// Workers take turns at the GPUs, of which the emulator has two.
  static Device device_of(int worker) {
    return device().is_cuda() ? cuda(worker % runtime::gpu::driver().devices) : cpu;
  }
  static OwnedStream stream_on(Device where) {
    return where.is_cuda() ? new_stream(runtime::gpu::kStreamNonBlocking, where) : nullptr;
  }
};
ON_EVERY_DEVICE(Threads);

TEST_P(Threads, OneFunctionAndItsBackwardServeManyStreamsAndDevices) {
  // More shapes than a function keeps where no lock is needed.
  constexpr int kShapes = 140;
  Function square = jit([](Value x) { return x * x; });
  Backward back = vjp(square);
  on_workers([&](int worker) {
    OwnedStream stream = stream_on(device_of(worker));
    StreamGuard guard(stream.get());
    Tensor all = tensor(Reals(kShapes, worker), {kShapes}, f32, device_of(worker));
    for (int length = 1; length <= kShapes; ++length) {
      Tensor x = all.slice(0, 0, length), y = square(x);
      EXPECT_TRUE(back.reads(x).inputs[0]);
      EXPECT_EQ(reals(back({x}, {y}, {y})), Reals(length, 2 * worker * worker * worker));
    }
  });
}

TEST_P(Threads, AKernelCompilesOnceHoweverManyAskForIt) {
  int serial = next_serial++;
  Function common = successor(serial);
  int64_t before = stats().compilations;
  on_workers([&](int worker) {
    Function function = worker < kWorkers / 2 ? common : successor(serial);
    EXPECT_THAT(reals(function(zeros({4}, f32, device_of(worker)))), Each(1));
  });
  EXPECT_EQ(stats().compilations, before + 1);
}

TEST_P(Threads, TheLastToUseASharedTensorFreesIt) {
  Function next = successor(-1);
  std::vector<Tensor> shared(kWorkers, zeros({1 << 14}, f32, device()));
  synchronize();
  on_workers([&](int worker) {
    OwnedStream stream = stream_on(device());
    StreamGuard guard(stream.get());
    Tensor y = next(std::exchange(shared[worker], {}));
    EXPECT_EQ(reals(y), Reals(y.numel(), 1));
  });
}

TEST(ThreadsInATeam, DoEachPieceOnceForAnyNumberOfCallers) {
  on_workers([](int worker) {
    for (int count = 0; count < 200; ++count) {
      std::vector<int> visits(count);
      runtime::for_each_on_threads(2 + worker, count, [&](int64_t piece) { ++visits[piece]; });
      ASSERT_EQ(std::ranges::count(visits, 1), count);
    }
  });
  auto fail_from_three = [](int64_t piece) {
    if (piece >= 3) throw Error("piece {}", piece);
  };
  EXPECT_THAT([&] { runtime::for_each_on_threads(4, 20, fail_from_three); }, FailsWith("piece 3"));
}

TEST(ThreadsInATeam, TakeOverTheShareOfOneThatIsHeldUp) {
  constexpr int kPieces = 16;
  std::latch others_done(kPieces - 1);
  runtime::for_each_on_threads(
      2, kPieces, [&](int64_t piece) { piece == 0 ? others_done.wait() : others_done.count_down(); });
  EXPECT_TRUE(others_done.try_wait());
}

TEST(ThreadsInATeam, NumberAsOpenMpIsToldUnlessWeAreToo) {
  if (current_step().empty()) return run_again("ours"), run_again("theirs");
  setenv("OMP_NUM_THREADS", "7,2", 1);
  setenv("FUSEWRIGHT_THREADS", current_step() == "ours" ? "5" : "", 1);
  EXPECT_EQ(threads(), current_step() == "ours" ? 5 : 7);
}

TEST(ThreadsInATeam, StayWithinTheTightestQuota) {
  const CacheFolder root;
  auto cores_after_writing = [&](const std::string& file, const char* text) {
    create_directories((root.path / file).parent_path());
    std::ofstream(root.path / file) << text;
    return runtime::cores_within_quota(64, root.path);
  };
  EXPECT_EQ(cores_after_writing("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/old\n0::/pod/app\n"), 64);
  EXPECT_EQ(cores_after_writing("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n"), 64);
  EXPECT_EQ(cores_after_writing("sys/fs/cgroup/pod/cpu.max", "450000 100000\n"), 5);
  EXPECT_EQ(cores_after_writing("sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_period_us", "100000\n"), 5);
  EXPECT_EQ(cores_after_writing("sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_quota_us", "50000\n"), 1);
}

#ifdef __x86_64__
TEST_P(Threads, IgnoreTheCallersFloatModeAndLeaveItAsItWas) {
  const int64_t count = device().is_cuda() ? 8 : 1 << 20;
  const int usual = threads();
  set_threads(3);
  std::jthread([&] {
    std::fesetround(FE_UPWARD);
    constexpr unsigned kFlushToZero = 0x8040;
    const unsigned mode = (_mm_getcsr() | kFlushToZero) & ~_MM_EXCEPT_MASK;
    _mm_setcsr(mode);
    auto function =
        jit([](Value x) { return std::tuple{x * 0x1p-130, x + 1e-10, x * 0.7}; }, {.name = "modes"});
    auto [tiny, one, rounded] = function(tensor(std::vector<float>(count, 1), {count}, f32, device()));
    const Reals tinies = reals(tiny), ones = reals(one), products = reals(rounded.slice(0, 0, 1));
    const Reals converted = reals(tensor({0.7, 0x1p-130}, {2}));
    EXPECT_EQ(_mm_getcsr() & ~_MM_EXCEPT_MASK, mode);
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
    EXPECT_EQ(std::ranges::count(tinies, 0x1p-130), count);
    EXPECT_EQ(std::ranges::count(ones, 1), count);
    EXPECT_EQ(products, Reals{0.7f});
    EXPECT_EQ(converted, (Reals{0.7f, 0x1p-130}));
  }).join();
  set_threads(usual);
}
#endif

class ThreadsOnEmulator : public OnEmulator {};
ON_CUDA(ThreadsOnEmulator);

TEST_P(ThreadsOnEmulator, ACompileBlocksNeitherWarmCallsNorOtherCompiles) {
  Function function = successor(next_serial++);
  Tensor x = zeros({4}, f32, device());
  function(x);
  std::latch compiling(1), may_finish(1);
  thread_local bool is_held = false;
  emulator_settings()->before_compile = [&] {
    if (is_held) compiling.count_down(), may_finish.wait();
    return "";
  };
  std::jthread compiler([&] {
    is_held = true;
    EXPECT_THAT(reals(function(zeros({4}, f64, device()))), Each(1));
  });
  compiling.wait();
  EXPECT_THAT(reals(function(x)), Each(1));
  EXPECT_THAT(reals(function(zeros({4}, i32, device()))), Each(1));
  may_finish.count_down();
  compiler.join();
  emulator_settings()->before_compile = nullptr;
}

TEST_P(ThreadsOnEmulator, APlansKernelsCompileSideBySide) {
  if (runtime::usable_cores() < 2) GTEST_SKIP() << "needs two cores";
  std::atomic<int> started = 0;
  emulator_settings()->before_compile = [&] {
    ++started;
    for (int waits = 0; started < 2 && waits < 20'000; ++waits)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return started < 2 ? "it compiled alone" : "";
  };
  auto lambda = [](Value x) { return std::tuple{sum(x), cumsum(slice(x, 0, 0, 3), 0)}; };
  auto [total, running] =
      jit(lambda, {.name = fmt::format("pair{}", next_serial++)})(zeros({4}, f32, device()));
  emulator_settings()->before_compile = nullptr;
  EXPECT_EQ(total.item(), 0);
}

class ThreadsAndFork : public OpsTest {};
INSTANTIATE_TEST_SUITE_P(, ThreadsAndFork, testing::Values(Backend{cpu, false}), backend_name);

TEST_P(ThreadsAndFork, AChildNeedsNoLockThatBusyThreadsHeld) {
  if (is_sanitized()) GTEST_SKIP() << "the sanitizer's own allocator may be locked in the child";
  constexpr int kForks = 10, kShapes = 300;
  Function warm = successor(-1);
  Backward back = vjp(warm);
  Tensor x = zeros({kShapes});
  auto call_warm = [&] {
    for (int length = 1; length <= kShapes; ++length) {
      warm(x.slice(0, 0, length));
      back.reads(x);
      empty({1 << 16});
    }
  };
  call_warm();
  // Two of them, so that there is hardly a moment at which neither compiles.
  auto compile_until = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) successor(next_serial++)(x);
  };
  std::jthread first(compile_until), second(compile_until), caller([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) call_warm();
  });
  for (int round = 0; round < kForks && !HasFailure(); ++round) {
    expect_in_fork([&] {
      for (int back_by : {2, 1, 0}) EXPECT_THAT(reals(successor(next_serial - back_by)(x)), Each(1));
      call_warm();
    });
  }
}

TEST_P(ThreadsAndFork, AChildRunsAfterAThreadedKernel) {
  if (is_sanitized()) GTEST_SKIP() << "ThreadSanitizer lets no forked child start threads";
  Function next = successor(-1);
  int usual = threads();
  set_threads(2);
  Tensor y = next(zeros({1 << 20}));
  expect_in_fork([&] {
    set_threads(2);
    EXPECT_THAT(reals(Tensor(next(y)).slice(0, 0, y.numel(), 1 << 10)), Each(2));
  });
  set_threads(usual);
}

class ThreadsAndForkOnGpu : public OpsTest {};
ON_CUDA(ThreadsAndForkOnGpu);

TEST_P(ThreadsAndForkOnGpu, AChildIsRefusedTheGpuAndMayDropWhatItInherited) {
  Function next = successor(-1);
  Tensor y = next(list({1, 2}));
  ASSERT_EQ(default_device(), device());
  expect_in_fork([&] {
    EXPECT_THAT([&] { next(y); }, FailsWith("forked after CUDA started"));
    EXPECT_THAT([&] { reals(y); }, FailsWith("forked after CUDA started"));
    y = {};
    next = {};
    synchronize();
    EXPECT_EQ(default_device(), cpu);
  });
  EXPECT_TRUE(Exactly(next(y), {3, 4}));
}

class ThreadsAndExit : public OpsTest {};
ON_EVERY_DEVICE(ThreadsAndExit);

TEST_P(ThreadsAndExit, StaticObjectsMayHoldTensorsAndFunctionsAndCompileAsTheyEnd) {
  if (!in_new_process()) return;
  // Made before any compiler has run, and so destroyed after whatever they make.
  static struct Holder {
    Function function;
    Tensor result;
    ~Holder() {
      if (result.device() == cpu && reals(successor(1)(result)) != Reals{3, 4}) std::abort();
    }
  } holder;
  holder.function = successor(0);
  holder.result = holder.function(list({1, 2}));
  EXPECT_TRUE(Exactly(holder.result, {2, 3}));
}

TEST_P(ThreadsAndExit, OtherThreadsMayStillBeCompiling) {
  if (!in_new_process()) return;
  static std::atomic<int> rounds = 0;
  // Gives the threads time to run on after the compilers' static objects have gone.
  static struct Lingerer {
    ~Lingerer() { std::this_thread::sleep_for(std::chrono::milliseconds(50)); }
  } lingerer;
  std::thread([where = device()] {
    while (true) {
      try {
        successor(where.is_cuda() ? 0 : next_serial++)(zeros({4}, f32, where));
        runtime::gpu::compile_to_ptx(R"(extern "C" __global__ void kernel() {})", 90);
      } catch (const Error&) {
        // NVRTC is absent, or CUDA has shut down.
      }
      ++rounds;
    }
  }).detach();
  while (rounds < 2) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace
}  // namespace fusewright::test
