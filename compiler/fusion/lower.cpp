#include "compiler/fusion/lower.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/fusion/body.h"
#include "compiler/fusion/lowering.h"
#include "compiler/ir/scalar.h"

namespace fusewright::fusion {

using ir::Node;
using ir::NodeId;

namespace {

bool is_in_memory(NodeId id, std::span<const Write> writes, const Homes& homes) {
  auto fills = [&](const Write& write) { return write.to.buffer == homes[id]->buffer; };
  return homes[id] && std::ranges::none_of(writes, fills);
}

// The concatenation of two equal halves that the write stores, beneath a rounding that the store does itself.
const Node* halves_stored_by(const ir::Graph& graph, const Write& write, std::span<const Write> writes,
                             const Homes& homes) {
  NodeId id = write.node;
  if (graph[id].is<ir::Cast>() && graph[graph[id].operands[0]].dtype == write.to.dtype)
    id = graph[id].operands[0];
  if (is_in_memory(write.node, writes, homes) || is_in_memory(id, writes, homes)) return nullptr;
  const Node* node = &graph[id];
  bool is_pair = node->is<ir::Concat>() && graph[node->operands[0]].shape == graph[node->operands[1]].shape;
  return is_pair && !write.to.aliased ? node : nullptr;
}

std::variant<Lowered, Cut> lower_refining(const ir::Graph& graph, std::span<const Write> writes,
                                          const Homes& homes, bool by_halves) {
  NodeId first = by_halves ? halves_stored_by(graph, writes[0], writes, homes)->operands[0] : writes[0].node;
  Space space{graph[first].shape};
  std::erase(space.extents, 1);
  while (true) {
    auto attempt = Lowering(graph, writes, homes, std::move(space), by_halves).run();
    if (auto* lowered = std::get_if<Lowered>(&attempt)) return std::move(*lowered);
    if (auto* cut = std::get_if<Cut>(&attempt)) return *cut;
    space = std::get<Space>(std::move(attempt));
  }
}

}  // namespace

std::variant<Lowered, Cut, Space> Lowering::run() {
  for (const Write& write : writes_) {
    if (!store_side_sum(write)) store(write);
    if (&write != writes_.data() && budget_.is_exceeded() && !stopped())
      cut(write.node, CutReason::too_large);
    if (cut_) return *cut_;
    if (refined_) return *refined_;
  }
  result_.body.extents = space_.extents;
  arrange_axes(result_.body, space_.reduced);
  tidy(result_.body);
  if (scan_) check_scan();
  if (cut_) return *cut_;
  return std::move(result_);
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
  auto alignment = std::gcd(at.misalignment + index->offset * size_of(at.dtype), kMaxAlignment);
  result_.body.accesses.push_back(
      {at.buffer, at.dtype, std::move(*index), int(alignment), at.aliased, capacity});
  return static_cast<int>(result_.body.accesses.size()) - 1;
}

// The sum that the write stores, beneath reshapes and casts that the store can do itself.
std::optional<NodeId> Lowering::sum_stored_by(const Write& write) const {
  for (NodeId id = write.node; !is_loaded(id); id = graph_[id].operands[0]) {
    const Node& node = graph_[id];
    bool rounds_apart = node.rounds() && node.dtype != write.to.dtype;
    if (rounds_apart || ir::compute_type(node.dtype) != ir::compute_type(write.to.dtype)) break;
    if (node.is<ir::Reduce>() && node.as<ir::Reduce>()->combiner == ir::Combiner::sum &&
        is_floating(node.dtype))
      return id;
    if (!node.is<ir::Reshape, ir::Cast, ir::Stored>()) break;
  }
  return std::nullopt;
}

// Stores a sum over exactly the kept axes as a side sum. Returns false if the write is anything else.
bool Lowering::store_side_sum(const Write& write) {
  std::optional<NodeId> id = reduces_ ? sum_stored_by(write) : std::nullopt;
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
  if (axes_of(column) != space_.reduced || (axes_of(row) & space_.reduced)) return false;
  StepId term = value(sum->operands[0], *map, {});
  if (stopped()) return true;
  Placement to = write.to;
  to.strides = std::move(*strides);
  Reduce across{ir::Combiner::sum, Reduce::Kind::across, space_.all() & ~space_.reduced};
  result_.body.stores.push_back(
      {*add_access(sum->shape, to, column), add({across, step(term).dtype, {term}})});
  result_.reductions.push_back(*id);
  return true;
}

void Lowering::store(const Write& write) {
  const Node* pair = by_halves_ ? halves_stored_by(graph_, write, writes_, homes_) : nullptr;
  const Shape& shape = graph_[pair ? pair->operands[0] : write.node].shape;
  AxisSet axes = space_.all();
  if (space_.count(axes) != ir::numel(shape)) axes &= ~space_.reduced;
  if (space_.count(axes) != ir::numel(shape)) return void(cut(write.node, CutReason::other_size));
  auto map = accept(unflatten(position_within(space_.extents, axes), shape, space_.extents, write.node));
  if (!map) return;
  if (!pair) return store_at(write, *map, value(write.node, *map, {}));
  if (map->flattened_by) return void(cut_reshape(*map));
  int axis = pair->as<ir::Concat>()->axis;
  IndexMap second = *map;
  second.positions[axis].offset += shape[axis];
  store_at(write, *map, value(pair->operands[0], *map, {}));
  store_at(write, second, value(pair->operands[1], *map, {}));
}

void Lowering::store_at(const Write& write, const IndexMap& map, StepId result) {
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
  if (auto access = add_access(graph_[write.node].shape, to, map))
    result_.body.stores.push_back({*access, result});
}

bool Lowering::is_loaded(NodeId id) const { return is_in_memory(id, writes_, homes_); }

std::variant<Lowered, Cut> lower(const ir::Graph& graph, std::span<const Write> writes, const Homes& homes) {
  // Side by side, two halves share their loads and need no select. That is not worth a cut.
  if (halves_stored_by(graph, writes[0], writes, homes)) {
    auto halved = lower_refining(graph, writes, homes, /*by_halves=*/true);
    if (std::holds_alternative<Lowered>(halved)) return halved;
  }
  return lower_refining(graph, writes, homes, /*by_halves=*/false);
}

}  // namespace fusewright::fusion
