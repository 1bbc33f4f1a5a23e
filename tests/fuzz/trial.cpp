#include "fuzz/trial.h"

#include <fusewright/device.h>
#include <fusewright/gradients.h>

#include <cstring>
#include <limits>
#include <set>

#include "fuzz/agreement.h"
#include "runtime/call.h"
#include "runtime/check.h"

namespace fusewright::fuzz {
namespace {

using Arguments = std::vector<Argument>;
using Tensors = std::vector<Tensor>;

// Work is cut by shape alone, so a second call with this many threads must give the same bits.
constexpr int kSecondCallThreads = 3;

bool have_same_bits(const Tensor& a, const Tensor& b) {
  Tensor first = empty(a.shape(), a.dtype()), second = empty(b.shape(), b.dtype());
  first.copy_from(a);
  second.copy_from(b);
  return std::memcmp(first.data(), second.data(), first.numel() * size_of(first.dtype())) == 0;
}

class TrialRun {
 public:
  TrialRun(const Trial& trial, Device device, std::vector<reference::Coverage>* coverage)
      : trial_(trial), device_(device), coverage_(coverage) {}

  void run() {
    Arguments inputs, cotangents;
    for (const Input& input : trial_.inputs) {
      const auto* placement = std::get_if<Placement>(&input);
      inputs.push_back(placement ? Argument(place(*placement)) : add_number(std::get<Number>(input)));
    }
    for (const Placement& placement : trial_.cotangents) cotangents.emplace_back(place(placement));
    Arguments given = originals_, given_inputs(given.begin(), given.begin() + std::ssize(inputs));
    Tensors targets;
    for (const Placement& placement : trial_.outputs) {
      targets.push_back(place(placement));
      slots_[slots_.back().owner].is_output = true;
    }

    const Function& function = trial_.function;
    Function model = trial_.model.value_or(function);
    if (cotangents.empty()) {
      check(model, given, targets, [&] { return function(inputs); }, [&] { function.into(targets, inputs); });
    } else {
      Backward back = vjp(function, {trial_.wrt}), model_back = vjp(model, {trial_.wrt});
      Tensors outputs =
          check(model_back.forward(), given_inputs, {}, [&] { return back.forward()(inputs); }, {});
      Backward::Reads reads = back.reads(inputs);
      for (size_t i = 0; i < inputs.size(); ++i)
        if (!reads.inputs[i]) inputs[i] = std::get<Tensor>(inputs[i]).spec();
      for (size_t i = 0; i < outputs.size(); ++i)
        if (!reads.outputs[i]) outputs[i] = Tensor();
      // The reference is given no outputs, so it recomputes what the backward reads.
      check(
          model_back.flattened(static_cast<int>(inputs.size())), given, targets,
          [&] { return back(inputs, outputs, cotangents); },
          [&] { back.into(targets, inputs, outputs, cotangents); });
    }
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (slots_[i].memory && !slots_[i].memory->is_intact(slots_[i].is_output))
        throw Error("memory {} tensor {} was written", slots_[i].is_output ? "beside" : "in or beside", i);
    }
  }

 private:
  /// An input, a cotangent or an output, numbered in that order.
  struct Slot {
    std::optional<Guarded> memory;
    size_t owner;  ///< The slot that has the memory.
    bool is_output = false;
  };

  Argument add_number(Number number) {
    slots_.push_back({std::nullopt, slots_.size()});
    return originals_.emplace_back(number);
  }

  Tensor place(const Placement& placement) {
    if (placement.same_as < 0) {
      slots_.push_back({Guarded(placement, device_), slots_.size()});
    } else {
      slots_.push_back({std::nullopt, slots_[placement.same_as].owner});
    }
    const Guarded& memory = *slots_[slots_.back().owner].memory;
    originals_.emplace_back(memory.original());
    return memory.tensor();
  }

  Tensors check(const Function& model, const Arguments& given, const Tensors& targets,
                const std::function<Tensors()>& call, const std::function<void()>& call_into) const {
    Tensors results = targets;
    {
      set_threads(1);
      GuardedAllocations allocations;
      if (targets.empty()) {
        results = call();
      } else {
        call_into();
      }
      if (!allocations.are_intact()) throw Error("memory beside a temporary or a new output was written");
    }
    if (auto mismatch =
            runtime::find_mismatch(model, given, results, std::numeric_limits<int64_t>::max(), 1, coverage_))
      throw Error("{}", *mismatch);
    if (auto mismatch = find_disagreement(model, given, results))
      throw Error("given the other outputs, {}", *mismatch);
    if (targets.empty()) {
      set_threads(kSecondCallThreads);
      if (!std::ranges::equal(results, call(), have_same_bits)) throw Error("a second call gave other bits");
    }
    return results;
  }

  const Trial& trial_;
  Device device_;
  std::vector<reference::Coverage>* coverage_;
  std::vector<Slot> slots_;
  Arguments originals_;
};

Spec spec_of(const Placement& placement) {
  return {placement.shape, placement.dtype, cpu, placement.strides};
}

// Planning is far cheaper than running, so many more graphs meet this check than the others.
void require_writes_before_reads(const Program& program) {
  std::set<int> written;
  for (const fusion::Group& group : program.groups) {
    const fusion::Body& body = group.body;
    for (int access = 0; access < std::ssize(body.accesses); ++access) {
      int buffer = body.accesses[access].buffer;
      if (!body.is_stored(access) && buffer >= program.argument_count && !written.contains(buffer))
        throw Error("buffer {} is read before it is written", buffer);
    }
    for (const fusion::Store& store : body.stores) written.insert(body.accesses[store.access].buffer);
  }
}

}  // namespace

std::optional<std::string> find_fault(const Trial& trial, Device device,
                                      std::vector<reference::Coverage>* coverage) {
  std::optional<std::string> fault;
  int previous = threads();
  try {
    TrialRun(trial, device, coverage).run();
  } catch (const std::exception& error) {
    fault = error.what();
  }
  set_threads(previous);
  return fault;
}

std::vector<Launch> launches_of(const Trial& trial, const Target& target) {
  Arguments arguments;
  for (const Input& input : trial.inputs) {
    const auto* placement = std::get_if<Placement>(&input);
    arguments.push_back(placement ? Argument(spec_of(*placement)) : std::get<Number>(input));
  }
  for (const Placement& placement : trial.cotangents) arguments.emplace_back(spec_of(placement));
  Function function = trial.function;
  if (!trial.cotangents.empty())
    function = vjp(function, {trial.wrt}).flattened(static_cast<int>(trial.inputs.size()));
  Program program = runtime::compile({function.definition(), detail::borrow(arguments)}, target);
  require_writes_before_reads(program);
  return std::move(program.launches);
}

}  // namespace fusewright::fuzz
