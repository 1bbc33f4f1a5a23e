#include "compiler/cpu/emit.h"

#include <algorithm>

#include "compiler/cpu/row_writer.h"
#include "compiler/cpu/scatter.h"
#include "compiler/fusion/across.h"
#include "compiler/fusion/body.h"
#include "compiler/fusion/scatter_sum.h"
#include "compiler/ir/shape.h"

namespace fusewright::cpugen {
namespace {

using fusion::Body;

// The kernel of a split schedule has these parameters first, and only they differ between its launches.
enum PassSlot { kPass, kBlockStep };

void write_map(Context& context, Printer& printer, Loops& loops) {
  const Schedule& schedule = context.schedule;
  Pass work{.stores = context.body.stores};
  Holder holder(context, printer, loops);
  if (context.body.rank() > 1 && !schedule.folded && schedule.tile_axis < 0 &&
      context.body.extents.back() <= kMaxRunHeldByAMap)
    holder.hold_for_strip(work);
  loops.for_each(context.body.all_axes(), work, [&] { loops.along_run(work, [&] { printer.write(work); }); });
}

/// Gives the block its own row of each side reduction, and clears it.
void start_side_reductions(Context& context, Printer& printer, Loops& loops, const Value& block) {
  Pass sums{.stores = plan_passes(context.body)[store_phase(context.body)].across};
  if (sums.stores.empty()) return;
  context.code.line("; clear the side reductions");
  Value length = context.parameters.fixed("row_length", context.body.row_length());
  context.code.named("sums");
  Value distance = block * length;
  for (const fusion::Store& sum : sums.stores) printer.index(sum.access).shift(distance);
  loops.for_each(context.body.reduced_axes(), {},
                 [&] { loops.along_run_masked({}, [&] { printer.write_identities(sums.stores); }); });
}

void write_kernel(Context& context) {
  const Schedule& schedule = context.schedule;
  Code& code = context.code;
  Value pass = schedule.split ? context.parameters.fixed("pass", 0) : 0;
  Value block_step = schedule.split ? context.parameters.fixed("block_step", 1) : 1;
  Printer printer(context);
  printer.hoist_constants();
  if (context.body.rank() == 0) return printer.write({.stores = context.body.stores});

  Loops loops(context, printer);
  Value first(&code, {}, "%first_block"), last(&code, {}, "%last_block");
  code.loop("block", first, last, 1, [&](const Value& number) {
    Value block = number * block_step;
    loops.locate_block(block);
    if (schedule.skeleton == Skeleton::map) return write_map(context, printer, loops);
    if (context.body.scan) return write_scan(context, printer, loops, block, {first, last}, pass);
    start_side_reductions(context, printer, loops, block);
    write_reduction(context, printer, loops, block, pass);
  });
  if (std::ranges::count(schedule.uncached, true) > 0) fence_uncached_stores(code);
}

void add_each_pass(Launches& launches, const Body& body, const Schedule& schedule, const Launch& whole) {
  constexpr const char* kScanPasses[] = {"spans", "steps", "stores"};
  std::vector<Pass> passes = plan_passes(body);
  for (int pass = 0; pass < std::ssize(passes); ++pass) {
    if (!passes[pass].has_work()) continue;
    Launch& launch = launches.list.emplace_back(whole);
    launch.parameters[kPass].value = pass;
    launch.schedule += "; " + (body.scan              ? kScanPasses[pass]
                               : pass < body.phases() ? fmt::format("pass {}", pass)
                                                      : "stores");
    launch.prefers_long_runs = body.scan.has_value();
    launch.bytes = 0;
    for (int access : passes[pass].accesses(body)) launch.bytes += bytes_moved(body, body.accesses[access]);
    if (pass == std::ssize(passes) - 1) {
      // The first part of each row does it.
      launch.parameters[kBlockStep].value = schedule.blocks_along(body, body.reduced_axes());
      launch.blocks /= launch.parameters[kBlockStep].value;
      launch.threads = 1;
    }
  }
}

/// Points each side reduction at a dense row of scratch memory.
Body with_sums_in_scratch(Body body) {
  Strides dense = ir::row_major(body.extents);
  std::fill_n(dense.begin(), body.kept, 0);
  for (const fusion::Store& store : body.stores) {
    if (!body.is_across(store)) continue;
    DType dtype = body.steps[store.value].dtype;
    body.accesses[store.access] = {.buffer = kScratchBuffer,
                                   .dtype = dtype,
                                   .index = {dense},
                                   .capacity = body.row_length() * size_of(dtype)};
  }
  return body;
}

/// A value that is both stored and used as rounded is then rounded, and held between passes, only once.
Body storing_rounded_values(Body body) {
  for (fusion::Store& store : body.stores) {
    auto rounded = std::ranges::find_if(body.steps, [&](const fusion::Step& step) {
      const auto* round = step.as<fusion::Round>();
      return round && round->to == body.access_of(store).dtype && step.operands[0] == store.value;
    });
    if (rounded != body.steps.end()) store.value = rounded - body.steps.begin();
  }
  return body;
}

void add_kernel(Launches& launches, const Body& body, const Schedule& schedule, const std::string& name) {
  Context context(body, schedule);
  context.parameters.scratch_bytes = launches.scratch_bytes;
  write_kernel(context);

  Launch launch = context.finish(name, describe(schedule, body));
  launch.blocks = schedule.blocks_along(body, body.all_axes());
  launch.threads = schedule.threads;
  if (body.rank() > 0 && !schedule.folded) {
    const int64_t run = body.extents[schedule.lane_axis];
    launch.busy_lanes = static_cast<double>(run) / static_cast<double>(ir::round_up(run, schedule.lanes));
  }
  launches.scratch_bytes = context.parameters.scratch_bytes;
  if (schedule.split) return add_each_pass(launches, body, schedule, launch);
  launches.list.push_back(std::move(launch));
}

}  // namespace

Launches emit(const Body& lowered, const Target& target, const std::string& name) {
  if (has_scatter_sum(lowered)) return write_scatter_sum(lowered, target, name);
  const Body body =
      storing_rounded_values(lowered.scan && lowered.scan->reverse ? with_time_forward(lowered) : lowered);
  Launches launches;
  if (!has_side_reductions(body)) {
    add_kernel(launches, body, choose_schedule(body, target), name);
    return launches;
  }

  Body partial = with_sums_in_scratch(body);
  Schedule schedule = choose_schedule(partial, target);
  int64_t parts = schedule.blocks_along(partial, partial.all_axes());
  PartialOffsets offsets = reserve_side_reductions(launches, body, parts);
  for (auto [position, offset] : offsets) {
    fusion::Access& sums = partial.accesses[body.stores[position].access];
    sums.index.offset = offset / size_of(sums.dtype);
  }
  add_kernel(launches, partial, schedule, name);
  for (const Body& finish : finish_side_reductions(body, parts, offsets))
    add_kernel(launches, finish, choose_schedule(finish, target), name + "_finish");
  return launches;
}

}  // namespace fusewright::cpugen
