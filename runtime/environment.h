#pragma once

#include <fusewright/error.h>

#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

namespace fusewright::runtime {

/// An environment variable, or "" if it is unset. A privileged program sees none, since they name code to run
/// and places to write.
inline std::string setting_of(const char* variable) {
  const char* value = secure_getenv(variable);
  return value ? value : "";
}

/// The count that `variable` is set to, as `text`.
inline int64_t parse_count(std::string_view variable, std::string_view text, int64_t least, int64_t most) {
  int64_t count = 0;
  auto [stop, error] = std::from_chars(text.begin(), text.end(), count);
  if (stop != text.end() || error != std::errc() || count < least || count > most)
    throw Error("{}: needs a count from {} to {}, not '{}'", variable, least, most, text);
  return count;
}

}  // namespace fusewright::runtime
