// The CPU back end of a library that is built without LLVM.

#ifdef FUSEWRIGHT_WITHOUT_LLVM

#include "runtime/backend.h"
#include "runtime/locks.h"

namespace fusewright::runtime {
namespace {

constexpr std::string_view kAbsent =
    "cpu: this build has no LLVM, so CPU tensors are only storage; configure with -DFUSEWRIGHT_LLVM=ON";

class AbsentBackend final : public Backend {
 public:
  Target target(Device) const override { throw Error("{}", kAbsent); }
  std::string compile(const std::string&, const Target&) const override { throw Error("{}", kAbsent); }
  std::string recipe(const Target&) const override { throw Error("{}", kAbsent); }
  std::shared_ptr<const Kernel> load(const std::string&, const std::string&, Device) const override {
    throw Error("{}", kAbsent);
  }
  std::optional<std::string> listing(const std::string&, const Target&) const override { return {}; }
  std::vector<std::string> describe() const override { return {std::string(kAbsent)}; }
};

}  // namespace

std::string cpu_object_of(const NamedSource&, const std::vector<NamedSource>&, const Target&) {
  throw Error("{}", kAbsent);
}

const Backend& cpu_backend() {
  static Lazy<AbsentBackend> backend;
  return backend.get();
}

}  // namespace fusewright::runtime

#endif
