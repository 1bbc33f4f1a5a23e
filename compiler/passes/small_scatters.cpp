#include "compiler/passes/small_scatters.h"

#include "compiler/ir/shape.h"
#include "compiler/passes/rewrite.h"

namespace fusewright::passes {
namespace {

using namespace ir;

// Each index costs every element about three instructions. Along a short axis a launch costs more than that.
constexpr int64_t kMaxComparedIndices = 4, kMaxIndicesOfShortAxis = 8, kShortScatterAxis = 512;

bool is_small_scatter(const Graph& graph, const Node& node) {
  const auto* scatter = node.as<Scatter>();
  if (!scatter) return false;
  NodeId base = node.operands[0];
  while ((graph[base].is_view() && !graph[base].is<Broadcast>()) || graph[base].is<Stored>() ||
         (graph[base].is<Cast>() && graph[graph[base].operands[0]].dtype == node.dtype))
    base = graph[base].operands[0];
  const bool is_short = node.shape[scatter->axis] <= kShortScatterAxis;
  return !graph[base].is<Input, Scatter, Concat>() &&
         graph[node.operands[1]].shape[scatter->axis] <=
             (is_short ? kMaxIndicesOfShortAxis : kMaxComparedIndices);
}

NodeId as_selects(Graph& graph, const Node& node) {
  const auto& [axis, rule, adds] = *node.as<Scatter>();
  const Shape& indexed = graph[node.operands[1]].shape;
  const int64_t extent = node.shape[axis];
  auto everywhere = [&](NodeId id) { return graph.view(Broadcast{}, id, node.shape); };
  auto at = [&](NodeId id, int64_t k) {
    return everywhere(graph.view(Slice{axis, k, 1}, id, with_extent(indexed, axis, 1)));
  };

  // A gather from 1, 2, 3, ... wraps and checks the indices, and gives 0 for one that is out of range.
  const DType dtype = extent < INT32_MAX ? i32 : i64;
  NodeId numbers = graph.add({{graph.add({{}, Iota{}, i64, {extent}})}, Cast{}, dtype, {extent}});
  numbers = graph.apply(Fn::add, {numbers, graph.view(Broadcast{}, graph.constant(1, dtype), {extent})});
  numbers = everywhere(graph.view(Reshape{}, numbers, with_extent(Shape(indexed.size(), 1), axis, extent)));
  const NodeId named = graph.add({{numbers, node.operands[1]}, Gather{axis, rule}, dtype, indexed});

  const NodeId base = node.operands[0];
  NodeId result = adds ? everywhere(graph.constant(-0.0, node.dtype)) : base;
  for (int64_t k = 0; k < indexed[axis]; ++k) {
    NodeId value = at(node.operands[2], k);
    if (adds && k > 0) value = graph.apply(Fn::add, {result, value});
    result = graph.apply(Fn::select, {graph.apply(Fn::eq, {numbers, at(named, k)}), value, result});
  }
  return adds ? graph.apply(Fn::add, {base, result}) : result;
}

}  // namespace

Graph select_small_scatters(Graph graph) {
  bool has_any = false;
  for (NodeId id = 0; id < graph.size(); ++id) has_any |= is_small_scatter(graph, graph[id]);
  if (!has_any) return graph;
  return rewrite(graph, [](Graph& result, NodeId, Node node) {
    return is_small_scatter(result, node) ? as_selects(result, node) : result.add(std::move(node));
  });
}

}  // namespace fusewright::passes
