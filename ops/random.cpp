#include <fusewright/activations.h>
#include <fusewright/math.h>
#include <fusewright/random.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/builder.h"
#include "ops/checks.h"
#include "ops/promotion.h"

namespace fusewright {

using namespace ops;

namespace {

// Draws of 16 bits cost half as much, and serve while they state both p and 1 - p to within this fraction.
constexpr double kMaxMisstatement = 1e-3;

// With w = -log(1 - v²), this polynomial in sqrt(w + kQuantileShift) - kQuantileCentre interpolates
// sqrt(2) erfinv(v) / v at Chebyshev points. It is within 2.3e-6, relatively, as far as 32 bits reach.
constexpr double kQuantileShift = 8;
constexpr double kQuantileCentre = 4.25;
constexpr double kQuantile[] = {0.0012871133,  0.00082979373, -0.008007508,   0.000201924538, 0.016638917,
                                -0.0128374643, 0.0036917739,  -0.00267847745, -0.0123855758,  0.0561017008,
                                -0.162153477,  1.90300592,    4.25064331};

ir::NodeId as_key(std::string_view role, Value key) {
  key = as_bits(key);
  require_single(role, key);
  if (!is_integer(key.dtype())) fail("{} must be an integer, got {}", role, describe(key));
  return id_of(promote(key, i64));
}

// An i32 for each element, uniform over the whole type or, unless `fine`, over its multiples of 2^16.
Value draw(const Shape& shape, Value seed, Value salt, Value fine) {
  std::vector<ir::NodeId> operands = {as_key("the seed", seed), as_key("the salt", salt), id_of(fine)};
  // Each draw leaves a dead node made of its seed and salt alone, which hash-consing finds again.
  const ir::NodeId fresh = graph().size();
  if (graph().add({{operands[0], operands[1]}, ir::Call{"draw", 0, /*nested=*/true}, i64, {}}) != fresh) {
    fail("an earlier draw has the same seed and salt, so the two would be alike; give each its own salt");
  }
  return value_of(graph().add({std::move(operands), ir::Random{}, i32, shape}));
}

Value as_float_tensor(Value x) {
  require_floating(x);
  return as_tensor(x);
}

struct DropRule {
  Value fine;
  Value bound;  ///< An element is kept if its draw is below this, once saturated to an i32.
  Value scale;
};

double where(bool condition, double a, double b) { return condition ? a : b; }

// One formula, which folds for a constant p and is traced for any other. Every product that feeds a sum is
// exact, so an FMA cannot make the two differ.
template <class Real>
DropRule rule_for(Real p) {
  using std::abs, std::floor;
  Real kept = 1 - p;
  Real coarse = floor(kept * 0x1p16 + 0.5) * 0x1p-16;
  Real error = abs(coarse - kept);
  auto fine = error > kMaxMisstatement * p || error > kMaxMisstatement * kept;
  return {fine, where(fine, kept, coarse) * 0x1p32 - 0x1p31, 1 / where(kept == 0, 1, kept)};
}

Value activate(Value x, Activation activation) {
  switch (activation) {
    case Activation::none: return x;
    case Activation::relu: return relu(x);
    case Activation::leaky_relu: return leaky_relu(x);
    case Activation::gelu: return gelu(x);
    case Activation::squared_relu: return squared_relu(x);
    case Activation::smelu: return smelu(x);
  }
  fail("there is no activation number {}", static_cast<int>(activation));
}

// As many of a draw's bits as the type holds exactly, so that no value is rounded up to 1.
int uniform_bits(DType dtype) { return std::min(detail::info(dtype).digits, 32); }

}  // namespace

Value dropout(Value x, Value p, Value seed, const RandomOptions& options) {
  Operation operation("dropout");
  Value input = as_float_tensor(x);
  require_single("p", p);
  bool checked = require_within(p, 0, 1, "p must be between 0 and 1");
  if (is_constant(p, 0)) {
    as_key("the seed", seed);
    as_key("the salt", options.salt);
    return input;
  }
  return call("dropout", {input, p, as_bits(seed), as_bits(options.salt)}, [&] {
    std::optional<Number> constant = constant_of(p);
    auto [fine, bound, scale] = constant ? rule_for(constant->as<double>()) : rule_for(promote(p, f64));
    if (!checked) scale = where(p >= 0 && p <= 1, scale, std::numeric_limits<double>::quiet_NaN());
    Value keep = draw(input.shape(), seed, options.salt, fine) < convert(bound, i32);
    return where(keep, input, 0) * promote(scale, input.dtype());
  });
}

Value dropout_bias(Value x, Value p, Value seed, const DropoutBiasOptions& options) {
  // PyTorch has no such operation, so eager mode runs its parts.
  Operation operation("dropout_bias");
  return dropout(activate(options.bias ? x + *options.bias : x, options.activation), p, seed, {options.salt});
}

Value uniform_like(Value x, Value seed, const RandomOptions& options) {
  return call("uniform_like", {as_bits(seed), as_bits(options.salt)}, [&] {
    DType dtype = as_float_tensor(x).dtype();
    int bits = uniform_bits(dtype);
    Value steps = draw(x.shape(), seed, options.salt, true) >> (32 - bits);
    return promote(steps, dtype) * std::ldexp(1.0, -bits) + 0.5;
  });
}

Value normal_like(Value x, Value seed, const RandomOptions& options) {
  return call("normal_like", {as_bits(seed), as_bits(options.salt)}, [&] {
    DType dtype = as_float_tensor(x).dtype();
    auto midpoint = [&](Value steps) { return promote(steps, dtype == f64 ? f64 : f32) * 0x1p-31 + 0x1p-32; };
    // The quantile of v, which is uniform in (-1, 1). The tails take an exact 1 - |v| from the integers.
    Value bits = draw(x.shape(), seed, options.salt, true);
    Value tail = midpoint(bits ^ (bits >> 31) ^ std::numeric_limits<int32_t>::max());
    Value s = sqrt(kQuantileShift - log(tail * (2 - tail))) - kQuantileCentre;
    Value ratio = kQuantile[0];
    for (size_t i = 1; i < std::size(kQuantile); ++i) ratio = s * ratio + kQuantile[i];
    return promote(midpoint(bits) * ratio, dtype);
  });
}

}  // namespace fusewright
