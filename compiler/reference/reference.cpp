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

class Checker {
 public:
  Checker(const ir::Graph& graph, std::span<const Argument> arguments, const CheckOptions& options)
      : graph_(graph),
        interpreter_(graph, arguments, options.eager, options.workers),
        max_elements_(options.max_elements) {}

  std::optional<std::string> check(int index, const Output& output) {
    int64_t count = ir::numel(graph_[graph_.outputs[index]].shape);
    std::optional<std::string> mismatch;
    auto check_run = [&](int64_t first, int64_t length) {
      if (!mismatch) mismatch = compare(index, output, consecutive(first, length));
    };
    if (count <= std::max(max_elements_, 2 * kSampleLength)) {
      for (int64_t first = 0; first < count; first += kRunLength)
        check_run(first, std::min(kRunLength, count - first));
      return mismatch;
    }
    check_run(0, kSampleLength);
    check_run(count - kSampleLength, kSampleLength);
    int64_t limit = interpreter_.work() + kSamplingWork;
    for (int64_t i = 1; (i + 2) * kSampleLength <= max_elements_ && interpreter_.work() < limit; ++i) {
      // Multiples of the golden ratio spread evenly however early they stop, and align with no shape.
      double fraction = std::fmod(static_cast<double>(i) * std::numbers::phi, 1.0);
      check_run(static_cast<int64_t>(fraction * static_cast<double>(count - kSampleLength)), kSampleLength);
    }
    return mismatch;
  }

 private:
  std::optional<std::string> compare(int index, const Output& output, const Positions& positions) {
    const ir::Node& node = graph_[graph_.outputs[index]];
    Run expected = interpreter_.evaluate(graph_.outputs[index], positions);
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
  int64_t max_elements_;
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
                                         std::span<const Output> outputs, const CheckOptions& options) {
  Checker checker(graph, arguments, options);
  for (int index = 0; index < std::ssize(outputs); ++index) {
    if (std::optional<std::string> mismatch = checker.check(index, outputs[index])) return mismatch;
  }
  return std::nullopt;
}

}  // namespace fusewright::reference
