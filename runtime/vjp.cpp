#include <fusewright/gradients.h>
#include <fusewright/prepared.h>

#include <algorithm>
#include <deque>

#include "ops/backward.h"
#include "ops/trace.h"
#include "runtime/lru_cache.h"
#include "runtime/tensor_impl.h"

namespace fusewright {

using detail::ArgumentRef;
using detail::Definition;
using ops::ArgumentType;

namespace {

// Each is one choice of which arguments are left out; a program makes few.
constexpr size_t kMaxLayouts = 64;
// As many shapes as a function keeps plans for.
constexpr size_t kMaxSignatures = 1024;

bool is_empty(const ArgumentRef& argument) { return argument.tensor && !argument.tensor->defined(); }

const Spec* spec_in(const ArgumentRef& argument) {
  return argument.tensor && argument.tensor->defined() ? &argument.tensor->impl().spec : argument.spec;
}

bool has_shape(const ArgumentRef& argument, const ArgumentType& type) {
  return !spec_in(argument) || spec_in(argument)->shape == type.shape;
}

bool has_type(const ArgumentRef& argument, const ArgumentType& type) {
  if (is_empty(argument)) return !type.is_number;
  const Spec* spec = spec_in(argument);
  return spec ? !type.is_number && spec->dtype == type.dtype && spec->shape == type.shape
              : type.is_number && argument.number.dtype() == type.dtype;
}

// A call of the forward that `reads` was asked about.
struct Signature {
  std::vector<ArgumentType> inputs, results;
  Backward::Reads reads;

  bool takes(detail::Arguments given) const { return std::ranges::equal(given, inputs, has_type); }

  bool returns(detail::Arguments given, bool (*agrees)(const ArgumentRef&, const ArgumentType&)) const {
    return given.size() <= results.size() &&
           std::ranges::equal(given, std::span(results).first(given.size()), agrees);
  }
};

// A call that runs takes its device from a tensor if it can, since its specs only hold places.
Device device_among(detail::Arguments given, bool runs) {
  auto placed =
      std::ranges::find_if(given, [&](const ArgumentRef& a) { return spec_in(a) && (a.tensor || !runs); });
  if (placed == given.end()) placed = std::ranges::find_if(given, spec_in);
  return placed == given.end() ? cpu : spec_in(*placed)->device;
}

// Stands for an input that no kernel will read, and so has no memory.
Tensor placeholder(Spec spec, Device device) {
  spec.device = device;
  spec.strides.assign(spec.shape.size(), 0);
  return runtime::make_tensor(std::move(spec), nullptr, nullptr);
}

// One call, as a plain function and its arguments.
struct FlatCall {
  std::shared_ptr<const Function> function;
  std::vector<ArgumentRef> borrowed;
  std::vector<Tensor> placeholders;

  detail::Arguments arguments() const { return borrowed; }
};

/// Another lambda with the same options.
Function redefined(Definition of, decltype(Definition::body) body) {
  of.body = std::move(body);
  return Function(std::move(of));
}

Function define_backward(std::shared_ptr<const ops::Differentiated> function, ops::BackwardLayout layout) {
  Definition of = function->forward;
  of.arity = Definition::kAnyArity;
  of.name = of.name.empty() ? "backward" : of.name + "_backward";
  auto body = [function, layout = std::move(layout)](const std::vector<Value>& arguments) {
    return ops::backward(*function, layout, arguments);
  };
  return redefined(std::move(of), std::move(body));
}

}  // namespace

struct Backward::Impl {
  std::shared_ptr<const ops::Differentiated> differentiated;
  Function forward;
  runtime::LruCache<const Function> functions{kMaxLayouts};
  runtime::Mutex mutex;
  std::deque<Signature> signatures;

  Function define(ops::BackwardLayout layout) const {
    return define_backward(differentiated, std::move(layout));
  }

