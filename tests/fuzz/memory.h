#pragma once

// Tensors in awkward layouts, each inside a buffer whose other bytes are guards.

#include <fusewright/tensor.h>

#include "fuzz/dice.h"

namespace fusewright::fuzz {

enum class Fill : uint8_t {
  unwritten,  ///< Guard bytes throughout, for an output.
  normal,
  positive,  ///< Around 1, so that every term of a sum or a product counts.
  fraction,  ///< Between 0 and 1.
  whole,     ///< Few values, and so many ties.
  wide,      ///< Of many magnitudes.
  special,   ///< With some NaNs, infinities, zeros, subnormals and extremes.
};

struct Placement {
  Shape shape;
  DType dtype;
  Strides strides;
  int misalignment = 0;  ///< In elements.
  Fill fill = Fill::unwritten;
  uint32_t seed = 0;
  int same_as = -1;  ///< The earlier tensor of the call that this one is, if any.
};

/// Permutes, pads, steps, reverses and misaligns at random. Most tensors of one `family` and rank have their
/// axes in the same order. Only what is never written `may_repeat`.
Placement draw_layout(Dice& dice, uint64_t family, const Shape& shape, DType dtype, bool may_repeat);

class Guarded {
 public:
  Guarded(const Placement& placement, Device device);

  const Tensor& tensor() const { return tensor_; }
  /// A copy on the host of what the tensor first held.
  Tensor original() const { return view_in(image_); }
  /// Whether the guards are as they were and, unless the tensor `is_output`, its elements too.
  bool is_intact(bool is_output) const;

 private:
  Tensor view_in(const Tensor& bytes) const;
  std::vector<int64_t> offsets() const;

  Placement placement_;
  int64_t origin_;  ///< Of element [0, 0, ...], in elements.
  Tensor image_, buffer_, tensor_;
};

/// While it lives, every output and temporary starts unwritten and lies between guards.
class GuardedAllocations {
 public:
  GuardedAllocations();
  ~GuardedAllocations();
  GuardedAllocations(const GuardedAllocations&) = delete;
  GuardedAllocations& operator=(const GuardedAllocations&) = delete;

  bool are_intact() const;

 private:
  void install();

  std::vector<std::shared_ptr<Guarded>> made_;
};

}  // namespace fusewright::fuzz
