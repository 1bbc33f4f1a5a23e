#pragma once

// The arithmetic of a scan. A span is what a stretch of steps does to the state. Its fields are the state
// that they make of a zero, the product of their gates if any, and, with resets, a number that is 0 if none
// was met.

#include "compiler/cpu/combine.h"
#include "compiler/fusion/body.h"

namespace fusewright::cpugen {

using Span = State;

/// The operands of a step, in each lane.
struct Steps {
  Value gate, input, reset;
};

/// Widens or narrows a float.
Value in_precision(const Value& value, Element element);

class Spans {
 public:
  /// `dtype` is that of the steps. With `is_long`, a running sum of f32s is carried in f64.
  Spans(const fusion::Recurrence& scan, DType dtype, bool is_long);

  /// How the state is carried.
  Element carried() const { return carried_; }
  /// The span of no steps, in types that suit a long stretch.
  Span none(Code& code, int lanes) const;

  Value step(const Value& state, const Steps& steps) const;
  Value apply(const Span& span, const Value& state) const;
  /// These keep the types of the earlier span.
  Span extend(const Span& earlier, const Steps& steps) const;
  Span join(const Span& earlier, const Span& later) const;
  /// What the steps do in turn, in each lane by itself and in their own precision.
  Span of_steps(const std::vector<Steps>& steps) const;
  /// Each lane's span, joined to those of the lanes before it.
  Span prefixes(Span spans) const;

 private:
  enum Field { kFromZero, kGates };

  Span identity(Code& code, Type from_zero, Element gates) const;
  Value gate_product(const Value& earlier, const Value& later) const;

  Element element_, carried_;
  bool has_gate_, has_reset_, is_product_;
};

}  // namespace fusewright::cpugen
