#pragma once

// Holds costly values on the stack, so that a later loop along the same run loads them instead.

#include "compiler/cpu/loops.h"

namespace fusewright::cpugen {

/// A value that is stored for each place along the run.
struct Held {
  fusion::StepId id;
  Value array;
};

class Holder {
 public:
  Holder(Context& context, Printer& printer) : context_(context), printer_(printer) {}

  /// The costly steps at which the way down from `roots` first meets one that `is_available`.
  std::vector<Held> choose(const std::vector<fusion::StepId>& roots,
                           const std::function<bool(fusion::StepId)>& is_available, size_t limit);
  /// How many have been chosen so far.
  size_t count() const { return count_; }

  /// Stores the current vector of each.
  void save(const std::vector<Held>& held);
  /// From now on the printer loads them.
  void recall(const std::vector<Held>& held);

  /// Computes ahead of the work what is the same all along each of a strip's rows.
  void hold_for_strip(Loops& loops, const Pass& work);

 private:
  Context& context_;
  Printer& printer_;
  size_t count_ = 0;
};

}  // namespace fusewright::cpugen
