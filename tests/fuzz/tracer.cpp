#include "fuzz/tracer.h"

#include "compiler/ir/shape.h"
#include "ops/builder.h"
#include "ops/trace.h"

namespace fusewright::fuzz {
namespace {

// A step whose result would pass these passes its operand on instead.
constexpr int64_t kMinElementLimit = 4096;
constexpr int kMaxGrowth = 3;
constexpr size_t kMaxRank = 6;

Fill draw_fill(Dice& dice, bool is_harsh) {
  using enum Fill;
  if (is_harsh) return dice.among({special, special, special, whole, wide});
  return dice.among(
      {normal, normal, normal, normal, normal, positive, positive, fraction, whole, wide, special});
}

bool has_type(const Input& input, const Shape& shape, DType dtype) {
  const auto* placement = std::get_if<Placement>(&input);
  return placement && placement->shape == shape && placement->dtype == dtype && placement->same_as < 0;
}

// Each result goes into new memory, or over one of the tensors in `given` from `first` on.
std::vector<Placement> draw_outputs(Dice& dice, uint64_t family, const std::vector<Spec>& results,
                                    std::vector<Input> given, int first) {
  std::vector<Placement> outputs;
  for (const Spec& result : results) {
    auto input = std::find_if(given.begin() + first, given.end(), [&](const Input& candidate) {
      return has_type(candidate, result.shape, result.dtype) &&
             !std::ranges::count(std::get<Placement>(candidate).strides, 0) && !dice.one_in(3);
    });
    if (input == given.end()) {
      outputs.push_back(draw_layout(dice, family, result.shape, result.dtype, /*may_repeat=*/false));
    } else {
      outputs.push_back(std::get<Placement>(std::exchange(*input, Number())));
      outputs.back().same_as = static_cast<int>(input - given.begin());
    }
  }
  return outputs;
}

void draw_call(const Recipe& recipe, std::vector<Spec> results, Trial& trial) {
  Dice dice(recipe.seed);
  std::vector<Spec> gradients;
  // Some backwards are asked for only a few gradients, and in any order.
  bool is_choosy = recipe.backward && dice.one_in(3);
  std::vector<int> positions = dice.order(trial.inputs.size());
  if (!is_choosy) std::ranges::sort(positions);
  for (int position : positions) {
    const auto* placement = std::get_if<Placement>(&trial.inputs[position]);
    if (!placement || !is_floating(placement->dtype) || (!trial.wrt.empty() && dice.one_in(2))) continue;
    if (is_choosy) trial.wrt.push_back(position);
    gradients.push_back({placement->shape, placement->dtype});
  }
  std::vector<Input> given = trial.inputs;
  int first_overwritten = 0;
  if (recipe.backward && !gradients.empty()) {
    first_overwritten = static_cast<int>(given.size());  // The forward's outputs may be views of its inputs.
    for (const Spec& result : results) {
      Placement cotangent = draw_layout(dice, recipe.seed, result.shape, result.dtype, /*may_repeat=*/true);
      cotangent.fill = Fill::normal;
      cotangent.seed = dice.below(1000);
      given.emplace_back(trial.cotangents.emplace_back(cotangent));
    }
    results = gradients;
  }
  if (recipe.into) trial.outputs = draw_outputs(dice, recipe.seed, results, given, first_overwritten);
}

template <class T>
std::string list_of(std::string_view field, const std::vector<T>& items) {
  std::string text;
  for (const T& item : items) text += fmt::format("\n      {},", text_of(item));
  return items.empty() ? "" : fmt::format("  trial.{} = {{{}\n  }};\n", field, text);
}

}  // namespace

Tracer::Tracer(const Recipe& recipe, const std::vector<Value>* arguments)
    : recipe_(recipe), arguments_(arguments), results_(recipe.steps.size()) {
  for (const Step& step : recipe.steps)
    if (step.input) max_elements_ = std::max(max_elements_, kMaxGrowth * bulk_of(step.input->shape));
  max_elements_ = std::max(max_elements_, kMinElementLimit);
}

std::vector<Value> Tracer::outputs() {
  std::vector<Value> values;
  for (int step : recipe_.outputs)
    for (Value value : results_of(step)) values.push_back(value);
  listing_.add_line(fmt::format("return {};", listing_.text(values)));
  return values;
}

const std::vector<Value>& Tracer::results_of(int step) {
  if (!is_traced(step)) results_[step] = trace_step(step);
  return results_[step];
}

std::vector<Value> Tracer::trace_step(int index) {
  const Step& step = recipe_.steps[index];
  Dice dice(step.seed);
  if (step.input) return {new_tensor(step, dice, step.input->shape, step.input->dtype, std::nullopt)};
  const std::vector<Value>& operands = results_of(step.operand);
  Value x = operands[dice.below(std::ssize(operands))];
  if (!step.operation) return {x};
  std::vector<Value> results = apply_step(*this, index, dice, x);
  for (Value result : results) {
    if (bulk_of(result.shape()) > max_elements_ || result.shape().size() > kMaxRank) return {x};
  }
  for (Value result : results) remember(result);
  return results;
}

Value Tracer::new_tensor(const Step& step, Dice& step_dice, const Shape& shape, DType dtype,
                         std::optional<Fill> fill) {
  Dice dice(step_dice.bits());  // So that a change of rank leaves the step's later draws alone.
  Dice values(dice.bits() + recipe_.values);
  Fill drawn = draw_fill(values, /*is_harsh=*/recipe_.values % 2 == 1);
  uint32_t seed = values.below(1000);
  auto twin =
      std::ranges::find_if(inputs_, [&](const Input& input) { return has_type(input, shape, dtype); });
  bool is_twin = dice.one_in(10) && twin != inputs_.end() && !fill && !step.plain_layouts;
  Placement placement = step.plain_layouts
                            ? Placement{shape, dtype, ir::row_major(shape)}
                            : draw_layout(dice, recipe_.seed, shape, dtype, /*may_repeat=*/true);
  placement.fill = fill.value_or(step.plain_values ? Fill::normal : drawn);
  placement.seed = seed;
  if (is_twin) {
    placement = std::get<Placement>(*twin);
    placement.same_as = static_cast<int>(twin - inputs_.begin());
  }
  return new_argument(placement);
}

Value Tracer::new_argument(const Input& input) {
  int position = static_cast<int>(inputs_.size());
  inputs_.push_back(input);
  Value value;
  if (arguments_) {
    value = (*arguments_)[position];
  } else if (const auto* placement = std::get_if<Placement>(&input)) {
    value = ops::value_of(ops::graph().add({{}, ir::Input{position}, placement->dtype, placement->shape}));
  } else {
    DType dtype = std::get<Number>(input).dtype();
    value = ops::value_of(ops::graph().add({{}, ir::Scalar{position}, dtype, {}, /*is_number=*/true}));
  }
  remember(value);
  return listing_.define(value, "arguments[{}]", position);
}

void Tracer::remember(Value value) {
  if (is_floating(value.dtype()) && !ops::is_number(value)) floats_.push_back(value);
}

Experiment prepare(const Recipe& recipe) {
  Experiment experiment;
  Tracer tracer(recipe, nullptr);
  auto rehearsal = jit([&] {
    std::vector<Value> outputs = tracer.outputs();
    for (int step = 0; step < std::ssize(recipe.steps); ++step) {
      std::optional<Spec>& result = experiment.results.emplace_back();
      if (tracer.is_traced(step))
        result = {tracer.results_of(step)[0].shape(), tracer.results_of(step)[0].dtype()};
    }
    return outputs;
  });
  std::vector<Spec> results;
  try {
    ir::Graph graph = ops::trace(rehearsal.definition(), {});
    for (ir::NodeId id : graph.outputs) results.push_back({graph[id].shape, graph[id].dtype});
  } catch (const Error&) {
    // The trial will throw it again.
    tracer.listing().add_line("return arguments;");
    experiment.results.resize(recipe.steps.size());
  }
  auto lambda = [recipe](const std::vector<Value>& arguments) {
    return Tracer(recipe, &arguments).outputs();
  };
  experiment.trial = {recipe.eager ? eager(lambda) : jit(lambda), tracer.inputs()};
  experiment.lambda = tracer.listing().lines();
  draw_call(recipe, results, experiment.trial);
  return experiment;
}

std::string to_cpp(const Experiment& experiment, std::string_view name) {
  const Trial& trial = experiment.trial;
  return fmt::format(R"(std::optional<std::string> {}(Device device) {{
  Trial trial;
  trial.function = {}([](const std::vector<Value>& arguments) {{
{}  }});
{}{}{}{}  return find_fault(trial, device);
}}
)",
                     name, trial.function.definition().eager ? "eager" : "jit", experiment.lambda,
                     list_of("inputs", trial.inputs), list_of("cotangents", trial.cotangents),
                     list_of("outputs", trial.outputs),
                     trial.wrt.empty() ? "" : fmt::format("  trial.wrt = {};\n", Listing::text(trial.wrt)));
}

}  // namespace fusewright::fuzz
