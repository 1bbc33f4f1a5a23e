#include "compiler/cuda/expressions.h"

#include <bit>
#include <cmath>
#include <limits>

#include "compiler/ir/rows.h"
#include "compiler/ir/scalar.h"

namespace fusewright::cudagen {
namespace {

using namespace fusion;
using ir::Combiner;
using ir::Fn;

std::string call(std::string_view name, std::span<const std::string> operands) {
  return fmt::format("{}({})", name, fmt::join(operands, ", "));
}

// Signed overflow is undefined in C, so integers wrap through their unsigned kin.
std::string arithmetic(std::string_view symbol, DType dtype, std::span<const std::string> x) {
  std::string left = x.size() == 1 ? "" : x[0] + " ";
  if (is_floating(dtype)) return fmt::format("{}{}{}{}", left, symbol, left.empty() ? "" : " ", x.back());
  return fmt::format("{}({}{} {}({}))", c_type(dtype), left.empty() ? "0 " : left, symbol,
                     dtype == i64 ? "u64" : "u32", x.back());
}

std::string applied(Apply apply, DType dtype, std::span<const std::string> x) {
  ir::FnInfo fn = info(apply.fn);
  bool is_real = is_floating(dtype);
  auto library = [&](std::string_view name) {
    return call(fmt::format("{}{}", name, dtype == f32 ? "f" : ""), x);
  };
  auto rough = [&] { return call(fmt::format("rough_{}", fn.name), x); };
  switch (apply.fn) {
    case Fn::add:
    case Fn::sub:
    case Fn::mul:
    case Fn::neg: return arithmetic(fn.symbol, dtype, x);
    case Fn::div: return apply.approximate ? rough() : arithmetic(fn.symbol, dtype, x);
    case Fn::eq:
    case Fn::ne:
    case Fn::lt:
    case Fn::bit_and:
    case Fn::bit_or:
    case Fn::bit_xor: return fmt::format("{} {} {}", x[0], fn.symbol, x[1]);
    case Fn::le: return dtype == boolean ? call("implies", x) : fmt::format("{} <= {}", x[0], x[1]);
    case Fn::bit_not: return (dtype == boolean ? "!" : "~") + x[0];
    case Fn::select: return fmt::format("{} ? {} : {}", x[0], x[1], x[2]);
    case Fn::abs:
      return is_real ? library("fabs") : fmt::format("{0} > 0 ? {0} : {1}", x[0], arithmetic("-", dtype, x));
    case Fn::floor_divide: return call(is_real ? "real_floor_divide" : "floor_divide", x);
    case Fn::remainder: return call(is_real ? "real_remainder" : "floor_remainder", x);
    case Fn::pow: return is_real ? library("pow") : call("integer_pow", x);
    case Fn::minimum:
    case Fn::maximum:
    case Fn::shift_left:
    case Fn::shift_right: return call(fn.name, x);
    case Fn::round: return library("rint");
    case Fn::sqrt:
    case Fn::exp:
    case Fn::exp2:
    case Fn::log:
    case Fn::log2:
    case Fn::tanh:
    case Fn::erf: return apply.approximate ? rough() : library(fn.name);
    case Fn::fma:
    case Fn::floor:
    case Fn::ceil:
    case Fn::trunc:
    case Fn::rsqrt:
    case Fn::expm1:
    case Fn::log1p:
    case Fn::log10:
    case Fn::tan:
    case Fn::asin:
    case Fn::acos:
    case Fn::atan:
    case Fn::sinh:
    case Fn::cosh:
    case Fn::asinh:
    case Fn::acosh:
    case Fn::atanh:
    case Fn::erfc:
    case Fn::atan2:
    case Fn::copysign:
    case Fn::fmod:
    case Fn::sin:
    case Fn::cos: return library(fn.name);
  }
  __builtin_unreachable();
}

bool is_literal(const Step& step, double value) {
  return step.as<Literal>() && step.as<Literal>()->value.as<double>() == value;
}

// As a sigmoid's divisor is.
bool is_one_plus_exp(const Body& body, const Step& sum) {
  return sum.is(Fn::add) && is_literal(body.steps[sum.operands[0]], 1) &&
         body.steps[sum.operands[1]].is(Fn::exp);
}

// Whether it is a product with something that is masked, or clamped at zero.
bool is_often_zero(const Body& body, StepId root) {
  auto is_zero = [&](StepId id) { return is_literal(body.steps[id], 0); };
  bool found = false;
  steps_beneath(body, {root}, [&](StepId id) {
    const Step& step = body.steps[id];
    found |= step.dtype == boolean ||
             ((step.is(Fn::maximum) || step.is(Fn::select)) && std::ranges::any_of(step.operands, is_zero));
    return step.is(Fn::mul) || step.is(Fn::neg) || step.as<Round>() || step.as<Convert>();
  });
  return found;
}

std::string real_literal(Number value, DType dtype) {
  double real = value.as<double>();
  if (!std::isfinite(real)) {
    return dtype == f32 ? fmt::format("__uint_as_float({:#x})", std::bit_cast<uint32_t>(value.as<float>()))
                        : fmt::format("__longlong_as_double({:#x})", std::bit_cast<uint64_t>(real));
  }
  std::string digits = dtype == f32 ? fmt::to_string(value.as<float>()) : fmt::to_string(real);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  if (dtype == f32) digits += "f";
  return std::signbit(real) ? "(" + digits + ")" : digits;
}

}  // namespace

std::string_view c_type(DType dtype) { return dtype == boolean ? "bool" : stored_type(dtype); }
std::string_view stored_type(DType dtype) { return detail::info(dtype).cuda; }

std::string_view pack_name(DType dtype) {
  return !ir::is_narrow(dtype) ? "Pack" : is_half(dtype) ? "HalfPack" : "BytePack";
}

std::string c_loaded(DType dtype, const std::string& element, bool is_in_pack) {
  bool converts = dtype == boolean || (ir::is_narrow(dtype) && !is_in_pack);
  return converts ? fmt::format("{}({})", c_type(ir::compute_type(dtype)), element) : element;
}

std::string narrowing_type(const Access& access) {
  return fmt::format(fmt::runtime(access.saturates ? "Saturating<{}>" : "{}"), stored_type(access.dtype));
}

std::string c_stored(const Access& access, const std::string& value) {
  return ir::is_narrow(access.dtype) ? fmt::format("{}::narrow({})", narrowing_type(access), value) : value;
}

std::string c_literal(Number value, DType dtype) {
  if (is_floating(dtype)) return real_literal(value, dtype);
  if (dtype == boolean) return to_string(value);
  auto integer = value.as<int64_t>();
  if (integer == std::numeric_limits<int64_t>::min()) return "i64(1ull << 63)";
  return dtype == i32 && integer >= 0 ? to_string(value) : fmt::format("{}({})", c_type(dtype), integer);
}

bool converts_to_byte(const Body& body, const Step& step) {
  return step.as<Convert>() && !step.as<Convert>()->bits_of && (step.dtype == i8 || step.dtype == u8) &&
         body.steps[step.operands[0]].dtype == f32;
}

std::string c_expression(const Body& body, const Step& step, std::span<const std::string> operands) {
  DType from = body.steps[step.operands.back()].dtype;
  if (step.is(Fn::div) && from == f32) {
    const bool is_rough = step.as<Apply>()->approximate;
    if (is_rough && is_one_plus_exp(body, body.steps[step.operands[1]]))
      return call("rough_div_by_large", operands);
    if (!is_rough && is_often_zero(body, step.operands[0])) return call("divide_sparse", operands);
  }
  if (const auto* apply = step.as<Apply>()) return applied(*apply, from, operands);
  if (const auto* round = step.as<Round>()) return call(fmt::format("{}::round", round->to), operands);
  if (std::optional<DType> real = step.as<Convert>()->bits_of) {
    if (is_floating(from))
      return call(fmt::format("bit_cast<{}>", c_type(step.dtype)), {{c_stored({0, *real, {}}, operands[0])}});
    // C computes short integers as `int`, so the operand is narrowed again.
    return c_loaded(*real, fmt::format("bit_cast<{}>({})", stored_type(*real), call(c_type(from), operands)),
                    false);
  }
  if (is_floating(from) && is_integer(step.dtype))
    return call(fmt::format("saturate_to<{}>", c_type(step.dtype)), operands);
  return call(c_type(step.dtype), operands);
}

State state_of(const Body& body, const Step& step, bool wide_indices) {
  const Reduce reduce = step.as<Reduce>() ? *step.as<Reduce>() : Reduce{step.as<GroupReduce>()->combiner};
  DType element = body.steps[step.operands[0]].dtype;
  // States are shuffled in 32-bit words.
  DType held = size_of(element) < 4 ? i32 : element;
  int size = size_of(held);
  std::string_view type = c_type(held);
  std::string identity = c_literal(ir::convert(identity_of(reduce.combiner, element), held), held);
  if (reduce.form != Reduce::Form::written) {
    if (reduce.statistic == ir::Statistic::squared_deviation)
      return {fmt::format("Spread<{}>", type), identity, 3 * size};
    return {fmt::format("SumExp<{}>", type), identity, 2 * size};
  }
  std::string_view wrapping = is_floating(held) ? type : "u64";
  switch (reduce.combiner) {
    case Combiner::sum: return {fmt::format("Sum<{}>", wrapping), identity, is_floating(held) ? size : 8};
    case Combiner::prod:
      return {fmt::format("Product<{}>", wrapping), identity, is_floating(held) ? size : 8};
    case Combiner::max: return {fmt::format("Max<{}>", type), identity, size};
    case Combiner::min: return {fmt::format("Min<{}>", type), identity, size};
    case Combiner::argmax:
    case Combiner::argmin: {
      const auto* position = body.steps[step.operands[1]].as<Position>();
      const bool is_rising = body.rank() == body.kept + 1 && position && position->index.strides.back() > 0;
      return {fmt::format("Arg<{}, {}, {}, {}>", type, wide_indices ? "i64" : "int",
                          reduce.combiner == Combiner::argmax, is_rising),
              identity, 2 * std::max(size, wide_indices ? 8 : 4)};
    }
  }
  __builtin_unreachable();
}

std::string c_merge(const Step& reduction, const std::string& a, const std::string& b) {
  return applied({merging_fn(reduction.as<Reduce>()->combiner), false}, reduction.dtype, {{a, b}});
}

}  // namespace fusewright::cudagen
