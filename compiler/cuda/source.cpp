#include "compiler/cuda/source.h"

#include <algorithm>
#include <bit>

#include "compiler/cuda/helpers.h"

namespace fusewright::cudagen {

constexpr size_t kLineWidth = 110;

std::string wrapped(const std::vector<std::string>& declarations) {
  std::string text;
  size_t column = kLineWidth;
  for (const std::string& declaration : declarations) {
    if (!text.empty()) text += ',';
    bool breaks = column + declaration.size() + 2 > kLineWidth;
    text.append(breaks ? "\n    " : " ").append(declaration);
    column = (breaks ? 4 : column + 2) + declaration.size();
  }
  return text;
}

void Source::shared(std::string_view declaration, int bytes) {
  line("__shared__ {}", declaration);
  shared_bytes_ += bytes;
}

std::string times(std::string_view term, int64_t factor) {
  if (factor == 1) return std::string(term);
  return term.find('+') == term.npos ? fmt::format("{} * {}", term, factor)
                                     : fmt::format("({}) * {}", term, factor);
}

std::string unrolled(std::string_view variable, int count) {
  return count == 1 ? "" : fmt::format("UNROLL for (int {0} = 0; {0} < {1}; ++{0})", variable, count);
}

std::string Source::parameter(std::string_view type, std::string name, Parameter value) {
  if (std::ranges::find(names_, name) == names_.end()) {
    declarations_.push_back(fmt::format("{} {}", type, name));
    parameters_.push_back(value);
    names_.push_back(name);
  }
  return name;
}

std::string Source::index_parameter(std::string name, int64_t value) {
  return parameter(index_type(), std::move(name), {Parameter::Kind::fixed, 0, value});
}

std::string Source::numbered(std::string_view prefix, const std::vector<int64_t>& key) {
  auto& numbers = numbers_[std::string(prefix)];
  return fmt::format("{}{}", prefix, numbers.try_emplace(key, numbers.size()).first->second);
}

// The multiplier is the fraction of 2^shift / divisor, rounded up, which lies in [1, 2).
std::string Source::quotient(std::string_view n, int64_t divisor, const std::string& divisor_name) {
  int shift = std::bit_width(static_cast<uint64_t>(divisor - 1));
  __uint128_t excess = (__uint128_t{1} << shift) - divisor;
  auto multiplier = static_cast<int64_t>((excess << (wide_ ? 64 : 32)) / divisor + 1);
  std::string multiplier_name = index_parameter(divisor_name + "_multiplier", multiplier);
  std::string shift_name = parameter("int", divisor_name + "_shift", {Parameter::Kind::fixed, 0, shift});
  return fmt::format("{}({}, {}, {})", wide_ ? "divide_wide" : "divide", n, multiplier_name, shift_name);
}

std::string Source::evaluate(const Terms& terms, std::string_view first, std::string_view lane, int width) {
  auto scaled = [&](std::string_view i) {
    if (terms.step == 1) return std::string(i);
    return fmt::format("{} * {}", i, index_parameter(numbered("stride", {terms.step}), terms.step));
  };
  std::string at = lane.empty() ? std::string(first) : fmt::format("{} + {}", first, lane);
  if (terms.jumps.empty()) return lane.empty() || terms.step == 1 ? scaled(at) : scaled("(" + at + ")");

  auto [entry, is_new] = functions_.try_emplace(terms, fmt::format("offset{}", functions_.size()));
  const std::string& function = entry->second;
  if (is_new) {
    // Unsigned, since the terms may overflow where their sum does not.
    std::vector<std::string> parts;
    if (terms.step != 0) parts.push_back(scaled(wide_ ? "u64(i)" : "u32(i)"));
    for (auto [divisor, factor] : terms.jumps) {
      std::string runs = quotient("i", divisor, numbered("run", {divisor}));
      parts.push_back(runs + " * " +
                      index_parameter(fmt::format("{}_jump{}", function, parts.size()), factor));
    }
    definitions_ += fmt::format("  auto {0} = [=]({1} i) {{\n    return {1}({2});\n  }};\n", function,
                                index_type(), fmt::join(parts, " +\n               "));
  }
  if (lane.empty() || !terms.is_even_within(width)) return fmt::format("{}({})", function, at);
  return fmt::format("{}({}){}", function, first, terms.step == 0 ? "" : " + " + scaled(lane));
}

Launch Source::finish(const std::string& name, const std::vector<std::string>& comment,
                      const Schedule& schedule, bool may_share_a_launch, bool runs_backwards) && {
  KernelText text{fmt::format("// {}\n", fmt::join(comment, "\n// ")),
                  std::move(names_),
                  std::move(declarations_),
                  definitions_ + statements_,
                  schedule.max_threads,
                  schedule.min_blocks,
                  shared_bytes_,
                  schedule.mode == Mode::cluster ? static_cast<int>(schedule.parts) : 0,
                  may_share_a_launch,
                  runs_backwards};
  return {.name = name,
          .source = {},
          .schedule = {},
          .parameters = std::move(parameters_),
          .threads = schedule.threads(),
          .busy_lanes = schedule.busy_lanes(),
          .text = std::make_shared<KernelText>(std::move(text))};
}

void write_source(Launch& launch, const Target& target) {
  // A longer kernel gains nothing by starting early, and keeps its pointers' promises. Nor does it let the
  // next one start, whose wait a profiler would count as work.
  constexpr int64_t kMaxBytesToStartEarly = 12 << 20;
  const KernelText text = *std::exchange(launch.text, nullptr);
  launch.starts_early =
      target.overlaps_launches && !launch.cooperative && launch.bytes <= kMaxBytesToStartEarly;
  std::string kernel = fmt::format(
      "{}\nextern \"C\" __global__ void {}__launch_bounds__({}{}) {}({}) {{\n{}{}}}\n", text.preamble,
      text.cluster_blocks > 0 ? fmt::format("__cluster_dims__({}) ", text.cluster_blocks) : "",
      text.max_threads, text.min_blocks > 0 ? fmt::format(", {}", text.min_blocks) : "", launch.name,
      wrapped(text.declarations),
      launch.starts_early ? "  let_next_kernel_start();\n  await_previous_kernel();\n" : "", text.statements);
  // An access through such a pointer could be moved above the wait.
  constexpr std::string_view kPromise = " __restrict__";
  for (size_t at = 0; launch.starts_early && (at = kernel.find(kPromise, at)) != std::string::npos;)
    kernel.erase(at, kPromise.size());
  launch.source = text.comment + "\n" + prelude_for(kernel) + kernel;
}

}  // namespace fusewright::cudagen
