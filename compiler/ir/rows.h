#pragma once

// What passes and fusion need to know of reductions: which elements they merge, and how.

#include <optional>
#include "compiler/ir/graph.h"
#include "compiler/ir/shape.h"

namespace fusewright::ir {

/// An axis up to this long may be unrolled, so that one thread has all of it.
inline constexpr int64_t kMaxShortAxis = 32;
/// Below this many elements only the launch counts, and a kernel that is not unrolled serves every length.
inline constexpr int64_t kMinUnrolledElements = 4096;

/// On a GPU, a longer row may need the one-pass form of a statistic, which terms merged beforehand lack.
inline constexpr int64_t kMaxRowOfMergedTerms = 8192;
/// A warp can merge this many neighbours within a longer row. A group's length divides it.
inline constexpr int64_t kMaxGroup = 256;

/// The way in which a reduction divides its operand into rows.
struct Rows {
  Shape shape;
  std::vector<int> axes;

  int64_t length() const { return count_over(shape, axes); }
  /// How many of a row's elements follow each other in row-major order.
  int64_t last_run() const {
    int64_t run = 1;
    for (auto axis = static_cast<int>(shape.size()); axis-- > 0; run *= shape[axis])
      if (shape[axis] > 1 && std::ranges::count(axes, axis) == 0) break;
    return run;
  }

  /// Whether each row is made of whole rows of `other`, if the two shapes are reshapes of each other.
  bool contains(const Rows& other) const {
    if (numel(shape) != numel(other.shape) || numel(shape) == 0) return false;
    const Strides strides = row_major(shape), other_strides = row_major(other.shape);
    return std::ranges::all_of(other.axes, [&](int inner) {
      // Neighbouring axes form a run of row-major strides, from `low` up to `high`.
      for (auto axis = axes.begin(); axis != axes.end();) {
        int64_t high = strides[*axis] * shape[*axis], low = high;
        for (; axis != axes.end() && strides[*axis] * shape[*axis] == low; ++axis) low = strides[*axis];
        if (other_strides[inner] % low == 0 && high % (other_strides[inner] * other.shape[inner]) == 0)
          return true;
      }
      return other.shape[inner] == 1;
    });
  }
  /// The same rows, as axes of a reshape, if it has such axes.
  std::optional<Rows> in_shape(const Shape& other) const {
    Rows same{other, {}};
    for (int axis = 0; axis < std::ssize(other); ++axis)
      if (other[axis] > 1 && contains({other, {axis}})) same.axes.push_back(axis);
    return same.length() == length() ? std::optional(same) : std::nullopt;
  }

  auto operator<=>(const Rows&) const = default;
};

/// Of a reduction or a scan.
inline Rows rows_of(const Graph& graph, const Node& node) {
  return {graph[node.operands[0]].shape,
          node.is<Scan>() ? std::vector{node.as<Scan>()->axis} : node.as<Reduce>()->axes};
}

/// What merges two elements, for a combiner that yields no position.
constexpr Fn merging_fn(Combiner combiner) {
  using enum Combiner;
  return combiner == sum ? Fn::add : combiner == prod ? Fn::mul : combiner == max ? Fn::maximum : Fn::minimum;
}

/// Merges neighbours, and then their results, which keeps both the rounding error and the latency small.
template <class T, class Merge>
T merge_pairwise(std::vector<T> terms, Merge merge) {
  for (size_t gap = 1; gap < terms.size(); gap *= 2) {
    for (size_t i = 0; i + gap < terms.size(); i += 2 * gap) terms[i] = merge(terms[i], terms[i + gap]);
  }
  return terms[0];
}

}  // namespace fusewright::ir
