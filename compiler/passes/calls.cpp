#include "compiler/passes/calls.h"

#include "compiler/ir/shape.h"
#include "compiler/passes/rewrite.h"

namespace fusewright::passes {
namespace {

using namespace ir;

NodeId rounded(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  return is_exact_in_memory(graph, id) ? id : graph.add({{id}, Cast{.rounds = true}, node.dtype, node.shape});
}

}  // namespace

Graph erase_calls(const Graph& graph) {
  std::vector<bool> returned = returned_nodes(graph);
  return rewrite(graph, [&](Graph& result, NodeId id, Node node) {
    bool rounds = returned[id] && !node.is<Concat>();
    NodeId copy = node.is<Call>() ? node.operands[0] : result.add(std::move(node));
    return rounds ? rounded(result, copy) : copy;
  });
}

Graph store_calls(const Graph& graph, const std::vector<Layout>& layouts) {
  return rewrite(graph, [&](Graph& result, NodeId id, Node node) {
    const auto* call = node.as<Call>();
    if (!call) return result.add(std::move(node));
    const Node& value = graph[graph[id].operands[0]];
    bool changes_nothing =
        value.is<Contiguous>() && is_row_major(node.shape, layouts[value.operands[0]].strides);
    // A backward reads what its forward saved in place of the operation that made it.
    bool is_saved = result[node.operands[0]].is<Input>();
    if (call->nested || changes_nothing || is_saved) return node.operands[0];
    Stored stored{CutReason::eager, call->name, id - call->result};
    return result.view(std::move(stored), rounded(result, node.operands[0]), node.shape);
  });
}

}  // namespace fusewright::passes
