#pragma once

#include <optional>

#include "compiler/fusion/body.h"

namespace fusewright::fusion {

/// The parts of a body's one scan, which runs along its last axis; all the others are kept, and are its
/// channels. Each step is `state = reset ? input : fma(gate, state, input)`, and integers wrap.
struct Recurrence {
  StepId gate, input;
  StepId initial;  ///< Does not vary over time.
  StepId reset;
  bool has_gate;   ///< Otherwise the gate is the literal 1, and this is a running sum.
  bool has_input;  ///< Otherwise the input is the literal -0, or 0 for integers: a running product.
  bool has_reset;  ///< Otherwise the mask is the literal false.
  bool reverse;    ///< Starts at the axis's end.
  ir::Scan::Schedule schedule;

  /// The `Scan` steps that the body has. What depends on `last` is in phase 1, and is stored once for each
  /// channel; the last state must have the bits of the state after the final step.
  std::optional<StepId> before = {}, after = {}, last = {};
};

/// Nothing, if the body has no scan. One that has a scan has no `Reduce` and no side sum.
std::optional<Recurrence> recurrence_of(const Body& body);

}  // namespace fusewright::fusion
