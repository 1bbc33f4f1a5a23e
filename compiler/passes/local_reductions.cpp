#include "compiler/passes/local_reductions.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/ir/rows.h"
#include "compiler/ir/shape.h"
#include "compiler/passes/layouts.h"
#include "compiler/passes/rewrite.h"

namespace fusewright::passes {
namespace {

using namespace ir;

// The operations that all the copies of an operand may come to, which leaves room in a kernel for its users.
constexpr int64_t kMaxUnrolledOperations = 300;
// So few copies of a row reduction still share their loads well.
constexpr int64_t kMaxCopiedRows = 4;
// A dense row of a multiple of this many elements fills vectors as it is.
constexpr int64_t kFullRow = 16;

// A draw that shares its counter with no neighbour.
constexpr int64_t kOperationsOfADraw = 20;

// A scan is local if its steps lie within this many elements of memory. A warp would scan them in scraps.
constexpr int64_t kMaxLocalScan = 24;

// The reductions and short scans over the same axes of the same shape, which are best all local or all not.
struct Family {
  std::vector<NodeId> operands;
  bool is_local = false;
};

class Chooser {
 public:
  Chooser(const Graph& graph, std::span<const Strides> arguments, bool at_any_size)
      : graph_(graph), layouts_(infer_layouts(graph, arguments)), at_any_size_(at_any_size) {
    std::vector<bool> live = live_nodes(graph);
    std::vector<Rows> order;
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      if (!live[id]) continue;
      if (node.is<Scan>() && !is_short_scan(id, at_any_size))
        at_any_size_ = true;
      else if (node.is<Scan>())
        short_scans_.insert(id);
      if (!is_member(id)) continue;
      Family& family = families_[rows_of(graph, node)];
      if (family.operands.empty()) order.push_back(rows_of(graph, node));
      family.operands.insert(family.operands.end(), node.operands.begin(), node.operands.end());
    }
    for (const Rows& rows : order) families_[rows].is_local = choose(rows);
  }

  bool is_local(NodeId id) const {
    return is_member(id) && families_.at(rows_of(graph_, graph_[id])).is_local;
  }

 private:
  bool is_member(NodeId id) const { return graph_[id].is<Reduce>() || short_scans_.contains(id); }

  bool is_short_scan(NodeId id, bool at_any_size) const {
    const Scan& scan = *graph_[id].as<Scan>();
    const NodeId input = graph_[id].operands[1];
    const Shape& shape = graph_[input].shape;
    const Strides strides =
        dense_like(shape, {&layouts_[input].strides, &layouts_[graph_[id].operands[0]].strides});
    return scan.schedule == Scan::Schedule::automatic &&
           shape[scan.axis] * strides[scan.axis] <= kMaxLocalScan &&
           (at_any_size ? strides[scan.axis] == 1 : numel(shape) >= kMinUnrolledElements);
  }

  bool choose(const Rows& rows) const {
    const int64_t count = rows.length(), elements = numel(rows.shape);
    if (count > kMaxShortAxis || elements == 0) return false;
    if (families_.size() == 1 && !at_any_size_ && elements < kMinUnrolledElements) return false;
    Operands operands = survey(rows);
    if (operands.operations * count > kMaxUnrolledOperations) return false;
    return count % kFullRow != 0 || !operands.has_dense_rows || operands.has_longer_rows;
  }

  struct Operands {
    int64_t operations = 0;       // In one copy.
    bool has_dense_rows = false;  // A tensor as large as the operand has a reduced axis innermost.
    bool has_longer_rows = false;
  };

  // Whether it strings together single elements of each row, as topk does. No copy computes another's.
  bool is_made_of_elements(NodeId id, const Rows& rows) const {
    const auto* concat = graph_[id].as<Concat>();
    return concat && rows.axes == std::vector{concat->axis} &&
           std::ranges::all_of(graph_[id].operands, [&](NodeId piece) {
             return graph_[piece].shape == with_extent(rows.shape, concat->axis, 1) ||
                    is_made_of_elements(piece, rows);
           });
  }

  Operands survey(const Rows& rows) const {
    Operands found;
    std::vector<NodeId> pending = families_.at(rows).operands;
    std::set<NodeId> seen;
    while (!pending.empty() && found.operations <= kMaxUnrolledOperations) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (!seen.insert(id).second) continue;
      const Node& node = graph_[id];
      if (node.shape == rows.shape) {
        auto has_stride = [&](int64_t stride) {
          return [&, stride](int axis) { return layouts_[id].strides[axis] == stride; };
        };
        if (node.is<Broadcast>() && std::ranges::all_of(rows.axes, has_stride(0))) continue;
        found.has_dense_rows |= layouts_[id].view_of && std::ranges::any_of(rows.axes, has_stride(1));
      } else if (node.is<Input>() && numel(node.shape) >= numel(rows.shape)) {
        found.has_dense_rows |=
            rows.axes.back() + 1 == std::ssize(rows.shape) && layouts_[id].strides.back() == 1;
      }
      if (node.is<Scan>() && !is_member(id)) return {kMaxUnrolledOperations};
      if (is_member(id)) {
        const Rows other = rows_of(graph_, node);
        if (other.contains(rows)) {
          found.has_longer_rows |= other != rows;
        } else if (is_local(id) || rows.length() <= kMaxCopiedRows) {
          found.operations += (is_local(id) ? other.length() : 1) * (1 + operations_of(other));
        } else {
          return {kMaxUnrolledOperations};
        }
        continue;
      }
      if (is_made_of_elements(id, rows)) continue;
      bool is_free = node.is_view() || node.shape.empty() || (node.is<Cast>() && !node.rounds());
      found.operations += node.is<Random>() ? kOperationsOfADraw : !is_free;
      if (!node.is<Stored>()) pending.insert(pending.end(), node.operands.begin(), node.operands.end());
    }
    found.operations += std::ssize(families_.at(rows).operands);
    return found;
  }

