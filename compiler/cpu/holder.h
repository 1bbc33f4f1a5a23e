#pragma once

// Holds costly values on the stack, so that a later loop over the same points loads them instead.

#include "compiler/cpu/loops.h"

namespace fusewright::cpugen {

/// A value that is stored for each place along the run, and along `axes`.
struct Held {
  fusion::StepId id;
  Value array;
  fusion::AxisSet axes;
};

class Holder {
 public:
  Holder(Context& context, Printer& printer, Loops& loops)
      : context_(context), printer_(printer), loops_(loops) {}

  using Test = std::function<bool(fusion::StepId)>;
  /// For one run: the costly steps at which the way down from `roots` first meets one that `is_available`.
  std::vector<Held> choose_for_run(const std::vector<fusion::StepId>& roots, const Test& is_available);
  /// The same for whole rows, as far as the schedule has room left.
  std::vector<Held> choose_for_rows(const std::vector<fusion::StepId>& roots, const Test& is_available);

  /// Stores the current vector of each.
  void save(const std::vector<Held>& held);
  /// From now on the printer loads them, until they are forgotten.
  void recall(const std::vector<Held>& held);
  void forget(const std::vector<Held>& held);

  /// Computes ahead of the work what is the same all along each of a strip's rows, or in each of a map's
  /// runs.
  void hold_for_strip(const Pass& work);

 private:
  /// The last first.
  std::vector<fusion::StepId> costly(const std::vector<fusion::StepId>& roots, const Test& is_available,
                                     int least_cost) const;
  Held with_array(fusion::StepId id, fusion::AxisSet axes);
  int64_t extent_held(int axis) const;
  Value address_of(const Held& value);

  Context& context_;
  Printer& printer_;
  Loops& loops_;
  std::map<int, Value> pitches_;  ///< By axis.
  int held_for_rows_ = 0;         ///< Counted in f32s.
};

}  // namespace fusewright::cpugen
