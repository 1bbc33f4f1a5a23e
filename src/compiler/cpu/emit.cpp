#include "compiler/cpu/emit.h"

#include "compiler/cpu/reduce.h"

namespace fusewright::cpugen {
namespace {

using fusion::AxisSet, fusion::Body;

// The kernel of a split schedule has these parameters first, and only they differ between its launches.
enum StageSlot { kStage, kBlockStep };

void write_map(Context& context, Printer& printer, Loops& loops) {
  Work work{.stores = context.body.stores};
  loops.for_each((AxisSet{1} << context.body.rank()) - 1, work,
                 [&] { loops.along_run(work, [&] { printer.write(work.stores); }); });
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
    write_reduction(context, printer, loops, block, stage);
  });
}

int64_t bytes_moved(const Body& body, const Work& work) {
  int64_t bytes = 0;
  std::vector<bool> needed = needed_for(body, work.roots());
  for (size_t id = 0; id < needed.size(); ++id) {
    if (const auto* load = body.steps[id].as<fusion::Load>(); load && needed[id])
      bytes += bytes_moved(body, body.accesses[load->access]);
  }
  for (const fusion::Store& store : work.stores) bytes += bytes_moved(body, body.accesses[store.access]);
  return bytes;
}

std::vector<Launch> launch_for_each_stage(const Body& body, const Schedule& schedule, const Launch& whole) {
  std::vector<Launch> launches;
  for (int stage = 0; stage <= row_store_stage(body); ++stage) {
    Work work = work_of_stage(body, stage);
    if (work.roots().empty()) continue;
    Launch& launch = launches.emplace_back(whole);
    launch.parameters[kStage].value = stage;
    launch.schedule += stage < body.phases() ? fmt::format("; pass {}", stage) : "; stores";
    launch.bytes = bytes_moved(body, work);
    if (stage == row_store_stage(body)) {
      // The first part of each row does it.
      launch.parameters[kBlockStep].value = schedule.blocks_along(body, body.reduced_axes());
      launch.blocks /= launch.parameters[kBlockStep].value;
      launch.threads = 1;
    }
  }
  return launches;
}

}  // namespace

Launches emit(const Body& body, const Target& target, const std::string& name) {
  Schedule schedule = choose_schedule(body, target);
  Context context(body, schedule);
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
                .blocks = schedule.blocks_along(body, ~AxisSet{0}),
                .threads = schedule.threads,
                .bytes = bytes_moved(body)};
  Launches launches{.list = {}, .scratch_bytes = context.parameters.scratch_bytes};
  if (schedule.split) {
    launches.list = launch_for_each_stage(body, schedule, launch);
  } else {
    launches.list.push_back(std::move(launch));
  }
  return launches;
}

}  // namespace fusewright::cpugen
