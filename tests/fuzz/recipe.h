#pragma once

// A random program as data. Every edit of a recipe leaves a valid one, since a step holds a seed in place of
// its axes, shapes and other operands. That is what makes shrinking the same for all operations.

#include <functional>
#include <optional>
#include <vector>

#include "fuzz/dice.h"
#include "fuzz/operations.h"

namespace fusewright::fuzz {

struct Step {
  const Operation* operation = nullptr;  ///< With neither this nor `input`, the step passes its operand on.
  std::optional<Spec> input = {};        ///< The step is a new argument of this shape and type.
  int operand = 0;                       ///< The earlier step that gives `x`.
  uint64_t seed = 0;
  /// These three simplify the arguments that the step makes.
  bool plain_layouts = false;
  bool plain_values = false;
  bool plain_operands = false;  ///< Operands other than `x` are new arguments, and not earlier results.
};

struct Recipe {
  std::vector<Step> steps;   ///< The first is an input. Only those that the outputs need are traced.
  std::vector<int> outputs;  ///< Steps.
  uint64_t seed = 0;
  int values = 0;  ///< Another number gives the same kernels other values, and an odd one harsh ones.
  bool eager = false;
  bool backward = false;  ///< Runs `vjp` after the forward.
  bool into = false;
  bool is_timed = false;
};

/// With a `focus`, one step is an operation whose text holds it. There must be one.
Recipe draw_recipe(uint64_t seed, std::string_view focus = {});
/// A graph to be timed: floats of ordinary values, mostly dense, whose first input has about this many
/// elements.
Recipe draw_large_recipe(uint64_t seed, std::string_view focus, int64_t elements);
DType draw_dtype(Dice& dice);
/// The count of elements if no extent were 0. A reduction or an operand of an empty tensor may have as many.
int64_t bulk_of(const Shape& shape);

/// The simplest recipe found, within the time, for which `fails` still holds.
Recipe shrink(Recipe recipe, const std::function<bool(const Recipe&)>& fails, double seconds);

}  // namespace fusewright::fuzz
