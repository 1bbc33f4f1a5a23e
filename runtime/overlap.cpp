#include "runtime/overlap.h"

#include <cstdlib>
#include <map>
#include <numeric>

namespace fusewright::runtime {
namespace {

constexpr int kMaxSearchSteps = 100'000;

// Up to `count` steps of `stride` bytes.
struct Term {
  int64_t stride;
  int64_t count;
};

// Whether the terms, largest stride first, can add up to exactly `distance`.
bool can_reach(std::span<const Term> terms, int64_t distance, int& steps_left) {
  if (terms.empty()) return distance == 0;
  int64_t reach = 0, divisor = terms[0].stride;
  for (const Term& term : terms.subspan(1)) {
    reach += term.stride * term.count;
    divisor = std::gcd(divisor, term.stride);
  }
  if (distance % divisor != 0) return false;
  auto [stride, count] = terms[0];
  for (int64_t n = std::min(count, distance / stride); n >= 0 && distance - n * stride <= reach; --n) {
    if (--steps_left < 0 || can_reach(terms.subspan(1), distance - n * stride, steps_left)) return true;
  }
  return false;
}

}  // namespace

bool is_same_view(const Tensor::Impl& a, const Tensor::Impl& b) {
  if (a.data != b.data || a.spec.dtype != b.spec.dtype || a.spec.shape != b.spec.shape) return false;
  for (size_t axis = 0; axis < a.spec.shape.size(); ++axis) {
    if (a.spec.shape[axis] > 1 && a.spec.strides[axis] != b.spec.strides[axis]) return false;
  }
  return true;
}

// A shared byte is reached by steps up from the first byte of `a`, and by steps down from the last of `b`.
bool overlaps(const Tensor::Impl& a, const Tensor::Impl& b) {
  if (!ranges_meet(a, b)) return false;
  std::map<int64_t, int64_t, std::greater<>> counts;
  for (const Spec* spec : {&a.spec, &b.spec}) {
    counts[1] += size_of(spec->dtype) - 1;
    for (size_t axis = 0; axis < spec->shape.size(); ++axis) {
      if (spec->shape[axis] > 1)
        counts[std::abs(spec->strides[axis]) * size_of(spec->dtype)] += spec->shape[axis] - 1;
    }
  }
  std::vector<Term> terms;
  for (auto [stride, count] : counts) {
    if (stride > 0) terms.push_back({stride, count});
  }
  int steps_left = kMaxSearchSteps;
  return can_reach(terms, static_cast<int64_t>(b.end - 1 - a.begin), steps_left);
}

bool overlaps_itself(const Tensor::Impl& tensor) {
  if (std::ranges::count(tensor.spec.shape, 0) > 0) return false;
  std::vector<Term> terms;
  for (size_t axis = 0; axis < tensor.spec.shape.size(); ++axis) {
    int64_t extent = tensor.spec.shape[axis];
    if (extent > 1) terms.push_back({std::abs(tensor.spec.strides[axis]), extent - 1});
  }
  std::ranges::sort(terms, {}, &Term::stride);
  int64_t reach = 0;
  for (auto [stride, count] : terms) {
    if (stride <= reach) return true;
    reach += stride * count;
  }
  return false;
}

}  // namespace fusewright::runtime
