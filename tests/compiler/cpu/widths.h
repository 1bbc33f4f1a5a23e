#pragma once

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <functional>

#include "support/process.h"

namespace fusewright::test {

/// Runs `body` with the CPU's vectors set to each of their widths in turn.
inline void at_each_width(const std::function<void()>& body) {
  for (const char* width : {"16", "32", "64"}) {
    SCOPED_TRACE(fmt::format("{}-byte vectors", width));
    const ScopedVariable setting("FUSEWRIGHT_VECTOR_BYTES", width);
    body();
  }
}

}  // namespace fusewright::test
