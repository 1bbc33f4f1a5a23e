#include "support/backends.h"

#include <cmath>
#include <cstdlib>
#include <limits>
#include <mutex>

#include "runtime/backend.h"
#include "runtime/check.h"

namespace fusewright::test {

namespace {

/// The outputs of this test that nothing has checked yet, and what to say of each.
std::vector<std::pair<Tensor, std::string>> unchecked_outputs;
std::mutex unchecked_mutex;

}  // namespace

void OnBackend::SetUp() {
  try {
    runtime::backend_for(device().is_cuda()).target(device());
  } catch (const Error& error) {
    // Where a GPU is promised, as on the emulator, skipping would hide that nothing ran.
    if (device().is_cuda() && std::getenv("FUSEWRIGHT_LIBCUDA")) FAIL() << error.what();
    GTEST_SKIP() << error.what();
  }
  // A test sees the same values alone, in any order, and on every back end.
  manual_seed(0);
}

void OnBackend::TearDown() {
  for (const auto& [output, complaint] : std::exchange(unchecked_outputs, {})) ADD_FAILURE() << complaint;
}

void note_checked(const Tensor& output) {
  std::lock_guard lock(unchecked_mutex);
  std::erase_if(unchecked_outputs, [&](const auto& entry) { return &entry.first.impl() == &output.impl(); });
}

Tensor OnBackend::sample(const Shape& shape, DType dtype) {
  if (is_floating(dtype)) return randn(shape, dtype, device());
  constexpr int kLargest = 9;
  int least = dtype == boolean || dtype == u8 ? 0 : -kLargest;
  int choices = dtype == boolean ? 2 : kLargest - least + 1;
  std::vector<double> values = rand(shape, f64).to_vector<double>();
  for (double& value : values) value = least + std::floor(value * choices);
  return tensor(values, shape, dtype, device());
}

std::vector<Tensor> OnBackend::check(const Function& function, const std::vector<Argument>& arguments) {
  std::vector<Tensor> outputs = function(arguments);
  std::vector<reference::Coverage> coverage;
  if (auto mismatch = runtime::find_mismatch(function, arguments, outputs,
                                             std::numeric_limits<int64_t>::max(), 1, &coverage)) {
    ADD_FAILURE() << *mismatch << "\n" << function.plan(arguments);
  }
  for (size_t i = 0; i < coverage.size(); ++i) {
    if (2 * coverage[i].unchecked <= coverage[i].compared) continue;
    std::lock_guard lock(unchecked_mutex);
    unchecked_outputs.emplace_back(
        outputs[i], fmt::format("the reference leaves {} of the {} elements of output {} unchecked, so give "
                                "their values to Near\n{}",
                                coverage[i].unchecked, coverage[i].compared, i, function.plan(arguments)));
  }
  return outputs;
}

std::string backend_name(const testing::TestParamInfo<Backend>& info) {
  return fmt::format("{}_{}", info.param.device.is_cuda() ? "cuda" : "cpu",
                     info.param.eager ? "eager" : "fused");
}

}  // namespace fusewright::test
