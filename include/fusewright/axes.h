#pragma once

#include <initializer_list>
#include <utility>
#include <vector>

namespace fusewright {

/// One axis or several: `-1`, `{0, 2}`. Negative ones count from the end, and `{}` stands for all.
class Axes {
 public:
  Axes() = default;
  Axes(int axis) : list_{axis} {}
  Axes(std::initializer_list<int> axes) : list_(axes) {}
  Axes(std::vector<int> axes) : list_(std::move(axes)) {}

  const std::vector<int>& list() const { return list_; }

 private:
  std::vector<int> list_;
};

}  // namespace fusewright
