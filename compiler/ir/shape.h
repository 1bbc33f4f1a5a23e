#pragma once

// Arithmetic on shapes and strides, shared by traced views and by tensors.
// Each `op` is the name that errors start with.

#include <fusewright/spec.h>

#include <algorithm>
#include <bit>
#include <optional>
#include <string_view>

namespace fusewright::ir {

inline constexpr int kMaxRank = 16;
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }
/// The powers of two around n, once that is brought between 1 and `most`.
constexpr int floor_pow2(int64_t n, int most) {
  return static_cast<int>(std::bit_floor(uint64_t(std::clamp<int64_t>(n, 1, most))));
}
constexpr int ceil_pow2(int64_t n, int most) {
  return static_cast<int>(std::bit_ceil(uint64_t(std::clamp<int64_t>(n, 1, most))));
}

int64_t numel(const Shape& shape);
/// The product of the extents along `axes`.
int64_t count_over(const Shape& shape, const std::vector<int>& axes);
/// The numbers from `first` up to `end`.
std::vector<int> sequence(int first, size_t end);
/// Refuses negative extents, and ranks or sizes past the limits.
void check_shape(std::string_view op, const Shape& shape);
/// "f32[4,3]".
std::string describe(DType dtype, const Shape& shape);

Shape with_extent(Shape shape, int axis, int64_t extent);

/// Whether `from` can be repeated up to `to`.
bool broadcasts(const Shape& from, const Shape& to);

/// Resolves an axis that may count from the end.
int resolve_axis(std::string_view op, int axis, DType dtype, const Shape& shape);
/// Resolves each, keeping their order, and refuses one that is named twice.
std::vector<int> resolve_axes(std::string_view op, const std::vector<int>& axes, DType dtype,
                              const Shape& shape);
/// The order of the axes in which two of them change places.
std::vector<int> resolve_transpose(std::string_view op, int first, int second, DType dtype,
                                   const Shape& shape);

struct Range {
  int64_t start;
  int64_t count;
};
/// Clips as Python's slices do. The step must be positive.
Range resolve_slice(std::string_view op, int64_t extent, int64_t start, int64_t stop, int64_t step);
/// The shape that `reshape` yields; one -1 is inferred.
Shape resolve_reshape(std::string_view op, DType dtype, const Shape& from, const Shape& to);
/// The shape that `expand` yields; -1 keeps an extent.
Shape resolve_expand(std::string_view op, DType dtype, const Shape& from, const Shape& to);

/// Element i of the result is `values[order[i]]`.
std::vector<int64_t> permuted(const std::vector<int64_t>& values, const std::vector<int>& order);

Strides row_major(const Shape& shape);
bool is_row_major(const Shape& shape, const Strides& strides);
/// Strides without gaps, with the axes in the order that PyTorch gives a pointwise result of operands
/// that have these strides. Earlier operands decide first.
Strides dense_like(const Shape& shape, const std::vector<const Strides*>& operands);
/// The strides under which the same memory has shape `to`, if there are any.
std::optional<Strides> reshaped_strides(const Shape& from, const Strides& strides, const Shape& to);

struct Span {
  int64_t low = 0;
  int64_t high = 0;
};
/// The least and the greatest offset that a non-empty view reaches.
Span span_of(const Shape& shape, const Strides& strides);

}  // namespace fusewright::ir
