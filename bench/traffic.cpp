#include "bench/traffic.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "bench/buffers.h"
#include "compiler/ir/shape.h"

namespace fusewright::bench {
namespace {

constexpr int64_t kSectorBytes = 32;
constexpr int64_t kCacheLineBytes = 64;

}  // namespace

int64_t touched_bytes(const Spec& spec) {
  if (ir::numel(spec.shape) == 0) return 0;
  const int64_t line = spec.device.is_cuda() ? kSectorBytes : kCacheLineBytes;

  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t i = 0; i < spec.shape.size(); ++i) {
    if (spec.shape[i] > 1) axes.emplace_back(std::abs(spec.strides[i]) * size_of(spec.dtype), spec.shape[i]);
  }
  std::ranges::sort(axes);

  // A gap narrower than a line skips none, so it joins its neighbours into one run.
  int64_t run = size_of(spec.dtype);
  int64_t runs = 1;
  int64_t alignment = line;
  for (auto [stride, extent] : axes) {
    if (stride - run < line) {
      run += (extent - 1) * stride;
    } else {
      runs *= extent;
      alignment = std::gcd(alignment, stride);
    }
  }
  if (runs == 1) return run;
  // Runs start at every multiple of `alignment` within a line, and this is the mean that one then covers.
  return runs * (ir::round_up(run, alignment) + line - alignment);
}

Traffic traffic_of(const std::vector<Argument>& arguments, const std::vector<Tensor>& outputs) {
  Traffic traffic;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto* tensor = std::get_if<Tensor>(&arguments[i]);
    if (tensor && first_occurrence(arguments, i) == i) traffic.read += touched_bytes(tensor->spec());
  }
  traffic.in_place = true;
  std::vector<Argument> all = arguments;
  for (const Tensor& output : outputs) {
    traffic.written += touched_bytes(output.spec());
    all.emplace_back(output);
    traffic.in_place &= first_occurrence(all, all.size() - 1) < arguments.size();
  }
  return traffic;
}

}  // namespace fusewright::bench
