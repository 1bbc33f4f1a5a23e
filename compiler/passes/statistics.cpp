#include "compiler/passes/statistics.h"

#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"
#include "compiler/passes/rewrite.h"

namespace fusewright::passes {
namespace {

using namespace ir;

// Looks beneath promotions that change no bit and, if asked, beneath reshapes.
const Node& beneath_promotions(const Graph& graph, NodeId id, bool and_reshapes = false) {
  for (;; id = graph[id].operands[0]) {
    const Node& node = graph[id];
    bool promotes = node.is<Cast>() && !(node.rounds() && compute_type(node.dtype) != node.dtype) &&
                    compute_type(graph[node.operands[0]].dtype) == compute_type(node.dtype);
    if (!promotes && !(and_reshapes && node.is<Reshape>())) return node;
  }
}

bool is_count(const Graph& graph, NodeId id, int64_t count) {
  while (graph[id].is_view() || (graph[id].is<Cast>() && !graph[id].rounds())) id = graph[id].operands[0];
  const auto* extent = graph[id].as<Extent>();
  return extent ? extent->value == count : is_filled_with(graph, id, static_cast<double>(count));
}

Statistic statistic_of(const Graph& graph, const Node& sum) {
  const auto* op = sum.as<Reduce>();
  if (!op || op->combiner != Combiner::sum || !is_floating(sum.dtype)) return Statistic::none;
  const Node& term = beneath_promotions(graph, sum.operands[0]);
  bool is_square = term.is(Fn::mul) && term.operands[0] == term.operands[1];
  if (!is_square && !term.is(Fn::exp)) return Statistic::none;
  const Node& gap = beneath_promotions(graph, term.operands[0]);
  if (!gap.is(Fn::sub) || !graph[gap.operands[1]].is<Broadcast>()) return Statistic::none;

  // Each row must get its own centre.
  NodeId repeated = graph[gap.operands[1]].operands[0];
  Shape rows = graph[repeated].shape;
  rows.insert(rows.begin(), sum.shape.size() - rows.size(), 1);
  if (rows != sum.shape) return Statistic::none;

  auto reduces_element = [&](NodeId id, Combiner combiner) {
    const Node& node = beneath_promotions(graph, id, /*and_reshapes=*/true);
    return node.is<Reduce>() && *node.as<Reduce>() == Reduce{combiner, op->axes} &&
           &beneath_promotions(graph, node.operands[0]) == &beneath_promotions(graph, gap.operands[0]);
  };
  if (!is_square)
    return reduces_element(repeated, Combiner::max) ? Statistic::exp_below_max : Statistic::none;
  const Node& centre = beneath_promotions(graph, repeated, /*and_reshapes=*/true);
  bool is_mean = centre.is(Fn::div) && reduces_element(centre.operands[0], Combiner::sum) &&
                 is_count(graph, centre.operands[1], count_over(gap.shape, op->axes));
  return is_mean ? Statistic::squared_deviation : Statistic::none;
}

}  // namespace

Graph mark_statistics(const Graph& graph) {
  return rewrite(graph, [&](Graph& result, NodeId id, Node node) {
    if (auto* op = std::get_if<Reduce>(&node.op)) op->statistic = statistic_of(graph, graph[id]);
    return result.add(std::move(node));
  });
}

const Node& gap_of(const Graph& graph, const Node& statistic) {
  return beneath_promotions(graph, beneath_promotions(graph, statistic.operands[0]).operands[0]);
}

}  // namespace fusewright::passes
