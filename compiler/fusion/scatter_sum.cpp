#include "compiler/fusion/scatter_sum.h"

#include <algorithm>

#include "compiler/fusion/lowering.h"
#include "compiler/fusion/passes.h"
#include "compiler/ir/scalar.h"

namespace fusewright::fusion {

using ir::Fn;

namespace {

// With this many rows for each entry, writing the named ones twice costs less than looking every row up.
constexpr int64_t kSparseRowsPerEntry = 8;
// For rows of one element, a GPU's lookup is larger than the row, and the CPU passes over them in vectors.
constexpr int64_t kSparseElementsOnGpu = 2, kSparseElementsOnCpu = 128;

StepId find_scatter_sum(const Body& body) {
  return static_cast<StepId>(std::ranges::find_if(body.steps, &Step::as<ScatterSum>) - body.steps.begin());
}

bool lies_beneath(const Body& body, StepId id, const std::vector<StepId>& roots) {
  return std::ranges::binary_search(steps_beneath(body, roots), id);
}

void reorder_axes(Body& body, const std::vector<int>& order) {
  body.extents = ir::permuted(body.extents, order);
  for (Access& access : body.accesses) access.index.strides = ir::permuted(access.index.strides, order);
  for (Step& step : body.steps) {
    if (Affine* index = own_index(step)) index->strides = ir::permuted(index->strides, order);
  }
  annotate(body);
}

// What the body stores where nothing is added.
Body without_entries(Body body, const std::vector<Store>& results) {
  body.stores = results;
  rewrite_steps(body, [](StepId, Step step, const AddStep& add) {
    if (step.as<ScatterSum>()) step = {Literal{ir::convert(-0.0, step.dtype)}, step.dtype};
    return add(std::move(step));
  });
  arrange_axes(body, 0);
  return body;
}

}  // namespace

bool has_scatter_sum(const Body& body) { return find_scatter_sum(body) < std::ssize(body.steps); }

StepId Lowering::scatter_sum(ir::NodeId id, const ir::Scatter& op, IndexMap map, const Guard& guard) {
  const ir::Node& node = graph_[id];
  const int64_t extent = node.shape[op.axis], count = graph_[node.operands[1]].shape[op.axis];
  const IndexMap whole = map;
  const Affine place = std::exchange(map.positions[op.axis], space_.constant(0));
  const AxisSet axes = axes_of(place);
  const bool is_alone = !summed_ && !reduces_ && !scan_ && writes_.size() == 1 && !writes_[0].scatters;
  const bool is_taken_once = guard.empty() && !has_terms(whole) && !(axes & axes_of(map)) &&
                             place == position_within(space_.extents, axes) && space_.count(axes) == extent &&
                             ir::numel(node.shape) == space_.count(space_.all());
  if (!is_alone || !is_taken_once) return cut(id, CutReason::scatter);
  summed_ = id;
  result_.reductions.push_back(id);

  const StepId entry = add({Entry{count}, i64, {position(place)}});
  map.positions[op.axis].terms = {{entry, 1, count, axes}};
  gathered_ = node.operands[1];
  const Located at = locate_index(id, op.rule, extent, map, {});
  const StepId index = apply(Fn::select, {at.is_valid, at.index, add({Literal{-1}, i64})});
  gathered_ = summed_values_ = node.operands[2];
  const StepId term = value(node.operands[2], map, {});
  gathered_ = summed_values_ = std::nullopt;
  const StepId sum = add({ScatterSum{}, ir::compute_type(node.dtype), {term, index, entry}});
  return apply(Fn::add, {value(node.operands[0], whole, {}), sum});
}

// Values that need statistics of their own rows, as a norm's gradient does, are stored by the kernel that
// finds those. Computing them again would read all their operands at scattered rows.
StepId Lowering::cut_beside_scatter_sum(const ir::Node& reduction) {
  if (summed_values_ &&
      ir::numel(graph_[reduction.operands[0]].shape) == ir::numel(graph_[*summed_values_].shape))
    return cut(*summed_values_, CutReason::scatter);
  return cut_above_reduction(CutReason::scatter);
}

// What can only be seen in the finished body.
void Lowering::check_scatter_sum() {
  Body& body = result_.body;
  const StepId sum = find_scatter_sum(body);
  if (addresses_wait_for<ScatterSum>(body)) return void(cut(*summed_, CutReason::scatter));

  const Step& stored = step(body.stores.back().value);
  if (!stored.is(Fn::add) || stored.operands[1] != sum || !step(stored.operands[0]).as<Load>()) return;
  const Access &from = body.access_of(step(stored.operands[0])), &to = body.access_of(body.stores.back());
  std::get<ScatterSum>(body.steps[sum].op).is_in_place =
      std::ranges::count(writes_[0].to.same_as, from.buffer) > 0 && from.index == to.index;
}

ScatterSumPlan::ScatterSumPlan(const Body& lowered, const Target& target)
    : body(lowered), sum(find_scatter_sum(lowered)) {
  value = body.steps[sum].operands[0];
  index = body.steps[sum].operands[1];
  entry = body.steps[sum].operands[2];
  place = body.steps[entry].operands[0];
  count = body.steps[entry].as<Entry>()->count;

  enum Role : uint8_t { kLine, kOwn, kInner, kColumn };
  const Strides own = own_index(body.steps[place])->strides;
  std::vector<Role> roles;
  for (int axis = 0; axis < body.rank(); ++axis) {
    const bool is_outer = body.steps[place].varies >> axis != 0;
    // Where the indices are the same along an outer axis, a GPU sorts them once, and the CPU keeps to
    // memory's order.
    const bool is_column = !(body.steps[index].varies >> axis & 1) && (target.is_cuda() || !is_outer);
    roles.push_back(own[axis] != 0 ? kOwn : is_column ? kColumn : is_outer ? kLine : kInner);
    *std::array{&lines, &extent, &inner, &cols}[roles.back()] *= body.extents[axis];
    line_axes += roles.back() < kOwn;
    first_inner_axis += roles.back() < kInner;
    row_axes += roles.back() < kColumn;
  }
  std::vector<int> order = ir::sequence(0, body.rank());
  std::ranges::stable_sort(order, {}, [&](int axis) { return std::pair(roles[axis], -own[axis]); });
  reorder_axes(body, order);

  for (const Store& store : body.stores) {
    const bool is_check = body.access_of(store).buffer == kFaultBuffer;
    const bool is_of_entry = is_check && lies_beneath(body, entry, Pass{.stores = {store}}.roots(body));
    const AxisSet index_axes = body.steps[index].varies | (is_of_entry ? body.steps[entry].varies : 0);
    const bool is_of_index =
        is_check && lies_beneath(body, store.value, {index}) && !(body.varies(store) & ~index_axes);
    (is_of_index ? index_checks : is_of_entry ? value_checks : results).push_back(store);
  }

  const int64_t sparse_ratio = cols > 1           ? kSparseRowsPerEntry
                               : target.is_cuda() ? kSparseElementsOnGpu
                                                  : kSparseElementsOnCpu;
  if (body.steps[sum].as<ScatterSum>()->is_in_place) {
    is_sparse = entries() < rows();
  } else if (!body.access_of(body.stores.back()).aliased && entries() * sparse_ratio <= rows()) {
    is_sparse = true;
    fill = without_entries(body, results);
  }
}

}  // namespace fusewright::fusion
