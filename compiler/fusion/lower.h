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
};

/// For each node, the memory that it can be loaded from, if any.
using Homes = std::vector<std::optional<Placement>>;

struct Write {
  ir::NodeId node;
  Placement to;
};

/// Why some writes cannot be one kernel until `node` is stored.
struct Cut {
  ir::NodeId node;
  CutReason reason;
};

struct Lowered {
  Body body;
  std::vector<ir::NodeId> reductions;  ///< And the states of a scan.
};

/// Builds the body that performs `writes`, by pushing index maps from them down to the leaves. A node with
/// a home is loaded, unless these writes are what fills it. The first write shapes the iteration space.
std::variant<Lowered, Cut> lower(const ir::Graph& graph, std::span<const Write> writes, const Homes& homes);

}  // namespace fusewright::fusion
