// One idea to a graph, on square f32 matrices of growing size.

#include <set>

#include "case.h"

namespace fusewright::cli {
namespace {

constexpr int64_t kQuickSize = 1024;

struct MicroOperator {
  std::string name;
  bench::Workload workload;
  int arity;
};

template <class... Values>
MicroOperator define(const std::string& name, Value (*body)(Values...)) {
  return {name, bench::workload(body, {.name = name}), sizeof...(Values)};
}

Value add(Value a, Value b) { return a + b; }
Value scale(Value x, Value m, Value d) { return (x - m) / clamp(d, {.min = 1e-4}); }
Value abs_norm(Value x) { return x / (abs(x) + 1); }
Value alias(Value x) { return unsqueeze(x, 0); }
Value add_relu_softmax(Value x, Value a) { return softmax(relu(x + a), -1); }
Value add_sum(Value a, Value b) { return sum(a + b); }

std::vector<Input> inputs_for(int arity, int64_t n, const Variants& variants) {
  const Random square{{n, n}, f32, uniform(0, 1)};
  Random last = square;
  if (variants.broadcast) last.shape = {1, n};
  if (variants.transpose) {
    std::swap(last.shape[0], last.shape[1]);
    last.strides = {1, n};
  }
  std::vector<Input> inputs(arity - 1, square);
  inputs.emplace_back(last);
  return inputs;
}

}  // namespace

std::vector<Case> micro_suite(const Variants& variants) {
  const bool chosen = !variants.sizes.empty();
  const std::set<int64_t> sizes = chosen ? std::set<int64_t>(variants.sizes.begin(), variants.sizes.end())
                                         : std::set<int64_t>{64, 256, 1024, 4096, 8192};
  std::vector<Case> cases;
  for (const MicroOperator& op :
       {define("add", add), define("scale", scale), define("abs_norm", abs_norm), define("view", alias),
        define("add_relu_softmax", add_relu_softmax), define("sum", add_sum)}) {
    for (int64_t n : sizes) {
      const std::string shape = fmt::format("{}{}{}", n, variants.transpose ? "_transpose" : "",
                                            variants.broadcast ? "_broadcast" : "");
      cases.push_back({"micro", op.name, shape, op.workload, inputs_for(op.arity, n, variants),
                       chosen || n == kQuickSize});
    }
  }
  return cases;
}

}  // namespace fusewright::cli
