#pragma once

// The choices that are made by the model of time: what to unroll, whether to write a tensor in pieces, and
// whether to store a value rather than compute it again.

#include <map>

#include "compiler/fusion/lower.h"
#include "compiler/passes/layouts.h"
#include "compiler/target.h"

namespace fusewright::fusion {

/// Some writes, and the body that does them.
struct Kernel {
  std::vector<Write> writes;
  Lowered lowered = {};
};

class Chooser {
 public:
  /// It sees later changes to `homes`.
  Chooser(const ir::Graph& graph, const std::vector<passes::Layout>& layouts, Homes& homes,
          const Target& target);

  /// `lower`, and then `unroll_axes`.
  std::variant<Lowered, Cut> lower_unrolled(std::span<const Write> writes) const;

  /// The best way to do the write: whole, or in pieces between the seams of its concatenations, so that each
  /// element computes only its own piece. Or else nodes that should be stored first.
  std::variant<std::vector<Kernel>, std::vector<Cut>> choose(const Write& write);

  /// Nodes that are quicker to store than to compute again and again: within a kernel, or in each of several.
  std::vector<Cut> worth_storing(std::span<const Kernel> kernels);

  /// Where a node would lie in a temporary.
  Placement placement_for(ir::NodeId id, int buffer) const;

 private:
  struct Repeated {
    ir::NodeId node;
    std::map<size_t, std::vector<StepId>> steps = {};  ///< In each kernel that computes it.
    double evaluations = 0, time_lost = 0;
  };

  std::vector<Repeated> repeated_in(std::span<const Kernel> kernels) const;
  double gain_of_storing(std::span<const Repeated> values, std::span<const Kernel> kernels);
  std::vector<Write> pieces_of(const Write& write) const;
  std::variant<std::vector<Kernel>, Cut> choose_pieces(const Write& write) const;
  double time_of_all(const std::vector<Kernel>& singles) const;

  const ir::Graph& graph_;
  const std::vector<passes::Layout>& layouts_;
  Homes& homes_;
  const Target& target_;
  std::vector<bool> has_seams_;  // Of each node: whether a concatenation lies beneath it, in the same shape.
};

}  // namespace fusewright::fusion
