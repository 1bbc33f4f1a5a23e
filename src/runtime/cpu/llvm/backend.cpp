#include "runtime/backend.h"

#include <fusewright/device.h>
#include <llvm/Config/llvm-config.h>
#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <shared_mutex>

#include "runtime/cpu/llvm/codegen.h"
#include "runtime/cpu/llvm/link.h"

namespace fusewright::runtime {
namespace {

// A fork waits until no thread is inside LLVM, so that the child inherits none of LLVM's locks held.
std::shared_mutex inside_llvm;
[[maybe_unused]] const int kForkHandler = pthread_atfork(
    [] { inside_llvm.lock(); }, [] { inside_llvm.unlock(); }, [] { std::construct_at(&inside_llvm); });

int chosen_vector_bytes() {
  const char* setting = std::getenv("FUSEWRIGHT_VECTOR_BYTES");
  if (!setting || !*setting) return host().vector_bytes;
  for (int bytes : {16, 32, 64})
    if (setting == std::to_string(bytes)) return bytes;
  throw Error("FUSEWRIGHT_VECTOR_BYTES: needs 16, 32 or 64, not '{}'", setting);
}

class CpuBackend final : public Backend {
 public:
  Target target(Device) const override {
    std::shared_lock lock(inside_llvm);
    return {.kind = Target::Kind::cpu, .vector_bytes = chosen_vector_bytes()};
  }

  std::string compile(const std::string& source, const Target& target) const override {
    std::shared_lock lock(inside_llvm);
    // LLVM splits vectors that are wider than the host's.
    return generate_code(source, std::min(target.vector_bytes, host().vector_bytes), CodeForm::object);
  }

  std::shared_ptr<const Kernel> load(const std::string& code, const std::string& name,
                                     Device) const override {
    std::shared_lock lock(inside_llvm);
    return link_kernel(code, name);
  }

  std::optional<std::string> listing(const std::string& source, const Target& target) const override {
    std::shared_lock lock(inside_llvm);
    return generate_code(source, target.vector_bytes, CodeForm::assembly);
  }

  std::vector<std::string> describe() const override {
    int vector_bytes = target(cpu).vector_bytes;
    return {fmt::format("cpu: {}, {}-byte vectors, {} threads", host().cpu, vector_bytes, threads()),
            "LLVM: " LLVM_VERSION_STRING};
  }
};

}  // namespace

// Visible, like the rest of the library; only LLVM is hidden.
[[gnu::visibility("default")]] const Backend& cpu_backend() {
  static const auto* backend = new CpuBackend;  // Never destroyed, so that it can be used during exit.
  return *backend;
}

}  // namespace fusewright::runtime
