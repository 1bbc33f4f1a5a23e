#include "runtime/cuda/nvrtc.h"

#include <glob.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/library.h"
#include "runtime/environment.h"
#include "runtime/locks.h"

namespace fusewright::runtime::gpu {
namespace {

// Without a driver NVRTC only writes listings, and any version will do.
constexpr int kNewestKnownMajor = 13;

std::vector<std::string> matching_paths(const std::string& pattern) {
  glob_t found = {};
  glob(pattern.c_str(), 0, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

/// A driver cannot load code from an NVRTC of a later major version.
int newest_usable_major() {
  try {
    return driver().version / 1000;
  } catch (const Error&) {
    return kNewestKnownMajor;
  }
}

/// Newest first; within a version, the loader's own search and then the usual homes of a toolkit.
std::vector<std::string> candidates(int newest_major) {
  std::vector<std::string> roots;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    if (std::string root = setting_of(variable); !root.empty()) roots.push_back(root);
  }
  roots.insert(roots.end(), {"/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda"});
  std::vector<std::string> paths;
  for (int major = newest_major; major >= kOldestCudaMajor; --major) {
    paths.push_back(fmt::format("libnvrtc.so.{}", major));
    for (const std::string& root : roots) {
      std::ranges::copy(matching_paths(fmt::format("{}/lib*/libnvrtc.so.{}", root, major)),
                        std::back_inserter(paths));
    }
  }
  return paths;
}

void check(const Nvrtc& api, NvrtcResult result) {
  if (result != NvrtcResult::success) throw Error("cuda: NVRTC failed: {}", api.get_error_string(result));
}

Nvrtc open_at(const std::string& path) {
  // NVRTC opens its builtins by name, which fails in a folder that the loader does not search.
  if (size_t slash = path.rfind('/'); slash != std::string::npos) {
    for (const std::string& builtins : matching_paths(path.substr(0, slash) + "/libnvrtc-builtins.so.*")) {
      dlopen(builtins.c_str(), RTLD_NOW);
    }
  }
  Library library(path);
  Nvrtc api;
#define FUSEWRIGHT_BIND(name, symbol, ...) library.bind(api.name, #symbol);
  FUSEWRIGHT_NVRTC_FUNCTIONS(FUSEWRIGHT_BIND)
#undef FUSEWRIGHT_BIND
  api.path = path;
  check(api, api.get_version(&api.major, &api.minor));
  int count = 0;
  check(api, api.get_architecture_count(&count));
  api.architectures.resize(count);
  check(api, api.get_architectures(api.architectures.data()));
  return api;
}

std::atomic<bool> is_exiting = false;

/// Lets compiles in progress finish, and refuses later ones, before the static objects that NVRTC has made
/// so far are destroyed. (`atexit` is not an option; see cpu/llvm/exit.cpp.)
void stop_compiling_at_exit() {
  on_exit([](int, void*) { is_exiting = true, wait_for_fork_delays(); }, nullptr);
}

Nvrtc open_nvrtc() {
  int newest = newest_usable_major();
  std::string chosen = setting_of("FUSEWRIGHT_LIBNVRTC");
  std::string cause;
  for (const std::string& path : chosen.empty() ? candidates(newest) : std::vector{chosen}) {
    try {
      Nvrtc api = open_at(path);
      if (api.major >= kOldestCudaMajor && api.major <= newest) {
        stop_compiling_at_exit();
        return api;
      }
      cause = fmt::format("{} is version {}", path, api.major);
    } catch (const Error& error) {
      if (cause.empty()) cause = error.what();
    }
  }
  throw Error(
      "cuda: no usable NVRTC ({}); install the CUDA toolkit, or only its cuda-nvrtc package, of a version "
      "from {} to {}, or set FUSEWRIGHT_LIBNVRTC to a libnvrtc.so such as the one that PyTorch brings",
      cause, kOldestCudaMajor, newest);
}

using SizeGetter = NvrtcResult (*)(Program, size_t*);
using Getter = NvrtcResult (*)(Program, char*);

std::string fetch(Program program, SizeGetter get_size, Getter get) {
  size_t size = 0;
  check(nvrtc(), get_size(program, &size));
  std::string bytes(size, '\0');
  check(nvrtc(), get(program, bytes.data()));
  return bytes;
}

std::string without_terminator(std::string text) {
  if (text.ends_with('\0')) text.pop_back();
  return text;
}

std::vector<const char*> fixed_options(const Nvrtc& api) {
  // The emitter writes each FMA itself, so that a value has the same bits in every kernel.
  std::vector<const char*> options = {"-std=c++17", "--fmad=false"};
  // NVRTC's own disk cache would make compile times look better than they are. Its declarations of textures
  // and the runtime API, which no kernel uses, take it 10 ms to parse.
  if (std::pair(api.major, api.minor) >= std::pair(12, 9))
    options.insert(options.end(), {"--no-cache", "--minimal"});
  return options;
}

std::string compile(const std::string& source, const std::string& architecture, SizeGetter get_size,
                    Getter get) {
  ForkDelay delay;
  if (is_exiting) throw Error("cuda: cannot compile a kernel while the process exits");
  const Nvrtc& api = nvrtc();
  Program program = nullptr;
  check(api, api.create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  std::unique_ptr<Program, NvrtcResult (*)(Program*)> owner(&program, api.destroy);

  std::string target = "--gpu-architecture=" + architecture;
  std::vector<const char*> options = fixed_options(api);
  options.push_back(target.c_str());
  NvrtcResult result = api.compile(program, static_cast<int>(options.size()), options.data());
  // NVRTC makes many of its static objects only during its first compile.
  if (static std::atomic_flag has_compiled; !has_compiled.test_and_set()) stop_compiling_at_exit();
  if (result != NvrtcResult::success) {
    throw Error("cuda: NVRTC could not compile a kernel for {}: {}\n{}", architecture,
                api.get_error_string(result),
                without_terminator(fetch(program, api.get_log_size, api.get_log)));
  }
  return fetch(program, get_size, get);
}

}  // namespace

const Nvrtc& nvrtc() {
  static Lazy<Nvrtc> opened;
  return opened.get(open_nvrtc);
}

bool makes_cubins_for(int sm) {
  const Nvrtc& api = nvrtc();
  // Version 12.0 crashes as it assembles some scans for sm_90.
  if (sm >= 90 && std::pair(api.major, api.minor) < std::pair(12, 1)) return false;
  return std::ranges::binary_search(api.architectures, sm);
}

std::string compile_to_binary(const std::string& source, int sm) {
  if (!makes_cubins_for(sm)) return compile_to_ptx(source, sm);
  return compile(source, fmt::format("sm_{}", sm), nvrtc().get_cubin_size, nvrtc().get_cubin);
}

std::string binary_recipe(int sm) {
  const Nvrtc& api = nvrtc();
  return fmt::format("NVRTC {}.{} {} sm_{} {}", api.major, api.minor, api.path, sm,
                     fmt::join(fixed_options(api), " "));
}

std::string compile_to_ptx(const std::string& source, int sm) {
  const Nvrtc& api = nvrtc();
  auto later = std::ranges::upper_bound(api.architectures, sm);
  if (later == api.architectures.begin()) {
    throw Error("cuda: NVRTC {}.{} cannot compile for sm_{}", api.major, api.minor, sm);
  }
  return without_terminator(
      compile(source, fmt::format("compute_{}", later[-1]), api.get_ptx_size, api.get_ptx));
}

}  // namespace fusewright::runtime::gpu
