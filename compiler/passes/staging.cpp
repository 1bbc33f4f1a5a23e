#include "compiler/passes/staging.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "compiler/ir/rows.h"
#include "compiler/ir/shape.h"
#include "compiler/passes/rewrite.h"
#include "compiler/passes/statistics.h"

namespace fusewright::passes {
namespace {

using namespace ir;
using AxisList = std::vector<int>;

// Below this many elements for each result, a second launch costs more than it saves.
constexpr int64_t kMinStagedCount = 8192;
// A contiguous run of this many elements is read well enough as it is.
constexpr int64_t kShortRun = 128;
// But on a GPU, one of an odd length gets no vectors. With this many to merge first, little is left to store.
constexpr int64_t kMinOddRuns = 32;
// A launch costs a CPU little. So it stages any large tensor whose runs are many, and more than they are
// long.
constexpr int64_t kMinRunsOnCpu = 16;
// The results of shorter rows are too many to store.
constexpr int64_t kMinInnerRow = 16;
// A smaller tensor is read from cache the second time.
constexpr int64_t kMinGroupedElements = 1 << 18;
// A total of this many elements is a batch of one row, which one block holds.
constexpr int64_t kMaxLoneRow = 32 * 1024;
// From here on, reading a tensor again takes longer than a launch.
constexpr int64_t kMinElementsToStoreASide = 1 << 22;
constexpr size_t kMaxNodesSearched = 64;

struct Stages {
  AxisList first, second;
};
// For each node, the stages that a short run of its reduced axes calls for.
using ShortRuns = std::vector<std::optional<Stages>>;

bool contains(const AxisList& axes, int axis) { return std::ranges::count(axes, axis) > 0; }

AxisList without(const AxisList& axes, const AxisList& removed) {
  AxisList rest;
  std::ranges::copy_if(axes, std::back_inserter(rest), [&](int axis) { return !contains(removed, axis); });
  return rest;
}

// The axes along which the tensor varies.
AxisList fastest_first(const Shape& shape, const Strides& strides) {
  AxisList axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 1 && strides[axis] != 0) axes.push_back(axis);
  }
  std::ranges::stable_sort(axes, {}, [&](int axis) { return std::abs(strides[axis]); });
  return axes;
}

// The fastest axis of each full-size tensor that a pointwise expression reads.
std::set<int> fastest_axes(const Graph& graph, const std::vector<Layout>& layouts, NodeId root) {
  std::set<int> fastest;
  std::vector<NodeId> found = {root};
  for (size_t i = 0; i < found.size() && i < kMaxNodesSearched; ++i) {
    const Node& node = graph[found[i]];
    if (node.is<Pointwise, Cast>()) {
      std::ranges::copy(node.operands, std::back_inserter(found));
    } else if (AxisList axes = fastest_first(node.shape, layouts[found[i]].strides);
               count_over(node.shape, axes) == numel(node.shape)) {
      fastest.insert(axes.front());
    }
  }
  return fastest;
}

bool may_be_staged(const Graph& graph, const Node& node, int64_t least_count = kMinStagedCount) {
  const auto* reduce = node.as<Reduce>();
  return reduce && !yields_position(reduce->combiner) && numel(node.shape) > 0 &&
         count_over(graph[node.operands[0]].shape, reduce->axes) >= least_count;
}

std::optional<Stages> stages_for_a_short_run(const Graph& graph, const std::vector<Layout>& layouts,
                                             const Node& node, const Target& target) {
  if (!may_be_staged(graph, node, target.is_cuda() || target.batch_invariant ? kMinStagedCount : 1))
    return std::nullopt;
  const auto* reduce = node.as<Reduce>();
  const Shape& shape = graph[node.operands[0]].shape;
  auto is_reduced = [&](int axis) { return contains(reduce->axes, axis); };

  AxisList order = fastest_first(shape, layouts[node.operands[0]].strides);
  AxisList run(order.begin(), std::ranges::find_if_not(order, is_reduced));
  const int64_t length = count_over(shape, run), runs = count_over(shape, reduce->axes) / length;
  const bool is_read_badly =
      length < kShortRun || (target.is_cuda() && length % 2 != 0 && runs >= kMinOddRuns);
  const bool pays = length * runs >= kMinStagedCount ||
                    (runs >= std::max(kMinRunsOnCpu, length) && numel(shape) >= kMinGroupedElements);
  if (!pays || run.empty() || run.size() == order.size() || !is_read_badly) return std::nullopt;
  std::ranges::sort(run);
  return Stages{without(reduce->axes, run), run};
}

