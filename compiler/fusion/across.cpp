#include "compiler/fusion/across.h"

#include <algorithm>

#include "compiler/fusion/body.h"
#include "compiler/ir/shape.h"

namespace fusewright::fusion {
namespace {

// Beyond this the sums leave a block no registers for its row.
constexpr int64_t kMaxSideSumBytes = 96 * 1024;

int64_t row_bytes(const Body& body, const Store& sum) {
  return body.row_length() * size_of(body.steps[sum.value].dtype);
}

}  // namespace

bool has_side_sums(const Body& body) {
  return std::ranges::any_of(body.stores, [&](const Store& store) { return body.is_across(store); });
}

bool side_sums_fit(const Body& body) {
  if (!has_side_sums(body)) return true;
  int64_t bytes = 0;
  for (const Store& store : body.stores) bytes += body.is_across(store) ? row_bytes(body, store) : 0;
  const Access& largest =
      *std::ranges::max_element(body.accesses, {}, [&](const Access& a) { return bytes_moved(body, a); });
  return bytes <= kMaxSideSumBytes && largest.index.strides.back() == 1;
}

PartialOffsets reserve_side_sums(Launches& launches, const Body& body, int64_t parts) {
  PartialOffsets offsets;
  for (int i = 0; i < std::ssize(body.stores); ++i) {
    if (body.is_across(body.stores[i]))
      offsets[i] = launches.reserve(parts * row_bytes(body, body.stores[i]));
  }
  return offsets;
}

Body finish_side_sums(const Body& body, int64_t parts, const PartialOffsets& offsets) {
  Body finish;
  finish.extents.assign(body.extents.begin() + body.kept, body.extents.end());
  Strides dense = ir::row_major(finish.extents);
  // A body has no axis of extent 1, and a single part needs no adding.
  if (parts > 1) {
    finish.extents.push_back(parts);
    dense.push_back(body.row_length());
  }
  auto next = [](const auto& list) { return static_cast<int>(list.size()); };
  for (auto [position, offset] : offsets) {
    const Store& store = body.stores[position];
    DType dtype = body.steps[store.value].dtype;
    finish.steps.push_back({Load{next(finish.accesses)}, dtype});
    finish.accesses.push_back({.buffer = kScratchBuffer,
                               .dtype = dtype,
                               .index = {dense, offset / size_of(dtype)},
                               .capacity = ir::numel(finish.extents) * size_of(dtype) * std::ssize(offsets)});
    if (parts > 1)
      finish.steps.push_back(
          {Reduce{.combiner = ir::Combiner::sum, .axes = AxisSet{1} << (finish.rank() - 1)},
           dtype,
           {next(finish.steps) - 1}});

    finish.stores.push_back({next(finish.accesses), next(finish.steps) - 1});
    Strides& strides = finish.accesses.emplace_back(body.access_of(store)).index.strides;
    strides.erase(strides.begin(), strides.begin() + body.kept);
    strides.resize(finish.rank());
  }
  arrange_axes(finish, parts > 1 ? AxisSet{1} << (finish.rank() - 1) : 0);
  return finish;
}

}  // namespace fusewright::fusion
