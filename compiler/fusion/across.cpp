#include "compiler/fusion/across.h"

#include <algorithm>

#include "compiler/fusion/body.h"
#include "compiler/ir/rows.h"
#include "compiler/ir/shape.h"

namespace fusewright::fusion {
namespace {

// Beyond this the sums leave a block no registers for its row. A narrower sum still takes a whole one.
constexpr int64_t kMaxSideBytes = 96 * 1024, kMaxSideColumn = 256;
// With fewer, another launch costs more than slow accesses do.
constexpr int64_t kMinCrossedPoints = 1 << 18;

int64_t row_bytes(const Body& body, const Store& sum) {
  return body.row_length() * size_of(body.steps[sum.value].dtype);
}

}  // namespace

AxisSet across_axes(const Body& body) {
  std::optional<AxisSet> common;
  for (const Store& store : body.stores) {
    if (body.is_across(store))
      common = common.value_or(~AxisSet{0}) & body.steps[store.value].as<Reduce>()->axes;
  }
  return common.value_or(0);
}

bool side_reductions_fit(const Body& body, const Target& target) {
  int64_t bytes = 0;
  for (const Store& store : body.stores)
    if (body.is_across(store)) bytes += std::max(row_bytes(body, store), body.row_length() * size_of(f32));
  if (bytes == 0) return true;
  if (!has_side_reductions(body) || body.is_map()) return false;
  const Access& largest =
      *std::ranges::max_element(body.accesses, {}, [&](const Access& a) { return bytes_moved(body, a); });
  // Beside side reductions, a transposed operand mostly moves an element at a time.
  if (ir::numel(body.extents) >= kMinCrossedPoints && has_crossed_layouts(body)) return false;
  if (largest.index.strides.back() == 1) return bytes <= kMaxSideBytes;
  // A GPU can also lay its threads across the rows, if all operands lie so.
  auto lies_across = [&](const Access* access) { return access->index.strides[body.kept - 1] == 1; };
  return target.is_cuda() && !target.batch_invariant && body.row_length() > ir::kMaxShortAxis &&
         body.row_length() <= kMaxSideColumn && std::ranges::all_of(major_accesses(body), lies_across);
}

PartialOffsets reserve_side_reductions(Launches& launches, const Body& body, int64_t blocks) {
  PartialOffsets offsets;
  for (int i = 0; i < std::ssize(body.stores); ++i) {
    if (body.is_across(body.stores[i]))
      offsets[i] = launches.reserve(blocks * row_bytes(body, body.stores[i]));
  }
  return offsets;
}

std::vector<Body> finish_side_reductions(const Body& body, int64_t blocks, const PartialOffsets& offsets) {
  // The body's space, with the blocks of a set in place of its rows.
  Shape extents = body.extents;
  const int first_across = set_axes(body);
  std::fill(extents.begin() + first_across, extents.begin() + body.kept, 1);
  extents[first_across] = blocks / ir::numel({extents.begin(), extents.begin() + body.kept});
  AxisSet long_axes = 0;
  for (int axis = 0; axis < body.rank(); ++axis) long_axes |= AxisSet{extents[axis] > 1} << axis;

  std::map<AxisSet, Body> by_axes;
  auto next = [](const auto& list) { return static_cast<int>(list.size()); };
  for (auto [position, offset] : offsets) {
    const Store& store = body.stores[position];
    const Step& across = body.steps[store.value];
    const AxisSet axes = across.as<Reduce>()->axes & long_axes;
    Body& finish = by_axes[axes];
    finish.steps.push_back({Load{next(finish.accesses)}, across.dtype});
    finish.accesses.push_back({.buffer = kScratchBuffer,
                               .dtype = across.dtype,
                               .index = {ir::row_major(extents), offset / size_of(across.dtype)},
                               .capacity = blocks * row_bytes(body, store) * std::ssize(offsets)});
    if (axes) {
      finish.steps.push_back({Reduce{across.as<Reduce>()->combiner, Reduce::Kind::row, axes},
                              across.dtype,
                              {next(finish.steps) - 1}});
    }
    finish.stores.push_back({next(finish.accesses), next(finish.steps) - 1});
    finish.accesses.push_back(body.access_of(store));
  }
  std::vector<Body> bodies;
  for (auto& [axes, finish] : by_axes) {
    finish.extents = extents;
    arrange_axes(finish, axes);
    bodies.push_back(std::move(finish));
  }
  return bodies;
}

}  // namespace fusewright::fusion
