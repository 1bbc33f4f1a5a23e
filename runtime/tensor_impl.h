#pragma once

#include <fusewright/tensor.h>

#include "runtime/digest.h"

namespace fusewright {

/// Immutable, so that what a warm call needs is worked out once.
struct Tensor::Impl {
  Spec spec;  ///< With explicit strides.
  std::byte* data;
  std::shared_ptr<const void> owner;
  bool read_only;
  /// The addresses between which its elements lie; equal if it has none.
  uintptr_t begin, end;
  runtime::Digest layout;  ///< `layout_digest(spec, misalignment)`.
};

namespace runtime {

/// How many bytes an address lies past the last boundary that kernels care about.
int misalignment_of(const void* data);
/// Stands for everything about a tensor that a plan depends on. The strides are explicit.
Digest layout_digest(const Spec& spec, int misalignment);
/// Checks a user's spec, and makes its strides explicit.
Spec checked_spec(std::string_view op, Spec spec);
/// A tensor over existing memory. The spec is already checked.
Tensor make_tensor(Spec spec, std::byte* data, std::shared_ptr<const void> owner, bool read_only = false);
/// Stands for an aligned tensor that overlaps no other, in a plan. The spec is already checked.
Tensor tensor_without_memory(Spec spec);
/// Checks a user's spec, and allocates room for the elements that it reaches.
Tensor new_tensor(std::string_view op, Spec spec);

}  // namespace runtime
}  // namespace fusewright
