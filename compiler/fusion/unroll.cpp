#include "compiler/fusion/unroll.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <tuple>

#include "compiler/fusion/across.h"
#include "compiler/fusion/cost.h"
#include "compiler/fusion/index_map.h"
#include "compiler/ir/rows.h"
#include "compiler/ir/scalar.h"

namespace fusewright::fusion {
namespace {

using ir::Fn;

// What still compiles quickly, and fits the parameters of a launch.
constexpr size_t kMaxUnrolledSteps = 640, kMaxUnrolledIndices = 800, kMaxUnrolledAccesses = 96;
// The model is rough, so a change must promise this much.
constexpr double kClearGain = 0.93;
// An innermost axis this long fills vectors by itself.
constexpr int64_t kVectorRun = 8;
constexpr int64_t kMaxEqualPieces = 4;
// The steps of a stencil that a point takes, and how far apart its taps may be.
constexpr int64_t kMaxStencilSteps = 8, kMaxWindowStride = 4;
// Each step is one more stream, and those at a stride of whole pages compete for one set of a CPU's cache.
constexpr int64_t kMaxCpuStencilSteps = 2;
constexpr int64_t kMaxCpuCopies = 8;
// Copies that multiply the accesses by less than this mostly load what was loaded anyway.
constexpr size_t kCrowdingGrowth = 3;
// A vector for each of more than these would not fit a GPU thread's registers.
constexpr size_t kMaxStencilAccesses = 48;
// With more whole vectors than this, a GPU thread would have to take narrower ones.
constexpr int kMaxLoadedVectors = 18;
// Each takes registers in every thread.
constexpr int kMaxUnrolledReductions = 24;
// The rows of an outer product that a point takes.
constexpr int64_t kMaxSharingRows = 4;

struct Unrolling {
  int axis;
  int64_t count;          ///< Divides the extent.
  bool takes_neighbours;  ///< Otherwise a point takes one position from each of `count` equal pieces.
  bool is_for_its_own_sake = false;  ///< It mends what the model of time does not see.
};

// Writes each step once for every copy, and shares or folds those that turn out equal or constant.
class Unroller {
 public:
  Unroller(const Body& body, Unrolling how, const Target& target)
      : old_(body), target_(target), how_(how), rest_(body.extents[how.axis] / how.count) {
    new_.extents = ir::with_extent(body.extents, how.axis, rest_);
  }

  std::optional<Body> run() && {
    for (const Step& step : old_.steps) {
      std::vector<StepId> copies;
      const auto* reduce = step.as<Reduce>();
      if (reduce && reduce->axes >> how_.axis & 1) {
        copies.assign(how_.count, merged(step));
      } else {
        for (int k = 0; k < how_.count; ++k)
          copies.push_back(k == 0 || step.varies >> how_.axis & 1 ? copy(step, k) : copies[0]);
      }
      copies_.push_back(std::move(copies));
      if (new_.steps.size() > 2 * kMaxUnrolledSteps) return std::nullopt;
    }
    for (const Store& store : old_.stores) {
      const Access& access = old_.access_of(store);
      for (int k = 0; k < (old_.varies(store) >> how_.axis & 1 ? how_.count : 1); ++k) {
        new_.stores.push_back({static_cast<int>(new_.accesses.size()), copies_[store.value][k]});
        new_.accesses.push_back(moved(access, k));
      }
    }
    arrange_axes(new_, old_.reduced_axes());
    tidy(new_);
    size_t indices = new_.accesses.size() +
                     std::ranges::count_if(new_.steps, [](const Step& step) { return own_index(step); });
    bool fits = new_.steps.size() <= kMaxUnrolledSteps && new_.accesses.size() <= kMaxUnrolledAccesses &&
                indices * (new_.rank() + 1) <= kMaxUnrolledIndices &&
                std::ranges::count_if(new_.steps, &Step::as<Reduce>) <= kMaxUnrolledReductions;
    return fits && side_reductions_fit(new_, target_) ? std::optional(std::move(new_)) : std::nullopt;
  }

 private:
  Affine moved(Affine index, int k) const {
    int64_t& stride = index.strides[how_.axis];
    index.offset += stride * k * (how_.takes_neighbours ? 1 : rest_);
    stride *= rest_ == 1 ? 0 : how_.takes_neighbours ? how_.count : 1;
    return index;
  }

