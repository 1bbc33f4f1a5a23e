// Streams, contexts, capture and driver faults.

#include <optional>
#include <thread>

#include "support/gpu.h"

namespace fusewright::test {
namespace {

using namespace runtime::gpu;
using testing::Each;

constexpr int kCount = 32;
constexpr const char* kIncrement = R"(
  extern "C" __global__ void kernel(float* to, const float* from) { to[threadIdx.x] = from[threadIdx.x] + 1; })";

Tensor gpu_zeros() { return zeros({kCount}, f32, cuda()); }

/// Works as a function does: it allocates its output.
Tensor incremented(const HandWritten& increment, const Tensor& x) {
  Tensor y = empty({kCount}, f32, cuda());
  increment(1, kCount, {y, x});
  return y;
}

class Streams : public OnBackend {};
ON_CUDA(Streams);

TEST_P(Streams, GuardsNestAndBelongToTheirThread) {
  OwnedStream outer = new_stream(), inner = new_stream();
  StreamGuard guard(outer.get());
  {
    StreamGuard nested(inner.get());
    EXPECT_EQ(current_stream(), inner.get());
    std::thread([] { EXPECT_EQ(current_stream(), nullptr); }).join();
  }
  EXPECT_EQ(current_stream(), outer.get());
}

TEST_P(Streams, TheCallersContextIsLeftAsItWas) {
  auto current = [] {
    Context context = nullptr;
    driver().context_get_current(&context);
    return context;
  };
  auto work = [] {
    EXPECT_THAT(incremented(HandWritten(kIncrement), gpu_zeros()).to_vector<int>(), Each(1));
  };
  std::thread([&] {
    work();
    EXPECT_EQ(current(), nullptr);
    for (int index = 0; index < std::min(driver().devices, 2); ++index) {
      ContextGuard context(cuda(index));
      Context before = current();
      work();
      EXPECT_THAT([] { empty({int64_t{1} << 47}, f32, cuda()); }, FailsWith("out of memory"));
      EXPECT_EQ(current(), before);
    }
  }).join();
}

TEST_P(Streams, ATensorOutlivesItsStream) {
  Tensor y;
  {
    OwnedStream stream = new_stream();
    StreamGuard guard(stream.get());
    y = incremented(HandWritten(kIncrement), gpu_zeros());
    synchronize();
  }
  EXPECT_THAT(y.to_vector<int>(), Each(1));
  y = {};
  EXPECT_THAT(gpu_zeros().to_vector<int>(), Each(0));
}

// Only a real GPU can fail this, since the emulator finishes work as it is queued.
TEST_P(Streams, ATensorFreedWhileAnotherStreamReadsItIsNotReusedEarly) {
  HandWritten delay(R"(
    extern "C" __global__ void kernel(volatile int* steps) { while (steps[0] > 0) steps[0] = steps[0] - 1; })");
  Function twice = jit([](Value x) { return x + x; });
  OwnedStream reader = new_stream(), writer = new_stream();
  StreamGuard on_writer(writer.get());
  Tensor x = tensor(std::vector<int>(kCount, 3), {kCount}, f32, cuda()), y = twice(x);
  Tensor steps = tensor({emulator_settings() ? 1 : 200'000}, {1}, i32, cuda());
  synchronize();
  {
    StreamGuard on_reader(reader.get());
    delay(1, 1, {steps});
    twice.into(y, x);
  }
  x = {};
  std::vector<Tensor> successors(8);
  for (Tensor& successor : successors) successor = gpu_zeros();
  StreamGuard on_reader(reader.get());
  EXPECT_THAT(y.to_vector<int>(), Each(6));
}

TEST_P(Streams, ATensorAndAKernelInStaticStorageAreSafeAtExit) {
  static const HandWritten increment(kIncrement);
  static const Tensor y = incremented(increment, gpu_zeros());
  EXPECT_THAT(y.to_vector<int>(), Each(1));
}

TEST_P(Streams, AGraphReplaysWithItsTemporariesAndOutputs) {
  HandWritten increment(kIncrement);
  for (unsigned flags : {0U, kStreamNonBlocking}) {
    Tensor x = gpu_zeros(), y;
    CapturedGraph graph([&] { y = incremented(increment, incremented(increment, x)); }, flags);
    for (int start : {5, 7, 9}) {
      x.copy_from(tensor({start}, {1}).expand({kCount}));
      Tensor bystander = gpu_zeros();
      graph.replay();
      EXPECT_THAT(y.to_vector<int>(), Each(start + 2));
      EXPECT_THAT(bystander.to_vector<int>(), Each(0));
    }
  }
}

TEST_P(Streams, ACaptureReusesItsOwnTemporaries) {
  CapturedGraph graph([] {
    void* first = gpu_zeros().data();
    Tensor kept = gpu_zeros();
    EXPECT_EQ(kept.data(), first);
    EXPECT_NE(gpu_zeros().data(), first);
  });
  graph.replay();
}

TEST_P(Streams, AKernelMayBeLoadedAndDroppedDuringCapture) {
  Tensor x = gpu_zeros();
  std::optional<HandWritten> unused(kIncrement);
  CapturedGraph graph([&] {
    unused.reset();
    HandWritten{kIncrement}(1, kCount, {x, x});
  });
  graph.replay();
  graph.replay();
  EXPECT_THAT(x.to_vector<int>(), Each(2));
}

TEST_P(Streams, OlderMemoryMayBeDroppedDuringCapture) {
  Tensor x = tensor({1}, {1}, f32, device()), on_stream = gpu_zeros(), on_legacy = gpu_zeros(),
         on_thread = gpu_zeros();
  CapturedGraph graph([&] {
    on_stream = {};
    std::thread([&] { on_thread = {}; }).join();
    x.copy_from(zeros({1}, f32, device()));
    StreamGuard legacy(nullptr);
    on_legacy = {};
  });
  EXPECT_THAT(x.to_vector<int>(), Each(1));
  graph.replay();
  EXPECT_THAT(x.to_vector<int>(), Each(0));
}

TEST_P(Streams, WaitingDuringCaptureThrowsAndLeavesTheCaptureIntact) {
  HandWritten increment(kIncrement);
  Tensor x = gpu_zeros();
  CapturedGraph graph([&] {
    EXPECT_THAT([] { synchronize(); }, FailsWith("being captured"));
    EXPECT_THAT([&] { x.to_vector<int>(); }, FailsWith("being captured"));
    EXPECT_THAT([&] { x.copy_from(zeros({kCount})); }, FailsWith("being captured"));
    increment(1, kCount, {x, x});
  });
  graph.replay();
  EXPECT_THAT(x.to_vector<int>(), Each(1));
}

TEST_P(Streams, AMissingGpuIsNamed) {
  EXPECT_THAT([] { empty({1}, f32, cuda(99)); }, FailsWith("no GPU cuda:99"));
}

class DriverCalls : public OnEmulator {};
ON_CUDA(DriverCalls);

TEST_P(DriverCalls, AllocatingLaunchingAndFreeingNeverWait) {
  HandWritten increment(kIncrement);
  emulator::Counts before = counts();
  incremented(increment, gpu_zeros());
  EXPECT_EQ(counts().synchronizations, before.synchronizations);
  EXPECT_EQ(counts().event_waits, before.event_waits);
  EXPECT_EQ(counts().allocations, before.allocations);
}

TEST_P(DriverCalls, AFreeOnAnotherStreamFollowsTheAllocatingOne) {
  emulator::Counts before = counts();
  Tensor from_legacy = gpu_zeros(), from_stream;
  {
    OwnedStream stream = new_stream();
    StreamGuard guard(stream.get());
    from_stream = gpu_zeros();
    from_legacy = {};
  }
  from_stream = {};
  EXPECT_EQ(counts().event_waits, before.event_waits + 2);
  EXPECT_EQ(counts().allocations, before.allocations);
  EXPECT_EQ(counts().refusals, before.refusals);
}

TEST_P(DriverCalls, AFreeFollowsEachStreamThatUsedTheMemoryAndNoOther) {
  Function twice = jit([](Value x) { return x + x; });
  Tensor read = gpu_zeros(), written = gpu_zeros(), copied = gpu_zeros(), idle = gpu_zeros();
  OwnedStream first = new_stream(), second = new_stream();
  for (Stream stream : {first.get(), second.get(), first.get()}) {
    StreamGuard guard(stream);
    twice.into(written.slice(0, 0, 4), read.slice(0, 4, 8));
    if (stream == second.get()) copied.copy_from(read);
  }
  first = second = nullptr;
  for (auto [freed, waits] : {std::pair{&read, 2}, {&written, 2}, {&copied, 1}, {&idle, 0}}) {
    emulator::Counts before = counts();
    *freed = {};
    EXPECT_EQ(counts().event_waits, before.event_waits + waits);
    EXPECT_EQ(counts().allocations, before.allocations - 1);
    EXPECT_EQ(counts().refusals, before.refusals);
  }
}

TEST_P(DriverCalls, MemoryIsFreedOnceNoCaptureOrGraphNeedsIt) {
  emulator::Counts before = counts();
  {
    Tensor older = gpu_zeros();
    CapturedGraph graph([&] {
      older = {};
      gpu_zeros();
      EXPECT_EQ(counts().allocations, before.allocations + 2);
    });
    synchronize();
    EXPECT_EQ(counts().allocations, before.allocations + 1);
  }
  synchronize();
  EXPECT_EQ(counts().allocations, before.allocations);
  EXPECT_EQ(counts().refusals, before.refusals);
}

TEST_P(DriverCalls, AnUncapturedKernelIsUnloaded) {
  int before = counts().modules;
  incremented(HandWritten(kIncrement), gpu_zeros());
  EXPECT_EQ(counts().modules, before);
}

TEST_P(DriverCalls, AFaultNamesTheCallLeaksNothingAndPasses) {
  auto work = [] { return incremented(HandWritten(kIncrement), gpu_zeros()).to_vector<int>(); };
  emulator::Counts before = counts();
  for (const char* symbol :
       {"cuModuleLoadData", "cuModuleGetFunction", "cuMemAllocFromPoolAsync", "cuMemsetD8Async",
        "cuLaunchKernel", "cuMemcpyDtoHAsync_v2", "cuStreamSynchronize", "cuCtxPushCurrent_v2"}) {
    inject(symbol, Result::invalid_value);
    EXPECT_THAT(work, FailsWith(symbol));
    EXPECT_EQ(counts().allocations, before.allocations) << symbol;
    EXPECT_EQ(counts().modules, before.modules) << symbol;
    EXPECT_THAT(work(), Each(1));
  }
}

TEST_P(DriverCalls, AFailedAllocationIsTriedOnceMore) {
  inject("cuMemAllocFromPoolAsync", Result::out_of_memory);
  EXPECT_THAT(gpu_zeros().to_vector<int>(), Each(0));
  inject("cuMemAllocFromPoolAsync", Result::out_of_memory, 2);
  EXPECT_THAT(gpu_zeros, FailsWith("out of memory for 128 bytes on cuda:0"));
}

TEST_P(DriverCalls, AFailedFreeDoesNotThrow) {
  inject("cuMemFreeAsync", Result::launch_failed);
  EXPECT_NO_THROW(gpu_zeros());
}

}  // namespace
}  // namespace fusewright::test