std::optional<Stages> stages_for_a_transpose(const Graph& graph, const std::vector<Layout>& layouts,
                                             const Node& node, const std::set<int>& axes_of_copies) {
  if (!may_be_staged(graph, node)) return std::nullopt;
  const AxisList& axes = node.as<Reduce>()->axes;
  std::set<int> fastest = fastest_axes(graph, layouts, node.operands[0]);
  fastest.insert(axes_of_copies.begin(), axes_of_copies.end());
  if (fastest.size() < 2 || !std::ranges::includes(axes, fastest)) return std::nullopt;
  return Stages{{*fastest.rbegin()}, without(axes, {*fastest.rbegin()})};
}

// The length of the groups of neighbours that lie within the rows of both, if that pays, or else 0.
int64_t group_within(const Rows& own, const Rows& other) {
  if (numel(own.shape) < kMinGroupedElements) return 0;
  int64_t length = std::gcd(std::gcd(own.last_run(), other.last_run()), kMaxGroup);
  // A group must end where an axis does, or divide it.
  for (int64_t inner = 1; const int64_t extent : own.shape | std::views::reverse) {
    inner *= extent;
    if (length % inner != 0) length = std::gcd(length, inner);
  }
  const bool pays = length > kMaxShortAxis && own.length() > length;
  return pays && !own.contains(other) ? length : 0;
}

