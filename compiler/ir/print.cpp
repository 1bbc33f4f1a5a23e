#include "compiler/ir/graph.h"
#include "compiler/ir/shape.h"

namespace fusewright::ir {
namespace {

std::string label(const Op& op) {
  return std::visit(
      Match{
          [](const Input& input) { return fmt::format("tensor argument {}", input.argument); },
          [](const Scalar& scalar) { return fmt::format("number argument {}", scalar.argument); },
          [](const Constant& constant) { return to_string(constant.number()); },
          [](const Extent& extent) { return fmt::format("extent {}", extent.value); },
          [](const Iota&) { return std::string("iota"); },
          [](const Random&) { return std::string("random"); },
          [](const Pointwise& p) {
            return fmt::format("{}{}", info(p.fn).name, p.approximate ? ".approx" : "");
          },
          [](const Cast& cast) { return std::string(cast.rounds ? "cast" : "promote"); },
          [](const Broadcast&) { return std::string("broadcast"); },
          [](const Permute& permute) { return fmt::format("permute[{}]", fmt::join(permute.order, ",")); },
          [](const Reshape&) { return std::string("reshape"); },
          [](const Slice& s) {
            return fmt::format("slice[axis {}, from {}, step {}]", s.axis, s.start, s.step);
          },
          [](const Concat& concat) { return fmt::format("concat[axis {}]", concat.axis); },
          [](const Contiguous&) { return std::string("contiguous"); },
          [](const Reduce& r) { return fmt::format("{}[{}]", name_of(r.combiner), fmt::join(r.axes, ",")); },
          [](const Scan& s) {
            return fmt::format("{}[axis {}{}]", name_of(s.yield), s.axis, s.reverse ? ", reverse" : "");
          },
          [](const Call& call) { return "call " + call.name; },
          [](const Stored&) { return std::string("stored"); },
      },
      op);
}

}  // namespace

std::string_view name_of(Scan::Yield yield) {
  constexpr std::string_view kNames[] = {"scan_before", "scan", "scan_last"};
  return kNames[static_cast<int>(yield)];
}

std::string to_string(const Graph& graph) {
  std::string text;
  std::vector<bool> live = live_nodes(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    const Node& node = graph[id];
    text += fmt::format("  %{}: {} = {}", id, describe(node.dtype, node.shape), label(node.op));
    text += node.operands.empty() ? "\n" : fmt::format("(%{})\n", fmt::join(node.operands, ", %"));
  }
  return text + fmt::format("  return %{}\n", fmt::join(graph.outputs, ", %"));
}

}  // namespace fusewright::ir
