// Random graphs of views, arithmetic and reductions, in random layouts, against the reference.
// FUSEWRIGHT_GRAPHS sets how many, and FUSEWRIGHT_GRAPH_SEED the seed of the first.

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "compiler/ir/shape.h"
#include "runtime/check.h"
#include "support/backends.h"

namespace fusewright::test {
namespace {

constexpr int64_t kMaxElements = 40'000;
constexpr size_t kMaxRank = 5;

/// Gives the same draws with every standard library, so that a seed names one graph.
class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(seed) {}

  int below(int64_t limit) {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 31) * 0xd6e8feb86659fd93;
    return static_cast<int>((bits >> 32) % limit);
  }
  bool one_in(int count) { return below(count) == 0; }
  template <class T>
  T among(const std::vector<T>& choices) {
    return choices[below(std::ssize(choices))];
  }

  std::vector<int> order(size_t rank) {
    std::vector<int> axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    for (size_t i = rank; i > 1; --i) std::swap(axes[i - 1], axes[below(static_cast<int64_t>(i))]);
    return axes;
  }

  Shape shape() {
    Shape extents(one_in(20) ? 0 : 1 + below(4));
    // Some schedules are only for long reductions.
    int64_t least = extents.size() > 1 && one_in(5) ? kMaxElements / 3 : 1;
    do {
      for (int64_t& extent : extents) {
        extent = one_in(5) ? among<int>({17, 32, 33, 64, 70, 128, 257, 1030, 4100, 18'000})
                           : among<int>({1, 2, 2, 3, 4, 4, 5, 6, 8, 12, 16});
      }
    } while (ir::numel(extents) < least || ir::numel(extents) > kMaxElements);
    return extents;
  }

  /// Another shape with as many elements.
  Shape regrouped(const Shape& from) {
    if (from.empty()) return {1};
    Shape to = from;
    for (int moves = 1 + below(2); moves > 0; --moves) {
      auto at = to.begin() + below(std::ssize(to));
      if (at + 1 != to.end() && (one_in(2) || to.size() >= kMaxRank)) {
        at[1] *= at[0];
        to.erase(at);
      } else {
        int64_t factor = std::gcd(*at, among<int64_t>({2, 3, 4, 6, 8, 35}));
        *at /= factor;
        to.insert(at + below(2), factor);
      }
    }
    return to;
  }

 private:
  uint64_t state_;
};

class RandomGraph {
 public:
  RandomGraph(uint64_t seed, const std::vector<Value>& inputs)
      : dice_(seed), inputs_(inputs), pool_(inputs) {}

  std::vector<Value> outputs() {
    for (int steps = 1 + dice_.below(dice_.one_in(8) ? 24 : 9); steps > 0; --steps) {
      Value next = dice_.one_in(2) ? rearranged(operand()) : computed(operand());
      Shape shape = next.shape();
      if (ir::numel(shape) <= kMaxElements && shape.size() <= kMaxRank) pool_.push_back(next);
    }
    std::vector<Value> results = {pool_.back()};
    while (results.size() < 4 && dice_.one_in(2)) results.push_back(operand());
    if (Value x = operand(); x.shape().size() > 1 && dice_.one_in(4)) add_row_and_column_sums(x, results);
    if (dice_.one_in(3)) {  // One that can overwrite an input.
      Value input = dice_.among(inputs_);
      results[0] = cast(fitted(results[0], input.shape()), input.dtype());
    }
    return results;
  }

 private:
  Value operand() { return dice_.one_in(3) ? dice_.among(pool_) : pool_.back(); }

  /// As in a norm's backward, where one kernel can reduce both ways.
  void add_row_and_column_sums(Value x, std::vector<Value>& results) {
    std::vector<int> order = dice_.order(x.shape().size());
    if (dice_.one_in(2)) std::ranges::sort(order);
    auto middle = order.begin() + 1 + dice_.below(std::ssize(order) - 1);
    Value centred = x - sum(x, std::vector(middle, order.end()), {.keepdim = true});
    results.push_back(centred);
    results.push_back(sum(dice_.one_in(2) ? x : centred * x, std::vector(order.begin(), middle)));
  }

  Value sliced(Value x, int axis, int64_t count) {
    int64_t extent = x.shape()[axis];
    int64_t step = 1 + dice_.below(std::min<int64_t>(3, extent / count));
    int64_t start = dice_.one_in(2) ? 0 : dice_.below(extent - (count - 1) * step);
    return slice(x, axis, start, start + (count - 1) * step + 1, step);
  }

  Value padded(Value x, int axis, int64_t extra) {
    std::vector<int64_t> widths(2 * (x.shape().size() - axis));
    widths.back() = dice_.below(extra + 1);
    widths.end()[-2] = extra - widths.back();
    return pad(x, widths, {.value = dice_.below(3)});
  }

  /// Views of `x` that end in the given shape.
  Value fitted(Value x, const Shape& shape) {
    if (ir::numel(x.shape()) == ir::numel(shape)) return reshape(x, shape);
    while (x.shape().size() > shape.size()) x = squeeze(sliced(x, 0, 1), 0);
    while (x.shape().size() < shape.size()) x = unsqueeze(x, 0);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (x.shape()[axis] > shape[axis]) x = sliced(x, axis, shape[axis]);
    }
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      int64_t extent = x.shape()[axis];
      if (extent == 1 || extent == shape[axis]) continue;
      x = dice_.one_in(2) ? sliced(x, axis, 1) : padded(x, axis, shape[axis] - extent);
    }
    return expand(x, shape);
  }

