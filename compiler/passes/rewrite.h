#pragma once

#include "compiler/ir/graph.h"

namespace fusewright::passes {

/// Builds a new graph from the live nodes, in order. `rule(result, id, node)` gets the old id and a copy of
/// the node whose operands are already in `result`, and returns the node that takes its place.
template <class Rule>
ir::Graph rewrite(const ir::Graph& graph, Rule rule) {
  ir::Graph result;
  std::vector<bool> live = live_nodes(graph);
  std::vector<ir::NodeId> moved(graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    ir::Node node = graph[id];
    for (ir::NodeId& operand : node.operands) operand = moved[operand];
    moved[id] = rule(result, id, std::move(node));
  }
  for (ir::NodeId output : graph.outputs) result.outputs.push_back(moved[output]);
  for (ir::NodeId anchor : graph.anchors) result.anchors.push_back(moved[anchor]);
  result.ranges = graph.ranges;
  return result;
}

}  // namespace fusewright::passes
