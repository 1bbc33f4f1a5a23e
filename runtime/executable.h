#pragma once

#include <fusewright/prepared.h>

#include "compiler/compile.h"
#include "runtime/backend.h"

namespace fusewright::runtime {

std::vector<Prepared::Output> outputs_of(const Program& program, Device device);

/// A program with its kernels loaded, less all that running does not need.
class Executable {
 public:
  using Output = Prepared::Output;

  Executable(Program program, const Target& target, Device device);

  /// New tensors for the outputs, or views of the arguments where the function returns those.
  std::vector<Tensor> make_outputs(detail::Arguments arguments) const;
  void run(detail::Arguments arguments, std::span<const Tensor> outputs) const;
  void run(std::span<const Prepared::Slot> given, const Allocator& allocator,
           Prepared::BadIndex on_gpu) const;

  const std::vector<Output>& outputs() const { return outputs_; }

 private:
  struct Step {
    Launch launch;
    std::shared_ptr<const Kernel> kernel;
  };

  template <class NumberOf, class AddressOf, class Allocate>
  void run_steps(NumberOf number_of, AddressOf given_address, Allocate allocate,
                 Prepared::BadIndex on_gpu) const;

  Device device_;
  int first_temporary_;
  std::vector<int64_t> temporary_bytes_;
  std::vector<std::pair<int, ir::NumberRange>> ranges_;
  std::vector<IndexCheck> index_checks_;
  std::vector<Output> outputs_;
  std::vector<Step> steps_;
};

}  // namespace fusewright::runtime
