#pragma once

#include "compiler/fusion/cost.h"

namespace fusewright::cpugen {

/// The work that a body takes under its schedule, for the model of time. The CPU's speed depends so much on
/// where its lanes lie that a count of the steps would mislead the choices of fusion.
fusion::Work scheduled_work(const fusion::Body& body, const Target& target);

}  // namespace fusewright::cpugen
