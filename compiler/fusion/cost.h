#pragma once

// A rough model of a kernel's time. It only has to tell which of two ways to do the same work is clearly
// the quicker: to recompute a value or to store it, to unroll an axis, to write a tensor in pieces.

#include "compiler/fusion/body.h"
#include "compiler/target.h"

namespace fusewright::fusion {

/// All times are in nanoseconds.
double launch_time(const Target& target);

/// A GPU thread shares a value among the elements of its vector. On the CPU a scalar takes a vector's time.
inline constexpr double kVectorElements = 8;
/// Merging a row's lanes.
inline constexpr double kInstructionsPerRow = 200;

/// An instruction serves one f32 element. This is the one table of prices.
double instructions_for(ir::Cost cost);
double instructions_of(const Body& body, const Step& step);
double time_of_instructions(double count, const Target& target);

struct Work {
  struct OfStep {
    double evaluations;  ///< Given what a target hoists out of its loops.
    double instructions;
  };
  std::vector<OfStep> steps;
  double other_instructions = 0;  ///< Of the loops and the stores.
};

Work work_of(const Body& body, const Target& target);

/// Of a launch, its traffic and its arithmetic together. A body that stores nothing takes none.
double time_of(const Body& body, const Target& target);

}  // namespace fusewright::fusion