  // An empty tensor has no shape, but the forward cannot be retraced without one.
  std::vector<ArgumentType> recall_inputs(detail::Arguments inputs, detail::Arguments cotangents,
                                          detail::Arguments outputs) {
    std::lock_guard lock(mutex);
    auto fits = [&](const Signature& s) {
      return s.takes(inputs) && s.returns(cotangents, has_shape) && s.returns(outputs, has_type);
    };
    auto count = std::ranges::count_if(signatures, fits);
    if (count == 1) return std::ranges::find_if(signatures, fits)->inputs;
    throw Error(
        "vjp: input {} is an empty tensor, and {} shapes given to `reads` fit the other arguments; pass its "
        "Spec",
        std::ranges::find_if(inputs, is_empty) - inputs.begin(), count == 0 ? "no" : "several");
  }

  // Puts the three lists in one, in which each argument that was left out only holds its place.
  FlatCall flatten(const ArgumentList& inputs, const ArgumentList& outputs, const ArgumentList& cotangents,
                   bool runs) {
    FlatCall call;
    for (const ArgumentList* list : {&inputs, &cotangents, &outputs}) {
      call.borrowed.insert(call.borrowed.end(), list->begin(), list->end());
    }
    detail::Arguments given = call.borrowed, given_inputs = given.first(inputs.size());
    std::vector<ArgumentType> recalled;
    if (std::ranges::any_of(given_inputs, is_empty)) {
      recalled = recall_inputs(given_inputs, given.subspan(inputs.size(), cotangents.size()),
                               given.last(outputs.size()));
    }
    Device device = device_among(given, runs);

    ops::BackwardLayout layout{int(inputs.size()), int(cotangents.size()), std::vector<bool>(given.size())};
    runtime::Digest key{inputs.size() + 1, cotangents.size() + 1};
    for (size_t i = 0; i < given.size(); ++i) {
      ArgumentRef& argument = call.borrowed[i];
      bool is_input = i < inputs.size();
      if (!is_empty(argument) && !(runs && is_input && argument.spec)) continue;
      layout.absent[i] = true;
      key.mix(static_cast<int64_t>(i));
      if (!is_input) {
        argument = Number();
        continue;
      }
      Spec spec = argument.spec ? runtime::checked_spec("vjp", *argument.spec)
                                : Spec{recalled[i].shape, recalled[i].dtype};
      call.placeholders.reserve(inputs.size());  // They are borrowed, so they must not move.
      argument = call.placeholders.emplace_back(placeholder(std::move(spec), device));
    }
    call.function = functions.find(key);
    if (!call.function)
      call.function = functions.insert(key, std::make_shared<Function>(define(std::move(layout))));
    return call;
  }

