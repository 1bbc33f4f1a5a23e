#pragma once

// Keeps costly values on the stack, so that a later loop along the same run loads them instead.

#include "compiler/cpu/printer.h"

namespace fusewright::cpugen {

/// A value that is stored for each place along the run.
struct Kept {
  fusion::StepId id;
  Value array;
};

class Keeper {
 public:
  Keeper(Context& context, Printer& printer, int64_t padded_run)
      : context_(context), printer_(printer), padded_run_(padded_run) {}

  /// The costly steps at which the way down from `roots` first meets one that `is_available`.
  std::vector<Kept> choose(const std::vector<fusion::StepId>& roots,
                           const std::function<bool(fusion::StepId)>& is_available, size_t limit);
  /// How many have been chosen so far.
  size_t count() const { return count_; }

  /// Stores the current vector of each.
  void save(const std::vector<Kept>& kept);
  /// From now on the printer loads them.
  void recall(const std::vector<Kept>& kept);

 private:
  Context& context_;
  Printer& printer_;
  int64_t padded_run_;
  size_t count_ = 0;
};

}  // namespace fusewright::cpugen
