#include "compiler/cpu/schedule.h"

#include "compiler/cpu/math.h"
#include "compiler/fusion/across.h"
#include "compiler/fusion/body.h"
#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"

namespace fusewright::cpugen {
namespace {

using fusion::AxisSet, fusion::Body;
using ir::ceil_div;

// Costs, in instructions for each vector.
constexpr int kSlowInstruction = 5, kDoublePolynomial = 60;

}  // namespace

AxisSet Schedule::lane_axes() const {
  return lane_axis < 0 ? 0 : folded ? AxisSet{3} << (lane_axis - 1) : AxisSet{1} << lane_axis;
}

Pattern Schedule::pattern_of(const Body& body, const fusion::Affine& index) const {
  if (lane_axis < 0) return Pattern::uniform;
  for (const fusion::ComputedTerm& term : index.terms)
    if (term.varies & lane_axes()) return Pattern::strided;
  int64_t stride = index.strides[lane_axis];
  if (folded && index.strides[lane_axis - 1] != stride * body.extents[lane_axis]) return Pattern::irregular;
  return stride == 0    ? Pattern::uniform
         : stride == 1  ? Pattern::contiguous
         : stride == -1 ? Pattern::reversed
                        : Pattern::strided;
}

int64_t Schedule::run_length() const {
  const int64_t run = block[lane_axis] * (folded ? block[lane_axis - 1] : 1);
  return tile_axis < 0 ? run : std::min(run, tile_columns);
}

int64_t Schedule::padded_run() const { return ir::round_up(block[lane_axis], lanes); }

int64_t Schedule::blocks_along(const Body& body, AxisSet axes) const {
  int64_t count = 1;
  for (int axis = 0; axis < body.rank(); ++axis)
    if (axes >> axis & 1) count *= ceil_div(body.extents[axis], block[axis]);
  return count;
}

int cost_of(const fusion::Step& step, const Body& body, const Schedule& schedule) {
  if (!step.varies || step.is(fusion::Reduce::Kind::across)) return 0;
  if (const auto* load = step.as<fusion::Load>()) {
    if (is_gathered(schedule.patterns[load->access])) return 2 * schedule.lanes;
    return 1 + ir::is_narrow(body.accesses[load->access].dtype);
  }
  if (const auto* random = step.as<fusion::Random>())
    return is_dense(schedule.pattern_of(body, random->index)) ? kPolynomial : 6 * kPolynomial;
  const auto* apply = step.as<fusion::Apply>();
  if (!apply) return step.as<fusion::Round>() ? kSlowInstruction : 1;
  const int each_lane = kPolynomial * schedule.lanes;
  switch (info(apply->fn).cost) {
    case ir::Cost::simple: return 1;
    case ir::Cost::slow_instruction: return kSlowInstruction;
    case ir::Cost::polynomial:
    case ir::Cost::f32_polynomial:
      if (!has_formula(apply->fn, step.dtype)) return each_lane;
      return step.dtype == f64 ? kDoublePolynomial : kPolynomial;
    case ir::Cost::power: return step.dtype == f32 ? 2 * kDoublePolynomial : each_lane;
    case ir::Cost::long_division: return is_floating(step.dtype) ? 2 * kPolynomial : each_lane;
  }
  __builtin_unreachable();
}

bool is_polynomial(const fusion::Step& step, const Body& body, const Schedule& schedule) {
  return (step.as<fusion::Apply>() || step.as<fusion::Random>()) && (step.varies & schedule.lane_axes()) &&
         cost_of(step, body, schedule) == kPolynomial;
}

std::string describe(const Schedule& schedule, const Body& body) {
  if (body.rank() == 0) return "map of one element";
  constexpr std::string_view kSkeletons[] = {"map", "reduce rows", "reduce columns"};
  constexpr std::string_view kPatterns[] = {"uniform", "contiguous", "reversed", "spaced",
                                            "strided", "transposed", "periodic", "irregular"};
  std::string_view kind = kSkeletons[static_cast<int>(schedule.skeleton)];
  if (body.scan) kind = schedule.split ? "chunk scan" : "recurrent scan";
  std::string text =
      fmt::format("{}, {}x{} lanes along axis {}", kind, schedule.unroll, schedule.lanes, schedule.lane_axis);
  if (schedule.one_vector) text += ", one vector wide";
  if (!schedule.bundles.empty()) text += ", bundled";
  if (schedule.batch_axis >= 0) text += ", in batches";
  if (schedule.overlaps_tail) text += ", overlapping tails";
  if (schedule.folded) text += ", folded across short runs";
  if (schedule.tile_axis >= 0) text += fmt::format(", tiled with axis {}", schedule.tile_axis);
  if (schedule.split) text += ", split into parts";
  if (has_side_reductions(body))
    text += set_axes(body) > 0 ? ", side reductions for each set" : ", side reductions";
  if (body.has_groups()) text += ", groups";
  if (schedule.long_sums) text += ", long";
  for (int access = 0; access < std::ssize(body.accesses); ++access) {
    if (Pattern pattern = schedule.patterns[access]; pattern > Pattern::contiguous)
      text += fmt::format(", {} {}", access_name(body, access), kPatterns[static_cast<int>(pattern)]);
    if (schedule.uncached[access]) text += fmt::format(", {} uncached", access_name(body, access));
  }
  return text;
}

}  // namespace fusewright::cpugen
