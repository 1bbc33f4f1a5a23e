// The graph fuzzer. Graphs run in child processes, so that a crash or a hang costs only its own graph.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <atomic>
#include <chrono>
#include <cstring>
#include <filesystem>

#include "fuzz/coverage.h"
#include "fuzz/timing.h"
#include "fuzz/tracer.h"
#include "runtime/targets.h"

namespace fusewright::fuzz {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMaxJobs = 256;
constexpr size_t kMaxScheduleKinds = 128;
// Even a large graph on the emulator, under a sanitizer, takes less.
constexpr unsigned kHangSeconds = 300;
// Up to this size, checking other values costs much less than compiling another graph.
constexpr int64_t kMaxRerunElements = 1000;
// Harsh values leave some elements without bounds. More than this would mean that the reference has gone
// blind.
constexpr double kMaxUncheckedShare = 0.1;
// A timed graph's first input then takes about 32 MB on a GPU, and is past a core's own caches on a CPU.
constexpr int64_t kTimedOnGpu = 1 << 24, kTimedOnCpu = 1 << 21;
// Some schedules are only for operands past a GPU's cache, which cost nothing to plan.
constexpr int64_t kHugeElements = 1 << 25, kPlansPerHugeGraph = 10;
constexpr int kNoDevice = 77;  // Which ctest takes for a skip.

struct Options {
  uint64_t seed = 0;
  int64_t count = 1000;
  std::string device = "cpu";
  std::string focus;
  double seconds = INFINITY;
  double shrink_seconds = 10;
  int values = 1;
  int jobs = 1;
  bool all_schedules = false;
  bool print = false;
  bool timed = false;
  bool unchecked = false;
  int64_t elements = 0;