  Value rearranged(Value x) {
    Shape shape = x.shape();
    if (shape.empty()) return unsqueeze(x, 0);
    int axis = dice_.below(std::ssize(shape));
    switch (dice_.below(10)) {
      case 0:
      case 1: return reshape(x, dice_.regrouped(shape));
      case 2:
      case 3: return permute(x, dice_.order(shape.size()));
      case 4: return sliced(x, axis, 1 + dice_.below(shape[axis]));
      case 5: return flip(x, axis);
      case 6: return padded(x, axis, 1 + dice_.below(8));
      case 7: return contiguous(x);
      case 8:
        shape.insert(shape.begin() + axis, 2 + dice_.below(7));
        return expand(unsqueeze(x, axis), shape);
      default:
        if (dice_.one_in(2)) shape[axis] = 1 + dice_.below(8);
        return cat({x, fitted(dice_.among(pool_), shape)}, axis);
    }
  }

  Value reduced(Value x, bool keepdim) {
    std::vector<int> axes = dice_.order(x.shape().size());
    if (!axes.empty()) axes.resize(dice_.one_in(2) ? 1 : 1 + dice_.below(std::ssize(axes)));
    if (!axes.empty() && dice_.one_in(3)) axes = {-1};
    switch (dice_.below(is_floating(x.dtype()) ? 9 : 5)) {
      case 0:
      case 1: return sum(x, axes, {keepdim});
      case 2: return amax(x, axes, {keepdim});
      case 3: return amin(x, axes, {keepdim});
      case 4: return argmax(x, axes, {keepdim});
      case 5: return mean(x, axes, {keepdim});
      case 6: return var(x, axes, {.correction = 0, .keepdim = keepdim});
      case 7: return logsumexp(x, axes, {keepdim});
      default: return softmax(x, axes);
    }
  }

  Value computed(Value x) {
    Shape shape = x.shape();
    int kind = dice_.below(12);
    if (kind < 2) return reduced(x, dice_.one_in(2));
    if (kind < 4) return x - reduced(x, true);
    if (kind == 4) return dice_.one_in(2) ? tanh(x) : abs(x) + 1;
    if (kind == 5) return cast(x, dice_.among<DType>({f32, bf16, f16, f64, i32}));
    if (kind == 6 && !shape.empty()) {
      int axis = dice_.below(std::ssize(shape));
      Shape line(shape.size() - axis, 1);
      line[0] = shape[axis];
      return x + reshape(arange(shape[axis]) % 7, line);
    }
    Value y = fitted(dice_.among(pool_), shape);
    switch (dice_.below(5)) {
      case 0: return x * y;
      case 1: return maximum(x, y);
      case 2: return where(y > 0, x, y);
      default: return x + y;
    }
  }

  Dice dice_;
  std::vector<Value> inputs_, pool_;
};

int from_environment(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text ? std::stoi(text) : otherwise;
}

class RandomGraphs : public OnBackend {
 protected:
  /// A tensor inside a larger buffer.
  struct Placed {
    Tensor buffer;
    Spec spec;
    int64_t offset;

