#include "compiler/cpu/keeper.h"

#include <algorithm>

#include "compiler/cpu/arithmetic.h"

namespace fusewright::cpugen {
namespace {

using fusion::Reduce, fusion::StepId;

// A value that takes fewer instructions than this is computed again rather than stored and loaded.
constexpr int kMinKeptCost = 4;

}  // namespace

std::vector<Kept> Keeper::choose(const std::vector<StepId>& roots,
                                 const std::function<bool(StepId)>& is_available, size_t limit) {
  std::vector<int> cost(context_.body.steps.size());
  for (StepId id = 0; id < std::ssize(cost); ++id) {
    const fusion::Step& step = context_.body.steps[id];
    if (!(printer_.varies(id) & context_.schedule.lane_axes())) continue;
    cost[id] = printer_.is_supplied(id) ? 1 : cost_of(step, context_.body, context_.schedule);
    if (!printer_.is_supplied(id))
      for (StepId operand : step.operands) cost[id] = std::min(cost[id] + cost[operand], kMinKeptCost);
  }
  std::vector<Kept> kept;
  std::vector<bool> needed(cost.size());
  for (StepId root : roots) needed[root] = true;
  for (auto id = static_cast<StepId>(cost.size()); id-- > 0 && kept.size() < limit;) {
    const fusion::Step& step = context_.body.steps[id];
    if (!needed[id] || printer_.is_supplied(id) || step.as<Reduce>()) continue;
    if (!is_available(id)) {
      for (StepId operand : step.operands) needed[operand] = true;
    } else if (cost[id] >= kMinKeptCost) {
      kept.push_back({id, context_.parameters.buffer("kept", memory_element(step.dtype),
                                                     context_.schedule.padded_run())});
    }
  }
  count_ += kept.size();
  return kept;
}

void Keeper::save(const std::vector<Kept>& kept) {
  for (const auto& [id, array] : kept) {
    Value value = splat(printer_.value(id), printer_.vector.lanes);
    context_.code.named("kept");
    value = to_memory(value, context_.body.steps[id].dtype);
    store(value, advance(array, value.type.element, printer_.vector.first));
  }
}

void Keeper::recall(const std::vector<Kept>& kept) {
  for (const Kept& value : kept) {
    printer_.supply(value.id, [this, value] {
      DType dtype = context_.body.steps[value.id].dtype;
      Type type{memory_element(dtype), printer_.vector.lanes};
      context_.code.named("kept");
      return from_memory(load(type, advance(value.array, type.element, printer_.vector.first)), dtype);
    });
  }
}

void Keeper::keep_for_strip(Loops& loops, const Work& work) {
  auto is_per_row = [&](StepId id) { return !(printer_.varies(id) & context_.body.reduced_axes()); };
  std::vector<Kept> kept = choose(work.roots(), is_per_row, context_.body.steps.size());
  if (kept.empty()) return;
  Work ahead;
  for (const Kept& value : kept) ahead.values.push_back(value.id);
  loops.along_run_masked(ahead, [&] { save(kept); });
  recall(kept);
}

}  // namespace fusewright::cpugen
