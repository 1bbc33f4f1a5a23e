#include "compiler/ir/graph.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"

namespace fusewright::ir {

Number Constant::number() const {
  if (kind == f64) return std::bit_cast<double>(bits);
  return kind == boolean ? Number(bits != 0) : Number(bits);
}

void NumberRange::check(Number number) const {
  auto value = number.as<double>();
  if (std::isnan(value) || value < low || value > high) throw Error("{}, got {}", requirement, number);
}

NodeId Graph::add(Node node) {
  if (!is_well_formed(*this, node)) {
    throw Error("internal error: a malformed node of kind {} yields {}", node.op.index(),
                describe(node.dtype, node.shape));
  }
  auto [entry, is_new] = ids_.try_emplace(std::move(node), size());
  if (is_new) nodes_.push_back(&entry->first);
  return entry->second;
}

NodeId Graph::constant(Number number, DType dtype, bool is_number) {
  number = convert(number, compute_type(dtype));
  return add({{}, Constant{number.dtype(), bits_of(number)}, dtype, {}, is_number});
}

NodeId Graph::apply(Fn fn, std::vector<NodeId> operands) {
  const Node& last = (*this)[operands.back()];
  bool is_number = std::ranges::all_of(operands, [&](NodeId id) { return (*this)[id].is_number; });
  return add(
      {std::move(operands), Pointwise{fn}, info(fn).compares ? boolean : last.dtype, last.shape, is_number});
}

NodeId Graph::view(Op op, NodeId operand, Shape shape) {
  return add({{operand}, std::move(op), (*this)[operand].dtype, std::move(shape)});
}

NodeId Graph::reduce(Combiner combiner, NodeId operand, std::vector<int> axes, Statistic statistic) {
  Shape shape = (*this)[operand].shape;
  for (int axis : axes) shape[axis] = 1;
  DType dtype = yields_position(combiner) ? i64 : (*this)[operand].dtype;
  return add({{operand}, Reduce{combiner, std::move(axes), statistic}, dtype, std::move(shape)});
}

std::vector<NodeId> Graph::roots() const {
  std::vector<NodeId> all = outputs;
  all.insert(all.end(), anchors.begin(), anchors.end());
  return all;
}

std::vector<bool> reached_from(const Graph& graph, const std::vector<NodeId>& roots,
                               const std::function<bool(NodeId)>& passes_through) {
  std::vector<bool> reached(graph.size());
  for (NodeId root : roots) reached[root] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!reached[id] || !passes_through(id)) continue;
    for (NodeId source : graph[id].sources()) reached[source] = true;
  }
  return reached;
}

std::vector<bool> live_nodes(const Graph& graph) {
  return reached_from(graph, graph.roots(), [](NodeId) { return true; });
}

bool is_exact_in_memory(const Graph& graph, NodeId id) {
  if (!is_narrow(graph[id].dtype)) return true;
  for (std::set<NodeId> pending = {id}; !pending.empty();) {
    const NodeId last = pending.extract(std::prev(pending.end())).value();
    const Node& node = graph[last];
    if (node.is<Concat>()) {
      pending.insert(node.operands.begin(), node.operands.end());
    } else if (node.is_view() || node.is<Stored, Gather>()) {
      pending.insert(node.operands[0]);
    } else if (!node.is<Input>() && !node.rounds() &&
               !(node.dtype != f8_e8m0 && is_filled_with(graph, last, 0))) {
      return false;
    }
  }
  return true;
}

bool is_filled_with(const Graph& graph, NodeId id, double number) {
  while (graph[id].is_view()) id = graph[id].operands[0];
  return graph[id].is<Constant>() && graph[id].as<Constant>()->number().as<double>() == number;
}

std::vector<bool> returned_nodes(const Graph& graph) {
  auto rearranges = [&](NodeId id) { return graph[id].is_view() || graph[id].is<Concat>(); };
  std::vector<bool> returned = reached_from(graph, graph.roots(), rearranges);
  std::vector<bool> through_calls =
      reached_from(graph, graph.roots(), [&](NodeId id) { return rearranges(id) || graph[id].is<Call>(); });
  // A call stands for the nodes inside it, which hash-consing may share with another operation's insides.
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].is<Call>())
      returned[id] = (through_calls[id] || graph[id].as<Call>()->rounds) && graph[id].is_operation();
  }
  return returned;
}

}  // namespace fusewright::ir
