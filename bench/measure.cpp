#include <fusewright/bench.h>

#include <algorithm>
#include <cmath>

#include "bench/buffers.h"
#include "bench/calls.h"
#include "bench/floor.h"
#include "bench/floor_arithmetic.h"
#include "bench/gpu.h"
#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"
#include "compiler/reference/positions.h"
#include "runtime/check.h"
#include "runtime/disk_cache.h"

namespace fusewright::bench {
namespace {

// Of each output. The interpreter is slow, and this already spans many rows and both ends.
constexpr int64_t kCheckedElements = 2048;
// Beyond these, fused and eager do not vouch for each other, and the reference decides.
constexpr double kAgreementUlps = 2, kSumTolerance = 1e-5;

/// A workload's calls on one set of buffers.
using Pass = std::vector<BoundCall>;

/// One run of a call, copied to the host.
struct Sample {
  std::vector<Argument> arguments;
  std::vector<Tensor> outputs;
};

struct Contestant {
  std::string_view name;
  const std::vector<Call>& calls;
  std::vector<Pass> sets = {};
  std::vector<Sample> samples = {};  ///< One for each call.
  Result result = {};

  Work work() const {
    return [this](int set) {
      for (const BoundCall& call : sets[set]) call.run();
    };
  }
};

std::vector<Argument> on_host(std::vector<Argument> values) {
  for (Argument& value : values) {
    auto* tensor = std::get_if<Tensor>(&value);
    if (tensor && tensor->device() != cpu) *tensor = clone(*tensor, cpu);
  }
  return values;
}

/// Compiles the calls, and runs each once. Samples are kept if the values are also given on the host.
Contestant entered(std::string_view name, const std::vector<Call>& calls, std::vector<Argument> values,
                   std::optional<std::vector<Argument>> host_values) {
  if (calls.empty()) throw Error("bench: the workload has no {} call", name);
  Contestant contestant{name, calls};
  Pass& pass = contestant.sets.emplace_back();
  for (const Call& call : calls) {
    const std::vector<Argument> arguments = arguments_of(call, values);
    const int64_t compilations = stats().compilations;
    contestant.result.compile_ms += microseconds_of([&] { call.function.prepare(arguments); }) / 1e3;
    contestant.result.compilations += static_cast<int>(stats().compilations - compilations);

    const BoundCall& bound = pass.emplace_back(call, arguments);
    contestant.result.kernels += bound.kernels();
    bound.run();
    std::vector<Tensor> outputs = bound.outputs();
    values.insert(values.end(), outputs.begin(), outputs.end());
    if (!host_values) continue;
    for (Tensor& output : outputs)
      if (output.device() != cpu) output = clone(output, cpu);
    contestant.samples.push_back({arguments_of(call, *host_values), outputs});
    host_values->insert(host_values->end(), outputs.begin(), outputs.end());
  }
  return contestant;
}

/// Whether evenly spread elements differ by no more, in the root of their mean square, than eager's extra
/// roundings explain.
bool agree(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) return false;
  reference::Positions positions;
  const int64_t step = a.numel() / kCheckedElements | 1;
  for (int64_t position = a.numel() - 1; position >= 0; position -= step) positions.push_back(position);
  auto elements_of = [&](const Tensor& x) {
    std::vector<double> elements;
    for (int64_t offset : reference::relocate(positions, x.shape(), x.strides())) {
      const void* element = static_cast<const std::byte*>(x.data()) + offset * size_of(x.dtype());
      elements.push_back(ir::read_element(element, x.dtype()).as<double>());
    }
    return elements;
  };
  const std::vector<double> first = elements_of(a), second = elements_of(b);
  double difference = 0, size = 0;
  for (size_t i = 0; i < first.size(); ++i) {
    difference += (first[i] - second[i]) * (first[i] - second[i]);
    size += first[i] * first[i];
  }
  const double tolerance =
      is_floating(a.dtype())
          ? std::max(kAgreementUlps * std::exp2(1 - detail::info(a.dtype()).digits), kSumTolerance)
          : 0;
  return std::sqrt(difference) <= tolerance * std::sqrt(size) && std::isfinite(size);
}

/// Holds each call's outputs against the reference, or where that would be slow, against the rival's.
void check(const Contestant& contestant, const Contestant& rival, bool in_full) {
  for (size_t call = 0; call < contestant.calls.size(); ++call) {
    const Sample& sample = contestant.samples[call];
    std::vector<reference::Coverage> coverage;
    auto against_reference = [&](bool is_quick) {
      if (auto mismatch =
              runtime::find_mismatch(contestant.calls[call].function, sample.arguments, sample.outputs,
                                     kCheckedElements, threads(), &coverage, is_quick)) {
        throw Error("bench: {} differs from the reference: {}", contestant.name, *mismatch);
      }
    };
    against_reference(!in_full);
    const std::vector<Tensor> others =
        call < rival.samples.size() ? rival.samples[call].outputs : std::vector<Tensor>();
    for (size_t i = 0; i < sample.outputs.size(); ++i) {
      if (!coverage[i].was_given_up) continue;
      // Eager's further outputs are what it keeps for its backward, whose results vouch for them.
      const bool is_kept = i >= others.size() && call + 1 < rival.samples.size();
      if (is_kept || (i < others.size() && agree(sample.outputs[i], others[i]))) continue;
      against_reference(/*is_quick=*/false);
      break;
    }
  }
}

std::vector<Argument> cloned(const std::vector<Argument>& inputs) {
  std::vector<Argument> copies = inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto* tensor = std::get_if<Tensor>(&inputs[i]);
    if (!tensor) continue;
    const size_t first = first_occurrence(inputs, i);
    copies[i] = first < i ? copies[first] : Argument(clone(*tensor, tensor->device()));
  }
  return copies;
}

