#include "support/ops.h"

namespace fusewright::test {
namespace {

using Flags = std::vector<bool>;

Values affine_norm(Value x, Value weight, Value bias) {
  return {layer_norm(x, {.weight = weight, .bias = bias})};
}
Values row_softmax(Value x) { return {softmax(x, -1)}; }

Values typed_out_norm(Value x) {
  Value centred = x - mean(x, -1, {.keepdim = true});
  return {centred * rsqrt(mean(centred * centred, -1, {.keepdim = true}) + 1e-5)};
}

Values add_norm(Value x, Value residual) {
  Value r = x + residual;
  return {rms_norm(r), r};
}

Values swiglu(Value x) {
  auto [gate, up] = chunk<2>(x, -1);
  return {silu(gate) * up};
}

Backward fused_vjp(const Lambda& lambda, const VjpOptions& options = {}) {
  return vjp(jit(lambda.body), options);
}

class Vjp : public OpsTest {};
ON_EVERY_BACKEND(Vjp);

TEST_P(Vjp, TakesNumbersAndGivesTheGradientsAskedForInTheirOrder) {
  Function f = define([](const Values& v) { return Values{v[0] * v[1] * v[2] + v[3], v[0] * v[0]}; });
  Tensor x = list({1, 2}), w = list({3, 4}), n = list({5, 6}, i32), dy = list({1, 10});
  Tensors all = vjp(f)({x, w, 0.5, n}, f(x, w, 0.5, n), {dy, dy});
  ASSERT_EQ(all.size(), 2);
  EXPECT_TRUE(Exactly(all[0], {3.5, 60}));
  EXPECT_TRUE(Exactly(all[1], {0.5, 10}));

  Tensor dw = list({7, 7}), dx = list({7, 7});
  vjp(f, {.wrt = {1, 0}}).into({dw, dx}, {x, w, 0.5, n}, {}, {Tensor{}, dy});
  EXPECT_TRUE(Exactly(dw, {0, 0}));
  EXPECT_TRUE(Exactly(dx, {2, 40}));
}

TEST_P(Vjp, ANormsBackwardAgreesWithTheReferenceIn16Bits) {
  Backward back = vjp(define(affine_norm));
  std::vector<Argument> arguments{sample({37, 200}, bf16), sample({200}, bf16), sample({200}, bf16)};
  Tensors results = back.forward()(arguments);
  arguments.emplace_back(sample({37, 200}, bf16));
  arguments.insert(arguments.end(), results.begin(), results.end());
  EXPECT_EQ(check(back.flattened(3), arguments).size(), 3);
}

TEST_P(Vjp, AGatedUnitsBackwardAgreesWithTheReference) {
  for (int64_t half : {1, 37, 64}) {
    EXPECT_EQ(
        check(vjp(define(swiglu)).flattened(1), {sample({5, 2 * half}, f16), sample({5, half}, f16)}).size(),
        1);
  }
}

TEST_P(Vjp, RunsOnWhatReadsSaysToKeepAndNothingElse) {
  Backward back =
      vjp(define([](Value x, Value bias) { return Values{softmax(tanh(x) + bias, -1)}; }), {.wrt = {1}});
  Tensors inputs{sample({3, 5}), sample({5})}, outputs = back.forward()(inputs);
  Tensor dy = sample({3, 5}), recomputed = back(inputs, {}, {dy});

  Backward::Reads reads = back.reads(inputs);
  EXPECT_EQ(reads.inputs, (Flags{false, false}));
  EXPECT_EQ(reads.outputs, Flags{true});
  EXPECT_TRUE(Near(back({Tensor{}, Tensor{}}, outputs, {dy}), reals(recomputed)));
  EXPECT_TRUE(Near(back({inputs[0].spec(), Spec{{5}}}, outputs, {dy}), reals(recomputed)));
}

TEST_P(Vjp, RecomputesAValueWithTheForwardsBits) {
  // The forward contracts x * x - 1. The rule gives the product a second use, which must not undo that.
  Function f = define([](Value x) {
    Value product = x * x, z = product - 1;
    return Values{
        with_gradient(2 * z, {x}, [=](Value dy, Value) { return Values{where(product > 0, z * dy, 0)}; })};
  });
  Tensor x = list({1.0001, 0.9993});
  EXPECT_TRUE(Exactly(vjp(f)({x}, {}, {list({2, 2})}), reals(f(x))));
}

TEST(VjpReads, AnOutputIsKeptOnlyWhereThatSavesTraffic) {
  const Spec x{{64, 256}, bf16}, w{{256}, bf16};
  auto expect = [](const Backward::Reads& reads, const Flags& inputs, const Flags& outputs) {
    EXPECT_EQ(reads.inputs, inputs);
    EXPECT_EQ(reads.outputs, outputs);
  };
  expect(fused_vjp(row_softmax).reads(x), {false}, {true});
  expect(fused_vjp(affine_norm).reads(x, w, w), {true, true, false}, {false});
  expect(fused_vjp(add_norm).reads(x, x), {false, false}, {false, true});
  expect(fused_vjp([](Value v, Value p) { return Values{norm(gelu(v) * p)}; }).reads(x, 0.5), {true, true},
         {true});
}

class VjpPlans : public testing::TestWithParam<std::string> {
 protected:
  static inline const Spec kRows{{4096, 1024}, bf16}, kColumns{{1024}, bf16};

