#pragma once

// How reductions accumulate and merge: within a thread, across a block, and between the launches of a split.

#include <span>

#include "compiler/cuda/tile.h"

namespace fusewright::cudagen {

class StatePrinter {
 public:
  StatePrinter(Source& source, const fusion::Body& body, const Schedule& schedule, const RegisterPlan& passes)
      : source_(source), body_(body), schedule_(schedule), passes_(passes) {}

  /// Declares what merging needs, once the thread's place is known.
  void prepare();
  /// Declares the states, one for each of the thread's rows, at their identity.
  void begin(fusion::StepId id, std::string_view prefix = "state");
  /// The state for row r.
  std::string state(fusion::StepId id, std::string_view prefix = "state") const;
  /// Gives the merged states to every thread of a row, or only to those of its first warp.
  void merge_threads(std::span<const fusion::StepId> ids, bool first_warp_only = false);
  /// Gives every thread of a cluster the merged states of its blocks' first warps.
  void merge_cluster(std::span<const fusion::StepId> ids);
  /// Ends an iteration of a loop around merges.
  void end_iteration();

  /// Merges the block's states, and leaves them in scratch memory as its part's.
  void write_partials(std::span<const fusion::StepId> ids, const PartialOffsets& offsets);
  /// The warp merges the parts of `row` into the first.
  void condense(fusion::StepId id, int64_t scratch_offset, std::string_view row);
  /// Declares the states, and merges into them what every part left.
  void merge_partials(fusion::StepId id, int64_t scratch_offset);

 private:
  bool spans_warps() const { return schedule_.variable == Schedule::Variable::warps; }
  int shared_words(fusion::StepId id) const;
  /// Merges within each warp, shares the results, and writes what `gather` makes of each step and its area.
  void exchange(std::span<const fusion::StepId> ids,
                const std::function<std::string(fusion::StepId, const std::string&)>& gather);
  std::string partials(fusion::StepId id, int64_t scratch_offset);

  Source& source_;
  const fusion::Body& body_;
  const Schedule& schedule_;
  const RegisterPlan& passes_;
  int exchange_words_ = 1;
  int barriers_ = 0;
  bool has_met_cluster_ = false;
};

}  // namespace fusewright::cudagen
