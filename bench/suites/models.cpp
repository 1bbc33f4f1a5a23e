// Graphs that users bring from their models, in bf16, written as they would write them.

#include <limits>

#include "case.h"

namespace fusewright::cli {
namespace {

Value swiglu(Value x) {
  auto [gate, up] = chunk<2>(x, -1);
  return silu(gate) * up;
}

Value rotary(Value x, Value cosines, Value sines) {
  auto [low, high] = chunk<2>(x, -1);
  return x * cosines + cat({-high, low}, -1) * sines;
}

Value rms_norm_rotary(Value x, Value weight, Value cosines, Value sines) {
  return rotary(rms_norm(x, {.weight = weight, .eps = 1e-6}), cosines, sines);
}

std::tuple<Value, Value> add_rms_norm(Value x, Value residual, Value weight) {
  Value r = x + residual;
  return {rms_norm(r, {.weight = weight, .eps = 1e-6}), r};
}

std::tuple<Value, Value> rms_norm_quantize(Value x, Value weight) {
  Value y = rms_norm(cast(x, f32), {.weight = weight, .eps = 1e-6});
  Value step = amax(abs(y), -1, {.keepdim = true}) / 127;
  return {cast(round(y / step), i8), step};
}

Value causal_softmax(Value scores, Value scale) {
  Value visible = arange(size(scores, -1)) <= unsqueeze(arange(size(scores, -2)), -1);
  return softmax(where(visible, scores * scale, -std::numeric_limits<double>::infinity()), -1);
}

Value cross_entropy(Value logits, Value labels) {
  Value chosen = arange(size(logits, -1)) == unsqueeze(labels, -1);
  return logsumexp(logits, -1) - sum(where(chosen, logits, 0), -1);
}

Value group_norm_silu(Value x, Value weight, Value bias) {
  return silu(group_norm(x, 32, {.weight = weight, .bias = bias}));
}

/// The moments are f32, since bf16 cannot hold a change of one part in a thousand. The step size and the
/// second moment's correction change with every step, so they are arguments.
std::tuple<Value, Value, Value> adam(Value p, Value m, Value v, Value gradient, Value step_size,
                                     Value correction) {
  Value g = cast(gradient, f32);
  m = 0.9 * m + 0.1 * g;
  v = 0.999 * v + 0.001 * square(g);
  return {cast(p - step_size * m / (sqrt(v) * correction + 1e-8), p.dtype()), m, v};
}

Value row_softmax(Value x) { return softmax(x, -1); }
Value column_softmax(Value x) { return softmax(x, 0); }

Value affine_layer_norm(Value x, Value weight, Value bias) {
  return layer_norm(x, {.weight = weight, .bias = bias});
}

Value weighted_rms_norm(Value x, Value weight) { return rms_norm(x, {.weight = weight, .eps = 1e-6}); }

std::tuple<Value, Value> bias_dropout_residual_layer_norm(Value x, Value bias, Value residual,
                                                          Value norm_weight, Value norm_bias, Value seed) {
  Value r = residual + dropout(x + bias, 0.1, seed);
  return {affine_layer_norm(r, norm_weight, norm_bias), r};
}

Random activations(const Shape& shape) { return {shape, bf16}; }

template <class F>
Case model(const std::string& op, F body, const std::vector<Input>& inputs,
           const std::vector<int>& overwrites = {}) {
  return case_of("models", op, body, inputs, overwrites);
}

Case quick(Case chosen) {
  chosen.quick = true;
  return chosen;
}

}  // namespace

std::vector<Case> models_suite() {
  constexpr int64_t kClasses = 131072;
  constexpr int64_t kLayerNormElements = int64_t{1} << 25;
  const Random heads = activations({2, 4096, 32, 128}), angles{{4096, 1, 128}, bf16, uniform(-1, 1)};
  const Random hidden = activations({8192, 4096}), weight = activations({4096});
  const Random logits = activations({4096, kClasses});
  const Random labels{{4096}, i64, uniform(0, kClasses)};
  const Random tokens = activations({16384, 4096}), gated = activations({4096, 16384});
  const Shape image{8, 320, 128, 128};

  std::vector<Case> cases{
      quick(model("swiglu", swiglu, {gated})),
      model("rotary", rotary, {heads, angles, angles}),
      model("rms_norm_rotary", rms_norm_rotary, {heads, activations({128}), angles, angles}),
      quick(model("add_rms_norm", add_rms_norm, {hidden, hidden, weight})),
      model("rms_norm_quantize", rms_norm_quantize, {hidden, weight}),
      quick(model("causal_softmax", causal_softmax,
                  {Random{{16, 2048, 2048}, bf16, normal(8)}, Number(0.125)})),
      model("cross_entropy", cross_entropy, {logits, labels}),
      model("group_norm_silu_channels_last", group_norm_silu,
            {Random{image, bf16, normal(), channels_last(image)}, activations({320}), activations({320})}),
      model("adam_in_place", adam,
            {hidden, Random{hidden.shape}, Random{hidden.shape, f32, uniform(0.1, 2)}, hidden, Number(0.01),
             Number(1.25)},
            {0, 1, 2}),
      model("softmax", row_softmax, {logits}),
      model("softmax_axis0", column_softmax, {activations({8192, 8192})}),
      with_backward(model("layer_norm", affine_layer_norm, {tokens, weight, weight}), {tokens}),
      with_backward(model("rms_norm", weighted_rms_norm, {tokens, weight}), {tokens}),
      with_backward(model("softmax", row_softmax, {tokens}), {tokens}),
      with_backward(model("swiglu", swiglu, {gated}), {activations({4096, 8192})}),
      with_backward(model("cross_entropy", cross_entropy, {logits, labels}), {activations({4096})}),
      with_backward(model("bias_dropout_residual_layer_norm", bias_dropout_residual_layer_norm,
                          {hidden, weight, hidden, weight, weight, Number(1234)}),
                    {hidden, hidden}),
  };
  for (int64_t length : {64, 96, 768, 1000, 4097, 5120, 12288, 32768}) {
    const Random x = activations({(kLayerNormElements + length - 1) / length, length});
    cases.push_back(
        model("layer_norm", affine_layer_norm, {x, activations({length}), activations({length})}));
  }
  return cases;
}

}  // namespace fusewright::cli