void add_set(Contestant& contestant, std::vector<Argument> values) {
  Pass& pass = contestant.sets.emplace_back();
  for (size_t i = 0; i < contestant.calls.size(); ++i) {
    const BoundCall& model = contestant.sets.front()[i];
    const BoundCall& bound = pass.emplace_back(model, arguments_of(contestant.calls[i], values));
    values.insert(values.end(), bound.outputs().begin(), bound.outputs().end());
  }
}

int64_t footprint_of(const std::vector<Argument>& inputs) {
  int64_t bytes = 0;
  for (const Argument& input : inputs) {
    if (const auto* tensor = std::get_if<Tensor>(&input)) bytes += footprint(*tensor);
  }
  return bytes;
}

/// The sum of the floors of the calls that launch anything.
Work floor_of(const std::vector<Traffic>& traffic, const Rotation& rotation) {
  std::vector<Work> floors;
  floors.reserve(traffic.size());
  for (Traffic part : traffic) floors.push_back(best_floor(part, rotation));
  if (floors.size() == 1) return floors.front();
  return [floors](int set) {
    for (const Work& floor : floors) floor(set);
  };
}

void record_times(const std::vector<Work>& works, const std::vector<Result*>& results,
                  const Rotation& rotation, int repeat) {
  const std::vector<Result> times = time_interleaved(works, rotation, repeat);
  for (size_t i = 0; i < works.size(); ++i) {
    results[i]->time = times[i].time;
    results[i]->p20 = times[i].p20;
    results[i]->p80 = times[i].p80;
    results[i]->host_time = rotation.device.is_cuda() ? host_time(works[i], rotation) : times[i].time;
  }
}

}  // namespace

Comparison measure(const Workload& workload, const std::vector<Argument>& inputs, const Options& options) {
  return measure(workload, inputs, options, /*checks=*/true);
}

Comparison measure(const Workload& workload, const std::vector<Argument>& inputs, const Options& options,
                   bool checks) {
  if (options.repeat < 1) throw Error("bench: repeat must be at least 1, not {}", options.repeat);
  const auto first = std::ranges::find_if(inputs, [](auto& input) { return std::get_if<Tensor>(&input); });
  if (first == inputs.end()) throw Error("bench: needs at least one tensor, to tell the device");
  const Device device = std::get<Tensor>(*first).device();

  // Declared first, so that the memory which is taken on this stream is also freed on it.
  std::optional<PrivateStream> stream;
  if (device.is_cuda()) stream.emplace(device);

  std::optional<runtime::DiskCacheBypass> bypass;
  if (options.time_compiles) bypass.emplace();

  const auto host_inputs = checks ? std::optional(on_host(inputs)) : std::nullopt;
  Contestant fused = entered("fused", workload.fused, inputs, host_inputs);
  Contestant eager = entered("eager", workload.eager, inputs, host_inputs);
  if (checks) {
    check(fused, eager, options.full_check);
    check(eager, fused, options.full_check);
  }
  fused.samples = eager.samples = {};
  if (!options.time_compiles) fused.result.compile_ms = eager.result.compile_ms = 0;
  Comparison comparison{.device = device,
                        .timed = !is_emulated(device),
                        .eager = eager.result,
                        .fused = fused.result,
                        .floor = {}};
  const int repeat = comparison.timed ? options.repeat : 1;

  std::vector<Traffic> traffic;
  double instructions = 0;
  for (const BoundCall& call : fused.sets.front()) {
    if (call.kernels() == 0) continue;
    instructions += call.instructions();
    comparison.bytes += traffic.emplace_back(call.traffic()).total();
  }
  if (traffic.empty()) {
    record_times({eager.work(), fused.work()}, {&comparison.eager, &comparison.fused}, {cpu, 0}, repeat);
    return comparison;
  }

  // Besides its inputs, a set holds two contestants' outputs and the floor's buffers.
  const Rotation rotation =
      device.is_cuda() ? gpu_rotation(device, comparison.bytes, footprint_of(inputs) + 2 * comparison.bytes)
                       : Rotation{device, comparison.bytes};
  for (int set = 1; set < rotation.sets; ++set) {
    const std::vector<Argument> copies = cloned(inputs);
    add_set(fused, copies);
    add_set(eager, copies);
  }
  comparison.floor = Result{.kernels = static_cast<int>(traffic.size())};
  record_times({eager.work(), fused.work(), floor_of(traffic, rotation)},
               {&comparison.eager, &comparison.fused, &*comparison.floor}, rotation, repeat);
  if (!device.is_cuda()) comparison.arithmetic_time = instructions / cpu_instruction_rate();
  return comparison;
}

}  // namespace fusewright::bench
