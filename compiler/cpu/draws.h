#pragma once

// Random bits. A vector of Philox counters yields the draws of four or eight vectors of neighbours, so those
// are drawn ahead into a window on the stack. The window outlives runs and rows, and needs no alignment.

#include "compiler/cpu/indexing.h"

namespace fusewright::cpugen {

/// The state of one `fusion::Random` step. Make it before the kernel's loops.
class Draws {
 public:
  Draws(Context& context, const fusion::Affine& index);

  /// `start` is the index at the run's start. `operands` are the seed, the salt and `fine`, which must be the
  /// same at every use.
  Value at(const Index& index, const Value& start, const Vector& vector, Operands operands) const;

 private:
  /// The draws from index `first` up.
  Value neighbours(const Value& first, int lanes, Operands operands) const;

  Code& code_;
  int in_flight_;  ///< The counters that are worked on side by side.
  Value window_;
  Value counters_;  ///< Those in the window.
  /// If the walk descends, how many draws a new window must hold from the one that it lacked. Otherwise 0.
  Value reach_;
  Value base_;  ///< A variable: the index of the window's first draw.
};

}  // namespace fusewright::cpugen