    Tensor tensor() const {
      return view(static_cast<char*>(buffer.data()) + offset * size_of(spec.dtype), spec.shape, spec.strides,
                  spec.dtype, spec.device, std::make_shared<Tensor>(buffer));
    }
    Placed clone() const {
      Placed copy{empty(buffer.shape(), spec.dtype, spec.device), spec, offset};
      copy.buffer.copy_from(buffer);
      return copy;
    }
  };

  static Placed place(Dice& dice, const Shape& shape, DType dtype, bool may_repeat) {
    constexpr int64_t kMargin = 16;
    std::vector<int> order = dice.order(shape.size());
    if (dice.one_in(2)) std::ranges::sort(order, std::greater());
    bool is_dense = dice.one_in(2);
    Strides strides(shape.size());
    int64_t stride = 1;
    for (int axis : order) {
      if (!is_dense && may_repeat && dice.one_in(8)) continue;
      if (!is_dense && dice.one_in(3)) stride += 1 + dice.below(4);
      strides[axis] = !is_dense && dice.one_in(8) ? -stride : stride;
      stride *= shape[axis];
    }
    auto [low, high] = ir::span_of(shape, strides);
    int64_t offset = kMargin - low + (dice.one_in(3) ? dice.below(4) : 0);
    return {sample({offset + high + kMargin}, dtype), {shape, dtype, device(), strides}, offset};
  }

  /// Runs into random layouts and over inputs, and expects the memory around the outputs to stay as it was.
  static void check_into(Dice& dice, const Function& function, const std::vector<Placed>& inputs,
                         const std::vector<Tensor>& results) {
    std::vector<Argument> originals, arguments;
    std::vector<Placed> unclaimed, targets, before;
    for (const Placed& input : inputs) {
      Placed copy = input.clone();
      originals.emplace_back(input.tensor());
      arguments.emplace_back(copy.tensor());
      if (std::ranges::count(copy.spec.strides, 0) == 0) unclaimed.push_back(copy);
    }
    std::vector<Tensor> outputs;
    for (const Tensor& result : results) {
      auto input = std::ranges::find_if(unclaimed, [&](const Placed& placed) {
        return placed.spec.shape == result.shape() && placed.spec.dtype == result.dtype();
      });
      targets.push_back(input != unclaimed.end() ? *input
                                                 : place(dice, result.shape(), result.dtype(), false));
      if (input != unclaimed.end()) unclaimed.erase(input);
      outputs.push_back(targets.back().tensor());
      before.push_back(targets.back().clone());
    }
    function.into(outputs, arguments);
    if (auto mismatch = runtime::find_mismatch(function, originals, outputs, kMaxElements)) {
      ADD_FAILURE() << "into: " << *mismatch << "\n" << function.plan(arguments);
      return;
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i].copy_from(before[i].tensor());
      EXPECT_TRUE(targets[i].buffer.to_vector<double>() == before[i].buffer.to_vector<double>())
          << "memory beside output " << i << " was written";
    }
  }

  static void check_graph(int seed) {
    manual_seed(seed);
    Dice dice(~static_cast<uint64_t>(seed));
    std::vector<Placed> inputs;
    std::vector<Argument> arguments;
    Shape shape = dice.shape();
    for (int count = 1 + dice.below(3); count > 0; --count) {
      inputs.push_back(place(dice, shape, dice.among<DType>({f32, f32, f32, bf16, i32, i8}), true));
      arguments.emplace_back(inputs.back().tensor());
      if (dice.one_in(3)) shape = dice.one_in(2) ? dice.shape() : dice.regrouped(shape);
    }
    Function function =
        compile([seed](const std::vector<Value>& values) { return RandomGraph(seed, values).outputs(); });
    std::vector<Tensor> results = check(function, arguments);
    if (dice.one_in(2)) check_into(dice, function, inputs, results);
  }
};
ON_EVERY_BACKEND(RandomGraphs);

TEST_P(RandomGraphs, MatchTheReference) {
  // Eager takes several times the kernels, and so the compilations.
  int count = from_environment("FUSEWRIGHT_GRAPHS", is_eager() ? 8 : 48);
  int first = from_environment("FUSEWRIGHT_GRAPH_SEED", 0);
  for (int seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(fmt::format("FUSEWRIGHT_GRAPH_SEED={}", seed));
    EXPECT_NO_THROW(check_graph(seed));
  }
}

}  // namespace
}  // namespace fusewright::test
