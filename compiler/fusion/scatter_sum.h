#pragma once

// A scatter that adds is turned around, so that no two threads write one element: each point of the result
// sums the values whose index names it. That sum is one step of an ordinary map. What computes the indices
// and the values lies beneath the step, and what uses the result lies above it, so all of those fuse.
//
// Both targets see the result as a matrix. The indices are the same along its columns. An *entry* is one
// index with its row of values, and names the row of the result that they are added to.

#include "compiler/fusion/body.h"
#include "compiler/target.h"

namespace fusewright::fusion {

bool has_scatter_sum(const Body& body);

struct ScatterSumPlan {
  ScatterSumPlan(const Body& lowered, const Target& target);

  /// Its axes are those of the lines, the scatter's own, the inner ones, and then the columns.
  Body body;
  int line_axes = 0, first_inner_axis = 0, row_axes = 0;
  int64_t lines = 1, extent = 1, inner = 1, cols = 1;
  int64_t count = 0;  ///< The indices along the scatter's axis.

  StepId sum = 0, value = 0, index = 0, entry = 0, place = 0;
  /// The stores that go with each index and with each value, which report faults, and all the others.
  std::vector<Store> index_checks, value_checks, results;

  /// Whether to visit only the rows that entries name. The others are already in place, or `fill` writes
  /// them.
  bool is_sparse = false;
  std::optional<Body> fill;

  int64_t rows() const { return lines * extent * inner; }
  int64_t entries() const { return lines * count * inner; }
};

}  // namespace fusewright::fusion
