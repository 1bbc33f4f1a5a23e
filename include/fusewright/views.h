#pragma once

// Views rearrange elements at no cost: they become index arithmetic in the kernels that read them.
// Negative axes and positions count from the end.

#include <fusewright/axes.h>
#include <fusewright/value.h>

#include <algorithm>
#include <array>
#include <vector>

namespace fusewright {

/// An extent as a number that is passed to the kernel, so that other shapes compile nothing new.
Value size(Value x, int axis);

/// Repeats axes of extent 1, and adds leading ones. -1 keeps an extent.
Value expand(Value x, const Shape& shape);
Value permute(Value x, const std::vector<int>& order);
Value transpose(Value x, int first, int second);
/// One extent may be -1, and is then inferred.
Value reshape(Value x, const Shape& shape);
/// Drops those of `axes` whose extent is 1.
Value squeeze(Value x, const Axes& axes = {});
Value unsqueeze(Value x, int axis);
/// Python's `start:stop:step` along one axis. The step must be positive.
Value slice(Value x, int axis, int64_t start, int64_t stop, int64_t step = 1);
Value flip(Value x, const Axes& axes);

/// One position along an axis, without that axis.
Value select(Value x, int axis, int64_t index);

namespace detail {
template <size_t N>
std::array<Value, N> exactly(const char* operation, const std::vector<Value>& pieces, int axis) {
  if (pieces.size() != N)
    throw Error("{}: axis {} yields {} pieces, not {}", operation, axis, pieces.size(), N);
  std::array<Value, N> result;
  std::copy(pieces.begin(), pieces.end(), result.begin());
  return result;
}
}  // namespace detail

/// Pieces of ceil(extent / chunks) each, the last perhaps shorter; so there may be fewer than `chunks`.
std::vector<Value> chunk(Value x, int64_t chunks, int axis = 0);
/// Exactly N pieces, for `auto [a, b] = chunk<2>(x, -1)`.
template <size_t N>
std::array<Value, N> chunk(Value x, int axis = 0) {
  return detail::exactly<N>("chunk", chunk(x, N, axis), axis);
}

/// Pieces of one length, the last perhaps shorter.
std::vector<Value> split(Value x, int64_t length, int axis = 0);
/// Pieces of these lengths, which add up to the extent.
std::vector<Value> split(Value x, const std::vector<int64_t>& lengths, int axis = 0);
/// Exactly N pieces, for `auto [q, k, v] = split<3>(x, {64, 16, 16}, -1)`.
template <size_t N>
std::array<Value, N> split(Value x, const std::vector<int64_t>& lengths, int axis = 0) {
  return detail::exactly<N>("split", split(x, lengths, axis), axis);
}

enum class PadMode : uint8_t {
  constant,
  reflect,    ///< Mirrors about the edge element.
  replicate,  ///< Repeats the edge element.
  circular,   ///< Continues from the other end.
};

struct PadOptions {
  Value value = 0;
  PadMode mode = PadMode::constant;
};
/// `widths` holds a (before, after) pair for the last axis, then one for the axis before it, and so on.
/// A negative width crops.
Value pad(Value x, const std::vector<int64_t>& widths, const PadOptions& options = {});
Value cat(const std::vector<Value>& pieces, int axis = 0);
/// Joins pieces of one shape along a new axis.
Value stack(const std::vector<Value>& pieces, int axis = 0);
/// The same elements; returned from the function, they are laid out row-major.
Value contiguous(Value x);
/// x, stored once in its own type, so that its users read it and do not compute it again.
Value materialize(Value x);

}  // namespace fusewright
