#include "compiler/fusion/lower.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/fusion/body.h"
#include "compiler/fusion/lowering.h"
#include "compiler/ir/rows.h"
#include "compiler/ir/scalar.h"

namespace fusewright::fusion {

using ir::Node;
using ir::NodeId;

constexpr int64_t kMaxPieces = 8;

bool is_in_memory(NodeId id, std::span<const Write> writes, const Homes& homes) {
  auto fills = [&](const Write& write) { return write.to.buffer == homes[id]->buffer; };
  return homes[id] && std::ranges::none_of(writes, fills);
}

Shape shape_of(const ir::Graph& graph, const Write& write) {
  if (!write.order.empty()) return ir::permuted(graph[write.node].shape, write.order);
  if (!write.extents.empty()) return write.extents;
  return graph[write.scatters ? graph[write.node].operands[2] : write.node].shape;
}

static Shape first_extents(const ir::Graph& graph, const Write& write) {
  Shape extents = shape_of(graph, write);
  std::erase(extents, 1);
  return extents;
}

std::variant<Lowered, Cut, Space> Lowering::run() {
  auto without_groups = [&] {
    return Space{.extents = first_extents(graph_, writes_[0]), .may_have_groups = false};
  };
  for (const Write& write : writes_) {
    if (!store_across(write)) store(write);
    if (&write != writes_.data() && budget_.is_exceeded() && !stopped())
      cut(write.node, CutReason::too_large);
    if (cut_ && space_.groups_channels) return without_groups();
    if (cut_) return *cut_;
    if (refined_) return *refined_;
  }
  if (result_.body.stores.empty()) return Lowered{};
  result_.points = space_.count(space_.all());
  result_.body.extents = space_.extents;
  arrange_axes(result_.body, space_.reduced);
  tidy(result_.body);
  if (space_.groups_channels ? !groups_follow_scan() : result_.body.has_groups() && !groups_are_contiguous())
    return without_groups();
  if (result_.body.scan) check_scan();
  if (summed_) check_scatter_sum();
  if (cut_) return *cut_;
  return std::move(result_);
}

StepId Lowering::cut_reshape(const IndexMap& map) {
  if (!has_terms(map) || std::ranges::count(space_.divides_at, *map.flattened_by) > 0)
    return cut(*map.flattened_by, CutReason::no_common_refinement);
  refined_ = space_;
  refined_->divides_at.push_back(*map.flattened_by);
  return kNoStep;
}

std::optional<IndexMap> Lowering::accept(Mapped mapped) {
  const auto* split = std::get_if<Split>(&mapped);
  if (!split) return std::get<IndexMap>(std::move(mapped));
  refined_ = space_;
  refined_->extents[split->axis] /= split->inner;
  refined_->insert(split->axis + 1, split->inner, space_.reduced >> split->axis & 1);
  return std::nullopt;
}

std::optional<int> Lowering::add_access(const Shape& shape, const Placement& at, const IndexMap& map) {
  std::optional<Affine> index = locate(map, shape, at.strides, space_.extents);
  if (!index) return cut_reshape(map), std::nullopt;
  budget_.charge_for(*index);
  int64_t capacity = size_of(at.dtype);
  for (size_t axis = 0; axis < shape.size(); ++axis) capacity *= at.strides[axis] ? shape[axis] : 1;
  result_.body.accesses.push_back({at.buffer, at.dtype, std::move(*index), at.misalignment, at.aliased,
                                   capacity, ir::span_of(shape, at.strides)});
  return static_cast<int>(result_.body.accesses.size()) - 1;
}

// The reduction that the write stores, beneath reshapes and casts that the store can do itself.
std::optional<NodeId> Lowering::reduction_stored_by(const Write& write) const {
  for (NodeId id = write.node; !is_loaded(id); id = graph_[id].operands[0]) {
    const Node& node = graph_[id];
    bool rounds_apart = node.rounds() && node.dtype != write.to.dtype;
    if (rounds_apart || ir::compute_type(node.dtype) != ir::compute_type(write.to.dtype)) break;
    if (node.is<ir::Reduce>() && !yields_position(node.as<ir::Reduce>()->combiner) && node.dtype != boolean)
      return id;
    if (!node.is<ir::Reshape, ir::Cast, ir::Stored>()) break;
  }
  return std::nullopt;
}

// Stores a reduction over kept axes alone as a side reduction. Returns false if the write is anything else.
bool Lowering::store_across(const Write& write) {
  std::optional<NodeId> id = reduces_ && write.extents.empty() ? reduction_stored_by(write) : std::nullopt;
  const Node* sum = id ? &graph_[*id] : nullptr;
  if (!sum || ir::numel(graph_[sum->operands[0]].shape) != space_.count(space_.all())) return false;
  auto strides = ir::reshaped_strides(graph_[write.node].shape, write.to.strides, sum->shape);
  auto map = accept(unflatten(position_within(space_.extents, space_.all()), graph_[sum->operands[0]].shape,
                              space_.extents, write.node));
  if (!map) return true;
  if (!strides || map->flattened_by) return false;

  IndexMap column = *map, row;
  for (int axis : sum->as<ir::Reduce>()->axes) {
    row.positions.push_back(std::exchange(column.positions[axis], space_.constant(0)));
  }
  if (axes_of(row) & (space_.reduced | axes_of(column))) return false;
  StepId term = value(sum->operands[0], *map, {});
  if (stopped()) return true;
  Placement to = write.to;
  to.strides = std::move(*strides);
  Reduce across{sum->as<ir::Reduce>()->combiner, Reduce::Kind::across, axes_of(row)};
  result_.body.stores.push_back(
      {*add_access(sum->shape, to, column), add({across, step(term).dtype, {term}})});
  result_.reductions.push_back(*id);
  return true;
}

// The axes of the space that a write of this shape spans: all of them, or the kept ones. It may also leave
// out a few short ones, and is then made repeatedly until they are unrolled.
std::optional<AxisSet> Lowering::axes_for(const Shape& shape) const {
  AxisSet short_axes = 0;
  for (size_t axis = 0; axis < space_.extents.size() && !scan_ && !space_.groups_channels; ++axis)
    short_axes |= AxisSet{space_.extents[axis] <= ir::kMaxShortAxis} << axis;
  std::optional<AxisSet> best;
  int64_t fewest = ir::kMaxShortAxis + 1;
  for (AxisSet axes : {space_.all(), space_.all() & ~space_.reduced}) {
    const int64_t repeats = space_.count(axes) / ir::numel(shape);
    if (repeats * ir::numel(shape) != space_.count(axes) || repeats >= fewest) continue;
    if (repeats == 1) return axes;
    for (AxisSet left_out : space_.subsets_of(short_axes & axes, repeats)) {
      Mapped mapped = unflatten(position_within(space_.extents, axes & ~left_out), shape, space_.extents, 0);
      const auto* map = std::get_if<IndexMap>(&mapped);
      if (!map || map->flattened_by) continue;
      best = axes & ~left_out;
      fewest = repeats;
      break;
    }
  }
  return best;
}

// A write may also have one element for each group of neighbours in a row, or for each short row of a map.
// Every lane of the group then makes it.
std::optional<AxisSet> Lowering::axes_for_groups(const Write& write) {
  const int64_t count = ir::numel(shape_of(graph_, write));
  if (space_.groups_channels)
    return count == space_.count(space_.all() / 2) ? std::optional(space_.all() / 2) : std::nullopt;
  int64_t group = space_.count(space_.all()) / count;
  const bool is_of_short_rows = space_.reduced == 0 && group <= ir::kMaxGroup && !space_.extents.empty();
  if (is_of_short_rows && count == space_.count(space_.all() / 2)) return space_.all() / 2;
  if (!space_.may_have_groups || scan_ || group < 2 || group * count != space_.count(space_.all()) ||
      ir::kMaxGroup % group != 0)
    return std::nullopt;
  AxisSet axes = space_.all();
  for (auto axis = static_cast<int>(space_.extents.size()) - 1; group > 1;
       group /= space_.extents[axis--], axes /= 2) {
    const int64_t extent = space_.extents[axis];
    if (!(space_.reduced >> axis & 1) || std::max(extent, group) % std::min(extent, group) != 0)
      return std::nullopt;
    if (extent > group) accept(Split{axis, group});
  }
  return axes;
}

// A write may be as large as one of a few equal pieces of a map's axis, as an LSTM's state is beside its
// gates. The pieces then become a short axis of their own. Returns whether it is.
bool Lowering::split_into_pieces(Shape shape) {
  std::erase(shape, 1);
  if (space_.reduced != 0 || scan_ || shape.size() != space_.extents.size()) return false;
  const auto [own, whole] = std::ranges::mismatch(shape, space_.extents);
  if (own == shape.end() || *whole % *own != 0 || *whole / *own > kMaxPieces ||
      !std::equal(own + 1, shape.end(), whole + 1))
    return false;
  accept(Split{static_cast<int>(own - shape.begin()), *own});
  return true;
}

void Lowering::store(const Write& write) {
  const Shape shape = shape_of(graph_, write);
  std::optional<AxisSet> axes = axes_for(shape);
  if (!axes) axes = axes_for_groups(write);
  if (!axes && !split_into_pieces(shape)) cut(write.node, CutReason::other_size);
  if (stopped()) return;
  auto map = accept(unflatten(position_within(space_.extents, *axes), shape, space_.extents, write.node));
  if (!map) return;
  if (map->flattened_by && (write.scatters || !write.start.empty() || !write.order.empty()))
    return void(cut_reshape(*map));
  const std::vector<Affine> positions = map->positions;
  for (size_t i = 0; i < write.order.size(); ++i) map->positions[write.order[i]] = positions[i];
  for (size_t axis = 0; axis < write.start.size(); ++axis) map->positions[axis].offset += write.start[axis];
  write.scatters ? scatter(write, *map) : store_at(write, *map, value(write.node, *map, {}));
}

void Lowering::scatter(const Write& write, IndexMap map) {
  const Node& node = graph_[write.node];
  const auto& op = *node.as<ir::Scatter>();
  // So that an operand can be cut, it is lowered as part of the scatter.
  budget_.enter(write.node, /*is_expanded=*/false);
  StepId result = value(node.operands[2], map, {});
  Located at = locate_index(write.node, op.rule, node.shape[op.axis], map, {});
  budget_.leave(false);
  map.positions[op.axis] = std::move(at.position);
  store_at(write, map, result, at.is_valid);
}

void Lowering::store_at(const Write& write, const IndexMap& map, StepId result, std::optional<StepId> guard) {
  if (stopped()) return;
  if (const auto* round = step(result).as<Round>(); round && round->to == write.to.dtype) {
    result = step(result).operands[0];
  }
  Placement to = write.to;
  // A bitcast's integers are stored as they are, since widening a narrow NaN would change its bits.
  if (const auto* convert = step(result).as<Convert>(); convert && convert->bits_of == to.dtype) {
    result = step(result).operands[0];
    to.dtype = step(result).dtype;
  }
  std::optional<int> access = add_access(graph_[write.node].shape, to, map);
  if (!access) return;
  Body& body = result_.body;
  body.accesses[*access].guard = guard;
  if (step(result).as<Load>()) {
    const Access& from = body.access_of(step(result));
    bool is_in_place =
        std::ranges::count(to.same_as, from.buffer) > 0 && from.index == body.accesses[*access].index;
    if (is_in_place && from.dtype == to.dtype) return;
  }
  body.stores.push_back({*access, result});
}

bool Lowering::is_loaded(NodeId id) const { return is_in_memory(id, writes_, homes_); }

static std::variant<Lowered, Cut> lower_in_order(const ir::Graph& graph, std::span<const Write> writes,
                                                 const Homes& homes, bool may_group_channels) {
  Space space{.extents = first_extents(graph, writes[0]), .may_group_channels = may_group_channels};
  while (true) {
    auto attempt = Lowering(graph, writes, homes, std::move(space)).run();
    if (auto* lowered = std::get_if<Lowered>(&attempt)) return std::move(*lowered);
    if (auto* cut = std::get_if<Cut>(&attempt)) return *cut;
    space = std::get<Space>(std::move(attempt));
  }
}

std::variant<Lowered, Cut> lower(const ir::Graph& graph, std::span<const Write> writes, const Homes& homes,
                                 bool may_group_channels) {
  auto result = lower_in_order(graph, writes, homes, may_group_channels);
  const auto* cut = std::get_if<Cut>(&result);
  if (!cut || cut->reason != CutReason::other_size) return result;
  // A write that packs neighbours fits only a space of its own, in which the others take several at a point.
  std::vector<Write> turned(writes.begin(), writes.end());
  std::ranges::rotate(turned, std::ranges::find(turned, cut->node, &Write::node));
  return lower_in_order(graph, turned, homes, may_group_channels);
}

}  // namespace fusewright::fusion
