#include "compiler/fusion/lower.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "compiler/fusion/budget.h"
#include "compiler/fusion/index_map.h"
#include "compiler/fusion/tidy.h"
#include "compiler/ir/scalar.h"

namespace fusewright::fusion {
namespace {

using ir::Fn;
using ir::Node;
using ir::NodeId;

// A node wanted at more positions than this is cheaper to store; stencils of stencils grow exponentially.
constexpr int kMaxMapsPerNode = 4;
constexpr StepId kNoStep = -1;

// The `Negative` steps that all hold wherever a value is wanted.
using Guard = std::vector<StepId>;

// The concatenation of two equal halves that the write stores, beneath a rounding that the store does itself.
const Node* halves_stored_by(const ir::Graph& graph, const Write& write) {
  const Node* node = &graph[write.node];
  if (node->is<ir::Cast>() && graph[node->operands[0]].dtype == write.to.dtype)
    node = &graph[node->operands[0]];
  bool is_pair = node->is<ir::Concat>() && graph[node->operands[0]].shape == graph[node->operands[1]].shape;
  return is_pair && !write.to.aliased ? node : nullptr;
}

// One attempt, over one space. It stops early with a cut, or with a refined space to try next.
class Lowering {
 public:
  Lowering(const ir::Graph& graph, std::span<const Write> writes, const Homes& homes, Space space,
           bool by_halves)
      : graph_(graph), writes_(writes), homes_(homes), space_(std::move(space)), by_halves_(by_halves) {}

  std::variant<Lowered, Cut, Space> run() {
    for (const Write& write : writes_) {
      if (!store_side_sum(write)) store(write);
      if (&write != writes_.data() && budget_.is_exceeded() && !stopped())
        cut(write.node, "the kernel would be too large");
      if (cut_) return *cut_;
      if (refined_) return *refined_;
    }
    result_.body.extents = space_.extents;
    arrange_axes(result_.body, space_.reduced);
    drop_dead_steps(result_.body);
    return std::move(result_);
  }

 private:
  bool stopped() const { return cut_ || refined_; }

  StepId cut(NodeId node, std::string reason) {
    cut_ = {node, std::move(reason)};
    return kNoStep;
  }

  StepId cut_reshape(const IndexMap& map) {
    return cut(*map.flattened_by, "the reshape's axes have no common refinement with its operand's");
  }

  std::optional<IndexMap> accept(Mapped mapped) {
    const auto* split = std::get_if<Split>(&mapped);
    if (!split) return std::get<IndexMap>(std::move(mapped));
    refined_ = space_;
    refined_->extents[split->axis] /= split->inner;
    refined_->insert(split->axis + 1, split->inner, space_.reduced >> split->axis & 1);
    return std::nullopt;
  }

  StepId add(Step step) {
    if (stopped()) return kNoStep;
    result_.body.steps.push_back(std::move(step));
    return static_cast<StepId>(result_.body.steps.size()) - 1;
  }

  const Step& step(StepId id) const { return result_.body.steps[id]; }

