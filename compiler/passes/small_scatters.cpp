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

NodeId filled_like(Graph& graph, NodeId like, int64_t number) {
  return graph.view(Broadcast{}, graph.constant(number, graph[like].dtype), graph[like].shape);
}

/// The position that each of a scatter's indices names, or -1 if it is out of range. `numbers` holds each
/// element's own position.
NodeId named_positions(Graph& graph, const Node& node, NodeId numbers) {
  const auto& [axis, rule, adds] = *node.as<Scatter>();
  const NodeId indices = node.operands[1];
  const Shape& shape = graph[indices].shape;
  const DType dtype = graph[numbers].dtype;
  // A gather wraps and reports, and gives 0 for a bad index. But no reduction across the rows can join it.
  if (rule.wraps || !rule.skips) {
    const NodeId from_one = graph.apply(Fn::add, {numbers, filled_like(graph, numbers, 1)});
    const NodeId gathered = graph.add({{from_one, indices}, Gather{axis, rule}, dtype, shape});
    return graph.apply(Fn::sub, {gathered, filled_like(graph, gathered, 1)});
  }
  const NodeId wide = graph[indices].dtype == i64 ? indices : graph.add({{indices}, Cast{}, i64, shape});
  const NodeId end = graph.view(Broadcast{}, graph.add({{}, Extent{node.shape[axis]}, i64, {}}), shape);
  const NodeId is_valid = graph.apply(Fn::bit_and, {graph.apply(Fn::le, {filled_like(graph, wide, 0), wide}),
                                                    graph.apply(Fn::lt, {wide, end})});
  const NodeId narrow =
      graph[indices].dtype == dtype ? indices : graph.add({{indices}, Cast{}, dtype, shape});
  return graph.apply(Fn::select, {is_valid, narrow, filled_like(graph, narrow, -1)});
}

NodeId as_selects(Graph& graph, const Node& node, OneHots& one_hots) {
  const auto& [axis, rule, adds] = *node.as<Scatter>();
  const Shape& indexed = graph[node.operands[1]].shape;
  const int64_t extent = node.shape[axis];
  auto everywhere = [&](NodeId id) { return graph.view(Broadcast{}, id, node.shape); };
  auto at = [&](NodeId id, int64_t k) {
    return everywhere(graph.view(Slice{axis, k, 1}, id, with_extent(indexed, axis, 1)));
  };

  const DType dtype = extent < INT32_MAX ? i32 : i64;
  NodeId numbers = graph.add({{graph.add({{}, Iota{}, i64, {extent}})}, Cast{}, dtype, {extent}});
  numbers = everywhere(graph.view(Reshape{}, numbers, with_extent(Shape(indexed.size(), 1), axis, extent)));
  const NodeId named = named_positions(graph, node, numbers);

  const NodeId base = node.operands[0];
  if (indexed[axis] == 1 && is_filled_with(graph, base, 0) && !is_storage_only(node.dtype)) {
    const NodeId zeros = filled_like(graph, node.operands[2], 0);
    const NodeId value = adds ? graph.apply(Fn::add, {zeros, node.operands[2]}) : node.operands[2];
    const NodeId is_named = graph.apply(Fn::eq, {numbers, everywhere(named)});
    const NodeId result = graph.apply(Fn::select, {is_named, everywhere(value), base});
    one_hots[result] = {
        axis,
        graph.apply(Fn::select, {graph.apply(Fn::lt, {named, filled_like(graph, named, 0)}), zeros, value})};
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
