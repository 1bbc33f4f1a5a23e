#pragma once

#include <fusewright/print.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace fusewright {

/// What a function becomes for one set of arguments. Printing it shows the graph, each kernel's schedule
/// and bytes, and the reason for every cut.
class Plan {
 public:
  struct Impl;

  class Kernel {
   public:
    Kernel(std::string name, std::string source, std::string schedule, int64_t bytes, double busy_lanes = 1)
        : name_(std::move(name)),
          source_(std::move(source)),
          schedule_(std::move(schedule)),
          bytes_(bytes),
          busy_lanes_(busy_lanes) {}

    const std::string& name() const { return name_; }
    /// CUDA C or LLVM IR.
    const std::string& source() const { return source_; }
    const std::string& schedule() const { return schedule_; }
    /// The bytes that it reads and writes, each counted once.
    int64_t bytes() const { return bytes_; }
    /// The share of its vectors' lanes, or of its threads' places, that have an element to work on.
    double busy_lanes() const { return busy_lanes_; }

   private:
    std::string name_, source_, schedule_;
    int64_t bytes_;
    double busy_lanes_;
  };

  explicit Plan(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  /// In launch order.
  const std::vector<Kernel>& kernels() const&;
  std::vector<Kernel> kernels() const&& { return kernels(); }
  /// The most memory that the call holds in temporaries at one time.
  int64_t scratch_bytes() const;
  /// The kernels' bytes over the least that could move: what is needed of each input, and each output, once.
  double bytes_over_floor() const;
  /// Writes plan.txt, and per kernel a .cu (with .ptx where NVRTC is present), or a .ll and a .s.
  void dump(const std::string& directory) const;
  /// Writes NAME.h, with NAME.cu for a GPU or NAME.o for the CPU: one C function that runs this plan, and
  /// needs nothing of ours.
  void export_to(const std::string& directory) const;

  friend std::string to_string(const Plan& plan);

 private:
  std::shared_ptr<const Impl> impl_;
};

template <>
inline constexpr bool kPrintable<Plan> = true;

}  // namespace fusewright
