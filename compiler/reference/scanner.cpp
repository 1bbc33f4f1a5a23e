#include "compiler/reference/scanner.h"

namespace fusewright::reference {
namespace {

double greatest_magnitude(const Real& x) { return std::max(std::abs(x.low), std::abs(x.high)); }

}  // namespace

Scanner::Scanner(DType dtype, Cell initial) : dtype_(dtype) { restart(initial); }

void Scanner::restart(Cell state) {
  if (!is_floating(dtype_)) return void(integer_ = state.integer);
  value_ = state.real.value, low_ = state.real.low, high_ = state.real.high;
  is_unknown_ = state.real.is_unknown();
  peak_ = magnitude_ = greatest_magnitude(state.real);
  steps_ = 0, drift_ = 0, growth_ = 1, gates_overflowed_ = is_either_zero_ = false;
}

void Scanner::step(Cell gate, Cell input, Integer reset) {
  // What a kernel holds is the bound. The value keeps digits that a rounding before a cast may have lost.
  if (reset.low != 0) {
    restart(input);
  } else if (is_floating(dtype_)) {
    step_reals(gate.real, input.real);
  } else {
    auto value = static_cast<int64_t>(uint64_t(gate.integer.low) * integer_.low + input.integer.low);
    bool is_exact = integer_.is_exact() && gate.integer.is_exact() && input.integer.is_exact();
    integer_ = is_exact ? Integer::exactly(value) : Integer::unknown(value, dtype_);
  }
  is_unknown_ |= !reset.is_exact();
}

void Scanner::step_reals(const Real& gate, const Real& input) {
  const Tolerance& tolerance = tolerance_of(dtype_);
  value_ = gate.value * value_ + input.value;
  if (gate.is_nan() || input.is_nan() || (!is_unknown_ && std::isnan(low_))) {
    is_unknown_ = false;
    low_ = high_ = NAN;
    return;
  }
  auto [least, most] = std::minmax({gate.low * low_, gate.low * high_, gate.high * low_, gate.high * high_});
  low_ = least + input.low, high_ = most + input.high;

  Wide factor = greatest_magnitude(gate);
  bool only_adds = gate.is_exact() && gate.low == 1;
  magnitude_ = factor * magnitude_ + greatest_magnitude(input);
  growth_ = std::max<Wide>(1, factor * growth_);
  gates_overflowed_ |= growth_ > tolerance.greatest;
  // Whether a state that has left the finite numbers is infinite or NaN depends on the order of the work.
  is_unknown_ |= !(magnitude_ <= tolerance.greatest) || (gates_overflowed_ && magnitude_ > 0);
  if (magnitude_ == 0 && peak_ == 0) {
    // A summary takes a zero state for +0, which shows only where the input is -0.
    is_either_zero_ = std::signbit(input.low);
    return;
  }
  is_either_zero_ = false;

  // A product of gates rounds, or underflows, before it meets a state that later inputs may cancel.
  peak_ = std::max(peak_, magnitude_);
  Wide rounded = only_adds ? std::max(-low_, high_) + drift_ : 2 * magnitude_;
  drift_ =
      factor * drift_ + rounded * tolerance.epsilon / 2 + (only_adds ? 0 : tolerance.tiniest * (1 + peak_));
  ++steps_;
}

Cell Scanner::state() const {
  if (!is_floating(dtype_)) return {.integer = integer_};
  auto value = static_cast<double>(value_);
  if (is_unknown_) return {.real = computed_in(dtype_, Real::unknown(value))};
  Wide roundings = std::min<Wide>(steps_, kSumRoundings);
  Wide slack = steps_ == 0 ? 0 : drift_ + roundings * tolerance_of(dtype_).epsilon / 2 * magnitude_;
  if (is_either_zero_) slack += tolerance_of(dtype_).tiniest;
  return {.real = computed_in(dtype_, {value, double(low_ - slack), double(high_ + slack)})};
}

}  // namespace fusewright::reference
