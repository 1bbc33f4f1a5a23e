#pragma once

// One test body for every back end. Derive a fixture from `OnBackend`, write `TEST_P`s, and instantiate
// them with `ON_EVERY_BACKEND` (fused and eager) or `ON_EVERY_DEVICE` (fused only).

#include <fusewright/fusewright.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace fusewright::test {

struct Backend {
  Device device;
  bool eager;
};

/// Skips the test, with the cause, where the device cannot run kernels.
class OnBackend : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override;
  void TearDown() override;

  static Device device() { return GetParam().device; }
  static bool is_eager() { return GetParam().eager; }

  template <class F>
  static auto compile(F lambda) {
    return is_eager() ? eager(lambda) : jit(lambda);
  }

  /// Seeded values on the device: normal for floats, and of both signs and small for integers.
  static Tensor sample(const Shape& shape, DType dtype = f32);

  /// Runs the function and expects every element to agree with the reference interpreter. If its bounds
  /// leave most of an output unchecked, the test must also hold that against values of its own.
  static std::vector<Tensor> check(const Function& function, const std::vector<Argument>& arguments);
};

/// Notes that the test has compared every element with a value of its own, as `Exactly` and `Near` do.
void note_checked(const Tensor& output);

/// "cpu_fused", "cuda_eager" and so on, by which a run chooses its back ends.
std::string backend_name(const testing::TestParamInfo<Backend>& info);

/// Matches a callable that throws an `Error` whose message holds `text`.
inline auto FailsWith(const std::string& text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

#define ON_EVERY_DEVICE(Fixture)                                                                    \
  INSTANTIATE_TEST_SUITE_P(, Fixture, testing::Values(Backend{cpu, false}, Backend{cuda(), false}), \
                           backend_name)

#define ON_EVERY_BACKEND(Fixture)                                                                           \
  INSTANTIATE_TEST_SUITE_P(, Fixture,                                                                       \
                           testing::Values(Backend{cpu, false}, Backend{cpu, true}, Backend{cuda(), false}, \
                                           Backend{cuda(), true}),                                          \
                           backend_name)

}  // namespace fusewright::test
