// The bits that draws are made of, and the distributions built on them.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/reference/philox.h"
#include "support/ops.h"

namespace fusewright::test {
namespace {

using Words = std::array<uint32_t, 4>;

// The known answers published with Random123.
constexpr Words kAnswerForZeros = {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};

TEST(Philox, GivesThePublishedAnswers) {
  EXPECT_EQ(reference::philox({}, {}), kAnswerForZeros);
  EXPECT_EQ(reference::philox({~0U, ~0U, ~0U, ~0U}, {~0U, ~0U}),
            (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(reference::philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(Philox, CoarseDrawsTakeLowHalvesFirst) {
  for (int i = 0; i < 8; ++i) {
    uint32_t word = kAnswerForZeros[i / 2];
    EXPECT_EQ(uint32_t(reference::random_bits(i, 0, 0, false)), i % 2 ? word & 0xffff0000 : word << 16);
  }
}

class Draws : public OpsTest {
 protected:
  static constexpr int64_t kCount = 1 << 16;

  /// An f64 uniform holds all 32 bits of its draw.
  static uint32_t word_of(double uniform) { return uint32_t(int32_t(std::ldexp(uniform - 0.5, 32))); }

  static double moment(const Reals& values, int order) {
    double total = 0;
    for (double value : values) total += std::pow(value, order);
    return total / double(values.size());
  }
  /// Five standard errors of a mean of `kCount` terms.
  static double margin(double variance) { return 5 * std::sqrt(variance / kCount); }
};

Values uniform(Value x, Value seed, Value salt) { return {uniform_like(x, seed, {salt})}; }

TEST_P(Draws, KernelsGiveThePublishedAnswer) {
  Reals values = reals(run({sample({64}, f64), Number(0), Number(0)}, uniform)[0]);
  for (int i = 0; i < 4; ++i) EXPECT_EQ(word_of(values[i]), kAnswerForZeros[i]);
}

TEST_P(Draws, EveryWordOfTheSeedTheSaltAndTheCounterIsInItsPlace) {
  if (is_eager()) GTEST_SKIP() << "eager mode would store every draw before the slice";
  constexpr int64_t kSeed = 0x299f31d0a4093822, kSalt = -0x0370734413198a2e, kFirst = (int64_t{5} << 34) - 32;
  for (int64_t step : {1, 3}) {
    Reals values = reals(
        run({zeros({}, f64, device()), Number(kSeed), Number(kSalt)}, [&](Value x, Value seed, Value salt) {
          Value all = uniform_like(expand(x, {kFirst + 64 * step}), seed, {salt});
          return Values{slice(all, 0, kFirst, kFirst + 64 * step, step)};
        })[0]);
    for (int64_t i = 0; i < 64; ++i) {
      int64_t position = kFirst + i * step;
      Words counter = {uint32_t(position / 4), uint32_t(position / 4 >> 32), uint32_t(kSalt),
                       uint32_t(kSalt >> 32)};
      EXPECT_EQ(word_of(values[i]), reference::philox(counter, {0xa4093822, 0x299f31d0})[position % 4]);
    }
  }
}

TEST_P(Draws, UniformsStayBelowOneAndHaveTheirMoments) {
  for (DType dtype : kFloatTypes) {
    Tensor y = run({zeros({kCount}, dtype, device()), Number(11), Number(0)}, uniform)[0];
    Reals values = reals(y);
    EXPECT_EQ(y.dtype(), dtype);
    EXPECT_GE(std::ranges::min(values), 0);
    EXPECT_LT(std::ranges::max(values), 1);
    double half_step = dtype == bf16 ? 0x1p-9 : dtype == f16 ? 0x1p-12 : 0;
    EXPECT_NEAR(moment(values, 1), 0.5 - half_step, margin(1.0 / 12));
    EXPECT_NEAR(moment(values, 2), 1.0 / 3 - half_step, margin(4.0 / 45));
  }
}

Values normal(Value x) { return {normal_like(x, 12)}; }

TEST_P(Draws, NormalsHaveTheirMoments) {
  for (DType dtype : kFloatTypes) {
    Tensor y = run({zeros({kCount}, dtype, device())}, normal)[0];
    Reals values = reals(y);
    EXPECT_EQ(y.dtype(), dtype);
    EXPECT_NEAR(moment(values, 1), 0, margin(1));
    EXPECT_NEAR(moment(values, 2), 1, margin(2));
    EXPECT_NEAR(moment(values, 3), 0, margin(15));
    EXPECT_NEAR(moment(values, 4), 3, margin(96));
  }
}

TEST_P(Draws, ANormalIsTheQuantileOfItsDraw) {
  Reals values = reals(run({zeros({kCount}, f32, device())}, normal)[0]);
  auto below = [](double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; };
  for (int64_t i = 0; i < kCount; ++i) {
    double share = (reference::random_bits(i, 12, 0, true) + 0.5) * 0x1p-32 + 0.5;
    double slack = 1e-5 * std::abs(values[i]);
    ASSERT_LE(below(values[i] - slack), share) << i;
    ASSERT_GE(below(values[i] + slack), share) << i;
  }
}

TEST_P(Draws, OnlyTheShapeAndTheTypeOfTheModelMatter) {
  Tensor x = sample({33, 20}).transpose(0, 1);
  EXPECT_EQ(reals(run({x}, normal)[0]), reals(run({zeros({20, 33}, f32, device())}, normal)[0]));
  EXPECT_EQ(define(normal).plan(x).kernels()[0].bytes(), 20 * 33 * 4);
  EXPECT_EQ(run({sample({0, 3})}, normal)[0].shape(), (Shape{0, 3}));
  run({sample({})}, normal);
}

TEST_P(Draws, BadModelsSeedsAndSaltsAreRefused) {
  Tensor x = sample({4});
  Function f = define(uniform);
  EXPECT_THAT([&] { f(sample({4}, i32), 1, 0); }, FailsWith("uniform_like: needs a float type, got i32[4]"));
  EXPECT_THAT([&] { f(x, 1.5, 0); }, FailsWith("uniform_like: the seed must be an integer, got f64[]"));
  EXPECT_THAT([&] { f(x, 1, sample({2}, i64)); }, FailsWith("the salt must be a number or 0-d, got i64[2]"));
}

TEST_P(Draws, TwoWithTheSameSeedAndSaltAreRefused) {
  auto twice = [](int salt) {
    return [=](Value x, Value seed) {
      return Values{dropout(x, 0.5, seed) + normal_like(sum(x), seed, {salt})};
    };
  };
  EXPECT_THAT([&] { run({sample({4}), Number(1)}, twice(0)); }, FailsWith("give each its own salt"));
  run({sample({4}), Number(1)}, twice(1));
  Lambda constants = [](Value x) { return Values{dropout(x, 0.5, 3), dropout(x, 0.5, 3)}; };
  EXPECT_THAT([&] { run({sample({4})}, constants); },
              FailsWith("dropout: an earlier draw has the same seed"));
}

ON_EVERY_BACKEND(Draws);

TEST_P(Draws, AnUnsignedSeedPastI64KeepsItsBitsButIsNoOrdinaryNumber) {
  auto draws = [](auto seed) {
    return reals(run({sample({9})}, [&](Value x) { return Values{uniform_like(x, seed, {seed})}; })[0]);
  };
  EXPECT_EQ(draws(UINT64_MAX), draws(int64_t{-1}));
  EXPECT_THAT([] { run({sample({9})}, [](Value x) { return Values{x + UINT64_MAX}; }); },
              FailsWith("does not fit in i64"));
}

}  // namespace
}  // namespace fusewright::test
