// Each of the CPU's schedules at awkward sizes, and at every vector width.

#include <algorithm>

#include "support/ops.h"
#include "widths.h"

namespace fusewright::test {
namespace {

using testing::HasSubstr;

class CpuSchedules : public OpsTest {
 protected:
  /// Checks the lambda at each width, and that its first kernel's schedule mentions `schedule`.
  static void expect(const std::string& schedule, const std::vector<Argument>& arguments,
                     const Lambda& lambda) {
    at_each_width([&] {
      Function function = define(lambda);
      check(function, arguments);
      EXPECT_THAT(function.plan(arguments).kernels().front().schedule(), HasSubstr(schedule))
          << function.plan(arguments);
    });
  }

  static Tensor transposed(int64_t rows, int64_t columns, DType dtype = f32) {
    return sample({columns, rows}, dtype).transpose(0, 1);
  }

  /// For `packed_scan`: the noise of its gates, its inputs, its initial state and the noise of its resets.
  static std::vector<Argument> scan_operands(const Shape& shape, int axis) {
    Shape channels = shape;
    channels.erase(channels.begin() + axis);
    return {sample(shape, bf16), sample(shape), sample(channels), sample(shape)};
  }
};

Values add(Value a, Value b) { return {a + b}; }

Values statistics(Value x, const Axes& axes) {
  return {sum(x, axes), amax(x, axes), argmin(x, axes), var(x, axes), any(x > 2, axes)};
}

Values with_column_sums(Value x, Value y) {
  Axes leading = x.shape().size() == 3 ? Axes{0, 1} : Axes{0};
  Value n = layer_norm(x);
  return {y - n * mean(y * n, -1, {.keepdim = true}), sum(y * n, leading), sum(y, leading)};
}

Lambda packed_scan(int axis, bool reverse, ScanSchedule schedule) {
  return [=](const Values& v) {
    auto [h, last] = linear_scan(1 - v[0] * v[0] / 64, v[1], axis, {v[2], v[3] > 2.5, reverse, schedule});
    return Values{h, last};
  };
}

TEST_P(CpuSchedules, RunsOfAnyLengthEndInAMaskedTail) {
  for (DType dtype : {i8, bf16, f32, f64})
    for (int64_t length : {2, 15, 16, 17, 16385})
      expect("map", {sample({length}, dtype), sample({length}, dtype)}, add);
}

TEST_P(CpuSchedules, SmallTermsThatAllRoundTheSameWayAreNotLost) {
  for (DType dtype : {f32, f64}) {
    for (int64_t length : {800, 1791, 4000}) {
      // Each is just under half the spacing at 1.
      Reals terms(length, dtype == f32 ? 0x0.Fp-24 : 0x0.Fp-53);
      terms[0] = 1;
      run({tensor(terms, {length}, dtype)}, [](Value x) { return Values{sum(x)}; });
    }
  }
}

TEST_P(CpuSchedules, PolynomialsKeepFourVectorsInFlight) {
  expect("map, 4x", {sample({191})}, [](Value x) { return Values{x * tanh(log1p(exp(x)))}; });
  expect("rows, 4x", {sample({9, 191})}, [](Value x) { return Values{softmax(x, 1), argmax(x, 1)}; });
  expect("columns, 4x", {sample({33, 191}, bf16)}, [](Value x) { return Values{softmax(x, 0)}; });
  expect("map, 4x", {sample({3, 131})}, [](Value x) { return Values{exp(pad(flip(x, 1), {67, 130}))}; });
}

TEST_P(CpuSchedules, ALongChainKeepsFourVectorsInFlight) {
  expect("map, 4x", {sample({191})}, [](Value x) {
    for (int i = 0; i < 12; ++i) x = tanh(x) * 1.01;
    return Values{x};
  });
}

TEST_P(CpuSchedules, TheTailOfANarrowRowOverlapsTheVectorBeforeIt) {
  auto centred = [](Value x) { return Values{x - mean(x, 1, {.keepdim = true}), argmax(x, 1)}; };
  EXPECT_THAT(define(centred).plan_for("avx2", Spec{{9, 49}, bf16}).kernels()[0].schedule(),
              HasSubstr("overlapping tails"));
  for (int64_t length : {49, 197}) expect("reduce rows", {sample({9, length}, bf16)}, centred);
}

TEST_P(CpuSchedules, ShortRowsGoThroughEachPassTogether) {
  expect("in batches", {sample({3, 37, 48}, bf16).slice(1, 0, 35)},
         [](Value x) { return Values{softmax(layer_norm(x), -1), amax(abs(x), -1)}; });
}

TEST_P(CpuSchedules, ARowOfSeveralRunsHoldsItsCostlyValues) {
  auto lambda = [](Value x) { return Values{softmax(tanh(x), {0, 2})}; };
  expect("reduce rows", {sample({3, 2, 141})}, lambda);
  // Once in the whole vectors and once in the tail, beside the definition of each.
  const std::string source = define(lambda).plan_for("avx2", Spec{{8, 4, 5000}}).kernels()[0].source();
  int count = 0;
  for (size_t at = 0; (at = source.find("@tanh", at)) != std::string::npos; ++at) ++count;
  EXPECT_EQ(count, 4);
}

TEST_P(CpuSchedules, ANanWithEveryBitSetIsStillOneInBf16) {
  auto nans = [](const Shape& shape) {
    return define([](Value x) { return Values{bitcast(x * 0 - 1, f32)}; })(sample(shape, i32))[0];
  };
  Function scaled = define([](Value x, Value y) { return Values{cast(x * y, bf16)}; });
  for (const Shape& shape : {Shape{3, 1}, Shape{3, 40}})
    for (double y : reals(scaled(sample({3, 40}, bf16), nans(shape))[0])) ASSERT_TRUE(std::isnan(y));
}

TEST_P(CpuSchedules, OperandsThatStreamArePrefetchedOnceALine) {
  auto prefetches = [](const Lambda& lambda, const auto&... specs) {
    std::string source = define(lambda).plan_for("avx512", specs...).kernels()[0].source();
    int count = 0;
    for (size_t at = 0; (at = source.find("@llvm.prefetch", at)) != std::string::npos; ++at) ++count;
    return count;
  };
  Spec matrix{{100, 200}}, row{{200}};
  EXPECT_EQ(prefetches(add, matrix, matrix), 3);
  EXPECT_EQ(prefetches(add, matrix, row), 2);
  // Four vectors each of the input and of the output, in whichever of the three passes.
  EXPECT_EQ(prefetches([](Value x) { return Values{layer_norm(x)}; }, matrix), 8);
  EXPECT_EQ(prefetches([](Value x) { return Values{softmax(x, 1)}; }, matrix), 8);
  // A piece is fetched only where its index stays about within it.
  auto joined = [](int axis) { return [=](Value a, Value b) { return Values{cat({a, b}, axis) * 2}; }; };
  EXPECT_EQ(prefetches(joined(1), matrix, Spec{{100, 150}}), 3);
  EXPECT_EQ(prefetches(joined(0), matrix, matrix), 1);
}

TEST_P(CpuSchedules, LongStripsAreSplitUntilManyThreadsHaveWork) {
  auto schedule = [](int64_t columns) {
    Function function = define([](Value x) { return Values{softmax(x, 0)}; });
    return function.plan_for("avx512", Spec{{4096, columns}}).kernels()[0].schedule();
  };
  EXPECT_THAT(schedule(8 * 1024), HasSubstr("split"));
  EXPECT_THAT(schedule(64 * 1024), Not(HasSubstr("split")));
}

TEST_P(CpuSchedules, AStoreThatNeedsNoReductionSharesItsPass) {
  for (int axis : {0, 1}) {
    auto both = [axis](Value x) { return Values{x * 2 + 1, sum(x * 2 + 1, axis), argmax(x, axis)}; };
    for (const Shape& shape : {Shape{37, 45}, Shape{3001, 70}, Shape{33, 7001}}) {
      Tensor x = sample(shape);
      expect("reduce", {x}, both);
      Function function = define(both);
      Plan plan = function.plan(x);
      EXPECT_LE(plan.kernels().size(), 2) << plan;

      Tensors expected = function(x);
      Tensor total = empty(expected[1].shape()), position = empty(expected[2].shape(), i64);
      function.into({x, total, position}, x);
      EXPECT_EQ(reals(x), reals(expected[0]));
      EXPECT_EQ(reals(total), reals(expected[1]));
    }
  }
}

TEST_P(CpuSchedules, StridedOperandsAreReadInPlace) {
  for (DType dtype : {f16, f32}) {
    Tensor wide = sample({3, 351}, dtype), dense = sample({3, 70}, dtype);
    for (int64_t step : {2, 3, 4, 5})
      expect(step < 5 ? "spaced" : "strided", {dense, wide.slice(1, 350 - 69 * step, 351, step)}, add);
    expect("reversed", {dense}, [](Value x) { return Values{x + flip(x, 1)}; });
  }
}

TEST_P(CpuSchedules, StridedOutputsLeaveTheirGapsAlone) {
  for (DType dtype : {u8, f32}) {
    Tensor whole = zeros({111}, dtype), x = sample({37}, dtype);
    define([](Value v) { return Values{v * 2}; }).into(whole.slice(0, 1, 111, 3), x);
    Reals expected(111), values = reals(x);
    for (size_t i = 0; i < values.size(); ++i) expected[3 * i + 1] = values[i] * 2;
    EXPECT_TRUE(Exactly(whole, expected));
  }
}

TEST_P(CpuSchedules, ShortRunsAreFoldedIntoWholeVectors) {
  for (int64_t run : {2, 3, 7, 63}) expect("periodic", {sample({6001, run}), sample({run})}, add);
  expect("periodic", {sample({1, 37, 2}, bf16), sample({5, 1, 2}, bf16)}, add);
  expect("irregular", {sample({601, 3}), sample({601, 1})}, add);
  expect("bundled", {sample({6001, 3}), sample({6001, 1})}, add);
  expect("irregular", {sample({41, 3}, bf16), transposed(41, 3, bf16)}, add);
  expect("folded", {sample({41, 3})}, [](Value x) { return Values{pad(x, {1, 1}) + arange(5)}; });
}

TEST_P(CpuSchedules, CostlyFunctionsOfNarrowPiecesFillTheirVectors) {
  auto encoded = [](Value x) {
    Values pieces;
    for (int i = 1; i <= 20; ++i) pieces.push_back(sin(x * i));
    return Values{cat(pieces, 1)};
  };
  expect("map", {sample({1501, 3})}, encoded);
  EXPECT_THAT(to_string(define(encoded).plan_for("avx512", Spec{{50000, 3}})), HasSubstr("out0 irregular"));
}

TEST_P(CpuSchedules, BundlesOfAnyOddCountComeApartAndTogetherAgain) {
  for (auto [count, dtype] : {std::pair(5, f64), {9, u8}, {14, bf16}, {19, f32}})
    expect("bundled", {sample({1003, count}, dtype)},
           [](Value x) { return Values{maximum(x, amin(x, 1, {true}))}; });
}

TEST_P(CpuSchedules, PositionsThatLieNearEachOtherOrFarApartAreLookedUp) {
  auto spread_out = [](Value x, Value step) {
    return Values{index_select(x, 1, (arange(45) * step) % size(x, 1))};
  };
  for (DType dtype : {u8, bf16, f32})
    for (int64_t length : {3, 20, 33, 150})
      for (int64_t step : {1, 2, 7}) expect("strided", {sample({3, length}, dtype), step}, spread_out);
}

TEST_P(CpuSchedules, WhatEveryRunRepeatsIsWorkedOutOnceForABlock) {
  auto scaled = [](Value x, Value w) { return Values{where(tanh(w) > 0, x * exp(w), uniform_like(w, 3))}; };
  for (int64_t length : {64, 77, 2048, 2049})
    expect("map", {sample({19, length}, bf16), sample({length})}, scaled);
}

TEST_P(CpuSchedules, GuardedLoadsStayWithinTheirPiece) {
  for (DType dtype : {bf16, f32}) {
    expect("map", {sample({5, 37}, dtype), sample({5, 1}, dtype), transposed(5, 40, dtype)},
           [](Value a, Value b, Value c) { return Values{cat({a, b, flip(a, 1), c}, 1) * 2}; });
    expect("reduce", {sample({9, 70}, dtype)}, [](Value x) { return Values{sum(pad(x, {3, 4, 1, 2}), 1)}; });
  }
}

TEST_P(CpuSchedules, TransposedOperandsAreReadThroughTiles) {
  for (DType dtype : {u8, bf16, f32, i64})
    for (Shape shape : {Shape{8, 64}, Shape{67, 259}, Shape{129, 71}})
      expect("transposed", {sample(shape, dtype), transposed(shape[0], shape[1], dtype)}, add);
  expect("transposed", {sample({9, 5, 70}), sample({70, 5, 9}).transpose(0, 2)}, add);
}

TEST_P(CpuSchedules, RowsServeSiblingAndDependentReductions) {
  for (int64_t length : {9, 127, 161, 20001}) {
    expect("reduce rows", {sample({9, length})}, [](Value x) { return statistics(x, 1); });
    expect("reduce rows", {sample({9, length}, bf16), sample({length}, bf16)},
           [](Value x, Value bias) { return Values{softmax(layer_norm(x + bias), 1), mean(x + bias, 1)}; });
  }
  expect("reduce rows", {sample({11, 9, 21})}, [](Value x) { return statistics(x, {0, 2}); });
}

TEST_P(CpuSchedules, ColumnsAndShortRowsLieAcrossTheLanes) {
  for (const Shape& shape : {Shape{2, 9}, Shape{33, 1031}, Shape{300, 17}}) {
    expect("reduce columns", {sample(shape)}, [](Value x) { return statistics(x, 0); });
    expect("reduce columns", {sample(shape, bf16)}, [](Value x) { return Values{softmax(x, 0)}; });
  }
  for (int64_t length : {2, 7})
    expect("reduce columns", {sample({301, length})},
           [](Value x) { return Values{layer_norm(x), amin(x, 1)}; });
  expect("reduce columns", {sample({3, 10, 19}, i32)}, [](Value x) { return Values{sum(x, 1), prod(x, 1)}; });
}

TEST_P(CpuSchedules, AStripOfOneVectorNeedsNoLoop) {
  expect("one vector wide, split", {sample({33001, 4})}, [](Value x) { return statistics(x, 0); });
  expect("bundled", {sample({33001, 4})}, [](Value x) { return Values{sum(x, 0), amax(x, 0)}; });
  for (int64_t columns : {5, 8, 9, 17, 32}) {
    expect("reduce columns", {sample({301, columns}, bf16)},
           [](Value x) { return Values{softmax(x + uniform_like(x, 7), 0), argmax(x, 0)}; });
    expect("lanes along axis 0", scan_operands({37, columns}, 0), packed_scan(0, true, ScanSchedule::chunk));
  }
}

TEST_P(CpuSchedules, ANarrowScanReadsItsCostlyOperandsFromMemory) {
  auto lambda = [](Value x) { return Values{linear_scan(sigmoid(tanh(x)), x, 0).h}; };
  EXPECT_EQ(define(lambda).plan_for("avx2", Spec{{500'000, 4}}).kernels().front().schedule().find("map"), 0);
  EXPECT_EQ(define(lambda).plan_for("avx2", Spec{{4000, 8192}}).kernels().size(), 1);
}

TEST_P(CpuSchedules, NarrowStripsTakeEachStepTogether) {
  const Tensor x = sample({61, 131, 16}).slice(2, 0, 11);
  expect("in batches", {x}, [](Value x) { return Values{softmax(x, 0), argmax(x, 0)}; });
  expect("in batches", {x, sample({131, 1})}, [](Value x, Value g) {
    auto [h, last] = linear_scan(g * x, x, 0, {.schedule = ScanSchedule::chunk});
    return Values{h, last};
  });
}

TEST_P(CpuSchedules, AReverseScanDrawsWhatAMapDoes) {
  for (int axis : {0, 1}) {
    expect("scan", {sample({167, 5}).transpose(0, axis)},
           [](Value x) { return Values{linear_scan(0.5, x + uniform_like(x, 3), 0, {.reverse = true}).h}; });
  }
  expect("scan", {sample({3, 1167})},
         [](Value x) { return Values{linear_scan(0.5, dropout(x, 0.3, 3), 1, {.reverse = true}).h}; });
}

TEST_P(CpuSchedules, FewOutputsAreSplitIntoParts) {
  expect("split", {sample({2, 140001})}, [](Value x) { return statistics(x, 1); });
  expect("split", {sample({140001}, f64)}, [](Value x) { return Values{log_softmax(x, 0), sum(x)}; });
  expect("split", {sample({7001, 19})}, [](Value x) { return Values{softmax(x, 0), argmax(x, 0)}; });
  expect("split", {sample({401, 403}).slice(1, 1, 402)}, [](Value x) { return Values{sum(x)}; });
}

TEST_P(CpuSchedules, ReductionsReadTransposedOperandsThroughTiles) {
  auto operands = [](int64_t rows, int64_t columns) {
    return std::vector<Argument>{sample({rows, columns}), transposed(rows, columns)};
  };
  expect("transposed", operands(67, 133), [](Value a, Value b) { return Values{softmax(a + b, 1)}; });
  expect("transposed", operands(133, 67), [](Value a, Value b) { return Values{softmax(a + b, 0)}; });
  auto total = [](Value a, Value b) { return Values{sum(a + b)}; };
  expect("transposed", operands(67, 261), total);
  expect("tiled with axis 0, split", operands(515, 261), total);
}

TEST_P(CpuSchedules, SideSumsShareThePassOverTheRows) {
  auto expect_side_sums = [](const Tensor& x, const Tensor& y) {
    expect("side reductions", {x, y}, with_column_sums);
    EXPECT_EQ(define(with_column_sums).plan(x, y).kernels().size(), 2);
  };
  for (const Shape& shape : {Shape{33, 37}, Shape{301, 35}, Shape{71, 1031}})
    expect_side_sums(sample(shape, bf16), sample(shape, bf16));
  expect_side_sums(sample({131, 33}, f64), sample({131, 33}, f64));
  expect_side_sums(sample({5, 61, 33}), sample({61, 5, 33}).transpose(0, 1));
  expect_side_sums(sample({131, 67}), transposed(131, 67));
}

TEST_P(CpuSchedules, SideSumsOfOneRowAndOfVeryManyAreAccurate) {
  check(define(with_column_sums), {sample({1, 37}), sample({1, 37})});

  constexpr int64_t kRows = 1 << 18;
  Tensor tenth = tensor({0.1}, {1}, f32), x = sample({1, 33}).expand({kRows, 33});
  Tensor y = define([](Value v) { return Values{v * 1}; })(tenth.expand({kRows, 33}))[0];
  Function function = define(with_column_sums);
  EXPECT_THAT(function.plan(x, y).kernels()[0].schedule(), HasSubstr("side reductions"));
  double exact = reals(tenth)[0] * kRows;
  EXPECT_THAT(reals(function(x, y)[2]), testing::Each(testing::DoubleNear(exact, 3.8e-6 * exact)));
}

TEST_P(CpuSchedules, LongSumsKeepTheirPrecision) {
  constexpr int64_t kCount = 1 << 22;
  for (DType dtype : {f32, f64}) {
    Tensor tenth = tensor({0.1}, {1}, dtype);
    Tensor total = define([](Value x) { return Values{sum(x)}; })(tenth.expand({kCount}));
    EXPECT_TRUE(Exactly(total, {reals(tenth)[0] * kCount}));
  }
}

TEST_P(CpuSchedules, ResultsDoNotDependOnTheThreadCount) {
  Function function = define(
      [](Value x) { return Values{sum(x), amax(x, 0), softmax(x, 1), sum(x * softmax(x, 1), 0), tanh(x)}; });
  Tensor x = sample({2051, 131});
  int original = threads();
  set_threads(1);
  Tensors alone = function(x);
  set_threads(5);
  Tensors shared = function(x);
  set_threads(original);
  for (size_t i = 0; i < alone.size(); ++i) EXPECT_TRUE(Exactly(shared[i], reals(alone[i])));
}

TEST_P(CpuSchedules, ScansLayTheirLanesAlongTheContiguousAxis) {
  for (bool reverse : {false, true}) {
    for (auto [axis, lanes] : {std::pair{0, "lanes along axis 0"}, std::pair{1, "lanes along axis 1"}}) {
      expect(lanes, scan_operands({131, 149}, axis), packed_scan(axis, reverse, ScanSchedule::recurrent));
      expect("chunk scan", scan_operands({131, 149}, axis), packed_scan(axis, reverse, ScanSchedule::chunk));
    }
  }
  expect("lanes along axis 0", scan_operands({37}, 0), packed_scan(0, true, ScanSchedule::automatic));
  for (const auto& [shape, lanes] : {std::pair(Shape{37, 3}, "lanes along axis 0"),
                                     {{37, 7}, "lanes along axis 1"},
                                     {{40, 6, 3}, "one vector wide"}})
    expect(lanes, scan_operands(shape, 1), packed_scan(1, false, ScanSchedule::automatic));
}

TEST_P(CpuSchedules, ScansReadTransposedOperandsThroughTiles) {
  for (int axis : {0, 1}) {
    expect("transposed", {sample({67, 133}, i64), transposed(67, 133, i64)},
           [=](Value a, Value b) { return Values{cumsum(a + b, axis)}; });
  }
}

TEST_P(CpuSchedules, AScanOfRepeatedOperandsFillsEveryChannel) {
  expect("scan", {sample({9, 1}), sample({9, 37}), sample({37})}, [](Value x, Value y, Value decay) {
    return Values{exp(cumsum(expand(x, y.shape()), 0)) + y, linear_scan(sigmoid(decay), y, 0).h};
  });
}

TEST_P(CpuSchedules, TimeIsSplitOnlyWhenItIsLongAndChannelsAreFew) {
  auto schedule_for = [](const Shape& shape) {
    Plan plan = define([](Value x) { return Values{cumsum(x, 1)}; }).plan(Spec{shape});
    return plan.kernels().front().schedule();
  };
  for (const Shape& shape : {Shape{7, 131072}, Shape{7, 2048, 64}, Shape{1, 2048, 7168}})
    EXPECT_THAT(schedule_for(shape), HasSubstr("chunk scan"));
  for (const Shape& shape : {Shape{8, 131072}, Shape{7, 131071}, Shape{8, 2048, 64}, Shape{7, 2047, 64}})
    EXPECT_THAT(schedule_for(shape), HasSubstr("recurrent scan"));
}

TEST_P(CpuSchedules, TheBitsOfAScansNansDoNotDependOnTheThreadCount) {
  Reals values(2057 * 92, 1);
  for (size_t i = 0; i < values.size(); i += 301)
    values[i] = std::array{kInf, kNan, -kInf, -kNan, kNan}[i % 5];
  const Function bits = define([](Value x) { return Values{bitcast(cumsum(x, 0), i64)}; });
  const Tensor x = tensor(values, {2057, 92}, f64);
  const int original = threads();
  set_threads(1);
  const Integers alone = integers(bits(x)[0]);
  set_threads(3);
  EXPECT_TRUE(integers(bits(x)[0]) == alone);
  set_threads(original);
}

TEST_P(CpuSchedules, ScansInPlaceDoNotDependOnTheThreadCount) {
  int original = threads();
  for (const Shape& shape : {Shape{3, 200003}, Shape{3, 3101, 67}}) {
    Function function = define(packed_scan(1, true, ScanSchedule::automatic));
    Shape channels = shape;
    channels.erase(channels.begin() + 1);
    Tensors in = {sample(shape, bf16), sample(shape), sample(channels), sample(shape)};
    set_threads(1);
    Tensors alone = function(in[0], in[1], in[2], in[3]);
    for (int count : {2, 7}) {
      set_threads(count);
      Tensors copies = {empty(in[1].shape()), empty(in[2].shape())};
      copies[0].copy_from(in[1]), copies[1].copy_from(in[2]);
      function.into(copies, in[0], copies[0], copies[1], in[3]);
      for (size_t i = 0; i < alone.size(); ++i) EXPECT_TRUE(Exactly(copies[i], reals(alone[i])));
    }
  }
  set_threads(original);
}

TEST_P(CpuSchedules, AZeroGateHoldsAgainstLaterGatesThatOverflow) {
  Reals gates(200, 1e30);
  gates[0] = 0;
  Tensors out = define([](Value a, Value b) {
    return Values{cumprod(a, 0), linear_scan(a, b, 0, {.initial = 1, .schedule = ScanSchedule::chunk}).h};
  })(tensor(gates, {200}, f32), zeros({200}));
  for (const Tensor& states : out) EXPECT_TRUE(Exactly(states, Reals(200, 0)));
}

TEST_P(CpuSchedules, LongRunningSumsKeepTheirPrecision) {
  constexpr int64_t kLength = 1 << 18;
  Tensor tenth = tensor({0.1}, {1}, f32);
  Function total = define([](Value x) { return Values{cumsum(x, 0)}; });
  double exact = reals(tenth)[0] * kLength;
  for (const Tensor& x : {tenth.expand({kLength}), tensor(Reals(8, 0.1), {8}, f32).expand({kLength, 8})})
    EXPECT_NEAR(reals(total(x)[0].slice(0, -1, kLength))[0], exact, 1e-6 * exact);
}

TEST_P(CpuSchedules, AValueHasTheSameBitsInEveryLane) {
  Function function =
      define([](Value x) { return Values{sin(exp(x * 9)) + erf(x) * log1p(x * x) / tanh(x)}; });
  Tensor x = sample({37});
  Reals together = reals(function(x));
  for (int64_t i = 0; i < x.numel(); ++i) EXPECT_TRUE(Exactly(function(x.slice(0, i, i + 1)), {together[i]}));
}

TEST_P(CpuSchedules, LengthsShareAFewSources) {
  Function function = define([](Value x, Value w) { return Values{softmax(x * w, 1)}; });
  std::vector<std::string> sources;
  for (int64_t length = 1; length <= 1000; ++length) {
    for (const Plan::Kernel& kernel : function.plan(Spec{{40, length}}, Spec{{length}}).kernels())
      if (!std::ranges::count(sources, kernel.source())) sources.push_back(kernel.source());
  }
  EXPECT_LE(sources.size(), 10);
}

INSTANTIATE_TEST_SUITE_P(, CpuSchedules, testing::Values(Backend{cpu, false}), backend_name);

}  // namespace
}  // namespace fusewright::test
