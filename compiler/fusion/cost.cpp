#include "compiler/fusion/cost.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "compiler/cpu/work.h"
#include "compiler/fusion/scatter_sum.h"
#include "compiler/ir/rows.h"
#include "compiler/ir/shape.h"

namespace fusewright::fusion {
namespace {

struct Rates {
  double launch;
  double memory_bytes, cache_bytes, instructions;  // In a nanosecond. An instruction serves one element.
  int64_t sector_bytes;                            // The least that memory moves.
};

// An H100, and one core with AVX2. A CPU's launch is priced high, since each kernel must also be compiled.
Rates rates_of(const Target& target) {
  return target.is_cuda() ? Rates{2500, 3000, 6000, 20000, 64} : Rates{1000, 20, 60, 40, 64};
}

// A tensor up to this size is read from the nearest cache.
constexpr int64_t kNearBytes = 64 * 1024;
// Traffic and arithmetic overlap but for this share of all but the longest.
constexpr double kNotOverlapped = 0.2;
// Of points times steps. For a smaller kernel, compiling another costs more than any schedule can lose.
constexpr int64_t kMinScheduledWork = 1 << 20;

double evaluations_along(const Body& body, AxisSet varies, const Target& target) {
  const auto points = static_cast<double>(ir::numel(body.extents));
  if (body.scan && body.has_groups() && varies >> body.kept && !(varies >> (body.kept - 1) & 1))
    return points / std::min(static_cast<double>(body.extents[body.kept - 1]), kVectorElements);
  if (body.rank() == 0 || varies >> (body.rank() - 1)) return points;
  if (!body.is_map() && !(varies & body.reduced_axes())) return static_cast<double>(body.rows());
  const int64_t run = body.extents.back();
  if (!target.is_cuda())
    return varies ? points * std::min(1.0, kVectorElements / static_cast<double>(run)) : 1;
  // A GPU's vector shares the value only if it lies within one run.
  const auto vector = static_cast<int64_t>(kVectorElements);
  return points / static_cast<double>(run > ir::kMaxShortAxis ? vector : std::gcd(run, vector));
}

// An access whose neighbouring elements fill only part of a sector still moves all of it.
int64_t sector_bytes(const Body& body, const Access& access, const Target& target) {
  const int64_t sector = rates_of(target).sector_bytes, size = size_of(access.dtype);
  int64_t run = 1;
  for (int pass = 0; pass < body.rank(); ++pass) {
    for (int axis = 0; axis < body.rank(); ++axis)
      run *= std::abs(access.index.strides[axis]) == run ? body.extents[axis] : 1;
  }
  // Runs that start anywhere in a sector take half of one more. A CPU's cache hides that.
  auto is_askew = [&](int64_t stride) { return std::abs(stride) > run && stride * size % sector != 0; };
  const bool straddles =
      target.is_cuda() && run * size >= sector && std::ranges::any_of(access.index.strides, is_askew);
  return bytes_moved(body, access) / (run * size) *
         (ir::round_up(run * size, sector) + (straddles ? sector / 2 : 0));
}

}  // namespace

double launch_time(const Target& target) { return rates_of(target).launch; }

double instructions_for(ir::Cost cost) {
  switch (cost) {
    case ir::Cost::simple: return 1;
    case ir::Cost::slow_instruction: return 8;
    case ir::Cost::polynomial: return 15;
    case ir::Cost::f32_polynomial: return 25;
    case ir::Cost::power:
    case ir::Cost::long_division: return 60;
  }
  __builtin_unreachable();
}

double instructions_of(const Body& body, const Step& step) {
  if (step.as<Load>()) return body.access_of(step).guard ? 3 : 1;
  if (step.as<Random>() || step.as<GroupReduce>()) return 12;
  if (step.as<Literal>() || step.as<Scalar>() || step.as<Extent>()) return 0;
  const auto* apply = step.as<Apply>();
  if (!apply) return step.as<Round>() ? 2 : 1;
  const ir::Cost cost = info(apply->fn).cost;
  if (cost == ir::Cost::simple) return step.dtype == f64 ? 2 : 1;
  return instructions_for(cost) * (step.dtype == f64 ? 4 : apply->approximate ? 0.3 : 1);
}

double time_of_instructions(double count, const Target& target) {
  return count / rates_of(target).instructions;
}

Work work_of(const Body& body, const Target& target) {
  if (!target.is_cuda() && !has_scatter_sum(body) && !body.stores.empty() &&
      ir::numel(body.extents) >= kMinScheduledWork / std::ssize(body.steps))
    return cpugen::scheduled_work(body, target);
  Work work;
  for (const Step& step : body.steps) {
    const double evaluations = evaluations_along(body, step.varies, target);
    const double to_reduce =
        static_cast<double>(ir::numel(body.extents)) + kInstructionsPerRow * static_cast<double>(body.rows());
    work.steps.push_back(
        {evaluations, step.as<Reduce>() ? to_reduce : evaluations * instructions_of(body, step)});
  }
  return work;
}

double time_of(const Body& body, const Target& target) {
  if (body.stores.empty()) return 0;
  const Rates rates = rates_of(target);
  std::map<int, int64_t> by_buffer;
  double memory = 0, cache = 0, arithmetic = 0;
  const bool is_tiled = target.is_cuda() && !body.is_map() && has_crossed_layouts(body);
  for (const Access& access : body.accesses) {
    int64_t& counted = by_buffer[access.buffer];
    int64_t more = std::min(sector_bytes(body, access, target), access.capacity - counted);
    counted += more;
    memory += static_cast<double>(more) / rates.memory_bytes;
    // Elements that lie apart take many trips even to the nearest cache.
    if (access.capacity <= kNearBytes && (body.rank() == 0 || std::abs(access.index.strides.back()) <= 1))
      continue;
    // A guard keeps a transposed operand from moving in vectors.
    const bool is_single = is_tiled && access.guard && fastest_axis(access) < body.kept;
    cache += evaluations_along(body, axes_of(access.index), target) *
             (is_single ? kMaxAlignment : size_of(access.dtype)) / rates.cache_bytes;
  }
  const Work work = work_of(body, target);
  for (const Work::OfStep& step : work.steps) arithmetic += time_of_instructions(step.instructions, target);
  arithmetic += time_of_instructions(work.other_instructions, target);
  const double longest = std::max({memory, cache, arithmetic});
  return rates.launch + longest + kNotOverlapped * (memory + cache + arithmetic - longest);
}

}  // namespace fusewright::fusion
