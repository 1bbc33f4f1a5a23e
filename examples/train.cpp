// Fits the weight and the bias of a normalised, gated layer to a teacher's. Each step is a fused forward, a
// fused backward and a fused Adam update in place, and only the first step compiles anything.

#include <fusewright/fusewright.h>

#include <iostream>

namespace fw = fusewright;

namespace {

fw::Value layer(fw::Value x, fw::Value weight, fw::Value bias) {
  return fw::silu(fw::layer_norm(x, {.weight = weight, .bias = bias}));
}

fw::Value loss_of(fw::Value x, fw::Value weight, fw::Value bias, fw::Value target) {
  return fw::mean(fw::square(layer(x, weight, bias) - target));
}

auto adam(fw::Value p, fw::Value m, fw::Value v, fw::Value gradient, fw::Value rate, fw::Value step) {
  m = 0.9 * m + 0.1 * gradient;
  v = 0.999 * v + 0.001 * fw::square(gradient);
  fw::Value spread = fw::sqrt(v / (1 - fw::pow(0.999, step))) + 1e-8;
  return std::tuple{p - rate / (1 - fw::pow(0.9, step)) * m / spread, m, v};
}

}  // namespace

int main() try {
  constexpr int64_t kRows = 64, kWidth = 32;
  constexpr int kSteps = 200;
  fw::Device device = fw::default_device();
  auto zeros = [&] { return fw::zeros({kWidth}, fw::f32, device); };
  auto uniform = [&] { return fw::rand({kWidth}, fw::f32, device); };

  fw::Tensor x = fw::randn({kRows, kWidth}, fw::f32, device);
  fw::Tensor target = fw::jit(layer)(x, uniform(), uniform());
  struct Parameter {
    fw::Tensor value, m, v;
  };
  Parameter parameters[] = {{uniform(), zeros(), zeros()}, {zeros(), zeros(), zeros()}};
  const fw::Tensor &weight = parameters[0].value, &bias = parameters[1].value;

  auto forward = fw::jit(loss_of, {.name = "loss"});
  auto backward = fw::vjp(forward, {.wrt = {1, 2}});
  auto update = fw::jit(adam, {.name = "adam"});

  double first = 0, last = 0;
  for (int step = 1; step <= kSteps; ++step) {
    fw::Tensor loss = forward(x, weight, bias, target);
    auto gradients = backward({x, weight, bias, target}, {loss}, {1.0});
    for (int i : {0, 1}) {
      auto& [value, m, v] = parameters[i];
      update.into({value, m, v}, value, m, v, gradients[i], 0.03, step);
    }
    if (step != 1 && step % 50 != 0) continue;
    last = loss.item();
    if (step == 1) first = last;
    std::cout << "step " << step << ": loss " << last << '\n';
  }
  return last < first / 1000 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
