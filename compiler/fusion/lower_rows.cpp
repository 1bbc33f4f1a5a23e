// Lowers reductions and scans, which decide along which axes the space's rows run.

#include <algorithm>
#include <bit>
#include <utility>

#include "compiler/fusion/lowering.h"
#include "compiler/ir/rows.h"
#include "compiler/ir/scalar.h"

namespace fusewright::fusion {

using ir::Node;
using ir::NodeId;

// Until it is unrolled, a row that is repeated is reduced again each time.
constexpr int64_t kMaxRepeatsOfARow = 16;
// A row with fewer points than this leaves its threads little to share.
constexpr int64_t kMinPointsOfARow = 8;
// A warp spans a group of a scan's channels. Few channels take so long to walk that storing their states is
// quicker.
constexpr int64_t kMaxChannelGroup = 256, kMinWalkedChannels = 4096, kMaxStepsOfFewChannels = 1024;

StepId Lowering::reduce(NodeId id, const ir::Reduce& op, IndexMap map, const Guard& guard) {
  Shape row = ir::permuted(graph_[graph_[id].operands[0]].shape, op.axes);
  AxisSet repeats = space_.all() & ~axes_of(map);
  if (space_.groups_channels && is_group(repeats) && space_.count(repeats) == ir::numel(row) &&
      !yields_position(op.combiner))
    return reduce_group(id, op, std::move(map), guard);
  if (scan_ || space_.groups_channels) return cut_above_reduction(CutReason::scan_beside_reduction);
  reduces_ = true;
  if (space_.reduced == 0 && repeats == 0) return add_reduced_axes(op.axes, row, map);
  const int64_t length = ir::numel(row), excess = space_.count(repeats) / length;
  if (space_.count(repeats) == length && repeats != space_.reduced) {
    const bool is_within_row = !(repeats & ~space_.reduced), contains_row = !(space_.reduced & ~repeats);
    if (is_within_row && is_group(repeats) && !yields_position(op.combiner))
      return reduce_group(id, op, std::move(map), guard);
    // The rows so far become groups, which cannot yield positions.
    if (contains_row && is_group(space_.reduced) && !finds_positions_) {
      refined_ = space_;
      refined_->reduced = repeats;
      return kNoStep;
    }
  }

  // The result may also be repeated along short axes beside its row, which will be unrolled.
  if (space_.reduced == 0 && excess > 1 && excess <= kMaxRepeatsOfARow) {
    std::vector<AxisSet> beside = space_.subsets_of(repeats, excess);
    if (!beside.empty()) repeats &= ~beside.back();
  } else if ((repeats & space_.reduced) && space_.count(repeats & ~space_.reduced) <= kMaxRepeatsOfARow) {
    repeats &= space_.reduced;
  }
  if (space_.reduced != 0 && repeats != space_.reduced) return cut_above_reduction(CutReason::other_axes);

  // Or its reader may take a few neighbours at each point, as a maximum for each block of the row does.
  const int64_t taken = length / space_.count(repeats);
  auto crosses_row = [&](StepId g) { return step(g).varies & repeats; };
  if (taken * space_.count(repeats) != length ||
      taken > (yields_position(op.combiner) ? 1 : ir::kMaxShortAxis) ||
      (taken > 1 && (space_.count(repeats) < kMinPointsOfARow || length > ir::kMaxRowOfMergedTerms)) ||
      std::ranges::any_of(guard, crosses_row)) {
    return cut_above_reduction(CutReason::outside_its_row);
  }
  space_.reduced = repeats;
  finds_positions_ |= yields_position(op.combiner);

  const DType dtype = ir::compute_type(graph_[id].dtype);
  std::vector<StepId> terms;
  for (int64_t k = 0; k < taken && !stopped(); ++k) {
    Affine column = space_.constant(k);
    add_scaled(column, position_within(space_.extents, repeats), taken);
    std::optional<IndexMap> within = accept(unflatten(column, row, space_.extents, id));
    if (!within) return kNoStep;
    if (within->flattened_by) return cut_above_reduction(CutReason::other_row_shape);
    for (size_t i = 0; i < op.axes.size(); ++i) map.positions[op.axes[i]] = within->positions[i];
    terms.push_back(value(graph_[id].operands[0], map, guard));
  }
  if (stopped()) return kNoStep;
  Step reduction{
      Reduce{op.combiner, Reduce::Kind::row, repeats, taken == 1 ? op.statistic : ir::Statistic::none},
      dtype};
  reduction.operands = {
      ir::merge_pairwise(terms, [&](StepId a, StepId b) { return apply(merging_fn(op.combiner), {a, b}); })};
  if (yields_position(op.combiner))
    reduction.operands.push_back(position(position_within(space_.extents, repeats)));
  result_.reductions.push_back(id);
  StepId result = add(reduction);
  if (!stopped()) result_.body.steps[result].varies &= ~repeats;
  return result;
}

bool Lowering::is_group(AxisSet axes) const {
  const bool are_last = axes + (axes & -axes) == space_.all() + 1;
  return space_.may_have_groups && are_last && ir::kMaxGroup % space_.count(axes) == 0;
}

StepId Lowering::reduce_group(NodeId id, const ir::Reduce& op, IndexMap map, const Guard& guard) {
  const NodeId operand = graph_[id].operands[0];
  const AxisSet axes = space_.all() & ~axes_of(map);
  std::optional<IndexMap> within =
      accept(unflatten(position_within(space_.extents, axes), ir::permuted(graph_[operand].shape, op.axes),
                       space_.extents, id));
  if (!within) return kNoStep;
  if (within->flattened_by || std::ranges::any_of(guard, [&](StepId g) { return step(g).varies & axes; }))
    return cut_above_reduction(CutReason::outside_its_row);
  for (size_t i = 0; i < op.axes.size(); ++i) map.positions[op.axes[i]] = within->positions[i];
  result_.reductions.push_back(id);
  const StepId result =
      add({GroupReduce{op.combiner, axes}, ir::compute_type(graph_[id].dtype), {value(operand, map, guard)}});
  if (!stopped()) result_.body.steps[result].varies &= ~axes;
  return result;
}

// The targets lay a group across their lanes, and work out addresses before any lanes have met.
bool Lowering::groups_are_contiguous() const {
  const Body& body = result_.body;
  for (const Step& step : body.steps)
    if (step.as<GroupReduce>() && step.as<GroupReduce>()->axes != AxisSet{1} << (body.rank() - 1))
      return false;
  if (addresses_wait_for<GroupReduce>(body)) return false;
  return std::ranges::all_of(major_accesses(body), [&](const Access* access) {
    return !(axes_of(access->index) >> (body.rank() - 1)) || access->index.strides.back() == 1;
  });
}

// Such a kernel walks time step by step. After each step it merges the groups, and goes on with their results
// alone.
bool Lowering::groups_follow_scan() const {
  const Body& body = result_.body;
  if (!body.scan || !body.has_groups() || body.kept == 0 || body.rank() > body.kept + 1 ||
      body.scan->schedule == ir::Scan::Schedule::chunk || body.extents[body.kept - 1] > kMaxChannelGroup ||
      (body.rows() < kMinWalkedChannels && body.row_length() > kMaxStepsOfFewChannels))
    return false;
  std::vector<bool> is_after_group, is_of_one_channel;
  for (const Step& own : body.steps) {
    const std::vector<StepId> inputs = body.inputs_of(own);
    const bool is_after = std::ranges::any_of(inputs, [&](StepId id) -> bool { return is_after_group[id]; });
    const bool is_own = own.as<Scan>() || (own.varies >> (body.kept - 1) & 1) ||
                        std::ranges::any_of(inputs, [&](StepId id) -> bool { return is_of_one_channel[id]; });
    if ((is_after && (is_own || own.as<Load>() || own.as<GroupReduce>())) ||
        (own.phase > 0 && (is_after || own.as<GroupReduce>())))
      return false;
    if (own.as<GroupReduce>() && own.as<GroupReduce>()->axes != AxisSet{1} << (body.kept - 1)) return false;
    is_after_group.push_back(is_after || own.as<GroupReduce>());
    is_of_one_channel.push_back(is_own && !own.as<GroupReduce>());
  }
  return std::ranges::all_of(body.stores, [&](const Store& store) {
    const std::vector<StepId> inputs = body.access_of(store).inputs();
    return std::ranges::none_of(inputs, [&](StepId id) -> bool { return is_after_group[id]; });
  });
}

// The result is wanted once for each row, so the space lacks the reduced axes. They go where the operand
// has them, so that a write of the operand's shape can join the kernel.
StepId Lowering::add_reduced_axes(const std::vector<int>& axes, const Shape& row, const IndexMap& map) {
  refined_ = space_;
  for (size_t i = 0; i < row.size(); ++i) {
    if (row[i] == 1) continue;
    AxisSet later = axes_of(IndexMap{{map.positions.begin() + axes[i], map.positions.end()}});
    int axis = later ? std::countr_zero(later) : static_cast<int>(space_.extents.size());
    for (int at = 0, kept = 0; at <= std::ssize(refined_->extents); ++at) {
      bool is_kept = !(refined_->reduced >> at & 1);
      if (is_kept && kept++ == axis) {
        refined_->insert(at, row[i], true);
        break;
      }
    }
  }
  return kNoStep;
}

// What follows a reduction at its own size (a division, an rsqrt) is best done once, before the store.
StepId Lowering::cut_above_reduction(CutReason reason) {
  const std::vector<Budget::Visit>& path = budget_.path();
  size_t top = path.size() - 1;
  int64_t size = ir::numel(graph_[path.back().node].shape);
  for (; top > 0; --top) {
    const Node& user = graph_[path[top - 1].node];
    if (user.is<ir::Reduce, ir::Scan, ir::Concat, ir::Scatter>() || ir::numel(user.shape) != size) break;
  }
  return cut(top == 0 ? path.back().node : path[top].node, reason);
}

// The space's reduced axes become the scan's time, in their own order or against it.
StepId Lowering::scan(NodeId id, const ir::Scan& op, IndexMap map, const Guard& guard) {
  const Node& node = graph_[id];
  int64_t length = graph_[node.operands[0]].shape[op.axis];
  if (reduces_ && space_.may_group_channels && is_group(space_.reduced) &&
      std::has_single_bit(space_.reduced)) {
    refined_ = space_;
    refined_->reduced = 0;
    refined_->groups_channels = true;
    return kNoStep;
  }
  if (reduces_) return cut(id, CutReason::scan_beside_reduction);
  if (has_terms(map)) return cut(id, CutReason::gathered);
  Affine time = std::exchange(map.positions[op.axis], space_.constant(0));
  AxisSet axes = axes_of(time);
  bool is_flipped = time.offset != 0;
  if (op.yield == ir::Scan::Yield::last) {
    axes = space_.all() & ~axes_of(map);
    if (space_.reduced == 0 && axes == 0) return add_reduced_axes({op.axis}, {length}, map);
    if (axes != space_.reduced) return cut(id, CutReason::last_state_too_early);
    is_flipped = scan_ && scan_->is_flipped;
  }
  Affine steps = space_.constant(is_flipped ? length - 1 : 0);
  add_scaled(steps, position_within(space_.extents, axes), is_flipped ? -1 : 1);
  bool is_in_order = op.yield == ir::Scan::Yield::last || time == steps;
  if (!is_in_order || space_.count(axes) != length || (axes & axes_of(map)) || !guard.empty() ||
      (space_.reduced != 0 && space_.reduced != axes)) {
    return cut(id, CutReason::scan_not_in_order);
  }
  if (scan_) {
    const Node& first = graph_[scan_->node];
    ir::Scan sibling = *first.as<ir::Scan>();
    sibling.yield = op.yield;
    if (sibling != op || first.operands != node.operands || scan_->channel != map ||
        scan_->is_flipped != is_flipped)
      return cut(id, CutReason::second_scan);
  } else {
    scan_ = {id, map, is_flipped};
    result_.body.scan = {op.reverse != is_flipped, op.schedule};
  }
  space_.reduced = axes;

  IndexMap point = map;
  point.positions[op.axis] = std::move(steps);
  Step state{Scan{op.yield}, node.dtype};
  for (NodeId operand : node.operands) {
    bool is_initial = state.operands.size() == 2;
    state.operands.push_back(value(operand, is_initial ? map : point, {}));
  }
  result_.reductions.push_back(id);
  state.varies = op.yield == ir::Scan::Yield::last ? 0 : axes;
  return add(std::move(state));
}

// What can only be seen in the finished body.
void Lowering::check_scan() {
  const Body& body = result_.body;
  auto is_too_early = [&](const Store& store) {
    return !body.once_per_row(store) && step(store.value).phase > 0;
  };
  if (addresses_wait_for<Scan>(body)) {
    // A scan's kernel loads ahead of its steps.
    cut(scan_->node, CutReason::gathered);
  } else if (std::ranges::any_of(body.stores, is_too_early)) {
    auto is_last = [&](NodeId id) { return graph_[id].as<ir::Scan>()->yield == ir::Scan::Yield::last; };
    cut(*std::ranges::find_if(result_.reductions, is_last), CutReason::last_state_too_early);
  } else if (body.rank() - body.kept > 1) {
    // Alone, with its operands in memory, a scan has no reshape that could split its time.
    const std::vector<NodeId>& operands = graph_[scan_->node].operands;
    auto is_computed = [&](NodeId id) {
      while (graph_[id].is<ir::Broadcast>() && !is_loaded(id)) id = graph_[id].operands[0];
      return !is_loaded(id) && !graph_[id].operands.empty();
    };
    auto computed = std::ranges::find_if(operands, is_computed);
    bool is_alone = writes_[0].node == scan_->node && computed != operands.end();
    cut(is_alone ? *computed : scan_->node, CutReason::scan_axis_split);
  }
}

}  // namespace fusewright::fusion
