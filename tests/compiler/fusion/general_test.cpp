// Graphs that users write and that a simpler compiler would run far from the floor. Each is checked at a
// small size, and planned at a large one for both kinds of target.

#include <numeric>

#include "support/ops.h"

namespace fusewright::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class General : public OpsTest {
 protected:
  /// Plans the lambda for the device's kind of target, and expects it to move little more than it must.
  template <class... Specs>
  static Plan expect_lean(size_t most_kernels, const Lambda& lambda, const Specs&... specs) {
    Plan plan = define(lambda).plan_for(device().is_cuda() ? "sm_90" : "avx2", specs...);
    EXPECT_LE(plan.kernels().size(), most_kernels) << plan;
    EXPECT_LE(plan.bytes_over_floor(), 1.05) << plan;
    EXPECT_GE(plan.kernels()[0].busy_lanes(), 0.85) << plan;
    return plan;
  }
};
ON_EVERY_DEVICE(General);

Value differences(Value points) { return unsqueeze(points, 1) - unsqueeze(points, 0); }

TEST_P(General, AShortReductionIsArithmetic) {
  auto distances = [](Value points) { return Values{sqrt(sum(square(differences(points)), -1))}; };
  run({sample({43, 3})}, distances);
  expect_lean(1, distances, Spec{{4096, 3}});
  for (int64_t length : {2, 5, 13, 31}) {
    run({sample({2100, length}, bf16)},
        [](Value x) { return Values{softmax(x, 1), argmax(x, 1), argmin(x, 1), prod(x, 1)}; });
  }
}

TEST_P(General, AShortScanIsArithmeticAndSharesAKernelWithReductions) {
  auto weights = [](Value x) {
    Value w = cumprod(sigmoid(x), 1);
    return Values{w / sum(w, 1, {.keepdim = true})};
  };
  auto gated = [](Value a, Value x, Value dy) {
    auto [h, last] = linear_scan(a, x, 1, {.initial = 0.5, .reset = x > 1, .reverse = true});
    return Values{h, last, grad(h, a, dy), cumsum(cast(x * 9, i32), 1)};
  };
  for (const Shape& shape : {Shape{1400, 3}, {400, 5, 3}}) {
    run({sample(shape, bf16)}, weights);
    run({sample(shape), sample(shape), sample(shape)}, gated);
  }
  expect_lean(1, weights, Spec{{1 << 20, 6}});
}

TEST_P(General, AShortSoftmaxIsNotRepeatedForEachOfItsChannels) {
  auto totals = [](Value x) {
    Value p = softmax(x, 1), hits = where(x > 0, p, 0);
    return Values{mean(sum(hits, {0, 2}) / sum(p, {0, 2}))};
  };
  const Plan plan = define(totals).plan_for(device().is_cuda() ? "sm_90" : "avx2", Spec{{4, 19, 25600}});
  // A kernel that took one channel at a time would otherwise load all 19 at every point.
  for (const Plan::Kernel& kernel : plan.kernels()) {
    if (kernel.source().find("in18") == std::string::npos) continue;
    EXPECT_THAT(kernel.schedule(), Not(HasSubstr("of 19x"))) << plan;
  }
}

TEST_P(General, ShortReductionsShareAKernelWithARow) {
  auto forces = [](Value points) {
    Value d = differences(points);
    return Values{sum(d * rsqrt(sum(d * d, -1, {.keepdim = true}) + 0.01), 1)};
  };
  run({sample({70, 3})}, forces);
  expect_lean(1, forces, Spec{{4096, 3}});

  auto mixed = [](Value x, Value weights) { return Values{rms_norm(sum(x * weights, 1))}; };
  run({sample({9, 4, 136}, bf16), sample({9, 4, 1}, bf16)}, mixed);
  expect_lean(1, mixed, Spec{{4096, 4, 2048}, bf16}, Spec{{4096, 4, 1}, bf16});
}

