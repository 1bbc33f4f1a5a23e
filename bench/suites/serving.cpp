// What an inference server runs between its matrix products, for one token, a small batch, and a long prompt.
// docs/serving.md shows the same formulas.

#include "case.h"

namespace fusewright::cli {
namespace {

using Pair = std::tuple<Value, Value>;
using Triple = std::tuple<Value, Value, Value>;

auto add_rms_norm_fp8(int64_t group) {
  return [=](Value x, Value residual, Value weight) {
    Value r = x + residual;
    auto [q, scale] =
        quantize(rms_norm(r, {.weight = weight, .eps = 1e-6}), Format::fp8_e4m3, {.block = {group}});
    return Triple{q, scale, r};
  };
}

Value silu_and_mul(Value x) {
  auto [gate, up] = chunk<2>(x, -1);
  return silu(gate) * up;
}

Pair silu_mul_fp8_groups(Value x) {
  auto [q, scale] = quantize(silu_and_mul(x), Format::fp8_e4m3, {.block = {128}});
  return {q, scale};
}

Pair silu_mul_nvfp4(Value x, Value tensor_scale) {
  auto [q, scale] = quantize(silu_and_mul(x), Format::nvfp4, {.tensor_scale = tensor_scale});
  return {q, scale};
}

Pair fp8_tensor(Value x) {
  auto [q, scale] = quantize(x, Format::fp8_e4m3);
  return {q, scale};
}

std::vector<Value> mxfp8_and_transpose(Value x) {
  auto [rows, row_scales] = quantize(x, Format::mxfp8);
  auto [columns, column_scales] = quantize(transpose(x, 0, 1), Format::mxfp8);
  return {rows, row_scales, contiguous(columns), contiguous(column_scales)};
}

Value int4_dequantize(Value packed, Value scales) {
  return dequantize(packed, scales, Format::int4, {.dtype = bf16});
}

/// Heads are [tokens,heads,128], and each row of `table` holds a position's cosines and then its sines.
Triple qk_norm_rotary_cache(Value q, Value k, Value v, Value q_weight, Value k_weight, Value table,
                            Value positions, Value k_cache, Value v_cache, Value slots, Value scale) {
  const std::array<Value, 2> angles = chunk<2>(unsqueeze(embedding(positions, table), 1), -1);
  auto rotated = [&](Value x, Value weight) {
    auto [low, high] = chunk<2>(rms_norm(x, {.weight = weight, .eps = 1e-6}), -1);
    return cat({low * angles[0] - high * angles[1], high * angles[0] + low * angles[1]}, -1);
  };
  auto cached = [&](Value cache, Value x) {
    return index_copy(cache, 0, slots, quantize(x, Format::fp8_e4m3, {.scale = scale}).q,
                      {.skip_invalid = true});
  };
  return {rotated(q, q_weight), cached(k_cache, rotated(k, k_weight)), cached(v_cache, v)};
}

Pair expert_router(Value logits) {
  auto [weights, experts] = topk(softmax(cast(logits, f32), -1), 8);
  return {weights / sum(weights, -1, {.keepdim = true}), cast(experts, i32)};
}

/// Two parts of one attention, each with the logarithm of its softmax's sum.
Pair merge_attention(Value a, Value log_sum_a, Value b, Value log_sum_b) {
  Value log_sum = logaddexp(log_sum_a, log_sum_b);
  auto weighted = [&](Value x, Value own) { return x * unsqueeze(exp(own - log_sum), -1); };
  return {cast(weighted(a, log_sum_a) + weighted(b, log_sum_b), a.dtype()), log_sum};
}

/// The greatest logit after Gumbel noise is a draw from their softmax.
Value sample(Value logits, Value counts, Value repetition, Value frequency, Value presence, Value temperature,
             Value seed) {
  Value x = cast(logits, f32);
  x = where(counts > 0, where(x > 0, x / repetition, x * repetition) - presence, x) - frequency * counts;
  return argmax(x / temperature - log(-log(uniform_like(x, seed))), -1);
}

/// x, delta and z are [B,T,D], a is [D,16], and b and c are [B,T,16].
Value selective_scan(Value x, Value delta, Value a, Value b, Value c, Value d, Value z) {
  Value u = cast(x, f32), step = softplus(cast(delta, f32));
  Value h = linear_scan(exp(unsqueeze(step, -1) * a), unsqueeze(step * u, -1) * unsqueeze(b, 2), 1).h;
  return cast((sum(h * unsqueeze(c, 2), -1) + d * u) * silu(z), x.dtype());
}

void add_serving_cases(std::vector<Case>& cases, int64_t tokens) {
  auto add = [&](const std::string& op, const auto& body, const std::vector<Input>& inputs,
                 const std::vector<int>& overwrites = {}) {
    cases.push_back(case_of("serving", op, body, inputs, overwrites));
  };
  auto of_tokens = [&](Shape shape, DType dtype = bf16, Distribution values = normal()) {
    shape.insert(shape.begin(), tokens);
    return Random{shape, dtype, values};
  };
  const Random hidden = of_tokens({7168}), weight{{7168}, bf16}, gated = of_tokens({2 * 7168});
  const Random scale{{}, f32, uniform(0.01, 0.02)};
  add("add_rms_norm_fp8_rows", add_rms_norm_fp8(-1), {hidden, hidden, weight});
  cases.back().quick = tokens == 32;
  add("add_rms_norm_fp8_groups", add_rms_norm_fp8(128), {hidden, hidden, weight});
  add("silu_mul_fp8_groups", silu_mul_fp8_groups, {gated});
  add("silu_mul_nvfp4", silu_mul_nvfp4, {gated, scale});
  add("fp8_tensor", fp8_tensor, {hidden});
  if (tokens % 32 == 0) add("mxfp8_and_transpose", mxfp8_and_transpose, {hidden});
  add("int4_dequantize", int4_dequantize,
      {of_tokens({7168 / 2}, u8, uniform(0, 256)), of_tokens({7168 / 128})});

  constexpr int64_t kSlots = 16384;
  const Random kv = of_tokens({8, 128}), head_weight{{128}, bf16}, cache{{kSlots, 8, 128}, f8_e4m3};
  const Random slots = of_tokens({}, i64, distinct(kSlots));
  add("qk_norm_rotary_cache", qk_norm_rotary_cache,
      {of_tokens({32, 128}), kv, kv, head_weight, head_weight, Random{{kSlots, 128}, bf16, uniform(-1, 1)},
       slots, cache, cache, slots, scale},
      {0, 7, 8});
  add("expert_router", expert_router, {of_tokens({128})});
  const Random part = of_tokens({32, 128}), log_sums = of_tokens({32}, f32);
  add("merge_attention", merge_attention, {part, log_sums, part, log_sums});

  constexpr int64_t kVocabulary = 32000;
  const Random penalty = of_tokens({1}, f32, uniform(0, 0.5)),
               factor = of_tokens({1}, f32, uniform(0.7, 1.3));
  add("sample", sample,
      {of_tokens({kVocabulary}), of_tokens({kVocabulary}, u8, uniform(0, 1.1)), factor, penalty, penalty,
       factor, Number(1234)});

  // A batch decodes one step of each sequence, and a prompt is a few long ones.
  const int64_t steps = tokens > 32 ? 2048 : 1, batch = tokens / steps;
  const Random sequence{{batch, steps, 4096}, bf16}, mixing{{batch, steps, 16}, bf16};
  add("selective_scan", selective_scan,
      {sequence, sequence, Random{{4096, 16}, f32, uniform(-2, -0.5)}, mixing, mixing, Random{{4096}},
       sequence});
}

}  // namespace

std::vector<Case> serving_suite() {
  std::vector<Case> cases;
  for (int64_t tokens : {1, 32, 8192}) add_serving_cases(cases, tokens);
  return cases;
}

}  // namespace fusewright::cli
