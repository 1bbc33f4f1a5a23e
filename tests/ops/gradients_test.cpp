#include <cmath>

#include "compiler/reference/reference.h"
#include "ops/trace.h"
#include "support/ops.h"

namespace fusewright::test {
namespace {

constexpr ReduceOptions kKeep{.keepdim = true};

// The gradient of the sum of y.
Value slope(Value y, Value x) { return grad(y, x, full(y.shape(), 1, y.dtype())); }

using Expression = Value (*)(Value a, Value b);
struct Named {
  const char* name;
  Expression formula;
};
#define OF(expression)                                                                                  \
  Named {                                                                                               \
    #expression, []([[maybe_unused]] Value a, [[maybe_unused]] Value b) -> Value { return expression; } \
  }

Value row(Value x) { return squeeze(slice(x, 0, 0, 1), 0); }
Value corner(Value x) { return row(row(x)); }
Value image(Value x) { return reshape(x, {2, 4, -1}); }
Value channels(Value x) { return slice(row(x), 0, 0, 4); }

class Gradients : public OpsTest {
 protected:
  static inline const Shape kShape{4, 6};

  // Spread over (-2, 2) times `scale`, and far from each other and from every kink, compared with the step.
  static Reals points(int variant, double scale) {
    Reals values(24);
    for (int i = 0; i < 24; ++i)
      values[i] = scale * (4 * std::fmod(0.137 + (i + 29 * variant) * 0.6180339887, 1) - 2);
    return values;
  }

