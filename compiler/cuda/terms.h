#pragma once

// An affine function of several axes, rewritten as a function of their flat index i. It is a sum of
// `(i / divisor) * factor`, which needs no remainders and has no term where neighbouring axes merge.

#include "compiler/cuda/schedule.h"

namespace fusewright::cudagen {

struct Term {
  int64_t divisor;
  int64_t factor;
  auto operator<=>(const Term&) const = default;
};

struct Terms {
  int64_t step = 0;  ///< The factor of i itself.
  std::vector<Term> jumps;

  bool varies() const { return step != 0 || !jumps.empty(); }
  /// Whether the value grows evenly within each aligned run of `width` indices.
  bool is_even_within(int width) const;
  /// Divides the value at every multiple of `width`.
  int64_t granule(int width) const;
  auto operator<=>(const Terms&) const = default;
};

enum class Side { rows, cols };
constexpr Side other(Side side) { return side == Side::rows ? Side::cols : Side::rows; }

Terms terms_of(const fusion::Body& body, const fusion::Affine& index, int row_axes, Side side);

/// Whether what `varies` along these axes is the same within each vector of `width` along a side.
bool is_same_within(const fusion::Body& body, fusion::AxisSet varies, int row_axes, Side side, int width);

/// The alignment in bytes of the access's vectors of `width` along a side, or 0 if they are not contiguous.
int vector_alignment(const fusion::Body& body, const fusion::Access& access, int row_axes, Side side,
                     int width);

}  // namespace fusewright::cudagen
