#pragma once

// Finding cases by name, and giving them arguments.

#include "bench/suites/case.h"

namespace fusewright::cli {

/// The largest `micro` matrix has as many elements as a tensor can.
inline constexpr int64_t kMaxSize = int64_t{1} << 24;

std::vector<Case> all_cases(const Variants& variants);

/// The case of this name, or every case of a `suite/operator`. Any size and variant of a `micro` case is
/// found from its name. Throws if there is none.
std::vector<Case> cases_named(const std::string& name);

/// The inputs as specs and numbers, for planning.
std::vector<Argument> specs_of(const Case& chosen, Device device);
/// The inputs as tensors and numbers. The values are the same on every run and every device.
std::vector<Argument> arguments_of(const Case& chosen, Device device);

}  // namespace fusewright::cli
