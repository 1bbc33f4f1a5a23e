#pragma once

#include <optional>
#include <span>
#include <variant>

#include "compiler/fusion/body.h"
#include "compiler/ir/graph.h"

namespace fusewright::fusion {

using ir::CutReason;

/// Where a node's elements lie in memory.
struct Placement {
  int buffer;
  DType dtype;
  Strides strides;
  int misalignment = 0;  ///< Bytes past a multiple of `kMaxAlignment`.
  bool aliased = false;
  std::vector<int> same_as = {};  ///< For an output: the buffers that are the very same view.
};

/// For each node, the memory that it can be loaded from, if any.
using Homes = std::vector<std::optional<Placement>>;

struct Write {
  ir::NodeId node;
  Placement to;
  /// The box of the node's elements that is written: where it starts, and its extents. Empty for all of them.
  Shape start = {}, extents = {};
  /// The node is a `Scatter`, whose base an earlier write has put in place. The box is of its values.
  bool scatters = false;
  /// The order in which its axes meet those of the space, if not their own.
  std::vector<int> order = {};
};

/// Why some writes cannot be one kernel until `node` is stored.
struct Cut {
  ir::NodeId node;
  CutReason reason;
};

struct Lowered {
  Body body;
  std::vector<ir::NodeId> reductions;  ///< And the states of a scan.
  int64_t points = 0;                  ///< Of the space, before any unrolling.
};

/// Whether these writes get the node from memory. They compute one that they themselves are to put there.
bool is_in_memory(ir::NodeId id, std::span<const Write> writes, const Homes& homes);

/// Of the elements that it writes, with the axes in its order.
Shape shape_of(const ir::Graph& graph, const Write& write);

/// Builds the body that performs `writes`, by pushing index maps from them down to the leaves.
/// The first write shapes the iteration space, unless another does not fit that.
std::variant<Lowered, Cut> lower(const ir::Graph& graph, std::span<const Write> writes, const Homes& homes,
                                 bool may_group_channels = false);

}  // namespace fusewright::fusion
