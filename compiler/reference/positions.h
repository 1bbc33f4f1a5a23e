#pragma once

// Elements are named by their row-major position in their node.

#include <cstdint>
#include <vector>

#include "compiler/ir/graph.h"

namespace fusewright::reference {

using Positions = std::vector<int64_t>;

/// `count` positions in a row.
Positions consecutive(int64_t first, int64_t count);

/// Where positions in `shape` lie under other strides.
Positions relocate(const Positions& positions, const Shape& shape, const Strides& strides,
                   int64_t offset = 0);

/// The positions in the operand of a `Broadcast`, a `Permute` or a `Slice`.
Positions through_view(const ir::Node& view, const Shape& operand, const Positions& positions);

/// The positions in one operand of a `Concat`, for those of `positions` that lie in it.
Positions through_concat(const ir::Graph& graph, const ir::Node& concat, int operand,
                         const Positions& positions);
/// Which operand a position of a `Concat` lies in.
int concat_operand(const ir::Graph& graph, const ir::Node& concat, int64_t position);

/// The positions in the operand of a `Reduce` of elements `first` to `first + count` of one result's row.
Positions along_row(const ir::Node& reduce, const Shape& operand, int64_t result, int64_t first,
                    int64_t count);

/// Where a position of a `Scan` lies: in which channel, and how many steps after the first.
struct ScanPlace {
  int64_t channel, step;
};
ScanPlace place_in_scan(const ir::Node& scan, int64_t position);
/// The positions in the operands of a `Scan` of steps `first` to `first + count` of one channel.
Positions along_channel(const ir::Scan& scan, const Shape& operand, int64_t channel, int64_t first,
                        int64_t count);

}  // namespace fusewright::reference
