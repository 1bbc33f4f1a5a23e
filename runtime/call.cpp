#include "runtime/call.h"

#include <fusewright/prepared.h>

#include "compiler/ir/shape.h"
#include "runtime/locks.h"
#include "runtime/overlap.h"

namespace fusewright::runtime {
namespace {

using detail::ArgumentRef;

// Apart, so that the check is small enough to be inlined into a warm call.
[[noreturn]] void refuse_undefined(const Call& call, std::string_view role, size_t position) {
  throw Error("{}: {} {} is an undefined tensor", call.name(), role, position);
}

inline const Tensor::Impl& defined(const Call& call, const Tensor& tensor, std::string_view role,
                                   size_t position) {
  if (!tensor.defined()) refuse_undefined(call, role, position);
  return tensor.impl();
}

std::optional<Spec> spec_of(const Call& call, const ArgumentRef& argument) {
  if (argument.spec) return checked_spec(call.name(), *argument.spec);
  if (!argument.tensor) return std::nullopt;
  return defined(call, *argument.tensor, "argument", &argument - call.arguments.data()).spec;
}

[[gnu::cold]] Digest digest_of_spec(const Call& call, const ArgumentRef& argument) {
  return layout_digest(checked_spec(call.name(), *argument.spec), 0);
}

// Whether two tensors overlap follows from their layouts and the distance between them.
inline void mix_distance(Digest& key, const Tensor::Impl& output, const Tensor::Impl& other,
                         size_t position) {
  if (!ranges_meet(output, other)) return;
  key.mix(static_cast<int64_t>(position));
  key.mix(static_cast<int64_t>(output.begin - other.begin));
}

Memory checked_output(const Call& call, size_t position, const ir::Node& result) {
  const Tensor::Impl& output = (*call.outputs)[position].impl();
  auto refuse = [&](std::string_view why) { return Error("{}: output {} {}", call.name(), position, why); };
  if (output.spec.dtype != result.dtype || output.spec.shape != result.shape) {
    throw OutputMismatchError("{}: output {} is {}, but the function returns {}", call.name(), position,
                              ir::describe(output.spec.dtype, output.spec.shape),
                              ir::describe(result.dtype, result.shape));
  }
  if (output.read_only) throw refuse("is read-only");
  if (overlaps_itself(output)) {
    throw refuse(
        fmt::format("has strides [{}], so its elements overlap", fmt::join(output.spec.strides, ",")));
  }
  for (size_t other = 0; other < position; ++other) {
    if (overlaps(output, (*call.outputs)[other].impl()))
      throw refuse(fmt::format("overlaps output {}", other));
  }
  Memory memory{output.spec.strides, misalignment_of(output.data)};
  for (int i = 0; i < std::ssize(call.arguments); ++i) {
    const Tensor* input = call.arguments[i].tensor;
    if (!input || !ranges_meet(output, input->impl())) continue;
    if (is_same_view(output, input->impl())) {
      memory.same_as.push_back(i);
    } else if (overlaps(output, input->impl())) {
      throw refuse(fmt::format("overlaps argument {} without being the very same view", i));
    }
  }
  return memory;
}

/// A number past the range of i64 keeps only its bits, which is all that a seed needs.
void require_wrapped_numbers_to_be_seeds(const Call& call, const ir::Graph& graph) {
  if (std::ranges::none_of(call.arguments, &Number::is_wrapped, &ArgumentRef::number)) return;
  auto check = [&](ir::NodeId id) {
    if (const auto* scalar = graph[id].as<ir::Scalar>()) call.arguments[scalar->argument].number.checked();
  };
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].is<ir::Random, ir::Call>()) std::ranges::for_each(graph[id].operands, check);
  }
}

}  // namespace

std::string_view Call::name() const {
  if (!definition.name.empty()) return definition.name;
  return definition.eager ? "eager" : "fused";
}

Digest key_of(const Call& call) {
  Digest key{1, 1};
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    const ArgumentRef& argument = call.arguments[i];
    if (argument.tensor) {
      key.mix(defined(call, *argument.tensor, "argument", i).layout);
    } else if (argument.spec) {
      key.mix(digest_of_spec(call, argument));
    } else {
      key.mix(2 * static_cast<int64_t>(argument.number.dtype()) + argument.number.is_wrapped());
    }
  }
  if (!call.outputs) return key;
  std::span<const Tensor> outputs = *call.outputs;
  key.mix(-1 - std::ssize(outputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor::Impl& output = defined(call, outputs[i], "output", i);
    key.mix(output.layout);
    if (output.read_only) key.mix(-1);
    for (size_t other = 0; other < call.arguments.size(); ++other) {
      if (const Tensor* input = call.arguments[other].tensor) mix_distance(key, output, input->impl(), other);
    }
    for (size_t other = 0; other < i; ++other) mix_distance(key, output, outputs[other].impl(), ~other);
  }
  return key;
}

Device device_of(const Call& call) {
  std::optional<Device> common;
  size_t first = 0;
  std::string_view first_role;
  auto meet = [&](Device device, std::string_view role, size_t position) {
    if (!common) std::tie(common, first_role, first) = std::tuple(device, role, position);
    if (device == *common) return;
    throw Error("{}: {} {} is on {}, but {} {} is on {}; move one with Tensor::to", call.name(), role,
                position, device, first_role, first, *common);
  };
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    const ArgumentRef& argument = call.arguments[i];
    if (argument.spec) meet(argument.spec->device, "argument", i);
    if (argument.tensor) meet(defined(call, *argument.tensor, "argument", i).spec.device, "argument", i);
  }
  for (size_t i = 0; call.outputs && i < call.outputs->size(); ++i)
    meet((*call.outputs)[i].device(), "output", i);
  return common.value_or(cpu);
}

ir::Graph trace(const Call& call) {
  std::vector<ops::ArgumentType> types;
  for (const ArgumentRef& argument : call.arguments) {
    std::optional<Spec> spec = spec_of(call, argument);
    types.push_back(spec ? ops::ArgumentType{spec->dtype, std::move(spec->shape)}
                         : ops::ArgumentType{argument.number.dtype(), {}, true});
  }
  const int arity = call.definition.arity;
  if (arity > 0 && std::ssize(types) > arity && std::ranges::all_of(types, &ops::ArgumentType::is_number)) {
    throw Error(
        "{}: the function takes {} argument{}, got {} numbers; a vector is a list of arguments, and "
        "fw::tensor(values, shape) makes one tensor of it",
        call.name(), arity, arity == 1 ? "" : "s", types.size());
  }
  ir::Graph graph = ops::trace(call.definition, types);
  require_wrapped_numbers_to_be_seeds(call, graph);
  return graph;
}

Program compile(const Call& call, const Target& target) {
  ir::Graph graph = trace(call);
  Request request{std::string(call.name()), call.definition.eager, target, {}, {}};
  request.target.batch_invariant = call.definition.batch_invariant;
  for (const ArgumentRef& argument : call.arguments) {
    request.arguments.push_back({spec_of(call, argument).value_or(Spec{}).strides,
                                 argument.tensor ? misalignment_of(argument.tensor->data()) : 0});
  }
  if (call.outputs) {
    if (call.outputs->size() != graph.outputs.size()) {
      throw Error("{}: `into` was given {} outputs, but the function returns {}", call.name(),
                  call.outputs->size(), graph.outputs.size());
    }
    request.outputs.emplace();
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      request.outputs->push_back(checked_output(call, i, graph[graph.outputs[i]]));
    }
  }
  ForkDelay delay;  // The compiler makes its tables on first use.
  return fusewright::compile(graph, request);
}

}  // namespace fusewright::runtime
