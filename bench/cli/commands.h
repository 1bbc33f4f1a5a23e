#pragma once

// The program's commands. Only results go to standard output. Bad input throws.

#include <optional>

#include "bench/cli/reshape.h"
#include "bench/report.h"

namespace fusewright::cli {

/// The command line itself is at fault, which the program's status tells from a failure of the work.
class BadUsage : public Error {
 public:
  using Error::Error;
};

struct BenchOptions {
  std::vector<std::string> filters, excludes;
  std::vector<std::string> devices;  ///< Every usable one if left empty.
  Variants variants;
  Reshaping reshaping;
  std::optional<int> repeat, threads;
  bool quick = false;
  bool full_check = false;
  bool list = false;
  bench::ReportOptions report;
};

inline constexpr int kQuickRepeat = 5;

/// Returns whether every case that ran was right.
bool run_bench(const BenchOptions& options);

struct DumpOptions {
  std::string name;
  std::string target;     ///< The default device if left empty.
  std::string directory;  ///< Standard output if left empty.
  Reshaping reshaping;
  bool eager = false;
};

void run_dump(const DumpOptions& options);
void run_export(const DumpOptions& options);
void run_info(std::string_view version);

}  // namespace fusewright::cli
