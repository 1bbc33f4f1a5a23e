#pragma once

// Reverse-mode gradients: `grad` inside a trace, and `vjp` for a backward that runs after its forward.

#include <fusewright/function.h>

#include <algorithm>
#include <concepts>
#include <optional>

namespace fusewright {

/// The gradient of `sum(y * dy)` with respect to each of `wrt`, in that value's shape and type; zeros where
/// y does not depend on it. `dy` has y's shape, and may be left out if y has one element.
std::vector<Value> grad(Value y, const std::vector<Value>& wrt, std::optional<Value> dy = {});

/// For `auto [dx, dw] = grad(y, {x, w}, dy)`.
template <size_t N>
std::array<Value, N> grad(Value y, const Value (&wrt)[N], std::optional<Value> dy = {}) {
  std::array<Value, N> gradients;
  std::ranges::copy(grad(y, std::vector<Value>(wrt, wrt + N), dy), gradients.begin());
  return gradients;
}

template <std::same_as<Value> One>
Value grad(Value y, One wrt, std::optional<Value> dy = {}) {
  return grad(y, std::vector{wrt}, dy).front();
}

/// The same value, through which no gradient flows.
Value detach(Value x);

/// From a result and its cotangent, a gradient for each input: 0 for none, or a value that is summed over
/// the axes along which the input broadcasts. It runs later, so it must capture by value.
using GradientRule = std::function<std::vector<Value>(Value dy, Value y)>;

/// The same value as `y`, whose gradient goes to `inputs` alone, and by `rule`.
Value with_gradient(Value y, const std::vector<Value>& inputs, GradientRule rule);

struct VjpOptions {
  std::vector<int> wrt = {};  ///< Positions among the inputs; by default, every floating tensor.
  /// `forward()` also returns the statistics of long or strided rows, which spares the backward a pass for
  /// each.
  bool saves_statistics = false;
};

/// A copyable handle to a function's backward. It takes the forward's inputs, its outputs, and a cotangent
/// for each output. An empty `Tensor{}` stands for a zero cotangent, for an output that is to be recomputed
/// if needed, or for an input that `reads` has released. That input's `Spec` serves too, without `reads`.
class Backward {
 public:
  struct Impl;

  /// Which of the forward's inputs and outputs must be kept for the backward.
  struct Reads {
    std::vector<bool> inputs, outputs;
  };

  /// No backward; calling it is an error.
  Backward() = default;
  Backward(const Function& forward, VjpOptions options);

  /// The gradients, in the order of `wrt`.
  Results<Tensor> operator()(const ArgumentList& inputs, const ArgumentList& outputs,
                             const ArgumentList& cotangents) const;
  void into(const std::vector<Tensor>& gradients, const ArgumentList& inputs, const ArgumentList& outputs,
            const ArgumentList& cotangents) const;

  /// Here a `Spec` may stand for any tensor.
  Plan plan(const ArgumentList& inputs, const ArgumentList& outputs, const ArgumentList& cotangents) const;
  Plan plan_for(std::string_view target, const ArgumentList& inputs, const ArgumentList& outputs,
                const ArgumentList& cotangents) const;
  Plan plan_into(const OutputList& gradients, const ArgumentList& inputs, const ArgumentList& outputs,
                 const ArgumentList& cotangents) const;
  /// These compile and load what the same call would run, so for them too a `Spec` is an input left out.
  void prepare(const ArgumentList& inputs, const ArgumentList& outputs, const ArgumentList& cotangents) const;
  void prepare_into(const OutputList& gradients, const ArgumentList& inputs, const ArgumentList& outputs,
                    const ArgumentList& cotangents) const;

  /// Takes the forward's arguments, one by one or in a vector. Its `outputs` are those of `forward()`.
  template <class... Args>
  Reads reads(const Args&... args) const {
    return find_reads(detail::borrow(args...));
  }

  /// The forward to train with. A fused one is the function itself. An eager one returns its outputs and
  /// then the intermediates that the backward would otherwise compute again; pass all of them as `outputs`.
  const Function& forward() const;

  /// The backward as a plain function of `inputs` inputs, then the cotangents, then the outputs, if any.
  Function flattened(int inputs) const;

 private:
  Impl& impl() const;
  Reads find_reads(detail::Arguments inputs) const;

  std::shared_ptr<Impl> impl_;
};

/// The backward of `forward`: fused if that came from `jit`, and one operation at a time if from `eager`.
inline Backward vjp(const Function& forward, VjpOptions options = {}) {
  return {forward, std::move(options)};
}

}  // namespace fusewright
