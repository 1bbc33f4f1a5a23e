// Lowers the nodes whose value at a point depends on their operands at one point.

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "compiler/fusion/lowering.h"
#include "compiler/ir/scalar.h"

namespace fusewright::fusion {

using ir::Fn;
using ir::Node;
using ir::NodeId;

// Each user of a view walks all the views beneath it, which would be quadratic in a longer chain.
constexpr int kMaxChainedViews = 128;
// A node with more elements than this for each point, as windows have, is the last that should be stored.
constexpr int64_t kMaxExpansion = 4;
// Index arithmetic that is deeper than this, or has larger numbers, is done at run time.
constexpr int kMaxAffineDepth = 8;
constexpr int64_t kMaxAffineNumber = 1 << 24;

StepId Lowering::value(NodeId id, IndexMap map, Guard guard) {
  if (stopped()) return kNoStep;
  NodeId halfway = id;
  for (int views = 0; graph_[id].is_view() && !is_loaded(id); id = graph_[id].operands[0]) {
    if (++views == kMaxChainedViews / 2) halfway = id;
    if (views > kMaxChainedViews) return cut(halfway, CutReason::long_view_chain);
    std::optional<Mapped> mapped = map_through(graph_, id, map, space_.extents);
    if (!mapped) return cut_reshape(map);
    std::optional<IndexMap> next = accept(std::move(*mapped));
    if (next && next->flattened_by && has_terms(*next) &&
        std::ranges::count(space_.divides_at, *next->flattened_by) > 0)
      next = divide(next->positions[0], graph_[graph_[id].operands[0]].shape, id);
    if (!next) return kNoStep;
    map = std::move(*next);
  }
  const Node& node = graph_[id];
  bool loaded = is_loaded(id);
  AxisSet axes = axes_of(map);
  if ((axes == 0 && !has_terms(map)) || (!loaded && node.operands.empty())) guard.clear();
  // A row is reduced whole, wherever along it the result is wanted.
  if (!loaded && node.is<ir::Reduce>())
    std::erase_if(guard, [&](StepId g) { return !(step(g).varies & axes); });

  auto [entry, is_new] = known_.try_emplace({id, std::move(map), std::move(guard)}, kNoStep);
  const auto& [unused, own_map, own_guard] = entry->first;
  if (is_new) entry->second = loaded ? load(id, own_map, own_guard) : visit(id, own_map, own_guard);
  return entry->second;
}

StepId Lowering::load(NodeId id, const IndexMap& map, const Guard& guard) {
  std::optional<int> access = add_access(graph_[id].shape, *homes_[id], map);
  if (!access) return kNoStep;
  if (!guard.empty()) result_.body.accesses[*access].guard = all_of(guard);
  return add({Load{*access}, ir::compute_type(graph_[id].dtype), {}, axes_of(map)});
}

StepId Lowering::all_of(const Guard& guard) {
  if (guard.size() == 1) return guard[0];
  auto [entry, is_new] = conjunctions_.try_emplace(guard, kNoStep);
  if (is_new) {
    entry->second =
        add({Apply{Fn::bit_and, false}, boolean, {all_of({guard.begin(), guard.end() - 1}), guard.back()}});
  }
  return entry->second;
}

// Computes a node while keeping account of the kernel's size.
StepId Lowering::visit(NodeId id, const IndexMap& map, const Guard& guard) {
  bool can_be_cut = !budget_.path().empty() && !graph_[id].operands.empty();

  budget_.enter(id, ir::numel(graph_[id].shape) / kMaxExpansion > space_.count(space_.all()));
  cut_if_too_large();
  StepId result = stopped() ? kNoStep : compute(id, map, guard);
  if (!stopped() && can_be_cut) result_.body.steps[result].node = id;
  budget_.leave(can_be_cut);
  cut_if_too_large();
  return result;
}

void Lowering::cut_if_too_large() {
  if (stopped() || !budget_.is_exceeded()) return;
  if (std::optional<NodeId> middle = budget_.middle()) cut(*middle, CutReason::too_large);
}

StepId Lowering::compute(NodeId id, const IndexMap& map, const Guard& guard) {
  const Node& node = graph_[id];
  DType dtype = ir::compute_type(node.dtype);
  if (map.flattened_by && node.is<ir::Concat, ir::Reduce, ir::Scan, ir::Gather, ir::Scatter>())
    return cut_reshape(map);
  if (summed_ && node.is<ir::Reduce, ir::Scan>()) return cut_beside_scatter_sum(node);
  return std::visit(ir::Match{
                        [&](const ir::Scalar& op) { return add({Scalar{op.argument}, dtype}); },
                        [&](const ir::Constant& op) { return add({Literal{op.number()}, dtype}); },
                        [&](const ir::Extent& op) { return add({Extent{op.value}, dtype}); },
                        [&](const ir::Iota&) { return position(map.positions[0]); },
                        [&](const ir::Random&) {
                          return has_terms(map) ? cut(*gathered_, CutReason::gathered) : random(node, map);
                        },
                        [&](const ir::Gather& op) { return gather(id, op, map, guard); },
                        [&](const ir::Scatter& op) {
                          return op.adds ? scatter_sum(id, op, map, guard) : cut(id, CutReason::scatter);
                        },
                        [&](const ir::Pointwise& op) {
                          Step apply{Apply{op.fn, op.approximate}, dtype};
                          for (NodeId operand : node.operands)
                            apply.operands.push_back(value(operand, map, guard));
                          return add(std::move(apply));
                        },
                        [&](const ir::Cast& op) {
                          StepId source = value(node.operands[0], map, guard);
                          return op.keeps_bits ? bitcast(source, graph_[node.operands[0]].dtype, node.dtype)
                                               : cast(source, node.dtype, op);
                        },
                        [&](const ir::Concat& op) { return concat(node, op.axis, map, guard); },
                        [&](const ir::Reduce& op) { return reduce(id, op, map, guard); },
                        [&](const ir::Scan& op) { return scan(id, op, map, guard); },
                        [&](const ir::Stored& op) {
                          return homes_[id] ? value(node.operands[0], map, guard) : cut(id, op.reason);
                        },
                        [&](const auto&) -> StepId { throw Error("internal error: cannot lower %{}", id); },
                    },
                    node.op);
}

StepId Lowering::position(const Affine& index) {
  budget_.charge_for(index);
  Affine fixed{index.strides, index.offset};
  StepId sum = add({Position{fixed}, i64, {}, axes_of(fixed)});
  for (const ComputedTerm& term : index.terms)
    sum = apply(Fn::add, {sum, apply(Fn::mul, {term.step, add({Extent{term.stride}, i64})})});
  return sum;
}

StepId Lowering::apply(Fn fn, std::vector<StepId> operands) {
  if (stopped()) return kNoStep;
  DType dtype = info(fn).compares ? boolean : step(operands.back()).dtype;
  return add({Apply{fn, false}, dtype, std::move(operands)});
}

// An index that is out of range becomes 0, so nothing beneath it needs a guard. It is reported by a store.
Lowering::Located Lowering::locate_index(NodeId user, const ir::IndexRule& rule, int64_t extent,
                                         const IndexMap& map, const Guard& guard) {
  const StepId given = cast(value(graph_[user].operands[1], map, guard), i64, {});
  const StepId zero = add({Literal{0}, i64}), end = add({Extent{extent}, i64});
  StepId index = given;
  if (rule.wraps)
    index = apply(Fn::select, {apply(Fn::lt, {given, zero}), apply(Fn::add, {given, end}), given});
  const StepId is_valid = apply(Fn::bit_and, {apply(Fn::le, {zero, index}), apply(Fn::lt, {index, end})});
  index = apply(Fn::select, {is_valid, index, zero});
  Located at{space_.constant(0), is_valid, index};
  if (stopped()) return at;
  budget_.charge_for(at.position);
  if (extent > 1) at.position.terms = {{index, 1, extent, step(index).varies}};
  if (!rule.skips && reported_.emplace(user, given).second) {
    StepId is_fault = apply(Fn::bit_not, {is_valid});
    if (!guard.empty()) is_fault = apply(Fn::bit_and, {all_of(guard), is_fault});
    Body& body = result_.body;
    body.stores.push_back({static_cast<int>(body.accesses.size()), given});
    body.accesses.push_back({.buffer = kFaultBuffer,
                             .dtype = i64,
                             .index = space_.constant(user),
                             .aliased = true,
                             .guard = is_fault});
  }
  return at;
}

// The inner axes keep their affine positions where they can, so rows are still read in vectors.
std::optional<IndexMap> Lowering::divide(Affine position, const Shape& shape, NodeId reshape) {
  IndexMap map{std::vector(shape.size(), space_.constant(0))};
  int64_t slower = ir::numel(shape);
  for (size_t axis = shape.size(); axis-- > 0;) {
    slower /= shape[axis];
    std::optional<IndexMap> pair =
        accept(unflatten(position, {slower, shape[axis]}, space_.extents, reshape));
    if (!pair) return std::nullopt;
    if (pair->flattened_by) {
      const StepId whole = this->position(position), extent = add({Extent{shape[axis]}, i64});
      StepId quotient = kNoStep;
      if (slower * shape[axis] <= INT32_MAX) {
        // A product with the rounded-up reciprocal is exact for such positions.
        const int shift = 31 + static_cast<int>(std::bit_width(static_cast<uint64_t>(shape[axis] - 1)));
        const StepId scaled =
            apply(Fn::mul, {whole, add({Extent{ir::ceil_div(int64_t{1} << shift, shape[axis])}, i64})});
        quotient = apply(Fn::shift_right, {scaled, add({Extent{shift}, i64})});
      } else {
        quotient = apply(Fn::floor_divide, {whole, extent});
      }
      const StepId remainder = apply(Fn::sub, {whole, apply(Fn::mul, {quotient, extent})});
      if (stopped()) return std::nullopt;
      pair->positions.assign(2, space_.constant(0));
      pair->positions[0].terms = {{quotient, 1, slower, step(whole).varies}};
      pair->positions[1].terms = {{remainder, 1, shape[axis], step(whole).varies}};
    }
    position = std::move(pair->positions[0]);
    map.positions[axis] = std::move(pair->positions[1]);
  }
  return map;
}

StepId Lowering::value_by_terms(NodeId source, IndexMap map, const Guard& guard) {
  const std::optional<NodeId> outer = std::exchange(gathered_, source);
  const StepId element = value(source, std::move(map), guard);
  gathered_ = outer;
  return element;
}

// Recognises sums and multiples of positions, as in `arange(n)[:, None] + arange(k)`.
std::optional<Affine> Lowering::as_affine(StepId id, int depth) const {
  const Step& own = step(id);
  if (own.dtype != i64 || depth > kMaxAffineDepth) return std::nullopt;
  std::vector<Affine> operands;
  for (StepId operand : own.operands) {
    std::optional<Affine> index = as_affine(operand, depth + 1);
    if (!index) return std::nullopt;
    operands.push_back(std::move(*index));
  }
  Affine sum = space_.constant(0);
  if (const auto* position = own.as<Position>()) {
    sum = position->index;
  } else if (own.as<Literal>() || own.as<Extent>()) {
    sum.offset = own.as<Extent>() ? own.as<Extent>()->value : own.as<Literal>()->value.as<int64_t>();
  } else if (own.is(Fn::add) || own.is(Fn::sub)) {
    sum = operands[0];
    add_scaled(sum, operands[1], own.is(Fn::add) ? 1 : -1);
  } else if (own.is(Fn::mul) && !(axes_of(operands[0]) && axes_of(operands[1]))) {
    const int factor = axes_of(operands[0]) ? 1 : 0;
    add_scaled(sum, operands[1 - factor], operands[factor].offset);
  } else {
    return std::nullopt;
  }
  // So that nothing above it can overflow.
  auto is_small = [](int64_t number) { return number >= -kMaxAffineNumber && number <= kMaxAffineNumber; };
  return is_small(sum.offset) && std::ranges::all_of(sum.strides, is_small) ? std::optional(sum)
                                                                            : std::nullopt;
}

StepId Lowering::gather(NodeId id, const ir::Gather& op, IndexMap map, Guard guard) {
  const NodeId source = graph_[id].operands[0];
  const int64_t extent = graph_[source].shape[op.axis];
  const DType dtype = ir::compute_type(graph_[id].dtype);
  auto or_zero = [&](StepId is_valid, StepId element) {
    return apply(Fn::select, {is_valid, element, add({Literal{ir::convert(0, dtype)}, dtype})});
  };

  // An index that follows from the position makes the gather a view, which a guard may have to pad.
  const StepId given = value(graph_[id].operands[1], map, guard);
  if (const std::optional<Affine> index = stopped() ? std::nullopt : as_affine(given)) {
    const ir::Span range = range_of(*index, space_.extents);
    const bool is_inside = range.low >= 0 && range.high < extent;
    if (is_inside || (op.rule.skips && !op.rule.wraps && range.high >= 0 && range.low < extent)) {
      Affine from_start = space_.constant(-1), from_end = *index;
      add_scaled(from_start, *index, -1);
      from_end.offset -= extent;
      Guard inside;
      if (range.low < 0) inside.push_back(negative(from_start));
      if (range.high >= extent) inside.push_back(negative(from_end));
      guard.insert(guard.end(), inside.begin(), inside.end());
      map.positions[op.axis] = extent == 1 ? space_.constant(0) : *index;
      const StepId element = value(source, std::move(map), std::move(guard));
      return is_inside || stopped() ? element : or_zero(all_of(inside), element);
    }
  }
  Located at = locate_index(id, op.rule, extent, map, guard);
  map.positions[op.axis] = std::move(at.position);
  return or_zero(at.is_valid, value_by_terms(source, std::move(map), guard));
}

StepId Lowering::random(const Node& node, const IndexMap& map) {
  Affine index = *locate(map, node.shape, ir::row_major(node.shape), space_.extents);
  budget_.charge_for(index);
  Step draw{Random{index}, i32, {}, axes_of(index)};
  for (NodeId operand : node.operands) draw.operands.push_back(value(operand, {}, {}));
  return add(std::move(draw));
}

StepId Lowering::cast(StepId source, DType to, const ir::Cast& op) {
  if (stopped()) return kNoStep;
  if (step(source).dtype != ir::compute_type(to)) source = add({Convert{}, ir::compute_type(to), {source}});
  return op.rounds && ir::is_narrow(to) ? add({Round{to}, f32, {source}}) : source;
}

// Widening a narrow NaN changes its bits, so they are taken from before that wherever they can be.
StepId Lowering::bitcast(StepId source, DType from, DType to) {
  if (stopped()) return kNoStep;
  const Step& given = step(source);
  if (given.as<Convert>() && given.as<Convert>()->bits_of == from) return given.operands[0];
  std::vector<Access>& accesses = result_.body.accesses;
  if (given.as<Load>() && ir::is_narrow(from) && result_.body.access_of(given).dtype == from) {
    accesses.push_back(result_.body.access_of(given));
    accesses.back().dtype = to;
    return add({Load{static_cast<int>(accesses.size()) - 1}, to, {}, given.varies});
  }
  return add({Convert{is_floating(from) ? from : to}, ir::compute_type(to), {source}});
}

StepId Lowering::negative(const Affine& index) {
  if (stopped()) return kNoStep;
  auto [entry, is_new] = negatives_.try_emplace(index, kNoStep);
  if (is_new && !index.terms.empty()) {
    entry->second = apply(Fn::lt, {position(index), add({Literal{0}, i64})});
  } else if (is_new) {
    budget_.charge_for(index);
    entry->second = add({Negative{index}, boolean, {}, axes_of(index)});
  }
  return entry->second;
}

StepId Lowering::concat(const Node& node, int axis, const IndexMap& map, const Guard& guard) {
  Affine past_first = map.positions[axis];
  past_first.offset -= graph_[node.operands[0]].shape[axis];
  auto piece = [&](int side, std::optional<StepId> condition) {
    IndexMap inner = map;
    if (side == 1) inner.positions[axis] = past_first;
    if (graph_[node.operands[side]].shape[axis] == 1) inner.positions[axis] = space_.constant(0);
    Guard narrower = guard;
    if (condition) narrower.push_back(*condition);
    return value(node.operands[side], std::move(inner), std::move(narrower));
  };
  ir::Span range = range_of(past_first, space_.extents);
  if (range.high < 0 || range.low >= 0) return piece(range.low >= 0, std::nullopt);

  Affine before_second = space_.constant(-1);
  add_scaled(before_second, past_first, -1);
  StepId in_first = negative(past_first);
  // Two slices of one computed value, as in a roll, differ only in their positions.
  const Node &low = graph_[node.operands[0]], &high = graph_[node.operands[1]];
  auto is_slice = [&](const Node& side) {
    return side.is<ir::Slice>() && side.as<ir::Slice>()->axis == axis;
  };
  if (is_slice(low) && is_slice(high) && low.operands == high.operands && !is_loaded(low.operands[0]) &&
      axes_of(past_first) < (space_.all() + 1) / 2) {
    auto position_in = [&](const Node& side, const Affine& within) {
      Affine index = space_.constant(side.as<ir::Slice>()->start);
      add_scaled(index, within, side.as<ir::Slice>()->step);
      return position(index);
    };
    const StepId chosen =
        apply(Fn::select, {in_first, position_in(low, map.positions[axis]), position_in(high, past_first)});
    if (stopped()) return kNoStep;
    IndexMap inner = map;
    inner.positions[axis] = space_.constant(0);
    inner.positions[axis].terms = {{chosen, 1, graph_[low.operands[0]].shape[axis], step(chosen).varies}};
    return value_by_terms(low.operands[0], std::move(inner), guard);
  }
  StepId first = piece(0, in_first);
  StepId second = piece(1, negative(before_second));
  return add({Apply{Fn::select, false}, ir::compute_type(node.dtype), {in_first, first, second}});
}

namespace {

// Each operation and each parameter costs one. NVRTC's time is not linear beyond this, and the parameters
// stay within CUDA's 4,096 bytes. It also bounds the recursion of lowering.
constexpr int kMaxCost = 400;

}  // namespace

void Budget::charge_for(const Affine& index) {
  cost_ += 1 + (patterns_.insert(index.strides).second ? static_cast<int>(index.strides.size()) : 0);
}

void Budget::enter(ir::NodeId node, bool is_expanded) { path_.push_back({node, cost_++, is_expanded}); }

void Budget::leave(bool can_be_cut) {
  const Visit& visit = path_.back();
  if (can_be_cut) consider_for_middle(visit);
  if (can_be_cut && !visit.is_expanded) {
    auto& [cost, visits] = totals_[visit.node];
    cost += cost_ - visit.cost_before, ++visits;
  }
  path_.pop_back();
}

bool Budget::is_exceeded() const { return cost_ > kMaxCost; }

std::optional<ir::NodeId> Budget::middle() {
  std::optional<ir::NodeId> repeated;
  int most = kMaxCost / 2;
  for (const auto& [node, total] : totals_)
    if (total.visits > 1 && total.cost > most) repeated = node, most = total.cost;
  if (repeated) return repeated;
  for (size_t i = 1; i + 1 < path_.size(); ++i) consider_for_middle(path_[i]);
  return middle_;
}

void Budget::consider_for_middle(const Visit& visit) {
  int distance = std::abs(cost_ - visit.cost_before - kMaxCost / 2) + (visit.is_expanded ? kMaxCost : 0);
  if (middle_ && distance >= middle_distance_) return;
  middle_ = visit.node;
  middle_distance_ = distance;
}

}  // namespace fusewright::fusion
