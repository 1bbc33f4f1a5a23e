#pragma once

// A body with reductions takes a pass along the columns for each phase, and a last one for its stores.

#include "compiler/cuda/schedule.h"

namespace fusewright::cudagen {

struct Pass {
  std::vector<fusion::StepId> reductions;    ///< Those that it accumulates.
  std::vector<const fusion::Store*> stores;  ///< Those made at every point.
  std::vector<fusion::StepId> row_steps;     ///< What it needs that is the same along a row, in order.
  std::vector<fusion::StepId> loads;         ///< The loads to issue, which a later pass may be first to use.
  std::vector<fusion::StepId> steps;         ///< What it computes at every point, in order.

  bool has_work() const { return !reductions.empty() || !stores.empty(); }
};

struct Passes {
  std::vector<Pass> list;
  std::vector<bool> held;  ///< The steps that stay in registers from one pass to a later one.
  int load_registers = 1;  ///< The most that one chunk takes for the loads that a pass issues together.
  int registers = 1;       ///< The same, or for held values if those take more.
};

/// If the schedule loops, each pass starts from memory. Otherwise loads are held, still packed, and cheap
/// values are recomputed from them, while costly ones are held themselves.
Passes plan_passes(const fusion::Body& body, const Schedule& schedule);

/// Whether a load comes from memory. One that many points share, such as a norm's weight, is in cache.
bool streams(const fusion::Body& body, const fusion::Step& load);

/// Whether the step loads a row that is the same for all rows, as a norm's weight is.
bool is_shared_by_rows(const fusion::Body& body, const fusion::Step& step);

/// What one chunk of a step's values takes, still packed if it is a load.
int registers_of(const fusion::Body& body, const Schedule& schedule, const fusion::Step& step);
/// Whether the body draws random bits.
bool draws(const fusion::Body& body);
/// Whether the step alone costs more to recompute than to hold.
bool is_costly(const fusion::Body& body, const fusion::Step& step);

fusion::AxisSet col_axes(const fusion::Body& body, const Schedule& schedule);

}  // namespace fusewright::cudagen
