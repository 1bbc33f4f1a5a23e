// Gathers and scatters, whose operands are wanted at positions that depend on values.

#include <utility>

#include "compiler/ir/shape.h"
#include "compiler/reference/interpreter.h"
#include "compiler/reference/pointwise.h"

namespace fusewright::reference {
namespace {

// An index that fell beside a rounding has a few possible values. With more, the element is not checked.
constexpr uint64_t kMaxIndicesTried = 4;

// The elements that differ only along one axis, in tensors that differ only in that axis's extent.
struct Line {
  int64_t inner, before, after;
  int64_t place;  ///< Along it, of the element that it was found from.

  Line(const Shape& shape, int axis, int64_t position)
      : inner(ir::row_major(shape)[axis]),
        before(position / inner / shape[axis]),
        after(position % inner),
        place(position / inner % shape[axis]) {}
  int64_t position(int64_t at, int64_t extent) const { return (before * extent + at) * inner + after; }
};

// Allows what either allows, and keeps the first one's value.
Cell any_of_two(DType dtype, const Cell& a, const Cell& b) {
  return select(dtype, {{.integer = {1, 0, 1}}}, {a}, {b}).front();
}

Cell unchecked(DType dtype, const Cell& cell) {
  if (is_floating(dtype)) return {.real = Real::unknown(cell.real.value)};
  return {.integer = Integer::unknown(cell.integer.value, dtype)};
}

}  // namespace

// This recurses, but only as deep as indexed nodes are nested.
void Interpreter::advance_indexed() {
  std::vector<Job> waiting = std::exchange(jobs_, {});
  const ir::NodeId id = waiting.back().id;
  const Positions positions = std::move(waiting.back().results);
  waiting.pop_back();
  const ir::Node& node = graph_[id];
  Run run = node.is<ir::Gather>() ? gather(node, positions) : evaluate(node.operands[0], positions);
  for (size_t i = 0; i < run.size(); ++i)
    reduced_[id][positions[i]] = node.is<ir::Gather>() ? run[i] : scatter(id, positions[i], run[i]);
  jobs_ = std::move(waiting);
}

Run Interpreter::gather(const ir::Node& node, const Positions& positions) {
  const auto& [axis, rule, keeps_order] = *node.as<ir::Gather>();
  const int64_t extent = graph_[node.operands[0]].shape[axis];
  const Run indices = evaluate(node.operands[1], positions);
  // For each position: the index's own value, and then each that its bounds allow.
  std::vector<std::vector<int64_t>> choices(positions.size());
  auto spread = [&](size_t i) {
    return uint64_t(indices[i].integer.high) - uint64_t(indices[i].integer.low);
  };
  auto is_inside = [&](int64_t at) { return at >= 0 && at < extent; };
  Positions sources;
  for (size_t i = 0; i < positions.size(); ++i) {
    choices[i] = {indices[i].integer.value};
    for (uint64_t k = 0; spread(i) < kMaxIndicesTried && k <= spread(i); ++k)
      choices[i].push_back(indices[i].integer.low + int64_t(k));
    for (int64_t& at : choices[i]) {
      if (rule.wraps && at < 0) at += extent;
      if (is_inside(at)) sources.push_back(Line(node.shape, axis, positions[i]).position(at, extent));
    }
  }
  const Run read = sources.empty() ? Run() : evaluate(node.operands[0], sources);
  auto next = read.begin();
  return generate(positions.size(), [&](size_t i) {
    Run cells;
    for (int64_t at : choices[i]) cells.push_back(is_inside(at) ? *next++ : cell_of(0, node.dtype));
    if (cells.size() == 1) return unchecked(node.dtype, cells[0]);
    Cell allowed = cells[1];
    for (const Cell& cell : std::span(cells).subspan(2)) allowed = any_of_two(node.dtype, allowed, cell);
    // The value of the first, within the bounds of the rest.
    return select(node.dtype, {{.integer = {1, 0, 0}}}, {cells[0]}, {allowed}).front();
  });
}

Cell Interpreter::scatter(ir::NodeId id, int64_t position, const Cell& base) {
  const ir::Node &node = graph_[id], &index_node = graph_[node.operands[1]];
  const auto& [axis, rule, adds] = *node.as<ir::Scatter>();
  const Line line(node.shape, axis, position);
  const int64_t count = index_node.shape[axis];
  // Lines that a broadcast repeats are evaluated once.
  Positions first = {line.position(0, count)};
  if (index_node.is<ir::Broadcast>())
    first = through_view(index_node, graph_[index_node.operands[0]].shape, first);
  Run& indices = index_lines_[{id, first.front()}];
  if (indices.empty()) {
    Positions along = consecutive(0, count);
    for (int64_t& at : along) at = line.position(at, count);
    indices = evaluate(node.operands[1], along);
  }

  Positions writers;
  bool is_certain = true;
  const int64_t from_end = rule.wraps ? line.place - node.shape[axis] : line.place;
  for (int64_t k = 0; k < count; ++k) {
    const Integer& index = indices[k].integer;
    bool writes = index.value == line.place || index.value == from_end;
    if (writes) writers.push_back(line.position(k, count));
    if (writes || index.allows(line.place) || index.allows(from_end))
      is_certain = is_certain && index.is_exact() && index.low == index.value;
  }
  Cell result = base;
  if (!writers.empty()) {
    Run values = evaluate(node.operands[2], writers);
    result = values.back();
    if (adds) {
      values.push_back(base);
      auto sum = make_accumulator(ir::Combiner::sum, node.dtype, std::ssize(values));
      sum->add(values);
      result = sum->result();
      // That sum starts from +0, and a kernel's may start from a base of -0.
      if (is_floating(node.dtype) && result.real.low == 0 && std::signbit(base.real.low))
        result.real.low = -0.0;
    } else {
      for (const Cell& value : values) result = any_of_two(node.dtype, result, value);
    }
  }
  return is_certain ? result : unchecked(node.dtype, result);
}

}  // namespace fusewright::reference
