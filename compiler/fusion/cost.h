#pragma once

// A rough model of a kernel's time. It only has to tell which of two ways to do the same work is clearly
// the quicker: to recompute a value or to store it, to unroll an axis, to write a tensor in pieces.

#include "compiler/fusion/body.h"
#include "compiler/target.h"

namespace fusewright::fusion {

/// All times are in nanoseconds.
double launch_time(const Target& target);

/// How often a target evaluates the step, given what it hoists out of its loops.
double evaluations_of(const Body& body, const Step& step, const Target& target);

/// The time that those evaluations take.
double arithmetic_time(const Body& body, const Step& step, const Target& target);

/// Of a launch, its traffic and its arithmetic together. A body that stores nothing takes none.
double time_of(const Body& body, const Target& target);

}  // namespace fusewright::fusion
