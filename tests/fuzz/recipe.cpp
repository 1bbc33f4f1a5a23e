#include "fuzz/recipe.h"

#include <algorithm>

#include "compiler/ir/shape.h"

namespace fusewright::fuzz {
namespace {

// Checking costs elements times steps, so large shapes are rare and get few steps.
struct SizeClass {
  int per_thousand;
  int64_t least, most;
  int max_steps;
  int percent_along_axes;  // Most schedules that need a large shape are for reductions and scans.
};
constexpr SizeClass kSizeClasses[] = {
    {30, 0, 500, 20, 0},        {590, 0, 1'500, 6, 0},        {290, 256, 12'000, 4, 40},
    {65, 8'000, 70'000, 3, 70}, {23, 65'000, 300'000, 3, 85}, {2, 300'000, 1'200'000, 2, 85},
};

// Each multiplies the size of the graph, and a fourth derivative of a few scans takes half a minute to check.
constexpr int kMaxDerivatives = 2;
// The partitioner takes short cuts past 16 outputs, and past 8 kernels.
constexpr int kManyEchoes = 20;
constexpr int kMinStepsForBranches = 4;

int64_t short_extent(Dice& dice) {
  if (dice.one_in(60)) return 0;
  return dice.among<int64_t>({1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 11, 12, 13, 15, 16, 17, 24});
}

// The schedules' thresholds are powers of two, three times those, and the 132 multiprocessors of an H100.
// Beside one lies an odd extent, or the nearest that still takes whole vectors.
int64_t long_extent(Dice& dice, int64_t most) {
  int64_t threshold = dice.among<int64_t>({32, 32, 32, 32, 48, 33});
  int doublings = 0;
  while (threshold << (doublings + 1) <= most) ++doublings;
  threshold <<= dice.below(doublings + 1);
  if (dice.one_in(6)) return threshold + dice.below(threshold);
  return threshold + dice.among<int64_t>({-8, -4, -1, -1, 0, 0, 0, 1, 1, 4, 8});
}

Shape draw_shape(Dice& dice, const SizeClass& size) {
  for (;;) {
    Shape shape(dice.one_in(40) ? 0 : dice.among({1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5}));
    for (int64_t& extent : shape) extent = short_extent(dice);
    for (int count = dice.below(3) + (size.least > 0); count > 0 && !shape.empty(); --count)
      shape[dice.below(std::ssize(shape))] = long_extent(dice, size.most);
    if (bulk_of(shape) <= size.most && size.least <= ir::numel(shape)) return shape;
  }
}

const SizeClass& draw_size_class(Dice& dice) {
  int draw = dice.below(1000);
  return *std::ranges::find_if(kSizeClasses,
                               [&](const SizeClass& s) { return (draw -= s.per_thousand) < 0; });
}

const Operation* draw_operation(Dice& dice, std::string_view focus) {
  auto weight = [&](const Operation& o) {
    return o.text.find(focus) == std::string_view::npos ? 0 : o.weight;
  };
  int total = 0;
  for (const Operation& operation : operations()) total += weight(operation);

  int draw = dice.below(total);
  return &*std::ranges::find_if(operations(), [&](const Operation& o) { return (draw -= weight(o)) < 0; });
}

// Most steps take the one before.
void add_chain(Dice& dice, const SizeClass& size, std::string_view focus, Recipe& recipe) {
  int last = 1 + dice.below(size.max_steps);
  if (focus.empty() && dice.below(100) < size.percent_along_axes)
    focus = dice.among({"axes", "axes", "axes", "axes", "schedule", "schedule", "cum"});
  int focused = 1 + dice.below(last);
  int derivatives = recipe.backward;
  for (int index = 1; index <= last; ++index) {
    const Operation* operation = draw_operation(dice, index == focused ? focus : "");
    if (operation->text.starts_with("grad") && ++derivatives > kMaxDerivatives) operation = nullptr;
    recipe.steps.push_back({.operation = operation,
                            .operand = dice.one_in(5) ? dice.below(index) : index - 1,
                            .seed = dice.bits()});
  }
  recipe.outputs = {last};
  // A step that is no later one's operand would be wasted.
  for (int index = 1; index < last; ++index) {
    if (dice.one_in(8) || !std::ranges::count(recipe.steps, index, &Step::operand))
      recipe.outputs.push_back(index);
  }
}

// Short branches from a few inputs of like shapes, all returned. They can share kernels in many ways.
void add_branches(Dice& dice, Recipe& recipe) {
  Spec input = *recipe.steps[0].input;
  input.dtype = dice.among({f32, f32, f32, bf16});
  while (input.shape.size() < 2) input.shape.insert(input.shape.begin(), dice.among({2, 3, 8}));
  recipe.steps[0].input = input;
  int inputs = dice.among({1, 1, 2, 3});
  for (int index = 1; index < inputs; ++index) {
    if (dice.one_in(2)) input.shape.back() *= 2;
    recipe.steps.push_back({.input = input, .seed = dice.bits()});
  }
  for (int count = 2 + dice.below(3); count > 0; --count) {
    int index = static_cast<int>(recipe.steps.size());
    const Operation* operation = draw_operation(
        dice, dice.among({"-x", "x * y", "kept_axes", "cat({x * like", "cat(", "softmax(", "axes", "cum"}));
    recipe.steps.push_back({.operation = operation,
                            .operand = dice.below(dice.one_in(4) ? index : inputs),
                            .seed = dice.bits()});
    recipe.outputs.push_back(index);
  }
  for (Step& step : recipe.steps) {
    step.plain_layouts = !dice.one_in(4);
    step.plain_operands = dice.one_in(2);
  }
}

// Returns values a second time: as they are, or through a view or a cheap function. Then shuffles the
// outputs, so that a copy may come before its original.
void add_echoes(Dice& dice, const SizeClass& size, Recipe& recipe) {
  std::vector<int>& outputs = recipe.outputs;
  int count = size.least == 0 && dice.one_in(30) ? kManyEchoes : dice.among({1, 1, 2, 2, 3, 4});
  for (; count > 0; --count) {
    int step =
        dice.one_in(4) ? dice.below(std::ssize(recipe.steps)) : outputs[dice.below(std::ssize(outputs))];
    if (!dice.one_in(4)) {
      const Operation* echo = draw_operation(
          dice, dice.among({"permute(", "reshape(", "slice(x", "flip(", "expand(x", "contiguous(", "cat(",
                            "pad(", "cast(", "detach(", "-x", "x + y", "x > y", "x - sum("}));
      recipe.steps.push_back({.operation = echo, .operand = step, .seed = dice.bits()});
      step = static_cast<int>(recipe.steps.size()) - 1;
    }
    outputs.push_back(step);
  }
  std::vector<int> drawn = outputs, order = dice.order(outputs.size());
  std::ranges::transform(order, outputs.begin(), [&](int at) { return drawn[at]; });
}

}  // namespace

int64_t bulk_of(const Shape& shape) {
  double count = 1;  // Three long extents can overflow an integer.
  for (int64_t extent : shape) count *= static_cast<double>(std::max<int64_t>(extent, 1));
  return static_cast<int64_t>(std::min(count, 0x1p62));
}

DType draw_dtype(Dice& dice) {
  return dice.among(
      {f32, f32, f32, f32, f32, f32, bf16, bf16, f16, f16, f64, f64, i64, i32, i32, i16, i8, u8, boolean});
}

Recipe draw_recipe(uint64_t seed, std::string_view focus) {
  Dice dice(seed);
  const SizeClass& size = draw_size_class(dice);
  Recipe recipe{.steps = {{.input = Spec{draw_shape(dice, size), draw_dtype(dice)}, .seed = dice.bits()}},
                .outputs = {},
                .seed = dice.bits(),
                .eager = dice.one_in(8),
                .backward = dice.one_in(8),
                .into = dice.one_in(3)};
  bool is_wide = focus.empty() && size.max_steps >= kMinStepsForBranches && dice.one_in(4);
  is_wide ? add_branches(dice, recipe) : add_chain(dice, size, focus, recipe);
  if (is_wide || dice.one_in(2)) add_echoes(dice, size, recipe);
  return recipe;
}

Recipe draw_large_recipe(uint64_t seed, std::string_view focus, int64_t elements) {
  Dice dice(seed);
  const SizeClass size{1000, elements / 2, elements * 2, 6, 50};
  const Spec input{draw_shape(dice, size), dice.among({f32, f32, bf16, bf16, f16})};
  Recipe recipe{.steps = {{.input = input, .seed = dice.bits()}},
                .outputs = {},
                .seed = dice.bits(),
                .backward = dice.one_in(4)};
  add_chain(dice, size, focus, recipe);
  for (Step& step : recipe.steps) {
    step.plain_layouts = !dice.one_in(5);
    step.plain_values = true;
  }
  return recipe;
}

}  // namespace fusewright::fuzz