TEST_P(General, AShortInnermostAxisMovesInWholeVectors) {
  auto planes = [](Value x) { return Values{contiguous(cast(permute(x, {0, 2, 1}), f32) / 255)}; };
  run({sample({3, 528, 3}, u8)}, planes);
  EXPECT_THAT(expect_lean(1, planes, Spec{{64, 50176, 3}, u8}).kernels()[0].schedule(),
              HasSubstr(device().is_cuda() ? "runs move together" : "bundled"));
}

TEST_P(General, MeansOfRowsAndOfColumnsShareAPass) {
  auto means = [](Value x) { return Values{sqrt(mean(x * x, 0)), mean(x, 1)}; };
  run({sample({2048, 2048}, bf16)}, means);
  expect_lean(4, means, Spec{{16384, 2048}});
}

TEST_P(General, AWriteAsLargeAsOnePieceOfAnotherSharesItsKernel) {
  auto gates = [](Value x, Value state) {
    auto [first, second, third] = chunk<3>(x, 1);
    Value next = sigmoid(first) * state + second * third;
    return Values{cat({next * first, next - second, -next}, 1), next};
  };
  run({sample({37, 3 * 40}, f16), sample({37, 40}, f16)}, gates);
  expect_lean(1, gates, Spec{{4096, 3 * 1024}}, Spec{{4096, 1024}});
}

TEST_P(General, ASoftmaxWithOneMoreLogitReadsItsScoresOnce) {
  auto with_sink = [](Value x, Value sink) {
    const Value logits = cat({x, expand(sink, {x.shape()[0], 1})}, 1);
    return Values{slice(softmax(logits, 1), 1, 0, -1)};
  };
  run({sample({2050, 512}, bf16), sample({1}, bf16)}, with_sink);
  expect_lean(1, with_sink, Spec{{16384, 1024}, bf16}, Spec{{1}, bf16});
}

TEST_P(General, ASmallStoredValueDoesNotSplitANormsBackward) {
  Function modulated = jit([](Value x, Value shift, Value scale, Value weight) {
    return norm_scale_shift(x, shift, scale, {.kind = NormKind::rms, .weight = weight});
  });
  const Spec rows{{1, 4096, 3072}, bf16}, one{{1, 1, 3072}, bf16}, weight{{3072}, bf16};
  const Plan plan = vjp(modulated).flattened(4).plan_for(device().is_cuda() ? "sm_90" : "avx512", rows, one,
                                                         one, weight, rows);
  EXPECT_LT(plan.bytes_over_floor(), 1.2) << plan;
}

TEST_P(General, ATransposedPieceOfANormsInputMovesInTiles) {
  auto tokens = [](Value first, Value patches) {
    return Values{layer_norm(cat({first, transpose(patches, 1, 2)}, 1))};
  };
  run({sample({3, 1, 256}), sample({3, 256, 96})}, tokens);
  const Plan plan = define(tokens).plan_for(device().is_cuda() ? "sm_90" : "avx2", Spec{{128, 1, 1024}, bf16},
                                            Spec{{128, 1024, 256}, bf16});
  EXPECT_THAT(plan.kernels().back().schedule(), HasSubstr(device().is_cuda() ? "of 4x8" : "transposed"))
      << plan;
}

TEST_P(General, AWeightsGradientSharesThePassOfEachJoinedTensor) {
  auto gradients = [](Value a, Value b, Value weight, Value dy) {
    auto [da, db, dweight] = grad(tanh(cat({a, b}, 1) * weight), {a, b, weight}, dy);
    return Values{da, db, dweight};
  };
  check(jit(gradients), {sample({20000, 128}), sample({20000, 32}), sample({160}), sample({20000, 160})});
  const Plan plan = jit(gradients).plan_for("sm_90", Spec{{1 << 17, 128}}, Spec{{1 << 17, 32}}, Spec{{160}},
                                            Spec{{1 << 17, 160}});
  EXPECT_LT(plan.bytes_over_floor(), 1.05);
}

