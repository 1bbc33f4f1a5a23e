#pragma once

#include <fusewright/gradients.h>
#include <fusewright/jit.h>

#include <optional>
#include <string>
#include <vector>

namespace fusewright::bench {

/// One way of doing the work. Times are in microseconds, and on a GPU leave out the host.
struct Result {
  double time = 0;  ///< The median.
  double p20 = 0;
  double p80 = 0;
  double host_time = 0;  ///< How long a warm call keeps the calling thread.
  int kernels = 0;
  double compile_ms = 0;  ///< Tracing, planning, and compiling the kernels that were not cached.
  int compilations = 0;   ///< How many those were.
};

struct Comparison {
  Device device;
  int64_t bytes = 0;  ///< Each input that is read, and each output, once.
  bool timed = true;  ///< False on an emulated GPU, where results are checked but times mean nothing.
  Result eager, fused;
  /// A hand-written kernel that only moves `bytes`. A function that launches nothing has none, and its
  /// times are the host's.
  std::optional<Result> floor;
  /// The time that the operations need at the CPU's measured vector rate, or 0 on a GPU. The greater of this
  /// and the floor's time is the limit on fused's.
  double arithmetic_time = 0;
};

std::string to_string(const Comparison& comparison);
using fusewright::operator<<;  // Lookup by argument searches only the innermost namespace.

/// One call of a workload. Positions count through the workload's inputs, then the earlier calls' outputs.
struct Call {
  Function function;
  std::vector<int> arguments = {};   ///< By default, every position so far.
  std::vector<int> overwrites = {};  ///< For a call in place, the argument position that takes each output.
};

/// The same work done in two ways. Its floor is the sum of the fused calls' floors.
struct Workload {
  std::vector<Call> fused, eager;
};

/// A single call of `lambda`, or of the lambda that a `Function` was made from, with that function's options.
template <class F>
Workload workload(const F& lambda, const JitOptions& options = {}, const std::vector<int>& overwrites = {}) {
  if constexpr (std::is_base_of_v<Function, F>) {
    detail::Definition fused = lambda.definition(), stepwise = fused;
    fused.eager = false;
    stepwise.eager = true;
    return {.fused = {{Function(fused), {}, overwrites}}, .eager = {{Function(stepwise), {}, overwrites}}};
  } else {
    return workload(jit(lambda, options), {}, overwrites);
  }
}

/// A single call and then its backward, as two calls. The workload's inputs are the forward's `inputs`, and
/// then a cotangent for each output.
Workload with_backward(const Workload& forward, int inputs, const VjpOptions& options = {});

struct Options {
  int repeat = 30;  ///< How many times each contestant is timed.
  /// Bypasses the disk cache, to measure `compile_ms`. Otherwise the cache is used, and that figure is 0.
  bool time_compiles = true;
  /// An output that depends on millions of elements, such as a weight's gradient, takes the reference many
  /// seconds. Unless this is set, it is spared those on which fused and eager agree.
  bool full_check = false;
};

/// Checks fused and eager against the reference interpreter, throwing on a mismatch, and then times both
/// and the floor. All three write into ready outputs, and the inputs are left as they were.
Comparison measure(const Workload& workload, const std::vector<Argument>& inputs,
                   const Options& options = {});

/// `measure` for one call. The arguments are tensors and numbers, one by one or in a vector.
template <class F, class... Args>
Comparison compare(const F& lambda, const Args&... args) {
  detail::borrow(args...);  // Says what is wrong with an argument of another type.
  return measure(workload(lambda), std::vector<Argument>{Argument(args)...});
}
template <class F, class T>
Comparison compare(const F& lambda, const std::vector<T>& args) {
  return measure(workload(lambda), {args.begin(), args.end()});
}

}  // namespace fusewright::bench

template <>
inline constexpr bool fusewright::kPrintable<fusewright::bench::Comparison> = true;
