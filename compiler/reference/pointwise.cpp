// Selects and casts, which mix floats and integers.

#include "compiler/reference/pointwise.h"

#include <algorithm>

#include "compiler/ir/scalar.h"

namespace fusewright::reference {
namespace {

Integer to_integer(const Real& x, DType dtype) {
  auto convert = [&](double real) { return ir::convert(real, dtype).as<int64_t>(); };
  return {convert(x.value), convert(x.low), convert(x.high)};
}

Integer to_integer(const Integer& x, DType dtype) {
  auto convert = [&](int64_t whole) { return ir::convert(whole, dtype).as<int64_t>(); };
  Integer y = {convert(x.value), convert(x.low), convert(x.high)};
  return x.is_exact() || (y.low == x.low && y.high == x.high) ? y : Integer::unknown(y.value, dtype);
}

Real to_real(const Integer& x, DType dtype) {
  if (is_storage_only(dtype)) return rounded_to(dtype, to_real(x, f32));
  auto convert = [&](int64_t whole) { return ir::convert(whole, dtype).as<double>(); };
  return {convert(x.value), convert(x.low), convert(x.high)};
}

}  // namespace

Run select(DType dtype, const Run& condition, const Run& a, const Run& b) {
  Run run(condition.size());
  for (size_t i = 0; i < run.size(); ++i) {
    const Integer& test = condition[i].integer;
    const Cell& chosen = test.value ? a[i] : b[i];
    const Cell& one = test.high ? a[i] : b[i];
    const Cell& other = test.low ? a[i] : b[i];
    if (is_floating(dtype)) {
      run[i].real = either(chosen.real.value, one.real, other.real);
    } else {
      run[i].integer = {chosen.integer.value, std::min(one.integer.low, other.integer.low),
                        std::max(one.integer.high, other.integer.high)};
    }
  }
  return run;
}

Run bitcast(const Run& operand, DType from, DType to) {
  auto reread = [&](Number number) {
    int64_t element = 0;
    ir::write_element(&element, from, number);
    return ir::read_element(&element, to);
  };
  // Among floats of one sign, the bits rise or fall with the values. A NaN may have any.
  if (is_floating(from)) {
    return generate(operand.size(), [&](size_t i) {
      const Real& x = operand[i].real;
      auto bits = [&](double real) { return reread(real).as<int64_t>(); };
      const bool sign = std::signbit(x.value);  // A zero's bounds need not have its own.
      if (x.is_nan() || std::signbit(x.low) != sign || std::signbit(x.high) != sign)
        return Integer::unknown(bits(x.value), to);
      return Integer{bits(x.value), std::min(bits(x.low), bits(x.high)), std::max(bits(x.low), bits(x.high))};
    });
  }
  return generate(operand.size(), [&](size_t i) {
    const Integer& x = operand[i].integer;
    auto real = [&](int64_t bits) { return reread(bits).as<double>(); };
    Real y = either(real(x.value), Real::exactly(real(x.low)), Real::exactly(real(x.high)));
    bool is_monotonic =
        !y.is_nan() && (x.low < 0) == (x.high < 0) && std::signbit(y.low) == std::signbit(y.high);
    return x.is_exact() || is_monotonic ? y : Real::unknown(y.value);
  });
}

Run cast(const Run& operand, DType from, DType to, bool rounds) {
  size_t count = operand.size();
  if (to == boolean) return apply_to_runs(ir::Fn::ne, from, operand, Run(count, cell_of(0, from)));
  if (!is_floating(to)) {
    return generate(count, [&](size_t i) {
      return is_floating(from) ? to_integer(operand[i].real, to) : to_integer(operand[i].integer, to);
    });
  }
  DType precision = rounds ? to : ir::compute_type(to);
  if (precision == ir::compute_type(from)) return operand;
  return generate(count, [&](size_t i) {
    return is_floating(from) ? rounded_to(precision, operand[i].real)
                             : to_real(operand[i].integer, precision);
  });
}

}  // namespace fusewright::reference