  bool only_plans() const { return device != "cpu" && device != "cuda"; }
  bool is_cuda() const { return device == "cuda" || device.starts_with("sm_"); }
  Recipe recipe_for(uint64_t graph) const {
    if (only_plans() && !timed && graph % kPlansPerHugeGraph == 0)
      return draw_large_recipe(graph, focus, kHugeElements);
    if (!timed) return draw_recipe(graph, focus);
    Recipe recipe = draw_large_recipe(graph, focus,
                                      elements > 0 ? elements
                                      : is_cuda()  ? kTimedOnGpu
                                                   : kTimedOnCpu);
    recipe.is_timed = true;
    return recipe;
  }
};

/// Lies in memory that all the processes share.
struct Tally {
  std::atomic<int64_t> started, finished, mismatches;
  std::atomic<int64_t> outputs, unchecked_permille;  ///< The second adds up each output's share.
  std::atomic<int64_t> reached[kMaxScheduleKinds];
  std::atomic<uint64_t> running[kMaxJobs];  ///< Each job's seed.
};

pid_t spawn(const std::function<int()>& work) {
  pid_t child = fork();
  if (child < 0) throw Error("fork: {}", std::strerror(errno));
  if (child == 0) std::exit(work());
  return child;
}

int status_of(const std::function<int()>& work) {
  int status = 0;
  waitpid(spawn(work), &status, 0);
  return status;
}

class Campaign {
 public:
  explicit Campaign(const Options& options)
      : options_(options),
        device_(options.is_cuda() ? cuda() : cpu),
        kinds_(schedule_kinds(options.is_cuda())),
        tally_(*new(mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
                   Tally{}) {}

  int run() {
    if (!options_.only_plans() && status_of([&] { return probe_device(); }) != 0) return kNoDevice;
    if (options_.timed) return compile_and_time();
    for (int job = 0; job < options_.jobs; ++job) spawn([&] { return supervise(job); });
    while (wait(nullptr) > 0) continue;
    return summarize();
  }

 private:
  int probe_device() const try {
    runtime::target_of(device_);
    return 0;
  } catch (const Error& error) {
    fmt::print("{}\n", error.what());
    return 1;
  }

  // The jobs only fill a disk cache. One process then has the device to itself.
  int compile_and_time() {
    const std::filesystem::path cache =
        std::filesystem::temp_directory_path() / fmt::format("fusewright_fuzz_{}", getpid());
    setenv("FUSEWRIGHT_CACHE_DIR", cache.c_str(), /*replace=*/1);
    auto compile_share = [&] {
      for (int64_t index; (index = tally_.started++) < options_.count;)
        compile_for_timing(prepare(options_.recipe_for(options_.seed + index)).trial, device_);
      return 0;
    };
    for (int job = 0; options_.jobs > 1 && job < options_.jobs; ++job) spawn(compile_share);
    while (wait(nullptr) > 0) continue;
    const int status = status_of([&] {
      Timings timings(device_, !options_.unchecked);
      for (int64_t index = 0; index < options_.count && elapsed() < options_.seconds; ++index) {
        alarm(kHangSeconds);
        timings.add(options_.seed + index, prepare(options_.recipe_for(options_.seed + index)));
      }
      return timings.summarize() ? 0 : 1;
    });
    std::filesystem::remove_all(cache);
    if (WIFSIGNALED(status)) fmt::print("The next graph ended the run: {}\n", strsignal(WTERMSIG(status)));
    return status != 0;
  }

  // This process never touches the device, so its children can.
  int supervise(int job) {
    while (int status = status_of([&] { return work(job); })) {
      auto dies = [&](const Recipe& recipe) {
        return status_of([&] { return examine(recipe, false), 0; }) != 0;
      };
      uint64_t seed = tally_.running[job];
      report(seed, shrink(options_.recipe_for(seed), dies, options_.shrink_seconds),
             WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "the process failed");
      ++tally_.finished;
    }
    return 0;
  }

  int work(int job) {
    for (int64_t index; elapsed() < options_.seconds && (index = tally_.started++) < options_.count;
         ++tally_.finished) {
      uint64_t seed = tally_.running[job] = options_.seed + index;
      Recipe recipe = options_.recipe_for(seed);
      std::optional<std::string> fault = examine(recipe, true);
      while (!fault && bulk_of(recipe.steps[0].input->shape) <= kMaxRerunElements &&
             ++recipe.values < options_.values)
        fault = examine(recipe, false);
      if (!fault) continue;
      auto fails = [&](const Recipe& candidate) {
        std::optional<std::string> found = examine(candidate, false);
        if (found) fault = found;
        return found.has_value();
      };
      recipe = shrink(recipe, fails, options_.shrink_seconds);
      report(seed, recipe, *fault);
    }
    // A failure at exit would be blamed on the last graph for ever.
    std::_Exit(0);
  }

  std::optional<std::string> examine(const Recipe& recipe, bool counts) {
    alarm(kHangSeconds);
    Trial trial = prepare(recipe).trial;
    if (!options_.only_plans()) {
      std::vector<reference::Coverage> coverage;
      if (std::optional<std::string> fault = find_fault(trial, device_, &coverage)) {
        if (device_.is_cuda())
          zeros({1}, f32, device_).to(cpu);  // After a fault in a kernel, this ends the process.
        return fault;
      }
      for (const reference::Coverage& output : coverage) {
        if (!counts || output.compared == 0) continue;
        ++tally_.outputs;
        tally_.unchecked_permille += 1000 * output.unchecked / output.compared;
      }
      if (!counts || !trial.outputs.empty())
        return std::nullopt;  // `into` may have run other schedules than the plan's.
    }
    try {
      for (const Launch& launch : launches_of(trial, target())) {
        const std::string& schedule = launch.schedule;
        auto matches = [&](const ScheduleKind& kind) { return kind.matches(schedule); };
        if (std::ranges::none_of(kinds_, matches)) return "the fuzzer does not list the schedule " + schedule;
        for (size_t i = 0; counts && i < kinds_.size(); ++i) tally_.reached[i] += matches(kinds_[i]);
      }
    } catch (const Error& error) {
      return error.what();
    }
    return std::nullopt;
  }

  Target target() const {
    return options_.only_plans() ? runtime::parse_target(options_.device) : runtime::target_of(device_);
  }

  void report(uint64_t seed, const Recipe& recipe, std::string_view fault) {
    ++tally_.mismatches;
    fmt::print("/* Seed {} on {}: {} */\n{}\n", seed, options_.device, fault,
               to_cpp(prepare(recipe), fmt::format("graph_{}", seed)));
    std::fflush(stdout);
  }

  int summarize() const {
    size_t reached = 0;
    for (size_t i = 0; i < kinds_.size(); ++i) {
      fmt::print("{:>8}  {}\n", tally_.reached[i].load(), fmt::join(kinds_[i].phrases, " ... "));
      reached += tally_.reached[i] > 0;
    }
    fmt::print("{} of {} schedules reached\n", reached, kinds_.size());
    fmt::print("{} graphs {} {} from seed {} in {:.1f} s, {} mismatches\n", tally_.finished.load(),
               options_.only_plans() ? "planned for" : "run on", options_.device, options_.seed, elapsed(),
               tally_.mismatches.load());
    const double unchecked =
        static_cast<double>(tally_.unchecked_permille) / 1000 / static_cast<double>(tally_.outputs);
    if (tally_.outputs > 0)
      fmt::print("The reference left {:.1f}% of the average output unchecked\n", 100 * unchecked);
    if (tally_.outputs >= 100 && unchecked > kMaxUncheckedShare) return 1;
    bool is_complete = tally_.finished == std::min(tally_.started.load(), options_.count);
    return !is_complete || tally_.mismatches > 0 || (options_.all_schedules && reached < kinds_.size());
  }

  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  const Options& options_;
  Device device_;
  std::span<const ScheduleKind> kinds_;
  Tally& tally_;
  Clock::time_point start_ = Clock::now();
};

void print_graphs(const Options& options) {
  fmt::print("{}", kPreamble);
  for (uint64_t seed = options.seed; seed < options.seed + options.count; ++seed)
    fmt::print("\n{}", to_cpp(prepare(options.recipe_for(seed)), fmt::format("graph_{}", seed)));
}

}  // namespace
}  // namespace fusewright::fuzz

