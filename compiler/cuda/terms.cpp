#include "compiler/cuda/terms.h"

#include <algorithm>
#include <numeric>

namespace fusewright::cudagen {

bool Terms::is_even_within(int width) const {
  return std::ranges::all_of(jumps, [&](const Term& jump) { return jump.divisor % width == 0; });
}

int64_t Terms::granule(int width) const {
  int64_t granule = step * width;
  for (const Term& jump : jumps) granule = std::gcd(granule, jump.factor);
  return granule;
}

Terms terms_of(const fusion::Body& body, const fusion::Affine& index, int row_axes, Side side) {
  int first = side == Side::rows ? 0 : row_axes;
  int last = (side == Side::rows ? row_axes : body.rank()) - 1;
  if (last < first) return {};
  Terms terms{index.strides[last], {}};
  int64_t divisor = 1;
  for (int axis = last; axis > first; --axis) {
    divisor *= body.extents[axis];
    int64_t factor = index.strides[axis - 1] - index.strides[axis] * body.extents[axis];
    if (factor != 0) terms.jumps.push_back({divisor, factor});
  }
  return terms;
}

bool is_same_within(const fusion::Body& body, fusion::AxisSet varies, int row_axes, Side side, int width) {
  int64_t run = 1;
  for (int axis = (side == Side::rows ? row_axes : body.rank()) - 1;
       axis >= (side == Side::rows ? 0 : row_axes); --axis) {
    if (varies >> axis & 1) return run % width == 0;
    run *= body.extents[axis];
  }
  return true;
}

int vector_alignment(const fusion::Body& body, const fusion::Access& access, int row_axes, Side side,
                     int width) {
  Terms along = terms_of(body, access.index, row_axes, side);
  if (along.step != access.run || !along.is_even_within(width)) return 0;
  for (const fusion::ComputedTerm& term : access.index.terms) {
    if (!is_same_within(body, term.varies, row_axes, side, width)) return 0;
  }
  Terms across = terms_of(body, access.index, row_axes, other(side));
  int64_t granule = std::gcd(along.granule(width), across.granule(1));
  return static_cast<int>(std::gcd(granule * size_of(access.dtype), access.alignment()));
}

}  // namespace fusewright::cudagen
