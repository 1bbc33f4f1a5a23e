#include "compiler/passes/layouts.h"

#include <algorithm>

#include "compiler/ir/shape.h"

namespace fusewright::passes {
namespace {

using namespace ir;

Layout layout_of(const Graph& graph, const Node& node, const std::vector<Layout>& known) {
  if (node.operands.empty()) return {row_major(node.shape)};
  // Draws prefer no order, and nor does a mask made of them, so dropout keeps its input's layout.
  auto is_unordered = [&](NodeId id) {
    return std::ranges::count(known[id].strides, 0) == std::ssize(graph[id].shape);
  };
  if (node.is<Random, Pointwise>() && std::ranges::all_of(node.operands, is_unordered))
    return {Strides(node.shape.size())};
  const Node& source = graph[node.operands[0]];
  const Layout& from = known[node.operands[0]];
  auto viewed = [&](Strides strides) { return Layout{std::move(strides), from.view_of, from.offset}; };
  auto fresh = [&](size_t operand_count) {
    std::vector<const Strides*> operands(operand_count);
    for (size_t i = 0; i < operand_count; ++i) operands[i] = &known[node.operands[i]].strides;
    return Layout{dense_like(node.shape, operands)};
  };
  return std::visit(
      Match{
          [&](const Broadcast&) {
            Strides strides(node.shape.size() - source.shape.size());
            for (size_t axis = 0; axis < source.shape.size(); ++axis) {
              bool repeats = source.shape[axis] != node.shape[strides.size()];
              strides.push_back(repeats ? 0 : from.strides[axis]);
            }
            return viewed(strides);
          },
          [&](const Permute& op) { return viewed(permuted(from.strides, op.order)); },
          [&](const Reshape& op) {
            auto strides = reshaped_strides(source.shape, from.strides, node.shape);
            if (strides) return viewed(*strides);
            if (!op.cells) return Layout{row_major(node.shape)};
            Strides order = from.strides;
            order.erase(order.begin() + *op.cells + 1);
            return Layout{dense_like(node.shape, {&order})};
          },
          [&](const Slice& op) {
            Layout layout = from;
            if (numel(node.shape) > 0) layout.offset += op.start * from.strides[op.axis];
            if (node.shape[op.axis] > 1) layout.strides[op.axis] *= op.step;
            return layout;
          },
          [&](const Contiguous&) {
            return is_row_major(node.shape, from.strides) ? from : Layout{row_major(node.shape)};
          },
          [&](const Call& op) { return op.nested || source.is<Contiguous>() ? from : fresh(1); },
          [&](const Gather& op) { return op.keeps_order ? fresh(1) : Layout{row_major(node.shape)}; },
          [&](const Scatter&) { return fresh(1); },
          [&](const Scan&) { return fresh(2); },
          [&](const auto&) { return fresh(node.operands.size()); },
      },
      node.op);
}

}  // namespace

std::vector<Layout> infer_layouts(const Graph& graph, std::span<const Strides> arguments) {
  std::vector<bool> live = live_nodes(graph);
  std::vector<Layout> layouts(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    const auto* input = graph[id].as<Input>();
    layouts[id] =
        input ? Layout{arguments[input->argument], input->argument} : layout_of(graph, graph[id], layouts);
  }
  return layouts;
}

}  // namespace fusewright::passes
