#pragma once

#include <fusewright/print.h>

#include <stdexcept>
#include <utility>

namespace fusewright {

/// Everything the library refuses or fails to do. The library stays usable afterwards.
class Error : public std::runtime_error {
 public:
#ifdef __CUDACC__  // See print.h. This also serves a program that has included fmt before it.
  template <class... Args>
  explicit Error(fmt::string_view message, const Args&... args)
      : std::runtime_error(fmt::vformat(message, fmt::make_format_args(args...))) {}
#else
  template <class... Args>
  explicit Error(fmt::format_string<Args...> message, Args&&... args)
      : std::runtime_error(fmt::format(message, std::forward<Args>(args)...)) {}
#endif
};

}  // namespace fusewright