TEST_P(General, AGradientHasTheOrderOfAnInputThatItReads) {
  const Tensor x = sample({12, 9}).transpose(0, 1), dy = sample({9, 12});
  const Tensors dx = check(vjp(jit([](Value v) { return sin(v); })).flattened(1), {x, dy});
  EXPECT_EQ(dx[0].strides(), x.strides());
}

TEST_P(General, GradientsOfWindowsAndStepsStayChannelsLast) {
  const Tensor x = sample({2, 12, 10, 8}).permute({0, 3, 1, 2});
  auto expect_kept = [&](const std::function<Value(Value)>& shrink) {
    const Tensor dy = sample({2, 6, 5, 8}).permute({0, 3, 1, 2});
    const Tensors dx = run({x, dy}, [&](Value v, Value d) { return Values{grad(shrink(v), v, d)}; });
    EXPECT_EQ(dx[0].strides(), x.strides());
  };
  expect_kept([](Value v) { return max_pool2d(v, 3, {.stride = 2, .padding = 1}); });
  expect_kept([](Value v) { return avg_pool2d(v, 2); });
  expect_kept([](Value v) { return slice(slice(v, 2, 0, 12, 2), 3, 1, 10, 2); });
}

TEST_P(General, RowsColumnsAndTheWholeAreReducedInOnePass) {
  auto three = [](Value x) { return Values{sum(x, 0), sum(x, 1), amax(abs(x)), amin(x, 0)}; };
  run({sample({67, 133})}, three);
  expect_lean(4, three, Spec{{16384, 4096}});
}

TEST_P(General, ASumForEachSampleSharesThePassOfItsRows) {
  auto modulated = [](Value x, Value dy) {
    Value n = layer_norm(x);
    return Values{dy - n * mean(dy * n, -1, {.keepdim = true}), sum(dy * n, 1), sum(dy, {0, 1})};
  };
  run({sample({3, 37, 72}), sample({3, 37, 72})}, modulated);
  const Spec large{{16, 2048, 1024}};
  EXPECT_THAT(expect_lean(3, modulated, large, large).kernels()[0].schedule(), HasSubstr("for each set"));
}

TEST_P(General, TheMeanOfALossDoesNotReadTheLogitsAgain) {
  auto loss = [](Value x, Value y) { return Values{mean(exp(log_softmax(y, -1)) * log_softmax(x, -1))}; };
  run({sample({37, 200}), sample({37, 200})}, loss);
  expect_lean(2, loss, Spec{{4096, 8192}}, Spec{{4096, 8192}});
}

TEST_P(General, GroupsOfNeighboursAreReducedWithinTheRowOfANorm) {
  for (int64_t group : {64, 256}) {
    auto scaled = [=](Value x) {
      Value y = reshape(rms_norm(x), {x.shape()[0], -1, group}), scale = amax(abs(y), -1, {.keepdim = true});
      return Values{y / scale, scale};
    };
    run({sample({5, 768}, bf16)}, scaled);
    run({sample({3, 513}).slice(1, 1, 513)}, scaled);
    expect_lean(1, scaled, Spec{{4096, 7168}, bf16});
  }
}

TEST_P(General, TheWeightGradientsOfNormsOverChannelsShareTheirPass) {
  auto grouped = [](Value x, Value dy) {
    Value n = group_norm(x, 2);
    return Values{dy - n, sum(dy * n, {0, 2})};
  };
  run({sample({2, 6, 21888}), sample({2, 6, 21888})}, grouped);
  expect_lean(2, grouped, Spec{{512, 16, 1024}}, Spec{{512, 16, 1024}});
  if (!device().is_cuda()) return;

  auto across = [](Value x, Value dy) {
    Value n = x - mean(x, 1, {.keepdim = true});
    return Values{dy - n, sum(dy * n, {0, 2}), amax(dy, {0, 2})};
  };
  for (const Shape& shape : {Shape{3, 40, 72}, Shape{2, 150, 37}})
    run({sample(shape, bf16), sample(shape, bf16)}, across);
  expect_lean(2, across, Spec{{128, 96, 3136}, bf16}, Spec{{128, 96, 3136}, bf16});
}

