#include "fuzz/agreement.h"

#include <limits>
#include <map>

#include "compiler/ir/shape.h"
#include "compiler/passes/rewrite.h"
#include "compiler/passes/statistics.h"
#include "runtime/call.h"

namespace fusewright::fuzz {
namespace {

/// A node, and the elements that the call gave it.
struct Known {
  ir::NodeId node;
  Tensor elements;
};

Tensor reshaped_copy(const Tensor& x, const Shape& shape) {
  auto copy = std::make_shared<Tensor>(empty(x.shape(), x.dtype()));
  copy->copy_from(x);
  return view(copy->data(), shape, ir::row_major(shape), x.dtype(), cpu, copy);
}

Tensor unpermuted(const Tensor& x, const std::vector<int>& order) {
  std::vector<int> back(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) back[order[axis]] = axis;
  return x.permute(back);
}

// An output also tells the value that it is a rearrangement of. Inside a call, that may be one which other
// operations see unrounded, or which eager mode computes afresh.
Known deepest_known(const ir::Graph& graph, bool is_eager, Known output) {
  std::vector<bool> returned = ir::returned_nodes(graph);
  Known deepest = output;
  while (graph[output.node].is<ir::Call, ir::Permute, ir::Reshape, ir::Contiguous>()) {
    const ir::Node& node = graph[output.node];
    output.node = node.operands[0];
    if (node.is<ir::Permute>()) output.elements = unpermuted(output.elements, node.as<ir::Permute>()->order);
    if (node.is<ir::Reshape>()) output.elements = reshaped_copy(output.elements, graph[output.node].shape);
    if (returned[output.node] || !(is_eager || is_half(node.dtype))) deepest = output;
  }
  return deepest;
}

}  // namespace

std::optional<std::string> find_disagreement(const Function& function, const std::vector<Argument>& arguments,
                                             const std::vector<Tensor>& outputs) {
  if (outputs.size() < 2) return std::nullopt;
  bool is_eager = function.definition().eager;
  ir::Graph graph = runtime::trace({function.definition(), detail::borrow(arguments)});
  // A norm takes the mean of equal values from the values, and so not from a sum that is returned beside it.
  if (!is_eager) graph = passes::mark_statistics(graph);
  std::vector<Tensor> elements;
  std::map<ir::NodeId, int> told_by;  // The first output to tell each node's value.
  for (int i = 0; i < std::ssize(outputs); ++i) {
    Known own = {graph.outputs[i], outputs[i].to(cpu)}, deepest = deepest_known(graph, is_eager, own);
    elements.push_back(told_by.try_emplace(deepest.node, i).second ? deepest.elements : own.elements);
  }

  // Those who read such a node get that output as a further argument.
  std::map<int, ir::NodeId> computed;
  ir::Graph pinned = passes::rewrite(graph, [&](ir::Graph& result, ir::NodeId id, ir::Node node) {
    if (node.is<ir::Call>()) node.operands.resize(1);
    ir::NodeId copy = result.add(std::move(node));
    if (!told_by.contains(id)) return copy;
    computed[told_by[id]] = copy;
    int position = static_cast<int>(arguments.size()) + told_by[id];
    return result.add({{}, ir::Input{position}, graph[id].dtype, graph[id].shape});
  });
  for (auto [output, node] : computed) pinned.outputs[output] = node;

  std::vector<reference::Argument> given = for_reference(arguments);
  std::vector<reference::Output> results;
  for (const Tensor& x : elements) {
    given.push_back({x.data(), x.strides()});
    results.push_back({x.data(), x.strides()});
  }
  return reference::find_mismatch(pinned, given, results, {is_eager, std::numeric_limits<int64_t>::max()});
}

std::vector<reference::Argument> for_reference(const std::vector<Argument>& arguments) {
  std::vector<reference::Argument> given;
  for (const Argument& argument : arguments) {
    const auto* x = std::get_if<Tensor>(&argument);
    given.push_back(x ? reference::Argument{x->data(), x->strides()}
                      : reference::Argument{.number = std::get<Number>(argument)});
  }
  return given;
}

}  // namespace fusewright::fuzz
