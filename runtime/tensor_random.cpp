// `rand` and `randn`. An element depends only on the seed, the call's number and its own index, and is drawn
// on the host, so that every device gets the same values.

#include <fusewright/device.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>

#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"
#include "runtime/cpu/threads.h"
#include "runtime/float_mode.h"
#include "runtime/locks.h"
#include "runtime/tensor_impl.h"

namespace fusewright {
namespace {

// About a millisecond of work.
constexpr int64_t kElementsPerThread = 1 << 19;

/// SplitMix64, whose n-th output can be had without the ones before it.
struct Generator {
  static constexpr uint64_t kStep = 0x9e3779b97f4a7c15;
  uint64_t state;

  Generator skip(uint64_t count) const { return {state + count * kStep}; }
  uint64_t next() {
    uint64_t bits = state += kStep;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }
};

/// In [0, 1), from the top `digits` bits, so that a type with that many holds it exactly.
double fraction(uint64_t bits, int digits = 53) {
  return static_cast<double>(static_cast<int64_t>(bits >> (64 - digits) << (53 - digits))) * 0x1p-53;
}

/// Marsaglia and Tsang's ziggurat: layers of equal area cover the density, and 98% of draws fall in the
/// part of a layer that lies wholly beneath it, where they cost one multiplication.
class Ziggurat {
 public:
  Ziggurat() {
    widths_[0] = kLayerArea / density(kTailStart);
    widths_[1] = kTailStart;
    for (int i = 2; i < kLayers; ++i) {
      widths_[i] = std::sqrt(-2 * std::log(kLayerArea / widths_[i - 1] + density(widths_[i - 1])));
    }
  }

  double operator()(uint64_t bits) const {
    for (Generator more{bits};; bits = more.next()) {
      uint64_t layer = bits % kLayers;
      double x = (2 * fraction(bits) - 1) * widths_[layer];
      if (std::abs(x) < widths_[layer + 1]) return x;
      if (layer == 0) return std::copysign(tail(more), x);
      double height = std::lerp(density(widths_[layer]), density(widths_[layer + 1]), fraction(more.next()));
      if (height < density(x)) return x;
    }
  }

 private:
  static constexpr int kLayers = 256;
  // The one solution for that many layers.
  static constexpr double kTailStart = 3.654152885361009;
  static constexpr double kLayerArea = 0.00492867323399;

  static double density(double x) { return std::exp(-x * x / 2); }

  static double tail(Generator& more) {
    while (true) {
      double excess = -std::log1p(-fraction(more.next())) / kTailStart;
      if (-2 * std::log1p(-fraction(more.next())) > excess * excess) return kTailStart + excess;
    }
  }

  std::array<double, kLayers + 1> widths_ = {};
};

std::atomic<uint64_t> next_call = 0;

template <class Distribution>
Tensor draw(std::string_view op, const Spec& spec, const Distribution& distribution) {
  runtime::checked_spec(op, spec);
  DType dtype = spec.dtype;
  if (!is_floating(dtype) || is_storage_only(dtype))
    throw Error("{}: needs a floating type of 16 bits or more, got {}", op, dtype);
  Tensor host = empty(spec.shape, dtype);
  const Generator start{Generator{next_call++}.next()};

  int64_t count = host.numel();
  int64_t parts = count / kElementsPerThread + 1;
  auto fill = [&, data = host.impl().data](int64_t part) {
    int64_t first = count * part / parts, last = count * (part + 1) / parts;
    Generator generator = start.skip(first);
    for (int64_t i = first; i < last; ++i) {
      double value = distribution(generator.next());
      if (dtype == f32) {
        reinterpret_cast<float*>(data)[i] = static_cast<float>(value);
      } else {
        ir::write_element(data + i * size_of(dtype), dtype, value);
      }
    }
  };
  runtime::for_each_on_threads(parts > 1 ? threads() : 1, parts, fill);
  return host.to(spec.device);
}

}  // namespace

Tensor rand(const Shape& shape, DType dtype, Device device) {
  int digits = detail::info(runtime::checked_spec("rand", {shape, dtype, device}).dtype).digits;
  return draw("rand", {shape, dtype, device}, [digits](uint64_t bits) { return fraction(bits, digits); });
}

Tensor randn(const Shape& shape, DType dtype, Device device) {
  const runtime::StandardFloatMode mode;
  static runtime::Lazy<const Ziggurat> normal;
  return draw("randn", {shape, dtype, device}, normal.get());
}

// Scrambled, so that seeds n and n + 1 do not give the same sequence one call apart.
void manual_seed(uint64_t seed) { next_call = Generator{seed}.next(); }

}  // namespace fusewright
