#pragma once

// NVRTC, NVIDIA's run-time compiler. It is opened at run time as the driver is, and works without a GPU.

#include <cstddef>
#include <string>
#include <vector>

struct _nvrtcProgram;

namespace fusewright::runtime::gpu {

using Program = _nvrtcProgram*;
enum class NvrtcResult { success = 0, invalid_option = 5, compilation = 6 };

// Each row is our name, the symbol, the result and the parameters.
#define FUSEWRIGHT_NVRTC_FUNCTIONS(X)                                                                     \
  X(get_version, nvrtcVersion, NvrtcResult, int*, int*)                                                   \
  X(get_error_string, nvrtcGetErrorString, const char*, NvrtcResult)                                      \
  X(get_architecture_count, nvrtcGetNumSupportedArchs, NvrtcResult, int*)                                 \
  X(get_architectures, nvrtcGetSupportedArchs, NvrtcResult, int*)                                         \
  X(create, nvrtcCreateProgram, NvrtcResult, Program*, const char*, const char*, int, const char* const*, \
    const char* const*)                                                                                   \
  X(destroy, nvrtcDestroyProgram, NvrtcResult, Program*)                                                  \
  X(compile, nvrtcCompileProgram, NvrtcResult, Program, int, const char* const*)                          \
  X(get_log_size, nvrtcGetProgramLogSize, NvrtcResult, Program, size_t*)                                  \
  X(get_log, nvrtcGetProgramLog, NvrtcResult, Program, char*)                                             \
  X(get_ptx_size, nvrtcGetPTXSize, NvrtcResult, Program, size_t*)                                         \
  X(get_ptx, nvrtcGetPTX, NvrtcResult, Program, char*)                                                    \
  X(get_cubin_size, nvrtcGetCUBINSize, NvrtcResult, Program, size_t*)                                     \
  X(get_cubin, nvrtcGetCUBIN, NvrtcResult, Program, char*)

struct Nvrtc {
#define FUSEWRIGHT_DECLARE(name, symbol, Returned, ...) Returned (*name)(__VA_ARGS__) = nullptr;
  FUSEWRIGHT_NVRTC_FUNCTIONS(FUSEWRIGHT_DECLARE)
#undef FUSEWRIGHT_DECLARE
  std::string path;
  int major = 0;
  int minor = 0;
  std::vector<int> architectures;  ///< Ascending.
};

/// Throws, with the cause and the remedy, if there is none that suits the driver.
const Nvrtc& nvrtc();

bool makes_cubins_for(int sm);
/// A cubin, or else PTX for the driver to assemble. A failure throws with the compiler's log.
std::string compile_to_binary(const std::string& source, int sm);
std::string compile_to_ptx(const std::string& source, int sm);
/// What `compile_to_binary` depends on besides the source.
std::string binary_recipe(int sm);

}  // namespace fusewright::runtime::gpu
