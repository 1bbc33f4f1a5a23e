#pragma once

// What a suite is made of. Suites use public headers alone.

#include <fusewright/fusewright.h>

#include <string>
#include <variant>
#include <vector>

namespace fusewright::cli {

struct Distribution {
  /// A `log_gate` is log(sigmoid(z)) and a `gated_normal` is (1 - sigmoid(z)) times a normal, where all of a
  /// case's inputs share the normal z.
  enum class Kind { uniform, normal, log_gate, gated_normal, distinct };
  Kind kind;
  double offset, scale;

  auto operator<=>(const Distribution&) const = default;
};

/// In [low, high). An integer type takes the whole part.
constexpr Distribution uniform(double low, double high) {
  return {Distribution::Kind::uniform, low, high - low};
}
constexpr Distribution normal(double deviation = 1) { return {Distribution::Kind::normal, 0, deviation}; }
/// Scattered whole numbers below `end`, of which none repeats until all have come.
constexpr Distribution distinct(int64_t end) {
  return {Distribution::Kind::distinct, 0, static_cast<double>(end)};
}

/// A tensor argument, which is allocated only while its case runs.
struct Random {
  Shape shape;
  DType dtype = f32;
  Distribution values = normal();
  Strides strides = {};  ///< Row-major if left empty.
  int64_t offset = 0;    ///< Elements past an aligned address.
};

using Input = std::variant<Random, Number>;

struct Case {
  std::string suite, op, shape;
  bench::Workload workload;
  std::vector<Input> inputs;
  bool quick = false;            ///< One of the few that `--quick` runs.
  bool single_threaded = false;  ///< On the CPU, unless the command line says otherwise.
  int cotangents = 0;            ///< How many of the inputs, from the end, are those of a backward.

  std::string name() const { return suite + "/" + op + "/" + shape; }
};

/// The case's forward and then its backward, from a cotangent for each output, as `OPERATOR_bwd`.
inline Case with_backward(Case forward, const std::vector<Input>& cotangents,
                          const VjpOptions& options = {}) {
  forward.op += "_bwd";
  forward.cotangents = static_cast<int>(cotangents.size());
  forward.workload = bench::with_backward(forward.workload, static_cast<int>(forward.inputs.size()), options);
  forward.inputs.insert(forward.inputs.end(), cotangents.begin(), cotangents.end());
  return forward;
}

/// The command line's say in the `micro` suite.
struct Variants {
  std::vector<int64_t> sizes = {};  ///< The suite's own if left empty.
  bool transpose = false;
  bool broadcast = false;
};

std::vector<Case> pointwise_suite();
std::vector<Case> micro_suite(const Variants& variants);
std::vector<Case> norm_suite();
std::vector<Case> models_suite();
std::vector<Case> dropout_suite();
std::vector<Case> scan_suite();
std::vector<Case> indexed_suite();
std::vector<Case> serving_suite();
std::vector<Case> sweep_suite();

/// "1x4096x3072_bf16".
inline std::string shape_name(const Shape& shape, DType dtype) {
  std::string name;
  for (int64_t extent : shape) name += fmt::format("{}x", extent);
  name.back() = '_';
  return name + to_string(dtype);
}

/// A single call of `body`, named for its first input's shape.
template <class F>
Case case_of(const std::string& suite, const std::string& op, const F& body, const std::vector<Input>& inputs,
             const std::vector<int>& overwrites = {}) {
  const auto& first = std::get<Random>(inputs.front());
  return {suite, op, shape_name(first.shape, first.dtype), bench::workload(body, {.name = op}, overwrites),
          inputs};
}

/// The strides of a dense [N,C,H,W] whose channels lie together.
inline Strides channels_last(const Shape& shape) {
  return {shape[1] * shape[2] * shape[3], 1, shape[3] * shape[1], shape[1]};
}

}  // namespace fusewright::cli
