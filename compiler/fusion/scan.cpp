#include "compiler/fusion/scan.h"

#include <cmath>

namespace fusewright::fusion {

std::optional<Recurrence> recurrence_of(const Body& body) {
  auto is_literal = [&](StepId id, double expected) {
    const auto* literal = body.steps[id].as<Literal>();
    if (!literal || literal->value.as<double>() != expected) return false;
    return !is_floating(body.steps[id].dtype) ||
           std::signbit(literal->value.as<double>()) == std::signbit(expected);
  };
  std::optional<Recurrence> found;
  for (StepId id = 0; id < std::ssize(body.steps); ++id) {
    const auto* scan = body.steps[id].as<Scan>();
    if (!scan) continue;
    const std::vector<StepId>& x = body.steps[id].operands;
    if (!found) {
      bool has_gate = !is_literal(x[0], 1), has_input = !has_gate || !is_literal(x[1], -0.0);
      found = {x[0],          x[1],          x[2], x[3], has_gate, has_input, !is_literal(x[3], 0),
               scan->reverse, scan->schedule};
    }
    using enum ir::Scan::Yield;
    (scan->yield == before ? found->before : scan->yield == after ? found->after : found->last) = id;
  }
  return found;
}

}  // namespace fusewright::fusion
