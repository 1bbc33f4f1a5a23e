#include "bench/report.h"

#include <algorithm>
#include <cmath>

#include "bench/records.h"
#include "bench/timing.h"
#include "compiler/ir/graph.h"

namespace fusewright::bench {
namespace {

/// Three significant digits or more, and never an exponent.
std::string rounded(double value) {
  return fmt::format("{:.{}f}", value, value >= 100 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : 3);
}

double speed_up(const Comparison& comparison) { return comparison.eager.time / comparison.fused.time; }
double over_floor(const Comparison& comparison) { return comparison.fused.time / comparison.floor->time; }

bool is_bound_by_arithmetic(const Comparison& comparison) {
  return comparison.floor && comparison.arithmetic_time > comparison.floor->time;
}
double over_limit(const Comparison& comparison) {
  return comparison.fused.time / std::max(comparison.floor->time, comparison.arithmetic_time);
}

std::string details(const Comparison& comparison, std::string_view indent) {
  std::string text;
  for (const auto& [name, result] : contestants(comparison)) {
    text += fmt::format("{}{} {:>8} µs ({} to {})", indent, name, rounded(result.time), rounded(result.p20),
                        rounded(result.p80));
    if (comparison.floor) text += fmt::format(", {} GB/s", rounded(gb_per_s(comparison, result.time)));
    if (comparison.device.is_cuda()) text += fmt::format(", host {} µs", rounded(result.host_time));
    if (name != "floor") {
      text += fmt::format(", {} kernel{}, first call {} ms with {} compiled", result.kernels,
                          result.kernels == 1 ? "" : "s", rounded(result.compile_ms), result.compilations);
    }
    text += '\n';
  }
  return text;
}

constexpr char kColumns[] = "{:>9} {:>9} {:>9} {:>9} {:>7} {:>7} {:>8}{}\n";

std::string table_cells(const Comparison& comparison, bool verbose) {
  const std::string kernels = fmt::format("{} → {}", comparison.eager.kernels, comparison.fused.kernels);
  if (!comparison.timed) return fmt::format("{}; kernels {}\n", kNotTimed, kernels);
  const auto& floor = comparison.floor;
  const std::string limit = is_bound_by_arithmetic(comparison)
                                ? fmt::format("  bound by arithmetic: {:.2f}× its {} µs",
                                              over_limit(comparison), rounded(comparison.arithmetic_time))
                                : "";
  return fmt::format(kColumns, rounded(comparison.eager.time), rounded(comparison.fused.time),
                     floor ? rounded(floor->time) : "-", fmt::format("{:.2f}×", speed_up(comparison)),
                     floor ? rounded(gb_per_s(comparison, comparison.fused.time)) : "-",
                     floor ? fmt::format("{:.2f}×", over_floor(comparison)) : "-", kernels, limit) +
         (verbose ? details(comparison, "    ") : "");
}

std::string table_row(const Row& row, const ReportOptions& options) {
  return fmt::format("{:<{}} {:<6} ", row.name(), options.name_width, device_name(row.device)) +
         std::visit(ir::Match{[&](const Comparison& result) { return table_cells(result, options.verbose); },
                              [](const Skipped& skipped) { return "skipped: " + skipped.reason + "\n"; },
                              [](const Failed& failed) { return "FAILED: " + failed.reason + "\n"; }},
                    row.outcome);
}

double geometric_mean(const std::vector<double>& values) {
  double logs = 0;
  for (double value : values) logs += std::log(value);
  return std::exp(logs / static_cast<double>(values.size()));
}

/// The cases of one suite on one device that have a floor.
struct Tally {
  std::string title;
  std::vector<const Row*> rows = {};
};

std::vector<Tally> tallies_of(const std::vector<Row>& rows) {
  std::vector<Tally> tallies;
  for (const Row& row : rows) {
    const auto* comparison = std::get_if<Comparison>(&row.outcome);
    if (!comparison || !comparison->timed || !comparison->floor) continue;
    const std::string title = fmt::format("{} on {}", row.suite, device_name(row.device));
    auto tally = std::ranges::find(tallies, title, &Tally::title);
    if (tally == tallies.end()) tally = tallies.insert(tally, {title});
    tally->rows.push_back(&row);
  }
  return tallies;
}

std::string means_of(const Tally& tally) {
  std::vector<double> speed_ups, ratios, to_limits;
  int bound = 0;
  for (const Row* row : tally.rows) {
    const auto& comparison = std::get<Comparison>(row->outcome);
    speed_ups.push_back(speed_up(comparison));
    ratios.push_back(over_floor(comparison));
    to_limits.push_back(over_limit(comparison));
    bound += is_bound_by_arithmetic(comparison);
  }
  const auto worst = std::ranges::max_element(ratios);
  const Row& row = *tally.rows[worst - ratios.begin()];
  return fmt::format(
      "  {:<18} {:.2f}× as fast as eager, {:.2f}× the floor (at worst {:.2f}×, {}/{}), median {:.2f}×{}\n",
      tally.title + ":", geometric_mean(speed_ups), geometric_mean(ratios), *worst, row.op, row.shape,
      quantile(ratios, 0.5),
      bound == 0 ? ""
                 : fmt::format("; {:.2f}× the greater limit, which is arithmetic in {} of {}",
                               geometric_mean(to_limits), bound, ratios.size()));
}

template <class Outcome>
int count(const std::vector<Row>& rows) {
  return std::ranges::count_if(rows,
                               [](const Row& row) { return std::holds_alternative<Outcome>(row.outcome); });
}

}  // namespace

std::string to_string(const Comparison& comparison) {
  if (!comparison.timed) return table_cells(comparison, false);
  std::string text = details(comparison, "");
  text += fmt::format("On {}, fused is {:.2f}× as fast as eager", comparison.device, speed_up(comparison));
  if (!comparison.floor) return text + "; it launches nothing, so these are the host's times.\n";
  text += fmt::format(", and takes {:.2f}× the time of the floor.\n", over_floor(comparison));
  if (!is_bound_by_arithmetic(comparison)) return text;
  return text + fmt::format("It is bound by arithmetic, and takes {:.2f}× the {} µs that this needs.\n",
                            over_limit(comparison), rounded(comparison.arithmetic_time));
}

std::string Report::begin() const {
  if (options_.format == Format::csv) return kCsvHeader;
  if (options_.format == Format::json) return "[\n";
  return fmt::format("{:<{}} {:<6} ", "case", options_.name_width, "device") +
         fmt::format(kColumns, "eager µs", "fused µs", "floor µs", "speed-up", "GB/s", "÷floor", "kernels",
                     "");
}

std::string Report::add(const Row& row) {
  rows_.push_back(row);
  if (options_.format == Format::csv) return csv_records(row);
  if (options_.format == Format::json) return (rows_.size() > 1 ? ",\n" : "") + json_records(row);
  return table_row(row, options_);
}

std::string Report::end() const {
  if (options_.format == Format::csv) return "";
  if (options_.format == Format::json) return "\n]\n";
  return "\n" + summary();
}

std::string Report::summary() const {
  const std::vector<Tally> tallies = tallies_of(rows_);
  std::string text = tallies.empty() ? "" : "Geometric means:\n";
  for (const Tally& tally : tallies) text += means_of(tally);
  return text + fmt::format("{} checked, {} skipped, {} failed\n", count<Comparison>(rows_),
                            count<Skipped>(rows_), failures());
}

int Report::failures() const { return count<Failed>(rows_); }

}  // namespace fusewright::bench