// Finds reductions whose rows are made of the rows of another reduction of the same data, as those of a total
// are beside a softmax. Their first stage can then share the other's pass.
class Nesting {
 public:
  Nesting(const Graph& graph, const std::vector<Layout>& layouts, const ShortRuns& short_runs)
      : graph_(graph),
        layouts_(layouts),
        leader_(sequence(0, graph.size())),
        is_computed_with_(graph.size()) {
    std::vector<bool> live = live_nodes(graph);
    std::vector<NodeId> broadcasts;
    for (NodeId id = 0; id < graph.size(); ++id)
      if (live[id] && graph[id].is<Broadcast>()) broadcasts.push_back(id);
    is_repeated_ = reached_from(graph, broadcasts, [](NodeId) { return true; });
    for (NodeId id = 0; id < graph.size(); ++id) {
      // Constants and small operands connect nothing.
      for (NodeId operand : graph[id].operands) {
        bool is_repeated = graph[operand].is<Broadcast>();
        if (live[id] && !is_repeated && numel(graph[operand].shape) == numel(graph[id].shape))
          leader_[leader_of(operand)] = leader_of(id);
      }
    }
    for (NodeId id = graph.size(); id-- > 0;) {
      const bool goes_on =
          live[id] && (is_computed_with_[id] || !graph[id].is<Reshape, Permute, Contiguous, Cast>());
      for (NodeId operand : graph[id].operands)
        is_computed_with_[operand] = is_computed_with_[operand] || goes_on;
    }
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (live[id] && graph[id].is<Reduce>()) {
        operands_[leader_of(graph[id].operands[0])].push_back(graph[id].operands[0]);
        Rows rows = rows_of(graph, graph[id]);
        if (const std::optional<Stages>& stages = short_runs[id]) rows.axes = stages->first;
        rows_[leader_of(graph[id].operands[0])].try_emplace(std::move(rows), graph[id].operands[0]);
      }
      if (live[id] && graph[id].is<Reduce>() && is_repeated_[id])
        repeated_rows_[leader_of(graph[id].operands[0])].emplace(rows_of(graph, graph[id]));
      if (!live[id] || !graph[id].is<Contiguous>()) continue;
      NodeId view = graph[id].operands[0];
      while (graph[view].is<Cast>()) view = graph[view].operands[0];
      if (const auto* permute = graph[view].as<Permute>())
        copied_along_[{leader_of(id), graph[graph[view].operands[0]].shape}].insert(permute->order.back());
    }
  }

  // The fastest axes of the transposed copies that are made of the node's elements.
  std::set<int> axes_of_copies(NodeId id) { return copied_along_[{leader_of(id), graph_[id].shape}]; }

  std::optional<Rows> inner_rows(NodeId id) {
    const Node& node = graph_[id];
    if (!node.is<Reduce>() || yields_position(node.as<Reduce>()->combiner)) return std::nullopt;
    const Rows own = rows_of(graph_, node);
    std::optional<Rows> best;
    std::pair<bool, int64_t> best_rank;
    for (const auto& [other, operand] : rows_[leader_of(node.operands[0])]) {
      const bool is_innermost = are_innermost(other, operand);
      if (lies_across(own, other, operand)) return std::nullopt;
      // If the kernel goes on to use this one, the other is better taken in groups within its rows.
      if (is_repeated_[id] && !repeated_rows_[leader_of(operand)].contains(other) && is_innermost &&
          group_within(other, own) > 0)
        continue;
      const bool is_lone_row = own.length() == numel(own.shape) && own.length() <= kMaxLoneRow;
      if (is_repeated_[id] && is_lone_row && is_innermost && other.length() > 0 &&
          kMaxGroup % other.length() == 0)
        continue;
      const std::optional<Rows> same = other.in_shape(own.shape);
      const bool fits = same || own.length() == numel(own.shape);
      const std::pair rank(is_innermost, other.length());
      if (!fits || !own.contains(other) || other.length() == own.length() || other.length() < kMinInnerRow ||
          rank <= best_rank)
        continue;
      best = same.value_or(other);
      best_rank = rank;
    }
    return best;
  }

  // A reduction that nothing waits for may begin in groups of neighbours within the rows of another, as a sum
  // for each channel does within those of a group norm. Returns their length, or 0.
  int64_t group_length(NodeId id) {
    const Node& node = graph_[id];
    if (!node.is<Reduce>() || yields_position(node.as<Reduce>()->combiner) || is_repeated_[id]) return 0;
    const Rows own = rows_of(graph_, node);
    if (!is_row_major(own.shape, layouts_[node.operands[0]].strides)) return 0;
    for (const Rows& other : repeated_rows_[leader_of(node.operands[0])]) {
      if (const int64_t length = group_within(own, other)) return length;
    }
    return 0;
  }

  // A side reduction can only be stored. So one that goes on, as a mean's sum does, is stored first, unless
  // it could have been used within a pass of its own.
  bool must_be_stored_to_share_a_pass(NodeId id) {
    const Node& node = graph_[id];
    if (!node.is<Reduce>() || yields_position(node.as<Reduce>()->combiner) || !is_computed_with_[id] ||
        numel(graph_[node.operands[0]].shape) < kMinElementsToStoreASide)
      return false;
    const NodeId leader = leader_of(node.operands[0]);
    bool has_rows = false;
    for (const auto& [other, operand] : rows_[leader])
      has_rows |= lies_across(rows_of(graph_, node), other, operand) &&
                  (!is_repeated_[id] || repeated_rows_[leader].contains(other));
    return has_rows && !reached_from(graph_, operands_[leader], [](NodeId) { return true; })[id];
  }

 private:
  bool are_innermost(const Rows& rows, NodeId operand) const {
    const AxisList order = fastest_first(rows.shape, layouts_[operand].strides);
    return !order.empty() && contains(rows.axes, order[0]);
  }

  // Whether it can be a side reduction of the other's kernel.
  bool lies_across(const Rows& own, const Rows& other, NodeId operand) const {
    return are_innermost(other, operand) && other.shape == own.shape &&
           without(own.axes, other.axes) == own.axes;
  }

  NodeId leader_of(NodeId id) {
    while (leader_[id] != id) {
      leader_[id] = leader_[leader_[id]];
      id = leader_[id];
    }
    return id;
  }

  const Graph& graph_;
  const std::vector<Layout>& layouts_;
  std::vector<NodeId> leader_;                      // Joins the nodes that hold the same elements.
  std::map<NodeId, std::map<Rows, NodeId>> rows_;   // By leader, each with an operand.
  std::vector<bool> is_repeated_;                   // Whether a broadcast depends on the node.
  std::vector<bool> is_computed_with_;              // Whether more than reshapes and casts use it.
  std::map<NodeId, std::vector<NodeId>> operands_;  // Of all the reductions, by leader.
  std::map<NodeId, std::set<Rows>> repeated_rows_;
  std::map<std::pair<NodeId, Shape>, std::set<int>> copied_along_;
};

