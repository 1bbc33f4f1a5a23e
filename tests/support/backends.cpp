#include "support/backends.h"

#include <cmath>
#include <cstdlib>
#include <limits>

#include "runtime/backend.h"
#include "runtime/check.h"

namespace fusewright::test {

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
  if (auto mismatch =
          runtime::find_mismatch(function, arguments, outputs, std::numeric_limits<int64_t>::max())) {
    ADD_FAILURE() << *mismatch << "\n" << function.plan(arguments);
  }
  return outputs;
}

std::string backend_name(const testing::TestParamInfo<Backend>& info) {
  return fmt::format("{}_{}", info.param.device.is_cuda() ? "cuda" : "cpu",
                     info.param.eager ? "eager" : "fused");
}

}  // namespace fusewright::test
