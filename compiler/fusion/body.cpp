#include "compiler/fusion/body.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "compiler/ir/shape.h"

namespace fusewright::fusion {

int64_t Body::rows() const { return ir::numel({extents.begin(), extents.begin() + kept}); }

int64_t Body::row_length() const { return ir::numel({extents.begin() + kept, extents.end()}); }

int Body::phases() const { return std::ranges::max_element(steps, {}, &Step::phase)->phase; }

bool Body::has_groups() const { return std::ranges::any_of(steps, &Step::as<GroupReduce>); }

bool Body::only_reduces() const {
  return std::ranges::all_of(stores, [&](const Store& store) { return once_per_row(store); });
}

bool Body::has_runs() const {
  return std::ranges::any_of(accesses, [](const Access& access) { return access.run > 1; });
}

bool Body::is_stored(int access) const { return std::ranges::count(stores, access, &Store::access) > 0; }

bool Body::once_per_row(const Store& store) const {
  return !is_map() && !is_across(store) && !(varies(store) & reduced_axes());
}

AxisSet Body::varies(const Store& store) const {
  const Access& access = access_of(store);
  return axes_of(access.index) | (access.guard ? steps[*access.guard].varies : 0);
}

int Access::alignment() const {
  int64_t bytes = misalignment + index.offset * size_of(dtype);
  for (const ComputedTerm& term : index.terms) bytes = std::gcd(bytes, term.stride * size_of(dtype));
  return static_cast<int>(std::gcd(bytes, kMaxAlignment));
}

std::vector<StepId> Access::inputs() const {
  std::vector<StepId> ids;
  for (const ComputedTerm& term : index.terms) ids.push_back(term.step);
  if (guard) ids.push_back(*guard);
  return ids;
}

std::vector<StepId> Body::inputs_of(const Step& step) const {
  return step.as<Load>() ? access_of(step).inputs() : step.operands;
}

AxisSet axes_of(const Affine& index) {
  AxisSet axes = 0;
  for (size_t axis = 0; axis < index.strides.size(); ++axis)
    axes |= AxisSet{index.strides[axis] != 0} << axis;
  for (const ComputedTerm& term : index.terms) axes |= term.varies;
  return axes;
}

AxisSet repeats_of(const Body& body, const Store& store) {
  if (body.is_across(store) || body.access_of(store).guard) return 0;
  return (body.once_per_row(store) ? body.kept_axes() : body.all_axes()) & ~body.varies(store);
}

std::vector<const Access*> major_accesses(const Body& body) {
  // An operand this much smaller than the largest has no say.
  constexpr int kMinorOperandRatio = 8;
  int64_t largest = 0;
  for (const Access& access : body.accesses) largest = std::max(largest, bytes_moved(body, access));
  std::vector<const Access*> major;
  for (const Access& access : body.accesses) {
    bool varies = body.is_map() || axes_of(access.index) & body.reduced_axes();
    if (varies && bytes_moved(body, access) * kMinorOperandRatio >= largest) major.push_back(&access);
  }
  std::ranges::stable_sort(major, std::greater(), [&](const Access* access) {
    return std::pair(body.is_stored(static_cast<int>(access - body.accesses.data())),
                     bytes_moved(body, *access));
  });
  return major;
}

bool has_crossed_layouts(const Body& body) {
  const std::vector<const Access*> major = major_accesses(body);
  auto lies_along_rows = [&](const Access* access) { return fastest_axis(*access) >= body.kept; };
  return std::ranges::any_of(major, lies_along_rows) && !std::ranges::all_of(major, lies_along_rows);
}

int fastest_axis(const Access& access) {
  const Strides& strides = access.index.strides;
  auto distance = [](int64_t stride) { return static_cast<uint64_t>(std::abs(stride)) - 1; };
  auto nearest = std::ranges::min_element(strides, {}, distance);
  for (const ComputedTerm& term : access.index.terms) {
    if (term.varies && distance(term.stride) < distance(*nearest))
      return static_cast<int>(std::bit_width(term.varies)) - 1;
  }
  return static_cast<int>(nearest - strides.begin());
}

int64_t bytes_moved(const Body& body, const Access& access) {
  int64_t bytes = int64_t{size_of(access.dtype)} * access.run;
  AxisSet axes = axes_of(access.index);
  // Beneath a scatter's sum, its entries take the place of its axis.
  for (const ComputedTerm& term : access.index.terms) {
    const auto entry = std::ranges::find_if(body.steps, &Step::as<Entry>);
    if (entry == body.steps.end() || !(term.varies & entry->varies & axes)) continue;
    bytes *= entry->as<Entry>()->count;
    axes &= ~entry->varies;
  }
  for (int axis = 0; axis < body.rank(); ++axis) bytes *= axes >> axis & 1 ? body.extents[axis] : 1;
  return std::min(bytes, access.capacity);
}

int64_t bytes_moved(const Body& body) {
  std::map<int, int64_t> by_buffer;
  int64_t bytes = 0;
  for (const Access& access : body.accesses) {
    int64_t& counted = by_buffer[access.buffer];
    int64_t more = std::min(bytes_moved(body, access), access.capacity - counted);
    counted += more;
    bytes += more;
  }
  return bytes;
}

std::vector<StepId> steps_beneath(const Body& body, const std::vector<StepId>& roots,
                                  const std::function<bool(StepId)>& goes_on) {
  std::vector<bool> reached(body.steps.size());
  for (StepId root : roots) reached[root] = true;
  std::vector<StepId> ids;
  for (auto id = static_cast<StepId>(reached.size()); id-- > 0;) {
    if (!reached[id]) continue;
    ids.push_back(id);
    if (!goes_on(id)) continue;
    for (StepId input : body.inputs_of(body.steps[id])) reached[input] = true;
  }
  std::ranges::reverse(ids);
  return ids;
}

std::string access_name(const Body& body, int access) {
  auto is_earlier = [&](const Store& store) { return store.access < access && store.place == 0; };
  auto stores_before = std::ranges::count_if(body.stores, is_earlier);
  return body.is_stored(access) ? fmt::format("out{}", stores_before)
                                : fmt::format("in{}", access - stores_before);
}

}  // namespace fusewright::fusion
