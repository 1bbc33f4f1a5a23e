#pragma once

// Filling and copying tensors as plain bytes: fast on any device, and with no help from the compiler that
// is being measured.

#include <fusewright/argument.h>

namespace fusewright::bench {

/// Repeats the bytes of the dense `pattern` through all the memory between `tensor`'s first and last element.
void tile(const Tensor& tensor, const Tensor& pattern);

/// Makes every float NaN, so that an element which a kernel fails to write cannot pass a check.
void poison(const Tensor& tensor);

/// A copy on `device`, with the same strides and alignment.
Tensor clone(const Tensor& tensor, Device device);

/// The bytes between the first and the last element.
int64_t footprint(const Tensor& tensor);

/// The first position that holds the very same view as `position`.
size_t first_occurrence(const std::vector<Argument>& arguments, size_t position);

}  // namespace fusewright::bench
