#include "support/ops.h"

#include <cmath>

namespace fusewright::test {
namespace {

template <class Agree>
testing::AssertionResult compare(const Tensor& tensor, const Reals& expected, const Agree& agree) {
  note_checked(tensor);
  Reals actual = reals(tensor);
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " elements, not " << expected.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(expected[i]) ? std::isnan(actual[i]) : agree(actual[i], expected[i])) continue;
    return testing::AssertionFailure() << fmt::format("element {} is {}, not {}", i, actual[i], expected[i]);
  }
  return testing::AssertionSuccess();
}

}  // namespace

Function OpsTest::define(const Lambda& lambda) {
  return Function(detail::Definition{lambda.body, detail::Definition::kAnyArity, "", is_eager()});
}

Tensors OpsTest::run(const std::vector<Argument>& arguments, const Lambda& lambda) {
  return check(define(lambda), arguments);
}

Tensor OpsTest::list(const std::vector<Number>& values, DType dtype) {
  return tensor(values, {std::ssize(values)}, dtype, device());
}

Reals reals(const Tensor& tensor) { return tensor.to_vector<double>(); }
Integers integers(const Tensor& tensor) { return tensor.to_vector<int64_t>(); }

testing::AssertionResult Exactly(const Tensor& actual, const Reals& expected) {
  return compare(actual, expected,
                 [](double a, double b) { return a == b && std::signbit(a) == std::signbit(b); });
}

testing::AssertionResult Near(const Tensor& actual, const Reals& expected, double relative, double absolute) {
  return compare(actual, expected, [&](double a, double b) {
    return a == b || (std::isfinite(b) && std::abs(a - b) <= std::max(relative * std::abs(b), absolute));
  });
}

}  // namespace fusewright::test
