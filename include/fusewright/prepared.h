#pragma once

// For bindings to other array libraries, which keep their own tensors and their own cache of calls.

#include <fusewright/device.h>
#include <fusewright/gradients.h>

#include <fusewright/error.h>
#include <optional>

namespace fusewright {
namespace runtime {
class Executable;
}

/// A kernel met an index that is out of range. It ran to its end, and so has written its outputs.
class BadIndexError : public Error {
 public:
  using Error::Error;
};

/// An output that was given to `into` has another shape or type than the function's result.
class OutputMismatchError : public Error {
 public:
  using Error::Error;
};

/// A function compiled for one layout of its arguments, and run on bare addresses.
class Prepared {
 public:
  /// Dense memory that the caller allocates, aligned to 16 bytes, or else a view of an argument.
  struct Output {
    Spec spec;
    std::optional<int> view_of;
    int64_t offset;  ///< From that argument's first element, in elements.
  };

  /// The address of a tensor's first element, or a number.
  struct Slot {
    void* data = nullptr;
    Number number = {};
  };

  /// What an index that is out of range leads to on a GPU. A library whose waits do not go through
  /// `synchronize` would never see the error. The assert ends the CUDA context, as PyTorch's own does.
  enum class BadIndex : uint8_t { error, device_assert };

  /// Traces, compiles and loads. A `Spec` stands for a tensor that is aligned to 16 bytes.
  Prepared(const Function& function, const std::vector<Argument>& arguments);
  /// For `into`, with its checks. Each run's outputs must overlap its arguments just as these do.
  Prepared(const Function& function, const std::vector<Argument>& arguments,
           const std::vector<Tensor>& outputs);

  const std::vector<Output>& outputs() const;

  /// Takes a slot for each argument and then for each output. Nothing checks that a tensor has the layout and
  /// alignment that it was prepared with. Temporaries come from `allocator`, if one is given.
  void run(std::span<const Slot> slots, const Allocator& allocator = nullptr,
           BadIndex on_gpu = BadIndex::error) const;

 private:
  std::shared_ptr<const runtime::Executable> executable_;
  size_t arguments_;
  std::string name_;
};

/// The outputs that `Prepared` would have, without compiling a kernel or touching a device.
std::vector<Prepared::Output> planned_outputs(const Function& function,
                                              const std::vector<Argument>& arguments);

/// Has `check` called between the kernels of every first call, on the calling thread and under none of our
/// locks. What it throws abandons that call, as Ctrl-C should; the kernels compiled so far are kept.
void set_interrupt_check(void (*check)());

/// `vjp(forward, options).flattened(inputs)`, less the arguments that are `absent`: zero cotangents, and
/// inputs and outputs that were not kept. Those only hold their place, an input still with its type and
/// shape.
Function flat_vjp(const Function& forward, VjpOptions options, int inputs, std::vector<bool> absent);

/// Inside a trace: whether the value is a number, and so takes the type of a tensor that it meets.
bool stands_for_number(Value value);

/// Inside a trace: whether a gradient can flow from each of `values` to any of `wrt`.
std::vector<bool> carry_gradients(const std::vector<Value>& values, const std::vector<Value>& wrt);

}  // namespace fusewright
