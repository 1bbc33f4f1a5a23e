#include "compiler/ir/graph.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/shape.h"

namespace fusewright::ir {
namespace {

bool is_pointwise(const Graph& graph, const Node& node, Fn fn) {
  FnInfo about = info(fn);
  if (std::ssize(node.operands) != about.arity) return false;
  DType dtype = graph[node.operands.back()].dtype;
  for (int i = 0; i < about.arity; ++i) {
    const Node& operand = graph[node.operands[i]];
    if (operand.shape != node.shape) return false;
    if (operand.dtype != (fn == Fn::select && i == 0 ? boolean : dtype)) return false;
  }
  return accepts(about.domain, dtype) && node.dtype == (about.compares ? boolean : dtype);
}

bool are_indices(const Node& indices, const Node& indexed, int axis) {
  return (indices.dtype == i32 || indices.dtype == i64) && indexed.shape.at(axis) > 0 &&
         with_extent(indexed.shape, axis, indices.shape.at(axis)) == indices.shape;
}

}  // namespace

bool is_well_formed(const Graph& graph, const Node& node) {
  if (node.is<Input>()) return node.operands.empty();
  if (node.is<Scalar, Constant, Extent>()) return node.operands.empty() && node.shape.empty();
  if (node.is<Iota>()) return node.dtype == i64 && node.shape.size() == 1;
  if (node.operands.empty()) return false;

  const Node& first = graph[node.operands[0]];
  bool same_type = first.dtype == node.dtype;
  return std::visit(
      Match{
          [&](const Pointwise& op) { return is_pointwise(graph, node, op.fn); },
          [&](const Random&) {
            auto is_single = [&](int i, DType dtype) {
              return graph[node.operands.at(i)].dtype == dtype && graph[node.operands[i]].shape.empty();
            };
            return node.dtype == i32 && is_single(0, i64) && is_single(1, i64) && is_single(2, boolean);
          },
          [&](const Cast&) { return first.shape == node.shape; },
          [&](const Broadcast&) { return same_type && broadcasts(first.shape, node.shape); },
          [&](const Permute& op) { return same_type && permuted(first.shape, op.order) == node.shape; },
          [&](const Reshape&) { return same_type && numel(first.shape) == numel(node.shape); },
          [&](const Slice& op) {
            int64_t count = node.shape.at(op.axis);
            auto inside = [&](int64_t at) { return count == 0 || (at >= 0 && at < first.shape[op.axis]); };
            return same_type && with_extent(first.shape, op.axis, count) == node.shape && inside(op.start) &&
                   inside(op.start + (count - 1) * op.step);
          },
          [&](const Concat& op) {
            const Node& second = graph[node.operands.at(1)];
            int64_t rest = node.shape.at(op.axis) - first.shape.at(op.axis);
            return same_type && second.dtype == node.dtype && rest > 0 && first.shape[op.axis] > 0 &&
                   with_extent(first.shape, op.axis, rest) == second.shape &&
                   with_extent(node.shape, op.axis, rest) == second.shape;
          },
          [&](const Reduce& op) {
            Shape kept = first.shape;
            int64_t count = 1;
            for (int axis : op.axes) count *= std::exchange(kept.at(axis), 1);
            return count > 1 && kept == node.shape && std::ranges::is_sorted(op.axes) &&
                   (yields_position(op.combiner) ? node.dtype == i64 : same_type);
          },
          [&](const Scan& op) {
            auto is = [&](int i, DType dtype, const Shape& shape) {
              return graph[node.operands.at(i)].dtype == dtype && graph[node.operands[i]].shape == shape;
            };
            Shape state = with_extent(first.shape, op.axis, 1);
            return same_type && !is_half(node.dtype) && first.shape[op.axis] > 1 &&
                   is(1, node.dtype, first.shape) && is(2, node.dtype, state) &&
                   is(3, boolean, first.shape) &&
                   node.shape == (op.yield == Scan::Yield::last ? state : first.shape);
          },
          [&](const Gather& op) {
            return same_type && are_indices(graph[node.operands.at(1)], first, op.axis) &&
                   graph[node.operands[1]].shape == node.shape;
          },
          [&](const Scatter& op) {
            const Node &indices = graph[node.operands.at(1)], &values = graph[node.operands.at(2)];
            return same_type && first.shape == node.shape && are_indices(indices, first, op.axis) &&
                   values.dtype == node.dtype && values.shape == indices.shape &&
                   !(op.adds && node.dtype == boolean);
          },
          [&](const auto&) { return same_type && first.shape == node.shape; },
      },
      node.op);
}

}  // namespace fusewright::ir
