#pragma once

// Reads and writes at positions that a tensor of i32 or i64 gives. An index that is out of range never
// touches memory: it reads 0, or writes nothing, and is an error.

#include <fusewright/value.h>

#include <cstdint>
#include <limits>
#include <optional>

namespace fusewright {

struct IndexOptions {
  bool skip_invalid = false;  ///< An index that is out of range, such as padding with -1, is no error.
  bool wrap = false;          ///< A negative index counts from the end, as in Python's `x[indices]`.
};

/// The slices of x along `axis` that `indices` names. Their axes take the place of that one.
Value index_select(Value x, int axis, Value indices, const IndexOptions& options = {});
/// For axis 1, y[i][j][k] = x[i][indices[i][j][k]][k].
Value gather(Value x, int axis, Value indices, const IndexOptions& options = {});

struct EmbeddingOptions {
  std::optional<int64_t> padding_idx = {};  ///< A row that gets no gradient.
  bool skip_invalid = false;
};
/// A row of `weight` for each index.
Value embedding(Value indices, Value weight, const EmbeddingOptions& options = {});

// The writes return the updated tensor, in x's type. Through `into`, they update x in place.

/// x, with the slices along `axis` that `indices` names replaced by those of `source`.
Value index_copy(Value x, int axis, Value indices, Value source, const IndexOptions& options = {});
/// For axis 1, y[i][indices[i][j][k]][k] = source[i][j][k]. The source may be a single value.
Value scatter(Value x, int axis, Value indices, Value source, const IndexOptions& options = {});
/// The same two, but they add. Repeated indices add up in a fixed order, and in f32 for 16-bit floats.
Value index_add(Value x, int axis, Value indices, Value source, const IndexOptions& options = {});
Value scatter_add(Value x, int axis, Value indices, Value source, const IndexOptions& options = {});

/// x, with `slice(x, axis, start, stop, step)` replaced by `source`.
Value slice_scatter(Value x, Value source, int axis = 0, int64_t start = 0,
                    int64_t stop = std::numeric_limits<int64_t>::max(), int64_t step = 1);

}  // namespace fusewright