  Access moved(Access access, int k) const {
    access.index = moved(access.index, k);
    for (ComputedTerm& term : access.index.terms) term.step = copies_[term.step][k];
    if (access.guard) access.guard = copies_[*access.guard][k];
    if (access.guard && truth_of(*access.guard) == true) access.guard.reset();
    return access;
  }

  std::optional<bool> truth_of(StepId id) const {
    const auto* literal = new_.steps[id].as<Literal>();
    return literal ? std::optional(literal->value.as<bool>()) : std::nullopt;
  }

  // Equal ones are the same step.
  bool is_whole_number(StepId id) const {
    return new_.steps[id].as<Literal>() && new_.steps[id].dtype == i64;
  }

  StepId literal(Number value, DType dtype) { return add({Literal{ir::convert(value, dtype)}, dtype}); }

  StepId copy(Step step, int k) {
    for (StepId& operand : step.operands) operand = copies_[operand][k];
    const std::vector<StepId>& x = step.operands;
    if (Affine* index = own_index(step)) {
      *index = moved(*index, k);
      ir::Span range = range_of(*index, new_.extents);
      if (step.as<Negative>() && (range.high < 0 || range.low >= 0)) return literal(range.high < 0, boolean);
      if (step.as<Position>() && range.low == range.high && std::abs(range.low) < ir::kMaxShortAxis)
        return literal(range.low, i64);
    } else if (step.as<Load>()) {
      Access access = moved(old_.access_of(step), k);
      if (access.guard && truth_of(*access.guard) == false) return literal(0, step.dtype);
      step.op = Load{static_cast<int>(new_.accesses.size())};
      new_.accesses.push_back(std::move(access));
    } else if (step.is(Fn::eq) && is_whole_number(x[0]) && is_whole_number(x[1])) {
      return literal(x[0] == x[1], boolean);
    } else if (step.is(Fn::select) && truth_of(x[0])) {
      return x[*truth_of(x[0]) ? 1 : 2];
    } else if (step.is(Fn::bit_and) && step.dtype == boolean) {
      for (int side : {0, 1})
        if (truth_of(x[side])) return x[*truth_of(x[side]) ? 1 - side : side];
    }
    return add(std::move(step));
  }

  // A reduction along the axis merges the copies first, and then whatever is left of its axes.
  StepId merged(Step step) {
    auto& reduce = std::get<Reduce>(step.op);
    StepId term = ir::merge_pairwise(copies_[step.operands[0]], [&](StepId a, StepId b) {
      return add({Apply{merging_fn(reduce.combiner), false}, step.dtype, {a, b}});
    });
    if (rest_ == 1 && reduce.axes == AxisSet{1} << how_.axis) return term;
    reduce.statistic = ir::Statistic::none;
    step.operands = {term};
    return add(std::move(step));
  }

  StepId add(Step step) {
    Key key{step.op.index(), step.dtype, step.operands, {}, {}};
    if (const Affine* own = own_index(step)) std::get<Affine>(key) = *own;
    std::visit(ir::Match{
                   [&](const Load& op) {
                     const Access& access = new_.accesses[op.access];
                     std::get<Affine>(key) = access.index;
                     std::get<Fields>(key) = {access.buffer, int(access.dtype), access.guard.value_or(-1)};
                   },
                   [&](const auto& op) { std::get<Fields>(key) = fields_of(op); },
               },
               step.op);
    auto [entry, is_new] = known_.try_emplace(std::move(key), static_cast<StepId>(new_.steps.size()));
    if (!is_new && step.as<Load>()) new_.accesses.pop_back();
    if (is_new) new_.steps.push_back(std::move(step));
    return entry->second;
  }

