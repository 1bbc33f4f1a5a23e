#include <bit>
#include <clocale>
#include <cmath>
#include <locale>

#include "support/ops.h"

namespace fusewright::test {
namespace {

// Whole tables of operations are run fused only, where each is one kernel.
class PointwiseTables : public OpsTest {
 protected:
  // Values at which operations tend to go wrong, and then ordinary ones.
  static std::vector<Number> awkward(DType dtype) {
    if (dtype == boolean) return {false, true};
    if (is_floating(dtype)) {
      return {0.0,   -0.0, 1,     -1,   2,   -3,    0.5,   -0.5, 1.5,   2.5,
              -7.25, 0.1,  1e-40, 6e-8, 300, 65504, -3e38, kInf, -kInf, kNan};
    }
    // The infinities saturate to the type's limits.
    return {0, 1, -1, 2, -2, 3, 7, -7, 8, 31, 32, 63, 64, 100, -kInf, kInf};
  }

  // Every pair of those.
  static std::vector<Argument> pairs(DType first, DType second) {
    std::vector<Number> a, b;
    for (Number x : awkward(first)) {
      for (Number y : awkward(second)) a.push_back(x), b.push_back(y);
    }
    return {list(a, first), list(b, second)};
  }
};
ON_EVERY_DEVICE(PointwiseTables);

class Pointwise : public OpsTest {};
ON_EVERY_BACKEND(Pointwise);

TEST_P(PointwiseTables, BinaryOperationsMatchTheReferenceInEveryType) {
  for (DType dtype : kAllTypes) {
    SCOPED_TRACE(dtype);
    run(pairs(dtype, dtype), [&](Value a, Value b) {
      Values y = {a + b,
                  a * b,
                  a / b,
                  minimum(a, b),
                  maximum(a, b),
                  a == b,
                  a != b,
                  a<b, a <= b, a> b,
                  a >= b,
                  a && b,
                  a || b,
                  logical_xor(a, b),
                  where(a < b, a, b),
                  clamp(a, b, true)};
      if (dtype != boolean) y.insert(y.end(), {a - b, floor_divide(a, b), a % b, pow(a, b), fmod(a, b)});
      if (is_floating(dtype)) y.insert(y.end(), {atan2(a, b), copysign(a, b), logaddexp(a, b)});
      if (!is_floating(dtype)) y.insert(y.end(), {a & b, a | b, a ^ b});
      if (is_integer(dtype)) y.insert(y.end(), {a << b, a >> b});
      return y;
    });
  }
}

TEST_P(PointwiseTables, UnaryOperationsMatchTheReferenceInEveryType) {
  for (DType dtype : kAllTypes) {
    SCOPED_TRACE(dtype);
    run({list(awkward(dtype), dtype)}, [&](Value x) {
      Values y = {square(x), reciprocal(x), sign(x), isnan(x), isinf(x),       !x, floor(x), ceil(x),
                  round(x),  trunc(x),      sqrt(x), relu(x),  squared_relu(x)};
      if (dtype != boolean) y.insert(y.end(), {-x, abs(x)});
      if (!is_floating(dtype)) y.push_back(~x);
      if (is_floating(dtype) || dtype == i32) {
        y.insert(y.end(), {rsqrt(x), exp(x), exp2(x), expm1(x), log(x), log2(x), log1p(x), sin(x), cos(x),
                           tanh(x), erf(x)});
      }
      return y;
    });
  }
}

TEST_P(PointwiseTables, EveryTypeCastsToEveryOther) {
  for (DType from : kAllTypes) {
    SCOPED_TRACE(from);
    run({list(awkward(from), from)}, [](Value x) {
      Values y;
      for (DType to : kAllTypes) y.push_back(cast(x, to));
      return y;
    });
  }
}

TEST_P(PointwiseTables, MixedTypesMatchTheReference) {
  for (auto [first, second] : {std::pair{u8, i8}, {i64, bf16}, {f16, bf16}, {boolean, f64}}) {
    run(pairs(first, second),
        [](Value a, Value b) { return Values{a + b, a / b, a < b, where(a > b, a, b)}; });
  }
}

TEST_P(PointwiseTables, ConstantExponentsAgreeWithTheGeneralPower) {
  const Reals exponents = {0, 1, 2, 3, 0.5, -0.5, -1, -2, 2.5};
  Tensors y = run({list({0.25, 3})}, [&](Value x) {
    Values powers;
    for (double exponent : exponents) powers.push_back(pow(x, exponent));
    return powers;
  });
  for (size_t i = 0; i < y.size(); ++i) {
    EXPECT_TRUE(Near(y[i], {std::pow(0.25, exponents[i]), std::pow(3, exponents[i])}, 1e-6, 0))
        << exponents[i];
  }
}

TEST_P(PointwiseTables, OperatorsHaveTheirUsualMeanings) {
  Tensors y = run({list({-6, 5, 2}, i32), list({2, 2, 2}, i32)}, [](Value a, Value b) {
    Value c = a;
    c += b;
    c *= b;
    return Values{a > b,          a >= b, a < b, a <= b, a << b, a >> b, a ^ b, sign(a), clamp(a, {.max = 3}),
                  clamp(a, 4, 1), c};
  });
  const std::vector<Integers> expected = {{0, 1, 0},    {0, 1, 1},  {1, 0, 0},  {1, 0, 1},
                                          {-24, 20, 8}, {-2, 1, 0}, {-8, 7, 0}, {-1, 1, 1},
                                          {-6, 3, 2},   {1, 1, 1},  {-8, 14, 8}};
  for (size_t i = 0; i < y.size(); ++i) EXPECT_EQ(integers(y[i]), expected[i]) << "output " << i;
}

TEST_P(PointwiseTables, ANumberOutsideAnIntegerTypeIsNotWrappedIntoIt) {
  Tensors y = run({list({0, 44, 255}, u8), Number(300)}, [](Value x, Value n) {
    return Values{x == 300, x<n, x> - 1, clamp(x, -1, n), floor_divide(x, 300), x + n};
  });
  const std::vector<Integers> expected = {{0, 0, 0},    {1, 1, 1}, {1, 1, 1},
                                          {0, 44, 255}, {0, 0, 0}, {44, 88, 43}};
  for (size_t i = 0; i < y.size(); ++i) EXPECT_EQ(integers(y[i]), expected[i]) << "output " << i;
}

TEST_P(Pointwise, ConstantsAreExactInAnyLocale) {
  const int64_t odd = (int64_t{1} << 53) + 1;
  auto expect_exact = [&] {
    Tensors y = run({list({1}), list({1}, i64)}, [&](Value x, Value n) {
      return Values{x * (1 / 3.0), x * kInf, x * -kInf, x * kNan, x * -0.0, n * odd, n * INT64_MIN};
    });
    EXPECT_EQ(std::bit_cast<uint32_t>(y[0].to_vector<float>()[0]), 0x3eaaaaab);
    EXPECT_TRUE(Exactly(y[1], {kInf}) && Exactly(y[2], {-kInf}) && Exactly(y[3], {kNan}) &&
                Exactly(y[4], {-0.0}));
    EXPECT_EQ(integers(y[5]), Integers{odd});
    EXPECT_EQ(integers(y[6]), Integers{INT64_MIN});
  };
  struct DecimalComma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
  };
  // The C library's locale can change only where a German one is installed; C++'s always does.
  std::locale before = std::locale::global(std::locale(std::locale::classic(), new DecimalComma));
  std::setlocale(LC_NUMERIC, "de_DE.UTF-8");
  expect_exact();
  std::locale::global(before);
  expect_exact();
}

TEST_P(Pointwise, NanPassesThroughMaximumClampAndRelu) {
  Tensors y = run({list({kNan, 1, -2}, f16), list({0, kNan, 0}, f16)},
                  [](Value a, Value b) { return Values{maximum(a, b), clamp(a, {.min = 0.5}), relu(a)}; });
  EXPECT_TRUE(Exactly(y[0], {kNan, kNan, 0}));
  EXPECT_TRUE(Exactly(y[1], {kNan, 1, 0.5}));
  EXPECT_TRUE(Exactly(y[2], {kNan, 1, 0}));
}

TEST_P(Pointwise, NanToNumGivesTheTypesOwnExtremes) {
  Tensors y = run({list({kNan, 300, -kInf, 2}, f16)}, [](Value x) { return Values{nan_to_num(x * 300)}; });
  EXPECT_TRUE(Exactly(y[0], {0, 65504, -65504, 600}));
}

TEST_P(Pointwise, NoRewriteChangesAValue) {
  Tensors y = run({list({kNan, kInf, -3, 2})},
                  [](Value x) { return Values{x * 0, x - x}; });  // NOLINT(misc-redundant-expression)
  EXPECT_TRUE(Exactly(y[0], {kNan, kNan, -0.0, 0.0}));
  EXPECT_TRUE(Exactly(y[1], {kNan, kNan, 0.0, 0.0}));
}

TEST_P(Pointwise, ActivationsKeepTheirDigitsAtExtremeArguments) {
  Tensors y = run({list({-20, 0, 100}), list({-200, 0, 200})},
                  [](Value x, Value far) { return Values{softplus(x), mish(x), sigmoid(far)}; });
  EXPECT_TRUE(Near(y[0], {2.0611536e-9, 0.69314718, 100}, 1e-6, 0));
  EXPECT_TRUE(Near(y[1], {-4.1223072e-8, 0, 100}, 1e-6, 0));
  EXPECT_TRUE(Exactly(y[2], {0, 0.5, 1}));
}

TEST_P(Pointwise, SubnormalsAreNotFlushed) {
  Tensors y = run({list({-100}), list({1e-40})}, [](Value a, Value b) { return Values{exp(a), log(b)}; });
  EXPECT_TRUE(Near(y[0], {3.72e-44}, 0, 0x1p-149));
  EXPECT_TRUE(Near(y[1], {-92.10341}, 1e-6, 0));
}

TEST_P(Pointwise, IntegerDivisionRoundsDownAndNeverTraps) {
  Lambda divide = [](Value a, Value b) { return Values{floor_divide(a, b), remainder(a, b)}; };
  Tensors y = run({list({-7, 7, -7, 7}, i64), list({2, -2, -2, 2}, i64)}, divide);
  EXPECT_EQ(integers(y[0]), (Integers{-4, -4, 3, 3}));
  EXPECT_EQ(integers(y[1]), (Integers{1, -1, -1, 1}));

  std::vector<Number> same(6, 1111);
  EXPECT_EQ(integers(run({list(same, i32), list(same, i32)}, divide)[1]), Integers(6, 0));

  y = run({list({5, INT32_MIN}, i32), list({0, -1}, i32)}, divide);
  EXPECT_EQ(integers(y[0]), (Integers{0, INT32_MIN}));
  EXPECT_EQ(integers(y[1]), (Integers{0, 0}));
}

TEST_P(Pointwise, CastsRoundAndSaturate) {
  Tensors y = run({list({0.1, 2049, kNan, -1e20})},
                  [](Value x) { return Values{cast(cast(x, f16), f32), cast(x, i8)}; });
  EXPECT_TRUE(Exactly(y[0], {0.0999755859375, 2048, kNan, -kInf}));
  EXPECT_EQ(integers(y[1]), (Integers{0, 127, 0, -128}));
}

TEST_P(Pointwise, ACastToTheSameHalfTypeRounds) {
  Tensors y = run({list({256}, bf16)}, [](Value x) { return Values{cast(x + 1, bf16) - x}; });
  EXPECT_TRUE(Exactly(y[0], {0}));
}

TEST_P(PointwiseTables, RoundingLikeEagerRoundsEveryOperationInOneKernel) {
  auto formula = [](Value x) { return std::tuple{cast(x / 3, f32), x + 1 - x}; };
  auto rounded = jit(formula, {.round_like_eager = true});
  Tensor x = list({448}, bf16);
  Tensors y = check(rounded, {x});
  EXPECT_TRUE(Exactly(y[0], {149}));
  EXPECT_TRUE(Exactly(y[1], {0}));
  EXPECT_EQ(rounded.plan(x).kernels().size(), 1);
  // Inlined, it keeps its own roundings and adds none around it.
  y = run({x}, [&](Value v) { return Values{std::get<1>(rounded(v)), (v - 1) - v}; });
  EXPECT_TRUE(Exactly(y[0], {0}));
  EXPECT_TRUE(Exactly(y[1], {-1}));
}

TEST_P(Pointwise, OtherUsersSeeAReturnedValueRounded) {
  Tensors y = run({list({300}, f16)}, [](Value x) { return Values{x * x, isinf(x * x)}; });
  EXPECT_TRUE(Exactly(y[0], {kInf}));
  EXPECT_EQ(integers(y[1]), Integers{1});
}

TEST_P(Pointwise, ReturningAValueDoesNotRoundItsTwinInsideAComposite) {
  Tensors y = run({list({-12}, f16)}, [](Value x) { return Values{exp(-x), silu(x)}; });
  EXPECT_TRUE(Exactly(y[0], {kInf}));
  EXPECT_TRUE(Near(y[1], {-12 / (1 + std::exp(12.0))}, 1e-3, 0));
}

TEST_P(Pointwise, ANumberIsRoundedBeforeItIsComparedWithAHalf) {
  Tensors y =
      run({list({0.1, 0.2}, bf16), Number(0.1)}, [](Value x, Value n) { return Values{x == 0.1, x == n}; });
  EXPECT_EQ(integers(y[0]), (Integers{1, 0}));
  EXPECT_EQ(integers(y[1]), (Integers{1, 0}));
}

TEST_P(Pointwise, WhateverMeetsAHalfInAComparisonOrAChoiceIsRoundedFirst) {
  Tensor x = list({0.1, 0.3, 256}, bf16), single = tensor({0.3}, {}, f64, device());
  Tensors y = run({x, single, list({0, 0, 257}, i32)}, [](Value v, Value t, Value n) {
    return Values{v == t,
                  v == n,
                  clamp(v, {.max = t}) == t,
                  minimum(v, 0.3) == 0.3,
                  where(v > 1, 0.3, v) == 0.3,
                  slice(cat({n, v}), 0, 0, 3) == v,
                  v % 0.1 == 0,
                  grad(sum(clamp(v, {.max = t})), v)};
  });
  const std::vector<Integers> expected = {{0, 1, 0}, {0, 0, 1}, {0, 1, 1}, {0, 1, 1},
                                          {0, 1, 1}, {0, 0, 1}, {1, 0, 0}, {1, 1, 0}};
  for (size_t i = 0; i < y.size(); ++i) EXPECT_EQ(integers(y[i]), expected[i]) << "output " << i;
}

TEST_P(Pointwise, TheThresholdOfSoftplusIsNotRounded) {
  Tensors y = run({list({1.1}, bf16)}, [](Value x) { return Values{softplus(x, {.threshold = 1.1})}; });
  EXPECT_TRUE(Exactly(y[0], {1.1015625}));
}

TEST_P(Pointwise, NumbersKeepTheirDigitsInF64Results) {
  Tensors y = run({list({-1, 1}, f64), Number(0.1)}, [](Value x, Value n) {
    return Values{where(x > 0, n, 0.7 * x), arange(0.1, 0.25, 0.1, f64),   clamp(x, n, 0.7),
                  leaky_relu(x, {n}),       pad(x, {1, -1}, {.value = n}), full({2}, n, f64)};
  });
  const std::vector<Reals> expected = {{-0.7, 0.1}, {0.1, 0.2}, {0.1, 0.7}, {-0.1, 1}, {0.1, -1}, {0.1, 0.1}};
  for (size_t i = 0; i < y.size(); ++i) EXPECT_TRUE(Exactly(y[i], expected[i])) << "output " << i;
}

TEST_P(Pointwise, AnIntegerArangeTruncatesItsBoundsAsPyTorchDoes) {
  Tensors y = run({list({0})}, [](Value) {
    return Values{arange(-1.5, 2.5, 1, i64), arange(-1.5, 2.5, 1, i32), arange(0.5, 5, 1.5, i64)};
  });
  EXPECT_EQ(integers(y[0]), (Integers{-1, 0, 1}));
  EXPECT_EQ(integers(y[1]), (Integers{-1, 0, 1, 2}));
  EXPECT_EQ(integers(y[2]), (Integers{0, 1, 2, 3, 4}));
  EXPECT_THAT([] { run({list({0})}, [](Value) { return Values{arange(0, 3, 0.5, i64)}; }); },
              FailsWith("arange: cannot go from 0 to 3 in steps of 0"));
}

TEST_P(Pointwise, FullAndArangeMakeTensorsFromNumbers) {
  Tensors y = run({list({0, 0, 0}), Number(2.5)}, [](Value x, Value n) {
    return Values{x + full({3}, n), arange(size(x, 0)), arange(10, 1, -3, i8), arange(0, 0.6, 0.25),
                  n / size(x, 0)};
  });
  EXPECT_TRUE(Exactly(y[0], {2.5, 2.5, 2.5}));
  EXPECT_EQ(integers(y[1]), (Integers{0, 1, 2}));
  EXPECT_EQ(integers(y[2]), (Integers{10, 7, 4}));
  EXPECT_TRUE(Exactly(y[3], {0, 0.25, 0.5}));
  EXPECT_TRUE(Exactly(y[4], {static_cast<float>(2.5 / 3)}));
}

}  // namespace
}  // namespace fusewright::test
