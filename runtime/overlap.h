#pragma once

// Which tensors share memory, as `into` must know.

#include <algorithm>

#include "runtime/tensor_impl.h"

namespace fusewright::runtime {

/// The cheap test that rules out most pairs.
inline bool ranges_meet(const Tensor::Impl& a, const Tensor::Impl& b) {
  return std::max(a.begin, b.begin) < std::min(a.end, b.end);
}

bool is_same_view(const Tensor::Impl& a, const Tensor::Impl& b);

/// Whether some byte belongs to both. Layouts too tangled to decide quickly count as overlapping.
bool overlaps(const Tensor::Impl& a, const Tensor::Impl& b);

/// Whether two of its elements may be the same memory, as in a broadcast view.
bool overlaps_itself(const Tensor::Impl& tensor);

}  // namespace fusewright::runtime