  // With its kind, type, inputs and index, these tell one step from another.
  using Fields = std::array<int64_t, 3>;
  static Fields fields_of(const Literal& op) { return {ir::bits_of(op.value)}; }
  static Fields fields_of(const Scalar& op) { return {op.argument}; }
  static Fields fields_of(const Extent& op) { return {op.value}; }
  static Fields fields_of(const Apply& op) { return {int(op.fn), op.approximate}; }
  static Fields fields_of(const Convert& op) { return {op.bits_of ? int(*op.bits_of) : -1}; }
  static Fields fields_of(const Round& op) { return {int(op.to)}; }
  static Fields fields_of(const Pick& op) { return {op.place}; }
  static Fields fields_of(const Scan& op) { return {int(op.yield)}; }
  static Fields fields_of(const Entry& op) { return {op.count}; }
  static Fields fields_of(const GroupReduce& op) { return {int(op.combiner)}; }
  static Fields fields_of(const ScatterSum&) { return {}; }
  static Fields fields_of(const Reduce& op) {
    return {int(op.combiner), int64_t(op.axes), int(op.statistic)};
  }
  template <class Op>
    requires requires(Op op) { op.index; }
  static Fields fields_of(const Op&) {
    return {};
  }
  using Key = std::tuple<size_t, DType, std::vector<StepId>, Affine, Fields>;

