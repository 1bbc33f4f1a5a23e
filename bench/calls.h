#pragma once

// From a workload's calls, which name their arguments by position, to calls that can be run or planned.

#include <fusewright/bench.h>

#include <string_view>

#include "bench/traffic.h"

namespace fusewright::bench {

/// A call with its arguments and ready outputs.
class BoundCall {
 public:
  /// Runs the function once, to learn what its outputs are. Those that it then gets are poisoned.
  BoundCall(const Call& call, std::vector<Argument> arguments);
  /// The same call on other buffers of the same kind.
  BoundCall(const BoundCall& model, std::vector<Argument> arguments);
  BoundCall(BoundCall&&) = default;

  void run() const {
    if (kernels_ > 0) {
      call_.function.into(outputs_, detail::Arguments(borrowed_));
    } else {
      call_.function(detail::Arguments(borrowed_));
    }
  }

  const std::vector<Argument>& arguments() const { return arguments_; }
  /// As `instructions_in` counts them.
  double instructions() const;
  /// It leaves out the tensors that the outputs do not depend on. Of one that only indices reach, it counts
  /// no more than they can address.
  Traffic traffic() const;
  const std::vector<Tensor>& outputs() const { return outputs_; }
  /// Zero for a function that only returns views, which `into` would have to copy.
  int kernels() const { return kernels_; }

 private:
  /// Replaces the outputs, and the arguments that are overwritten, with memory of this call's own.
  void take_memory();

  Call call_;
  std::vector<Argument> arguments_;
  std::vector<detail::ArgumentRef> borrowed_;
  std::vector<Tensor> outputs_;
  int kernels_;
};

/// The call's arguments, out of the inputs and the earlier outputs.
std::vector<Argument> arguments_of(const Call& call, const std::vector<Argument>& values);

/// Each call's arguments, with specs for the outputs of earlier ones. The inputs are specs and numbers.
std::vector<std::vector<Argument>> planned_arguments(const std::vector<Call>& calls,
                                                     std::vector<Argument> values);

/// The calls' plans for a target such as "cpu" or "sm_90". The inputs are specs and numbers.
std::vector<Plan> plans_for(std::string_view target, const std::vector<Call>& calls,
                            std::vector<Argument> values);

/// The fuzzer may leave out the check, which takes most of the time on its large graphs.
Comparison measure(const Workload& workload, const std::vector<Argument>& inputs, const Options& options,
                   bool checks);

}  // namespace fusewright::bench
