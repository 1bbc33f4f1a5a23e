#pragma once

// An index map says which element of a node is wanted at each point of an iteration space.

#include <optional>
#include <variant>

#include "compiler/fusion/body.h"
#include "compiler/ir/graph.h"
#include "compiler/ir/shape.h"

namespace fusewright::fusion {

/// An iteration space, before its axes are sorted and merged.
struct Space {
  Shape extents;
  AxisSet reduced = 0;
  /// The reshapes at which a position that comes from data is divided, since a flat map got no further.
  std::vector<ir::NodeId> divides_at = {};

  bool may_have_groups = true;  ///< Of neighbours within a row; see `GroupReduce`.
  /// Whether the target can merge groups of a scan's channels too, and whether the last axis is such a group.
  bool may_group_channels = false, groups_channels = false;

  AxisSet all() const { return (AxisSet{1} << extents.size()) - 1; }
  Affine constant(int64_t value) const { return {Strides(extents.size()), value}; }
  int64_t count(AxisSet axes) const {
    int64_t product = 1;
    for (size_t axis = 0; axis < extents.size(); ++axis) product *= axes >> axis & 1 ? extents[axis] : 1;
    return product;
  }
  /// The subsets of `axes` that have `product` points, those with later axes first.
  std::vector<AxisSet> subsets_of(AxisSet axes, int64_t product) const;
  void insert(int axis, int64_t extent, bool is_reduced) {
    extents.insert(extents.begin() + axis, extent);
    AxisSet below = (AxisSet{1} << axis) - 1;
    reduced = (reduced & below) | AxisSet{is_reduced} << axis | (reduced & ~below) << 1;
  }
};

struct IndexMap {
  /// The position along each of the node's axes, or, in a flat map, only its row-major position.
  std::vector<Affine> positions;
  /// The reshape that made the map flat, since no split of the space gives each axis an affine position.
  /// A flat map still passes through pointwise nodes, and can address row-major memory.
  std::optional<ir::NodeId> flattened_by = {};

  auto operator<=>(const IndexMap&) const = default;
};

/// A request to split an axis of the space in two, the faster one of extent `inner`, and to try again.
struct Split {
  int axis;
  int64_t inner;
};

using Mapped = std::variant<IndexMap, Split>;

/// Adds `scale` times `term` to `sum`.
void add_scaled(Affine& sum, const Affine& term, int64_t scale);
/// The least and the greatest value over the space.
ir::Span range_of(const Affine& index, const Shape& space);
/// The row-major position within the chosen axes of the space.
Affine position_within(const Shape& space, AxisSet axes);
AxisSet axes_of(const IndexMap& map);
bool has_terms(const IndexMap& map);

/// The map that takes the elements of `shape` in the row-major order given by `position`. If it must be
/// flat, it names `origin`.
Mapped unflatten(const Affine& position, const Shape& shape, const Shape& space, ir::NodeId origin);

/// The map for the operand of view `id`, unless `map` is flat and the view needs its axes apart.
std::optional<Mapped> map_through(const ir::Graph& graph, ir::NodeId id, IndexMap map, const Shape& space);

/// The offset in memory with these strides, unless `map` is flat and the memory is not evenly spaced.
std::optional<Affine> locate(const IndexMap& map, const Shape& shape, const Strides& strides,
                             const Shape& space);

}  // namespace fusewright::fusion
