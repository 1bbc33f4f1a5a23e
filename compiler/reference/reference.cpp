#include "compiler/reference/reference.h"

#include <algorithm>
#include <numbers>
#include <utility>

#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"
#include "compiler/reference/interpreter.h"

namespace fusewright::reference {
namespace {

// A sample crosses several vectors of any kernel.
constexpr int64_t kSampleLength = 64;
// Each sample may need whole rows reduced. Beyond the first and the last, they stop after this many
// elements of all nodes, which take about half a second.
constexpr int64_t kSamplingWork = int64_t{1} << 25;
// A quick check's limits for each output: on its samples, and on its first and last elements.
constexpr int64_t kQuickSamplingWork = int64_t{1} << 21, kQuickWork = int64_t{1} << 23;

/// Whether the bounds would let through a result that is off by its own size, and by more than 1.
bool is_unchecked(const Cell& cell, DType dtype) {
  auto is_wide = [](const auto& x) {
    const double width = static_cast<double>(x.high) - static_cast<double>(x.low);
    return std::isinf(width) || width > std::max(1.0, std::abs(static_cast<double>(x.value)));
  };
  if (dtype == boolean) return !cell.integer.is_exact();
  if (!is_floating(dtype)) return is_wide(cell.integer);
  // Bounds on either side of an overflow still pin a value down.
  const Real& x = cell.real;
  return (std::isfinite(x.low) && std::isfinite(x.high)) || x.low * x.high <= 0 ? is_wide(x) : false;
}

class Checker {
 public:
  Checker(const ir::Graph& graph, std::span<const Argument> arguments, const CheckOptions& options)
      : graph_(graph), interpreter_(graph, arguments, options.eager, options.workers), options_(options) {}

  std::optional<std::string> check(int index, const Output& output, Coverage& coverage) {
    const ir::NodeId id = graph_.outputs[index];
    const int64_t count = ir::numel(graph_[id].shape);
    std::optional<std::string> mismatch;
    int64_t limit = INT64_MAX;
    // Returns whether to go on.
    auto check_run = [&](int64_t first, int64_t length) {
      const Positions positions = consecutive(first, length);
      const std::optional<Run> expected = interpreter_.evaluate_within(limit, id, positions);
      if (!expected) return false;
      coverage.compared += length;
      for (const Cell& cell : *expected) coverage.unchecked += is_unchecked(cell, graph_[id].dtype);
      mismatch = compare(index, output, positions, *expected);
      return !mismatch;
    };
    auto check_ends = [&](int64_t length) {
      return check_run(0, length) && check_run(count - length, length);
    };

    if (options_.is_quick && count > 0) {
      limit = interpreter_.work() + kQuickWork;
      coverage.was_given_up = !check_ends(1) && !mismatch;
      if (coverage.was_given_up || mismatch) return mismatch;
      limit = interpreter_.work() + kQuickSamplingWork;
    }
    if (count <= std::max(options_.max_elements, 2 * kSampleLength)) {
      const int64_t length = options_.is_quick ? kSampleLength : kRunLength;
      for (int64_t first = 0; first < count && check_run(first, std::min(length, count - first));)
        first += length;
      return mismatch;
    }
    if (!check_ends(kSampleLength)) return mismatch;
    limit = std::min(limit, interpreter_.work() + kSamplingWork);
    for (int64_t i = 1; (i + 2) * kSampleLength <= options_.max_elements; ++i) {
      // Multiples of the golden ratio spread evenly however early they stop, and align with no shape.
      double fraction = std::fmod(static_cast<double>(i) * std::numbers::phi, 1.0);
      if (!check_run(static_cast<int64_t>(fraction * static_cast<double>(count - kSampleLength)),
                     kSampleLength))
        break;
    }
    return mismatch;
  }

 private:
  std::optional<std::string> compare(int index, const Output& output, const Positions& positions,
                                     const Run& expected) const {
    const ir::Node& node = graph_[graph_.outputs[index]];
    Positions offsets = relocate(positions, node.shape, output.strides);
    for (size_t i = 0; i < positions.size(); ++i) {
      Number actual = ir::read_element(
          static_cast<const std::byte*>(output.data) + offsets[i] * size_of(node.dtype), node.dtype);
      const Cell& cell = expected[i];
      if (is_floating(node.dtype) ? cell.real.allows(actual.as<double>())
                                  : cell.integer.allows(actual.as<int64_t>())) {
        continue;
      }
      auto describe = [](const auto& x) {
        return fmt::format("{} (allowed: {} to {})", x.value, x.low, x.high);
      };
      return fmt::format("output {}, {}, is {} at [{}], but should be {}", index,
                         ir::describe(node.dtype, node.shape), actual,
                         fmt::join(coordinates(positions[i], node.shape), ","),
                         is_floating(node.dtype) ? describe(cell.real) : describe(cell.integer));
    }
    return std::nullopt;
  }

  static Shape coordinates(int64_t position, Shape shape) {
    for (size_t axis = shape.size(); axis-- > 0;)
      position /= std::exchange(shape[axis], position % shape[axis]);
    return shape;
  }

  const ir::Graph& graph_;
  Interpreter interpreter_;
  const CheckOptions& options_;
};

}  // namespace

std::vector<Number> evaluate(const ir::Graph& graph, std::span<const Argument> arguments, int output) {
  Interpreter interpreter(graph, arguments, /*eager=*/false);
  const ir::Node& node = graph[graph.outputs[output]];
  int64_t count = ir::numel(node.shape);
  std::vector<Number> values;
  for (int64_t first = 0; first < count; first += kRunLength) {
    Positions positions = consecutive(first, std::min(kRunLength, count - first));
    for (const Cell& cell : interpreter.evaluate(graph.outputs[output], positions)) {
      values.push_back(is_floating(node.dtype) ? Number(cell.real.value)
                                               : ir::convert(cell.integer.value, node.dtype));
    }
  }
  return values;
}

std::optional<std::string> find_mismatch(const ir::Graph& graph, std::span<const Argument> arguments,
                                         std::span<const Output> outputs, const CheckOptions& options,
                                         std::vector<Coverage>* coverage) {
  Checker checker(graph, arguments, options);
  for (int index = 0; index < std::ssize(outputs); ++index) {
    Coverage unwanted;
    if (auto mismatch = checker.check(index, outputs[index], coverage ? coverage->emplace_back() : unwanted))
      return mismatch;
  }
  return std::nullopt;
}

}  // namespace fusewright::reference
