#include "compiler/cuda/one_pass.h"

#include "compiler/fusion/tidy.h"

namespace fusewright::cudagen {
namespace {

using namespace fusion;
using ir::Combiner;
using ir::Fn;

bool applies(const Step& step, Fn fn) { return step.as<Apply>() && step.as<Apply>()->fn == fn; }

bool reduces(const Step& step, Combiner combiner, StepId operand) {
  const auto* reduce = step.as<Reduce>();
  return reduce && reduce->combiner == combiner && reduce->term == Reduce::Term::element &&
         step.operands[0] == operand;
}

bool is_mean_of(const Body& body, const Step& step, StepId operand) {
  if (!applies(step, Fn::div) || !reduces(body.steps[step.operands[0]], Combiner::sum, operand)) return false;
  const Step& divisor = body.steps[step.operands[1]];
  if (const auto* literal = divisor.as<Literal>())
    return literal->value.as<double>() == double(body.row_length());
  const auto* count = divisor.as<Convert>() ? body.steps[divisor.operands[0]].as<Extent>() : nullptr;
  return count && count->value == body.row_length();
}

}  // namespace

Body with_one_pass_statistics(Body body) {
  for (Step& step : body.steps) {
    if (!step.as<Reduce>() || step.as<Reduce>()->combiner != Combiner::sum || !is_floating(step.dtype))
      continue;
    const Step& term = body.steps[step.operands[0]];
    if (!term.as<Apply>() || !applies(body.steps[term.operands[0]], Fn::sub)) continue;
    StepId element = body.steps[term.operands[0]].operands[0];
    const Step& centre = body.steps[body.steps[term.operands[0]].operands[1]];
    auto& reduce = std::get<Reduce>(step.op);
    if (applies(term, Fn::exp) && reduces(centre, Combiner::max, element)) {
      reduce.term =
          term.as<Apply>()->approximate ? Reduce::Term::rough_exp_below_max : Reduce::Term::exp_below_max;
    } else if (applies(term, Fn::mul) && term.operands[0] == term.operands[1] &&
               is_mean_of(body, centre, element)) {
      reduce.term = Reduce::Term::squared_deviation;
    } else {
      continue;
    }
    step.operands = {element};
  }
  drop_dead_steps(body);
  annotate(body);
  return body;
}

}  // namespace fusewright::cudagen
