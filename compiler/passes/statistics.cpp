#include "compiler/passes/statistics.h"

#include <cmath>
#include <set>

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
    bool promotes = node.is<Cast>() && !node.as<Cast>()->keeps_bits &&
                    !(node.rounds() && compute_type(node.dtype) != node.dtype) &&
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
  std::vector<Statistic> statistics(graph.size());
  std::set<const Node*> centres;
  for (NodeId id = 0; id < graph.size(); ++id) {
    statistics[id] = statistic_of(graph, graph[id]);
    if (statistics[id] != Statistic::squared_deviation) continue;
    centres.insert(&beneath_promotions(graph, graph[gap_of(graph, graph[id]).operands[1]].operands[0], true));
  }
  return rewrite(graph, [&](Graph& result, NodeId id, Node node) {
    if (auto* op = std::get_if<Reduce>(&node.op)) op->statistic = statistics[id];
    const NodeId copy = result.add(std::move(node));
    if (!centres.contains(&graph[id])) return copy;
    const Node& sum = beneath_promotions(result, result[copy].operands[0], /*and_reshapes=*/true);
    return exact_if_level(result, copy, sum.operands[0], sum.as<Reduce>()->axes);
  });
}

NodeId exact_if_level(Graph& graph, NodeId mean, NodeId element, const std::vector<int>& axes) {
  // An f32 has digits to spare for the sum of this many equal 16-bit values.
  const Node* source = &beneath_promotions(graph, element);
  while (source->is_view()) source = &beneath_promotions(graph, source->operands[0]);
  const Node& stored = *source;
  const int64_t count = count_over(graph[element].shape, axes),
                spare = stored.dtype == bf16 ? 1 << 16 : 1 << 13;
  if (count == 2 || (is_narrow(stored.dtype) && (stored.is<Input>() || stored.rounds()) && count <= spare))
    return mean;

  const Node& like = graph[mean];
  auto extreme = [&](Combiner combiner) {
    NodeId id = graph.reduce(combiner, element, axes, Statistic::level);
    if (graph[id].shape != like.shape) id = graph.view(Reshape{}, id, like.shape);
    return graph[id].dtype == like.dtype ? id : graph.add({{id}, Cast{}, like.dtype, like.shape});
  };
  const NodeId greatest = extreme(Combiner::max), least = extreme(Combiner::min);
  const NodeId infinity = graph.view(Broadcast{}, graph.constant(INFINITY, like.dtype), like.shape);
  const NodeId is_finite = graph.apply(Fn::lt, {graph.apply(Fn::abs, {mean}), infinity});
  return graph.apply(
      Fn::select,
      {graph.apply(Fn::bit_and, {graph.apply(Fn::eq, {greatest, least}), is_finite}), greatest, mean});
}

const Node& gap_of(const Graph& graph, const Node& statistic) {
  return beneath_promotions(graph, beneath_promotions(graph, statistic.operands[0]).operands[0]);
}

}  // namespace fusewright::passes
