#pragma once

#include <string>
#include <string_view>

namespace emulator {

/// CUDA C as C++ that compiles after prelude.cuh, on the same lines: inline PTX becomes calls, and each
/// kernel is exported. What it cannot translate is left for the compiler to reject.
std::string translate(std::string_view source);

}  // namespace emulator