TEST_P(General, ATransposedCopyAndAMaximumShareThePassOfACast) {
  auto three = [](Value x) {
    return Values{cast(x, bf16), cast(contiguous(transpose(x, 0, 1)), bf16), amax(abs(x))};
  };
  run({sample({132, 72})}, three);
  if (device().is_cuda()) expect_lean(3, three, Spec{{8192, 4096}});
}

TEST_P(General, ACostlyFunctionOfASmallOperandIsComputedOnce) {
  auto gated = [](Value x, Value g) { return Values{x * sin(pow(softplus(g), g))}; };
  run({sample({5, 40}), sample({40})}, gated);
  EXPECT_THAT(to_string(expect_lean(2, gated, Spec{{16384, 4096}}, Spec{{4096}})),
              HasSubstr("would be computed again wherever it is repeated"));
  EXPECT_EQ(define(gated).plan(Spec{{5, 40}, f32, device()}, Spec{{40}, f32, device()}).kernels().size(), 1);
}

TEST_P(General, WhatSeveralPassesWouldWorkOutFromMuchMoreIsStored) {
  auto centred = [](Value x) {
    Value length = sqrt(sum(square(x), 1));
    return Values{length - mean(length, 0, {.keepdim = true}), length / amax(length, 1, {.keepdim = true})};
  };
  run({sample({300, 12, 70})}, centred);
  const Plan plan = define(centred).plan_for(device().is_cuda() ? "sm_90" : "avx2", Spec{{4096, 12, 2048}});
  EXPECT_LE(plan.bytes_over_floor(), 1.3) << plan;
}

TEST_P(General, SumsOfPositionsAreStridesAndNotLookups) {
  auto biased = [](Value x, Value table) {
    const int64_t length = x.shape()[0];
    Value distance = unsqueeze(arange(length), 1) - arange(length) + (length - 1);
    return Values{x + gather(expand(table, {length, 2 * length - 1}), 1, distance)};
  };
  run({sample({37, 37}), sample({73})}, biased);
  EXPECT_THAT(to_string(expect_lean(1, biased, Spec{{4096, 4096}}, Spec{{8191}})),
              HasSubstr("strides [1,-1]"));
}

TEST_P(General, SelectingEveryRowInOrderNeedsNoScatter) {
  auto gradient = [](Value x, Value dy) {
    return Values{grad(index_select(exp(x), 0, arange(x.shape()[0])), x, dy)};
  };
  run({sample({5, 40}), sample({5, 40})}, gradient);
  EXPECT_THAT(to_string(expect_lean(1, gradient, Spec{{4096, 1024}}, Spec{{4096, 1024}})),
              Not(HasSubstr("scatter")));
}

TEST_P(General, AScanOfOneChannelHasNoGroupOfChannels) {
  run({sample({2}), sample({2}), sample({2})}, [](Value x, Value weight, Value dy) {
    Value h = cumprod(x, 0);
    auto [dh, dweight] = grad(layer_norm(h, {.weight = weight}), {h, weight}, dy);
    return Values{dh, dweight};
  });
}

TEST_P(General, LargeWindowsAreTakenOneAxisAtATime) {
  auto pooled = [](Value x) { return Values{avg_pool2d(x, 13, {.stride = 1, .padding = 6})}; };
  run({sample({2, 15, 17})}, pooled);
  const Plan plan = define(pooled).plan_for(device().is_cuda() ? "sm_90" : "avx2", Spec{{4096, 80, 80}});
  EXPECT_LE(plan.bytes_over_floor(), 2.05) << plan;
}

TEST_P(General, AWindowWiderThanItsRowHasASecondDerivative) {
  run({sample({1, 1, 9}), sample({1, 1, 9}), sample({1, 1, 9})}, [](Value x, Value dy, Value ddx) {
    Value dx = grad(logsigmoid(avg_pool1d(x, 11, {.stride = 1, .padding = 5})), x, dy);
    return Values{grad(dx, x, ddx)};
  });
}

