#include "compiler/cpu/facts.h"

#include <bit>
#include <cmath>

#include "compiler/ir/scalar.h"

namespace fusewright::cpugen {
namespace {

using fusion::Body, fusion::Step, fusion::StepId;
using ir::Fn;

std::optional<double> literal_value(const Step& step) {
  const auto* literal = step.as<fusion::Literal>();
  return literal ? std::optional(ir::convert(literal->value, step.dtype).as<double>()) : std::nullopt;
}

/// Whether the result is one of the step's float operands, but for its sign.
bool only_moves(const Step& step) {
  if (const auto* reduce = step.as<fusion::Reduce>())
    return reduce->combiner == ir::Combiner::max || reduce->combiner == ir::Combiner::min;
  return std::ranges::any_of(std::array{Fn::select, Fn::minimum, Fn::maximum, Fn::neg, Fn::abs, Fn::copysign},
                             [&](Fn fn) { return step.is(fn); });
}

LowBits low_bits_of(DType narrow) {
  return narrow == f16 || size_of(narrow) > size_of(bf16) ? LowBits::any : LowBits::zero;
}

/// Arithmetic returns an operand's NaN, or else one whose low bits are zero.
LowBits low_bits_of(const Body& body, const Step& step, const std::vector<Facts>& facts) {
  if (step.as<fusion::Load>()) return low_bits_of(body.access_of(step).dtype);
  if (const auto* round = step.as<fusion::Round>()) return low_bits_of(round->to);
  if (const std::optional<double> value = literal_value(step)) {
    if (static_cast<uint16_t>(std::bit_cast<uint32_t>(static_cast<float>(*value))) == 0) return LowBits::zero;
    return std::isnan(*value) ? LowBits::any : LowBits::zero_in_nans;
  }
  const auto* convert = step.as<fusion::Convert>();
  if (step.as<fusion::Scalar>() || (convert && convert->bits_of)) return LowBits::any;
  LowBits least = only_moves(step) ? LowBits::zero : LowBits::zero_in_nans;
  for (StepId operand : step.operands)
    if (is_floating(body.steps[operand].dtype)) least = std::min(least, facts[operand].low_bits);
  return least;
}

void find_bounds(const Body& body, const Step& step, const std::vector<Facts>& facts, Facts& own) {
  if (!step.as<fusion::Apply>()) return;
  const StepId a = step.operands.front(), b = step.operands.back();
  const Step& second = body.steps[b];
  const bool is_below_maximum = step.is(Fn::sub) && second.is(fusion::Reduce::Kind::row) &&
                                second.as<fusion::Reduce>()->combiner == ir::Combiner::max &&
                                second.operands[0] == a;
  own.is_never_negative = step.is(Fn::abs) || step.is(Fn::exp) || (step.is(Fn::mul) && a == b) ||
                          (step.is(Fn::log1p) && facts[a].is_never_negative);
  own.is_never_positive = is_below_maximum || (step.is(Fn::neg) && facts[a].is_never_negative);
  own.is_at_most_one = step.is(Fn::exp) && facts[a].is_never_positive;
}

}  // namespace

std::vector<Facts> find_facts(const Body& body, fusion::AxisSet lane_axes) {
  const bool rounds = std::ranges::count(body.accesses, bf16, &fusion::Access::dtype) > 0;
  bool shows_bits = false;
  std::vector<int> uses(body.steps.size());
  for (const fusion::Store& store : body.stores) ++uses[store.value];
  const std::vector<int> times_stored = uses;
  for (const Step& step : body.steps) {
    for (StepId operand : step.operands) ++uses[operand];
    shows_bits |= step.as<fusion::Convert>() && step.as<fusion::Convert>()->bits_of;
  }

  std::vector<Facts> facts(body.steps.size());
  for (StepId id = 0; id < std::ssize(facts); ++id) {
    const Step& step = body.steps[id];
    if (!is_floating(step.dtype)) continue;
    Facts& own = facts[id];
    find_bounds(body, step, facts, own);
    own.low_bits = low_bits_of(body, step, facts);
    own.takes_plain_nan = own.low_bits == LowBits::any && rounds && !shows_bits && !times_stored[id] &&
                          !(step.varies & lane_axes) &&
                          (step.as<fusion::Load>() || step.as<fusion::Scalar>());
    if (own.takes_plain_nan) own.low_bits = LowBits::zero_in_nans;
    for (int side = 0; step.is(Fn::add) && side < 2; ++side) {
      const StepId term = step.operands[side];
      facts[term].is_added_to_one =
          uses[term] == 1 && literal_value(body.steps[step.operands[1 - side]]) >= 1;
    }
  }
  return facts;
}

}  // namespace fusewright::cpugen
