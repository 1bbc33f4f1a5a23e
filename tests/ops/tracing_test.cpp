// What tracing records and refuses. Nothing here runs a kernel.

#include <thread>

#include "ops/trace.h"
#include "support/ops.h"

namespace fusewright::test {
namespace {

using ops::ArgumentType;
using testing::ElementsAre;
using testing::IsEmpty;

ir::Graph traced(const std::vector<ArgumentType>& types, const Lambda& lambda) {
  return ops::trace({lambda.body, detail::Definition::kAnyArity, "", false}, types);
}

// Runs assertions inside a trace.
void inside(const std::function<void()>& body) {
  traced({}, [&](const Values&) {
    body();
    return Values{};
  });
}

Value some(const Shape& shape, DType dtype = f32) { return full(shape, 1, dtype); }

std::vector<std::string> calls_in(const ir::Graph& graph) {
  std::vector<std::string> names;
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (const auto* call = graph[id].as<ir::Call>(); call && !call->nested) names.push_back(call->name);
  }
  return names;
}

std::vector<int64_t> constants_in(const ir::Graph& graph) {
  std::vector<int64_t> bits;
  std::vector<bool> live = ir::live_nodes(graph);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (live[id] && graph[id].is<ir::Constant>()) bits.push_back(graph[id].as<ir::Constant>()->bits);
  }
  return bits;
}

#define EXPECT_REFUSED(expression, message) EXPECT_EQ(error_of([&] { (void)(expression); }), message)

