#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace fusewright::fuzz {

/// A schedule that the fuzzer should reach: how its line in a plan starts, and other phrases that it holds.
struct ScheduleKind {
  std::vector<std::string_view> phrases;

  bool matches(std::string_view schedule) const;
};

std::span<const ScheduleKind> schedule_kinds(bool is_cuda);

}  // namespace fusewright::fuzz
