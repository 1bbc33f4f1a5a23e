// Each math function and activation over the whole range of each type, against the C library in f64.

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <numbers>
#include <numeric>

#include "support/ops.h"

namespace fusewright::test {
namespace {

struct Formula {
  const char* name;
  Value (*traced)(Value);
  double (*exact)(double);
};

const std::vector<Formula> kPrimitives = {
    {"sqrt", sqrt, std::sqrt},
    {"rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }},
    {"reciprocal", reciprocal, [](double x) { return 1 / x; }},
    {"exp", exp, std::exp},
    {"exp2", exp2, std::exp2},
    {"expm1", expm1, std::expm1},
    {"log", log, std::log},
    {"log2", log2, std::log2},
    {"log1p", log1p, std::log1p},
    {"sin", sin, std::sin},
    {"cos", cos, std::cos},
    {"tanh", tanh, std::tanh},
    {"erf", erf, std::erf},
    {"log10", log10, std::log10},
    {"tan", tan, std::tan},
    {"asin", asin, std::asin},
    {"acos", acos, std::acos},
    {"atan", atan, std::atan},
    {"sinh", sinh, std::sinh},
    {"cosh", cosh, std::cosh},
    {"asinh", asinh, std::asinh},
    {"acosh", acosh, std::acosh},
    {"atanh", atanh, std::atanh},
    {"erfc", erfc, std::erfc},
    {"atan2", [](Value x) { return atan2(x, -0.75); }, [](double x) { return std::atan2(x, -0.75); }},
    {"pow", [](Value x) { return pow(x, 1.75); }, [](double x) { return std::pow(x, 1.75); }},
};

double exact_softplus(double x) { return x > 40 ? x : std::log1p(std::exp(x)); }
double exact_sigmoid(double x) { return std::exp(-exact_softplus(-x)); }
double exact_hardsigmoid(double x) { return x <= -3 ? 0 : x >= 3 ? 1 : x / 6 + 0.5; }

const std::vector<Formula> kActivations = {
    {"relu", relu, [](double x) { return x > 0 ? x : 0; }},
    {"squared_relu", squared_relu, [](double x) { return x > 0 ? x * x : 0; }},
    {"leaky_relu", [](Value x) { return leaky_relu(x); }, [](double x) { return x > 0 ? x : x / 100; }},
    {"elu", [](Value x) { return elu(x, {.alpha = 2}); },
     [](double x) { return x > 0 ? x : 2 * std::expm1(x); }},
    {"sigmoid", sigmoid, exact_sigmoid},
    {"logsigmoid", logsigmoid, [](double x) { return -exact_softplus(-x); }},
    {"silu", silu, [](double x) { return x * exact_sigmoid(x); }},
    {"gelu", [](Value x) { return gelu(x); },
     [](double x) { return x / 2 * std::erfc(-x / std::sqrt(2.0)); }},
    {"gelu_tanh", [](Value x) { return gelu(x, {.tanh = true}); },
     [](double x) {
       return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
     }},
    {"softplus", [](Value x) { return softplus(x); }, exact_softplus},
    {"softplus_beta", [](Value x) { return softplus(x, {.beta = 2, .threshold = 5}); },
     [](double x) { return x > 2.5 ? x : exact_softplus(2 * x) / 2; }},
    {"smelu", [](Value x) { return smelu(x); },
     [](double x) { return x <= -2  ? 0
                           : x >= 2 ? x
                                    : (x + 2) * (x + 2) / 8; }},
    {"mish", mish, [](double x) { return x * std::tanh(exact_softplus(x)); }},
    {"hardsigmoid", hardsigmoid, exact_hardsigmoid},
    {"hardswish", hardswish, [](double x) { return x * exact_hardsigmoid(x); }},
};

struct FloatFormat {
  int fraction_bits;
  int least_exponent;
  double overflow;  // The least power of two that is not finite.

  double ulp(double x) const {
    return std::ldexp(1, std::max(std::ilogb(x), least_exponent) - fraction_bits);
  }
};

FloatFormat format_of(DType dtype) {
  if (dtype == f16) return {10, -14, 0x1p16};
  return {dtype == bf16 ? 7 : 23, -126, 0x1p128};
}

class Accuracy : public OpsTest {
 protected:
  // Every value of a 16-bit type. For f32: all bit patterns in strides, a close grid over the range where
  // the functions bend, and the edges.
  static Tensor whole_range(DType dtype) {
    if (is_half(dtype)) {
      Tensor x = empty({65536}, dtype);
      std::iota(static_cast<uint16_t*>(x.data()), static_cast<uint16_t*>(x.data()) + 65536, 0);
      return x.to(device());
    }
    constexpr uint64_t kStride = 32771;  // A prime, so that the low bits vary too.
    std::vector<float> values;
    for (uint64_t bits = 0; bits >> 32 == 0; bits += kStride)
      values.push_back(std::bit_cast<float>(uint32_t(bits)));
    for (double x = -12; x < 12; x += 0.000731) values.push_back(x);
    for (double x = -152; x < 130; x += 0.0173) values.push_back(x);
    for (float edge : {0.0f, FLT_TRUE_MIN, FLT_MIN, 0.5f, 1.0f, 87.33655f, 88.72284f, 103.97208f, 128.0f,
                       149.0f, FLT_MAX, INFINITY}) {
      for (float x : {std::nextafter(edge, 0.0f), edge, std::nextafter(edge, INFINITY)})
        values.insert(values.end(), {x, -x});
    }
    return tensor(values, {std::ssize(values)}, f32, device());
  }

  static Function all_of(const std::vector<Formula>& formulas) {
    return define([&formulas](Value x) {
      Values y;
      for (const Formula& formula : formulas) y.push_back(formula.traced(x));
      return y;
    });
  }

  // `allowed` is given the exact result and the type's ULP there.
  static void expect_accurate(const std::vector<Formula>& formulas, DType dtype,
                              double (*allowed)(double, double)) {
    Tensor input = whole_range(dtype);
    Tensors outputs = all_of(formulas)(input);
    Reals x = reals(input);
    FloatFormat format = format_of(dtype);
    bool primitive = &formulas == &kPrimitives;
    for (size_t f = 0; f < formulas.size(); ++f) {
      Reals y = reals(outputs[f]);
      double worst = 0;
      size_t worst_at = 0;
      for (size_t i = 0; i < x.size(); ++i) {
        if (!primitive && std::isinf(x[i])) continue;  // Several are 0 * inf there, as in PyTorch.
        double exact = std::isnan(x[i]) ? kNan : formulas[f].exact(x[i]);
        double share = share_of_allowance(y[i], exact, format, allowed);
        if (primitive && dtype == f32 && exact == 0 && x[i] == 0 && std::signbit(y[i]) != std::signbit(exact))
          share = kInf;
        if (share > worst) worst = share, worst_at = i;
      }
      EXPECT_LE(worst, 1) << fmt::format("{} {}({}) is {}, not {}", dtype, formulas[f].name, x[worst_at],
                                         y[worst_at], formulas[f].exact(x[worst_at]));
      RecordProperty(fmt::format("{}_{}_share_of_allowed_error", dtype, formulas[f].name),
                     fmt::format("{:.2f}", worst));
    }
  }

 private:
  static double share_of_allowance(double actual, double exact, FloatFormat format,
                                   double (*allowed)(double, double)) {
    if (std::isnan(actual) || std::isnan(exact)) return std::isnan(actual) == std::isnan(exact) ? 0 : kInf;
    if (std::isinf(exact)) return actual == exact ? 0 : kInf;
    // An infinity counts as the value after the greatest.
    actual = std::clamp(actual, -format.overflow, format.overflow);
    exact = std::clamp(exact, -format.overflow, format.overflow);
    return std::abs(actual - exact) / allowed(exact, format.ulp(exact));
  }
};
ON_EVERY_DEVICE(Accuracy);

// Half a ULP for the final rounding, and then what a cheap form may add.
double allowed_in_16_bits(double, double ulp) { return ulp / 2 + std::max(ulp / 8, 1e-6); }

TEST_P(Accuracy, F32FunctionsAreWithinFourUlp) {
  expect_accurate(kPrimitives, f32, [](double, double ulp) { return 4 * ulp; });
}

TEST_P(Accuracy, PowersOfTenHaveWholeLogarithms) {
  if (device().is_cuda()) GTEST_SKIP() << "CUDA's library does not promise it";
  Reals powers, exponents;
  for (double power = 1; power <= 1e10; power *= 10)
    exponents.push_back(powers.size()), powers.push_back(power);
  for (DType dtype : {f32, f64}) {
    Tensors y = run({tensor(powers, {11}, dtype)}, [](Value x) { return Values{log10(x)}; });
    EXPECT_TRUE(Exactly(y[0], exponents));
  }
}

TEST_P(Accuracy, F32ActivationsNeitherOverflowNorCancel) {
  expect_accurate(kActivations, f32,
                  [](double exact, double) { return std::max(1e-5 * std::abs(exact), 1e-6); });
}

TEST_P(Accuracy, HalfFunctionsAreWithinAFractionOfAUlpAtEveryValue) {
  for (DType dtype : {f16, bf16}) expect_accurate(kPrimitives, dtype, allowed_in_16_bits);
}

TEST_P(Accuracy, HalfActivationsAreWithinAFractionOfAUlpAtEveryValue) {
  for (DType dtype : {f16, bf16}) expect_accurate(kActivations, dtype, allowed_in_16_bits);
}

TEST_P(Accuracy, F64ActivationsKeepF64Digits) {
  Tensor x = list({-30, -4, -0.3, 0, 0.7, 2, 9}, f64);
  Tensors y = check(all_of(kActivations), {x});
  for (size_t f = 0; f < y.size(); ++f) {
    Reals expected = reals(x);
    for (double& value : expected) value = kActivations[f].exact(value);
    EXPECT_TRUE(Near(y[f], expected, 1e-13, 1e-14)) << kActivations[f].name;
  }
}

// Benchmarks and the fuzzer trust these bounds on any input.
TEST_P(Accuracy, TheReferenceAllowsWhatKernelsGiveOverTheWholeRange) {
  for (DType dtype : {f16, bf16, f32}) {
    Tensor x = whole_range(dtype);
    x = x.slice(0, 0, x.numel(), 7);
    Tensor dense = empty(x.shape(), dtype, device());
    dense.copy_from(x);
    check(all_of(kPrimitives), {dense});
    check(all_of(kActivations), {dense});
  }
}

}  // namespace
}  // namespace fusewright::test
