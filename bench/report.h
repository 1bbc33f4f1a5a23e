#pragma once

// Results as a table, CSV or JSON, written piece by piece so that each row can be shown when it is ready.

#include <fusewright/bench.h>

#include <string>
#include <variant>
#include <vector>

namespace fusewright::bench {

struct Skipped {
  std::string reason;
};
struct Failed {
  std::string reason;
};

/// What became of one case on one device.
struct Row {
  std::string suite, op, shape;
  Device device;
  std::variant<Comparison, Skipped, Failed> outcome;

  std::string name() const { return suite + "/" + op + "/" + shape; }
};

enum class Format { table, csv, json };

struct ReportOptions {
  Format format = Format::table;
  bool verbose = false;  ///< Adds each contestant's quantiles, host time and compile time to the table.
  size_t name_width = 0;
};

/// The whole report is `begin()`, then `add(row)` for each row, then `end()`.
class Report {
 public:
  explicit Report(ReportOptions options) : options_(options) {}

  std::string begin() const;
  std::string add(const Row& row);
  std::string end() const;

  /// The counts of cases, and the geometric means for each device and suite.
  std::string summary() const;
  int failures() const;

 private:
  ReportOptions options_;
  std::vector<Row> rows_;
};

}  // namespace fusewright::bench
