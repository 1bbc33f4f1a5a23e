// Random functions of a row, each of which must give a row the same bits alone and in any batch.

#include <atomic>
#include <cstdlib>
#include <thread>

#include "fuzz/dice.h"
#include "support/ops.h"

namespace fusewright::test {
namespace {

using fuzz::Dice;

Value next_step(Dice& dice, Value x, Value other, Value weight) {
  const int64_t length = x.shape().back();
  switch (dice.below(13)) {
    case 0: return layer_norm(x) * weight;
    case 1: return rms_norm(x + other, {.weight = weight});
    case 2: return softmax(x, -1);
    case 3: return log_softmax(x * weight, -1);
    case 4: return x - mean(x * other, -1, {.keepdim = true});
    case 5: return cumsum(x, -1) / length;
    case 6: return linear_scan(sigmoid(other), x, -1).h;
    case 7: return x * softplus(weight);
    case 8: return cast(tanh(x), f32) / norm(x, -1, {.keepdim = true});
    case 9: return cat({-slice(x, -1, length / 2, length), slice(x, -1, 0, length / 2)}, -1) * other + x;
    case 10: return x * sigmoid(var(other, -1, {.keepdim = true}));
    case 11: return rms_norm(x) * softmax(cast(weight, f32), -1);
    default: {
      if (length % 32 != 0) return silu(x);
      auto [q, scale] = quantize(x, Format::fp8_e4m3, {.block = {32}});
      return dequantize(q, scale, Format::fp8_e4m3);
    }
  }
}

// Every output but the last, which may be a sum across the batch, has the batch as its first axis.
Function row_function(uint64_t seed) {
  auto body = [seed](Value x, Value other, Value weight) {
    Dice dice(seed);
    Value y = x;
    for (int steps = 1 + dice.below(3); steps > 0; --steps) y = next_step(dice, y, other, weight);
    Values outputs;
    if (dice.one_in(2)) outputs.push_back(dice.one_in(2) ? sum(y, -1) : logsumexp(cast(y, f32), -1));
    if (outputs.empty() || dice.one_in(2)) outputs.push_back(y);
    if (!dice.one_in(3)) return outputs.push_back(weight), outputs;
    auto [dx, dweight] = grad(rms_norm(x, {.weight = weight}), {x, weight}, other);
    outputs.insert(outputs.end(), {dx, dweight});
    return outputs;
  };
  return jit(body, {.batch_invariant = true});
}

class BatchInvariance : public OpsTest {};
ON_EVERY_DEVICE(BatchInvariance);

TEST_P(BatchInvariance, ARowHasTheSameBitsAloneAndInAnyBatch) {
  const bool is_large = std::getenv("FUSEWRIGHT_LARGE_TESTS") != nullptr;
  const Shape lengths = {7, 64, 197, 1001, 4096, 70002, 20, 768, 2560, 4097, 32768, 50257, 131072};
  auto check_function = [&](uint64_t seed) {
    Dice dice(~seed);
    const int64_t length = lengths[seed % lengths.size()];
    const int64_t rows = std::max<int64_t>((is_large ? 1 << 22 : 1 << 16) / length, 4);
    const DType dtype = dice.among({f32, bf16});
    const Shape shape = dice.one_in(4) ? Shape{rows / 2 + 2, 2, length} : Shape{rows, length};
    const Tensor x = sample(shape, dtype), other = sample(shape, dtype), weight = sample({length}, dtype);
    const Function function = row_function(seed);
    const Tensors together = function(x, other, weight);
    for (int64_t end : {2, 4}) {
      const std::vector<Argument> few = {x.slice(0, 1, end), other.slice(0, 1, end), weight};
      const Tensors apart = function(few);
      for (size_t i = 0; i + 1 < apart.size(); ++i)
        EXPECT_TRUE(Exactly(apart[i], reals(together[i].slice(0, 1, end))))
            << "seed " << seed << ", output " << i << "\n"
            << function.plan(few) << function.plan(x, other, weight);
    }
  };
  // Nearly all of the time goes on compiling, which threads can share.
  std::atomic<uint64_t> next_seed = 0;
  std::vector<std::jthread> workers(is_large ? std::thread::hardware_concurrency() : 1);
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (uint64_t seed = next_seed++; seed < (is_large ? 260 : 6); seed = next_seed++) check_function(seed);
    });
  }
}

TEST_P(BatchInvariance, ItsOwnSchedulesAreRight) {
  const Function function = jit(
      [](Value x, Value weight) {
        Value y = layer_norm(x) * weight;
        return Values{softmax(y, -1), logsumexp(weight * x, -1), cumsum(x, -1), softmax(x, 0), cumsum(x, 0)};
      },
      {.batch_invariant = true});
  check(function, {sample({37, 1001}, bf16), sample({1001}, bf16)});
  const Function totals =
      jit([](Value x) { return Values{logsumexp(x, -1), sum(x, 0)}; }, {.batch_invariant = true});
  for (int64_t length : {1001, 40001}) check(totals, {sample({3, length}, bf16)});
  const Function beside_bytes =
      jit([](Value x) { return Values{layer_norm(cast(x, f32)), amax(x, 0)}; }, {.batch_invariant = true});
  check(beside_bytes, {sample({3, 50000}, i8)});
}

}  // namespace
}  // namespace fusewright::test
