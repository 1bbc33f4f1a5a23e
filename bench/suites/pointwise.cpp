// Small f32 graphs over every awkward layout.

#include "case.h"

namespace fusewright::cli {
namespace {

struct Operator {
  std::string name;
  bench::Workload workload;
  int arity;
};

Operator unary(const std::string& name, Value (*body)(Value)) {
  return {name, bench::workload(body, {.name = name}), 1};
}

Operator binary(const std::string& name, Value (*body)(Value, Value)) {
  return {name, bench::workload(body, {.name = name}), 2};
}

Value typed_softplus(Value a) { return log1p(exp(a * 1.0)) / 1.0; }

std::vector<Operator> operators() {
  return {
      binary("add", [](Value a, Value b) { return a + b; }),
      binary("sub", [](Value a, Value b) { return a - b; }),
      binary("mul", [](Value a, Value b) { return a * b; }),
      binary("div", [](Value a, Value b) { return a / b; }),
      unary("relu", relu),
      unary("sigmoid", sigmoid),
      unary("tanh", tanh),
      unary("log", log),
      unary("exp", exp),
      unary("square", square),
      binary("fma", [](Value a, Value b) { return a * b + b; }),
      unary("hardswish", [](Value a) { return a * clamp(a + 3, 0, 6) / 6; }),
      unary("native_hardswish", hardswish),
      unary("softplus", typed_softplus),
      unary("mish", [](Value a) { return a * tanh(typed_softplus(a)); }),
  };
}

struct Layout {
  std::string name;
  Random first;
  Random second = first;
};

Random operand(const Shape& shape, const Strides& strides = {}) {
  return {shape, f32, uniform(1, 17), strides};
}
Random channels_last_operand(const Shape& shape) { return operand(shape, channels_last(shape)); }

std::vector<Layout> layouts() {
  const Shape medium{32, 12, 64, 64}, medium2{32, 3, 224, 224}, large{8192, 8192};
  return {
      {"scalar", operand({1})},
      {"small", operand({32})},
      {"small_2d", operand({1, 32})},
      {"small_broadcast", operand({4, 32}), operand({32})},
      {"medium", operand(medium)},
      {"medium2", operand(medium2)},
      {"medium3d", operand({16, 32, 64})},
      {"medium_sliced", operand({32, 12, 64, 32}, {12 * 64 * 64, 64 * 64, 64, 2})},
      {"medium_transpose", operand(medium, {12 * 64 * 64, 64 * 64, 1, 64})},
      {"medium_channels_last", channels_last_operand(medium2)},
      {"medium_broadcast", operand(medium), operand({64})},
      {"medium_broadcast_channels_last", channels_last_operand({32, 3, 223, 223}), operand({3, 1, 1})},
      {"large", operand(large)},
      {"large_transpose", operand(large, {1, 8192})},
      {"large_channels_last", channels_last_operand({32, 32, 256, 256})},
      {"pathological_broadcast", operand({1, 32, 32, 2}), operand({1024, 1, 1, 2})},
  };
}

bool is_quick(const std::string& op, const std::string& layout) {
  if (op == "add")
    return layout == "scalar" || layout == "medium_sliced" || layout == "pathological_broadcast";
  if (op == "hardswish" && layout == "large") return true;
  return layout == "medium" && (op == "fma" || op == "tanh" || op == "hardswish" || op == "mish");
}

}  // namespace

std::vector<Case> pointwise_suite() {
  std::vector<Case> cases;
  for (const Operator& op : operators()) {
    for (const Layout& layout : layouts()) {
      std::vector<Input> inputs{layout.first};
      if (op.arity == 2) inputs.emplace_back(layout.second);
      cases.push_back({"pointwise", op.name, layout.name, op.workload, inputs, is_quick(op.name, layout.name),
                       /*single_threaded=*/true});
    }
  }
  return cases;
}

}  // namespace fusewright::cli