  std::optional<int> add_access(const Shape& shape, const Placement& at, const IndexMap& map) {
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
  const Node* sum_stored_by(const Write& write) const {
    const Node* node = &graph_[write.node];
    for (; node->is<ir::Reshape, ir::Cast, ir::Stored>(); node = &graph_[node->operands[0]]) {
      bool rounds_apart =
          node->is<ir::Cast>() && node->as<ir::Cast>()->rounds && node->dtype != write.to.dtype;
      if (rounds_apart || is_loaded(node->operands[0])) return nullptr;
    }
    bool is_sum = node->is<ir::Reduce>() && node->as<ir::Reduce>()->combiner == ir::Combiner::sum;
    return is_sum && is_floating(node->dtype) &&
                   ir::compute_type(node->dtype) == ir::compute_type(write.to.dtype)
               ? node
               : nullptr;
  }

  // Stores a sum over exactly the kept axes as a side sum. Returns false if the write is anything else.
  bool store_side_sum(const Write& write) {
    const Node* sum = space_.reduced != 0 && !is_loaded(write.node) ? sum_stored_by(write) : nullptr;
    if (!sum || ir::numel(graph_[sum->operands[0]].shape) != space_.count(space_.all())) return false;
    auto strides = ir::reshaped_strides(graph_[write.node].shape, write.to.strides, sum->shape);
    auto map = accept(unflatten(position_within(space_.extents, space_.all()), graph_[sum->operands[0]].shape,
                                space_.extents, write.node));
    if (!map) return true;
    if (!strides || map->flattened_by) return false;

    IndexMap column = *map, row;
    for (int axis : sum->as<ir::Reduce>()->axes) {
      row.positions.push_back(std::exchange(column.positions[axis], {Strides(space_.extents.size())}));
    }
    if (axes_of(column) != space_.reduced || (axes_of(row) & space_.reduced)) return false;
    StepId term = value(sum->operands[0], *map, {});
    if (stopped()) return true;
    Placement to = write.to;
    to.strides = std::move(*strides);
    result_.body.stores.push_back({*add_access(sum->shape, to, column), term, true});
    return true;
  }

  void store(const Write& write) {
    const Node* pair = by_halves_ ? halves_stored_by(graph_, write) : nullptr;
    const Shape& shape = graph_[pair ? pair->operands[0] : write.node].shape;
    AxisSet axes = space_.all();
    if (space_.count(axes) != ir::numel(shape)) axes &= ~space_.reduced;
    if (space_.count(axes) != ir::numel(shape)) return void(cut(write.node, "the sizes differ"));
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

  void store_at(const Write& write, const IndexMap& map, StepId result) {
    if (stopped()) return;
    if (const auto* round = step(result).as<Round>(); round && round->to == write.to.dtype) {
      result = step(result).operands[0];
    }
    if (auto access = add_access(graph_[write.node].shape, write.to, map))
      result_.body.stores.push_back({*access, result});
  }

  bool is_loaded(NodeId id) const {
    auto fills = [&](const Write& write) { return write.to.buffer == homes_[id]->buffer; };
    return homes_[id] && std::ranges::none_of(writes_, fills);
  }

  StepId value(NodeId id, IndexMap map, Guard guard) {
    if (stopped()) return kNoStep;
    for (; graph_[id].is_view() && !is_loaded(id); id = graph_[id].operands[0]) {
      std::optional<Mapped> mapped = map_through(graph_, id, map, space_.extents);
      if (!mapped) return cut_reshape(map);
      std::optional<IndexMap> next = accept(std::move(*mapped));
      if (!next) return kNoStep;
      map = std::move(*next);
    }
    const Node& node = graph_[id];
    bool loaded = is_loaded(id);
    AxisSet axes = axes_of(map);
    if (axes == 0 || (!loaded && node.operands.empty())) guard.clear();
    // A row is reduced whole, wherever along it the result is wanted.
    if (!loaded && node.is<ir::Reduce>())
      std::erase_if(guard, [&](StepId g) { return !(step(g).varies & axes); });

    auto [entry, is_new] = known_.try_emplace({id, std::move(map), std::move(guard)}, kNoStep);
    const auto& [unused, kept_map, kept_guard] = entry->first;
    if (is_new) entry->second = loaded ? load(id, kept_map, kept_guard) : visit(id, kept_map, kept_guard);
    return entry->second;
  }

  StepId load(NodeId id, const IndexMap& map, const Guard& guard) {
    std::optional<int> access = add_access(graph_[id].shape, *homes_[id], map);
    if (!access) return kNoStep;
    Step load{Load{*access}, ir::compute_type(graph_[id].dtype)};
    if (!guard.empty()) load.operands = {all_of(guard)};
    return add(load);
  }

  StepId all_of(const Guard& guard) {
    if (guard.size() == 1) return guard[0];
    auto [entry, is_new] = conjunctions_.try_emplace(guard, kNoStep);
    if (is_new) {
      entry->second =
          add({Apply{Fn::bit_and, false}, boolean, {all_of({guard.begin(), guard.end() - 1}), guard.back()}});
    }
    return entry->second;
  }

  // Computes a node while keeping account of the kernel's size.
  StepId visit(NodeId id, const IndexMap& map, const Guard& guard) {
    bool can_be_cut = !budget_.path().empty() && !graph_[id].operands.empty();
    if (can_be_cut && ++maps_per_node_[id] > kMaxMapsPerNode) {
      return cut(id, "it is wanted at many different positions");
    }
    budget_.enter(id);
    cut_if_too_large();
    StepId result = stopped() ? kNoStep : compute(id, map, guard);
    budget_.leave(can_be_cut);
    cut_if_too_large();
    return result;
  }

  void cut_if_too_large() {
    if (stopped() || !budget_.is_exceeded()) return;
    if (std::optional<NodeId> middle = budget_.middle()) cut(*middle, "the kernel would be too large");
  }

  StepId compute(NodeId id, const IndexMap& map, const Guard& guard) {
    const Node& node = graph_[id];
    DType dtype = ir::compute_type(node.dtype);
    if (map.flattened_by && node.is<ir::Concat, ir::Reduce>()) return cut_reshape(map);
    return std::visit(
        ir::Match{
            [&](const ir::Scalar& op) { return add({Scalar{op.argument}, dtype}); },
            [&](const ir::Constant& op) { return add({Literal{op.number()}, dtype}); },
            [&](const ir::Extent& op) { return add({Extent{op.value}, dtype}); },
            [&](const ir::Iota&) { return position(map.positions[0]); },
            [&](const ir::Random&) { return random(node, map); },
            [&](const ir::Pointwise& op) {
              Step apply{Apply{op.fn, op.approximate}, dtype};
              for (NodeId operand : node.operands) apply.operands.push_back(value(operand, map, guard));
              return add(std::move(apply));
            },
            [&](const ir::Cast& op) { return cast(value(node.operands[0], map, guard), node.dtype, op); },
            [&](const ir::Concat& op) { return concat(node, op.axis, map, guard); },
            [&](const ir::Reduce& op) { return reduce(id, op, map, guard); },
            [&](const ir::Stored& op) {
              return homes_[id] ? value(node.operands[0], map, guard) : cut(id, op.reason);
            },
            [&](const auto&) -> StepId { throw Error("internal error: cannot lower %{}", id); },
        },
        node.op);
  }

  StepId position(const Affine& index) {
    budget_.charge_for(index);
    return add({Position{index}, i64});
  }

  StepId random(const Node& node, const IndexMap& map) {
    Affine index = *locate(map, node.shape, ir::row_major(node.shape), space_.extents);
    budget_.charge_for(index);
    Step draw{Random{std::move(index)}, i32};
    for (NodeId operand : node.operands) draw.operands.push_back(value(operand, {}, {}));
    return add(std::move(draw));
  }

  StepId cast(StepId source, DType to, const ir::Cast& op) {
    if (stopped()) return kNoStep;
    if (step(source).dtype != ir::compute_type(to)) source = add({Convert{}, ir::compute_type(to), {source}});
    return op.rounds && is_half(to) ? add({Round{to}, f32, {source}}) : source;
  }

  StepId negative(const Affine& index) {
    if (stopped()) return kNoStep;
    auto [entry, is_new] = negatives_.try_emplace(index, kNoStep);
    if (is_new) {
      budget_.charge_for(index);
      entry->second = add({Negative{index}, boolean, {}, axes_of(index)});
    }
    return entry->second;
  }

  StepId concat(const Node& node, int axis, const IndexMap& map, const Guard& guard) {
    Affine past_first = map.positions[axis];
    past_first.offset -= graph_[node.operands[0]].shape[axis];
    auto piece = [&](int side, std::optional<StepId> condition) {
      IndexMap inner = map;
      if (side == 1) inner.positions[axis] = past_first;
      if (graph_[node.operands[side]].shape[axis] == 1)
        inner.positions[axis] = {Strides(space_.extents.size())};
      Guard narrower = guard;
      if (condition) narrower.push_back(*condition);
      return value(node.operands[side], std::move(inner), std::move(narrower));
    };
    ir::Span range = range_of(past_first, space_.extents);
    if (range.high < 0 || range.low >= 0) return piece(range.low >= 0, std::nullopt);

    Affine before_second{Strides(space_.extents.size()), -1};
    add_scaled(before_second, past_first, -1);
    StepId in_first = negative(past_first);
    StepId first = piece(0, in_first);
    StepId second = piece(1, negative(before_second));
    return add({Apply{Fn::select, false}, ir::compute_type(node.dtype), {in_first, first, second}});
  }

  StepId reduce(NodeId id, const ir::Reduce& op, IndexMap map, const Guard& guard) {
    const Node& source = graph_[graph_[id].operands[0]];
    Shape row(op.axes.size());
    std::ranges::transform(op.axes, row.begin(), [&](int axis) { return source.shape[axis]; });
    AxisSet repeats = space_.all() & ~axes_of(map);
    if (space_.reduced == 0 && repeats == 0) return add_reduced_axes(op, row, map);
    if (space_.reduced != 0 && repeats != space_.reduced) {
      return cut_above_reduction("it is reduced over other axes than the rest of the kernel");
    }
    auto crosses_row = [&](StepId g) { return step(g).varies & repeats; };
    if (space_.count(repeats) != ir::numel(row) || std::ranges::any_of(guard, crosses_row)) {
      return cut_above_reduction("the reduction is read outside its own row");
    }
    space_.reduced = repeats;

    Affine column = position_within(space_.extents, repeats);
    std::optional<IndexMap> within = accept(unflatten(column, row, space_.extents, id));
    if (!within) return kNoStep;
    if (within->flattened_by) return cut_above_reduction("its rows have another shape than their reader's");
    for (size_t i = 0; i < op.axes.size(); ++i) map.positions[op.axes[i]] = within->positions[i];
    Step reduction{Reduce{op.combiner}, ir::compute_type(graph_[id].dtype)};
    reduction.operands = {value(graph_[id].operands[0], std::move(map), guard)};
    if (yields_position(op.combiner)) reduction.operands.push_back(position(column));
    result_.reductions.push_back(id);
    return add(reduction);
  }

  // The result is wanted once for each row, so the space lacks the reduced axes. They go where the operand
  // has them, so that a write of the operand's shape can join the kernel.
  StepId add_reduced_axes(const ir::Reduce& op, const Shape& row, const IndexMap& map) {
    refined_ = space_;
    for (size_t i = 0; i < row.size(); ++i) {
      if (row[i] == 1) continue;
      AxisSet later = axes_of(IndexMap{{map.positions.begin() + op.axes[i], map.positions.end()}});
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
  StepId cut_above_reduction(std::string reason) {
    const std::vector<Budget::Visit>& path = budget_.path();
    size_t top = path.size() - 1;
    int64_t size = ir::numel(graph_[path.back().node].shape);
    for (; top > 0; --top) {
      const Node& user = graph_[path[top - 1].node];
      if (user.is<ir::Reduce, ir::Concat>() || ir::numel(user.shape) != size) break;
    }
    return cut(top == 0 ? path.back().node : path[top].node, std::move(reason));
  }

  const ir::Graph& graph_;
  std::span<const Write> writes_;
  const Homes& homes_;
  Space space_;
  bool by_halves_;

  Lowered result_;
  std::optional<Cut> cut_;
  std::optional<Space> refined_;

  std::map<std::tuple<NodeId, IndexMap, Guard>, StepId> known_;
  std::map<Affine, StepId> negatives_;
  std::map<Guard, StepId> conjunctions_;

  std::map<NodeId, int> maps_per_node_;
  Budget budget_;
};

std::variant<Lowered, Cut> lower_refining(const ir::Graph& graph, std::span<const Write> writes,
                                          const Homes& homes, bool by_halves) {
  Space space{graph[by_halves ? halves_stored_by(graph, writes[0])->operands[0] : writes[0].node].shape};
  std::erase(space.extents, 1);
  while (true) {
    auto attempt = Lowering(graph, writes, homes, std::move(space), by_halves).run();
    if (auto* lowered = std::get_if<Lowered>(&attempt)) return std::move(*lowered);
    if (auto* cut = std::get_if<Cut>(&attempt)) return std::move(*cut);
    space = std::get<Space>(std::move(attempt));
  }
}

}  // namespace

std::variant<Lowered, Cut> lower(const ir::Graph& graph, std::span<const Write> writes, const Homes& homes) {
  // Side by side, two halves share their loads and need no select. That is not worth a cut.
  if (halves_stored_by(graph, writes[0])) {
    auto halved = lower_refining(graph, writes, homes, /*by_halves=*/true);
    if (std::holds_alternative<Lowered>(halved)) return halved;
  }
  return lower_refining(graph, writes, homes, /*by_halves=*/false);
}

}  // namespace fusewright::fusion
