#pragma once

#include <fusewright/dtype.h>

#include <string_view>

namespace fusewright::ir {

/// The pointwise primitives. Operands share one type, except for `select`'s boolean condition. Integers
/// wrap. Meanings are PyTorch's, but for the notes.
enum class Fn : uint8_t {
  add,
  sub,
  mul,
  neg,
  abs,
  floor_divide,  ///< An integer divided by zero is 0.
  remainder,     ///< Takes the divisor's sign. An integer modulo zero is 0.
  pow,           ///< A negative integer exponent gives 0, unless the base is 1 or -1.
  minimum,       ///< NaN if either operand is.
  maximum,
  eq,
  ne,
  lt,
  le,
  bit_and,
  bit_or,
  bit_xor,
  bit_not,
  shift_left,   ///< A count that is negative or past the width shifts everything out.
  shift_right,  ///< Arithmetic for signed types.
  select,
  div,
  fma,
  floor,
  ceil,
  round,  ///< Ties go to even.
  trunc,
  sqrt,
  rsqrt,
  exp,
  exp2,
  expm1,
  log,
  log2,
  log1p,
  sin,
  cos,
  tanh,
  erf,
  log10,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  asinh,
  acosh,
  atanh,
  erfc,
  atan2,
  copysign,
  fmod,
};

/// The operand types that a primitive is defined on.
enum class Domain : uint8_t { any, numeric, bits, integer, floating };

/// What a primitive costs, in classes that each target prices in instructions of its own.
enum class Cost : uint8_t {
  simple,            ///< One instruction.
  slow_instruction,  ///< A division or a root.
  polynomial,        ///< Inline, in f32 and in f64.
  f32_polynomial,    ///< Inline in f32; the CPU calls the C library for each f64.
  power,             ///< A logarithm and an exponential, in more than the result's precision.
  long_division,     ///< An exact whole quotient or remainder.
};

struct FnInfo {
  std::string_view name;
  int arity;
  Domain domain;
  Cost cost = Cost::simple;
  std::string_view symbol = {};  ///< Its operator in C, if it has one.
  bool compares = false;         ///< The result is boolean.
  bool jumps = false;            ///< The least error in an operand can change the result by a whole step.
};

FnInfo info(Fn fn);
bool accepts(Domain domain, DType dtype);

/// How a reduction merges elements. `sum` and `prod` take numeric types, the others any. `max` and `min`
/// propagate NaN. `argmax` and `argmin` yield the first position of the extreme, or of NaN, as i64.
enum class Combiner : uint8_t { sum, prod, max, min, argmax, argmin };

std::string_view name_of(Combiner combiner);
constexpr bool yields_position(Combiner c) { return c == Combiner::argmax || c == Combiner::argmin; }
/// The element of `dtype` that changes no result.
Number identity_of(Combiner combiner, DType dtype);

}  // namespace fusewright::ir
