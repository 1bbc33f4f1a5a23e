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
          [](const Cast& cast) {
            return std::string(cast.keeps_bits ? "bitcast" : cast.rounds ? "cast" : "promote");
          },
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
          [](const Gather& g) { return fmt::format("gather[axis {}]", g.axis); },
          [](const Scatter& s) { return fmt::format("scatter{}[axis {}]", s.adds ? "_add" : "", s.axis); },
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

std::string_view text_of(CutReason reason) {
  switch (reason) {
    case CutReason::requested: return "the function materializes it";
    case CutReason::eager: return "eager mode stores every operation's result";
    case CutReason::other_axes: return "it is reduced over other axes than the rest of the kernel";
    case CutReason::outside_its_row: return "the reduction is read outside its own row";
    case CutReason::other_row_shape: return "its rows have another shape than their reader's";
    case CutReason::other_size: return "the sizes differ";
    case CutReason::no_common_refinement:
      return "the reshape's axes have no common refinement with its operand's";
    case CutReason::many_positions: return "it is wanted at many different positions";
    case CutReason::long_view_chain: return "it lies in a long chain of views";
    case CutReason::scan_beside_reduction: return "a scan and a reduction cannot share a kernel";
    case CutReason::second_scan: return "a kernel holds one scan";
    case CutReason::scan_not_in_order: return "the scan is not read whole and in order";
    case CutReason::scan_axis_split: return "a reshape splits the scan's axis unevenly in memory";
    case CutReason::last_state_too_early: return "the last state is not known until the scan has ended";
    case CutReason::shared_reduction: return "several kernels read the reduction";
    case CutReason::shared_scan: return "several kernels read the scan";
    case CutReason::two_stages: return "the reduction takes two stages in this layout";
    case CutReason::shared_by_batch:
      return "the whole batch shares it, and its bits must not depend on the batch";
    case CutReason::across_rows: return "it is taken across the rows of a kernel, and known only after that";
    case CutReason::repeated_along_short_axis:
      return "repeated along a short axis, it can be read in whole vectors";
    case CutReason::too_large: return "the kernel would be too large";
    case CutReason::input_still_read: return "its output is an input that is still being read";
    case CutReason::repeated: return "it would be computed again wherever it is repeated, or in each pass";
    case CutReason::shared_work: return "several kernels would each compute it";
    case CutReason::scatter: return "a scatter writes to memory";
    case CutReason::gathered: return "it is gathered along an axis that its kernel must know in advance";
  }
  __builtin_unreachable();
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
