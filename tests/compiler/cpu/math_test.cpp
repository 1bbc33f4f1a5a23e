// The inline functions that ops/accuracy_test.cpp does not cover, against the C library in a wider type.

#include <bit>
#include <cfloat>
#include <cmath>

#include "support/ops.h"
#include "widths.h"

namespace fusewright::test {
namespace {

class CpuMath : public OpsTest {
 public:
  static void for_results(const Lambda& lambda, const std::vector<Argument>& arguments,
                          const std::function<void(const Reals&)>& expect) {
    at_each_width([&] { expect(reals(define(lambda)(arguments)[0])); });
  }
};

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
  Reals x = {kNan};
  for (uint64_t k = 0; k < 20'000; ++k) x.push_back(std::bit_cast<double>(k * 0x9e3779b97f4a7c15));
  for (double v = -3; v < 3; v += 0.000731) x.push_back(v);
  for (double v = -1080; v < 1030; v += 0.173) x.push_back(v);
  for (int k = 1; k < 20'000; k += 37) x.push_back(k * (M_PI / 2));
  for (double edge :
       {0.0, DBL_TRUE_MIN, DBL_MIN, 1.0, 709.782712893384, 745.1332191019412, 1024.0, 1075.0, DBL_MAX, kInf})
    for (double v : {std::nextafter(edge, 0), edge, std::nextafter(edge, kInf)}) x.insert(x.end(), {v, -v});

  std::pair<Value (*)(Value), long double (*)(long double)> functions[] = {
      {exp, expl},     {exp2, exp2l},   {expm1, expm1l}, {log, logl},   {log2, log2l},   {log1p, log1pl},
      {tanh, tanhl},   {log10, log10l}, {sinh, sinhl},   {cosh, coshl}, {asinh, asinhl}, {acosh, acoshl},
      {atanh, atanhl}, {erf, erfl},     {sin, sinl},     {cos, cosl}};
  for (const auto& f : functions) {
    for_results([&](Value v) { return Values{f.first(v)}; }, {tensor(x, {std::ssize(x)}, f64)},
                [&](const Reals& y) {
                  for (size_t i = 0; i < x.size(); ++i)
                    ASSERT_LE(ulps_off<double>(y[i], f.second(x[i])), 4)
                        << "function " << &f - functions << " of " << x[i];
                });
  }
}

TEST_P(CpuMath, KnowingTheRangeOfAnOperandChangesNoBit) {
  Reals x = {kNan, kInf, -kInf, 0, -0.0};
  for (double v = -120; v < 120; v += 0.0371) x.push_back(v);
  // A product with a one that comes at run time hides the range.
  auto both = [](Value v, Value zero) {
    auto all = [&](const std::function<Value(Value)>& seen) {
      return stack({exp(seen(-abs(v))), 1 + seen(exp(v * 0.99)), log1p(seen(exp(-abs(v)))),
                    log1p(seen(exp(v))), tanh(seen(abs(v)))},
                   0);
    };
    return Values{all([](Value y) { return y; }), all([&](Value y) { return y * (zero + 1); })};
  };
  const Tensor input = tensor(x, {std::ssize(x)});
  const auto known = define([&](Value v, Value zero) { return Values{both(v, zero)[0]}; })(input, 0.0);
  const auto hidden = define([&](Value v, Value zero) { return Values{both(v, zero)[1]}; })(input, 0.0);
  EXPECT_TRUE(Exactly(known[0], reals(hidden[0])));
}

TEST_P(CpuMath, TheRoughTanhReachesOneAndGoesNoFurther) {
  Reals x = {kInf};
  for (double v = 5; v < 12; v += 1.0 / 256) x.push_back(v);
  for_results([](Value v) { return Values{(1 - tanh(v)) * 16384}; }, {tensor(x, {std::ssize(x)}, f16)},
              [&](const Reals& y) {
                EXPECT_EQ(y.front(), 0);
                EXPECT_EQ(y.back(), 0);
                EXPECT_GE(std::ranges::min(y), 0);
              });
}

Values power(Value a, Value b) { return {pow(a, b)}; }

TEST_P(CpuMath, F32PowIsWithinOneUlpAndKeepsTheSpecialCases) {
  Reals v = {kNan};
  for (float size : {0.0f, FLT_TRUE_MIN, 1e-20f, 0.3f, 0.5f, 0.99999994f, 1.0f, 1.0000001f, 1.5f, 2.0f, 3.0f,
                     7.0f, 80.5f, 149.0f, 8388609.0f, 7e8f, FLT_MAX, INFINITY})
    v.insert(v.end(), {size, -size});
  int64_t n = std::ssize(v);
  for_results(power, {tensor(v, {n, 1}), tensor(v, {n})}, [&](const Reals& y) {
    for (int64_t i = 0; i < n * n; ++i)
      EXPECT_LE(ulps_off<float>(y[i], std::pow(v[i / n], v[i % n])), 1) << v[i / n] << " ** " << v[i % n];
  });
}

TEST_P(CpuMath, F32PowIsWithinOneUlpFromUnderflowToOverflow) {
  Reals a, b;
  for (uint32_t k = 1; k < 20'000; ++k) {
    // Bases of every size, or close to 1, where the exponent is huge.
    a.push_back(k % 2 ? std::bit_cast<float>(k * 0x9e3779b9 % 0x7f800000)
                      : 1 + (k % 600 - 301.0f) * 0x1p-23f);
    b.push_back(float((k * 0.0143 - 153) / std::log2(a.back())));
  }
  Shape shape = {std::ssize(a)};
  for_results(power, {tensor(a, shape), tensor(b, shape)}, [&](const Reals& y) {
    for (size_t i = 0; i < a.size(); ++i)
      ASSERT_LE(ulps_off<float>(y[i], std::pow(a[i], b[i])), 1) << a[i] << " ** " << b[i];
  });
}

template <class T>
void expect_exact_remainders(DType dtype) {
  using Limits = std::numeric_limits<T>;
  Reals v = {kNan};
  for (T edge :
       std::initializer_list<T>{Limits::denorm_min(), Limits::min(), 0.1, 0.3, 1, 3, 7, 1e3, 12345.678,
                                1 / Limits::epsilon(), 3 / Limits::epsilon(), 1e30, Limits::max()})
    for (T size : {std::nextafter(edge, T(0)), edge, std::nextafter(edge, Limits::infinity())})
      v.insert(v.end(), {size, -size});
  int64_t n = std::ssize(v);
  CpuMath::for_results([](Value a, Value b) { return Values{a % b}; },
                       {tensor(v, {n, 1}, dtype), tensor(v, {n}, dtype)},
                       [&](const Reals& y) {
                         for (int64_t i = 0; i < n * n; ++i) {
                           T a = v[i / n], b = v[i % n], rest = std::fmod(a, b);
                           if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
                           ASSERT_EQ(ulps_off<T>(y[i], rest), 0) << a << " % " << b;
                         }
                       });
}

TEST_P(CpuMath, RemaindersAreThoseOfTheCLibrary) {
  expect_exact_remainders<float>(f32);
  expect_exact_remainders<double>(f64);
}

INSTANTIATE_TEST_SUITE_P(, CpuMath, testing::Values(Backend{cpu, false}), backend_name);

}  // namespace
}  // namespace fusewright::test
