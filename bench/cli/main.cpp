#include <CLI/CLI.hpp>

#include "bench/cli/cases.h"
#include "bench/cli/commands.h"

namespace fusewright::cli {
namespace {

constexpr int kMaxRepeat = 100'000;
constexpr int kMaxThreads = 1024;
constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

void add_reshaping(CLI::App& command, Reshaping& reshaping) {
  command.add_option("--shape", reshaping.shape, "The first input's extents, which the other inputs follow")
      ->type_name("8x1000x768");
  std::vector<std::string> types;
  for (const detail::TypeInfo& type : detail::kTypes) types.emplace_back(type.name);
  const auto set_type = [&reshaping, types](const std::string& name) {
    reshaping.dtype = static_cast<DType>(std::ranges::find(types, name) - types.begin());
  };
  command
      .add_option_function<std::string>("--dtype", set_type,
                                        "The type of the first input, and of those that share its type")
      ->check(CLI::IsMember(types));
  command
      .add_option("--layout", reshaping.layout,
                  "The layout of the first input, and of those that share its shape")
      ->check(CLI::IsMember(kLayouts));
}

CLI::App* add_bench(CLI::App& app, BenchOptions& options) {
  CLI::App* command =
      app.add_subcommand("bench", "Check, then time, eager and fused against the memory floor");
  command->add_option("-k,--filter", options.filters, "Run the cases whose suite/operator/shape this matches")
      ->type_name("REGEX");
  command->add_option("-x,--exclude", options.excludes, "Leave out the cases that this matches")
      ->type_name("REGEX");
  command->add_option("-d,--devices", options.devices, "By default, every usable device")
      ->delimiter(',')
      ->check(CLI::IsMember({"cpu", "cuda"}));
  command->add_option("-s,--size", options.variants.sizes, "The side of the micro suite's matrices")
      ->delimiter(',')
      ->check(CLI::Range(int64_t{1}, kMaxSize));
  add_reshaping(*command, options.reshaping);
  const std::string repeat_help = fmt::format("Timings of each contestant: {}, or {} with --quick",
                                              bench::Options{}.repeat, kQuickRepeat);
  command->add_option("-n,--repeat", options.repeat, repeat_help)->check(CLI::Range(1, kMaxRepeat));
  command->add_option("-t,--threads", options.threads, "CPU threads: one for the pointwise suite, else all")
      ->check(CLI::Range(1, kMaxThreads));
  command->add_flag("--transpose", options.variants.transpose, "Transpose the micro suite's last input");
  command->add_flag("--broadcast", options.variants.broadcast, "Make the micro suite's last input 1 x n");
  command->add_flag("--quick", options.quick, "Fewer timings, and without -k a few cases from each suite");
  command->add_flag("--full-check", options.full_check,
                    "Check sums over whole tensors against the reference too, which is slow");
  command->add_flag("--list", options.list, "Print the cases' names, and run nothing");
  static const std::map<std::string, bench::Format> formats{
      {"table", bench::Format::table}, {"csv", bench::Format::csv}, {"json", bench::Format::json}};
  const auto set_format = [&](const std::string& name) { options.report.format = formats.at(name); };
  command->add_option_function<std::string>("--format", set_format, "By default, a table")
      ->check(CLI::IsMember({"table", "csv", "json"}));
  command->add_flag("-v,--verbose", options.report.verbose, "Add quantiles, host times and compile times");
  return command;
}

CLI::App* add_case_command(CLI::App& app, const char* name, const char* description, DumpOptions& options) {
  CLI::App* command = app.add_subcommand(name, description);
  command->add_option("CASE", options.name, "A name from `bench --list`, or only its suite/operator")
      ->required();
  command->add_option("--target", options.target,
                      "cpu, avx2, avx512, or a GPU such as sm_90, present or not; by default this machine's");
  add_reshaping(*command, options.reshaping);
  return command;
}

int run(int argc, char** argv) {
  CLI::App app("Fusewright, a JIT fusion compiler for NVIDIA GPUs and CPUs", "fusewright");
  app.set_version_flag("--version", FUSEWRIGHT_VERSION);
  app.require_subcommand(0, 1);
  BenchOptions bench_options;
  DumpOptions dump_options;
  const CLI::App* bench = add_bench(app, bench_options);
  CLI::App* dump =
      add_case_command(app, "dump", "Print a case's plan and the source of its kernels", dump_options);
  dump->add_option("-o,--output", dump_options.directory, "Write files there instead")->type_name("DIR");
  dump->add_flag("--eager", dump_options.eager, "Show the plan with a kernel for each operation");
  CLI::App* exporting = add_case_command(
      app, "export", "Write a case as a C function that needs nothing of ours", dump_options);
  exporting->add_option("-o,--output", dump_options.directory, "Where its files go")
      ->type_name("DIR")
      ->required();
  const CLI::App* info = app.add_subcommand("info", "Show the devices and compilers, and what is missing");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }

  if (bench->parsed()) return run_bench(bench_options) ? 0 : kFailure;
  if (dump->parsed()) {
    run_dump(dump_options);
  } else if (exporting->parsed()) {
    run_export(dump_options);
  } else if (info->parsed()) {
    run_info(FUSEWRIGHT_VERSION);
  } else {
    fmt::print(stderr, "{}", app.help());
    return kBadUsage;
  }
  return 0;
}

}  // namespace
}  // namespace fusewright::cli

int main(int argc, char** argv) {
  try {
    const int status = fusewright::cli::run(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout))
      throw fusewright::Error("cannot write to standard output");
    return status;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fusewright: %s\n", error.what());
    const bool is_bad_usage = dynamic_cast<const fusewright::cli::BadUsage*>(&error) != nullptr;
    return is_bad_usage ? fusewright::cli::kBadUsage : fusewright::cli::kFailure;
  }
}
