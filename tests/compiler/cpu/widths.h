#pragma once

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <string>

namespace fusewright::test {

/// Runs `body` with the CPU's vectors set to each of their widths in turn.
inline void at_each_width(const std::function<void()>& body) {
  constexpr const char* kWidth = "FUSEWRIGHT_VECTOR_BYTES";
  const char* setting = std::getenv(kWidth);
  std::string original = setting ? setting : "";
  for (const char* width : {"16", "32", "64"}) {
    SCOPED_TRACE(fmt::format("{}-byte vectors", width));
    setenv(kWidth, width, 1);
    body();
  }
  setenv(kWidth, original.c_str(), 1);
}

}  // namespace fusewright::test
