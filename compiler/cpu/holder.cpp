#include "compiler/cpu/holder.h"

#include <algorithm>

#include "compiler/cpu/arithmetic.h"

namespace fusewright::cpugen {
namespace {

using fusion::StepId;

// A value that takes fewer instructions than this is computed again rather than stored and loaded.
constexpr int kMinHeldCost = 4;

}  // namespace

std::vector<StepId> Holder::costly(const std::vector<StepId>& roots, const Test& is_available,
                                   int least_cost) const {
  std::vector<int> cost(context_.body.steps.size());
  for (StepId id = 0; id < std::ssize(cost); ++id) {
    const fusion::Step& step = context_.body.steps[id];
    if (!(printer_.varies(id) & context_.schedule.lane_axes())) continue;
    cost[id] = printer_.is_supplied(id) ? 1 : cost_of(step, context_.body, context_.schedule);
    if (!printer_.is_supplied(id))
      for (StepId operand : context_.body.inputs_of(step))
        cost[id] = std::min(cost[id] + cost[operand], least_cost);
  }
  auto stops = [&](StepId id) { return printer_.is_supplied(id) || is_available(id); };
  std::vector<StepId> found = needs_of(context_.body, roots, stops).held;
  std::erase_if(found, [&](StepId id) { return cost[id] < least_cost; });
  std::ranges::reverse(found);
  return found;
}

int64_t Holder::extent_held(int axis) const {
  return axis < context_.body.kept ? context_.schedule.batched_rows : context_.body.extents[axis];
}

Held Holder::with_array(StepId id, fusion::AxisSet axes) {
  int64_t count = context_.schedule.padded_run();
  for (int axis = 0; axis < context_.body.rank(); ++axis) count *= axes >> axis & 1 ? extent_held(axis) : 1;
  return {id, context_.parameters.buffer("held", memory_element(context_.body.steps[id].dtype), count), axes};
}

std::vector<Held> Holder::choose_for_run(const std::vector<StepId>& roots, const Test& is_available) {
  std::vector<Held> held;
  for (StepId id : costly(roots, is_available, kMinHeldCost)) {
    if (context_.body.is_map() && std::ssize(held) == kMaxHeldByAMap) break;
    held.push_back(
        with_array(id, context_.schedule.skeleton == Skeleton::columns ? context_.schedule.batch_axes() : 0));
  }
  return held;
}

std::vector<Held> Holder::choose_for_rows(const std::vector<StepId>& roots, const Test& is_available) {
  const Schedule& schedule = context_.schedule;
  const fusion::AxisSet axes = (context_.body.reduced_axes() & ~schedule.lane_axes()) | schedule.batch_axes();
  std::vector<Held> held;
  for (StepId id : costly(roots, is_available, schedule.holds_only_dearest ? kPolynomial : kMinHeldCost)) {
    const int room =
        schedule.holds_only_dearest && size_of(context_.body.steps[id].dtype) > size_of(f32) ? 2 : 1;
    if (held_for_rows_ + room > schedule.held_values) continue;
    held_for_rows_ += room;
    held.push_back(with_array(id, axes));
  }
  return held;
}

Value Holder::address_of(const Held& value) {
  context_.code.named("held");
  Value place = printer_.vector.first;
  int64_t pitch = context_.schedule.padded_run();
  for (int axis = context_.body.rank() - 1; axis >= 0; --axis) {
    if (!(value.axes >> axis & 1)) continue;
    if (!pitches_.contains(axis)) pitches_[axis] = context_.parameters.fixed("held_pitch", pitch);
    place = loops_.progress(axis) * pitches_[axis] + place;
    pitch *= extent_held(axis);
  }
  return advance(value.array, memory_element(context_.body.steps[value.id].dtype), place);
}

void Holder::save(const std::vector<Held>& held) {
  for (const Held& value : held) {
    const Value lanes = splat(printer_.value(value.id), printer_.vector.lanes), address = address_of(value);
    store(to_memory(lanes, context_.body.steps[value.id].dtype), address);
  }
}

void Holder::recall(const std::vector<Held>& held) {
  for (const Held& value : held) {
    printer_.supply(value.id, [this, value] {
      DType dtype = context_.body.steps[value.id].dtype;
      return from_memory(load({memory_element(dtype), printer_.vector.lanes}, address_of(value)), dtype);
    });
  }
}

void Holder::forget(const std::vector<Held>& held) {
  for (const Held& value : held) printer_.supply(value.id, nullptr);
}

void Holder::hold_for_strip(const Pass& work) {
  const fusion::Body& body = context_.body;
  const Schedule& schedule = context_.schedule;
  const fusion::AxisSet down = body.is_map() ? ~schedule.lane_axes() : body.reduced_axes();
  auto is_repeated = [&](StepId id) { return !(printer_.varies(id) & down); };
  std::vector<Held> held = choose_for_run(work.roots(body), is_repeated);
  if (held.empty()) return;
  Pass ahead;
  for (const Held& value : held) ahead.values.push_back(value.id);
  loops_.for_each(schedule.batch_axes(), {}, [&] { loops_.along_run_masked(ahead, [&] { save(held); }); });
  recall(held);
}

}  // namespace fusewright::cpugen
