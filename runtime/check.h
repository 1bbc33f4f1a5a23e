#pragma once

#include <fusewright/function.h>

#include <optional>

#include "compiler/reference/reference.h"

namespace fusewright::runtime {

/// Holds the outputs of `function(arguments)`, on any device, against the reference interpreter, and
/// describes the first mismatch. Outputs of more than `max_elements` are sampled. `coverage` is told how much
/// of each output was compared, and `is_quick` gives up on outputs that depend on very many elements.
std::optional<std::string> find_mismatch(const Function& function, const std::vector<Argument>& arguments,
                                         const std::vector<Tensor>& outputs, int64_t max_elements,
                                         int threads = 1,
                                         std::vector<reference::Coverage>* coverage = nullptr,
                                         bool is_quick = false);

}  // namespace fusewright::runtime
