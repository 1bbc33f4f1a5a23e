#pragma once

// What the runtime needs from each kind of device.

#include <fusewright/spec.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/launch.h"
#include "compiler/target.h"

namespace fusewright::runtime {

/// Code that is loaded on one device, until this is destroyed.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// Runs on the CPU, or queues on the current stream. `slots` has an entry for each parameter.
  virtual void run(const Launch& launch, int64_t* slots) const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// Throws, with the cause and the remedy, if kernels cannot run on the device.
  virtual Target target(Device device) const = 0;
  /// Source to machine code: an object file, a cubin, or PTX where NVRTC can make no cubin.
  virtual std::string compile(const std::string& source, const Target& target) const = 0;
  /// All that `compile`'s result depends on besides the source: the compiler, its version and its options.
  virtual std::string recipe(const Target& target) const = 0;
  virtual std::shared_ptr<const Kernel> load(const std::string& code, const std::string& name,
                                             Device device) const = 0;
  /// Assembly or PTX for people to read, if the compiler is present. It needs no device.
  virtual std::optional<std::string> listing(const std::string& source, const Target& target) const = 0;
  /// Lines for `fusewright info`: devices and versions, and for anything missing, why and how to get it.
  virtual std::vector<std::string> describe() const = 0;
};

const Backend& cpu_backend();
const Backend& cuda_backend();

/// LLVM IR, and the name of the function that it defines.
struct NamedSource {
  std::string name, source;
};
/// One object file, in which only `entry` is visible. That calls the kernels `kernel0`, `kernel1` and so on.
std::string cpu_object_of(const NamedSource& entry, const std::vector<NamedSource>& kernels,
                          const Target& target);

inline const Backend& backend_for(bool is_cuda) { return is_cuda ? cuda_backend() : cpu_backend(); }

}  // namespace fusewright::runtime
