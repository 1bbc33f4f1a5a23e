#pragma once

#include <optional>

#include "compiler/ir/graph.h"

namespace fusewright::passes {

/// Takes each reduction of a concatenation, and each slice of one, piece by piece. A softmax over scores and
/// one more logit then has rows as long as the scores, and a sum for each channel of joined images can share
/// the kernel of each image. Returns nothing if no large reduction meets a seam.
std::optional<ir::Graph> split_at_seams(const ir::Graph& graph);

}  // namespace fusewright::passes
