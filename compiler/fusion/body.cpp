#include "compiler/fusion/body.h"

#include <algorithm>
#include <map>

#include "compiler/ir/shape.h"

namespace fusewright::fusion {

int64_t Body::rows() const { return ir::numel({extents.begin(), extents.begin() + kept}); }

int64_t Body::row_length() const { return ir::numel({extents.begin() + kept, extents.end()}); }

int Body::phases() const { return std::ranges::max_element(steps, {}, &Step::phase)->phase; }

bool Body::is_stored(int access) const { return std::ranges::count(stores, access, &Store::access) > 0; }

bool Body::once_per_row(const Store& store) const {
  return !is_map() && !is_across(store) && !(axes_of(access_of(store).index) & reduced_axes());
}

std::vector<StepId> Body::inputs_of(const Step& step) const {
  if (!step.as<Load>() || !access_of(step).guard) return step.operands;
  return {*access_of(step).guard};
}

AxisSet axes_of(const Affine& index) {
  AxisSet axes = 0;
  for (size_t axis = 0; axis < index.strides.size(); ++axis)
    axes |= AxisSet{index.strides[axis] != 0} << axis;
  return axes;
}

int64_t bytes_moved(const Body& body, const Access& access) {
  int64_t bytes = size_of(access.dtype);
  for (int axis = 0; axis < body.rank(); ++axis) bytes *= access.index.strides[axis] ? body.extents[axis] : 1;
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
  auto is_earlier = [&](const Store& store) { return store.access < access; };
  auto stores_before = std::ranges::count_if(body.stores, is_earlier);
  return body.is_stored(access) ? fmt::format("out{}", stores_before)
                                : fmt::format("in{}", access - stores_before);
}

}  // namespace fusewright::fusion
