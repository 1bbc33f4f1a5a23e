#include "compiler/cpu/holder.h"

#include <algorithm>

#include "compiler/cpu/arithmetic.h"

namespace fusewright::cpugen {
namespace {

using fusion::StepId;

// A value that takes fewer instructions than this is computed again rather than stored and loaded.
constexpr int kMinHeldCost = 4;

}  // namespace

std::vector<Held> Holder::choose(const std::vector<StepId>& roots,
                                 const std::function<bool(StepId)>& is_available, size_t limit) {
  std::vector<int> cost(context_.body.steps.size());
  for (StepId id = 0; id < std::ssize(cost); ++id) {
    const fusion::Step& step = context_.body.steps[id];
    if (!(printer_.varies(id) & context_.schedule.lane_axes())) continue;
    cost[id] = printer_.is_supplied(id) ? 1 : cost_of(step, context_.body, context_.schedule);
    if (!printer_.is_supplied(id))
      for (StepId operand : context_.body.inputs_of(step))
        cost[id] = std::min(cost[id] + cost[operand], kMinHeldCost);
  }
  std::vector<Held> held;
  auto stops = [&](StepId id) { return printer_.is_supplied(id) || is_available(id); };
  std::vector<StepId> available = needs_of(context_.body, roots, stops).held;
  for (auto id = available.rbegin(); id != available.rend() && held.size() < limit; ++id) {
    if (cost[*id] < kMinHeldCost) continue;
    Element element = memory_element(context_.body.steps[*id].dtype);
    held.push_back({*id, context_.parameters.buffer("held", element, context_.schedule.padded_run())});
  }
  count_ += held.size();
  return held;
}

void Holder::save(const std::vector<Held>& held) {
  for (const auto& [id, array] : held) {
    Value value = splat(printer_.value(id), printer_.vector.lanes);
    context_.code.named("held");
    value = to_memory(value, context_.body.steps[id].dtype);
    store(value, advance(array, value.type.element, printer_.vector.first));
  }
}

void Holder::recall(const std::vector<Held>& held) {
  for (const Held& value : held) {
    printer_.supply(value.id, [this, value] {
      DType dtype = context_.body.steps[value.id].dtype;
      Type type{memory_element(dtype), printer_.vector.lanes};
      context_.code.named("held");
      return from_memory(load(type, advance(value.array, type.element, printer_.vector.first)), dtype);
    });
  }
}

void Holder::hold_for_strip(Loops& loops, const Pass& work) {
  auto is_per_row = [&](StepId id) { return !(printer_.varies(id) & context_.body.reduced_axes()); };
  std::vector<Held> held = choose(work.roots(context_.body), is_per_row, context_.body.steps.size());
  if (held.empty()) return;
  Pass ahead;
  for (const Held& value : held) ahead.values.push_back(value.id);
  loops.along_run_masked(ahead, [&] { save(held); });
  recall(held);
}

}  // namespace fusewright::cpugen
