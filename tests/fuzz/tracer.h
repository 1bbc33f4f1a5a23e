#pragma once

// Turns a recipe into calls of the library, inside a trace. The same recipe always gives the same calls.

#include "fuzz/listing.h"
#include "fuzz/recipe.h"

namespace fusewright::fuzz {

class Tracer {
 public:
  /// Without `arguments`, it adds them to the trace as it finds that it needs them.
  Tracer(const Recipe& recipe, const std::vector<Value>* arguments);

  std::vector<Value> outputs();
  /// Traces the step, and those that it needs, unless that has been done.
  const std::vector<Value>& results_of(int step);
  bool is_traced(int step) const { return !results_[step].empty(); }

  /// A new argument: a tensor with the layout and the values that the dice and the step choose, or a number.
  Value new_tensor(const Step& step, Dice& dice, const Shape& shape, DType dtype, std::optional<Fill> fill);
  Value new_argument(const Input& input);

  const Recipe& recipe() const { return recipe_; }
  const std::vector<Input>& inputs() const { return inputs_; }
  /// Every float tensor so far that is an argument or a step's result.
  const std::vector<Value>& floats() const { return floats_; }
  Listing& listing() { return listing_; }

 private:
  std::vector<Value> trace_step(int index);
  void remember(Value value);

  const Recipe& recipe_;
  const std::vector<Value>* arguments_;
  int64_t max_elements_ = 0;
  std::vector<std::vector<Value>> results_;
  std::vector<Input> inputs_;
  std::vector<Value> floats_;
  Listing listing_;
};

/// Draws the roles of a step's operation to suit `x`, and applies it.
std::vector<Value> apply_step(Tracer& tracer, int step, Dice& dice, Value x);

/// What a recipe comes to.
struct Experiment {
  Trial trial;
  std::string lambda;                        ///< Its statements, up to one that throws.
  std::vector<std::optional<Spec>> results;  ///< Of each step that is traced: its first result.
};
Experiment prepare(const Recipe& recipe);

/// A function named `name` that repeats the trial. It compiles after `kPreamble`.
std::string to_cpp(const Experiment& experiment, std::string_view name);
inline constexpr std::string_view kPreamble = R"(#include <fusewright/fusewright.h>

#include <cmath>

#include "fuzz/trial.h"

using namespace fusewright;
using namespace fusewright::fuzz;
)";

}  // namespace fusewright::fuzz
