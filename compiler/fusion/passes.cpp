#include "compiler/fusion/passes.h"

#include <algorithm>

#include "compiler/fusion/across.h"

namespace fusewright::fusion {

std::vector<StepId> Pass::roots(const Body& body) const {
  std::vector<StepId> all = values;
  for (const Store& store : stores) {
    all.push_back(store.value);
    std::ranges::copy(body.access_of(store).inputs(), std::back_inserter(all));
  }
  for (const Store& store : across) all.push_back(body.steps[store.value].operands[0]);
  return all;
}

std::vector<int> Pass::accesses(const Body& body) const {
  std::vector<int> all;
  for (StepId id : needs_of(body, roots(body)).computed)
    if (const auto* load = body.steps[id].as<Load>()) all.push_back(load->access);
  for (const auto* list : {&stores, &across})
    for (const Store& store : *list) all.push_back(store.access);
  return all;
}

int store_phase(const Body& body) {
  if (body.scan) return 1;
  int phase = has_side_reductions(body) ? body.phases() : std::max(body.phases() - 1, 0);
  for (const Store& store : body.stores) {
    if (body.once_per_row(store)) continue;
    for (StepId id : Pass{.stores = {store}}.roots(body)) phase = std::max(phase, body.steps[id].phase);
  }
  return phase;
}

std::vector<Pass> plan_passes(const Body& body) {
  std::vector<Pass> passes(body.scan ? 3 : body.phases() + 2);
  if (body.scan) passes[0].values = passes[1].values = {body.scan->gate, body.scan->input, body.scan->reset};
  for (StepId id = 0; id < std::ssize(body.steps); ++id) {
    const Step& step = body.steps[id];
    if (!step.is(Reduce::Kind::row)) continue;
    Pass& pass = passes[step.phase - 1];
    pass.reductions.push_back(id);
    pass.values.insert(pass.values.end(), step.operands.begin(), step.operands.end());
  }
  Pass& at_points = passes[store_phase(body)];
  for (const Store& store : body.stores) {
    Pass& pass = body.once_per_row(store) ? passes.back() : at_points;
    (body.is_across(store) ? pass.across : pass.stores).push_back(store);
  }
  return passes;
}

Needs needs_of(const Body& body, const std::vector<StepId>& roots,
               const std::function<bool(StepId)>& is_held) {
  Needs needs;
  steps_beneath(body, roots, [&](StepId id) {
    bool held = is_held && is_held(id);
    (held ? needs.held : needs.computed).push_back(id);
    return !held && !body.steps[id].as<Reduce>() && !body.steps[id].as<Scan>();
  });
  std::ranges::reverse(needs.computed);
  std::ranges::reverse(needs.held);
  return needs;
}

}  // namespace fusewright::fusion
