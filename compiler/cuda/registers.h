#pragma once

// What each of a body's passes loads and computes, and what a thread holds in registers between them.

#include "compiler/cuda/schedule.h"
#include "compiler/fusion/passes.h"

namespace fusewright::cudagen {

struct PassPlan : fusion::Pass {
  std::vector<fusion::StepId> row_steps = {};  ///< What it needs that is the same along a row, in order.
  std::vector<fusion::StepId> loads = {};  ///< The loads to issue, which a later pass may be first to use.
  std::vector<fusion::StepId> steps = {};  ///< What it computes at every point, in order.
};

struct RegisterPlan {
  std::vector<PassPlan> list;  ///< The last one also prepares `row_stores`.
  std::vector<fusion::Store> row_stores;
  std::vector<bool> held;  ///< The steps that stay in registers from one pass to a later one.
  int load_registers = 1;  ///< The most that one chunk takes for the loads that a pass issues together.

  int all_load_registers = 1;  ///< The same, with the loads that a cache serves.
  int registers = 1;           ///< The same as `load_registers`, or for held values if those take more.
  int row_registers = 0;       ///< The most that a pass takes for the states and the values of one row.
};

/// If the schedule loops, each pass starts from memory. Otherwise loads are held, still packed, and cheap
/// values are recomputed from them, while costly ones are held themselves.
RegisterPlan plan_registers(const fusion::Body& body, const Schedule& schedule);

/// The loads from memory that the first pass issues, and a later one would issue again.
std::vector<fusion::StepId> repeated_loads(const fusion::Body& body, const RegisterPlan& passes);

/// Whether a load comes from memory. One that many points share, such as a norm's weight, is in cache.
bool streams(const fusion::Body& body, const fusion::Step& load);

/// Whether the step loads a row that is the same for all rows, as a norm's weight is.
bool is_shared_by_rows(const fusion::Body& body, const fusion::Step& step);

/// What one chunk of a step's values takes, still packed if it is a load.
int registers_of(const fusion::Body& body, const Schedule& schedule, const fusion::Step& step);
/// Which steps are used for more than the addresses and guards of accesses, which work those out for
/// themselves.
std::vector<bool> used_directly(const fusion::Body& body);

/// Whether the body draws random bits.
bool draws(const fusion::Body& body);
/// Whether the step alone costs more to recompute than to hold.
bool is_costly(const fusion::Body& body, const fusion::Step& step);

fusion::AxisSet col_axes(const fusion::Body& body, const Schedule& schedule);

}  // namespace fusewright::cudagen