// Each output's weights add up to 1, so an input that missed one of its readers would show.
TEST_P(General, TheGradientOfAResamplingFindsEveryReader) {
  for (auto [mode, aligns] : {std::pair(Interpolation::nearest, false),
                              {Interpolation::nearest_exact, false},
                              {Interpolation::linear, false},
                              {Interpolation::linear, true}}) {
    for (int to : {7, 30, 75, 99, 101, 150, 251}) {
      const InterpolateOptions options{.size = to, .mode = mode, .align_corners = aligns};
      const Tensor dx = define([&](Value x) { return Values{grad(sum(interpolate(x, options)), x)}; })(
          sample({1, 1, 100}))[0];
      const Reals weights = reals(dx);
      EXPECT_NEAR(std::reduce(weights.begin(), weights.end()), to, 1e-4)
          << static_cast<int>(mode) << " " << to;
    }
  }
}

TEST_P(General, APositionInAShortRowMayFollowATotalOfAllTheRows) {
  run({sample({34, 32})}, [](Value x) { return Values{argmax(rms_norm(x, {.axes = {0, 1}}) * x, 1)}; });
}

TEST_P(General, ImagesStayChannelsLastThroughResampling) {
  auto resampled = [](Value x) {
    return Values{interpolate(x, {.scale_factor = {2}}),
                  interpolate(x, {.scale_factor = {2}, .mode = Interpolation::linear}),
                  interpolate(x, {.size = {5, 11}, .mode = Interpolation::linear}), pixel_shuffle(x, 2),
                  pixel_unshuffle(x, 2)};
  };
  for (const Tensor& y : run({sample({2, 8, 6, 4}).channels_last()}, resampled))
    EXPECT_EQ(y.strides(), empty(y.shape()).channels_last().strides());
  for (const Tensor& y : run({sample({2, 8, 6, 4})}, resampled))
    EXPECT_EQ(y.strides(), empty(y.shape()).strides());
}

TEST_P(General, AStencilOfStencilsIsStoredWhereThatIsQuicker) {
  auto smoothed = [](Value x) {
    for (int i = 0; i < 5; ++i) x = tanh(slice(x, 1, 0, -2) * slice(x, 1, 1, -1) + slice(x, 1, 2, 1 << 30));
    return Values{x};
  };
  run({sample({6, 30})}, smoothed);
  EXPECT_THAT(to_string(define(smoothed).plan_for("avx2", Spec{{4096, 4096}})),
              HasSubstr("it is wanted at many different positions"));
}

TEST_P(General, EachElementOfAConcatenationComputesOnlyItsPiece) {
  auto pieces = [](Value x) {
    Values parts;
    for (int i = 1; i <= 6; ++i) parts.push_back(tanh(x * i));
    return Values{cat(parts, 0)};
  };
  run({sample({300, 64})}, pieces);
  const Plan plan = define(pieces).plan_for(device().is_cuda() ? "sm_90" : "avx2", Spec{{4096, 1024}});
  EXPECT_THAT(to_string(plan), Not(HasSubstr("select("))) << plan;
}

TEST_P(General, ARollOfANormComputesEachRowOnce) {
  auto rolled = [](Value x) { return Values{roll(layer_norm(x), {3, -2}, {0, 1})}; };
  run({sample({9, 7, 40})}, rolled);
  const std::string plan = to_string(expect_lean(1, rolled, Spec{{448, 448, 256}}));
  EXPECT_THAT(plan, Not(HasSubstr("in1:")));
}

