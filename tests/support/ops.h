#pragma once

// What the tests of operations share. Their lambdas lose their types at once, which keeps the build short.

#include <functional>
#include <limits>

#include "support/backends.h"

namespace fusewright::test {

using Values = std::vector<Value>;
using Tensors = std::vector<Tensor>;
using Reals = std::vector<double>;
using Integers = std::vector<int64_t>;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr DType kFloatTypes[] = {f16, bf16, f32, f64};
inline constexpr DType kAllTypes[] = {boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64};

/// A lambda of one, two or three `Value`s, or of a vector of them, that returns `Values`.
struct Lambda {
  template <std::invocable<Value> F>
  Lambda(F f) : body([f](const Values& v) { return f(v[0]); }) {}
  template <std::invocable<Value, Value> F>
  Lambda(F f) : body([f](const Values& v) { return f(v[0], v[1]); }) {}
  template <std::invocable<Value, Value, Value> F>
  Lambda(F f) : body([f](const Values& v) { return f(v[0], v[1], v[2]); }) {}
  template <std::invocable<const Values&> F>
  Lambda(F f) : body(f) {}

  std::function<Values(const Values&)> body;
};

class OpsTest : public OnBackend {
 protected:
  static Function define(const Lambda& lambda);
  /// Runs the lambda, and holds every output against the reference.
  static Tensors run(const std::vector<Argument>& arguments, const Lambda& lambda);
  /// A 1-d tensor on the device.
  static Tensor list(const std::vector<Number>& values, DType dtype = f32);
};

Reals reals(const Tensor& tensor);
Integers integers(const Tensor& tensor);

/// Equal, NaN to NaN, and zeros in their sign.
testing::AssertionResult Exactly(const Tensor& actual, const Reals& expected);
/// Within either bound. The defaults are what composites promise.
testing::AssertionResult Near(const Tensor& actual, const Reals& expected, double relative = 1e-5,
                              double absolute = 1e-6);

}  // namespace fusewright::test
