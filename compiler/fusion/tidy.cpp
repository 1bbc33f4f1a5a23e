#include "compiler/fusion/body.h"

#include <algorithm>
#include <cmath>

#include "compiler/fusion/across.h"
#include "compiler/fusion/passes.h"
#include "compiler/ir/shape.h"

namespace fusewright::fusion {
namespace {

Affine* index_of(Body& body, Step& step) {
  const auto* load = step.as<Load>();
  return load ? &body.accesses[load->access].index : own_index(step);
}

AxisSet group_axes(const Body& body) {
  auto group = std::ranges::find_if(body.steps, &Step::as<GroupReduce>);
  return group == body.steps.end() ? 0 : group->as<GroupReduce>()->axes;
}

// Stores decide, since a scattered store costs more than a scattered load; then the largest loads.
std::vector<int> slowest_first(const Body& body, AxisSet reduced) {
  // A reduction that has been unrolled away leaves a map.
  for (int axis = 0; axis < body.rank(); ++axis) reduced &= ~(AxisSet{body.extents[axis] == 1} << axis);
  std::vector<int> accesses = ir::sequence(0, body.accesses.size());
  std::ranges::stable_sort(accesses, std::greater(), [&](int id) {
    const Access& access = body.accesses[id];
    bool is_full_store = body.is_stored(id) && (!reduced || axes_of(access.index) & reduced);
    return std::pair(is_full_store, bytes_moved(body, access));
  });
  std::vector<const Strides*> votes(accesses.size());
  std::ranges::transform(accesses, votes.begin(), [&](int id) { return &body.accesses[id].index.strides; });
  Strides dense = ir::dense_like(body.extents, votes);
  // An operand that is contiguous along the row cares little how the rows are ordered, and one that is
  // contiguous across them cares a lot.
  for (int id : accesses) {
    const Access& access = body.accesses[id];
    if (!(axes_of(access.index) & reduced) ||
        2 * bytes_moved(body, access) < bytes_moved(body, body.accesses[accesses[0]]))
      continue;
    if (const int axis = fastest_axis(access); !(reduced >> axis & 1)) {
      dense[axis] = 0;
      break;
    }
  }

  std::vector<int> order = ir::sequence(0, body.rank());
  // The rows that a block merges across follow one another, and so do the elements of a group. The axes of a
  // scan's time cannot change places.
  const AxisSet last = across_axes(body) | group_axes(body);
  std::ranges::sort(order, {}, [&](int axis) {
    bool is_reduced = reduced >> axis & 1;
    return std::tuple(is_reduced, last >> axis & 1, body.scan && is_reduced ? axis : -dense[axis]);
  });
  std::erase_if(order, [&](int axis) { return body.extents[axis] == 1; });
  return order;
}

void renumber(Access& access, const std::vector<StepId>& moved) {
  if (access.guard) access.guard = moved[*access.guard];
  for (ComputedTerm& term : access.index.terms) term.step = moved[term.step];
}

void drop_dead_steps(Body& body) {
  const std::vector<StepId> roots = Pass{.stores = body.stores}.roots(body);
  std::vector<StepId> moved(body.steps.size());

  std::vector<Access> accesses;
  std::vector<int> moved_accesses(body.accesses.size(), -1);
  auto move_access = [&](int& id) {
    int& place = moved_accesses[id];
    if (place < 0) {
      place = static_cast<int>(accesses.size());
      renumber(accesses.emplace_back(std::move(body.accesses[id])), moved);
    }
    id = place;
  };
  std::vector<Step> steps;
  for (StepId id : steps_beneath(body, roots)) {
    moved[id] = static_cast<StepId>(steps.size());
    Step& step = steps.emplace_back(std::move(body.steps[id]));
    for (StepId& operand : step.operands) operand = moved[operand];
    if (auto* load = std::get_if<Load>(&step.op)) move_access(load->access);
  }
  for (Store& store : body.stores) {
    move_access(store.access);
    store.value = moved[store.value];
  }
  body.steps = std::move(steps);
  body.accesses = std::move(accesses);
}

void annotate(const Body& body, Affine& index) {
  for (ComputedTerm& term : index.terms) term.varies = body.steps[term.step].varies;
}

void annotate(Body& body, Step& step) {
  Affine* index = index_of(body, step);
  if (index) annotate(body, *index);
  step.varies = index ? axes_of(*index) : 0;
  step.phase = 0;
  for (StepId input : body.inputs_of(step)) {
    step.varies |= body.steps[input].varies;
    step.phase = std::max(step.phase, body.steps[input].phase);
  }
  if (const auto* reduce = step.as<Reduce>()) {
    step.varies &= ~reduce->axes;
    step.phase += reduce->kind == Reduce::Kind::row;
  } else if (const auto* group = step.as<GroupReduce>()) {
    step.varies = body.all_axes() & ~group->axes;
  } else if (const auto* scan = step.as<Scan>()) {
    bool is_last = scan->yield == ir::Scan::Yield::last;
    step.varies = is_last ? step.varies & body.kept_axes() : step.varies | body.reduced_axes();
    step.phase += is_last;
  }
}

std::optional<Recurrence> find_scan(const Body& body) {
  auto first = std::ranges::find_if(body.steps, &Step::as<Scan>);
  if (first == body.steps.end()) return std::nullopt;
  auto is_literal = [&](StepId id, double expected) {
    const auto* literal = body.steps[id].as<Literal>();
    if (!literal || literal->value.as<double>() != expected) return false;
    return !is_floating(body.steps[id].dtype) ||
           std::signbit(literal->value.as<double>()) == std::signbit(expected);
  };
  const std::vector<StepId>& x = first->operands;
  Recurrence scan{body.scan->reverse, body.scan->schedule, x[0], x[1], x[3], x[2]};
  scan.has_gate = !is_literal(scan.gate, 1);
  scan.has_input = !scan.has_gate || !is_literal(scan.input, -0.0);
  scan.has_reset = !is_literal(scan.reset, 0);
  for (StepId id = 0; id < std::ssize(body.steps); ++id) {
    using enum ir::Scan::Yield;
    if (const auto* state = body.steps[id].as<Scan>())
      (state->yield == before ? scan.before : state->yield == after ? scan.after : scan.last) = id;
  }
  return scan;
}

}  // namespace

void annotate(Body& body) {
  for (Step& step : body.steps) annotate(body, step);
  for (const Store& store : body.stores) annotate(body, body.accesses[store.access].index);
  body.scan = find_scan(body);
}

void tidy(Body& body) {
  drop_dead_steps(body);
  annotate(body);
}

void rewrite_steps(Body& body, const std::function<StepId(StepId, Step, const AddStep&)>& rule) {
  std::vector<Step> steps;
  std::vector<StepId> moved;
  for (Step step : body.steps) {
    for (StepId& operand : step.operands) operand = moved[operand];
    moved.push_back(rule(static_cast<StepId>(moved.size()), std::move(step), [&](Step made) {
      steps.push_back(std::move(made));
      return static_cast<StepId>(steps.size()) - 1;
    }));
  }
  body.steps = std::move(steps);
  for (Access& access : body.accesses) renumber(access, moved);
  for (Store& store : body.stores) store.value = moved[store.value];
  tidy(body);
}

void arrange_axes(Body& body, AxisSet reduced) {
  body.kept = 0;
  std::vector<Affine*> indices;
  for (const Store& store : body.stores) indices.push_back(&body.accesses[store.access].index);
  for (Step& step : body.steps) {
    if (Affine* index = index_of(body, step)) indices.push_back(index);
  }

  const AxisSet group = group_axes(body);
  std::vector<int> fastest;  // Of each run of axes that merge.
  Shape extents;
  for (int axis : slowest_first(body, reduced)) {
    auto continues = [&](const Affine* index) {
      return index->strides[fastest.back()] == index->strides[axis] * body.extents[axis];
    };
    bool is_reduced = reduced >> axis & 1;
    if (!fastest.empty() && (reduced >> fastest.back() & 1) == is_reduced &&
        (group >> fastest.back() & 1) == (group >> axis & 1) && std::ranges::all_of(indices, continues)) {
      fastest.back() = axis;
      extents.back() *= body.extents[axis];
    } else {
      fastest.push_back(axis);
      extents.push_back(body.extents[axis]);
      body.kept += !is_reduced;
    }
  }
  for (Affine* index : indices) index->strides = ir::permuted(index->strides, fastest);
  for (Step& step : body.steps) {
    auto renumber = [&](auto* op) {
      const AxisSet given = op ? std::exchange(op->axes, 0) : 0;
      for (size_t axis = 0; op && axis < fastest.size(); ++axis)
        op->axes |= (given >> fastest[axis] & 1) << axis;
    };
    renumber(std::get_if<Reduce>(&step.op));
    renumber(std::get_if<GroupReduce>(&step.op));
  }
  body.extents = std::move(extents);
  annotate(body);
}

}  // namespace fusewright::fusion