NodeId stored(Graph& graph, NodeId id, CutReason reason) {
  return graph.view(Stored{reason}, id, graph[id].shape);
}

NodeId broadcast(Graph& graph, NodeId id, const Shape& shape) { return graph.view(Broadcast{}, id, shape); }

NodeId in_groups(Graph& graph, const Node& node, int64_t length) {
  const Combiner combiner = node.as<Reduce>()->combiner;
  Rows rows = rows_of(graph, node);
  // The last run of axes becomes two: the groups, and the elements of each.
  const int64_t run = rows.last_run();
  for (int64_t rest = run; rest > 1; rows.shape.pop_back()) rest /= rows.shape.back();
  const int rank = static_cast<int>(rows.shape.size());
  std::erase_if(rows.axes, [&](int axis) { return axis >= rank; });
  if (run > length) rows.axes.push_back(rank);
  rows.shape.insert(rows.shape.end(), {run / length, length});
  const NodeId groups =
      graph.reduce(combiner, graph.view(Reshape{}, node.operands[0], rows.shape), {rank + 1});
  const NodeId whole = graph.reduce(combiner, stored(graph, groups, CutReason::two_stages), rows.axes);
  return graph[whole].shape == node.shape ? whole : graph.view(Reshape{}, whole, node.shape);
}

class Stager {
 public:
  Stager(const Graph& graph, const ShortRuns& short_runs) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      const std::optional<Stages>& stages = short_runs[id];
      if (!stages) continue;
      Shape& partial = partial_shapes_[{node.shape, graph[node.operands[0]].shape}] =
          graph[node.operands[0]].shape;
      for (int axis : stages->first) partial[axis] = 1;
    }
  }

  static NodeId reduction(Graph& graph, const Node& node, const Stages& stages) {
    Combiner combiner = node.as<Reduce>()->combiner;
    NodeId operand = node.operands[0];
    const Statistic statistic = node.as<Reduce>()->statistic;
    NodeId partial = statistic == Statistic::squared_deviation && gap_of(graph, node).dtype == node.dtype
                         ? partial_spread(graph, node, stages)
                         : first_stage(graph, combiner, operand, stages,
                                       statistic == Statistic::level ? statistic : Statistic::none);

    return graph.reduce(combiner, partial, stages.second);
  }

  // Readers of a staged result, or of a saved one of its shape, get it repeated along the short run, so that
  // they can use whole vectors.
  NodeId repetition(Graph& graph, Node node) {
    Shape small = graph[node.operands[0]].shape;
    small.insert(small.begin(), node.shape.size() - small.size(), 1);
    auto found = partial_shapes_.find({small, node.shape});
    if (found != partial_shapes_.end()) {
      NodeId repeated = broadcast(graph, node.operands[0], found->second);
      node.operands[0] = stored(graph, repeated, CutReason::repeated_along_short_axis);
    }
    return graph.add(std::move(node));
  }

 private:
  static NodeId first_stage(Graph& graph, Combiner combiner, NodeId operand, const Stages& stages,
                            Statistic statistic = Statistic::none) {
    return stored(graph, graph.reduce(combiner, operand, stages.first, statistic), CutReason::two_stages);
  }

  // The squares about the mean are those about each part's own mean, plus that mean's distance from the
  // centre once for each element. So the first stage need not wait for the centre.
  static NodeId partial_spread(Graph& graph, const Node& node, const Stages& stages) {
    const Node& gap = gap_of(graph, node);
    NodeId element = gap.operands[0], centre = gap.operands[1];
    while (graph[centre].is<Broadcast>() ||
           (graph[centre].is<Stored>() && graph[graph[centre].operands[0]].is<Broadcast>())) {
      centre = graph[centre].operands[0];
    }
    NodeId total = first_stage(graph, Combiner::sum, element, stages);

    const Shape& parts = graph[total].shape;
    NodeId extent = graph.add({{}, Extent{count_over(gap.shape, stages.first)}, i64, {}});
    NodeId count = broadcast(graph, graph.add({{extent}, Cast{}, node.dtype, {}}), parts);
    NodeId mean = graph.apply(Fn::div, {total, count});
    // A part's own mean is needed in the first stage, so it is made there, and stored with the squares.
    mean = stored(graph, exact_if_level(graph, mean, element, stages.first), CutReason::two_stages);
    NodeId own_gap = graph.apply(Fn::sub, {element, broadcast(graph, mean, gap.shape)});
    NodeId own_squares = first_stage(graph, Combiner::sum, graph.apply(Fn::mul, {own_gap, own_gap}), stages,
                                     Statistic::squared_deviation);
    NodeId distance = graph.apply(Fn::sub, {mean, broadcast(graph, centre, parts)});
    return graph.apply(Fn::fma, {graph.apply(Fn::mul, {distance, distance}), count, own_squares});
  }

  // From the shapes of a staged reduction's result and operand to that of its first stage.
  std::map<std::pair<Shape, Shape>, Shape> partial_shapes_;
};

}  // namespace

