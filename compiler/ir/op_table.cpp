#include "compiler/ir/op_table.h"

#include <limits>

#include "compiler/ir/scalar.h"

namespace fusewright::ir {

FnInfo info(Fn fn) {
  using enum Domain;
  using enum Cost;
  switch (fn) {
    case Fn::add: return {"add", 2, numeric, simple, "+"};
    case Fn::sub: return {"sub", 2, numeric, simple, "-"};
    case Fn::mul: return {"mul", 2, numeric, simple, "*"};
    case Fn::neg: return {"neg", 1, numeric, simple, "-"};
    case Fn::abs: return {"abs", 1, numeric};
    case Fn::floor_divide:
      return {.name = "floor_divide", .arity = 2, .domain = numeric, .cost = long_division, .jumps = true};
    case Fn::remainder:
      return {.name = "remainder", .arity = 2, .domain = numeric, .cost = long_division, .jumps = true};
    case Fn::pow: return {"pow", 2, numeric, power};
    case Fn::minimum: return {"minimum", 2, any};
    case Fn::maximum: return {"maximum", 2, any};
    case Fn::eq: return {"eq", 2, any, simple, "==", true};
    case Fn::ne: return {"ne", 2, any, simple, "!=", true};
    case Fn::lt: return {"lt", 2, any, simple, "<", true};
    case Fn::le: return {"le", 2, any, simple, "<=", true};
    case Fn::bit_and: return {"bit_and", 2, bits, simple, "&"};
    case Fn::bit_or: return {"bit_or", 2, bits, simple, "|"};
    case Fn::bit_xor: return {"bit_xor", 2, bits, simple, "^"};
    case Fn::bit_not: return {"bit_not", 1, bits, simple, "~"};
    case Fn::shift_left: return {"shift_left", 2, integer};
    case Fn::shift_right: return {"shift_right", 2, integer};
    case Fn::select: return {"select", 3, any};
    case Fn::div: return {"div", 2, floating, slow_instruction, "/"};
    case Fn::fma: return {"fma", 3, floating};
    case Fn::floor: return {.name = "floor", .arity = 1, .domain = floating, .jumps = true};
    case Fn::ceil: return {.name = "ceil", .arity = 1, .domain = floating, .jumps = true};
    case Fn::round: return {.name = "round", .arity = 1, .domain = floating, .jumps = true};
    case Fn::trunc: return {.name = "trunc", .arity = 1, .domain = floating, .jumps = true};
    case Fn::sqrt: return {"sqrt", 1, floating, slow_instruction};
    case Fn::rsqrt: return {"rsqrt", 1, floating, slow_instruction};
    case Fn::exp: return {"exp", 1, floating, polynomial};
    case Fn::exp2: return {"exp2", 1, floating, polynomial};
    case Fn::expm1: return {"expm1", 1, floating, polynomial};
    case Fn::log: return {"log", 1, floating, polynomial};
    case Fn::log2: return {"log2", 1, floating, polynomial};
    case Fn::log1p: return {"log1p", 1, floating, polynomial};
    case Fn::sin: return {"sin", 1, floating, f32_polynomial};
    case Fn::cos: return {"cos", 1, floating, f32_polynomial};
    case Fn::tanh: return {"tanh", 1, floating, polynomial};
    case Fn::erf: return {"erf", 1, floating, f32_polynomial};
    case Fn::log10: return {"log10", 1, floating, polynomial};
    case Fn::tan: return {"tan", 1, floating, f32_polynomial};
    case Fn::asin: return {"asin", 1, floating, f32_polynomial};
    case Fn::acos: return {"acos", 1, floating, f32_polynomial};
    case Fn::atan: return {"atan", 1, floating, f32_polynomial};
    case Fn::sinh: return {"sinh", 1, floating, polynomial};
    case Fn::cosh: return {"cosh", 1, floating, polynomial};
    case Fn::asinh: return {"asinh", 1, floating, polynomial};
    case Fn::acosh: return {"acosh", 1, floating, polynomial};
    case Fn::atanh: return {"atanh", 1, floating, polynomial};
    case Fn::erfc: return {"erfc", 1, floating, f32_polynomial};
    case Fn::atan2: return {"atan2", 2, floating, f32_polynomial};
    case Fn::copysign: return {.name = "copysign", .arity = 2, .domain = floating, .jumps = true};
    case Fn::fmod:
      return {.name = "fmod", .arity = 2, .domain = floating, .cost = long_division, .jumps = true};
  }
  __builtin_unreachable();
}

bool accepts(Domain domain, DType dtype) {
  switch (domain) {
    case Domain::any: return true;
    case Domain::numeric: return dtype != boolean;
    case Domain::bits: return !is_floating(dtype);
    case Domain::integer: return is_integer(dtype);
    case Domain::floating: return is_floating(dtype);
  }
  __builtin_unreachable();
}

std::string_view name_of(Combiner combiner) {
  constexpr std::string_view kNames[] = {"sum", "prod", "max", "min", "argmax", "argmin"};
  return kNames[static_cast<int>(combiner)];
}

Number identity_of(Combiner combiner, DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (combiner) {
    case Combiner::sum: return convert(0, dtype);
    case Combiner::prod: return convert(1, dtype);
    case Combiner::max:
    case Combiner::argmax: return dtype == boolean ? Number(false) : convert(-kInfinity, dtype);
    case Combiner::min:
    case Combiner::argmin: return convert(kInfinity, dtype);
  }
  __builtin_unreachable();
}

}  // namespace fusewright::ir
