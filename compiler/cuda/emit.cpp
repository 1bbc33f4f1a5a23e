// The launches that a body takes: one, one for each pass of a split, one and a finish for its side sums,
// or a split scan after the clearing of its board.

#include "compiler/cuda/emit.h"

#include "compiler/cuda/expressions.h"

#include "compiler/cuda/skeleton.h"
#include "compiler/fusion/across.h"
#include "compiler/fusion/body.h"

namespace fusewright::cudagen {
namespace {

using namespace fusion;

constexpr int64_t kMaxBlocks = (int64_t{1} << 31) - 1;

// Takes each statistic in the pass of the maximum or the mean that it depends on, unless that was stored.
Body with_online_statistics(Body body) {
  for (Step& step : body.steps) {
    auto* reduce = std::get_if<Reduce>(&step.op);
    if (!reduce || reduce->statistic == ir::Statistic::none) continue;
    const Step& term = body.steps[step.operands[0]];
    if (!term.as<Apply>() || !body.steps[term.operands[0]].is(ir::Fn::sub)) continue;
    const std::vector<StepId>& gap = body.steps[term.operands[0]].operands;
    if (body.steps[gap[1]].phase == 0) continue;
    reduce->form = term.as<Apply>()->approximate ? Reduce::Form::rough_online : Reduce::Form::online;
    step.operands = {gap[0]};
  }
  tidy(body);
  return body;
}

int64_t bytes_of(const Body& body, const PassPlan& pass) {
  int64_t bytes = 0;
  for (StepId id : pass.loads) bytes += bytes_moved(body, body.access_of(body.steps[id]));
  for (const Store& store : pass.stores) bytes += bytes_moved(body, body.access_of(store));
  return bytes;
}

void add_split(Launches& launches, const Body& body, const Schedule& schedule, const std::string& name) {
  RegisterPlan passes = plan_registers(body, schedule);
  PartialOffsets partials;
  int64_t before = launches.scratch_bytes;
  for (const PassPlan& pass : passes.list) {
    for (StepId id : pass.reductions) {
      partials[id] = launches.reserve(schedule.rows * schedule.parts *
                                      state_of(body, body.steps[id], schedule.wide).bytes);
    }
  }
  for (int phase = 0; phase <= body.phases(); ++phase) {
    launches.list.push_back(
        write_kernel(body, passes.list[phase].has_work() ? schedule : finishing_schedule(schedule), passes,
                     partials, fmt::format("{}_pass{}", name, phase + 1), phase, phase));
    launches.list.back().bytes = bytes_of(body, passes.list[phase]) + launches.scratch_bytes - before;
  }
}

void add(Launches& launches, const Body& given, const Target& target, const std::string& name) {
  Schedule schedule = choose_schedule(given, target);
  std::optional<Body> shortened;
  if (schedule.loops()) shortened = with_online_statistics(given);
  const Body& body = shortened ? *shortened : given;
  if (schedule.mode == Mode::split) return add_split(launches, body, schedule, name);

  int64_t partial_rows = schedule.looping_blocks;
  PartialOffsets partials = reserve_side_sums(launches, body, partial_rows);
  launches.list.push_back(
      write_kernel(body, schedule, plan_registers(body, schedule), partials, name, 0, body.phases()));
  launches.list.back().bytes = bytes_moved(body);
  if (!partials.empty())
    add(launches, finish_side_sums(body, partial_rows, partials), target, name + "_finish");
}

Body clearing_of_scratch(int64_t bytes) {
  return {.extents = {bytes / size_of(i32)},
          .kept = 1,
          .accesses = {{.buffer = kScratchBuffer, .dtype = i32, .index = {{1}}, .capacity = bytes}},
          .steps = {{Literal{0}, i32}},
          .stores = {{0, 0}}};
}

void add_scan(Launches& launches, const Body& body, const Recurrence& scan, const Target& target,
              const std::string& name) {
  ScanSchedule schedule = choose_scan_schedule(body, scan, target);
  launches.reserve(board_bytes(body, scan, schedule));
  if (launches.scratch_bytes > 0)
    add(launches, clearing_of_scratch(launches.scratch_bytes), target, name + "_clear");
  launches.list.push_back(write_scan_kernel(body, scan, schedule, name));
  launches.list.back().bytes = bytes_moved(body);
}

}  // namespace

Launches emit(const Body& body, const Target& target, const std::string& name) {
  Launches launches;
  if (body.scan) {
    add_scan(launches, body, *body.scan, target, name);
  } else {
    add(launches, body, target, name);
  }
  for (const Launch& launch : launches.list) {
    if (launch.blocks > kMaxBlocks)
      throw Error("{}: {} blocks are more than a launch allows", name, launch.blocks);
  }
  return launches;
}

}  // namespace fusewright::cudagen
