#include "fuzz/timing.h"

#include "bench/buffers.h"
#include "bench/calls.h"
#include "bench/floor_arithmetic.h"
#include "compiler/ir/shape.h"
#include "runtime/call.h"

namespace fusewright::fuzz {
namespace {

// A graph that seems slower than eager is timed again for longer, since it may only have met noise.
constexpr int kRepeat = 5, kRepeatToConfirm = 25;
constexpr double kSlowerThanEager = 1.1, kFarFromPlanned = 1.3, kNearTheFloor = 1.15;
// About the instructions that can be issued in the time that a byte takes to move. A CPU's are for one lane.
constexpr double kGpuInstructionsPerByte = 9, kCpuInstructionsPerByte = 2;
// Inputs repeat this many draws. It is a prime, so that rows differ.
constexpr int64_t kDrawnElements = 10'007;

bench::Workload workload_of(const Trial& trial) {
  bench::Workload forward = bench::workload(trial.function);
  if (trial.cotangents.empty()) return forward;
  return bench::with_backward(forward, static_cast<int>(trial.inputs.size()), {trial.wrt});
}

/// The inputs and then the cotangents, each tensor as `make` has it.
std::vector<Argument> inputs_of(const Trial& trial, const std::function<Argument(const Placement&)>& make) {
  std::vector<Argument> arguments;
  for (const Input& input : trial.inputs) {
    const auto* placement = std::get_if<Placement>(&input);
    arguments.push_back(!placement                ? Argument(std::get<Number>(input))
                        : placement->same_as >= 0 ? arguments[placement->same_as]
                                                  : make(*placement));
  }
  for (const Placement& cotangent : trial.cotangents) arguments.push_back(make(cotangent));
  return arguments;
}

std::vector<Argument> specs_of(const Trial& trial, Device device) {
  return inputs_of(trial, [&](const Placement& x) { return Spec{x.shape, x.dtype, device, x.strides}; });
}

Tensor filled(Placement placement, Device device) {
  Tensor tensor = empty_strided({placement.shape, placement.dtype, device, placement.strides});
  placement.shape = {kDrawnElements};
  placement.strides = {1};
  if (tensor.numel() > 0) bench::tile(tensor, Guarded(placement, cpu).tensor());
  return tensor;
}

}  // namespace

void compile_for_timing(const Trial& trial, Device device) try {
  const bench::Workload workload = workload_of(trial);
  for (const std::vector<bench::Call>& calls : {workload.fused, workload.eager}) {
    const auto arguments = bench::planned_arguments(calls, specs_of(trial, device));
    for (size_t i = 0; i < calls.size(); ++i) calls[i].function.prepare(arguments[i]);
  }
} catch (const Error&) {
  return;
}

void Timings::add(uint64_t seed, const Experiment& experiment) try {
  const Trial& trial = experiment.trial;
  const bench::Workload workload = workload_of(trial);
  const std::vector<Argument> inputs =
      inputs_of(trial, [&](const Placement& x) { return filled(x, device_); });
  bench::Comparison result =
      bench::measure(workload, inputs, {.repeat = kRepeat, .time_compiles = false}, checks_);
  if (!result.floor || !result.timed)
    return fmt::print("seed {}: checked; {}\n", seed,
                      result.timed ? "it launches nothing" : "the emulator is not timed");

  if (const double ratio = result.fused.time / result.eager.time; ratio > kSlowerThanEager && ratio < 2)
    result = bench::measure(workload, inputs, {.repeat = kRepeatToConfirm, .time_compiles = false},
                            /*checks=*/false);

  double planned_bytes = 0, instructions = 0;
  std::string schedules;
  const auto arguments = bench::planned_arguments(workload.fused, specs_of(trial, device_));
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Function& function = workload.fused[i].function;
    instructions +=
        bench::instructions_in(runtime::trace({function.definition(), detail::borrow(arguments[i])}));
    for (const Plan::Kernel& kernel : function.plan(arguments[i]).kernels()) {
      planned_bytes += static_cast<double>(kernel.bytes());
      schedules += fmt::format("    {} bytes: {}\n", kernel.bytes(), kernel.schedule());
    }
  }
  const auto bytes = static_cast<double>(result.bytes);
  const double fused = result.fused.time, floor = result.floor->time;
  const double planned = floor * std::max(planned_bytes / bytes, 1.0);
  const bool is_bound =
      instructions > bytes * (device_.is_cuda() ? kGpuInstructionsPerByte : kCpuInstructionsPerByte);
  const Ratios& ratios =
      ratios_.emplace_back(Ratios{seed, fused / result.eager.time, fused / planned, fused / floor, is_bound});
  const bool is_slower = ratios.to_eager > kSlowerThanEager,
             is_far = !is_bound && ratios.to_planned > kFarFromPlanned;
  fmt::print("seed {}: fused {:.1f} µs, eager {:.1f}, planned {:.1f}, floor {:.1f}; kernels {} → {}{}{}{}\n",
             seed, fused, result.eager.time, planned, floor, result.eager.kernels, result.fused.kernels,
             is_bound ? "; bound by arithmetic" : "", is_slower ? "; CLIFF: slower than eager" : "",
             is_far ? "; CLIFF: far from its planned time" : "");
  if (is_slower || is_far) {
    for (const Input& input : trial.inputs) fmt::print("    {}\n", text_of(input));
    fmt::print("{}{}{}", experiment.lambda, trial.cotangents.empty() ? "" : "    and its backward\n",
               schedules);
  }
  std::fflush(stdout);
} catch (const Error& error) {
  ++failures_;
  fmt::print("seed {}: FAILED: {}\n{}", seed, error.what(), experiment.lambda);
}

bool Timings::summarize() const {
  auto print_share = [&](std::string_view what, double Ratios::* ratio, double limit, bool among_all) {
    constexpr size_t kWorstShown = 10;
    std::vector<Ratios> chosen = ratios_;
    std::erase_if(chosen, [&](const Ratios& graph) { return !among_all && graph.is_bound_by_arithmetic; });
    std::ranges::sort(chosen, std::greater(), ratio);
    const size_t beyond =
        std::ranges::count_if(chosen, [&](const Ratios& graph) { return graph.*ratio > limit; });
    fmt::print("{} of {} graphs{} are within {}× of {}", chosen.size() - beyond, chosen.size(),
               among_all ? "" : " not bound by arithmetic", limit, what);
    for (size_t i = 0; i < std::min(beyond, kWorstShown); ++i)
      fmt::print("{} {} ({:.2f}×)", i == 0 ? "; the worst seeds are" : ",", chosen[i].seed, chosen[i].*ratio);
    fmt::print("\n");
  };
  print_share("eager", &Ratios::to_eager, kSlowerThanEager, /*among_all=*/true);
  print_share("their planned time", &Ratios::to_planned, kFarFromPlanned, /*among_all=*/false);
  print_share("the floor", &Ratios::to_floor, kNearTheFloor, /*among_all=*/false);
  fmt::print("{} failed\n", failures_);
  return failures_ == 0;
}

}  // namespace fusewright::fuzz
