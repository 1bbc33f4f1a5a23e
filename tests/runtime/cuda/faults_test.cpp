// What a user sees when CUDA goes wrong.

#include "runtime/cuda/library.h"
#include "runtime/cuda/nvrtc.h"
#include "support/gpu.h"
#include "support/ops.h"
#include "support/process.h"

namespace fusewright::test {
namespace {

using runtime::gpu::Result;

/// Eager, so that a call takes a temporary and launches twice.
Function two_steps(const std::string& name) {
  return eager([](Value x) { return (x + 1) * 2; }, {.name = name});
}

void expect_working(Device device) {
  EXPECT_TRUE(Exactly(two_steps("working")(tensor({1, 2}, {2}, f32, device)), {4, 6}));
}

void expect_cpu_working() {
  try {
    runtime::cpu_backend().target(cpu);
  } catch (const Error&) {
    return;  // Built without LLVM.
  }
  expect_working(cpu);
}

class Faults : public OnEmulator {
 protected:
  /// Expects an error that holds `cause`, after which nothing more is held and the same call works.
  static void expect_passing(const std::string& cause, const std::function<Tensor()>& call) {
    emulator::Counts before = counts();
    EXPECT_THAT(call, FailsWith(cause));
    EXPECT_EQ(counts().allocations, before.allocations);
    EXPECT_EQ(counts().modules, before.modules);
    EXPECT_EQ(counts().programs, 0);
    EXPECT_TRUE(Exactly(call(), {4, 6}));
  }

  /// A function whose kernel is not loaded yet.
  static Function cold() {
    static int serial = 0;
    return jit([](Value x) { return (x + 1) * 2; }, {.name = fmt::format("cold{}", serial++)});
  }
};
ON_CUDA(Faults);

TEST_P(Faults, RunningOutOfMemoryAtAnyPointOfACallPasses) {
  Function function = two_steps("starved");
  Tensor x = tensor({1, 2}, {2}, f32, device());
  function.prepare(x);
  for (int after : {0, 1}) {
    inject("cuMemAllocFromPoolAsync", Result::out_of_memory, 2, after);
    expect_passing("out of memory for 8 bytes on cuda:0", [&] { return function(x); });
  }
}

TEST_P(Faults, AFailedLaunchAtAnyPointOfACallPasses) {
  Function function = two_steps("refused");
  Tensor x = tensor({1, 2}, {2}, f32, device());
  function.prepare(x);
  for (int after : {0, 1}) {
    inject("cuLaunchKernel", Result::invalid_value, 1, after);
    expect_passing("cuLaunchKernel failed: an injected fault", [&] { return function(x); });
  }
}

TEST_P(Faults, AFailedCompileGivesTheLogAndIsNotRemembered) {
  Function function = cold();
  Tensor x = tensor({1, 2}, {2}, f32, device());
  int compiles = 0;
  emulator_settings()->before_compile = [&] { return compiles++ == 0 ? "kernel.cu(7): no luck" : ""; };
  expect_passing("NVRTC_ERROR_COMPILATION\nkernel.cu(7): no luck", [&] { return function(x); });
  emulator_settings()->before_compile = nullptr;
}

TEST_P(Faults, AFailedLoadIsNotRemembered) {
  Tensor x = tensor({1, 2}, {2}, f32, device());
  for (const char* symbol : {"cuModuleLoadData", "cuModuleGetFunction"}) {
    Function function = cold();
    inject(symbol, Result::out_of_memory);
    expect_passing(symbol, [&] { return function(x); });
  }
}

TEST_P(Faults, AFailedAssertIsKnownToBeFatal) {
  inject("cuStreamSynchronize", Result::failed_assert);
  EXPECT_THAT(synchronize, FailsWith("an assert failed in an earlier kernel"));
}

/// Its tests run in a process that has opened neither library yet.
class FaultsAtStart : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override {
    if (!emulator_settings()) GTEST_SKIP() << "needs the emulator";
  }

  static void expect_refusal(const std::string& cause) {
    EXPECT_THAT([] { two_steps("early").prepare(Spec{{2}, f32, cuda()}); }, FailsWith(cause));
    EXPECT_EQ(default_device(), cpu);
    expect_cpu_working();
  }

