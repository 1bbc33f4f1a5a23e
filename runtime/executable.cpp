#include "runtime/executable.h"

#include <array>

#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"
#include "runtime/cuda/pool.h"
#include "runtime/index_faults.h"
#include "runtime/kernel_cache.h"
#include "runtime/memory.h"
#include "runtime/stats.h"
#include "runtime/tensor_impl.h"

namespace fusewright::runtime {
namespace {

void note_uses(detail::Arguments arguments, std::span<const Tensor> outputs) {
  for (const detail::ArgumentRef& argument : arguments) {
    if (argument.tensor) gpu::note_use(argument.tensor->impl().owner);
  }
  for (const Tensor& output : outputs) gpu::note_use(output.impl().owner);
}

}  // namespace

std::vector<Prepared::Output> outputs_of(const Program& program, Device device) {
  std::vector<Prepared::Output> outputs;
  for (const passes::Layout& layout : program.outputs) {
    const ir::Node& node = program.graph[program.graph.outputs[outputs.size()]];
    outputs.push_back({{node.shape, node.dtype, device, layout.strides}, layout.view_of, layout.offset});
  }
  return outputs;
}

Executable::Executable(Program program, const Target& target, Device device)
    : device_(device),
      first_temporary_(program.first_temporary()),
      ranges_(std::move(program.graph.ranges)),
      index_checks_(std::move(program.index_checks)),
      outputs_(outputs_of(program, device)) {
  const auto kernels = kernels_for(program.launches, target, device);
  bool has_temporaries = false;  // A call without them allocates no list either.
  for (Launch& launch : program.launches) {
    std::string().swap(launch.source);  // Unlike `clear`, this frees it.
    if (!launch.allocate.empty()) has_temporaries = true;
    steps_.push_back({std::move(launch), kernels[steps_.size()]});
  }
  for (size_t i = 0; has_temporaries && i < program.temporaries.size(); ++i)
    temporary_bytes_.push_back(program.temporaries[i].bytes);
}

std::vector<Tensor> Executable::make_outputs(detail::Arguments arguments) const {
  std::vector<Tensor> tensors;
  tensors.reserve(outputs_.size());
  for (const Output& output : outputs_) {
    int size = size_of(output.spec.dtype);
    if (output.view_of) {
      const Tensor::Impl& base = arguments[*output.view_of].tensor->impl();
      tensors.push_back(
          make_tensor(output.spec, base.data + output.offset * size, base.owner, base.read_only));
    } else {
      std::shared_ptr<void> memory = allocate(ir::numel(output.spec.shape) * size, device_);
      auto* data = static_cast<std::byte*>(memory.get());
      tensors.push_back(make_tensor(output.spec, data, std::move(memory)));
    }
  }
  return tensors;
}

template <class NumberOf, class AddressOf, class Allocate>
void Executable::run_steps(NumberOf number_of, AddressOf given_address, Allocate allocate,
                           Prepared::BadIndex on_gpu) const {
  for (const auto& [argument, range] : ranges_) range.check(number_of(argument));
  std::vector<std::shared_ptr<void>> temporaries(temporary_bytes_.size());
  auto address_of = [&](int buffer) -> const void* {
    return buffer < first_temporary_ ? given_address(buffer) : temporaries[buffer - first_temporary_].get();
  };
  IndexFaults faults(index_checks_, device_, on_gpu);
  std::array<int64_t, kMaxParameters> slots;
  for (const Step& step : steps_) {
    for (int buffer : step.launch.allocate)
      temporaries[buffer - first_temporary_] = allocate(temporary_bytes_[buffer - first_temporary_], device_);
    int64_t* slot = slots.data();
    for (const Parameter& parameter : step.launch.parameters) {
      switch (parameter.kind) {
        case Parameter::Kind::fixed: *slot++ = parameter.value; break;
        case Parameter::Kind::number: *slot++ = ir::bits_of(number_of(parameter.index)); break;
        case Parameter::Kind::buffer:
          *slot++ = parameter.index == kFaultBuffer
                        ? reinterpret_cast<int64_t>(faults.place(parameter.value))
                        : reinterpret_cast<int64_t>(address_of(parameter.index)) + parameter.value;
          break;
      }
    }
    step.kernel->run(step.launch, slots.data());
    for (int buffer : step.launch.release) temporaries[buffer - first_temporary_].reset();
  }
  count(Counter::launches, std::ssize(steps_));
  faults.throw_if_any();
}

void Executable::run(detail::Arguments arguments, std::span<const Tensor> outputs) const {
  if (device_.is_cuda()) note_uses(arguments, outputs);
  auto address_of = [&](size_t buffer) -> void* {
    bool is_argument = buffer < arguments.size();
    return (is_argument ? *arguments[buffer].tensor : outputs[buffer - arguments.size()]).impl().data;
  };
  run_steps([&](int argument) { return arguments[argument].number; }, address_of, allocate,
            Prepared::BadIndex::error);
}

void Executable::run(std::span<const Prepared::Slot> given, const Allocator& allocator,
                     Prepared::BadIndex on_gpu) const {
  run_steps([&](int argument) { return given[argument].number; },
            [&](int buffer) { return given[buffer].data; },
            [&](size_t bytes, Device device) {
              return allocator ? allocate_from(allocator, bytes, device) : allocate(bytes, device);
            },
            on_gpu);
}

}  // namespace fusewright::runtime
