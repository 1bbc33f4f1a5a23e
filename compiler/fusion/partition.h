#pragma once

#include "compiler/fusion/lower.h"
#include "compiler/passes/layouts.h"
#include "compiler/target.h"

namespace fusewright::fusion {

struct Group {
  Body body;
  std::string name;     ///< Of the eager operation that it runs, if any.
  ir::NodeId call = 0;  ///< Which of them that is.
};

struct Temporary {
  int64_t bytes;
  std::optional<Cut> cut = {};  ///< Scratch memory has none.
};

struct Partition {
  std::vector<Group> groups;           ///< In an order in which they can run.
  std::vector<Temporary> temporaries;  ///< Some may have been fused away again, and are in no group.
};

/// Splits the work of `outputs` into the groups that each become one kernel. Pointwise values are
/// recomputed by each group that needs them. A value is stored where `lower` asks for a cut, where that is
/// quicker than computing it again and again, or where two groups would run the same reduction.
/// `homes` places the inputs. Temporary i is buffer `first_temporary + i`.
Partition partition(const ir::Graph& graph, const std::vector<passes::Layout>& layouts, Homes homes,
                    const std::vector<Write>& outputs, int first_temporary, const Target& target);

// An output may be the very same view as an input, with the result as if it were not.

/// Whether writing buffer `output` over buffer `input` could change what any group reads.
bool would_clobber(const std::vector<Group>& groups, int output, int input);

/// The group that copies a non-empty tensor of `shape` from one place to another.
Group copy_group(const Shape& shape, const Placement& from, const Placement& to);

}  // namespace fusewright::fusion
