// A norm typed out from `mean` and `rsqrt` is one kernel. It runs into a ready tensor, and takes its epsilon
// at the call, so that a new value compiles nothing.

#include <fusewright/fusewright.h>

#include <cmath>
#include <iostream>

namespace fw = fusewright;

int main() try {
  auto norm = fw::jit([](fw::Value x, fw::Value weight, fw::Value eps) {
    fw::Value centred = x - fw::mean(x, -1, {.keepdim = true});
    fw::Value variance = fw::mean(centred * centred, -1, {.keepdim = true});
    return centred * fw::rsqrt(variance + eps) * weight;
  });

  fw::Device device = fw::default_device();
  fw::Tensor x = fw::tensor({1, 3, 1, 3, 10, 10, 14, 14}, {2, 4}, fw::f32, device);  // Variances 1 and 4.
  fw::Tensor weight = fw::tensor({1, 2, 3, 4}, {4}, fw::f32, device);
  fw::Tensor y = fw::empty(x.shape(), fw::f32, device);

  bool right = true;
  for (double eps : {0.0, 5.0, 12.0}) {
    norm.into(y, x, weight, eps);
    std::cout << "eps " << eps << ": " << y << '\n';
    right &= std::abs(y.to_vector<double>().back() - 2 / std::sqrt(4 + eps) * 4) < 1e-5;
  }
  const fw::Stats stats = fw::stats();
  const int64_t kernels = stats.compilations + stats.disk_cache_hits;  // A second run finds it on disk.
  std::cout << stats.launches << " launches, " << kernels << " kernel\n";
  return right && stats.launches == 3 && kernels == 1 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
