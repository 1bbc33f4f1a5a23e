#include "compiler/fusion/tidy.h"

#include <algorithm>

#include "compiler/ir/shape.h"

namespace fusewright::fusion {
namespace {

Affine* index_of(Body& body, Step& step) {
  const auto* load = step.as<Load>();
  return load ? &body.accesses[load->access].index : own_index(step);
}

// Stores decide, since a scattered store costs more than a scattered load; then the largest loads.
std::vector<int> slowest_first(const Body& body, AxisSet reduced) {
  std::vector<int> accesses = ir::sequence(0, body.accesses.size());
  std::ranges::stable_sort(accesses, std::greater(), [&](int id) {
    const Access& access = body.accesses[id];
    bool is_full_store = body.is_stored(id) && (!reduced || axes_of(access.index) & reduced);
    return std::pair(is_full_store, bytes_moved(body, access));
  });
  std::vector<const Strides*> votes(accesses.size());
  std::ranges::transform(accesses, votes.begin(), [&](int id) { return &body.accesses[id].index.strides; });
  Strides dense = ir::dense_like(body.extents, votes);

  std::vector<int> order = ir::sequence(0, body.rank());
  // The axes of a scan's time cannot change places.
  bool scans = std::ranges::any_of(body.steps, &Step::as<Scan>);
  std::ranges::sort(order, {}, [&](int axis) {
    bool is_reduced = reduced >> axis & 1;
    return std::pair(is_reduced, scans && is_reduced ? axis : -dense[axis]);
  });
  return order;
}

}  // namespace

void annotate(Body& body) {
  for (Step& step : body.steps) {
    const Affine* index = index_of(body, step);
    step.varies = index ? axes_of(*index) : 0;
    step.phase = 0;
    for (StepId operand : step.operands) {
      step.varies |= body.steps[operand].varies;
      step.phase = std::max(step.phase, body.steps[operand].phase);
    }
    const auto* scan = step.as<Scan>();
    if (step.as<Reduce>() || (scan && scan->yield == ir::Scan::Yield::last)) {
      step.varies &= ~body.reduced_axes();
      ++step.phase;
    } else if (scan) {
      step.varies |= body.reduced_axes();
    }
  }
}

void arrange_axes(Body& body, AxisSet reduced) {
  std::vector<Affine*> indices;
  for (const Store& store : body.stores) indices.push_back(&body.accesses[store.access].index);
  for (Step& step : body.steps) {
    if (Affine* index = index_of(body, step)) indices.push_back(index);
  }

  std::vector<int> fastest;  // Of each run of axes that merge.
  Shape extents;
  for (int axis : slowest_first(body, reduced)) {
    auto continues = [&](const Affine* index) {
      return index->strides[fastest.back()] == index->strides[axis] * body.extents[axis];
    };
    bool is_reduced = reduced >> axis & 1;
    if (!fastest.empty() && (reduced >> fastest.back() & 1) == is_reduced &&
        std::ranges::all_of(indices, continues)) {
      fastest.back() = axis;
      extents.back() *= body.extents[axis];
    } else {
      fastest.push_back(axis);
      extents.push_back(body.extents[axis]);
      body.kept += !is_reduced;
    }
  }
  for (Affine* index : indices) index->strides = ir::permuted(index->strides, fastest);
  body.extents = std::move(extents);
  annotate(body);
}

void drop_dead_steps(Body& body) {
  std::vector<bool> live(body.steps.size());
  for (const Store& store : body.stores) live[store.value] = true;
  for (size_t id = body.steps.size(); id-- > 0;) {
    if (!live[id]) continue;
    for (StepId operand : body.steps[id].operands) live[operand] = true;
  }

  std::vector<Access> accesses;
  auto keep_access = [&](int& access) {
    accesses.push_back(std::move(body.accesses[access]));
    access = static_cast<int>(accesses.size()) - 1;
  };
  std::vector<Step> steps;
  std::vector<StepId> moved(body.steps.size());
  for (size_t id = 0; id < body.steps.size(); ++id) {
    if (!live[id]) continue;
    moved[id] = static_cast<StepId>(steps.size());
    Step& step = steps.emplace_back(std::move(body.steps[id]));
    for (StepId& operand : step.operands) operand = moved[operand];
    if (auto* load = std::get_if<Load>(&step.op)) keep_access(load->access);
  }
  for (Store& store : body.stores) {
    keep_access(store.access);
    store.value = moved[store.value];
  }
  body.steps = std::move(steps);
  body.accesses = std::move(accesses);
}

}  // namespace fusewright::fusion
