#pragma once

#include "compiler/cpu/indexing.h"

namespace fusewright::cpugen {

/// The launches of a body that has a `ScatterSum`.
Launches write_scatter_sum(const fusion::Body& body, const Target& target, const std::string& name);

}  // namespace fusewright::cpugen
