#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace fusewright {

/// Everything the library refuses or fails to do. The library stays usable afterwards.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> message, Args&&... args)
      : std::runtime_error(fmt::format(message, std::forward<Args>(args)...)) {}
};

}  // namespace fusewright
