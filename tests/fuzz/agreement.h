#pragma once

#include <fusewright/function.h>

#include <optional>
#include <string>

#include "compiler/reference/reference.h"

namespace fusewright::fuzz {

/// The reference allows a sum a range of values, but a call must settle on one. So this checks each output
/// again, with the others taken as exact where it reads them: a copy or a view must then match to the bit.
/// The arguments are on the host.
std::optional<std::string> find_disagreement(const Function& function, const std::vector<Argument>& arguments,
                                             const std::vector<Tensor>& outputs);

/// Borrows tensors that are on the host.
std::vector<reference::Argument> for_reference(const std::vector<Argument>& arguments);

}  // namespace fusewright::fuzz
