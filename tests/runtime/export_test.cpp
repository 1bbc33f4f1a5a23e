// Exported plans, built into a C program that links nothing of ours.

#include <cstdlib>
#include <fstream>

#include "runtime/targets.h"
#include "support/files.h"
#include "support/gpu.h"
#include "support/ops.h"
#include "support/process.h"

namespace fusewright::test {
namespace {

// It reads each operand from a file of its name, and writes the results back.
constexpr char kExportUser[] = R"(#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "norm.h"
#include "norm_backward.h"
#if {on_gpu}
#include <cuda_runtime_api.h>
static void* allocate(size_t bytes) {{ void* memory = 0; cudaMallocManaged(&memory, bytes, cudaMemAttachGlobal); return memory; }}
#else
#define cudaDeviceSynchronize() 0
#define allocate malloc
#endif

static void* transfer(const char* name, const char* mode, void* memory, size_t bytes) {{
  FILE* file = fopen(name, mode);
  if ((*mode == 'r' ? fread(memory, 1, bytes, file) : fwrite(memory, 1, bytes, file)) != bytes) exit(3);
  fclose(file);
  return memory;
}}
#define READ(name, bytes) char* name = transfer(#name, "r", allocate(bytes), bytes)

int main(void) {{
  READ(x, {matrix}); READ(w, {row}); READ(y, {matrix}); READ(dx, {matrix}); READ(dw, {row});
  void* scratch = allocate(FW_NORM_SCRATCH_BYTES + FW_NORM_BACKWARD_SCRATCH_BYTES);
  if (fw_norm(x, w, 1.5, 7, y, scratch, 0) != -1 || fw_norm(x + 2, w, 0.25, 7, y, scratch, 0) != -1) return 4;
  int status = fw_norm(x, w, 0.25, 7, y, scratch, 0);
  if (status != 0) return status == -2 ? 5 : 6;
  if (fw_norm_backward(x, w, 0.25, 7, y, dx, dw, scratch, 0) != 0 || cudaDeviceSynchronize() != 0) return 7;
  transfer("y", "w", y, {matrix}); transfer("dx", "w", dx, {matrix}); transfer("dw", "w", dw, {row});
  return 0;
}}
)";

class Export : public OpsTest {
 protected:
  void SetUp() override {
    OpsTest::SetUp();
    if (IsSkipped() || device().is_cuda()) return;
    if (runtime::target_of(cpu).vector_bytes == 64 && !__builtin_cpu_supports("avx512bw"))
      GTEST_SKIP() << "the export would need AVX-512";
  }

  static std::string bytes_of(const Tensor& tensor) {
    const Tensor host = tensor.to(cpu);
    return {static_cast<const char*>(host.data()), static_cast<size_t>(host.numel() * size_of(host.dtype()))};
  }

  int shell(const std::string& command) const {
    return WEXITSTATUS(std::system(fmt::format("cd '{}' && {}", folder_.path.string(), command).c_str()));
  }

  const CacheFolder folder_;
};
ON_EVERY_DEVICE(Export);

TEST_P(Export, AForwardAndABackwardOfSeveralLaunchesGiveTheJitsBits) {
  const bool on_gpu = device().is_cuda();
  if (on_gpu && is_sanitized()) GTEST_SKIP() << "nvcc is slow, and the run without sanitizers has used it";
  if (on_gpu && std::system("command -v nvcc >/dev/null") != 0)
    GTEST_SKIP() << "there is no nvcc on the PATH";
  auto lambda = [](Value x, Value w, Value p, Value seed) {
    return dropout(sin(layer_norm(x, {.weight = w})), p, seed) * 0.3 + x;
  };
  const Function forward = jit(lambda, {.name = "norm"}), backward = vjp(forward).flattened(4);
  const Tensor x = sample({300, 200}), w = sample({200}, bf16), y = forward(x, w, 0.25, 7);
  const std::vector<Tensor> gradients = backward(x, w, 0.25, 7, y);
  ASSERT_GT(backward.plan(x, w, 0.25, 7, y).kernels().size(), 1);
  forward.plan(x, w, 0.25, 7).export_to(folder_.path);
  backward.plan(x, w, 0.25, 7, y).export_to(folder_.path);

  const std::map<std::string, Tensor> inputs = {{"x", x}, {"w", w}, {"y", x}, {"dx", x}, {"dw", w}};
  for (const auto& [name, tensor] : inputs) std::ofstream(folder_.path / name) << bytes_of(tensor);
  std::ofstream(folder_.path / "main.c")
      << fmt::format(kExportUser, fmt::arg("on_gpu", int{on_gpu}), fmt::arg("matrix", bytes_of(x).size()),
                     fmt::arg("row", bytes_of(w).size()));
  if (on_gpu) {
    const std::string nvcc = fmt::format("nvcc -arch=sm_{} norm.cu norm_backward.cu main.c",
                                         runtime::gpu::properties(device()).sm);
    ASSERT_EQ(shell(nvcc + " --fmad=false -o user"), 0);
    if (emulator_settings()) GTEST_SKIP() << "it builds, but needs a real GPU to run";
    EXPECT_EQ(shell(nvcc + " -o careless && ./careless"), 5);
  } else {
    ASSERT_EQ(shell("cc -std=c99 -Wall -Werror main.c norm.o norm_backward.o -lm -o user"), 0);
  }
  ASSERT_EQ(shell("./user"), 0);
  const std::map<std::string, Tensor> outputs = {{"y", y}, {"dx", gradients[0]}, {"dw", gradients[1]}};
  for (const auto& [name, tensor] : outputs)
    EXPECT_TRUE(read_file(folder_.path / name) == bytes_of(tensor)) << name;
}

TEST_P(Export, SkipsAnIndexThatIsOutOfRange) {
  if (device().is_cuda()) GTEST_SKIP() << "a GPU's export has the same places for bad indices";
  const Function pick = jit([](Value x, Value i) { return index_select(x, 0, i); }, {.name = "pick"});
  pick.plan(Spec{{3}}, Spec{{2}, i64}).export_to(folder_.path);
  std::ofstream(folder_.path / "main.c") << R"(#include "pick.h"
_Alignas(16) float x[] = {1, 2, 3}, y[] = {9, 9};
_Alignas(16) int64_t indices[] = {2, 1 << 30}, scratch[FW_PICK_SCRATCH_BYTES / 8];
int main(void) { return fw_pick(x, indices, y, scratch, 0) != 0 || y[0] != 3 || y[1] != 0; })";
  EXPECT_EQ(shell("cc main.c pick.o -lm -o user && ./user"), 0);
}

TEST(Exported, HeadersSayWhereEachOutputLiesAndKeepANameAsText) {
  const CacheFolder folder;
  const Function function =
      jit([](Value x) { return std::tuple{-x, slice(x, 0, 1, 3)}; }, {.name = "a*/ ../b"});
  auto header_of = [&](const Plan& plan) {
    plan.export_to(folder.path);
    return read_file(folder.path / "a______b.h");
  };
  const Tensor x = zeros({4});
  EXPECT_THAT(header_of(function.plan_for("sm_90", x)),
              testing::AllOf(testing::HasSubstr("a view of in0 from element 1"),
                             testing::HasSubstr(
                                 "fw_a______b(const void* in0, void* out0, void* scratch, void* stream)")));
  EXPECT_THAT(header_of(function.plan_into_for("sm_90", {x, Spec{{2}}}, x)),
              testing::HasSubstr("the same memory as in0"));
}

}  // namespace
}  // namespace fusewright::test
