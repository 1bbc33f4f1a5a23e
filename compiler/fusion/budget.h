#pragma once

#include <optional>
#include <set>

#include "compiler/fusion/body.h"
#include "compiler/ir/graph.h"

namespace fusewright::fusion {

/// Keeps account of a kernel's size while it is lowered, and of where to cut it should it grow too large.
class Budget {
 public:
  struct Visit {
    ir::NodeId node;
    int cost_before;
  };

  /// Pays for the parameters of an index. Equal strides are passed only once.
  void charge_for(const Affine& index);
  /// Pays for an operation, whose operands are lowered before the matching `leave`.
  void enter(ir::NodeId node);
  void leave(bool can_be_cut);

  bool is_exceeded() const;
  /// The node whose own share of the cost is nearest half the limit, if any can be cut.
  std::optional<ir::NodeId> middle();
  /// The nodes that were entered and not yet left, outermost first.
  const std::vector<Visit>& path() const { return path_; }

 private:
  void consider_for_middle(const Visit& visit);

  int cost_ = 0;
  std::vector<Visit> path_;
  std::set<Strides> patterns_;
  std::optional<ir::NodeId> middle_;
  int middle_distance_ = 0;
};

}  // namespace fusewright::fusion