TEST_P(General, AForwardCanSaveTheStatisticsOfStridedRows) {
  const Function norm = jit([](Value x) { return tanh((x - mean(x, 0)) * rsqrt(var(x, 0))) + 1; });
  const Backward plain = vjp(norm), saving = vjp(norm, {.saves_statistics = true});
  const Tensor x = sample({70, 24}, bf16), dy = sample({70, 24}, bf16);
  const Tensors results = saving.forward()(x);
  ASSERT_GT(results.size(), 1);
  EXPECT_EQ(results.back().dtype(), f32);
  EXPECT_TRUE(Near(saving({x}, results, {dy})[0], reals(plain({x}, {results[0]}, {dy})[0]), 1e-2, 1e-5));
  EXPECT_LT(saving.plan({x}, results, {dy}).kernels()[0].source().size(),
            plain.plan({x}, {results[0]}, {dy}).kernels()[0].source().size());
}

TEST_P(General, TheGradientOfAlternateColumnsIsOneDenseWrite) {
  const Function gate = jit([](Value x) { return slice(x, 1, 0, 1 << 30, 2) * slice(x, 1, 1, 1 << 30, 2); });
  const Function gradient = vjp(gate).flattened(1);
  check(gradient, {sample({40, 128}, bf16), sample({40, 64}, bf16)});
  const Plan plan = gradient.plan_for(device().is_cuda() ? "sm_90" : "avx2", Spec{{4096, 4096}, bf16},
                                      Spec{{4096, 2048}, bf16});
  ASSERT_EQ(plan.kernels().size(), 1) << plan;
  EXPECT_THAT(plan.kernels()[0].schedule(), HasSubstr(device().is_cuda() ? "runs move together" : "bundled"));
}

TEST_P(General, TheTensorsOfAListShareLaunches) {
  auto step = [](const Values& tensors) {
    Values results, norms;
    for (const Value& x : tensors) results.push_back(x * 0.9 + 1), norms.push_back(sum(x * x));
    results.push_back(sqrt(sum(stack(norms, 0))));
    return results;
  };
  std::vector<Argument> tensors;
  for (int i = 0; i < 40; ++i) tensors.emplace_back(sample({i % 2 ? 64 + i : 4000 + 4 * i}));
  run(tensors, step);
  if (device().is_cuda()) {
    EXPECT_LE(define(step).plan(tensors).kernels().size(), 8) << define(step).plan(tensors);
  }
}

TEST_P(General, AValueOfEachRowIsWrittenBesideTheRowsThatUseIt) {
  Lambda merged = [](Value x, Value a, Value b) {
    Value total = logaddexp(a, b);
    return Values{x * unsqueeze(exp(a - total), -1), total};
  };
  run({sample({5, 40}), sample({5}), sample({5})}, merged);
  if (device().is_cuda()) expect_lean(1, merged, Spec{{65536, 128}}, Spec{{65536}}, Spec{{65536}});
}

TEST_P(General, AScanFeedsASumOverItsStatesWithoutStoringThem) {
  Lambda selective = [](Value x, Value a, Value b) {
    Value step = unsqueeze(x, -1), mixing = unsqueeze(b, 2);
    auto [h, last] = linear_scan(sigmoid(step * a), step * mixing, 1);
    return Values{sum(h * mixing, -1) * tanh(x), last};
  };
  for (int64_t states : device().is_cuda() ? Shape{16} : Shape{2, 16, 128})
    run({sample({2, 7, 3}), sample({3, states}), sample({2, 7, states})}, selective);
  if (device().is_cuda())
    expect_lean(1, selective, Spec{{4, 2048, 4096}}, Spec{{4096, 16}}, Spec{{4, 2048, 16}});
}

TEST_P(General, ARowOfEqualValuesIsCentredToZero) {
  for (int64_t length : {3, 768, 50001}) {
    Tensor x = tensor(Reals(2 * length, 1000.1), {2, length}, f32, device());
    Tensors out = define([](Value x) { return Values{layer_norm(x), var(x, -1)}; })(x);
    EXPECT_TRUE(Exactly(out[0], Reals(2 * length, 0))) << length;
    EXPECT_TRUE(Exactly(out[1], {0, 0})) << length;
  }
}

}  // namespace
}  // namespace fusewright::test