  // Holds each element of each formula's two gradients against a central difference, which the reference
  // takes in f64. At `order` 2, the formula's own gradients are what is differentiated.
  static void expect_finite_differences(const std::vector<Named>& formulas, int order, double scale = 1) {
    constexpr double kStep = 1e-6;
    auto weighted = [](Value y) {
      int64_t count = 1;
      for (int64_t extent : y.shape()) count *= extent;
      return y * reshape(1 + arange(count, f64) * 0.37, y.shape());
    };
    auto function = [&](const Named& named, Value a, Value b) {
      Value y = weighted(named.formula(a, b));
      if (order == 1) return y;
      auto [da, db] = grad(y, {a, b}, y);
      return weighted(da) + db;
    };
    Function values = jit([&](Value a, Value b) {
      Values results;
      for (const Named& named : formulas) results.push_back(function(named, a, b));
      return results;
    });
    auto at = [&](int moved, int element, double step) {
      std::vector<Argument> inputs;
      for (int variant : {0, 1}) {
        Reals point = points(variant, scale);
        if (variant == moved) point[element] += step;
        inputs.emplace_back(tensor(point, kShape, f64, moved < 0 ? device() : cpu));
      }
      return inputs;
    };
    Tensors gradients = run(at(-1, 0, 0), [&](Value a, Value b) {
      Values results;
      for (const Named& named : formulas) {
        for (Value gradient : grad(sum(function(named, a, b)), {a, b})) results.push_back(gradient);
      }
      return results;
    });
    const ir::Graph graph = ops::trace(values.definition(), {{f64, kShape}, {f64, kShape}});
    auto total = [&](int output, const std::vector<Argument>& inputs) {
      std::vector<reference::Argument> arguments;
      arguments.reserve(inputs.size());
      for (const Argument& input : inputs) arguments.push_back({std::get<Tensor>(input).data(), {6, 1}});
      double sum = 0;
      for (Number term : reference::evaluate(graph, arguments, output)) sum += term.as<double>();
      return sum;
    };
    for (int i = 0; i < std::ssize(gradients); ++i) {
      Reals expected(24);
      double largest = 1;
      for (int element = 0; element < 24; ++element) {
        expected[element] =
            (total(i / 2, at(i % 2, element, kStep)) - total(i / 2, at(i % 2, element, -kStep))) /
            (2 * kStep);
        largest = std::max(largest, std::abs(expected[element]));
      }
      EXPECT_TRUE(Near(gradients[i], expected, 1e-6, 1e-6 * largest))
          << formulas[i / 2].name << " by " << "ab"[i % 2];
    }
  }
};
ON_EVERY_BACKEND(Gradients);

TEST_P(Gradients, InverseAndHyperbolicFunctionsAgreeWithFiniteDifferences) {
  expect_finite_differences(
      {OF(tan(a) + erfc(b)), OF(asin(a) + acos(b)), OF(atan(a) + log10(abs(b))), OF(sinh(a) + cosh(b)),
       OF(asinh(a) + acosh(b + 2)), OF(atanh(a) + nan_to_num(b)), OF(atan2(a, b)),
       OF(copysign(a, b) + fmod(a, b)), OF(logaddexp(a, b)), OF(lerp(a, b, a * b)),
       OF(fusewright::std(a, 1) + max(b, 1).values), OF(min(a * b, 0, kKeep).values)},
      1, 0.45);
}

TEST_P(Gradients, ArithmeticAgreesWithFiniteDifferences) {
  expect_finite_differences({OF(a + b),
                             OF(a - b),
                             OF(a * b),
                             OF(a / b),
                             OF(a % b),
                             OF(-a * abs(b)),
                             OF(pow(abs(a), b)),
                             OF(pow(a, 3) + pow(b, -2)),
                             OF(pow(a, 5) + pow(2, b)),
                             OF(square(a) * reciprocal(b)),
                             OF(minimum(a, b)),
                             OF(maximum(a, b)),
                             OF(clamp(a, b, 1)),
                             OF(clamp(a, -1, b)),
                             OF(clamp(a, {.min = b})),
                             OF(clamp(a, {.max = b})),
                             OF(where(a > 0, a, b)),
                             OF(floor(a) + ceil(a) + round(b) + trunc(b) + sign(a) + floor_divide(a, b)),
                             OF(sqrt(a + 2) * rsqrt(b + 2)),
                             OF(exp(a) * exp2(b)),
                             OF(expm1(a) * log1p(b + 1)),
                             OF(log(a + 2) * log2(b + 2)),
                             OF(sin(a) * cos(b)),
                             OF(tanh(a) * erf(b)),
                             OF(cast(cast(a, i32), f64) * b)},
                            1);
}

const std::vector<Named> kActivationFormulas{
    OF(relu(a) * squared_relu(b)),
    OF(leaky_relu(a, {.negative_slope = corner(b)})),
    OF(elu(a) + elu(a, {.alpha = corner(b)})),
    OF(sigmoid(a) * logsigmoid(b)),
    OF(silu(a) * mish(b)),
    OF(gelu(a) * gelu(b, {.tanh = true})),
    OF(softplus(a) + softplus(a, {.beta = corner(b), .threshold = 2})),
    OF(hardsigmoid(a) * hardswish(b))};

TEST_P(Gradients, ActivationsAgreeWithFiniteDifferences) {
  expect_finite_differences(kActivationFormulas, 1, 2.3);
}

TEST_P(Gradients, ViewsAgreeWithFiniteDifferences) {
  expect_finite_differences(
      {OF(a * row(b) + expand(slice(b, 1, 2, 3), {3, 4, 6})), OF(permute(image(a), {1, 2, 0}) * corner(b)),
       OF(contiguous(transpose(a, 0, 1)) + flip(reshape(b, {6, 4}), {0, 1})),
       OF(slice(a, 1, 1, 6, 2) * slice(a, 1, 0, 3) * slice(b, 1, 0, 5, 2)),
       OF(slice(a, 0, 0, 4, 3) * chunk<2>(b)[0] * chunk<2>(b)[1]),
       OF(pad(a, {2, -1, 0, 1}, {.value = corner(b)})), OF(cat({a, b, a}, 1) + full({4, 18}, corner(b)))},
      1);
}

const std::vector<Named> kReductions{OF(sum(a, 1) * mean(b, 1) + sum(a * a)),
                                     OF(prod(a, 0) + amax(b, 0)),
                                     OF(amin(a) * norm(b)),
                                     OF(var(a, 1) * norm(b, 1)),
                                     OF(softmax(a, 1) * log_softmax(b, 1)),
                                     OF(logsumexp(a* b, 0))};

TEST_P(Gradients, ReductionsAgreeWithFiniteDifferences) { expect_finite_differences(kReductions, 1); }

Value batch_statistics(Value x, Value weight) {
  auto [y, mean, var] = batch_norm(x, {.weight = weight});
  return y + unsqueeze(mean * var, 1);
}

TEST_P(Gradients, NormsAgreeWithFiniteDifferences) {
  expect_finite_differences(
      {OF(layer_norm(a, {.weight = row(b), .bias = row(b), .eps = square(corner(b))})),
       OF(rms_norm(a, {.weight = row(b)})),
       OF(group_norm(image(a), 2, {.weight = channels(b), .bias = channels(b)}) + instance_norm(image(a))),
       OF(batch_norm(image(a), channels(b), channels(b) + 2)), OF(batch_statistics(image(a), channels(b))),
       OF(std::get<0>(scale_residual_norm_scale_shift(unsqueeze(a, 0), unsqueeze(b, 0), row(b), row(a),
                                                      reshape(slice(b, 0, 0, 2), {1, 2, 1, 6}))))},
      1);
}

TEST_P(Gradients, SecondDerivativesAgreeWithFiniteDifferences) {
  std::vector<Named> formulas = kActivationFormulas;
  formulas.insert(formulas.end(), {OF(tanh(a) / b), OF(softmax(a, 1) * logsumexp(b, 1, kKeep)),
                                   OF(layer_norm(a) * rms_norm(b)), OF(prod(a, 1) * norm(b, 1) + var(a, 1))});
  expect_finite_differences(formulas, 2);
}

TEST_P(Gradients, ExtremeArgumentsNeitherOverflowNorCancel) {
  Tensors out = run({list({-200, -20, 0, 20, 100, 1e30})}, [](Value x) {
    return Values{slope(softplus(x), x),
                  slope(sigmoid(x), x),
                  slope(tanh(x), x),
                  slope(logsigmoid(x), x),
                  slope(elu(x, {.alpha = 2}), x),
                  slope(silu(x), x),
                  slope(mish(x), x),
                  slope(gelu(x), x),
                  slope(gelu(x, {.tanh = true}), x),
                  slope(slope(sigmoid(x), x), x)};
  });
  const double tail = 2.0611536e-9;
  const std::vector<Reals> expected{
      {0, tail, 0.5, 1, 1, 1},       {0, tail, 0.25, tail, 0, 0}, {0, 1.6993417e-17, 1, 1.6993417e-17, 0, 0},
      {1, 1, 0.5, tail, 0, 0},       {0, 2 * tail, 2, 1, 1, 1},   {0, -19 * tail, 0.5, 1, 1, 1},
      {0, -19 * tail, 0.6, 1, 1, 1}, {0, 0, 0.5, 1, 1, 1},        {0, 0, 0.5, 1, 1, 1},
      {0, tail, 0, -tail, 0, 0}};
  for (size_t i = 0; i < out.size(); ++i) EXPECT_TRUE(Near(out[i], expected[i], 1e-5, 1e-30)) << i;
}

TEST_P(Gradients, ASaturatedSigmoidIsExactlyFlat) {
  Tensors out = run({list({-200, 0, 200})}, [](Value x) { return Values{slope(sigmoid(x), x)}; });
  EXPECT_TRUE(Near(out[0], {0, 0.25, 0}, 0, 0));
}

TEST_P(Gradients, KinksAndTiesArePyTorchs) {
  Tensors out = run({list({-3, 0, 1, 3})}, [](Value x) {
    return Values{slope(relu(x), x),
                  slope(abs(x), x),
                  slope(clamp(x, 0, 1), x),
                  slope(maximum(x, 1), x),
                  slope(minimum(x, 1), x),
                  slope(leaky_relu(x, {.negative_slope = 0.25}), x),
                  slope(hardsigmoid(x), x) * 6,
                  slope(pow(x, full({}, 0.0)), x)};
  });
  const std::vector<Reals> expected{{0, 0, 1, 1},   {-1, 0, 1, 1},      {0, 1, 1, 0}, {0, 0, 0.5, 1},
                                    {1, 1, 0.5, 0}, {0.25, 0.25, 1, 1}, {0, 1, 1, 0}, {0, 0, 0, 0}};
  for (size_t i = 0; i < out.size(); ++i) EXPECT_TRUE(Near(out[i], expected[i])) << i;
}

TEST_P(Gradients, ReductionsAtZerosAndTiesArePyTorchs) {
  Tensors out =
      run({list({2, 0, 3}), list({0, 0, 0}), list({3, 1, 3}, bf16)}, [](Value x, Value zero, Value tied) {
        Value peak = amax(tied * 1.1);
        return Values{grad(prod(x), x),
                      grad(prod(zero), zero),
                      grad(norm(zero), zero),
                      grad(peak, tied),
                      peak,
                      grad(sum(grad(prod(x), x)), x)};
      });
  EXPECT_TRUE(Near(out[0], {0, 6, 0}));
  EXPECT_TRUE(Near(out[1], {0, 0, 0}));
  EXPECT_TRUE(Near(out[2], {0, 0, 0}));
  EXPECT_TRUE(Near(out[3], {0.55, 0, 0.55}, 1.0 / 256));
  EXPECT_TRUE(Near(out[5], {3, 5, 2}));
}

TEST_P(Gradients, ASaturatedSoftmaxHasNoGradientInAShortRowOrALongOne) {
  for (int64_t padding : {0, 70'000}) {
    Tensors out = run({list({0.1, 0.7, 0.3})}, [=](Value x) {
      Value y = softmax(pad(x, {0, padding}) * 1.7e14, 0);
      return Values{grad(y, x, arange(size(y, 0), f32))};
    });
    EXPECT_TRUE(Near(out[0], {0, 0, 0})) << padding;
  }
}

TEST_P(Gradients, HaveTheirInputsTypesAndAreZeroForAnUnusedInput) {
  Tensors out =
      run({list({1, 2}, f16), list({3, 4}, f64), list({5}, bf16)}, [](Value x, Value w, Value unused) {
        auto [dx, dw, zero] = grad(sum(cast(x * w, f32)), {x, w, unused});
        return Values{dx, dw, zero};
      });
  EXPECT_TRUE(Exactly(out[0], {3, 4}));
  EXPECT_TRUE(Exactly(out[1], {1, 2}));
  EXPECT_TRUE(Exactly(out[2], {0}));
  EXPECT_EQ((std::vector{out[0].dtype(), out[1].dtype(), out[2].dtype()}), (std::vector{f16, f64, bf16}));
}

TEST_P(Gradients, StopAtDetachAndFollowAUsersRule) {
  Tensors out = run({list({1.25, 2.5})}, [](Value x) {
    auto scaled = [x](double factor) {
      return with_gradient(floor(x), {x}, [=](Value dy, Value y) { return Values{dy * factor + y}; });
    };
    Value square = x * x;
    auto [by_square, by_x] = grad(sum(3 * square + x), {square, x});
    return Values{slope(x * detach(x), x), slope(scaled(10), x), slope(scaled(20) + floor(x), x), by_square,
                  by_x};
  });
  EXPECT_TRUE(Exactly(out[0], {1.25, 2.5}));
  EXPECT_TRUE(Exactly(out[1], {11, 12}));
  EXPECT_TRUE(Exactly(out[2], {21, 22}));
  EXPECT_TRUE(Exactly(out[3], {3, 3}));
  EXPECT_TRUE(Exactly(out[4], {8.5, 16}));
}

TEST(GradientErrors, NameTheirCause) {
  auto tracing = [](const Lambda& lambda) {
    return [=] { jit(lambda.body).plan_for("sm_90", Spec{{4, 3}}, Spec{{4}, i32}, 0.5); };
  };
  auto by_rule = [&](const GradientRule& rule) {
    return tracing([=](Value x) { return Values{slope(with_gradient(x, {x}, rule), x)}; });
  };
  EXPECT_THAT(tracing([](Value x, Value n) { return Values{grad(sum(x), n)}; }),
              FailsWith("grad: cannot differentiate with respect to i32[4], which is not of a float type"));
  EXPECT_THAT(tracing([](Value x, Value, Value p) { return Values{grad(sum(x * p), p)}; }),
              FailsWith("grad: cannot differentiate with respect to a number"));
  EXPECT_THAT(tracing([](Value x, Value n) { return Values{grad(sum(n), x)}; }),
              FailsWith("grad: needs a float type, got i64[]"));
  EXPECT_THAT(tracing([](Value x) { return Values{grad(x, x)}; }),
              FailsWith("grad: f32[4,3] is not a scalar, so it needs a cotangent"));
  EXPECT_THAT(tracing([](Value x) { return Values{grad(x, x, row(x))}; }),
              FailsWith("grad: the cotangent of f32[4,3] must have its shape, got f32[3]"));
  EXPECT_THAT(by_rule([](Value dy, Value) { return Values{dy, dy}; }),
              FailsWith("grad: a rule gave 2 gradients for 1 inputs"));
  EXPECT_THAT(by_rule([](Value dy, Value) { return Values{row(dy)}; }),
              FailsWith("grad: a rule gave f32[3] as the gradient of f32[4,3]"));
  EXPECT_THAT(by_rule({}), FailsWith("with_gradient: got an empty rule"));
}

TEST(GradientTracing, ADeepGraphDoesNotOverflowTheStack) {
  Function chain = jit([](Value x) {
    Value y = x;
    for (int i = 0; i < 20'000; ++i) y = -y;
    return slope(y, x);
  });
  EXPECT_GT(ops::trace(chain.definition(), {{f32, {2}}}).size(), 80'000);
}

}  // namespace
}  // namespace fusewright::test
