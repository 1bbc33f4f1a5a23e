#include "compiler/passes/small_scatters.h"

#include <algorithm>
#include <map>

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

/// A value that is 0 but for one place along `axis`, whose `element` is therefore its sum.
struct OneHot {
  int axis;
  NodeId element;
};
using OneHots = std::map<NodeId, OneHot>;

NodeId as_selects(Graph& graph, const Node& node, OneHots& one_hots) {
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
  if (indexed[axis] == 1 && is_filled_with(graph, base, 0) && !is_storage_only(node.dtype)) {
    auto zeros = [&](DType type) { return graph.view(Broadcast{}, graph.constant(0, type), indexed); };
    const NodeId value =
        adds ? graph.apply(Fn::add, {zeros(node.dtype), node.operands[2]}) : node.operands[2];
    const NodeId is_named = graph.apply(Fn::eq, {numbers, everywhere(named)});
    const NodeId result = graph.apply(Fn::select, {is_named, everywhere(value), base});
    one_hots[result] = {axis, graph.apply(Fn::select, {graph.apply(Fn::eq, {named, zeros(dtype)}),
                                                       zeros(node.dtype), value})};
    return result;
  }
  NodeId result = adds ? everywhere(graph.constant(-0.0, node.dtype)) : base;
  for (int64_t k = 0; k < indexed[axis]; ++k) {
    NodeId value = at(node.operands[2], k);
    if (adds && k > 0) value = graph.apply(Fn::add, {result, value});
    result = graph.apply(Fn::select, {graph.apply(Fn::eq, {numbers, at(named, k)}), value, result});
  }
  return adds ? graph.apply(Fn::add, {base, result}) : result;
}

/// A loss's gradient sums a one-hot row, which would otherwise turn a map into a pass over the row.
NodeId past_one_hot(Graph& graph, const Node& node, OneHots& one_hots) {
  const auto found =
      node.is<Cast, Contiguous, Reshape, Reduce>() ? one_hots.find(node.operands[0]) : one_hots.end();
  if (found == one_hots.end()) return graph.add(node);
  const auto [axis, element] = found->second;
  if (const auto* reduce = node.as<Reduce>()) {
    const bool is_its_sum = reduce->combiner == Combiner::sum && reduce->axes == std::vector{axis};
    return is_its_sum && node.dtype == graph[element].dtype ? element : graph.add(node);
  }
  const NodeId result = graph.add(node);
  const Shape& before = graph[node.operands[0]].shape;
  const bool keeps_axis = std::ssize(node.shape) > axis &&
                          std::equal(before.begin(), before.begin() + axis + 1, node.shape.begin());
  // One of the 8-bit floats has no 0, and the bits of -0 are not 0.
  if (keeps_axis && !is_storage_only(node.dtype) && !(node.is<Cast>() && node.as<Cast>()->keeps_bits))
    one_hots[result] = {axis, graph.add({{element}, node.op, node.dtype, with_extent(node.shape, axis, 1)})};
  return result;
}

}  // namespace

Graph select_small_scatters(Graph graph) {
  bool has_any = false;
  for (NodeId id = 0; id < graph.size(); ++id) has_any |= is_small_scatter(graph, graph[id]);
  if (!has_any) return graph;
  OneHots one_hots;
  return rewrite(graph, [&](Graph& result, NodeId, const Node& node) {
    return is_small_scatter(result, node) ? as_selects(result, node, one_hots)
                                          : past_one_hot(result, node, one_hots);
  });
}

}  // namespace fusewright::passes
