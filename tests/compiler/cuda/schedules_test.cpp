// Each of CUDA's schedules at awkward sizes.

#include <algorithm>
#include <bit>
#include <random>

#include "runtime/backend.h"
#include "support/gpu.h"
#include "support/ops.h"
#include "support/process.h"

namespace fusewright::test {
namespace {

using testing::HasSubstr;

class CudaSchedules : public OpsTest {
 protected:
  /// Checks the lambda, and that its first kernel's schedule mentions `schedule`. Returns the plan.
  static Plan expect(const std::string& schedule, const std::vector<Argument>& arguments,
                     const Lambda& lambda) {
    Function function = define(lambda);
    Plan plan = function.plan(arguments);
    SCOPED_TRACE(to_string(plan));
    check(function, arguments);
    EXPECT_THAT(plan.kernels().front().schedule(), HasSubstr(schedule));
    return plan;
  }

  /// Checks the lambda, and that its first kernel calls the helper.
  static void expect_helper(const std::string& helper, const std::vector<Argument>& arguments,
                            const Lambda& lambda) {
    EXPECT_THAT(expect("", arguments, lambda).kernels().front().source(), HasSubstr(helper + "("));
  }

  static bool has_clusters() { return runtime::cuda_backend().target(device()).has_clusters; }

  static Tensor transposed(int64_t rows, int64_t columns, DType dtype = f32) {
    return sample({columns, rows}, dtype).transpose(0, 1);
  }
};

Values add(Value a, Value b) { return {a + b}; }
Values row_norm(Value x) { return {layer_norm(x)}; }
Values row_softmax(Value x) { return {softmax(x, -1)}; }

Values statistics(Value x, const Axes& axes) {
  return {sum(x, axes), amax(x, axes), argmin(x, axes), var(x, axes), any(x > 2, axes), logsumexp(x, axes)};
}

// What a norm's backward does: row reductions, and sums down the columns of the same values.
Values with_column_sums(Value x, Value y) {
  Value n = layer_norm(x);
  return {y - n * mean(y * n, -1, {.keepdim = true}), sum(y * n, 0), sum(y, 0)};
}

TEST_P(CudaSchedules, FlatMapsOfAnyLengthUseWholeVectors) {
  for (DType dtype : {i8, bf16, f32, f64}) {
    for (int64_t length : {2, 17, 4096, 4099}) {
      expect(fmt::format("of 1x{} elements", 16 / size_of(dtype)),
             {sample({length}, dtype), sample({length}, dtype)}, add);
    }
  }
}

TEST_P(CudaSchedules, VectorsCrossShortAndOddRuns) {
  expect("of 1x4", {sample({2, 3, 7, 9}).channels_last(), sample({3, 1, 1})}, add);
  expect("of 1x4", {sample({1, 5, 3, 2}), sample({7, 1, 1, 2})}, add);
  expect("of 1x8", {sample({5, 223}, f16), sample({5, 1}, f16)}, add);
}

TEST_P(CudaSchedules, AMapWithAValueForEachLongOddRowShiftsItsRows) {
  for (DType dtype : {bf16, f32})
    expect("shifted", {sample({7, 2501}, dtype), sample({7, 1})},
           [](Value x, Value y) { return Values{x * exp(y), x + arange(2501)}; });
}

TEST_P(CudaSchedules, AMapOverLongOddRowsWithGapsBetweenThemShiftsItsRows) {
  Function function = jit([](Value x, Value y) { return exp(x - y); });
  for (int64_t stride : {2504, 2507}) {
    Tensor x = sample({7, stride}, bf16).slice(1, 0, 2501), y = sample({7, 1}, bf16);
    Tensor whole = zeros({7, 2504}, bf16, device()), out = whole.slice(1, 0, 2501);
    EXPECT_THAT(function.plan_into(out, x, y).kernels().front().schedule(), HasSubstr("shifted"));
    function.into(out, x, y);
    EXPECT_EQ(out.to_vector<float>(), Tensor(function(x, y)).to_vector<float>());
    EXPECT_THAT(whole.slice(1, 2501, 2504).to_vector<float>(), ::testing::Each(0));
  }
}

TEST_P(CudaSchedules, MisalignedAndStridedOperandsAreReadInPlace) {
  for (DType dtype : {bf16, f32}) {
    Tensor whole = sample({6, 140}, dtype), dense = sample({6, 64}, dtype);
    for (int64_t start : {1, 2, 4}) expect("flat", {dense, whole.slice(1, start, start + 64)}, add);
    expect("flat", {dense, whole.slice(1, 0, 128, 2)}, add);
  }
}

TEST_P(CudaSchedules, NarrowOperandsAtAnyAddressAreReadAsTwoVectors) {
  for (DType dtype : {i8, bf16}) {
    const Tensor whole = sample({5, 1031}, dtype);
    expect_helper("load_skewed", {whole.slice(1, 3, 1027), whole.slice(1, 6, 1030)}, add);
    expect_helper("load_skewed", {whole}, [](Value x) { return Values{pad(x, {4, 5}), cat({x, -x}, 1)}; });
  }
  expect_helper("load_skewed", {sample({40, 49}, f16), sample({1, 40 * 49 + 1}, f16)},
                [](Value x, Value bias) {
                  return Values{softmax(x + reshape(slice(bias, 1, 1, 40 * 49 + 1), {40, 49}), 1)};
                });
}

TEST_P(CudaSchedules, AWindowAlongTheInnermostAxisKeepsWholeVectors) {
  auto taps = [](Value x) {
    const Value padded = pad(exp(x), {2, 1});
    auto tap = [&](int64_t at) { return slice(padded, -1, at, at + x.shape().back()); };
    return Values{tap(0) + 2 * tap(1) - tap(2) * tap(3), sum(tap(0) * tap(3), -1)};
  };
  expect("runs move together", {sample({67, 64}, bf16)}, taps);
  expect("runs move together", {sample({3, 48, 48}, f16)},
         [](Value x) { return Values{max_pool2d(x, 3, {.stride = 1, .padding = 1})}; });
}

TEST_P(CudaSchedules, PaddedRowsOfAnOddLengthAreReadWithoutBranches) {
  for (int64_t length : {24, 54, 300}) {
    expect_helper("pick", {sample({3, 7, length}, bf16)},
                  [](Value x) { return Values{pad(-x, {1, 2, 1, 0})}; });
  }
}

TEST_P(CudaSchedules, StoresThatWouldFillPartsOfSectorsMeetInSharedMemory) {
  expect_helper("flush", {sample({6002, 3})}, [](Value x) { return Values{softmax(x, 1)}; });
  expect_helper("flush", {sample({771, 49}, bf16)}, row_softmax);

  Function function = define(row_softmax);
  const Tensor x = sample({433, 77}, bf16), whole = zeros({433 * 77 + 16}, bf16, device());
  const Tensor out = whole.slice(0, 8, 433 * 77 + 8).reshape({433, 77});
  function.into(out, x);
  EXPECT_EQ(out.to_vector<float>(), Tensor(function(x)).to_vector<float>());
  EXPECT_THAT(whole.slice(0, 0, 8).to_vector<float>(), testing::Each(0));
  EXPECT_THAT(whole.slice(0, 433 * 77 + 8, 433 * 77 + 16).to_vector<float>(), testing::Each(0));
}

TEST_P(CudaSchedules, QuotientsByOneDivisorAreCorrectlyRounded) {
  const int64_t rows = emulator_settings() ? 512 : 1 << 15, length = 64;
  std::mt19937 random(1);
  // Half of the rows keep to the exponents that the quick path takes, and the others hold any bits.
  auto draw = [&](int64_t row) {
    const uint32_t bits = random();
    if (bits % 16 == 0) return bits & 16 ? 0.0F : -0.0F;
    return std::bit_cast<float>(row % 2 == 0 ? bits : (bits & 0x81ffffff) + ((88 + bits % 76) << 23));
  };
  std::vector<float> x, divisors;
  for (int64_t row = 0; row < rows; ++row) {
    divisors.push_back(draw(row));
    for (int64_t col = 0; col < length; ++col) x.push_back(draw(row));
  }
  const Tensor dividends = view(x.data(), {rows, length}, {length, 1}).to(device()),
               by_row = view(divisors.data(), {rows, 1}, {1, 1}).to(device());
  Reals expected;
  for (size_t i = 0; i < x.size(); ++i) expected.push_back(x[i] / divisors[i / length]);

  Function shared = jit([](Value a, Value b) { return a / b; });
  EXPECT_THAT(shared.plan(dividends, by_row).kernels()[0].source(), HasSubstr("divide_all("));
  EXPECT_TRUE(Exactly(shared(dividends, by_row), expected));

  Function masked = jit([](Value a, Value b) { return where(a == 1234.5, 0, a) / b; });
  const Tensor each =
      jit([](Value a, Value b) { return contiguous(expand(b, a.shape())); })(dividends, by_row);
  EXPECT_THAT(masked.plan(dividends, each).kernels()[0].source(), HasSubstr("divide_sparse("));
  EXPECT_TRUE(Exactly(masked(dividends, each), expected));
}

TEST_P(CudaSchedules, TheFirstOfARowOfInfinitiesIsItsExtreme) {
  for (int64_t length : {100, 9000}) {
    const Tensors found = run({zeros({3, length}, f32, device())},
                              [](Value x) { return Values{argmax(x - kInf, 1), argmin(x + kInf, 1)}; });
    for (const Tensor& positions : found) EXPECT_THAT(integers(positions), testing::Each(0));
  }
}

TEST_P(CudaSchedules, OperandsThatDisagreeMeetInTiles) {
  expect("tiles; a thread takes 1 of 4x4", {sample({132, 68}), transposed(132, 68)}, add);
  expect("of 4x8", {sample({68, 136}, bf16), transposed(68, 136, bf16)}, add);
  expect("tiles", {sample({37, 129}), transposed(37, 129)}, add);
  expect("tiles", {sample({2, 11, 10, 12}), sample({2, 11, 10, 12}).channels_last()}, add);
  expect("tiles", {sample({2, 11, 10, 12}).channels_last(), sample({2, 11, 10, 12})}, add);
}

TEST_P(CudaSchedules, PiecesThatEndInsideAVectorAreGuardedLaneByLane) {
  for (int64_t first : {8, 5}) {
    expect("flat", {sample({9, first}, bf16), sample({9, 24 - first}, bf16)},
           [](Value a, Value b) { return Values{cat({a, -b}, 1), flip(cat({b, a}, 1), {1})}; });
  }
}

TEST_P(CudaSchedules, RowsThatFitStayInRegisters) {
  for (int64_t length : {2, 8, 96, 1000, 1001, 4097, 5120, 32768}) {
    EXPECT_EQ(expect("rows, resident", {sample({5, length}, bf16)}, row_norm).kernels().size(), 1);
  }
  expect("rows, resident", {sample({37, 24})}, [](Value x) { return statistics(x, 1); });
}

TEST_P(CudaSchedules, RowsOfAnOddLengthAreShiftedIntoAlignment) {
  for (DType dtype : {bf16, f32}) {
    for (int64_t length : {33, 139, 4094, 70001}) {
      expect("shifted",
             {sample({9, length}, dtype), sample({length}, dtype),
              sample({9, length + 1}).slice(1, 1, length + 1)},
             [](Value x, Value weight, Value y) {
               return Values{layer_norm(x, {.weight = weight}) + y, argmax(x, 1),
                             sum(flip(x, {1}) * pad(slice(y, 1, 0, -3), {1, 2}), 1)};
             });
    }
  }
}

TEST_P(CudaSchedules, ShiftedRowsIgnoreWhatLiesBetweenThem) {
  for (DType dtype : {f16, f64}) {
    Tensor whole =
        run({sample({11, 139}, dtype)}, [](Value x) { return Values{pad(x, {0, 6}, {.value = kNan})}; })[0];
    expect("shifted", {whole.slice(1, 0, 139)}, [](Value x) { return statistics(x, 1); });
  }
}

TEST_P(CudaSchedules, ShiftedRowsDrawWholeVectors) {
  Plan plan =
      expect("shifted", {sample({9, 139}, f16)}, [](Value x) { return row_norm(dropout(x, 0.3, 1)); });
  EXPECT_THAT(plan.kernels().front().source(), testing::Not(HasSubstr("draw_one")));
}

TEST_P(CudaSchedules, BlocksKeepTheWeightsOfLongShiftedRows) {
  for (int64_t rows : {9, 1400}) {
    expect("shifted into alignment; blocks loop",
           {sample({rows, 1027}, bf16), sample({1027}, bf16), sample({1027}, bf16)},
           [](Value x, Value weight, Value bias) {
             return Values{layer_norm(x, {.weight = weight, .bias = bias})};
           });
  }
}

TEST_P(CudaSchedules, QuantisationRoundsTiesToEvenAndSaturates) {
  Tensors y = run({list({0.5, 1.5, -2.5, 127.5, -1e9, kInf, kNan})},
                  [](Value x) { return Values{cast(round(x), i8)}; });
  EXPECT_EQ(integers(y[0]), (Integers{0, 2, -2, 127, -128, 127, 0}));
}

TEST_P(CudaSchedules, LongRowsTakeOnePassForTheirStatistics) {
  for (const Lambda& lambda : {Lambda(row_norm), Lambda(row_softmax)}) {
    for (int64_t length : {70000, 70001}) {
      EXPECT_LE(expect("rows", {sample({2, length})}, lambda).kernels().size(), 2);
    }
  }
  Spec many{{512, 131072}, bf16, device()};
  EXPECT_THAT(define(row_softmax).plan_for("sm_80", many).kernels().back().source(),
              HasSubstr("sum_exp_below_max"));
}

TEST_P(CudaSchedules, NarrowElementsFillPartOfAVectorWhereAWholeOneDoesNotFit) {
  expect("of 1x4", {sample({5, 3, 196}, bf16)},
         [](Value x) { return Values{x - mean(x, {0, 2}, {.keepdim = true})}; });
  expect("of 4x1", {transposed(100, 300, f16)}, row_norm);
  expect("of 2x1", {transposed(70, 300, f16)}, row_softmax);
}

TEST_P(CudaSchedules, ASplitMergesOnlyThePassesThatOnePassStatisticsLeave) {
  expect("split", {transposed(72, 21, f16)},
         [](Value x) { return Values{softmax(x, -1), log_softmax(x, -1)}; });
}

TEST_P(CudaSchedules, AOnePassVarianceThatOverflowsIsInfinite) {
  for (auto [dtype, greatest] : {std::pair{f32, 3e38}, {f64, 1.7e308}}) {
    Reals values(70000, 1);
    values[0] = greatest;
    values[1] = -greatest;
    Function function = define([](Value x) { return Values{var(x)}; });
    Tensor x = tensor(values, {70000}, dtype, device());
    EXPECT_THAT(function.plan(x).kernels().front().source(), HasSubstr("Spread"));
    EXPECT_TRUE(Exactly(function(x), {kInf}));
  }
}

TEST_P(CudaSchedules, ManyLongRowsAreReadTwiceByOneBlock) {
  if (has_clusters()) GTEST_SKIP() << "a cluster holds any row that L2 would";
  EXPECT_EQ(expect("rows, in a loop", {sample({133, 16411}, f64)}, row_softmax).kernels().size(), 1);
}

TEST_P(CudaSchedules, LongRowsAndColumnsStayResidentAcrossACluster) {
  const Spec columns{{8192, 8192}, bf16, device()};
  auto down = [](Value x) { return Values{softmax(x, 0), argmax(x, 0)}; };
  EXPECT_THAT(to_string(define(down).plan_for("sm_90", columns)), HasSubstr("cluster"));
  EXPECT_THAT(to_string(define(down).plan_for("sm_80", columns)), testing::Not(HasSubstr("cluster")));
  if (!has_clusters()) GTEST_SKIP() << "this GPU has no clusters";
  for (const Lambda& lambda : {Lambda(row_norm), Lambda(row_softmax)}) {
    for (int64_t length : {70000, 70001, 131072})
      expect("rows, resident across a cluster", {sample({35, length}, bf16)}, lambda);
    expect("cluster", {sample({3, 40000}, f64)}, lambda);
    for (auto [rows, length] : {std::pair{13, 1501}, {40, 3001}, {1000, 3001}})
      expect("columns, resident across a cluster", {transposed(rows, length)}, lambda);
    expect("cluster", {transposed(72, 8000, f16)}, lambda);
  }
}

TEST_P(CudaSchedules, RowsTooLongForAClusterAreHeldByTeamsOfBlocks) {
  auto down = [](Value x) { return Values{softmax(x - mean(x, 0), 0), amax(x, 0)}; };
  const Plan plan = define(row_norm).plan_for("sm_90", Spec{{64, 1 << 20}, bf16});
  EXPECT_THAT(plan.kernels().back().schedule(), HasSubstr("held by teams"));
  EXPECT_LT(plan.bytes_over_floor(), 1.25);
  if (runtime::cuda_backend().target(device()).grid_shared_bytes == 0)
    GTEST_SKIP() << "this GPU has no cooperative launches";
  for (auto [x, lambda] :
       {std::pair{sample({3, 2900001}), Lambda(row_norm)}, {sample({122001, 72}), Lambda(down)}}) {
    const Function function = define(lambda);
    EXPECT_THAT(function.plan(x).kernels().back().schedule(), HasSubstr("held by teams"));
    const Reals first = reals(check(function, {x})[0]);
    // Neither a second stream nor a replay shares anything with another call.
    Tensors results[2];
    const OwnedStream streams[] = {new_stream(), new_stream()};
    for (int i : {0, 1}) {
      StreamGuard scope(streams[i].get());
      results[i] = function(x);
    }
    for (int i : {0, 1}) {
      StreamGuard scope(streams[i].get());
      EXPECT_EQ(reals(results[i][0]), first);
    }
    const CapturedGraph graph([&] { function.into(results[0], x); });
    graph.replay();
    graph.replay();
    EXPECT_EQ(reals(results[0][0]), first);
  }
}

// Each reads what the one before has just written, and none may start on it early.
TEST_P(CudaSchedules, ShortKernelsThatFollowEachOtherWaitForTheirInputs) {
  const Function step = define([](Value x) { return Values{flip(x, 0) + 1}; });
  const std::string source = step.plan_for("sm_90", Spec{{4096}}).kernels()[0].source();
  EXPECT_THAT(source, HasSubstr("await_previous_kernel();"));
  EXPECT_THAT(source, testing::Not(HasSubstr("__restrict__")));
  const Tensor a = zeros({4096}, f32, device()), b = zeros({4096}, f32, device());
  step.into(b, a);
  const CapturedGraph graph([&] {
    for (int i = 0; i < 20; ++i) step.into(b, a), step.into(a, b);
  });
  graph.replay();
  EXPECT_TRUE(Exactly(a, Reals(4096, 40)));
}

TEST_P(CudaSchedules, ThreadsWrapAroundRowsThatFillNoWholeLines) {
  auto standardize = [](Value x) {
    const Value spread = var(x, -2, {.keepdim = true});
    return Values{(x - mean(x, -2, {.keepdim = true})) * rsqrt(spread), spread};
  };
  auto schedule = [&](const Plan& plan) { return plan.kernels().back().schedule(); };
  EXPECT_THAT(schedule(define(standardize).plan_for("sm_90", Spec{{200704, 144}, bf16})),
              HasSubstr("wrap around"));
  if (runtime::cuda_backend().target(device()).grid_shared_bytes == 0)
    GTEST_SKIP() << "this GPU has no cooperative launches";
  for (const Tensor& x : {sample({60001, 144}, bf16), sample({9001, 1204}), sample({3, 90001, 24})})
    EXPECT_THAT(schedule(expect("", {x}, standardize)), HasSubstr("wrap around"));
}

TEST_P(CudaSchedules, AConversionToAByteTakesOverRoundingAndClamps) {
  const Tensor x =
      list({-kInf, -300, -128.5, -127.5, -7.5, -0.5, 0.5, 1.5, 2.5, 127.5, 254.5, 255.5, kInf, kNan});
  expect_helper("nearest_byte<u8>", {x}, [](Value v) {
    return Values{cast(clamp(round(v), 0, 255), u8),
                  cast(clamp(round(v), -128, 127), i8),
                  cast(clamp(round(v), -7, 7), i8),
                  cast(clamp(round(v), -1.5, 2.5), i8),
                  cast(maximum(minimum(round(v), 300), 400), u8),
                  cast(v, u8),
                  cast(v, i16),
                  cast(v, i64)};
  });
}

TEST_P(CudaSchedules, ColumnsAreReducedWithThreadsAlongTheKeptAxis) {
  auto down = [](Value x) { return statistics(x, 0); };
  expect("columns", {sample({7, 300})}, down);
  expect("columns, in a loop", {sample({1100, 72}, bf16)}, down);
  expect("columns, resident", {sample({200, 72}, bf16)}, [](Value x) { return Values{softmax(x, 0)}; });
  expect("columns, split", {sample({3000, 40}, bf16)}, down);
  expect("columns, split", {sample({20001, 13})}, down);
  expect("columns, split", {sample({has_clusters() ? 30000 : 3000, 40})},
         [](Value x) { return Values{softmax(x, 0)}; });
}

TEST_P(CudaSchedules, FewOutputsAreSplitBetweenBlocks) {
  expect("split", {sample({300, 1001})}, [](Value x) { return statistics(x, {0, 1}); });
  expect("split", {sample({3, 100000}, i32)},
         [](Value x) { return Values{sum(x, 1), prod(x | 1, 1), argmax(x, 1)}; });
}

TEST_P(CudaSchedules, ATransposedOperandOfAReductionIsReadInTiles) {
  std::vector<Argument> arguments = {sample({136, 200}), transposed(136, 200)};
  expect("tiles, resident", arguments, [](Value a, Value b) { return Values{softmax(relu(a + b), -1)}; });
  expect("tiles", arguments, [](Value a, Value b) { return Values{sum(a + b)}; });
}

TEST_P(CudaSchedules, ChannelsLastGroupsAreReducedAsColumnsFirst) {
  Plan plan = expect("columns", {sample({2, 40, 32, 33}, bf16).channels_last()},
                     [](Value x) { return Values{silu(group_norm(x, 4))}; });
  EXPECT_THAT(plan.kernels().back().schedule(), HasSubstr("x8 elements"));
}

TEST_P(CudaSchedules, AStoreThatNeedsNoReductionSharesItsPass) {
  Plan plan =
      expect("columns, split", {sample({3000, 40})}, [](Value x) { return Values{x * 2, sum(x * 2, 0)}; });
  ASSERT_EQ(plan.kernels().size(), 2);
  EXPECT_LT(plan.kernels().back().bytes() * 10, plan.kernels().front().bytes());
}

TEST_P(CudaSchedules, SideSumsShareThePassOfARowReduction) {
  for (const Shape& shape :
       {Shape{34, 2048}, Shape{700, 1032}, Shape{1100, 768}, Shape{45, 32}, Shape{33, 33}, Shape{35, 5001}}) {
    Plan plan = expect("side reductions", {sample(shape, bf16), sample(shape, bf16)}, with_column_sums);
    EXPECT_EQ(plan.kernels().size(), 2);
  }
}

// Enough rows that every block takes several, each with a last block that is not full.
TEST_P(CudaSchedules, SideSumsOfShiftedRowsKeepToTheirColumns) {
  auto one_sum = [](Value x, Value weight) {
    Value y = layer_norm(x, {.weight = weight});
    return Values{y, sum(y * x, 0)};
  };
  const char* schedule = "shifted into alignment; blocks loop over rows with side reductions";
  expect(schedule, {sample({8501, 139}, bf16), sample({139}, bf16)}, one_sum);
  expect(schedule, {sample({2201, 139}), sample({2201, 139})}, with_column_sums);
  expect(schedule, {sample({401, 1031}), sample({401, 1031})}, with_column_sums);
}

TEST_P(CudaSchedules, OnlyLargeKernelsAreTailoredToTheirRows) {
  auto source_for = [](int64_t rows, int64_t length) {
    return define(row_norm).plan_for("sm_90", Spec{{rows, length}, bf16}).kernels()[0].source();
  };
  EXPECT_EQ(source_for(64, 2000), source_for(64, 3000));
  EXPECT_NE(source_for(8192, 2000), source_for(8192, 3000));
  EXPECT_EQ(source_for(8192, 3000), source_for(5001, 3040));

  const ScopedVariable any_size("FUSEWRIGHT_TAILORED_BYTES", "0");
  for (const Shape& shape : {Shape{48, 128}, Shape{1200, 768}, Shape{300, 2048}})
    expect("an exact fit", {sample(shape, bf16), sample(shape, bf16)},
           [](Value x, Value y) { return Values{layer_norm(x) + y, sum(y * layer_norm(x), 0)}; });
  expect("an exact fit", {sample({16, 768}, bf16)}, row_norm);
  expect("an exact fit", {sample({512, 64})}, [](Value x) { return Values{cumsum(x, 0)}; });
  for (const Shape& shape : {Shape{47, 128}, Shape{48, 760}}) {
    const Plan plan = expect("side reductions", {sample(shape, bf16), sample(shape, bf16)}, with_column_sums);
    EXPECT_THAT(plan.kernels()[0].schedule(), testing::Not(HasSubstr("exact")));
  }
}

TEST_P(CudaSchedules, SplitSumsRepeatBitForBit) {
  Function function = define(with_column_sums), total = define([](Value x) { return Values{sum(x)}; });
  Tensor x = sample({600, 512}), y = sample({600, 512});
  EXPECT_EQ(reals(function(x, y)[1]), reals(function(x, y)[1]));
  EXPECT_EQ(reals(total(x)[0]), reals(total(x)[0]));
}

// Whole numbers add up exactly, so that any lost or repeated step shows.
TEST_P(CudaSchedules, ScansWithFewChannelsAreSplitInTime) {
  for (const Shape& shape : {Shape{3, 300'000}, Shape{2, 70'001}, Shape{9000, 40}, Shape{9000, 3}}) {
    int axis = shape[0] < shape[1];
    auto counts = [=](Value x) { return Values{cumsum(cast(x, f32), axis) == cumsum(x, axis)}; };
    Tensor x = sample(shape, i32);
    EXPECT_THAT(integers(define(counts)(x)), testing::Each(1));
    Function gated = define([=](Value a, Value b) {
      auto [h, last] =
          linear_scan(1 - abs(a) / 4096, b, axis, {.initial = 3, .reset = a > 4, .reverse = shape[0] != 3});
      return Values{h, last};
    });
    EXPECT_THAT(gated.plan(sample(shape), sample(shape)).kernels().back().schedule(),
                HasSubstr("chunk scan, split"));
    Tensor a = sample(shape), b = sample(shape);
    EXPECT_TRUE(Exactly(check(gated, {a, b})[0], reals(gated(a, b)[0])));
  }
}

// With gates of 1 and -1 and whole inputs, every state is exact, and depends on the order of all the parts.
TEST_P(CudaSchedules, ASplitScanCarriesItsStateAcrossRoundsOfWindows) {
  const Function function = define([](Value a, Value b) {
    return Values{linear_scan(where(a < 0, -1.0, 1.0), cast(b, f32), 0, {.initial = 3}).h};
  });
  std::vector<Shape> shapes = {{70'001, 16}};
  if (!emulator_settings()) shapes.push_back({17'000'000, 1});
  for (const Shape& shape : shapes) {
    const Tensor a = sample(shape), b = sample(shape, i8);
    const Reals signs = reals(a), inputs = reals(b);
    Reals expected(inputs.size());
    for (int64_t i = 0; i < std::ssize(inputs); ++i)
      expected[i] = (signs[i] < 0 ? -1 : 1) * (i < shape[1] ? 3 : expected[i - shape[1]]) + inputs[i];
    EXPECT_THAT(function.plan(a, b).kernels().back().schedule(), HasSubstr("chunk scan, split"));
    EXPECT_TRUE(Near(function(a, b), expected, 0, 0));
  }
}

TEST_P(CudaSchedules, ScansAlongTheContiguousAxisUseWholeVectors) {
  for (int64_t length : {16, 139, 1027, 4104}) {
    for (bool reverse : {false, true}) {
      expect("of 1x8 elements", {sample({5, length}, bf16), sample({5, length}, bf16)},
             [=](Value a, Value b) {
               auto [h, last] = linear_scan(tanh(a), b, 1, {.reverse = reverse});
               return Values{h, last * 2};
             });
    }
  }
}

TEST_P(CudaSchedules, LanesTakeNeighbouringStepsOfAFewChannels) {
  for (bool reverse : {false, true}) {
    expect("neighbouring steps", {sample({9, 150, 3}), sample({9, 150, 3})}, [=](Value a, Value b) {
      auto [h, last] = linear_scan(tanh(a), b, 1, {.reset = a > 2, .reverse = reverse});
      return Values{h, last};
    });
  }
}

TEST_P(CudaSchedules, ASplitScanOfManyOperandsHoldsOnlyItsGatesAndInputs) {
  const Function function = define([](const Values& x) {
    auto [h, last] = linear_scan(sigmoid(x[0]), x[1] * x[2] + x[3] * x[4], 0, {.reverse = true});
    return Values{h * x[1] + x[5], last};
  });
  for (const Shape& shape : {Shape{40'000}, Shape{3000, 32}}) {
    std::vector<Argument> arguments(6);
    std::ranges::generate(arguments, [&] { return sample(shape); });
    EXPECT_THAT(function.plan(arguments).kernels().back().schedule(),
                HasSubstr("each pass loads for itself"));
    check(function, arguments);
  }
}

TEST_P(CudaSchedules, TheDivisionsOfAnUnrolledAxisShareTheirReciprocal) {
  expect_helper("divide_all", {sample({2000, 5})},
                [](Value x) { return Values{x / amax(abs(x), 1, {.keepdim = true})}; });
}

TEST_P(CudaSchedules, AConversionToAByteFloatTakesOverItsClamp) {
  const std::string source = expect("flat", {sample({4000})},
                                    [](Value x) { return Values{cast(clamp(x * 300, -448, 448), f8_e4m3)}; })
                                 .kernels()[0]
                                 .source();
  EXPECT_THAT(source, testing::AllOf(HasSubstr("Saturating<"), testing::Not(HasSubstr("minimum("))));
}

TEST_P(CudaSchedules, ShortScansAreRecurrent) {
  expect("recurrent scan", {sample({7, 300})},
         [](Value x) { return Values{cumprod(dropout(x, 0.1, 1), 0)}; });
}

ON_CUDA(CudaSchedules);

}  // namespace
}  // namespace fusewright::test