  // Families that feed each other in turn, as in repeated normalisation, count each other once.
  int64_t operations_of(const Rows& rows) const {
    if (surveyed_.try_emplace(rows, 1).second)
      surveyed_[rows] = std::min(survey(rows).operations, kMaxUnrolledOperations);
    return surveyed_[rows];
  }

  const Graph& graph_;
  std::vector<Layout> layouts_;
  std::map<Rows, Family> families_;
  std::set<NodeId> short_scans_;
  mutable std::map<Rows, int64_t> surveyed_;
  bool at_any_size_;  // Also beside a scan, which shares its kernel with no row.
};

// In row-major order.
std::vector<NodeId> slices_along(Graph& graph, NodeId operand, const std::vector<int>& axes) {
  std::vector<NodeId> slices = {operand};
  for (int axis : axes) {
    for (NodeId whole : std::exchange(slices, {})) {
      const Shape& shape = graph[whole].shape;
      for (int64_t at = 0; at < shape[axis]; ++at)
        slices.push_back(graph.view(Slice{axis, at, 1}, whole, with_extent(shape, axis, 1)));
    }
  }
  return slices;
}

// A later element wins only if it is beyond the earlier one, or the first NaN.
NodeId first_extreme(Graph& graph, const std::vector<NodeId>& slices, bool greatest) {
  std::vector<std::pair<NodeId, NodeId>> entries;
  for (NodeId slice : slices) {
    entries.emplace_back(
        slice, graph.view(Broadcast{}, graph.constant(std::ssize(entries), i64), graph[slice].shape));
  }
  return merge_pairwise(entries,
                        [&](auto earlier, auto later) {
                          const NodeId a = earlier.first, b = later.first;
                          NodeId stays = greatest ? graph.apply(Fn::le, {b, a}) : graph.apply(Fn::le, {a, b});
                          if (is_floating(graph[a].dtype))
                            stays = graph.apply(Fn::bit_or, {stays, graph.apply(Fn::ne, {a, a})});
                          return std::pair(graph.apply(Fn::select, {stays, a, b}),
                                           graph.apply(Fn::select, {stays, earlier.second, later.second}));
                        })
      .second;
}

// Each position selects its own of the states. Unlike a concatenation, that lets them share the steps.
NodeId scanned(Graph& graph, const Node& node) {
  const auto [axis, reverse, schedule, yield] = *node.as<Scan>();
  const std::vector<NodeId> gates = slices_along(graph, node.operands[0], {axis}),
                            inputs = slices_along(graph, node.operands[1], {axis}),
                            resets = slices_along(graph, node.operands[3], {axis});
  const int64_t steps = std::ssize(gates);
  auto everywhere = [&](NodeId id) { return graph.view(Broadcast{}, id, node.shape); };
  NodeId state = node.operands[2], states = -1;
  for (int64_t done = 0; done < steps; ++done) {
    const int64_t t = reverse ? steps - 1 - done : done;
    const NodeId before = state;
    state = is_filled_with(graph, node.operands[0], 1) ? graph.apply(Fn::add, {state, inputs[t]})
            : is_floating(node.dtype)
                ? graph.apply(Fn::fma, {gates[t], state, inputs[t]})
                : graph.apply(Fn::add, {graph.apply(Fn::mul, {gates[t], state}), inputs[t]});
    if (!is_filled_with(graph, node.operands[3], 0))
      state = graph.apply(Fn::select, {resets[t], inputs[t], state});
    if (yield == Scan::Yield::last) continue;
    const NodeId own = everywhere(yield == Scan::Yield::before ? before : state);
    const NodeId position = graph.view(Reshape{}, graph.add({{}, Iota{}, i64, {steps}}),
                                       with_extent(Shape(node.shape.size(), 1), axis, steps));
    const NodeId is_here = graph.apply(Fn::eq, {everywhere(position), everywhere(graph.constant(t, i64))});
    states = done == 0 ? own : graph.apply(Fn::select, {is_here, own, states});
  }
  return yield == Scan::Yield::last ? state : states;
}

}  // namespace

Graph unroll_local_reductions(Graph graph, std::span<const Strides> arguments, bool at_any_size) {
  bool has_short_rows = false;
  for (NodeId id = 0; id < graph.size(); ++id)
    has_short_rows |= graph[id].is<Reduce, Scan>() && rows_of(graph, graph[id]).length() <= kMaxShortAxis;
  if (!has_short_rows) return graph;

  const Chooser chooser(graph, arguments, at_any_size);
  return rewrite(graph, [&](Graph& result, NodeId id, Node node) {
    if (!chooser.is_local(id)) return result.add(std::move(node));
    if (node.is<Scan>()) return scanned(result, node);
    const Combiner combiner = node.as<Reduce>()->combiner;
    std::vector<NodeId> slices = slices_along(result, node.operands[0], node.as<Reduce>()->axes);
    if (yields_position(combiner)) return first_extreme(result, slices, combiner == Combiner::argmax);
    return merge_pairwise(slices,
                          [&](NodeId a, NodeId b) { return result.apply(merging_fn(combiner), {a, b}); });
  });
}

}  // namespace fusewright::passes