  static size_t kernels(const Backward& back, const ArgumentList& inputs, const ArgumentList& outputs) {
    return back.plan_for(GetParam(), inputs, outputs, outputs).kernels().size();
  }
};
INSTANTIATE_TEST_SUITE_P(, VjpPlans, testing::Values("avx2", "sm_90"),
                         [](const auto& info) { return info.param; });

TEST_P(VjpPlans, AGradientThatNeedsOnlyRowSumsIsOneKernel) {
  EXPECT_EQ(kernels(fused_vjp(affine_norm, {.wrt = {0}}), {kRows, kColumns, kColumns}, {kRows}), 1);
  EXPECT_EQ(kernels(fused_vjp(typed_out_norm), {kRows}, {kRows}), 1);
  EXPECT_EQ(kernels(fused_vjp(row_softmax), {kRows}, {kRows}), 1);
  EXPECT_EQ(kernels(fused_vjp(add_norm), {kRows, kRows}, {kRows, kRows}), 1);
}

TEST_P(VjpPlans, ALossThatWasKeptIsNotReducedAgain) {
  const Spec loss{{}, bf16};
  EXPECT_EQ(kernels(fused_vjp([](Value x) { return Values{norm(gelu(x))}; }), {kRows}, {loss}), 1);
}

TEST_P(VjpPlans, TheHalvesOfOneTensorAreWrittenSideBySide) {
  const Spec half{{4096, 512}, bf16};
  const Plan plan = fused_vjp(swiglu).plan_for(GetParam(), {kRows}, {half}, {half});
  EXPECT_EQ(plan.kernels().size(), 1);
  EXPECT_THAT(to_string(plan), testing::HasSubstr("over [4096,512]"));
  EXPECT_THAT(to_string(plan), testing::Not(testing::HasSubstr("select")));
}

TEST_P(VjpPlans, EagerHasAKernelForEachBackwardOperationAndRunsNoForwardOne) {
  const Backward back = vjp(eager([](Value x) { return gelu(sin(x) + x); }));
  EXPECT_EQ(back.forward().plan_for(GetParam(), kRows).kernels().size(), 3);
  EXPECT_EQ(back.reads(kRows).outputs, (Flags{false, true}));  // The result, and what gelu was given.
  std::vector<std::string> names;
  for (const Plan::Kernel& kernel : back.plan_for(GetParam(), {kRows}, {kRows, kRows}, {kRows}).kernels()) {
    names.push_back(kernel.name());
  }
  EXPECT_THAT(names, testing::ElementsAre("gelu_backward_kernel", "sin_backward_kernel", "add_kernel"));
}

TEST_P(VjpPlans, EagerReadsASavedResultWithoutCopyingIt) {
  const Backward back = vjp(eager([](Value x) { return sin(cos(x)); }));
  for (DType dtype : {bf16, f32}) {
    const Spec x{{64, 64}, dtype};
    EXPECT_EQ(back.plan_for(GetParam(), {x}, {x, x}, {x}).kernels().size(), 2);
  }
}

TEST(VjpErrors, NameTheirCause) {
  const Spec x{{4, 3}}, n{{4}, i32};
  auto planning = [](const Backward& back, const ArgumentList& inputs, const ArgumentList& outputs,
                     const ArgumentList& cotangents) {
    return [=] { back.plan_for("sm_90", inputs, outputs, cotangents); };
  };
  auto total = [](Value v) { return Values{sum(v * v)}; };
  const Backward back = fused_vjp(total);
  const Spec one{};
  EXPECT_THAT(planning(back, {x}, {one}, {x}),
              FailsWith("vjp: the cotangent of f32[] must have its shape, got f32[4,3]"));
  EXPECT_THAT(planning(back, {x}, {one}, {}),
              FailsWith("vjp: needs a cotangent for each of 1 outputs, got 0"));
  EXPECT_THAT(planning(back, {x}, {x}, {one}),
              FailsWith("vjp: output 0 of the forward is f32[], got f32[4,3]"));
  EXPECT_THAT(planning(back, {x}, {one, one}, {one}), FailsWith("vjp: the forward returns 1 outputs, got 2"));
  EXPECT_THAT(planning(back, {n}, {}, {one}), FailsWith("vjp: no input is a tensor of a float type"));
  EXPECT_THAT(planning(fused_vjp(total, {.wrt = {1}}), {x, n}, {}, {one}),
              FailsWith("with respect to i32[4]"));
  EXPECT_THAT(planning(fused_vjp(total, {.wrt = {2}}), {x, n}, {}, {one}),
              FailsWith("vjp: wrt names input 2"));
  EXPECT_THAT(planning(Backward(), {x}, {}, {one}), FailsWith("this Backward is empty"));

  const auto without_input = planning(back, {Tensor{}}, {one}, {one});
  EXPECT_THAT(without_input,
              FailsWith("vjp: input 0 is an empty tensor, and no shapes given to `reads` fit"));
  back.reads(x);
  EXPECT_THAT(without_input, FailsWith("vjp: the backward reads input 0, which was not kept"));
  back.reads(Spec{{5}});
  EXPECT_THAT(without_input, FailsWith("several shapes given to `reads` fit"));
}

}  // namespace
}  // namespace fusewright::test
