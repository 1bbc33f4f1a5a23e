// The launches that a body takes: one, one for each pass of a split, one and a finish for its side
// reductions, or one whose blocks talk to each other, after the clearing of the memory that they talk
// through.

#include "compiler/cuda/emit.h"

#include <cmath>
#include <ranges>
#include <set>

#include "compiler/cuda/expressions.h"
#include "compiler/cuda/skeleton.h"
#include "compiler/fusion/across.h"
#include "compiler/fusion/body.h"
#include "compiler/fusion/scatter_sum.h"
#include "compiler/fusion/unroll.h"
#include "compiler/ir/scalar.h"

namespace fusewright::cudagen {
namespace {

using namespace fusion;

constexpr int64_t kMaxBlocks = (int64_t{1} << 31) - 1;

// Takes each statistic in the pass of the maximum or the mean that it depends on, unless that was stored.
Body with_online_statistics(Body body) {
  std::map<StepId, Step> variance_of;  // By element.
  for (Step& step : body.steps) {
    auto* reduce = std::get_if<Reduce>(&step.op);
    if (!reduce || reduce->statistic == ir::Statistic::none || reduce->statistic == ir::Statistic::level)
      continue;
    const Step& term = body.steps[step.operands[0]];
    if (!term.as<Apply>() || !body.steps[term.operands[0]].is(ir::Fn::sub)) continue;
    const std::vector<StepId>& gap = body.steps[term.operands[0]].operands;
    if (body.steps[gap[1]].phase == 0) continue;
    reduce->form = Reduce::Form::online;
    step.operands = {gap[0]};
    if (reduce->statistic == ir::Statistic::squared_deviation) variance_of.emplace(gap[0], step);
  }
  // An online variance knows whether its row is level, so it moves up to take the place of those reductions.
  std::map<StepId, StepId> taken;  // By element.
  rewrite_steps(body, [&](StepId id, Step step, const auto& add) {
    const auto* reduce = step.as<Reduce>();
    const bool is_level = reduce && reduce->statistic == ir::Statistic::level;
    const bool is_variance = reduce && reduce->statistic == ir::Statistic::squared_deviation &&
                             reduce->form != Reduce::Form::written;
    auto variance =
        is_level || is_variance ? variance_of.find(body.steps[id].operands[0]) : variance_of.end();
    if (variance == variance_of.end()) return add(std::move(step));
    if (!taken.contains(variance->first))
      taken[variance->first] = add({variance->second.op, step.dtype, step.operands});
    return is_level ? add({Pick{0}, step.dtype, {taken[variance->first]}}) : taken[variance->first];
  });
  return body;
}

// The fast `exp` loses digits only far below zero, and such terms add little to a softmax's sum.
Body with_fast_exponentials(Body body) {
  std::vector<bool> needs_digits(body.steps.size());
  for (const Store& store : body.stores) needs_digits[store.value] = true;
  for (const Step& step : body.steps) {
    if (step.as<Reduce>() && step.as<Reduce>()->statistic == ir::Statistic::exp_below_max) continue;
    for (StepId input : body.inputs_of(step)) needs_digits[input] = true;
  }
  for (size_t id = 0; id < body.steps.size(); ++id) {
    Step& step = body.steps[id];
    if (step.is(ir::Fn::exp) && step.dtype == f32 && !needs_digits[id])
      std::get<Apply>(step.op).approximate = true;
  }
  return body;
}

// A conversion to a byte can round, and saturates. So it takes over a rounding from beneath clamps at whole
// numbers, and those clamps that change nothing.
Body with_rounding_last(Body body) {
  auto bound_of = [&](const Step& step) -> std::optional<double> {
    if (!step.is(ir::Fn::minimum) && !step.is(ir::Fn::maximum)) return std::nullopt;
    const auto* bound = body.steps[step.operands[1]].as<Literal>();
    if (!bound || std::floor(bound->value.as<double>()) != bound->value.as<double>()) return std::nullopt;
    return bound->value.as<double>();
  };
  if (std::ranges::none_of(body.steps, [&](const Step& step) { return converts_to_byte(body, step); }))
    return body;
  std::vector<StepId> moved;
  rewrite_steps(body, [&](StepId id, Step step, const auto& add) {
    std::vector<const Step*> clamps;
    const Step* source =
        converts_to_byte(body, body.steps[id]) ? &body.steps[body.steps[id].operands[0]] : nullptr;
    for (; source && bound_of(*source); source = &body.steps[source->operands[0]]) clamps.push_back(source);
    if (source && source->is(ir::Fn::round)) {
      StepId value = moved[source->operands[0]];
      const double low = step.dtype == i8 ? -128 : 0, high = low + 255;
      for (const Step* clamp : clamps | std::views::reverse) {
        if (clamp->is(ir::Fn::minimum) ? bound_of(*clamp) < high : bound_of(*clamp) > low)
          value = add({clamp->op, f32, {value, moved[clamp->operands[1]]}});
      }
      step.operands = {add({source->op, f32, {value}})};
    }
    return moved.emplace_back(add(std::move(step)));
  });
  return body;
}

// The conversion to an 8-bit float saturates, so it takes over a clamp to the type's range. All the stores to
// a tensor must agree, since they may become one run.
Body with_saturating_stores(Body body) {
  auto unclamped = [&](const Store& store) -> std::optional<StepId> {
    const DType dtype = body.access_of(store).dtype;
    if (dtype != f8_e4m3 && dtype != f8_e5m2) return std::nullopt;
    StepId id = store.value;
    for (auto [fn, sign] : {std::pair(ir::Fn::minimum, 1), std::pair(ir::Fn::maximum, -1)}) {
      const Step& step = body.steps[id];
      const auto* bound = step.is(fn) ? body.steps[step.operands[1]].as<Literal>() : nullptr;
      if (!bound || bound->value.as<double>() != sign * ir::greatest_finite(dtype)) return std::nullopt;
      id = step.operands[0];
    }
    return id;
  };
  std::set<int> unsaturated;
  for (const Store& store : body.stores)
    if (!unclamped(store)) unsaturated.insert(body.access_of(store).buffer);
  for (Store& store : body.stores) {
    Access& access = body.accesses[store.access];
    if (unsaturated.contains(access.buffer)) continue;
    store.value = *unclamped(store);
    access.saturates = true;
  }
  if (std::ranges::any_of(body.accesses, &Access::saturates)) tidy(body);
  return body;
}

// Makes each bundle of neighbouring accesses one access of a run.
Body with_runs(Body body) {
  // Of each access in a bundle: the first, and its place after that.
  std::map<int, std::pair<int, int>> places;
  for (int axis : {body.rank() - 1, body.kept - 1}) {
    if (axis < 0) continue;
    for (const std::vector<int>& bundle : find_bundles(body, axis, /*takes_computed=*/true)) {
      if (std::ranges::any_of(bundle, [&](int access) { return places.contains(access); })) continue;
      body.accesses[bundle[0]].run = static_cast<int>(bundle.size());
      for (int place = 0; place < std::ssize(bundle); ++place) places[bundle[place]] = {bundle[0], place};
    }
  }
  if (places.empty()) return body;
  for (Store& store : body.stores) {
    if (places.contains(store.access)) std::tie(store.access, store.place) = places[store.access];
  }
  std::map<int, StepId> loads;
  rewrite_steps(body, [&](StepId, Step step, const auto& add) {
    if (!step.as<Load>() || !places.contains(step.as<Load>()->access)) return add(std::move(step));
    auto [first, place] = places[step.as<Load>()->access];
    if (!loads.contains(first)) loads[first] = add({Load{first}, step.dtype});
    return add({Pick{place}, step.dtype, {loads[first]}});
  });
  return body;
}

int64_t bytes_of(const Body& body, const PassPlan& pass) {
  Body part{.extents = body.extents, .kept = body.kept, .accesses = {}, .steps = {}, .stores = {}};
  for (StepId id : pass.loads) part.accesses.push_back(body.access_of(body.steps[id]));
  for (const Store& store : pass.stores) part.accesses.push_back(body.access_of(store));
  return bytes_moved(part);
}

// Makes room for the state of each reduction, row and part.
PartialOffsets reserve_states(Launches& launches, const Body& body, const Schedule& schedule) {
  PartialOffsets partials;
  for (const Pass& pass : plan_passes(body)) {
    for (StepId id : pass.reductions) {
      partials[id] = launches.reserve(schedule.rows * schedule.parts *
                                      state_of(body, body.steps[id], schedule.wide).bytes);
    }
  }
  return partials;
}

void add_split(Launches& launches, const Body& body, Schedule schedule, const std::string& name) {
  const RegisterPlan passes = plan_registers(body, schedule);
  // A last pass without work is itself the merge.
  if (schedule.rows_are_fastest() && !schedule.has_few_parts())
    schedule.condensed_phases = body.phases() - !passes.list.back().has_work();
  const int64_t before = launches.scratch_bytes;
  const PartialOffsets partials = reserve_states(launches, body, schedule);
  for (int phase = 0; phase <= body.phases(); ++phase) {
    launches.list.push_back(
        write_kernel(body, passes.list[phase].has_work() ? schedule : finishing_schedule(schedule), passes,
                     partials, fmt::format("{}_pass{}", name, phase + 1), phase, phase));
    launches.list.back().bytes = bytes_of(body, passes.list[phase]) + launches.scratch_bytes - before;
    if (phase < schedule.condensed_phases)
      launches.list.push_back(write_condensing_kernel(body, schedule, passes, partials,
                                                      fmt::format("{}_merge{}", name, phase + 1), phase));
  }
}

void add(Launches& launches, const Body& given, const Target& target, const std::string& name);

// Takes the first bytes of scratch memory, and launches a kernel that makes them zero.
void reserve_zeros(Launches& launches, int64_t bytes, const Target& target, const std::string& name) {
  if (bytes == 0) return;
  launches.reserve(bytes);
  const Body clearing{.extents = {launches.scratch_bytes / size_of(i32)},
                      .kept = 1,
                      .accesses = {{.buffer = kScratchBuffer,
                                    .dtype = i32,
                                    .index = {{1}},
                                    .capacity = launches.scratch_bytes}},
                      .steps = {{Literal{0}, i32}},
                      .stores = {{0, 0}}};
  add(launches, clearing, target, name + "_clear");
}

void add_grid(Launches& launches, const Body& body, const Schedule& schedule, const Target& target,
              const std::string& name) {
  reserve_zeros(launches, schedule.row_blocks() * body.phases() * kMeetingWords * size_of(i32), target, name);
  launches.list.push_back(write_kernel(body, schedule, plan_registers(body, schedule),
                                       reserve_states(launches, body, schedule), name, 0, body.phases()));
}

void add(Launches& launches, const Body& given, const Target& target, const std::string& name) {
  Schedule schedule = choose_schedule(given, target);
  std::optional<Body> shortened;
  if (schedule.loops()) {
    shortened = with_online_statistics(given);
    // It may now take a single pass.
    if (Schedule again = choose_schedule(*shortened, target); again.loops()) schedule = again;
  }
  const Body& body = shortened ? *shortened : given;
  if (std::optional<Schedule> grid = grid_schedule(body, schedule, target))
    return add_grid(launches, body, *grid, target, name);
  if (schedule.mode == Mode::split) return add_split(launches, body, schedule, name);

  int64_t partial_rows = schedule.sets * schedule.looping_blocks;
  PartialOffsets partials = reserve_side_reductions(launches, body, partial_rows);
  launches.list.push_back(
      write_kernel(body, schedule, plan_registers(body, schedule), partials, name, 0, body.phases()));
  if (partials.empty()) return;
  for (const Body& finish : finish_side_reductions(body, partial_rows, partials))
    add(launches, finish, target, name + "_finish");
}

void add_scan(Launches& launches, const Body& body, const Recurrence& scan, const Target& target,
              const std::string& name) {
  ScanSchedule schedule = choose_scan_schedule(body, scan, target);
  reserve_zeros(launches, board_bytes(body, scan, schedule), target, name);
  launches.list.push_back(write_scan_kernel(body, scan, schedule, name));
  launches.list.back().bytes = bytes_moved(body);
}

}  // namespace

Launches emit(const Body& body, const Target& target, const std::string& name) {
  Launches launches;
  if (body.scan) {
    add_scan(launches, body, *body.scan, target, name);
  } else if (has_scatter_sum(body)) {
    launches = write_scatter_sum(body, target, name);
  } else {
    add(launches, with_runs(with_saturating_stores(with_rounding_last(with_fast_exponentials(body)))), target,
        name);
  }
  for (const Launch& launch : launches.list) {
    if (launch.blocks > kMaxBlocks)
      throw Error("{}: {} blocks are more than a launch allows", name, launch.blocks);
  }
  return launches;
}

}  // namespace fusewright::cudagen
