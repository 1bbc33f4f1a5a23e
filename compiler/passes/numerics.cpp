#include "compiler/passes/numerics.h"

#include "compiler/passes/rewrite.h"

namespace fusewright::passes {
namespace {

using namespace ir;

struct Use {
  int count = 0;
  bool needs_exact = false;
  /// A gate's error compounds from step to step. Of the cheaper forms, only division keeps f32 accuracy.
  bool is_in_gate = false;
};

// An approximate 6 / 3 is harmless once rounded to 16 bits, but not beneath a floor or a comparison.
bool magnifies_errors(const Node& node) {
  if (const auto* op = node.as<Pointwise>()) return info(op->fn).jumps || info(op->fn).compares;
  return !is_floating(node.dtype);
}

std::vector<Use> find_uses(const Graph& graph, const std::vector<NodeId>& roots) {
  std::vector<Use> uses(graph.size());
  for (NodeId root : roots) ++uses[root].count;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (uses[id].count == 0) continue;
    bool absorbs_errors = node.rounds() && is_half(node.dtype);
    for (NodeId operand : node.operands) {
      ++uses[operand].count;
      uses[operand].needs_exact |= magnifies_errors(node) || (uses[id].needs_exact && !absorbs_errors);
      uses[operand].is_in_gate |= uses[id].is_in_gate && !absorbs_errors;
    }
    if (node.is<Scan>()) uses[node.operands[0]].is_in_gate = true;
  }
  return uses;
}

bool has_cheaper_form(Fn fn) {
  return fn == Fn::div || fn == Fn::sqrt || fn == Fn::rsqrt || fn == Fn::exp || fn == Fn::exp2 ||
         fn == Fn::log || fn == Fn::log2 || fn == Fn::tanh || fn == Fn::erf;
}

// These have no exact results to lose, unlike 6 / 3 or log2(8). The quotient is a sigmoid's.
bool is_inexact_anyway(const Graph& graph, const Node& node) {
  if (!node.is(Fn::div)) return node.is(Fn::exp) || node.is(Fn::erf);
  const Node& divisor = graph[node.operands[1]];
  return divisor.is(Fn::add) && is_filled_with(graph, divisor.operands[0], 1) &&
         graph[divisor.operands[1]].is(Fn::exp);
}

// `sum` adds or subtracts, and its operand on `side` is a product.
NodeId contract(Graph& graph, const Node& sum, int side) {
  std::vector<NodeId> operands = graph[sum.operands[side]].operands;
  operands.push_back(sum.operands[1 - side]);
  if (sum.is(Fn::sub)) {
    NodeId& subtracted = side == 0 ? operands[2] : operands[0];
    subtracted = graph.apply(Fn::neg, {subtracted});
  }
  return graph.apply(Fn::fma, operands);
}

}  // namespace

Graph fix_numerics(const Graph& graph) {
  const std::vector<Use> overall = find_uses(graph, graph.roots()), forward = find_uses(graph, graph.anchors);
  return rewrite(graph, [&](Graph& result, NodeId id, Node node) {
    // What a backward recomputes is decided by the forward's uses alone, as it was there.
    const std::vector<Use>& uses = forward[id].count > 0 ? forward : overall;
    if (is_floating(node.dtype) && (node.is(Fn::add) || node.is(Fn::sub))) {
      for (int side : {0, 1}) {
        NodeId operand = graph[id].operands[side];
        if (graph[operand].is(Fn::mul) && uses[operand].count == 1) return contract(result, node, side);
      }
    }
    if (auto* op = std::get_if<Pointwise>(&node.op)) {
      op->approximate = is_half(node.dtype) && has_cheaper_form(op->fn) &&
                        (!uses[id].needs_exact || is_inexact_anyway(graph, graph[id])) &&
                        (op->fn == Fn::div || !uses[id].is_in_gate);
    }
    return result.add(std::move(node));
  });
}

}  // namespace fusewright::passes
