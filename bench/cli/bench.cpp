#include <regex.h>

#include <algorithm>
#include <cstdio>

#include "bench/calls.h"
#include "bench/cli/cases.h"
#include "bench/cli/commands.h"
#include "bench/cli/devices.h"
#include "bench/cli/progress.h"
#include "compiler/ir/shape.h"
#include "runtime/disk_cache.h"

namespace fusewright::cli {
namespace {

// The C library compiles a pattern by recursion, and repeats what a count such as {100} follows.
constexpr int64_t kMaxNesting = 100;
constexpr int64_t kMaxPatternBytes = 1 << 13;

/// Bounds the pattern's length once its counted repeats are written out, and the depth of its groups.
void refuse_if_too_large(const std::string& pattern) {
  struct Group {
    int64_t size = 0, last_item = 0;
  };
  std::vector<Group> open(1);
  for (size_t i = 0; i < pattern.size(); ++i) {
    int64_t item = 1;
    if (pattern[i] == '(') {
      open.emplace_back();
    } else if (pattern[i] == ')' && open.size() > 1) {
      item = open.back().size;
      open.pop_back();
    } else if (pattern[i] == '\\') {
      ++i;
    } else if (pattern[i] == '[') {
      i = std::min(pattern.find(']', i + 2), pattern.size());
    } else if (std::string_view("{*+?").find(pattern[i]) != std::string_view::npos) {
      int64_t copies = 2;
      if (pattern[i] == '{') {
        const size_t end = std::min(pattern.find('}', i), pattern.size());
        for (; i < end; ++i)
          copies = std::clamp<int64_t>(std::atoll(&pattern[i + 1]), copies, kMaxPatternBytes);
      }
      open.back().size -= open.back().last_item;
      item = open.back().last_item * copies;
    }
    open.back().size += open.back().last_item = item;
    if (std::ssize(open) > kMaxNesting || open.back().size > kMaxPatternBytes) {
      throw BadUsage(
          "bench: the pattern '{:.40}...' is past the limit of {} nested groups, or of {} characters with "
          "its repeats written out",
          pattern, kMaxNesting, kMaxPatternBytes);
    }
  }
}

/// Extended regular expressions, as `grep -E` takes them.
class Patterns {
 public:
  explicit Patterns(const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      refuse_if_too_large(text);
      auto pattern = std::make_unique<regex_t>();
      if (const int code = regcomp(pattern.get(), text.c_str(), REG_EXTENDED | REG_NOSUB)) {
        char cause[256];
        regerror(code, pattern.get(), cause, sizeof(cause));
        throw BadUsage("bench: '{}' is not a regular expression: {}", text, cause);
      }
      patterns_.emplace_back(pattern.release(), [](regex_t* compiled) {
        regfree(compiled);
        delete compiled;
      });
    }
  }

  bool any_found_in(const std::string& name) const {
    return std::ranges::any_of(patterns_, [&](const auto& pattern) {
      return regexec(pattern.get(), name.c_str(), 0, nullptr, 0) == 0;
    });
  }

