#include <chrono>

#include "fuzz/tracer.h"

namespace fusewright::fuzz {
namespace {

using Edit = std::function<void(Recipe&)>;

void add_input_edits(int index, const Spec& input, std::vector<Edit>& edits) {
  auto add = [&](Shape shape, DType dtype) {
    edits.emplace_back([=](Recipe& r) { r.steps[index].input = Spec{shape, dtype}; });
  };
  if (input.dtype != f32) add(input.shape, f32);
  for (size_t axis = 0; axis < input.shape.size(); ++axis) {
    Shape shape = input.shape;
    int64_t extent = shape[axis];
    for (int64_t less : {int64_t{1}, int64_t{2}, extent / 2, extent - extent / 8 - 1}) {
      shape[axis] = less;
      if (0 < less && less < extent) add(shape, input.dtype);
    }
    shape.erase(shape.begin() + static_cast<int>(axis));
    add(shape, input.dtype);
  }
}

// Each makes the recipe strictly simpler. The boldest come first.
std::vector<Edit> edits_of(const Recipe& recipe) {
  std::vector<Edit> edits;
  for (bool Recipe::* flag : {&Recipe::backward, &Recipe::into, &Recipe::eager})
    if (recipe.*flag) edits.emplace_back([=](Recipe& r) { r.*flag = false; });
  for (int i = 0; recipe.outputs.size() > 1 && i < std::ssize(recipe.outputs); ++i)
    edits.emplace_back([=](Recipe& r) { r.outputs.erase(r.outputs.begin() + i); });

  std::vector<std::optional<Spec>> results = prepare(recipe).results;
  bool threw = std::ranges::none_of(results, &std::optional<Spec>::has_value);
  for (int index = static_cast<int>(recipe.steps.size()) - 1; index >= 0; --index) {
    const Step& step = recipe.steps[index];
    if (!results[index] && !threw) continue;
    if (step.operation) edits.emplace_back([=](Recipe& r) { r.steps[index].operation = nullptr; });
    if (step.operation && results[index]) {
      edits.emplace_back([=, spec = *results[index]](Recipe& r) {
        r.steps[index].operation = nullptr;
        r.steps[index].input = spec;
      });
    }
    if (step.input) add_input_edits(index, *step.input, edits);
    for (bool Step::* flag : {&Step::plain_operands, &Step::plain_layouts, &Step::plain_values}) {
      if ((step.operation || step.input) && !(step.*flag))
        edits.emplace_back([=](Recipe& r) { r.steps[index].*flag = true; });
    }
  }
  return edits;
}

}  // namespace

Recipe shrink(Recipe recipe, const std::function<bool(const Recipe&)>& fails, double seconds) {
  using Clock = std::chrono::steady_clock;
  auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  // After a success it goes on from the same place in the new list, and stops after a whole round without
  // one.
  std::vector<Edit> edits = edits_of(recipe);
  for (size_t next = 0, misses = 0; misses < edits.size() && Clock::now() < deadline;) {
    next %= edits.size();
    Recipe candidate = recipe;
    edits[next](candidate);
    if (fails(candidate)) {
      recipe = std::move(candidate);
      edits = edits_of(recipe);
      misses = 0;
    } else {
      ++next, ++misses;
    }
  }
  return recipe;
}

}  // namespace fusewright::fuzz
