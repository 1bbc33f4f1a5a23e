#pragma once

#include <string>
#include <string_view>

namespace fusewright::cudagen {

/// The definitions that `code` uses, and those that they use. Generated kernels include no headers.
std::string prelude_for(std::string_view code);

}  // namespace fusewright::cudagen