  Signature signature_of(detail::Arguments inputs) const {
    Signature signature;
    for (const ArgumentRef& input : inputs) {
      const Spec* spec = spec_in(input);
      signature.inputs.push_back(spec ? ArgumentType{spec->dtype, spec->shape}
                                      : ArgumentType{input.number.dtype(), {}, true});
    }
    ir::Graph traced = ops::trace(forward.definition(), signature.inputs);
    for (ir::NodeId id : traced.outputs) signature.results.push_back({traced[id].dtype, traced[id].shape});
    size_t outputs = ops::trace(differentiated->forward, signature.inputs).outputs.size();

    std::vector<ArgumentType> flat = signature.inputs;
    flat.insert(flat.end(), signature.results.begin(), signature.results.begin() + outputs);
    flat.insert(flat.end(), signature.results.begin(), signature.results.end());
    std::vector<bool> read =
        ops::arguments_read(ops::trace(define({int(inputs.size())}).definition(), flat), flat.size());
    for (size_t i = 0; i < inputs.size(); ++i) signature.reads.inputs.push_back(read[i] || flat[i].is_number);
    signature.reads.outputs.assign(read.end() - std::ssize(signature.results), read.end());
    return signature;
  }
};

Backward::Backward(const Function& forward, VjpOptions options) : impl_(std::make_shared<Impl>()) {
  const Definition& of = forward.definition();
  impl_->differentiated =
      std::make_shared<ops::Differentiated>(ops::Differentiated{of, std::move(options.wrt)});
  auto keeping = [function = impl_->differentiated](const std::vector<Value>& inputs) {
    return ops::forward_with_intermediates(*function, inputs);
  };
  impl_->forward = of.eager || options.saves_statistics ? redefined(of, keeping) : forward;
}

Backward::Impl& Backward::impl() const {
  if (!impl_) throw Error("this Backward is empty: assign it the result of vjp first");
  return *impl_;
}

const Function& Backward::forward() const { return impl().forward; }

Function Backward::flattened(int inputs) const { return impl().define({inputs}); }

Function flat_vjp(const Function& forward, VjpOptions options, int inputs, std::vector<bool> absent) {
  ops::Differentiated function{forward.definition(), std::move(options.wrt)};
  return define_backward(std::make_shared<ops::Differentiated>(std::move(function)),
                         {.inputs = inputs, .absent = std::move(absent)});
}

Results<Tensor> Backward::operator()(const ArgumentList& inputs, const ArgumentList& outputs,
                                     const ArgumentList& cotangents) const {
  FlatCall call = impl().flatten(inputs, outputs, cotangents, /*runs=*/true);
  return (*call.function)(call.arguments());
}

void Backward::into(const std::vector<Tensor>& gradients, const ArgumentList& inputs,
                    const ArgumentList& outputs, const ArgumentList& cotangents) const {
  FlatCall call = impl().flatten(inputs, outputs, cotangents, /*runs=*/true);
  call.function->into(gradients, call.arguments());
}

Plan Backward::plan(const ArgumentList& inputs, const ArgumentList& outputs,
                    const ArgumentList& cotangents) const {
  FlatCall call = impl().flatten(inputs, outputs, cotangents, /*runs=*/false);
  return call.function->plan(call.arguments());
}

Plan Backward::plan_for(std::string_view target, const ArgumentList& inputs, const ArgumentList& outputs,
                        const ArgumentList& cotangents) const {
  FlatCall call = impl().flatten(inputs, outputs, cotangents, /*runs=*/false);
  return call.function->plan_for(target, call.arguments());
}

Plan Backward::plan_into(const OutputList& gradients, const ArgumentList& inputs, const ArgumentList& outputs,
                         const ArgumentList& cotangents) const {
  FlatCall call = impl().flatten(inputs, outputs, cotangents, /*runs=*/false);
  return call.function->plan_into(gradients, call.arguments());
}

void Backward::prepare(const ArgumentList& inputs, const ArgumentList& outputs,
                       const ArgumentList& cotangents) const {
  FlatCall call = impl().flatten(inputs, outputs, cotangents, /*runs=*/true);
  call.function->prepare(call.arguments());
}

void Backward::prepare_into(const OutputList& gradients, const ArgumentList& inputs,
                            const ArgumentList& outputs, const ArgumentList& cotangents) const {
  FlatCall call = impl().flatten(inputs, outputs, cotangents, /*runs=*/true);
  call.function->prepare_into(gradients, call.arguments());
}

Backward::Reads Backward::find_reads(detail::Arguments inputs) const {
  if (auto empty = std::ranges::find_if(inputs, is_empty); empty != inputs.end()) {
    throw Error("reads: input {} is an undefined tensor", empty - inputs.begin());
  }
  Impl& self = impl();
  auto known = [&] {
    return std::ranges::find_if(self.signatures, [&](const Signature& s) { return s.takes(inputs); });
  };
  std::unique_lock lock(self.mutex);
  if (auto found = known(); found != self.signatures.end()) return found->reads;
  lock.unlock();  // Tracing runs the user's code.
  Signature signature = self.signature_of(inputs);
  lock.lock();
  if (known() == self.signatures.end()) self.signatures.push_back(signature);
  if (self.signatures.size() > kMaxSignatures) self.signatures.pop_front();
  return signature.reads;
}

}  // namespace fusewright
