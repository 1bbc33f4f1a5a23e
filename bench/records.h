#pragma once

// A row for programs to read: one record for each contestant. What was not measured is left empty.

#include "bench/report.h"

namespace fusewright::bench {

inline constexpr char kCsvHeader[] =
    "fuser,device,operator,shape,time,p20,p80,gb_per_s,kernels,compile_ms,error,suite\n";

/// Lines of CSV.
std::string csv_records(const Row& row);
/// JSON objects, one a line, with commas between them. They also hold the host time and the bytes.
std::string json_records(const Row& row);

/// The contestants that a comparison has, by name.
std::vector<std::pair<std::string, Result>> contestants(const Comparison& comparison);

/// The floor's bytes over a time in microseconds.
inline double gb_per_s(const Comparison& comparison, double time) { return comparison.bytes / time / 1e3; }

/// "cpu" or "cuda", as the command line names them.
inline const char* device_name(Device device) { return device.is_cuda() ? "cuda" : "cpu"; }

inline constexpr char kNotTimed[] = "checked on the emulator, not timed";

}  // namespace fusewright::bench
