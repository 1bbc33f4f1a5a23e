// The primitives on integers and booleans.

#include <algorithm>

#include "compiler/ir/scalar.h"
#include "compiler/reference/pointwise.h"

namespace fusewright::reference {
namespace {

using ir::Fn;

// Operands are uncertain only where a float fell beside a boundary, and then by little, so every pair that
// they allow is tried. Past this many values each, the result may be anything.
constexpr uint64_t kMaxValuesTried = 64;

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return static_cast<int64_t>(-static_cast<uint64_t>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

uint64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1, square = base;
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, square *= square) {
    if (bits & 1) result *= square;
  }
  return result;
}

// The result before it is wrapped into its type.
uint64_t compute(Fn fn, DType dtype, int64_t a, int64_t b) {
  uint64_t x = a, y = b;
  bool shifts_out = y >= uint64_t{8} * size_of(dtype);
  switch (fn) {
    case Fn::add: return x + y;
    case Fn::sub: return x - y;
    case Fn::mul: return x * y;
    case Fn::neg: return -x;
    case Fn::abs: return a < 0 ? -x : x;
    case Fn::floor_divide: return floor_quotient(a, b);
    case Fn::remainder: return b == 0 ? 0 : x - y * floor_quotient(a, b);
    case Fn::pow: return power(a, b);
    case Fn::minimum: return std::min(a, b);
    case Fn::maximum: return std::max(a, b);
    case Fn::eq: return a == b;
    case Fn::ne: return a != b;
    case Fn::lt: return a < b;
    case Fn::le: return a <= b;
    case Fn::bit_and: return x & y;
    case Fn::bit_or: return x | y;
    case Fn::bit_xor: return x ^ y;
    case Fn::bit_not: return dtype == boolean ? x ^ 1 : ~x;
    case Fn::shift_left: return shifts_out ? 0 : x << y;
    case Fn::shift_right: return a >> (shifts_out ? 63 : y);
    default: throw Error("internal error: the reference has no {} on {}", ir::info(fn).name, dtype);
  }
}

uint64_t spread(const Integer& x) { return static_cast<uint64_t>(x.high) - static_cast<uint64_t>(x.low); }

}  // namespace

Run apply_to_integers(Fn fn, DType dtype, std::span<const Run* const> operands) {
  DType result_type = ir::info(fn).compares ? boolean : dtype;
  auto f = [&](int64_t a, int64_t b) {
    return ir::convert(static_cast<int64_t>(compute(fn, dtype, a, b)), result_type).as<int64_t>();
  };
  return generate(operands.front()->size(), [&](size_t i) {
    const Integer& a = (*operands.front())[i].integer;
    const Integer& b = (*operands.back())[i].integer;
    int64_t value = f(a.value, b.value);
    if (std::max(spread(a), spread(b)) >= kMaxValuesTried) return Integer::unknown(value, result_type);
    Integer result = {value, INT64_MAX, INT64_MIN};
    for (int64_t j = 0; j <= static_cast<int64_t>(spread(a)); ++j) {
      for (int64_t k = 0; k <= static_cast<int64_t>(spread(b)); ++k) {
        int64_t possible = f(a.low + j, b.low + k);
        result = {value, std::min(result.low, possible), std::max(result.high, possible)};
      }
    }
    return result;
  });
}

}  // namespace fusewright::reference
