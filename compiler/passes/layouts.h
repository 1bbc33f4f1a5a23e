#pragma once

#include <optional>
#include <span>

#include "compiler/ir/graph.h"

namespace fusewright::passes {

struct Layout {
  Strides strides;
  std::optional<int> view_of = {};  ///< The argument whose memory this is, if PyTorch would return an alias.
  int64_t offset = 0;               ///< From that argument's first element.
};

/// The strides that each live node would have if PyTorch ran the graph. Outputs and temporaries take their
/// axis order from these. `arguments` has the strides of each tensor argument.
std::vector<Layout> infer_layouts(const ir::Graph& graph, std::span<const Strides> arguments);

}  // namespace fusewright::passes
