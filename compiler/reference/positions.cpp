#include "compiler/reference/positions.h"

#include <algorithm>
#include <numeric>

#include "compiler/ir/shape.h"

namespace fusewright::reference {
namespace {

int64_t elements_after(const Shape& shape, int axis) {
  return std::accumulate(shape.begin() + axis + 1, shape.end(), int64_t{1}, std::multiplies());
}

// How many elements of a concatenation and of its first operand lie in one step of the axis before it.
std::pair<int64_t, int64_t> concat_blocks(const ir::Graph& graph, const ir::Node& concat) {
  int axis = concat.as<ir::Concat>()->axis;
  int64_t inner = elements_after(concat.shape, axis);
  return {concat.shape[axis] * inner, graph[concat.operands[0]].shape[axis] * inner};
}

}  // namespace

Positions consecutive(int64_t first, int64_t count) {
  Positions positions(count);
  std::iota(positions.begin(), positions.end(), first);
  return positions;
}

Positions relocate(const Positions& positions, const Shape& shape, const Strides& strides, int64_t offset) {
  Positions result(positions.size(), offset);
  if (shape.empty()) return result;
  // Divisions are slow, so they are made only for a position outside the last axis of the one before.
  int64_t length = shape.back(), stride = strides.back();
  int64_t line_start = -length, line_offset = 0;
  for (size_t i = 0; i < positions.size(); ++i) {
    int64_t position = positions[i];
    if (position < line_start || position >= line_start + length) {
      int64_t rest = position / length;
      line_start = rest * length;
      line_offset = offset;
      for (size_t axis = shape.size() - 1; axis-- > 0; rest /= shape[axis]) {
        line_offset += rest % shape[axis] * strides[axis];
      }
    }
    result[i] = line_offset + (position - line_start) * stride;
  }
  return result;
}

Positions through_view(const ir::Node& view, const Shape& operand, const Positions& positions) {
  Strides strides = ir::row_major(operand);
  int64_t offset = 0;
  if (const auto* permute = view.as<ir::Permute>()) {
    strides = ir::permuted(strides, permute->order);
  } else if (const auto* slice = view.as<ir::Slice>()) {
    offset = slice->start * strides[slice->axis];
    strides[slice->axis] *= slice->step;
  } else {
    for (size_t axis = 0; axis < operand.size(); ++axis) {
      if (operand[axis] == 1) strides[axis] = 0;
    }
    strides.insert(strides.begin(), view.shape.size() - operand.size(), 0);
  }
  return relocate(positions, view.shape, strides, offset);
}

Positions through_concat(const ir::Graph& graph, const ir::Node& concat, int operand,
                         const Positions& positions) {
  auto [block, first] = concat_blocks(graph, concat);
  int64_t start = operand == 0 ? 0 : first, length = operand == 0 ? first : block - first;
  Positions result;
  for (int64_t position : positions) {
    int64_t within = position % block - start;
    if (within >= 0 && within < length) result.push_back(position / block * length + within);
  }
  return result;
}

int concat_operand(const ir::Graph& graph, const ir::Node& concat, int64_t position) {
  auto [block, first] = concat_blocks(graph, concat);
  return position % block >= first;
}

Positions along_row(const ir::Node& reduce, const Shape& operand, int64_t result, int64_t first,
                    int64_t count) {
  const std::vector<int>& axes = reduce.as<ir::Reduce>()->axes;
  Strides strides = ir::row_major(operand);
  int64_t start = relocate({result}, reduce.shape, strides).front();
  return relocate(consecutive(first, count), ir::permuted(operand, axes), ir::permuted(strides, axes), start);
}

ScanPlace place_in_scan(const ir::Node& scan, int64_t position) {
  const ir::Scan& op = *scan.as<ir::Scan>();
  int64_t length = scan.shape[op.axis], inner = elements_after(scan.shape, op.axis);
  int64_t time = position / inner % length;
  return {position / inner / length * inner + position % inner, op.reverse ? length - 1 - time : time};
}

Positions along_channel(const ir::Scan& scan, const Shape& operand, int64_t channel, int64_t first,
                        int64_t count) {
  int64_t length = operand[scan.axis], inner = elements_after(operand, scan.axis);
  Positions positions = consecutive(first, count);
  for (int64_t& step : positions) {
    step = (channel / inner * length + (scan.reverse ? length - 1 - step : step)) * inner + channel % inner;
  }
  return positions;
}

}  // namespace fusewright::reference