  static void expect_refusal_with(const char* variable, const char* library, const std::string& cause) {
    const ScopedVariable setting(variable, library);
    expect_refusal(cause);
  }
};
ON_CUDA(FaultsAtStart);

TEST_P(FaultsAtStart, AMissingOrMismatchedDriverIsNamedAndSoughtAgain) {
  if (!in_new_process()) return;
  expect_refusal_with("FUSEWRIGHT_LIBCUDA", "/absent/libcuda.so",
                      "no usable NVIDIA driver (/absent/libcuda.so");
  expect_refusal_with("FUSEWRIGHT_LIBCUDA", "libm.so.6", "libm.so.6 lacks cuInit");
  emulator_settings()->start = Result::no_device;
  expect_refusal("the NVIDIA driver did not start");
  emulator_settings()->start = Result::success;
  emulator_settings()->driver_version = 11080;
  expect_refusal("the NVIDIA driver is for CUDA 11.8");
  emulator_settings()->driver_version = 13000;
  expect_working(cuda());
}

TEST_P(FaultsAtStart, AMissingOrMismatchedNvrtcIsNamedAndSoughtAgain) {
  if (!in_new_process()) return;
  expect_refusal_with("FUSEWRIGHT_LIBNVRTC", "/absent/libnvrtc.so", "no usable NVRTC (/absent/libnvrtc.so");
  expect_refusal_with("FUSEWRIGHT_LIBNVRTC", "libm.so.6", "libm.so.6 lacks nvrtcVersion");
  for (int major : {14, 11}) {
    emulator_settings()->nvrtc_major = major;
    expect_refusal(fmt::format("is version {}); install", major));
  }
  emulator_settings()->nvrtc_major = 13;
  expect_working(cuda());
}

TEST_P(FaultsAtStart, ClustersNeedNvrtc121AndRoomForEightBlocks) {
  if (!current_step().empty()) {
    emulator::Settings& settings = *emulator_settings();
    settings.nvrtc_major = 12;
    settings.nvrtc_minor = current_step() == "old_nvrtc" ? 0 : 1;
    settings.multiprocessors = 16;
    settings.largest_cluster = current_step() == "thin_slice" ? 4 : 8;
    EXPECT_EQ(runtime::cuda_backend().target(cuda()).has_clusters, current_step() == "wide_slice");
    return;
  }
  for (const char* step : {"old_nvrtc", "thin_slice", "wide_slice"}) run_again(step);
}

class OlderGpus : public OnBackend {};
ON_CUDA(OlderGpus);

TEST_P(OlderGpus, CanBePretendedButNotNewerOnes) {
  if (!in_new_process()) return;
  const Function function = jit([](Value x) { return cast(maximum(x, 2), bf16); });
  const Tensor x = tensor({1, 3}, {2}, f32, device());
  setenv("FUSEWRIGHT_PRETEND_SM", "999", 1);
  EXPECT_THAT([&] { function(x); }, FailsWith("cannot run code for sm_999"));
  setenv("FUSEWRIGHT_PRETEND_SM", "75", 1);
  EXPECT_THAT(to_string(function.plan(x)), testing::HasSubstr(" for sm_75: "));
  EXPECT_LE(runtime::cuda_backend().target(device()).grid_shared_bytes, 64 << 10);
  EXPECT_TRUE(Exactly(function(x), {2, 3}));
}

class SharedGpus : public OnBackend {};
ON_CUDA(SharedGpus);

TEST_P(SharedGpus, RunNoCooperativeLaunchesInADistributedJobUnlessAsked) {
  const auto room = [&] { return runtime::cuda_backend().target(device()).grid_shared_bytes; };
  const int alone = room();
  if (alone == 0) GTEST_SKIP() << "this GPU has no cooperative launches";
  if (!in_new_process()) return;
  setenv("WORLD_SIZE", "1", 1);
  EXPECT_EQ(room(), alone);
  setenv("WORLD_SIZE", "8", 1);
  EXPECT_EQ(room(), 0);
  setenv("FUSEWRIGHT_COOPERATIVE", "1", 1);
  EXPECT_EQ(room(), alone);
  unsetenv("WORLD_SIZE");
  setenv("FUSEWRIGHT_COOPERATIVE", "0", 1);
  EXPECT_EQ(room(), 0);
  setenv("FUSEWRIGHT_COOPERATIVE", "no", 1);
  EXPECT_THAT(room, FailsWith("FUSEWRIGHT_COOPERATIVE: needs a count from 0 to 1"));
}

class FatalFaults : public OnBackend {};
ON_CUDA(FatalFaults);

TEST_P(FatalFaults, AfterAResetOfTheDeviceFunctionsLoadAgain) {
  if (!in_new_process()) return;
  Function kept = two_steps("survivor");
  Tensor early;
  {
    OwnedStream stream = new_stream();
    StreamGuard guard(stream.get());
    early = kept(tensor({1, 2}, {2}, f32, device()));
    synchronize();
  }
  Result (*reset)(int) = nullptr;  // What `cudaDeviceReset` calls.
  const char* emulator = std::getenv("FUSEWRIGHT_LIBCUDA");
  runtime::gpu::Library(emulator ? emulator : "libcuda.so.1").bind(reset, "cuDevicePrimaryCtxReset_v2");
  ASSERT_EQ(reset(0), Result::success);
  early = {};
  EXPECT_TRUE(Exactly(kept(tensor({1, 2}, {2}, f32, device())), {4, 6}));
}

TEST_P(FatalFaults, ABadPointerEndsTheContextAndSparesTheCpu) {
  if (!in_new_process()) return;
  if (emulator_settings()) emulator_settings()->faults_are_fatal = true;
  Function function = two_steps("doomed");
  Tensor good = tensor({1, 2}, {2}, f32, device());
  Tensor bad = view(reinterpret_cast<void*>(uintptr_t{4096}), {2}, {1}, f32, device());
  EXPECT_THAT([&] { reals(function(bad)); }, FailsWith("fatal to the CUDA context"));
  EXPECT_THAT([&] { reals(function(good)); }, FailsWith("fatal to the CUDA context"));
  good = {};
  expect_cpu_working();
}

}  // namespace
}  // namespace fusewright::test
