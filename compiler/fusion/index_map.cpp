#include "compiler/fusion/index_map.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

namespace fusewright::fusion {
namespace {

using namespace ir;

// Leaves room in an AxisSet for the axes that a reduction adds.
constexpr size_t kMaxSplitRank = 32;

Affine zero(const Shape& space) { return {Strides(space.size())}; }

int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }

Affine flatten(std::span<const Affine> positions, std::span<const int64_t> shape, const Shape& space) {
  Affine flat = zero(space);
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis])
    add_scaled(flat, positions[axis], stride);
  return flat;
}

// Turns `position` into its quotient by `extent` and returns the remainder, if both are affine.
std::optional<Affine> take_remainder(Affine& position, int64_t extent, const Shape& space) {
  Affine quotient = zero(space), remainder = position;
  for (size_t axis = 0; axis < space.size(); ++axis) {
    if (position.strides[axis] % extent != 0) continue;
    quotient.strides[axis] = position.strides[axis] / extent;
    remainder.strides[axis] = 0;
  }
  std::erase_if(remainder.terms, [&](ComputedTerm term) {
    if (term.stride % extent != 0) return false;
    term.stride /= extent;
    quotient.terms.push_back(term);
    return true;
  });
  Span range = range_of(remainder, space);
  quotient.offset = floor_div(range.low, extent);
  if (floor_div(range.high, extent) != quotient.offset) return std::nullopt;
  remainder.offset -= quotient.offset * extent;
  position = quotient;
  return remainder;
}

// An axis that runs over several whole multiples of `extent` can be split at the first of them.
std::optional<Split> find_split(const Affine& position, int64_t extent, const Shape& space) {
  for (int axis = 0; axis < std::ssize(space) && space.size() < kMaxSplitRank; ++axis) {
    int64_t inner = extent / std::gcd(position.strides[axis], extent);
    if (inner > 1 && inner < space[axis] && space[axis] % inner == 0) return Split{axis, inner};
  }
  return std::nullopt;
}

// Matches the two shapes in the shortest runs of axes with equal sizes, so that a position which a guard
// lets run past its extent never carries into the next run.
Mapped reshape(const std::vector<Affine>& positions, const Shape& from, const Shape& to, const Shape& space,
               NodeId origin) {
  IndexMap result;
  for (size_t i = 0, j = 0; j < to.size();) {
    size_t first_i = i, first_j = j;
    int64_t have = 1;
    for (int64_t want = to[j++]; have != want;) have < want ? have *= from[i++] : want *= to[j++];
    Affine flat =
        flatten(std::span(positions).subspan(first_i), std::span(from).subspan(first_i, i - first_i), space);
    Mapped run = unflatten(flat, Shape(to.begin() + first_j, to.begin() + j), space, origin);
    const auto* map = std::get_if<IndexMap>(&run);
    if (!map) return run;
    if (map->flattened_by) return IndexMap{{flatten(positions, from, space)}, origin};
    result.positions.insert(result.positions.end(), map->positions.begin(), map->positions.end());
  }
  return result;
}

}  // namespace

std::vector<AxisSet> Space::subsets_of(AxisSet axes, int64_t product) const {
  if (product == 1) return {0};
  std::vector<AxisSet> subsets;
  while (axes) {
    const auto axis = static_cast<int>(std::bit_width(axes)) - 1;
    axes ^= AxisSet{1} << axis;
    if (product % extents[axis] != 0) continue;
    for (AxisSet rest : subsets_of(axes, product / extents[axis]))
      subsets.push_back(rest | AxisSet{1} << axis);
  }
  return subsets;
}

void add_scaled(Affine& sum, const Affine& term, int64_t scale) {
  for (size_t axis = 0; axis < sum.strides.size(); ++axis) sum.strides[axis] += term.strides[axis] * scale;
  sum.offset += term.offset * scale;
  for (ComputedTerm computed : term.terms) {
    computed.stride *= scale;
    if (scale != 0) sum.terms.push_back(computed);
  }
}

Span range_of(const Affine& index, const Shape& space) {
  Span span = span_of(space, index.strides);
  for (const ComputedTerm& term : index.terms)
    (term.stride < 0 ? span.low : span.high) += term.stride * (term.count - 1);
  return {span.low + index.offset, span.high + index.offset};
}

Affine position_within(const Shape& space, AxisSet axes) {
  Affine position = zero(space);
  int64_t stride = 1;
  for (size_t axis = space.size(); axis-- > 0;) {
    if (axes >> axis & 1) position.strides[axis] = std::exchange(stride, stride * space[axis]);
  }
  return position;
}

AxisSet axes_of(const IndexMap& map) {
  AxisSet axes = 0;
  for (const Affine& position : map.positions) axes |= axes_of(position);
  return axes;
}

bool has_terms(const IndexMap& map) {
  return std::ranges::any_of(map.positions, [](const Affine& position) { return !position.terms.empty(); });
}

Mapped unflatten(const Affine& position, const Shape& shape, const Shape& space, NodeId origin) {
  IndexMap map{std::vector(shape.size(), zero(space))};
  auto slowest = std::ranges::find_if(shape, [](int64_t extent) { return extent > 1; }) - shape.begin();
  if (slowest == std::ssize(shape)) return map;
  Affine rest = position;
  for (auto axis = std::ssize(shape) - 1; axis > slowest; --axis) {
    if (auto remainder = take_remainder(rest, shape[axis], space)) {
      map.positions[axis] = std::move(*remainder);
    } else if (auto split = find_split(rest, shape[axis], space)) {
      return *split;
    } else {
      return IndexMap{{position}, origin};
    }
  }
  map.positions[slowest] = std::move(rest);
  return map;
}

std::optional<Mapped> map_through(const Graph& graph, NodeId id, IndexMap map, const Shape& space) {
  const Node& node = graph[id];
  const Shape& source = graph[node.operands[0]].shape;
  if (node.is<Contiguous>()) return map;
  if (numel(source) == 1) return IndexMap{std::vector(source.size(), zero(space))};
  if (map.flattened_by) {
    if (!node.is<Reshape>()) return std::nullopt;
    return unflatten(map.positions[0], source, space, *map.flattened_by);
  }
  if (node.is<Reshape>()) return reshape(map.positions, node.shape, source, space, id);

  std::vector<Affine>& positions = map.positions;
  if (const auto* permute = node.as<Permute>()) {
    std::vector<Affine> before = positions;
    for (size_t axis = 0; axis < source.size(); ++axis)
      positions[permute->order[axis]] = std::move(before[axis]);
  } else if (const auto* slice = node.as<Slice>()) {
    Affine position{Strides(space.size()), slice->start};
    if (node.shape[slice->axis] > 1) add_scaled(position, positions[slice->axis], slice->step);
    positions[slice->axis] = std::move(position);
  } else {
    positions.erase(positions.begin(), positions.end() - std::ssize(source));
    for (size_t axis = 0; axis < source.size(); ++axis) {
      if (source[axis] == 1) positions[axis] = zero(space);
    }
  }
  return map;
}

std::optional<Affine> locate(const IndexMap& map, const Shape& shape, const Strides& strides,
                             const Shape& space) {
  Affine offset = zero(space);
  if (map.flattened_by) {
    std::optional<Strides> spacing = reshaped_strides(shape, strides, {numel(shape)});
    if (!spacing) return std::nullopt;
    add_scaled(offset, map.positions[0], spacing->front());
  } else {
    for (size_t axis = 0; axis < shape.size(); ++axis) add_scaled(offset, map.positions[axis], strides[axis]);
  }
  return offset;
}

}  // namespace fusewright::fusion