  const Body& old_;
  const Target& target_;
  Unrolling how_;
  int64_t rest_;
  Body new_;
  std::vector<std::vector<StepId>> copies_;  // Of each old step.
  std::map<Key, StepId> known_;
};

bool can_unroll(const Body& body, int axis, const Target& target) {
  if (axis >= body.kept && body.has_groups()) return false;
  return std::ranges::none_of(body.steps, [&](const Step& step) {
    const auto* reduce = step.as<Reduce>();
    if (!reduce || !(reduce->axes >> axis & 1)) return false;
    return yields_position(reduce->combiner) ||
           (target.is_cuda() && reduce->statistic != ir::Statistic::none &&
            body.row_length() > ir::kMaxRowOfMergedTerms);
  });
}

// Whether a large operand has this short axis innermost, and vectors cannot simply run on across its end.
bool spoils_vectors(const Body& body, int axis) {
  if (body.extents[axis] >= kVectorRun || body.rank() < 2) return false;
  bool is_innermost = false, is_not = !body.is_map() && (axis < body.kept || body.kept + 1 < body.rank());
  for (const Access* access : major_accesses(body))
    (fastest_axis(*access) == axis ? is_innermost : is_not) = true;
  return is_innermost && is_not;
}

// Into how many equal pieces the seams of concatenations divide the axis, if they lie across no other.
int64_t pieces_along(const Body& body, int axis) {
  int64_t length = body.extents[axis];
  for (const Step& step : body.steps) {
    if (!step.as<Negative>() || step.varies != AxisSet{1} << axis) continue;
    const auto& [strides, offset, terms] = step.as<Negative>()->index;
    int64_t seam = strides[axis] > 0 ? ir::ceil_div(-offset, strides[axis]) : offset / -strides[axis] + 1;
    length = std::gcd(length, seam);
  }
  return body.extents[axis] / length;
}

// Whether two loads would read the same elements a few steps apart along the axis.
bool has_stencil(const Body& body, int axis) {
  for (const Access& a : body.accesses) {
    const int64_t stride = a.index.strides[axis];
    for (const Access& b : body.accesses) {
      if (std::abs(stride) <= 1 || a.buffer != b.buffer || a.index.strides != b.index.strides ||
          a.index.terms != b.index.terms)
        continue;
      const int64_t distance = b.index.offset - a.index.offset;
      if (distance > 0 && distance % stride == 0 && distance / std::abs(stride) < kMaxStencilSteps)
        return true;
    }
  }
  return false;
}

// A GPU's vectors must be aligned and whole, which the taps of a window along the innermost axis are not. So
// a point takes a vector's worth of that axis, and only the taps beyond its ends stay single. Returns how
// many steps that is, or 1 if there is no such window.
int64_t steps_of_window(const Body& body) {
  const int axis = body.rank() - 1;
  int64_t steps = std::gcd(body.extents[axis], kMaxAlignment);
  bool has_window = false;
  const std::vector<const Access*> major = major_accesses(body);
  for (const Access* access : major) {
    const int64_t stride = access->index.strides[axis], bytes = stride * size_of(access->dtype);
    if (stride == 0) continue;
    if (stride < 0 || stride > kMaxWindowStride) return 1;
    while (steps > 1 && steps * bytes > (stride > 1 ? 2 : 1) * kMaxAlignment) steps /= 2;
    has_window |= std::ranges::any_of(major, [&](const Access* other) {
      const int64_t distance = other->index.offset - access->index.offset;
      return other->buffer == access->buffer && other->index.strides == access->index.strides &&
             distance >= stride && distance < kMaxStencilSteps;
    });
  }
  return has_window ? steps : 1;
}

// Whether neighbours along the axis would read the same vector of some operand.
bool shares_loads(const Body& body, int axis) {
  if (axis >= body.kept || body.has_groups() || has_side_reductions(body)) return false;
  bool has_shared = false;
  for (const Access& access : body.accesses) {
    const AxisSet axes = axes_of(access.index);
    // Rows of their own would only crowd each other out of the registers.
    if (axes >> axis & 1 && axes & body.reduced_axes()) return false;
    has_shared |= !(axes >> axis & 1) && axes >> (body.rank() - 1);
  }
  return has_shared;
}

bool has_too_many_vectors(const Body& body) {
  return body.rank() > 0 && std::ranges::count_if(body.steps, [&](const Step& step) {
                              return step.as<Load>() && body.access_of(step).index.strides.back() == 1;
                            }) > kMaxLoadedVectors;
}

// Whether a map's points lie too far apart to move as runs. Each access of a warp then touches 32 sectors.
bool is_scattered(const Body& body) {
  return body.is_map() && body.rank() > 0 &&
         std::ranges::all_of(major_accesses(body), [](const Access* access) {
           return std::abs(access->index.strides.back()) > ir::kMaxShortAxis;
         });
}

// Whether the copies cost more than the model of time knows of, mostly in registers.
bool is_crowded(const Body& body, const Body& unrolled, Unrolling how, const Target& target) {
  const bool is_outer = how.axis + 1 < body.rank();
  if (!target.is_cuda())
    return is_outer && how.count > kMaxCpuCopies &&
           unrolled.accesses.size() > kCrowdingGrowth * body.accesses.size();
  if (is_scattered(unrolled) && !is_scattered(body)) return true;
  // A stencil's steps share enough arithmetic to pay for narrower vectors.
  if (body.is_map() && how.count < body.extents[how.axis] && has_stencil(body, how.axis))
    return unrolled.accesses.size() > kMaxStencilAccesses;
  return is_outer && has_too_many_vectors(unrolled) &&
         unrolled.accesses.size() > kCrowdingGrowth * body.accesses.size();
}

std::vector<Unrolling> candidates(const Body& body, bool takes_several, const Target& target) {
  std::vector<Unrolling> found;
  for (int axis = body.rank() - 1; axis >= 0; --axis) {
    if (!can_unroll(body, axis, target)) continue;
    const int64_t extent = body.extents[axis], pieces = pieces_along(body, axis);
    auto is_repeated = [&](const Store& store) { return repeats_of(body, store) >> axis & 1; };
    if (pieces > 1 && pieces <= kMaxEqualPieces && (pieces == extent || extent / pieces % kVectorRun == 0))
      found.push_back({axis, pieces, false, true});
    // The other reasons depend on the batch, and the order of a sum on them.
    if (target.batch_invariant && !body.is_map()) continue;
    const bool has_repeats = std::ranges::any_of(body.stores, is_repeated);
    if (ir::numel(body.extents) < ir::kMinUnrolledElements && !has_repeats) continue;
    if (extent <= ir::kMaxShortAxis) {
      found.push_back({axis, extent, true, has_repeats || spoils_vectors(body, axis)});
    } else if (const int64_t most = has_stencil(body, axis)                        ? kMaxStencilSteps
                                    : target.is_cuda() && shares_loads(body, axis) ? kMaxSharingRows
                                                                                   : 0) {
      for (int64_t count = 2;
           count <= (target.is_cuda() ? most : std::min(most, kMaxCpuStencilSteps)) && !takes_several;
           ++count)
        if (extent % count == 0) found.push_back({axis, count, true});
    }
  }
  return found;
}

std::optional<Body> with_whole_vectors(const Body& body, const Target& target) {
  const int axis = body.rank() - 1;
  if (ir::numel(body.extents) < ir::kMinUnrolledElements || !can_unroll(body, axis, target))
    return std::nullopt;
  for (int64_t count = steps_of_window(body); count > 1; count /= 2)
    if (std::optional<Body> unrolled = Unroller(body, {axis, count, true}, target).run()) return unrolled;
  return std::nullopt;
}

}  // namespace

Body unroll_axes(Body body, const Target& target) {
  // Once a point takes several steps of a long axis, more would only cost registers.
  bool takes_several = false,
       has_whole_vectors = !target.is_cuda() || (target.batch_invariant && !body.is_map());
  while (!body.scan && !body.stores.empty()) {
    const double time = time_of(body, target);
    double to_beat = time * kClearGain;
    std::optional<Body> best;
    bool leaves_steps = false;
    std::vector<Unrolling> found = candidates(body, takes_several, target);
    if (!has_whole_vectors && std::ranges::none_of(found, &Unrolling::is_for_its_own_sake)) {
      if (std::optional<Body> vectors = with_whole_vectors(body, target)) {
        body = std::move(*vectors);
        has_whole_vectors = true;
        continue;
      }
    }
    for (Unrolling how : found) {
      if (!how.is_for_its_own_sake && to_beat <= launch_time(target)) continue;
      std::optional<Body> unrolled = Unroller(body, how, target).run();
      if (!unrolled) continue;
      if (how.is_for_its_own_sake) {
        leaves_steps = false;
        best = std::move(unrolled);
        break;
      }
      if (is_crowded(body, *unrolled, how, target)) continue;
      if (double shorter = time_of(*unrolled, target); shorter < to_beat) {
        // A larger count takes more registers, so it must be clearly better again.
        to_beat = shorter * kClearGain;
        leaves_steps = how.count < body.extents[how.axis];
        best = std::move(unrolled);
      }
    }
    if (!best) break;
    body = std::move(*best);
    takes_several |= leaves_steps;
  }
  return body;
}

std::vector<std::vector<int>> find_bundles(const Body& body, int axis, bool takes_computed) {
  std::vector<bool> is_apart(body.accesses.size());
  for (const Store& store : body.stores)
    is_apart[store.access] = body.is_across(store) || body.once_per_row(store);
  std::vector<StepId> addresses;
  for (const Access& access : body.accesses)
    std::ranges::copy(access.inputs(), std::back_inserter(addresses));
  for (StepId id : steps_beneath(body, addresses))
    if (const auto* load = body.steps[id].as<Load>()) is_apart[load->access] = true;

  std::map<std::tuple<Affine, int, DType, bool, std::optional<StepId>>, std::map<int64_t, int>> by_offset;
  for (int id = 0; id < std::ssize(body.accesses); ++id) {
    const Access& access = body.accesses[id];
    const auto& [strides, offset, terms] = access.index;
    if (strides[axis] < 2 || strides[axis] > ir::kMaxShortAxis || is_apart[id] ||
        (!access.inputs().empty() && (!takes_computed || body.is_stored(id))))
      continue;
    by_offset[{{strides, 0, terms}, access.buffer, access.dtype, body.is_stored(id), access.guard}][offset] =
        id;
  }
  std::vector<std::vector<int>> bundles;
  for (const auto& [kind, accesses] : by_offset) {
    std::vector<int> ids;
    for (auto [offset, id] : accesses) ids.push_back(id);
    const auto length = static_cast<size_t>(std::get<Affine>(kind).strides[axis]);
    auto alignment_from = [&](size_t first) {
      const bool is_whole = first + length <= ids.size() &&
                            body.accesses[ids[first + length - 1]].index.offset ==
                                body.accesses[ids[first]].index.offset + static_cast<int64_t>(length) - 1;
      return is_whole
                 ? std::gcd(body.accesses[ids[first]].alignment(), length * size_of(std::get<DType>(kind)))
                 : 0;
    };
    for (size_t first = 0; first < ids.size(); ++first) {
      if (alignment_from(first) == 0) continue;
      // Where a window gives a choice, the bundle starts at the best aligned of them.
      for (size_t later = first + 1, end = first + length; later < end && alignment_from(later) > 0; ++later)
        if (alignment_from(later) > alignment_from(first)) first = later;
      bundles.emplace_back(&ids[first], &ids[first] + length);
      first += length - 1;
    }
  }
  return bundles;
}

}  // namespace fusewright::fusion
