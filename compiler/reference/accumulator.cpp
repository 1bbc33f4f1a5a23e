#include "compiler/reference/accumulator.h"

#include <algorithm>
#include <array>
#include <deque>

#include "compiler/reference/pointwise.h"

namespace fusewright::reference {
namespace {

using ir::Combiner;

// Holds every i64, and leaves the reference's own error in an f64 sum far below the kernel's.
using Wide = long double;

double finite_or_zero(double x) { return std::isfinite(x) ? x : 0; }

// `Partial` adds up one run, and must be much finer than the elements.
template <class Partial>
class RealSum : public Accumulator {
 public:
  RealSum(DType dtype, int64_t count)
      : dtype_(dtype),
        roundings_(std::min<double>(count - 1, kSumRoundings)),
        may_all_be_negative_(count > 0) {}

  void add(std::span<const Cell> elements) override {
    Partial value = 0, low = 0, high = 0;
    double magnitude = 0, rise = 0, fall = 0;
    for (const Cell& element : elements) {
      const Real& x = element.real;
      may_all_be_negative_ &= std::signbit(x.low);
      value += x.value;
      low += x.low;
      high += x.high;
      magnitude += finite_or_zero(std::max(-x.low, x.high));
      rise += finite_or_zero(std::max(x.high, 0.0));
      fall += finite_or_zero(std::max(-x.low, 0.0));
    }
    value_ += value;
    low_ += low;
    high_ += high;
    magnitude_ += magnitude;
    rise_ += rise;
    fall_ += fall;
  }

  Cell result() const override {
    const Tolerance& tolerance = tolerance_of(dtype_);
    Wide slack = roundings_ * tolerance.epsilon / 2 * std::min<Wide>(magnitude_, tolerance.greatest);
    Real sum =
        either(double(value_), Real::exactly(double(low_ - slack)), Real::exactly(double(high_ + slack)));
    // Terms that are all -0 add up to -0, unless the sum starts from 0.
    if (sum.low == 0 && may_all_be_negative_) sum.low = -0.0;
    // The terms of one sign may overflow a partial sum, whatever the others add.
    if (!sum.is_nan() && rise_ + slack > tolerance.greatest) sum.high = kInfinity;
    if (!sum.is_nan() && fall_ + slack > tolerance.greatest) sum.low = -kInfinity;
    return {.real = computed_in(dtype_, sum)};
  }

 private:
  DType dtype_;
  double roundings_;
  bool may_all_be_negative_;
  Wide value_ = 0, low_ = 0, high_ = 0, magnitude_ = 0, rise_ = 0, fall_ = 0;
};

class RealProduct : public Accumulator {
 public:
  RealProduct(DType dtype, int64_t count) : dtype_(dtype), count_(static_cast<double>(count)) {}

  void add(std::span<const Cell> elements) override {
    for (const Cell& element : elements) {
      growth_ *= std::max(finite_or_zero(std::max(-element.real.low, element.real.high)), 1.0);
      decay_ *= std::min({std::abs(element.real.low), std::abs(element.real.high), 1.0});
      has_infinity_ |= std::isinf(element.real.low) || std::isinf(element.real.high);
      product_ = apply_to_runs(ir::Fn::mul, f64, product_, {element});
    }
  }

  Cell result() const override {
    const Tolerance& tolerance = tolerance_of(dtype_);
    Real x = product_.front().real;
    // A partial product that overflows may meet a zero, and one that underflows an infinity.
    if (growth_ > tolerance.greatest || (has_infinity_ && decay_ <= tolerance.tiniest))
      return {.real = computed_in(dtype_, Real::unknown(x.value))};
    // Every multiplication rounds, and what one loses to underflow grows with the factors after it.
    x = widened(x, count_, dtype_);
    double underflow = count_ * tolerance.tiniest * growth_;
    return {.real = computed_in(dtype_, {x.value, x.low - underflow, x.high + underflow})};
  }

