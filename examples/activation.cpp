// Fuses an activation that is typed out as four operations, shows what it became, and times it.
// Usage: activation [DIRECTORY], which receives the plan and the kernel's source.

#include <fusewright/fusewright.h>

#include <cmath>
#include <iostream>

namespace fw = fusewright;

int main(int argc, char** argv) try {
  auto mish = [](fw::Value x) { return x * fw::tanh(fw::log1p(fw::exp(x))); };
  auto fused = fw::jit(mish, {.name = "mish"});

  fw::Tensor x = fw::randn({256, 1024}, fw::f32, fw::default_device());
  fw::Tensor y = fused(x);

  fw::Plan plan = fused.plan(x);
  std::cout << plan << '\n';
  if (argc > 1) plan.dump(argv[1]);

  // This checks both eager and fused against the reference interpreter before it times them.
  std::cout << fw::bench::compare(mish, x) << '\n';

  double input = x.to_vector<double>().front();
  double expected = input * std::tanh(std::log1p(std::exp(input)));
  return plan.kernels().size() == 1 && std::abs(y.to_vector<double>().front() - expected) < 1e-5 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
