#include <fusewright/function.h>
#include <unistd.h>

#include <atomic>

#include "ops/builder.h"
#include "runtime/call.h"
#include "runtime/environment.h"
#include "runtime/executable.h"
#include "runtime/float_mode.h"
#include "runtime/lru_cache.h"
#include "runtime/plan_impl.h"
#include "runtime/stats.h"
#include "runtime/targets.h"
#include "runtime/tensor_impl.h"

namespace fusewright {

using runtime::Call;
using runtime::Executable;
using runtime::target_of;

namespace {

constexpr size_t kMaxPlansPerFunction = 1024;
constexpr size_t kMaxRememberedDumps = 1 << 16;

void dump_if_asked(const Program& program, const Call& call, const Target& target) {
  std::string directory = runtime::setting_of("FUSEWRIGHT_DUMP");
  if (directory.empty()) return;
  runtime::Digest key = runtime::digest_of(fmt::format("{}/{}", directory, call.name()));
  for (const Launch& launch : program.launches) key.mix(runtime::digest_of(launch.source));
  static runtime::Lazy<runtime::LruCache<bool>> lazy_written;
  auto& written = lazy_written.get([] { return runtime::LruCache<bool>(kMaxRememberedDumps); });
  if (written.find(key)) return;
  static std::atomic<int> serial;
  runtime::make_plan(program, call, target)
      .dump(fmt::format("{}/{}_{}_{}", directory, identifier_for(call.name()), getpid(), serial++));
  written.insert(key, std::make_shared<bool>());
}

[[noreturn]] void refuse_empty() {
  throw Error("this Function is empty: assign it the result of jit or eager first");
}

[[noreturn]] void refuse_spec(const Call& call, size_t position) {
  throw Error("{}: argument {} is a Spec, which has no memory to run on", call.name(), position);
}

inline void require_memory(const Call& call) {
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    if (call.arguments[i].spec) refuse_spec(call, i);
  }
}

/// Adds the function's name, if it has one, to an error that is on its way out.
[[gnu::cold]] void add_name(Error& error, std::string_view name) {
  std::string_view message = error.what();
  std::string ending = fmt::format(" (in {})", name);
  if (name.empty() || message.starts_with(fmt::format("{}: ", name)) || message.ends_with(ending)) return;
  error = Error("{}{}", message, ending);
}

auto naming_errors(const std::string& name, const auto& work) try { return work(); } catch (Error& error) {
  add_name(error, name);
  throw;
}

/// Does `work` on a call that is only planned, and whose outputs may therefore be specs.
auto on_planned_call(const detail::Definition& definition, const OutputList* outputs,
                     detail::Arguments arguments, const auto& work) {
  Call call{definition, arguments};
  std::vector<Tensor> tensors;
  for (size_t i = 0; outputs && i < outputs->size(); ++i) {
    if (const auto* spec = std::get_if<Spec>(&(*outputs)[i])) {
      tensors.push_back(runtime::tensor_without_memory(runtime::checked_spec(call.name(), *spec)));
    } else if (const auto* tensor = std::get_if<Tensor>(&(*outputs)[i])) {
      tensors.push_back(*tensor);
    } else {
      throw Error("{}: output {} is a number", call.name(), i);
    }
  }
  if (outputs) call.outputs = tensors;
  return naming_errors(definition.name, [&] { return work(call); });
}

std::shared_ptr<const Executable> make_executable(const Call& call) {
  const runtime::StandardFloatMode mode;
  Device device = device_of(call);
  Target target = target_of(device);
  Program program = compile(call, target);
  dump_if_asked(program, call, target);
  return std::make_shared<Executable>(std::move(program), target, device);
}

}  // namespace

struct Function::Impl {
  detail::Definition definition;
  runtime::LruCache<const Executable> executables{kMaxPlansPerFunction};

  explicit Impl(detail::Definition from) : definition(std::move(from)) {}

  std::shared_ptr<const Executable> executable_for(const Call& call) {
    runtime::Digest key = key_of(call);
    std::shared_ptr<const Executable> ready = executables.find(key);
    if (!ready) return build(call, key);
    count(runtime::Counter::plan_cache_hits);
    return ready;
  }

  [[gnu::cold]] std::shared_ptr<const Executable> build(const Call& call, runtime::Digest key) {
    return executables.insert(key, make_executable(call));
  }
};

Function::Function(detail::Definition definition) : impl_(std::make_shared<Impl>(std::move(definition))) {}

Function::Impl& Function::impl() const {
  if (!impl_) refuse_empty();
  return *impl_;
}

const detail::Definition& Function::definition() const { return impl().definition; }

std::vector<Value> Function::inlined(const std::vector<Value>& arguments) const {
  return naming_errors(definition().name, [&] { return ops::inline_call(definition(), arguments); });
}

std::vector<Tensor> Function::run(detail::Arguments arguments) const {
  Call call{definition(), arguments};
  require_memory(call);
  return naming_errors(call.definition.name, [&] {
    std::shared_ptr<const Executable> executable = impl_->executable_for(call);
    std::vector<Tensor> outputs = executable->make_outputs(arguments);
    executable->run(arguments, outputs);
    return outputs;
  });
}

void Function::run_into(std::span<const Tensor> outputs, detail::Arguments arguments) const {
  Call call{definition(), arguments, outputs};
  require_memory(call);
  naming_errors(call.definition.name, [&] { impl_->executable_for(call)->run(arguments, outputs); });
}

void Function::load(const OutputList* outputs, detail::Arguments arguments) const {
  on_planned_call(definition(), outputs, arguments, [&](const Call& call) { impl_->executable_for(call); });
}

Plan Function::make_plan(std::optional<std::string_view> target_name, const OutputList* outputs,
                         detail::Arguments arguments) const {
  return on_planned_call(definition(), outputs, arguments, [&](const Call& call) {
    const runtime::StandardFloatMode mode;
    Target target = target_name ? runtime::parse_target(*target_name) : target_of(device_of(call));
    return runtime::make_plan(compile(call, target), call, target);
  });
}

Prepared::Prepared(const Function& function, const std::vector<Argument>& arguments)
    : executable_(
          on_planned_call(function.definition(), nullptr, detail::borrow(arguments), make_executable)),
      arguments_(arguments.size()),
      name_(function.definition().name) {}

Prepared::Prepared(const Function& function, const std::vector<Argument>& arguments,
                   const std::vector<Tensor>& outputs)
    : arguments_(arguments.size()), name_(function.definition().name) {
  const OutputList given(outputs);
  executable_ = on_planned_call(function.definition(), &given, detail::borrow(arguments), make_executable);
}

std::vector<Prepared::Output> planned_outputs(const Function& function,
                                              const std::vector<Argument>& arguments) {
  return on_planned_call(function.definition(), nullptr, detail::borrow(arguments), [](const Call& call) {
    return runtime::outputs_of(compile(call, Target{}), device_of(call));
  });
}

bool stands_for_number(Value value) { return ops::is_number(value); }

const std::vector<Prepared::Output>& Prepared::outputs() const { return executable_->outputs(); }

void Prepared::run(std::span<const Slot> slots, const Allocator& allocator, BadIndex on_gpu) const {
  if (slots.size() != arguments_ + outputs().size()) {
    throw Error("run: needs slots for {} arguments and {} outputs, got {}", arguments_, outputs().size(),
                slots.size());
  }
  naming_errors(name_, [&] { executable_->run(slots, allocator, on_gpu); });
}

}  // namespace fusewright
