#pragma once

// The suites' operators on shapes, types and layouts of the user's own.

#include <optional>

#include "bench/suites/case.h"

namespace fusewright::cli {

/// What the command line asks of a case's first input. The other inputs follow it.
struct Reshaping {
  std::optional<std::string> shape;  ///< Such as "8x1000x768".
  std::optional<DType> dtype;
  std::optional<std::string> layout;  ///< One of `kLayouts`.
};

inline const std::vector<std::string> kLayouts = {"contiguous", "transposed", "channels-last"};

/// The cases as they are, if nothing is asked. On one shape an operator's cases would all be alike, so a
/// shape leaves one of each. Throws `BadUsage` if an operator cannot take what is asked.
std::vector<Case> reshaped(std::vector<Case> cases, const Reshaping& wanted);

}  // namespace fusewright::cli