Graph store_batchless_reductions(const Graph& graph) {
  size_t rank = 0;
  for (NodeId id = 0; id < graph.size(); ++id)
    if (graph[id].is<Input>()) rank = std::max(rank, graph[id].shape.size());
  std::vector<bool> has_batch(graph.size());
  return rewrite(graph, [&](Graph& result, NodeId id, Node node) {
    has_batch[id] = node.shape.size() >= rank && node.is<Input, Random>();
    for (NodeId operand : graph[id].operands) has_batch[id] = has_batch[id] || has_batch[operand];
    const NodeId own = result.add(std::move(node));
    return graph[id].is<Reduce>() && !has_batch[id] ? stored(result, own, CutReason::shared_by_batch) : own;
  });
}

Graph stage_reductions(Graph graph, std::span<const Strides> arguments, const Target& target) {
  int axes = 0;
  for (NodeId id = 0; id < graph.size(); ++id)
    axes += graph[id].is<Reduce>() ? std::ssize(graph[id].as<Reduce>()->axes) : 0;
  if (axes < 2) return graph;
  std::vector<Layout> layouts = infer_layouts(graph, arguments);
  const std::vector<bool> live = live_nodes(graph);
  ShortRuns short_runs(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id)
    if (live[id]) short_runs[id] = stages_for_a_short_run(graph, layouts, graph[id], target);
  Stager stager(graph, short_runs);
  Nesting nesting(graph, layouts, short_runs);
  return rewrite(graph, [&](Graph& result, NodeId id, Node node) {
    if (const std::optional<Stages>& stages = short_runs[id]) return Stager::reduction(result, node, *stages);
    if (node.is<Broadcast>()) return stager.repetition(result, std::move(node));
    // The other reasons depend on the size of the whole tensor.
    if (target.batch_invariant) return result.add(std::move(node));
    if (std::optional<Rows> inner = nesting.inner_rows(id)) {
      const Shape shape = node.shape;
      if (result[node.operands[0]].shape != inner->shape) {
        const NodeId operand = result.view(Reshape{}, node.operands[0], inner->shape);
        node = {{operand},
                Reduce{node.as<Reduce>()->combiner, sequence(0, inner->shape.size())},
                node.dtype,
                Shape(inner->shape.size(), 1)};
      }
      const NodeId whole =
          Stager::reduction(result, node, {inner->axes, without(node.as<Reduce>()->axes, inner->axes)});
      return node.shape == shape ? whole : result.view(Reshape{}, whole, shape);
    }
    if (int64_t length = nesting.group_length(id)) return in_groups(result, node, length);
    // The CPU can lay a tile across two reduced axes.
    if (target.is_cuda() && node.is<Reduce>()) {
      if (const std::optional<Stages> stages = stages_for_a_transpose(
              graph, layouts, graph[id], nesting.axes_of_copies(graph[id].operands[0])))
        return Stager::reduction(result, node, *stages);
    }
    if (nesting.must_be_stored_to_share_a_pass(id))
      return stored(result, result.add(std::move(node)), CutReason::across_rows);
    return result.add(std::move(node));
  });
}

}  // namespace fusewright::passes
