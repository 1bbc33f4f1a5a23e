#pragma once

// A scan's channels are the rows of the matrix, and its time the columns. A block takes a strip of channels
// and walks along it a step of tiles at a time or, if time is split, takes only one such step.

#include "compiler/cuda/schedule.h"
#include "compiler/fusion/body.h"

namespace fusewright::cudagen {

struct ScanSchedule : Schedule {
  /// In a split, a part adds up to this many earlier ones, which this many groups of its threads gather.
  int window = 1, groups = 1;

  /// Whether costly values stay in registers between the two passes. A split spends those on loads.
  bool holds() const { return !is_recurrent() && parts == 1; }
  /// Each thread walks its channels alone, in one pass.
  bool is_recurrent() const { return lanes * warps == 1; }
  /// Whether a thread's chunks follow each other in time. Otherwise they alternate with its neighbours', so
  /// that a warp reads contiguous time in whole lines.
  bool has_adjacent_chunks() const { return rows_are_fastest() || lanes == 1; }
};

ScanSchedule choose_scan_schedule(const fusion::Body& body, const fusion::Recurrence& scan,
                                  const Target& target);

std::string describe_scan_bucket(const fusion::Body& body, const ScanSchedule& schedule);

}  // namespace fusewright::cudagen
