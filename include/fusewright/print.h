#pragma once

// Under nvcc, fmt before version 11 leaves out `constexpr` where C++20 needs it, and cannot check format
// strings at compile time.
#if defined(__CUDACC__) && !defined(FMT_VERSION) && !__has_include(<fmt/base.h>)
#define FMT_USE_CONSTEXPR 1
#define FMT_CONSTEVAL
#endif
#include <fmt/format.h>

#include <iosfwd>
#include <string>

namespace fusewright {

/// Opts a type in to printing with `<<` and fmt, through its `to_string`.
template <class T>
inline constexpr bool kPrintable = false;

template <class Traits, class T>
  requires kPrintable<T>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const T& value) {
  return stream << to_string(value);
}

}  // namespace fusewright

template <class T>
  requires fusewright::kPrintable<T>
struct fmt::formatter<T> : fmt::formatter<fmt::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(to_string(value), context);
  }
};
