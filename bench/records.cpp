#include "bench/records.h"

#include "compiler/ir/graph.h"

namespace fusewright::bench {
namespace {

/// Figures are already text, and empty if absent.
struct Record {
  std::string fuser;
  std::string time = {}, p20 = {}, p80 = {}, gb_per_s = {}, kernels = {}, compile_ms = {};
  std::string host_time = {}, compilations = {}, bytes = {}, arithmetic_time = {};
  std::string error = {};
};

std::string figure(double value) { return fmt::format("{:.6g}", value); }

std::vector<Record> records_of(const Comparison& comparison) {
  std::vector<Record> records;
  for (const auto& [name, result] : contestants(comparison)) {
    Record& record = records.emplace_back(Record{name});
    record.kernels = fmt::to_string(result.kernels);
    record.bytes = fmt::to_string(comparison.bytes);
    if (!comparison.timed) {
      record.error = kNotTimed;
      continue;
    }
    record.time = figure(result.time);
    record.p20 = figure(result.p20);
    record.p80 = figure(result.p80);
    record.host_time = figure(result.host_time);
    if (comparison.floor) record.gb_per_s = figure(gb_per_s(comparison, result.time));
    if (comparison.arithmetic_time > 0) record.arithmetic_time = figure(comparison.arithmetic_time);
    if (name == "floor") continue;
    record.compile_ms = figure(result.compile_ms);
    record.compilations = fmt::to_string(result.compilations);
  }
  return records;
}

std::vector<Record> records_of(const Row& row) {
  const auto without_figures = [](const std::string& error) {
    return std::vector<Record>{{.fuser = "eager", .error = error}, {.fuser = "fused", .error = error}};
  };
  return std::visit(
      ir::Match{[](const Comparison& comparison) { return records_of(comparison); },
                [&](const Skipped& skipped) { return without_figures("skipped: " + skipped.reason); },
                [&](const Failed& failed) { return without_figures("failed: " + failed.reason); }},
      row.outcome);
}

std::string csv_text(const std::string& text) {
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

std::string json_text(const std::string& text) {
  std::string quoted = "\"";
  for (unsigned char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c < ' ' ? fmt::format("\\u{:04x}", int{c}) : std::string(1, static_cast<char>(c));
  }
  return quoted + '"';
}

std::string or_null(const std::string& figure) { return figure.empty() ? "null" : figure; }

}  // namespace

std::vector<std::pair<std::string, Result>> contestants(const Comparison& comparison) {
  std::vector<std::pair<std::string, Result>> list{{"eager", comparison.eager}, {"fused", comparison.fused}};
  if (comparison.floor) list.emplace_back("floor", *comparison.floor);
  return list;
}

std::string csv_records(const Row& row) {
  std::string text;
  for (const Record& r : records_of(row)) {
    text += fmt::format("{},{},{},{},{},{},{},{},{},{},{},{}\n", r.fuser, device_name(row.device),
                        csv_text(row.op), csv_text(row.shape), r.time, r.p20, r.p80, r.gb_per_s, r.kernels,
                        r.compile_ms, csv_text(r.error), csv_text(row.suite));
  }
  return text;
}

std::string json_records(const Row& row) {
  std::string text;
  for (const Record& r : records_of(row)) {
    if (!text.empty()) text += ",\n";
    text += fmt::format(
        R"(  {{"fuser": "{}", "device": "{}", "suite": {}, "operator": {}, "shape": {}, "time": {}, )"
        R"("p20": {}, "p80": {}, "host_time": {}, "bytes": {}, "gb_per_s": {}, "kernels": {}, )"
        R"("compile_ms": {}, "compilations": {}, "arithmetic_time": {}, "error": {}}})",
        r.fuser, device_name(row.device), json_text(row.suite), json_text(row.op), json_text(row.shape),
        or_null(r.time), or_null(r.p20), or_null(r.p80), or_null(r.host_time), or_null(r.bytes),
        or_null(r.gb_per_s), or_null(r.kernels), or_null(r.compile_ms), or_null(r.compilations),
        or_null(r.arithmetic_time), r.error.empty() ? "null" : json_text(r.error));
  }
  return text;
}

}  // namespace fusewright::bench
