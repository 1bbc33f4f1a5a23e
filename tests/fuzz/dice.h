#pragma once

#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <utility>
#include <vector>

namespace fusewright::fuzz {

/// Gives the same draws with every standard library, so that a seed names one graph.
class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(seed) {}

  uint64_t bits() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }
  int below(int64_t limit) { return static_cast<int>(bits() % limit); }
  bool one_in(int count) { return below(count) == 0; }
  /// In [0, 1).
  double fraction() { return static_cast<double>(bits() >> 11) * 0x1p-53; }

  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(static_cast<int64_t>(choices.size()))];
  }

  std::vector<int> order(size_t rank) {
    std::vector<int> axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    for (size_t i = rank; i > 1; --i) std::swap(axes[i - 1], axes[below(static_cast<int64_t>(i))]);
    return axes;
  }

 private:
  uint64_t state_;
};

}  // namespace fusewright::fuzz
