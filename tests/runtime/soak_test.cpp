// Whether memory stays flat in a long-lived process. The long runs are opt-in:
//
//   FUSEWRIGHT_SOAK_CALLS=1000000 FUSEWRIGHT_SOAK_SHAPES=10000 FUSEWRIGHT_SOAK_FUNCTIONS=10000
//   fusewright_tests --gtest_filter='Soak.*cpu*'
//
// FUSEWRIGHT_SOAK_THREADS is how many threads do the work; by default, one for each core. NVRTC does
// part of each compile under one lock, so for speed FUSEWRIGHT_SOAK_PROCESSES has that many processes compile
// the functions into a disk cache first.

#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <thread>

#include "runtime/kernel_cache.h"
#include "support/files.h"
#include "support/gpu.h"
#include "support/ops.h"
#include "support/process.h"

namespace fusewright::test {
namespace {

constexpr int kSoakIntervals = 10;
// What allocators drift by. A leak of one page for each function, or 32 bytes for each call, is more.
constexpr double kFlatMiB = 12;

int64_t count_from(const char* variable, int64_t fallback = 0) {
  const char* text = std::getenv(variable);
  return text ? std::stoll(text) : fallback;
}

struct MemoryUse {
  double resident_mib, heap_mib, device_mib;
};

MemoryUse memory_use(Device device) {
  constexpr double kMiB = 1 << 20;
  malloc_trim(0);
  double pages = 0, resident_pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> resident_pages;
  size_t free = 0, total = 0;
  if (device.is_cuda()) {
    runtime::gpu::ContextGuard context(device);
    runtime::gpu::driver().mem_get_info(&free, &total);
  }
  struct mallinfo2 heap = mallinfo2();
  return {resident_pages * sysconf(_SC_PAGESIZE) / kMiB, (heap.uordblks + heap.hblkhd) / kMiB,
          (total - free) / kMiB};
}

Function soak_function(int64_t serial) {
  return jit([serial](Value x) { return x + (serial + 0.5); }, {.name = "soak"});
}

void compile_ahead(int64_t functions, const Tensor& x, int64_t processes) {
  Target target = runtime::backend_for(x.device().is_cuda()).target(x.device());
  std::vector<std::string> sources(functions);
  for (int64_t i = 0; i < functions; ++i) sources[i] = soak_function(i).plan(x).kernels()[0].source();
  std::vector<std::jthread> parents(processes);
  for (int64_t first = 0; first < processes; ++first) {
    parents[first] = std::jthread(expect_in_fork, [&, first] {
      for (int64_t i = first; i < functions; i += processes)
        runtime::load_code(sources[i], target, [](const std::string&) {});
    });
  }
}

class Soak : public OpsTest {
 protected:
  /// Does `count` items, on threads with a stream each, and expects no growth over the second half.
  static void soak(const char* items, int64_t count, bool caches_fill,
                   const std::function<void(int64_t)>& work) {
    std::vector<OwnedStream> streams(
        count_from("FUSEWRIGHT_SOAK_THREADS", std::thread::hardware_concurrency()));
    for (OwnedStream& stream : streams) stream = device().is_cuda() ? new_stream() : nullptr;
    synchronize();
    std::vector<MemoryUse> uses;
    auto start = std::chrono::steady_clock::now();
    for (int interval = 1; interval <= kSoakIntervals && !HasFailure(); ++interval) {
      std::atomic<int64_t> next = count * (interval - 1) / kSoakIntervals;
      int64_t end = count * interval / kSoakIntervals;
      auto take_items = [&](Stream stream) {
        StreamGuard guard(stream);
        for (int64_t item; (item = next++) < end;) ASSERT_NO_THROW(work(item));
        synchronize();
      };
      std::vector<std::jthread> workers;
      for (const OwnedStream& stream : streams) workers.emplace_back(take_items, stream.get());
      workers.clear();
      const MemoryUse& use = uses.emplace_back(memory_use(device()));
      fmt::print("{:>8} {}, {:5.1f} s: {:.1f} MiB resident, {:.1f} MiB of heap, {:.1f} MiB on the GPU\n", end,
                 items, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
                 use.resident_mib, use.heap_mib, use.device_mib);
      std::fflush(stdout);
    }
    if (HasFailure()) return;
    if (!caches_fill) GTEST_SKIP() << "too few " << items << " to fill the caches by half way";
    const MemoryUse& half_way = uses[kSoakIntervals / 2 - 1];
    EXPECT_LT(uses.back().resident_mib, half_way.resident_mib + kFlatMiB);
    EXPECT_LT(uses.back().device_mib, half_way.device_mib + kFlatMiB);
  }
};
ON_EVERY_DEVICE(Soak);

TEST_P(Soak, CallsOverManyShapes) {
  // A shape is called several times running, so that both hits and misses of the plan cache are many.
  constexpr int kBurst = 10, kColumns = 100;
  int64_t calls = count_from("FUSEWRIGHT_SOAK_CALLS"),
          shapes = count_from("FUSEWRIGHT_SOAK_SHAPES", calls / 100);
  if (calls == 0 || shapes == 0) GTEST_SKIP() << "set FUSEWRIGHT_SOAK_CALLS";
  Function function = jit([](Value x) { return sum(x + 1, -1); });
  Tensor all = zeros({shapes / kColumns + 1, kColumns}, f32, device());
  soak("bursts of 10 calls", calls / kBurst, calls / kBurst >= 2 * shapes, [&](int64_t burst) {
    int64_t rows = burst % shapes / kColumns + 1, columns = burst % shapes % kColumns + 1;
    Tensor x = all.slice(0, 0, rows).slice(1, 0, columns), y;
    for (int call = 0; call < kBurst; ++call) y = function(x);
    if (burst % 101 != 0) return;
    EXPECT_EQ(reals(y), Reals(rows, columns));
  });
}

TEST_P(Soak, FunctionsMadeAndDropped) {
  int64_t functions = count_from("FUSEWRIGHT_SOAK_FUNCTIONS");
  if (functions == 0) GTEST_SKIP() << "set FUSEWRIGHT_SOAK_FUNCTIONS";
  Tensor x = list({0.5, 1.5});
  std::optional<CacheFolder> cache;
  if (int64_t processes = count_from("FUSEWRIGHT_SOAK_PROCESSES")) {
    cache.emplace();
    compile_ahead(functions, x, processes);
  }
  Stats before = stats();
  soak("functions", functions, functions / 2 > static_cast<int64_t>(runtime::kMaxCachedKernels),
       [&](int64_t i) { EXPECT_TRUE(Exactly(soak_function(i)(x), {i + 1.0, i + 2.0})); });
  EXPECT_EQ(
      cache ? stats().disk_cache_hits - before.disk_cache_hits : stats().compilations - before.compilations,
      functions);
}

class CodeMemory : public OpsTest {
 protected:
  static int64_t executable_bytes() {
    int64_t total = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      size_t begin = 0, end = 0;
      char modes[5] = {};
      std::sscanf(line.c_str(), "%zx-%zx %4s", &begin, &end, modes);
      if (modes[2] == 'x') total += end - begin;
    }
    return total;
  }
};
INSTANTIATE_TEST_SUITE_P(, CodeMemory, testing::Values(Backend{cpu, false}), backend_name);

TEST_P(CodeMemory, IsUnmappedWithItsKernel) {
  const runtime::Backend& backend = runtime::cpu_backend();
  Plan::Kernel kernel = jit([](Value x) { return -x; }).plan(list({1, 2})).kernels()[0];
  std::string code = backend.compile(kernel.source(), backend.target(cpu));
  int64_t before = executable_bytes();
  auto loaded = backend.load(code, kernel.name(), cpu);
  EXPECT_GT(executable_bytes(), before);
  loaded.reset();
  EXPECT_EQ(executable_bytes(), before);
}

}  // namespace
}  // namespace fusewright::test
