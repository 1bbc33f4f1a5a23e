// The reference evaluates the backward graph that the rules wrote, so it cannot see a wrong rule. Here the
// gradients of random graphs are held against finite differences instead, in f64 and with no kernel.

#include <gtest/gtest.h>

#include <cmath>

#include "fuzz/agreement.h"
#include "fuzz/tracer.h"
#include "runtime/call.h"

namespace fusewright::fuzz {
namespace {

using Lists = std::vector<std::vector<double>>;

constexpr double kNudge = 1e-6;
// Of the sum of the magnitudes that make up a directional derivative.
constexpr double kSlopeTolerance = 1e-4;
constexpr int64_t kMaxDifferencedElements = 300;

ir::Graph graph_of(const Function& function, const std::vector<Argument>& arguments) {
  return runtime::trace({function.definition(), detail::borrow(arguments)});
}

Lists values_of(const ir::Graph& graph, const std::vector<Argument>& arguments) {
  std::vector<reference::Argument> given = for_reference(arguments);
  Lists lists(graph.outputs.size());
  for (int i = 0; i < std::ssize(lists); ++i)
    for (Number number : reference::evaluate(graph, given, i)) lists[i].push_back(number.as<double>());
  return lists;
}

// A rounding hides a nudge, and a gradient that the user has replaced is not the function's.
bool can_be_differenced(const ir::Graph& graph, const std::string& text) {
  std::vector<bool> moves(graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    moves[id] =
        is_floating(node.dtype) &&
        (node.is<ir::Input>() || std::ranges::any_of(node.operands, [&](int at) { return moves[at]; }));
    if (moves[id] && node.dtype != f64) return false;
  }
  return text.find("detach") == std::string::npos && text.find("with_gradient") == std::string::npos;
}

struct Dot {
  double value = 0, magnitude = 0;
};

Dot dot(const Lists& a, const Lists& b) {
  Dot total;
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < a[i].size(); ++j) {
      total.value += a[i][j] * b[i][j];
      total.magnitude += std::abs(a[i][j] * b[i][j]);
    }
  }
  return total;
}

// Whether the gradient is right along one random direction; nothing, where the function is not smooth.
std::optional<bool> has_right_slope(const Recipe& recipe) {
  Experiment experiment = prepare(recipe);
  manual_seed(recipe.seed);
  std::vector<Argument> arguments;
  std::vector<size_t> floats;
  Lists direction;
  for (Input input : experiment.trial.inputs) {
    auto* placement = std::get_if<Placement>(&input);
    if (placement && is_floating(placement->dtype)) {
      placement->dtype = f64;
      placement->seed = arguments.size();  // Equal tensors would tie.
      if (placement->fill > Fill::fraction) placement->fill = Fill::normal;
      floats.push_back(arguments.size());
      direction.push_back(randn(placement->shape, f64).to_vector<double>());
    }
    arguments.push_back(placement ? Argument(Guarded(*placement, cpu).tensor()) : std::get<Number>(input));
  }
  ir::Graph forward = graph_of(experiment.trial.function, arguments);
  if (floats.empty() || !can_be_differenced(forward, experiment.lambda)) return std::nullopt;

  std::vector<Argument> with_cotangents = arguments;
  Lists cotangents;
  for (ir::NodeId id : forward.outputs) {
    Tensor dy = forward[id].dtype == f64 ? randn(forward[id].shape, f64) : zeros(forward[id].shape, f64);
    cotangents.push_back(dy.to_vector<double>());
    with_cotangents.emplace_back(dy);
  }
  auto loss = [&](double nudge) {
    std::vector<Argument> moved = arguments;
    for (size_t i = 0; i < floats.size(); ++i) {
      const Tensor& x = std::get<Tensor>(arguments[floats[i]]);
      std::vector<double> values = x.to_vector<double>();
      for (size_t j = 0; j < values.size(); ++j) values[j] += nudge * direction[i][j];
      moved[floats[i]] = tensor(values, x.shape(), f64);
    }
    return dot(values_of(forward, moved), cotangents);
  };
  Function backward = vjp(experiment.trial.function).flattened(static_cast<int>(arguments.size()));
  Dot slope = dot(values_of(graph_of(backward, with_cotangents), with_cotangents), direction);
  Dot here = loss(0);
  double ahead = (loss(kNudge).value - here.value) / kNudge,
         behind = (here.value - loss(-kNudge).value) / kNudge;
  double tolerance = kSlopeTolerance * (slope.magnitude + kSlopeTolerance * (1 + here.magnitude));
  bool is_too_steep = slope.magnitude * kNudge > 1 + here.magnitude;
  if (is_too_steep || !std::isfinite(tolerance) || !(std::abs(ahead - behind) <= tolerance))
    return std::nullopt;
  return std::abs((ahead + behind) / 2 - slope.value) <= tolerance;
}

TEST(RandomGraphs, HaveGradientsThatMatchFiniteDifferences) {
  constexpr int kGraphs = 1000;
  int first = testing::GTEST_FLAG(random_seed) * kGraphs, checked = 0;
  for (int seed = first; seed < first + kGraphs; ++seed) {
    Recipe recipe = draw_recipe(seed);
    recipe.eager = false;
    if (bulk_of(recipe.steps[0].input->shape) > kMaxDifferencedElements) continue;
    std::optional<bool> is_right = has_right_slope(recipe);
    checked += is_right.has_value();
    if (is_right != false) continue;
    auto fails = [](const Recipe& candidate) { return has_right_slope(candidate) == false; };
    ADD_FAILURE() << to_cpp(prepare(shrink(recipe, fails, /*seconds=*/2)), fmt::format("graph_{}", seed));
  }
  EXPECT_GT(checked, kGraphs / 5);
}

}  // namespace
}  // namespace fusewright::fuzz
