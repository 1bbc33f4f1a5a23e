#pragma once

// The CUDA C that kernels are built from. A helper's code is included if the kernel mentions its name.

#include <span>
#include <string>
#include <string_view>

namespace fusewright::cudagen {

struct Helper {
  std::string_view name;
  std::string_view code;
};

std::span<const Helper> memory_helpers();
std::span<const Helper> math_helpers();
std::span<const Helper> reduction_helpers();
std::span<const Helper> scan_helpers();
std::span<const Helper> scatter_helpers();

/// The definitions that `code` uses, and those that they use. Generated kernels include no headers.
std::string prelude_for(std::string_view code);

}  // namespace fusewright::cudagen
