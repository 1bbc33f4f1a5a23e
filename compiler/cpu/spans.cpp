#include "compiler/cpu/spans.h"

#include "compiler/cpu/arithmetic.h"

namespace fusewright::cpugen {
namespace {

// Arithmetic on subnormals is very slow, and a decaying product can stick among them. So an f64 product of
// f32 gates counts as zero below this, which is far too little to show in an f32.
constexpr double kLeastGateProduct = 1e-200;

Value multiply_add(const Value& a, const Value& b, const Value& c) {
  return a.type.is_float() ? intrinsic("fma", {a, b, c}) : a * b + c;
}

}  // namespace

Value in_precision(const Value& value, Element element) {
  return cast(element > value.type.element ? "fpext" : "fptrunc", value, element);
}

Spans::Spans(const fusion::Recurrence& scan, DType dtype, bool is_long)
    : element_(register_element(dtype)),
      carried_(is_long && dtype == f32 ? Element::f64 : element_),
      has_gate_(scan.has_gate),
      has_reset_(scan.has_reset),
      is_product_(!scan.has_input && !scan.has_reset) {}

Span Spans::identity(Code& code, Type from_zero, Element gates) const {
  Span span = {code.constant(from_zero, 0)};
  if (has_gate_) span.push_back(code.constant(from_zero.of(gates), 1));
  if (has_reset_) span.push_back(code.constant(from_zero.of(element_), 0));
  return span;
}

Span Spans::none(Code& code, int lanes) const {
  return identity(code, {carried_, lanes}, element_ == Element::f32 ? Element::f64 : element_);
}

Value Spans::step(const Value& state, const Steps& steps) const {
  if (is_product_) return steps.gate * state;
  Value input = in_precision(steps.input, state.type.element);
  Value next = has_gate_ ? multiply_add(steps.gate, state, input) : state + input;
  return has_reset_ ? select(steps.reset, input, next) : next;
}

Value Spans::apply(const Span& span, const Value& state) const {
  Element widest = std::max(state.type.element, span[has_gate_ ? kGates : kFromZero].type.element);
  auto field = [&](Field which) { return in_precision(span[which], widest); };
  Value from_zero = field(kFromZero);
  Value before = splat(in_precision(state, widest), from_zero.type.lanes), after;
  if (has_gate_) {
    // A zero state never meets the gates' product, which may have overflowed.
    Value is_nonzero = before != 0;
    after = is_product_ ? before * select(is_nonzero, field(kGates), from_zero)
                        : select(is_nonzero, multiply_add(field(kGates), before, from_zero), from_zero);
  } else {
    after = before + from_zero;
  }
  if (has_reset_) after = select(span.back() == 0, after, from_zero);
  return in_precision(after, state.type.element);
}

Value Spans::gate_product(const Value& earlier, const Value& later) const {
  Value product = earlier * in_precision(later, earlier.type.element);
  if (is_product_) return product;
  // A zero stays zero when the later gates overflow. A NaN among them still shows in the other field.
  bool is_widened = earlier.type.element != element_;
  return select(is_widened ? intrinsic("fabs", {earlier}) < kLeastGateProduct : earlier == 0, 0, product);
}

Span Spans::extend(const Span& earlier, const Steps& steps) const {
  Span span = {step(earlier[kFromZero], steps)};
  if (has_gate_) span.push_back(gate_product(earlier[kGates], steps.gate));
  if (has_reset_) span.push_back(select(steps.reset, 1, earlier.back()));
  return span;
}

Span Spans::join(const Span& earlier, const Span& later) const {
  Span span = {apply(later, earlier[kFromZero])};
  if (has_gate_)
    span.push_back(is_product_ ? apply(later, earlier[kGates])
                               : gate_product(earlier[kGates], later[kGates]));
  if (has_reset_) span.push_back(earlier.back() + later.back());
  return span;
}

Span Spans::of_steps(const std::vector<Steps>& steps) const {
  Span span = identity(*steps[0].input.code, steps[0].input.type, element_);
  for (const Steps& next : steps) span = extend(span, next);
  return span;
}

Span Spans::prefixes(Span spans) const {
  const int lanes = spans[0].type.lanes;
  const Span empty = identity(*spans[0].code, spans[0].type, element_);
  // Each round joins pairs of neighbouring groups, so most shuffles stay within a part of a register.
  for (int group = 1; group < lanes; group *= 2) {
    auto end_of_earlier_group = [&](int lane) { return lane & group ? (lane & -group) - 1 : lanes + lane; };
    Span earlier;
    for (size_t field = 0; field < spans.size(); ++field)
      earlier.push_back(shuffle(spans[field], empty[field], lanes, end_of_earlier_group));
    spans = join(earlier, spans);
  }
  return spans;
}

}  // namespace fusewright::cpugen