 private:
  std::vector<std::shared_ptr<regex_t>> patterns_;
};

std::vector<Case> chosen_cases(const BenchOptions& options) {
  const Patterns filters(options.filters), excludes(options.excludes);
  std::vector<Case> cases = all_cases(options.variants);
  std::erase_if(cases, [&](const Case& candidate) {
    const bool wanted =
        options.filters.empty() ? candidate.quick || !options.quick : filters.any_found_in(candidate.name());
    return !wanted || excludes.any_found_in(candidate.name());
  });
  if (cases.empty()) {
    throw Error(
        "bench: no case matches; --list names them, and -s, --transpose and --broadcast change micro's");
  }
  return reshaped(cases, options.reshaping);
}

/// A device, with the memory that it and the host had before the pools grew.
struct Venue {
  Device device;
  int64_t memory;
  int64_t host_memory;
};

std::optional<bench::Skipped> too_big(const Case& chosen, const Venue& venue) {
  const std::vector<Argument> specs = specs_of(chosen, venue.device);
  const std::string target = target_name(venue.device);
  int64_t traffic = 0, scratch = 0;
  for (const Plan& plan : bench::plans_for(target, chosen.workload.fused, specs)) {
    for (const Plan::Kernel& kernel : plan.kernels()) traffic += kernel.bytes();
  }
  for (const Plan& plan : bench::plans_for(target, chosen.workload.eager, specs))
    scratch += plan.scratch_bytes();
  int64_t inputs = 0;
  for (const Argument& argument : specs) {
    const auto* spec = std::get_if<Spec>(&argument);
    if (spec) inputs += ir::numel(spec->shape) * size_of(spec->dtype);
  }
  // Eager, fused and the floor each have a set of buffers, and the check copies one to the host.
  const int64_t one_set = std::max(traffic, inputs);
  for (auto [needed, free] : {std::pair{3 * one_set + scratch, venue.memory}, {one_set, venue.host_memory}}) {
    if (needed > free)
      return {{fmt::format("needs {:.1f} GB, and {:.1f} GB are free", needed / 1e9, free / 1e9)}};
  }
  return std::nullopt;
}

/// Loads the device's compiler, so that the first case's compile time is like the others'.
void start_compiler(Device device) {
  const runtime::DiskCacheBypass bypass;
  jit([](Value x) { return ~x; }, {.name = "warm_up"}).prepare(Spec{{1}, i32, device});
}

bench::Row run_case(const Case& chosen, const Venue& venue, const bench::Options& options) {
  bench::Row row{chosen.suite, chosen.op, chosen.shape, venue.device, {}};
  try {
    if (auto skipped = too_big(chosen, venue)) {
      row.outcome = *skipped;
    } else {
      row.outcome = bench::measure(chosen.workload, arguments_of(chosen, venue.device), options);
    }
  } catch (const Error& error) {
    row.outcome = bench::Failed{error.what()};
  }
  return row;
}

void print_now(const std::string& text) {
  fmt::print("{}", text);
  if (std::fflush(stdout) != 0) throw Error("bench: cannot write to standard output");
}

}  // namespace

bool run_bench(const BenchOptions& options) {
  const std::vector<Case> cases = chosen_cases(options);
  if (options.list) {
    for (const Case& chosen : cases) print_now(chosen.name() + "\n");
    return true;
  }
  // Only a plain table shows no compile times, and so only it can use the disk cache.
  const bench::Options method{
      .repeat = options.repeat.value_or(options.quick ? kQuickRepeat : bench::Options{}.repeat),
      .time_compiles = options.report.verbose || options.report.format != bench::Format::table,
      .full_check = options.full_check};
  std::vector<Venue> venues;
  for (Device device : usable_devices(options.devices)) {
    if (method.time_compiles) start_compiler(device);
    venues.push_back({device, available_memory(device), available_memory(cpu)});
  }
  const int default_threads = threads();

  bench::ReportOptions layout = options.report;
  for (const Case& chosen : cases) layout.name_width = std::max(layout.name_width, chosen.name().size());
  bench::Report report(layout);
  print_now(report.begin());
  size_t done = 0;
  for (const Venue& venue : venues) {
    for (const Case& chosen : cases) {
      set_threads(options.threads.value_or(chosen.single_threaded ? 1 : default_threads));
      const bench::Row row = [&] {
        const ProgressBar bar(done++, venues.size() * cases.size(), chosen.name());
        return run_case(chosen, venue, method);
      }();
      print_now(report.add(row));
    }
  }
  print_now(report.end());
  if (!method.time_compiles) {
    print_now(fmt::format("Kernels: {} compiled, {} read from the disk cache\n", stats().compilations,
                          stats().disk_cache_hits));
  }
  if (layout.format != bench::Format::table) fmt::print(stderr, "{}", report.summary());
  return report.failures() == 0;
}

}  // namespace fusewright::cli
