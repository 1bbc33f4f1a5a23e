#include "compiler/cpu/emit.h"

#include <algorithm>

#include "compiler/cpu/reduce.h"
#include "compiler/cpu/scan.h"
#include "compiler/fusion/scan.h"
#include "compiler/fusion/side_sums.h"
#include "compiler/ir/shape.h"

namespace fusewright::cpugen {
namespace {

using fusion::Body;

// The kernel of a split schedule has these parameters first, and only they differ between its launches.
enum StageSlot { kStage, kBlockStep };

void write_map(Context& context, Printer& printer, Loops& loops) {
  Work work{.stores = context.body.stores};
  loops.for_each(context.body.all_axes(), work,
                 [&] { loops.along_run(work, [&] { printer.write(work.stores); }); });
}

/// Gives the block its own row of each side sum, and clears it.
void start_side_sums(Context& context, Printer& printer, Loops& loops, const Value& block) {
  Work sums{.stores = context.body.stores};
  std::erase_if(sums.stores, [](const fusion::Store& store) { return !store.sums_rows; });
  if (sums.stores.empty()) return;
  context.code.line("; clear the side sums");
  Value length = context.parameters.fixed("row_length", context.body.row_length());
  context.code.named("sums");
  Value distance = block * length;
  for (const fusion::Store& sum : sums.stores) printer.index(sum.access).shift(distance);
  loops.for_each(context.body.reduced_axes(), {},
                 [&] { loops.along_run_masked({}, [&] { printer.write_zeros(sums.stores); }); });
}

void write_kernel(Context& context) {
  const Schedule& schedule = context.schedule;
  Code& code = context.code;
  Value stage = schedule.split ? context.parameters.fixed("stage", 0) : 0;
  Value block_step = schedule.split ? context.parameters.fixed("block_step", 1) : 1;
  Printer printer(context);
  printer.hoist_constants();
  if (context.body.rank() == 0) return printer.write(context.body.stores);

  Loops loops(context, printer);
  Value first(&code, {}, "%first_block"), last(&code, {}, "%last_block");
  code.loop("block", first, last, 1, [&](const Value& number) {
    Value block = number * block_step;
    loops.locate_block(block);
    if (schedule.skeleton == Skeleton::map) return write_map(context, printer, loops);
    if (recurrence_of(context.body)) return write_scan(context, printer, loops, block, {first, last}, stage);
    start_side_sums(context, printer, loops, block);
    write_reduction(context, printer, loops, block, stage);
  });
  if (std::ranges::count(schedule.uncached, true) > 0) fence_uncached_stores(code);
}

struct Stage {
  std::string name;
  Work work;
};

/// The last one makes the stores for each row.
std::vector<Stage> stages_of(const Body& body) {
  if (recurrence_of(body)) {
    return {{"spans", work_of_stage(body, ScanStage::spans)},
            {"steps", work_of_stage(body, ScanStage::steps)},
            {"stores", work_of_stage(body, ScanStage::channel_stores)}};
  }
  std::vector<Stage> stages;
  for (int stage = 0; stage <= row_store_stage(body); ++stage)
    stages.push_back(
        {stage < body.phases() ? fmt::format("pass {}", stage) : "stores", work_of_stage(body, stage)});
  return stages;
}

void add_each_stage(Launches& launches, const Body& body, const Schedule& schedule, const Launch& whole) {
  std::vector<Stage> stages = stages_of(body);
  for (int stage = 0; stage < std::ssize(stages); ++stage) {
    const auto& [name, work] = stages[stage];
    if (work.roots().empty()) continue;
    Launch& launch = launches.list.emplace_back(whole);
    launch.parameters[kStage].value = stage;
    launch.schedule += "; " + name;
    launch.bytes = 0;
    for (int access : work.accesses(body)) launch.bytes += bytes_moved(body, body.accesses[access]);
    if (stage == std::ssize(stages) - 1) {
      // The first part of each row does it.
      launch.parameters[kBlockStep].value = schedule.blocks_along(body, body.reduced_axes());
      launch.blocks /= launch.parameters[kBlockStep].value;
      launch.threads = 1;
    }
  }
}

/// Points each side sum at a dense row of scratch memory.
Body with_sums_in_scratch(Body body) {
  Strides dense = ir::row_major(body.extents);
  std::fill_n(dense.begin(), body.kept, 0);
  for (const fusion::Store& store : body.stores) {
    if (!store.sums_rows) continue;
    DType dtype = body.steps[store.value].dtype;
    body.accesses[store.access] = {.buffer = fusion::kScratchBuffer,
                                   .dtype = dtype,
                                   .index = {dense},
                                   .capacity = body.row_length() * size_of(dtype)};
  }
  return body;
}

/// A value that is both stored and used as rounded is then rounded, and kept between passes, only once.
Body storing_rounded_values(Body body) {
  for (fusion::Store& store : body.stores) {
    auto rounded = std::ranges::find_if(body.steps, [&](const fusion::Step& step) {
      const auto* round = step.as<fusion::Round>();
      return round && round->to == body.access_of(store).dtype && step.operands[0] == store.value;
    });
    if (rounded != body.steps.end() && !store.sums_rows) store.value = rounded - body.steps.begin();
  }
  return body;
}

void add_kernel(Launches& launches, const Body& body, const Schedule& schedule, const std::string& name) {
  Context context(body, schedule);
  context.parameters.scratch_bytes = launches.scratch_bytes;
  write_kernel(context);

  std::string description = describe(schedule, body), source;
  for (const std::string& line : summarize(body)) source += fmt::format("; {}\n", line);
  source += fmt::format(";\n; {}\n\n", description);
  // Buffers on the stack can be larger than its guard page.
  context.code.finish(
      source,
      fmt::format(R"(void @{}(ptr %slots, i64 %first_block, i64 %last_block) "probe-stack"="inline-asm")",
                  name));

  Launch launch{.name = name,
                .source = std::move(source),
                .schedule = std::move(description),
                .parameters = std::move(context.parameters.list),
                .blocks = schedule.blocks_along(body, body.all_axes()),
                .threads = schedule.threads,
                .bytes = bytes_moved(body)};
  launches.scratch_bytes = context.parameters.scratch_bytes;
  if (schedule.split) return add_each_stage(launches, body, schedule, launch);
  launches.list.push_back(std::move(launch));
}

}  // namespace

Launches emit(const Body& lowered, const Target& target, const std::string& name) {
  std::optional<fusion::Recurrence> scan = recurrence_of(lowered);
  const Body body = storing_rounded_values(scan && scan->reverse ? with_time_forward(lowered) : lowered);
  Launches launches;
  if (!has_side_sums(body)) {
    add_kernel(launches, body, choose_schedule(body, target), name);
    return launches;
  }

  Body partial = with_sums_in_scratch(body);
  Schedule schedule = choose_schedule(partial, target);
  int64_t parts = schedule.blocks_along(partial, partial.all_axes());
  PartialOffsets offsets = reserve_side_sums(launches, body, parts);
  for (auto [position, offset] : offsets) {
    fusion::Access& sums = partial.accesses[body.stores[position].access];
    sums.index.offset = offset / size_of(sums.dtype);
  }
  add_kernel(launches, partial, schedule, name);
  Body finish = finish_side_sums(body, parts, offsets);
  add_kernel(launches, finish, choose_schedule(finish, target), name + "_finish");
  return launches;
}

}  // namespace fusewright::cpugen
