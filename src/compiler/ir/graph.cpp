#include "compiler/ir/graph.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"
#include "compiler/ir/verify.h"

namespace fusewright::ir {
namespace {

// Walks from the outputs to the operands of each node that `passes_through`.
template <class Predicate>
std::vector<bool> reached_from_outputs(const Graph& graph, Predicate passes_through) {
  std::vector<bool> reached(graph.size());
  for (NodeId output : graph.outputs) reached[output] = true;
  for (NodeId anchor : graph.anchors) reached[anchor] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (!reached[id] || !passes_through(node)) continue;
    for (NodeId operand : std::span(node.operands).first(node.is<Call>() ? 1 : node.operands.size())) {
      reached[operand] = true;
    }
  }
  return reached;
}

}  // namespace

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

NodeId Graph::reduce(Combiner combiner, NodeId operand, std::vector<int> axes) {
  Shape shape = (*this)[operand].shape;
  for (int axis : axes) shape[axis] = 1;
  DType dtype = yields_position(combiner) ? i64 : (*this)[operand].dtype;
  return add({{operand}, Reduce{combiner, std::move(axes)}, dtype, std::move(shape)});
}

std::vector<bool> live_nodes(const Graph& graph) {
  return reached_from_outputs(graph, [](const Node&) { return true; });
}

bool is_exact_in_memory(const Graph& graph, NodeId id) {
  if (!is_half(graph[id].dtype)) return true;
  while (graph[id].is_view() || graph[id].is<Stored>()) id = graph[id].operands[0];
  const Node& node = graph[id];
  return node.is<Input>() || (node.is<Cast>() && node.as<Cast>()->rounds);
}

bool is_filled_with(const Graph& graph, NodeId id, double number) {
  while (graph[id].is_view()) id = graph[id].operands[0];
  return graph[id].is<Constant>() && graph[id].as<Constant>()->number().as<double>() == number;
}

std::vector<bool> returned_nodes(const Graph& graph) {
  auto rearranges = [](const Node& node) { return node.is_view() || node.is<Concat>(); };
  std::vector<bool> returned = reached_from_outputs(graph, rearranges);
  std::vector<bool> through_calls =
      reached_from_outputs(graph, [&](const Node& node) { return rearranges(node) || node.is<Call>(); });
  // A call stands for the nodes inside it, which hash-consing may share with another operation's insides.
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const auto* call = graph[id].as<Call>()) returned[id] = through_calls[id] && !call->nested;
  }
  return returned;
}

}  // namespace fusewright::ir
