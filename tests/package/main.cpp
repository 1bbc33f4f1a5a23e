// Needs no back end, so that it runs against any build of the library.

#include <fusewright/fusewright.h>

namespace fw = fusewright;

int main() {
  auto twice = fw::jit([](fw::Value x) { return x + x; });
  fw::Tensor x = fw::tensor({1, 2, 3}, {3});
  fmt::print("{}\n", x);
  auto halves = fw::jit([](fw::Value v) { return fw::chunk<3>(fw::linear_scan(0.5, v, 0).h); });
  if (halves.plan_for("sm_90", x).kernels().empty() || x.select(0, 1).item() != 2) return 1;
  return twice.plan_for("sm_90", x).kernels().size() == 1 ? 0 : 1;
}
