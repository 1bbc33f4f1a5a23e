#pragma once

// An index map says which element of a node is wanted at each point of an iteration space.

#include <optional>
#include <variant>

#include "compiler/fusion/body.h"
#include "compiler/ir/graph.h"
#include "compiler/ir/shape.h"

namespace fusewright::fusion {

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

/// The map that takes the elements of `shape` in the row-major order given by `position`. If it must be
/// flat, it names `origin`.
Mapped unflatten(const Affine& position, const Shape& shape, const Shape& space, ir::NodeId origin);

/// The map for the operand of view `id`, unless `map` is flat and the view needs its axes apart.
std::optional<Mapped> map_through(const ir::Graph& graph, ir::NodeId id, IndexMap map, const Shape& space);

/// The offset in memory with these strides, unless `map` is flat and the memory is not evenly spaced.
std::optional<Affine> locate(const IndexMap& map, const Shape& shape, const Strides& strides,
                             const Shape& space);

}  // namespace fusewright::fusion
