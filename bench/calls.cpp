#include "bench/calls.h"

#include <fusewright/prepared.h>

#include <set>

#include "bench/buffers.h"
#include "bench/floor_arithmetic.h"
#include "compiler/ir/shape.h"
#include "ops/backward.h"
#include "runtime/call.h"

namespace fusewright::bench {
namespace {

template <class Values>
auto& at(Values& values, int position) {
  if (position < 0 || position >= std::ssize(values)) {
    throw Error("bench: a call names position {}, but there are only {}", position, values.size());
  }
  return values[position];
}

/// Fresh memory laid out as `like`, which may itself be a view of an input.
Tensor empty_like(const Tensor& like) {
  const Strides strides = ir::dense_like(like.shape(), {&like.strides()});
  return empty_strided({like.shape(), like.dtype(), like.device(), strides});
}

/// For each argument and output that is reached through computed indices alone.
std::map<int, int64_t> bytes_addressed(const Program& program) {
  std::map<int, int64_t> bytes;
  std::set<int> is_streamed;
  for (const fusion::Group& group : program.groups) {
    for (const fusion::Access& access : group.body.accesses) {
      bytes[access.buffer] += bytes_moved(group.body, access);
      if (access.index.terms.empty()) is_streamed.insert(access.buffer);
    }
  }
  std::erase_if(bytes, [&](auto entry) {
    return is_streamed.contains(entry.first) || entry.first >= program.first_temporary();
  });
  return bytes;
}

/// Only tensors can be the same memory, so this allocates some, which nothing touches.
Plan plan_in_place(std::string_view target, const Call& call, std::vector<Argument> arguments) {
  std::vector<Tensor> outputs;
  for (const Prepared::Output& output : planned_outputs(call.function, arguments)) {
    const bool overwrites = outputs.size() < call.overwrites.size();
    Argument* input = overwrites ? &at(arguments, call.overwrites[outputs.size()]) : nullptr;
    outputs.push_back(empty_strided(input ? std::get<Spec>(*input) : output.spec));
    if (input) *input = outputs.back();
  }
  return call.function.plan_into_for(target, outputs, arguments);
}

}  // namespace

BoundCall::BoundCall(const Call& call, std::vector<Argument> arguments)
    : call_(call),
      arguments_(std::move(arguments)),
      outputs_(call.function(arguments_)),
      kernels_(std::ssize(call.function.plan(arguments_).kernels())) {
  take_memory();
  if (!call.overwrites.empty())
    kernels_ = std::ssize(call.function.plan_into(outputs_, arguments_).kernels());
  for (size_t i = call.overwrites.size(); kernels_ > 0 && i < outputs_.size(); ++i) poison(outputs_[i]);
}

BoundCall::BoundCall(const BoundCall& model, std::vector<Argument> arguments)
    : call_(model.call_),
      arguments_(std::move(arguments)),
      outputs_(model.outputs_),
      kernels_(model.kernels_) {
  take_memory();
}

void BoundCall::take_memory() {
  for (int i = 0; i < std::ssize(call_.overwrites); ++i) {
    auto* overwritten = std::get_if<Tensor>(&at(arguments_, call_.overwrites[i]));
    if (!overwritten) throw Error("bench: argument {} is overwritten, but is a number", call_.overwrites[i]);
    at(outputs_, i) = *overwritten = clone(*overwritten, overwritten->device());
  }
  for (size_t i = call_.overwrites.size(); kernels_ > 0 && i < outputs_.size(); ++i) {
    outputs_[i] = empty_like(outputs_[i]);
  }
  borrowed_ = detail::borrow(arguments_);
}

Traffic BoundCall::traffic() const {
  const std::vector<bool> is_read =
      ops::arguments_read(runtime::trace({call_.function.definition(), borrowed_}), arguments_.size());
  std::vector<Argument> read;
  for (size_t i = 0; i < arguments_.size(); ++i) {
    if (is_read[i]) read.push_back(arguments_[i]);
  }
  Traffic traffic = traffic_of(read, outputs_);
  const Program program = runtime::compile({call_.function.definition(), borrowed_, outputs_}, Target{});
  const std::map<int, int64_t> addressed = bytes_addressed(program);
  auto excess = [&](int buffer, const Tensor& tensor) {
    return std::max<int64_t>(touched_bytes(tensor.spec()) - addressed.at(buffer), 0);
  };
  for (auto [buffer, bytes] : addressed) {
    const int output = buffer - program.argument_count;
    if (output < 0) {
      traffic.read -= excess(buffer, std::get<Tensor>(arguments_[buffer]));
      continue;
    }
    traffic.written -= excess(buffer, outputs_[output]);
    // Only a write in place has no copy of its base, which is then not read either.
    traffic.read = std::max<int64_t>(traffic.read - touched_bytes(outputs_[output].spec()), 0);
    traffic.in_place = false;
  }
  return traffic;
}

double BoundCall::instructions() const {
  return instructions_in(runtime::trace({call_.function.definition(), borrowed_}));
}

Workload with_backward(const Workload& forward, int inputs, const VjpOptions& options) {
  if (inputs < 1) throw Error("bench: a backward needs at least one input, not {}", inputs);
  auto both = [&](const std::vector<Call>& calls) {
    if (calls.size() != 1 || !calls[0].arguments.empty() || !calls[0].overwrites.empty()) {
      throw Error("bench: a backward needs a workload of one call, on all its inputs and not in place");
    }
    const Backward back = vjp(calls[0].function, options);
    return std::vector<Call>{{back.forward(), ir::sequence(0, inputs)}, {back.flattened(inputs)}};
  };
  return {both(forward.fused), both(forward.eager)};
}

std::vector<Argument> arguments_of(const Call& call, const std::vector<Argument>& values) {
  if (call.arguments.empty()) return values;
  std::vector<Argument> arguments;
  arguments.reserve(call.arguments.size());
  for (int position : call.arguments) arguments.push_back(at(values, position));
  return arguments;
}

std::vector<std::vector<Argument>> planned_arguments(const std::vector<Call>& calls,
                                                     std::vector<Argument> values) {
  std::vector<std::vector<Argument>> lists;
  for (const Call& call : calls) {
    lists.push_back(arguments_of(call, values));
    if (lists.size() == calls.size()) break;
    for (const Prepared::Output& output : planned_outputs(call.function, lists.back()))
      values.emplace_back(output.spec);
  }
  return lists;
}

std::vector<Plan> plans_for(std::string_view target, const std::vector<Call>& calls,
                            std::vector<Argument> values) {
  std::vector<Plan> plans;
  for (const std::vector<Argument>& arguments : planned_arguments(calls, std::move(values))) {
    const Call& call = calls[plans.size()];
    plans.push_back(call.overwrites.empty() ? call.function.plan_for(target, arguments)
                                            : plan_in_place(target, call, arguments));
  }
  return plans;
}

}  // namespace fusewright::bench
