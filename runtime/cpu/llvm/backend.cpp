#include "runtime/backend.h"

#include <fusewright/device.h>
#include <llvm/Config/llvm-config.h>

#include <algorithm>
#include <cstdlib>

#include "runtime/cpu/llvm/codegen.h"
#include "runtime/cpu/llvm/link.h"
#include "runtime/locks.h"
#include "runtime/targets.h"

namespace fusewright::runtime {
namespace {

// LLVM splits vectors that are wider than the host's.
int runnable_bytes(const Target& target) { return std::min(target.vector_bytes, host().vector_bytes); }

int chosen_vector_bytes() {
  const char* setting = std::getenv("FUSEWRIGHT_VECTOR_BYTES");
  if (!setting || !*setting) return host().vector_bytes;
  for (int bytes : {16, 32, 64})
    if (setting == std::to_string(bytes)) return bytes;
  throw Error("FUSEWRIGHT_VECTOR_BYTES: needs 16, 32 or 64, not '{}'", setting);
}

class CpuBackend final : public Backend {
 public:
  Target target(Device) const override { return cpu_target(chosen_vector_bytes()); }

  std::string compile(const std::string& source, const Target& target) const override {
    return generate_code(source, runnable_bytes(target), CodeForm::object);
  }

  std::string recipe(const Target& target) const override { return code_recipe(runnable_bytes(target)); }

  std::shared_ptr<const Kernel> load(const std::string& code, const std::string& name,
                                     Device) const override {
    return link_kernel(code, name);
  }

  std::optional<std::string> listing(const std::string& source, const Target& target) const override {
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
  static Lazy<CpuBackend> backend;
  return backend.get();
}

}  // namespace fusewright::runtime