 private:
  DType dtype_;
  double count_;
  double growth_ = 1;  // The greatest magnitude that a partial product can reach.
  double decay_ = 1;   // And the least.
  bool has_infinity_ = false;
  Run product_ = {cell_of(1, f64)};
};

// For merges whose result does not depend on their order: halves the elements until one is left.
class Fold : public Accumulator {
 public:
  Fold(ir::Fn fn, DType dtype) : fn_(fn), dtype_(dtype) {}

  void add(std::span<const Cell> elements) override {
    left_.insert(left_.end(), elements.begin(), elements.end());
    while (left_.size() > 1) {
      auto half = std::ssize(left_) / 2;
      Run a(left_.begin(), left_.begin() + half), b(left_.end() - half, left_.end());
      Run merged = apply_to_runs(fn_, dtype_, a, b);
      if (left_.size() % 2 != 0) merged.push_back(left_[half]);
      left_ = std::move(merged);
    }
  }

  Cell result() const override { return left_.front(); }

 private:
  ir::Fn fn_;
  DType dtype_;
  Run left_;
};

// The bounds run from the first position that could hold the extreme to the last.
class Position : public Accumulator {
 public:
  Position(bool greatest, DType dtype) : sign_(greatest ? 1 : -1), dtype_(dtype) {}

  void add(std::span<const Cell> elements) override {
    for (const Cell& element : elements) {
      auto [value, low, high] = keys_of(element);
      if (value > best_value_) best_value_ = value, best_ = next_;
      if (high > best_low_) last_ = next_;
      best_low_ = std::max(best_low_, low);
      if (records_.empty() || high > records_.back().high) records_.push_back({high, next_});
      while (records_.front().high < best_low_) records_.pop_front();
      ++next_;
    }
  }

  Cell result() const override { return {.integer = {best_, records_.front().position, last_}}; }

 private:
  struct Record {
    Wide high;
    int64_t position;
  };

  // A greater key wins. NaN beats everything, so infinities are brought just inside it.
  Wide key_of(double x) const {
    constexpr Wide kLimit = std::numeric_limits<Wide>::max();
    return std::isnan(x) ? kInfinity : std::clamp<Wide>(sign_ * x, -kLimit, kLimit);
  }

  std::array<Wide, 3> keys_of(const Cell& element) const {
    std::array<Wide, 3> keys;
    if (is_floating(dtype_)) {
      const Real& x = element.real;
      keys = {key_of(x.value), key_of(x.low), key_of(x.high)};
      if (x.is_unknown()) keys[sign_ > 0 ? 2 : 1] = kInfinity;
    } else {
      const Integer& x = element.integer;
      keys = {sign_ * Wide(x.value), sign_ * Wide(x.low), sign_ * Wide(x.high)};
    }
    if (sign_ < 0) std::swap(keys[1], keys[2]);
    return keys;
  }

  int sign_;
  DType dtype_;
  Wide best_value_ = -kInfinity, best_low_ = -kInfinity;
  int64_t next_ = 0, best_ = 0, last_ = 0;
  std::deque<Record> records_;  // Positions whose upper bound beat all before them, and can still win.
};

}  // namespace

std::unique_ptr<Accumulator> make_accumulator(Combiner combiner, DType dtype, int64_t count) {
  switch (combiner) {
    case Combiner::sum:
      if (dtype == f64) return std::make_unique<RealSum<Wide>>(dtype, count);
      if (is_floating(dtype)) return std::make_unique<RealSum<double>>(dtype, count);
      return std::make_unique<Fold>(ir::Fn::add, dtype);
    case Combiner::prod:
      if (is_floating(dtype)) return std::make_unique<RealProduct>(dtype, count);
      return std::make_unique<Fold>(ir::Fn::mul, dtype);
    case Combiner::max: return std::make_unique<Fold>(ir::Fn::maximum, dtype);
    case Combiner::min: return std::make_unique<Fold>(ir::Fn::minimum, dtype);
    case Combiner::argmax:
    case Combiner::argmin: return std::make_unique<Position>(combiner == Combiner::argmax, dtype);
  }
  __builtin_unreachable();
}

}  // namespace fusewright::reference
