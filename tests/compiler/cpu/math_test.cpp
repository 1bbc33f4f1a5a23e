// The inline functions that ops/accuracy_test.cpp does not cover, against the C library in a wider type.

#include <bit>
#include <cfloat>
#include <cmath>

#include "support/ops.h"

namespace fusewright::test {
namespace {

class CpuMath : public OpsTest {};

/// How many ULP of T lie between the two. A wrong NaN, infinity or sign of zero is infinitely far.
template <class T>
double ulps_off(double actual, long double exact) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(actual) || std::isnan(exact)) return std::isnan(actual) == std::isnan(exact) ? 0 : kInf;
  if (std::signbit(actual) != std::signbit(exact)) return kInf;
  if (std::isinf(T(exact)) || exact == 0) return actual == T(exact) ? 0 : kInf;
  int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return std::abs(actual - exact) / std::ldexp(1.0L, exponent - Limits::digits + 1);
}

TEST_P(CpuMath, F64FunctionsAreWithinFourUlp) {
  Reals x;
  for (uint64_t k = 0; k < 20'000; ++k) x.push_back(std::bit_cast<double>(k * 0x9e3779b97f4a7c15));
  for (double v = -3; v < 3; v += 0.000731) x.push_back(v);
  for (double v = -1080; v < 1030; v += 0.173) x.push_back(v);
  for (double edge :
       {0.0, DBL_TRUE_MIN, DBL_MIN, 1.0, 709.782712893384, 745.1332191019412, 1024.0, 1075.0, kInf})
    for (double v : {std::nextafter(edge, 0), edge, std::nextafter(edge, kInf)}) x.insert(x.end(), {v, -v});

  Tensors results = define([](Value v) {
    return Values{exp(v), exp2(v), expm1(v), log(v), log2(v), log1p(v), tanh(v)};
  })(tensor(x, {std::ssize(x)}, f64));
  long double (*const exact[])(long double) = {expl, exp2l, expm1l, logl, log2l, log1pl, tanhl};
  for (size_t f = 0; f < results.size(); ++f) {
    Reals y = reals(results[f]);
    for (size_t i = 0; i < x.size(); ++i)
      ASSERT_LE(ulps_off<double>(y[i], exact[f](x[i])), 4) << "function " << f << " of " << x[i];
  }
}

TEST_P(CpuMath, F32PowIsWithinOneUlpAndKeepsTheSpecialCases) {
  Reals v = {kNan};
  for (float size : {0.0f, FLT_TRUE_MIN, 1e-20f, 0.3f, 0.5f, 0.99999994f, 1.0f, 1.0000001f, 1.5f, 2.0f, 3.0f,
                     7.0f, 80.5f, 149.0f, 8388609.0f, 7e8f, FLT_MAX, INFINITY})
    v.insert(v.end(), {size, -size});
  int64_t n = std::ssize(v);
  Reals y =
      reals(define([](Value a, Value b) { return Values{pow(a, b)}; })(tensor(v, {n, 1}), tensor(v, {n}))[0]);
  for (int64_t i = 0; i < n * n; ++i)
    EXPECT_LE(ulps_off<float>(y[i], std::pow(v[i / n], v[i % n])), 1) << v[i / n] << " ** " << v[i % n];
}

INSTANTIATE_TEST_SUITE_P(, CpuMath, testing::Values(Backend{cpu, false}), backend_name);

}  // namespace
}  // namespace fusewright::test