std::string error_of(const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TEST(Promotion, TensorsMeetInTheTypeOfTheTable) {
  constexpr DType kTable[10][10] = {
      {boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64},      //
      {u8, u8, i32, i16, i32, i64, f16, bf16, f32, f64},          //
      {i8, i32, i8, i16, i32, i64, f16, bf16, f32, f64},          //
      {i16, i16, i16, i16, i32, i64, f16, bf16, f32, f64},        //
      {i32, i32, i32, i32, i32, i64, f16, bf16, f32, f64},        //
      {i64, i64, i64, i64, i64, i64, f16, bf16, f32, f64},        //
      {f16, f16, f16, f16, f16, f16, f16, f32, f32, f64},         //
      {bf16, bf16, bf16, bf16, bf16, bf16, f32, bf16, f32, f64},  //
      {f32, f32, f32, f32, f32, f32, f32, f32, f32, f64},         //
      {f64, f64, f64, f64, f64, f64, f64, f64, f64, f64},
  };
  inside([&] {
    for (int a = 0; a < 10; ++a) {
      for (int b = 0; b < 10; ++b) {
        EXPECT_EQ((some({2}, kAllTypes[a]) + some({2}, kAllTypes[b])).dtype(), kTable[a][b]);
        EXPECT_EQ((some({}, kAllTypes[a]) * some({}, kAllTypes[b])).dtype(), kTable[a][b]);
      }
    }
  });
}

TEST(Promotion, NumbersAndZeroDimensionalTensorsCountOnlyByTheirKind) {
  inside([] {
    EXPECT_EQ((some({2}, bf16) * 0.5).dtype(), bf16);
    EXPECT_EQ((some({2}, u8) + 1000).dtype(), u8);
    EXPECT_EQ((some({2}, i64) + 0.5).dtype(), f32);
    EXPECT_EQ((some({2}, boolean) + 1).dtype(), i64);
    EXPECT_EQ((some({2}, boolean) | true).dtype(), boolean);
    EXPECT_EQ((some({2}, f16) + some({}, f64)).dtype(), f16);
    EXPECT_EQ((some({2}, i8) + some({}, i64)).dtype(), i8);
    EXPECT_EQ((some({2}, i32) + some({}, f64)).dtype(), f64);
    EXPECT_EQ((some({}, f16) + 0.5).dtype(), f16);
    EXPECT_EQ(where(some({2}, boolean), 1.0, 0).dtype(), f32);
    EXPECT_EQ(clamp(some({2}, u8), -1, 300).dtype(), u8);
    EXPECT_EQ(clamp(some({2}, i32), 0, 0.5).dtype(), f32);
  });
}

TEST(Promotion, ArithmeticOnNumbersStaysANumber) {
  inside([] {
    Value x = some({4}, bf16);
    Value scale = rsqrt(size(x, 0) * 2);
    EXPECT_EQ(scale.dtype(), f64);
    EXPECT_EQ((x * scale).dtype(), bf16);
    EXPECT_EQ((some({}, f16) * scale).dtype(), f16);
    EXPECT_EQ((Value(true) + true).dtype(), i64);
    EXPECT_EQ(pow(size(x, 0), -1).dtype(), f64);
  });
}

TEST(Promotion, OperationsHaveTheirOwnResultTypes) {
  inside([] {
    Value whole = some({2, 3}, i8);
    EXPECT_EQ((whole / whole).dtype(), f32);
    EXPECT_EQ(exp(whole).dtype(), f32);
    EXPECT_EQ(pow(whole, 2.0).dtype(), f32);
    EXPECT_EQ(floor(whole).dtype(), i8);
    EXPECT_EQ(relu(whole).dtype(), i8);
    EXPECT_EQ(sum(whole).dtype(), i64);
    EXPECT_EQ(amax(whole).dtype(), i8);
    EXPECT_EQ(any(whole).dtype(), boolean);
    EXPECT_EQ(mean(some({4}, f16)).dtype(), f16);
    EXPECT_EQ(arange(3).dtype(), i64);
    EXPECT_EQ(arange(3.0).dtype(), f32);
    EXPECT_EQ(layer_norm(some({2, 3}, bf16), {.weight = some({3})}).dtype(), bf16);
    EXPECT_EQ(norm_scale_shift(some({1, 2, 3}, bf16), some({3}), some({3})).dtype(), bf16);
  });
}

TEST(Tracing, AxesMeanWhatTheySeemTo) {
  inside([] {
    Value x = some({2, 3, 4});
    EXPECT_EQ(sum(x).shape(), Shape{});
    EXPECT_EQ(sum(x, -1).shape(), (Shape{2, 3}));
    EXPECT_EQ(sum(x, 0).shape(), (Shape{3, 4}));
    EXPECT_EQ(sum(x, {0}).shape(), (Shape{3, 4}));
    EXPECT_EQ(sum(x, {2, 0}, {.keepdim = true}).shape(), (Shape{1, 3, 1}));
    EXPECT_EQ(sum(some({1, 3, 1}), 1).shape(), (Shape{1, 1}));
    EXPECT_EQ(sum(sum(x), -1).shape(), Shape{});
    EXPECT_EQ(reshape(x, {-1, 4}).shape(), (Shape{6, 4}));
    EXPECT_EQ(chunk(some({6}), 4).size(), 3);
    EXPECT_EQ(arange(floor_divide(size(x, -1), 2) + 1).shape(), Shape{3});
    EXPECT_EQ(arange(0, 1, 0.1).shape(), Shape{10});
  });
}

TEST(Tracing, OnlyOutermostOperationsOnTensorsAreCalls) {
  auto calls = [](const Lambda& lambda) { return calls_in(traced({{f32, {2, 3, 4}}}, lambda)); };
  EXPECT_THAT(calls([](Value x) { return Values{mish(layer_norm(x))}; }), ElementsAre("layer_norm", "mish"));
  EXPECT_THAT(calls([](Value x) { return Values{x * tanh(log1p(exp(x)))}; }),
              ElementsAre("exp", "log1p", "tanh", "mul"));
  EXPECT_THAT(calls([](Value x) { return Values{transpose(x, 0, 1), cast(x, f32), sqrt(size(x, 0))}; }),
              IsEmpty());
  EXPECT_THAT(calls([](Value x) { return Values{norm_scale_shift(x, x, x)}; }),
              ElementsAre("layer_norm", "add", "mul", "add"));
}

TEST(Tracing, ViewsAndCastsThatChangeNothingAddNoNode) {
  ir::Graph graph = traced({{bf16, {2, 3}}}, [](Value x) {
    return Values{reshape(x, {2, -1}), permute(x, {0, 1}), expand(x, {-1, 3}),
                  slice(x, 1, 0, 99),  squeeze(x),         cast(x, bf16)};
  });
  EXPECT_EQ(graph.size(), 1);
}

TEST(Tracing, NoConstantComesFromAShape) {
  Lambda lambda = [](Value x) {
    int64_t length = x.shape()[1];
    return Values{mean(x), var(x, 1), layer_norm(x), rms_norm(x), arange(length, 3 * length, length / 2)};
  };
  EXPECT_EQ(constants_in(traced({{f32, {5, 14}}}, lambda)), constants_in(traced({{f32, {9, 100}}}, lambda)));
}

TEST(Tracing, AValueIsRefusedOutsideItsTrace) {
  const std::string stale =
      ": got a Value from another trace; a Value is valid only inside the lambda that made it";
  Value kept;
  EXPECT_REFUSED(kept.shape(), "shape: got a Value that was never set");
  inside([&] {
    EXPECT_REFUSED(kept + 1, "add: got a Value that was never set");
    kept = some({2});
    inside([&] { EXPECT_REFUSED(exp(kept), "exp" + stale); });
    std::thread([&] { EXPECT_REFUSED(kept.dtype(), "dtype" + stale); }).join();
    EXPECT_EQ(exp(kept).shape(), Shape{2});
  });
  EXPECT_REFUSED(softmax(kept, 0), "softmax" + stale);
  EXPECT_REFUSED(traced({}, [&](const Values&) { return Values{kept}; }), "return" + stale);
  EXPECT_THAT([] { exp(Value(1)); }, FailsWith("exp: no trace is in progress"));
}

TEST(Tracing, GoesOnAfterAnError) {
  ir::Graph graph = traced({{f32, {2}}}, [](Value x) {
    EXPECT_THROW(layer_norm(x, {.weight = 1}), Error);
    EXPECT_THROW(inside([] { throw Error("from the lambda"); }), Error);
    return Values{relu(x)};
  });
  EXPECT_THAT(calls_in(graph), ElementsAre("relu"));
}

TEST(Tracing, AWrongArgumentCountIsRefused) {
  detail::Definition definition{[](const Values& values) { return values; }, 2, "pair", false};
  EXPECT_REFUSED(ops::trace(definition, {{f32, {2}}}), "pair: the function takes 2 arguments, got 1");
}

TEST(Errors, PointwiseOperationsNameTheirOperands) {
  inside([] {
    Value x = some({4, 3}), mask = some({3}, boolean);
    EXPECT_REFUSED(x + some({5}), "add: cannot broadcast f32[4,3] with f32[5]");
    EXPECT_REFUSED(x > some({5}, i8), "gt: cannot broadcast f32[4,3] with i8[5]");
    EXPECT_REFUSED(where(x, x, 0), "where: the condition must be boolean, got f32[4,3]");
    EXPECT_REFUSED(x & mask, "bitwise_and: is not defined on f32, got f32[4,3] and boolean[3]");
    EXPECT_REFUSED(-mask, "neg: is not defined on boolean, got boolean[3]");
    EXPECT_REFUSED(clamp(x, {}), "clamp: needs at least one of min and max");
    EXPECT_REFUSED(full({-2}, 0), "full: shape [-2] has a negative extent");
    EXPECT_REFUSED(full({2}, x), "full: the value must be a number or 0-d, got f32[4,3]");
    EXPECT_REFUSED(arange(0, 5, 0), "arange: cannot go from 0 to 5 in steps of 0");
    EXPECT_REFUSED(arange(1e30), "arange: 1e+30 elements are past the limit of 2^48");
    EXPECT_REFUSED(arange(sum(x)),
                   "arange: end fixes a shape, so it must come from constants and sizes alone");
  });
}

TEST(Errors, ViewsNameTheShapes) {
  inside([] {
    Value x = some({4, 3});
    EXPECT_REFUSED(reshape(x, {5, -1}), "reshape: cannot reshape f32[4,3] to [5,-1]");
    EXPECT_REFUSED(reshape(x, {-1, -1}), "reshape: only one extent of [-1,-1] can be inferred");
    EXPECT_REFUSED(expand(x, {4, 6}), "expand: cannot expand f32[4,3] to [4,6]");
    EXPECT_REFUSED(permute(x, {0}), "permute: the order [0] must name each axis of f32[4,3]");
    EXPECT_REFUSED(transpose(x, 0, 2), "transpose: axis 2 is out of range for f32[4,3]");
    EXPECT_REFUSED(unsqueeze(x, -4), "unsqueeze: axis -4 is out of range for f32[4,3]");
    EXPECT_REFUSED(slice(x, 0, 0, 4, 0), "slice: the step must be positive, got 0");
    EXPECT_REFUSED(chunk(x, 0), "chunk: needs 1 to 65536 chunks, got 0");
    EXPECT_REFUSED(chunk<3>(x), "chunk: axis 0 yields 2 pieces, not 3");
    EXPECT_REFUSED(pad(x, {1}), "pad: needs a pair of widths for each padded axis of f32[4,3], got [1]");
    EXPECT_REFUSED(pad(x, {-2, -2}), "pad: widths -2 and -2 crop more than axis 1 of f32[4,3] holds");
    EXPECT_REFUSED(pad(x, {0, INT64_MAX}), "pad: a width is past the limit of 2^48 elements");
    EXPECT_REFUSED(cat({x, some({4, 2})}), "cat: cannot join f32[4,3] with f32[4,2] along axis 0");
    EXPECT_REFUSED(cat({}), "cat: needs at least one piece");
  });
}

TEST(Errors, ReductionsAndNormsNameTheShapes) {
  inside([] {
    Value x = some({2, 6, 4});
    EXPECT_REFUSED(sum(x, 3), "sum: axis 3 is out of range for f32[2,6,4]");
    EXPECT_REFUSED(var(x, {2, -1}), "var: axis 2 of f32[2,6,4] is named twice");
    EXPECT_REFUSED(amax(some({5, 0}, bf16), 1), "amax: axes [1] of bf16[5,0] are empty");
    EXPECT_REFUSED(mean(some({3}, i32)), "mean: needs a float type, got i32[3]");
    EXPECT_REFUSED(layer_norm(x, {.weight = some({5})}),
                   "layer_norm: weight must have shape [4] for f32[2,6,4], got f32[5]");
    EXPECT_REFUSED(rms_norm(x, {.eps = x}), "rms_norm: eps must be a number or 0-d, got f32[2,6,4]");
    EXPECT_REFUSED(group_norm(x, 4), "group_norm: 4 groups do not divide the 6 channels of f32[2,6,4]");
    EXPECT_REFUSED(batch_norm(x, some({6}), some({4})),
                   "batch_norm: var must have shape [6] for f32[2,6,4], got f32[4]");
    EXPECT_REFUSED(
        norm_scale_shift(x, 0, some({2, 4, 1, 4})),
        "norm_scale_shift: the 4 frames of scale f32[2,4,1,4] do not divide the 6 positions of f32[2,6,4]");
    EXPECT_REFUSED(norm_scale_shift(x, 0, 0, {.kind = NormKind::rms, .bias = some({4})}),
                   "norm_scale_shift: an RMS norm takes no bias");
    EXPECT_REFUSED(scale_residual_norm_scale_shift(x, x, some({6, 4}), 0, 0),
                   "scale_residual_norm_scale_shift: gate must be a number, [D], [B,D], [B,1,D], [B,S,D] or "
                   "[B,F,1,D] for f32[2,6,4], got f32[6,4]");
  });
}

}  // namespace
}  // namespace fusewright::test
