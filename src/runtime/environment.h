#pragma once

#include <cstdlib>
#include <string>

namespace fusewright::runtime {

/// An environment variable, or "" if it is unset. A privileged program sees none, since they name code to run
/// and places to write.
inline std::string setting_of(const char* variable) {
  const char* value = secure_getenv(variable);
  return value ? value : "";
}

}  // namespace fusewright::runtime
