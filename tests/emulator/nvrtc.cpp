// The emulated NVRTC. It builds each kernel into a shared library with g++, and keeps it under the hash of
// all that went into it. The code that it hands back is that library's path.

#include "runtime/cuda/nvrtc.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "emulator/state.h"
#include "emulator/translate.h"
#include "runtime/digest.h"

struct _nvrtcProgram {
  std::string source;
  std::string log = {};
  std::string library = {};
};

namespace emulator {

using namespace fusewright::runtime;
using namespace fusewright::runtime::gpu;

#define EMULATOR_DECLARE(name, symbol, Returned, ...) extern "C" Returned symbol(__VA_ARGS__);
FUSEWRIGHT_NVRTC_FUNCTIONS(EMULATOR_DECLARE)
#undef EMULATOR_DECLARE

namespace {

constexpr int kArchitectures[] = {75, 80, 86, 89, 90, 100, 120};

constexpr const char* kCommand[] = {
    EMULATOR_COMPILER, "-std=c++17", "-w", "-ffp-contract=off", "-fno-strict-aliasing",
    // Most kernels run once on little data, so the time to build them matters most.
    "-O0", "-pipe", "-fno-exceptions", "-fno-asynchronous-unwind-tables", "-fno-stack-protector", "-nostdinc",
    "-shared", "-fPIC", "-nostdlib", "-fno-use-linker-plugin", "-fvisibility=hidden",
    // Only `__shared__` arrays are left in .bss, which is poisoned before each block.
    "-fno-zero-initialized-in-bss", "-fno-gnu-unique",
    // Each access through a pointer calls the emulator, which knows every allocation.
    "-fsanitize=kernel-address,alignment,bounds", "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-stack=0", "--param=asan-globals=0"};

std::string read_file(const std::string& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

bool run_compiler(const std::string& source, const std::string& library, const std::string& log) {
  std::vector<const char*> arguments(std::begin(kCommand), std::end(kCommand));
  arguments.insert(arguments.end(), {source.c_str(), "-o", library.c_str(), nullptr});
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644);
  pid_t child = 0;
  int status =
      posix_spawn(&child, arguments[0], &actions, nullptr, const_cast<char**>(arguments.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  return status == 0 && waitpid(child, &status, 0) == child && status == 0;
}

bool build(_nvrtcProgram& program, int sm) {
  static const auto* const prelude = new std::string(read_file(EMULATOR_PRELUDE));
  std::string text = fmt::format("// {}\n#define __CUDA_ARCH__ {}0\n{}\n#line 1 \"kernel.cu\"\n{}",
                                 fmt::join(kCommand, " "), sm, *prelude, translate(program.source));
  Digest digest = digest_of(std::as_bytes(std::span(text)));
  program.library = fmt::format("{}/{:016x}{:016x}.so", EMULATOR_CACHE, digest.high, digest.low);
  if (access(program.library.c_str(), R_OK) == 0) return true;

  // Built under a name of this thread's own and then renamed, so that nobody sees half a file.
  mkdir(EMULATOR_CACHE, 0755);
  std::string partial = fmt::format("{}.{}", program.library, gettid());
  std::string source = partial + ".cpp", log = partial + ".log";
  std::ofstream(source) << text;
  bool built =
      run_compiler(source, partial, log) && std::rename(partial.c_str(), program.library.c_str()) == 0;
  if (!built) program.log = fmt::format("{} failed\n{}", EMULATOR_COMPILER, read_file(log));
  std::remove(source.c_str());
  std::remove(log.c_str());
  return built;
}

NvrtcResult size_of(const std::string& text, size_t* size) {
  *size = text.size() + 1;
  return NvrtcResult::success;
}

NvrtcResult copy_of(const std::string& text, char* copy) {
  std::memcpy(copy, text.c_str(), text.size() + 1);
  return NvrtcResult::success;
}

}  // namespace

NvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = state().settings.nvrtc_major;
  *minor = state().settings.nvrtc_minor;
  return NvrtcResult::success;
}

const char* nvrtcGetErrorString(NvrtcResult result) {
  return result == NvrtcResult::compilation ? "NVRTC_ERROR_COMPILATION" : "NVRTC_ERROR_INVALID_OPTION";
}

NvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = std::size(kArchitectures);
  return NvrtcResult::success;
}

NvrtcResult nvrtcGetSupportedArchs(int* architectures) {
  std::ranges::copy(kArchitectures, architectures);
  return NvrtcResult::success;
}

NvrtcResult nvrtcCreateProgram(Program* program, const char* source, const char*, int, const char* const*,
                               const char* const*) {
  std::lock_guard lock(state().mutex);
  ++state().counts.programs;
  *program = new _nvrtcProgram{source};
  return NvrtcResult::success;
}

NvrtcResult nvrtcDestroyProgram(Program* program) {
  std::lock_guard lock(state().mutex);
  --state().counts.programs;
  delete *program;
  *program = nullptr;
  return NvrtcResult::success;
}

NvrtcResult nvrtcCompileProgram(Program program, int count, const char* const* options) {
  int sm = 0;
  bool contracts = true;
  for (std::string_view option : std::span(options, count)) {
    if (option.starts_with("--gpu-architecture="))
      sm = std::stoi(std::string(option.substr(option.find('_') + 1)));
    if (option == "--fmad=false") contracts = false;
  }
  if (contracts || std::ranges::count(kArchitectures, sm) == 0) {
    program->log = "the emulator needs --fmad=false and an architecture that it knows";
    return NvrtcResult::invalid_option;
  }
  if (state().settings.before_compile) program->log = state().settings.before_compile();
  return program->log.empty() && build(*program, sm) ? NvrtcResult::success : NvrtcResult::compilation;
}

NvrtcResult nvrtcGetProgramLogSize(Program program, size_t* size) { return size_of(program->log, size); }
NvrtcResult nvrtcGetProgramLog(Program program, char* log) { return copy_of(program->log, log); }
NvrtcResult nvrtcGetPTXSize(Program program, size_t* size) { return size_of(program->library, size); }
NvrtcResult nvrtcGetPTX(Program program, char* code) { return copy_of(program->library, code); }
NvrtcResult nvrtcGetCUBINSize(Program program, size_t* size) { return size_of(program->library, size); }
NvrtcResult nvrtcGetCUBIN(Program program, char* code) { return copy_of(program->library, code); }

}  // namespace emulator