int main(int argc, char** argv) {
  using namespace fusewright::fuzz;
  Options options;
  CLI::App app("Checks random graphs against the reference interpreter.");
  app.option_defaults()->always_capture_default();
  app.add_option("--seed", options.seed, "The first graph's; each later graph takes the next");
  app.add_option("--count", options.count, "How many graphs")->check(CLI::NonNegativeNumber);
  app.add_option("--device", options.device, "Run them on cpu or cuda, or only plan them for a target")
      ->check(CLI::IsMember({"cpu", "cuda", "avx2", "avx512", "sm_75", "sm_90"}));
  app.add_option("--focus", options.focus,
                 "Give each graph an operation whose line in the table holds this text")
      ->check([](const std::string& text) {
        auto holds_it = [&](const Operation& o) { return o.text.find(text) != std::string_view::npos; };
        return std::ranges::any_of(operations(), holds_it) ? "" : "no operation holds it";
      });
  app.add_option("--seconds", options.seconds, "Start no graph after this long");
  app.add_option("--shrink-seconds", options.shrink_seconds, "The longest to spend on shrinking a failure");
  app.add_option("--values", options.values, "How many sets of values each small graph is run on");
  app.add_option("--jobs", options.jobs, "How many processes share the graphs")
      ->check(CLI::Range(1, kMaxJobs));
  app.add_flag("--all-schedules", options.all_schedules, "Fail unless every schedule is reached");
  app.add_flag("--print", options.print, "Print the graphs as C++, and run nothing");
  CLI::Option* timed = app.add_flag("--timed", options.timed,
                                    "Time large graphs beside eager and the floor, and report the cliffs");
  app.add_flag("--unchecked", options.unchecked, "Time the graphs without checking their results")
      ->needs(timed);
  app.add_option("--elements", options.elements, "About how large a timed graph's first input is")
      ->check(CLI::Range(1000, 1 << 28))
      ->needs(timed);
  CLI11_PARSE(app, argc, argv);
  if (options.timed && options.only_plans() && !options.print)
    return app.exit(CLI::ValidationError("--timed", "needs --device cpu or cuda"));

  setenv("FUSEWRIGHT_CACHE_DIR", "off", /*replace=*/1);  // Kernels that run once would only flush the user's.
  // No other graph is large enough for the defaults.
  for (const char* size : {"FUSEWRIGHT_UNCACHED_BYTES", "FUSEWRIGHT_TAILORED_BYTES"})
    if (!options.timed) setenv(size, "1024", /*replace=*/0);
  if (!options.print) return Campaign(options).run();
  print_graphs(options);
}
