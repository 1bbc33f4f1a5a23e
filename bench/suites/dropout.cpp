// A bias, dropout and an activation, as between a transformer's matrix products: forward, and in training.

#include "case.h"

namespace fusewright::cli {
namespace {

constexpr double kP = 0.1;
constexpr int kSeed = 1;

struct NamedActivation {
  const char* name;
  Activation kind;
  Value (*apply)(Value);
};

constexpr NamedActivation kActivations[] = {
    {"gelu", Activation::gelu, [](Value x) { return gelu(x); }},
    {"none", Activation::none, [](Value x) { return x; }},
    {"squared_relu", Activation::squared_relu, squared_relu},
};

/// Takes x, the seed, and the bias if there is one.
struct Form {
  NamedActivation activation;
  bool drops_last;
  bool loss = false;

  std::string name() const {
    return fmt::format("{}_{}{}", drops_last ? "dropout_bias" : "bias_dropout", activation.name,
                       loss ? "_loss" : "");
  }

  std::vector<Value> operator()(const std::vector<Value>& in) const {
    std::optional<Value> bias = in.size() > 2 ? std::optional(in[2]) : std::nullopt;
    Value y = drops_last ? dropout_bias(in[0], kP, in[1], {.bias = bias, .activation = activation.kind})
                         : activation.apply(dropout(bias ? in[0] + *bias : in[0], kP, in[1]));
    return {loss ? norm(y) : y};
  }
};

Case forward_case(const Form& form, const Random& x, bool has_bias) {
  Case made{"dropout",
            form.name(),
            shape_name(x.shape, x.dtype) + (has_bias ? "" : "_no_bias"),
            bench::workload(form, {.name = form.name()}),
            {x, Number(kSeed)}};
  if (has_bias) made.inputs.emplace_back(Random{{x.shape.back()}, x.dtype, x.values});
  return made;
}

void add_cases(std::vector<Case>& cases, const Shape& shape, bool drops_last, bool has_quick_cases) {
  for (const NamedActivation& activation : kActivations) {
    for (DType dtype : {f16, f32}) {
      for (bool has_bias : {true, false}) {
        const Random x{shape, dtype, uniform(0, 1)}, one{{}, dtype, uniform(1, 1)};
        Case forward = forward_case({activation, drops_last}, x, has_bias);
        forward.quick = has_quick_cases && has_bias && activation.kind == Activation::gelu;
        cases.push_back(forward);
        cases.push_back(with_backward(forward, {x}));
        cases.push_back(with_backward(forward_case({activation, drops_last, true}, x, has_bias), {one}));
      }
    }
  }
}

}  // namespace

std::vector<Case> dropout_suite() {
  const std::vector<Shape> shapes = {{8, 256, 512},   {8, 512, 1024},   {4, 1024, 1024},
                                     {2, 2048, 2048}, {1, 2048, 12288}, {2, 4096, 4096}};
  std::vector<Case> cases;
  for (const Shape& shape : shapes) add_cases(cases, shape, /*drops_last=*/false, shape == shapes.front());
  add_cases(cases, shapes.back(), /*drops_last=*/true, /*has_quick_cases=*/false);
  return cases;
}

}  // namespace fusewright::cli
