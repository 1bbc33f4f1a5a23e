#include "bench/cli/reshape.h"

#include <fusewright/prepared.h>

#include <charconv>

#include "bench/cli/cases.h"
#include "bench/cli/commands.h"
#include "compiler/ir/shape.h"

namespace fusewright::cli {
namespace {

Shape parse_shape(std::string_view text) {
  Shape shape;
  for (const char* next = text.data();; ++next) {
    const auto [stop, error] = std::from_chars(next, text.data() + text.size(), shape.emplace_back());
    next = stop;
    const bool is_last = next == text.data() + text.size();
    if (error != std::errc() || shape.back() < 1 || (!is_last && *next != 'x'))
      throw Error("--shape needs positive extents such as 8x1000x768, not '{}'", text);
    if (is_last) break;
  }
  ir::check_shape("--shape", shape);
  return shape;
}

/// What becomes of an input's shape as the first input's changes. An axis follows the one that it broadcasts
/// against, or else another of its extent, as the labels of a loss and the weights of a group norm do.
Shape following(Shape shape, const Shape& from, const Shape& to) {
  if (shape == from) return to;
  if (shape.empty()) return shape;
  if (from.size() != to.size()) {
    if (shape.back() == from.back() && ir::numel(shape) == shape.back()) return {to.back()};
    throw Error("it needs a shape of rank {}, not {}", from.size(), to.size());
  }
  // One value for each row, as a log-sum-exp has, goes with the leading axes.
  const bool is_leading = shape.size() < from.size() && std::equal(shape.begin(), shape.end(), from.begin());
  if (is_leading && !std::equal(shape.rbegin(), shape.rend(), from.rbegin()))
    return {to.begin(), to.begin() + std::ssize(shape)};
  for (size_t back = 1; back <= std::min(shape.size(), from.size()); ++back) {
    int64_t& extent = shape[shape.size() - back];
    size_t axis = from.size() - back;
    if (from[axis] != extent) axis = std::ranges::find(from, extent) - from.begin();
    if (extent != 1 && axis < from.size()) extent = to[axis];
  }
  return shape;
}

Strides strides_for(const Shape& shape, std::string_view layout) {
  const size_t least_rank = layout == "transposed" ? 2 : layout == "channels-last" ? 3 : 0;
  if (shape.size() < least_rank)
    throw Error("--layout {} needs a shape of rank {} or more, not {}", layout, least_rank, shape.size());
  std::vector<int> slowest_first = ir::sequence(0, shape.size());
  if (layout == "transposed") std::swap(slowest_first.end()[-1], slowest_first.end()[-2]);
  if (layout == "channels-last")
    std::rotate(slowest_first.begin() + 1, slowest_first.begin() + 2, slowest_first.end());
  const Strides dense = ir::row_major(ir::permuted(shape, slowest_first));
  Strides strides(shape.size());
  for (size_t i = 0; i < shape.size(); ++i) strides[slowest_first[i]] = dense[i];
  return strides;
}

void change(Random& input, const Random& first, const Shape& shape, const Reshaping& wanted) {
  const bool is_like_first = input.shape == first.shape;
  if (input.dtype == first.dtype) input.dtype = wanted.dtype.value_or(input.dtype);
  if (wanted.shape) {
    const size_t rank = input.shape.size();
    input.shape = following(input.shape, first.shape, shape);
    input.offset = 0;
    const bool keeps_order = !input.strides.empty() && rank == input.shape.size();
    input.strides = keeps_order ? ir::dense_like(input.shape, {&input.strides}) : Strides();
    // Labels and indices stay within the axis that they count along.
    const auto axis = std::ranges::find(first.shape, input.values.scale) - first.shape.begin();
    if (is_integer(input.dtype) && !is_like_first && axis < std::ssize(first.shape) &&
        axis < std::ssize(shape))
      input.values.scale = static_cast<double>(shape[axis]);
  }
  if (wanted.layout && is_like_first) input.strides = strides_for(input.shape, *wanted.layout);
}

Case changed(Case chosen, const Reshaping& wanted) try {
  const Random first = std::get<Random>(chosen.inputs.front());
  const Shape shape = wanted.shape ? parse_shape(*wanted.shape) : first.shape;
  const std::vector<Input> cotangents(chosen.inputs.end() - chosen.cotangents, chosen.inputs.end());
  chosen.inputs.resize(chosen.inputs.size() - cotangents.size());
  for (Input& input : chosen.inputs) {
    if (auto* random = std::get_if<Random>(&input)) change(*random, first, shape, wanted);
  }
  const auto outputs = planned_outputs(chosen.workload.fused.front().function, specs_of(chosen, cpu));
  for (size_t i = 0; i < cotangents.size(); ++i) {
    const Spec& output = outputs[i].spec;
    chosen.inputs.emplace_back(
        Random{output.shape, output.dtype, std::get<Random>(cotangents[i]).values, output.strides});
  }
  const DType dtype = wanted.dtype.value_or(first.dtype);
  if (wanted.shape) {
    chosen.shape = shape_name(shape, dtype);
  } else if (dtype != first.dtype) {
    chosen.shape += fmt::format("_as_{}", dtype);
  }
  if (wanted.layout) chosen.shape += "_" + *wanted.layout;
  return chosen;
} catch (const Error& error) {
  throw BadUsage("{}/{}: {}", chosen.suite, chosen.op, error.what());
}

/// Beside a first input with an extent of 1, such as a single token, it is unclear whether another input's 1
/// is the same axis or a broadcast. So each operator's first case without one is preferred.
std::vector<Case> one_of_each_operator(const std::vector<Case>& cases) {
  auto is_unclear = [](const Case& chosen) {
    return std::ranges::count(std::get<Random>(chosen.inputs.front()).shape, 1) > 0;
  };
  std::vector<Case> kept;
  for (const Case& next : cases) {
    const auto earlier = std::ranges::find_if(
        kept, [&](const Case& other) { return other.suite == next.suite && other.op == next.op; });
    if (earlier == kept.end()) {
      kept.push_back(next);
    } else if (is_unclear(*earlier) && !is_unclear(next)) {
      *earlier = next;
    }
  }
  return kept;
}

}  // namespace

std::vector<Case> reshaped(std::vector<Case> cases, const Reshaping& wanted) {
  if (!wanted.shape && !wanted.dtype && !wanted.layout) return cases;
  if (wanted.shape) cases = one_of_each_operator(cases);
  for (Case& chosen : cases) chosen = changed(std::move(chosen), wanted);
  return cases;
}

}  // namespace fusewright::cli
