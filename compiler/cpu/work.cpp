#include "compiler/cpu/work.h"

#include <algorithm>
#include <bit>

#include "compiler/cpu/schedule.h"
#include "compiler/fusion/passes.h"
#include "compiler/ir/shape.h"

namespace fusewright::cpugen {
namespace {

using namespace fusion;

// A costly function waits for its own results unless several vectors are in flight.
constexpr double kCostlyInstructions = 8, kSlowdownOfOneVector = 2, kSlowdownOfAScalar = 4;
constexpr int kRunInFlight = 32, kCostlyStepsPerHeldValue = 2;
// Past this many, accesses lose their registers and evict each other's lines.
constexpr double kFreeStreams = 12, kInstructionsOfAnotherStream = 2;
constexpr double kInstructionsPerBatchedRow = 50, kInstructionsPerRun = 80, kInstructionsPerRunAndAccess = 12;
// A draw whose neighbours in the lanes are not its neighbours in the stream takes a whole counter.
constexpr double kSlowdownOfScatteredDraws = 8;
constexpr double kInstructionsOfAScanAlongLanes = 12, kInstructionsOfALaneGuard = 10;

class WorkModel {
 public:
  WorkModel(const Body& body, const Target& target)
      : body_(body),
        schedule_(choose_schedule(body, target)),
        points_(static_cast<double>(ir::numel(body.extents))),
        run_(body.rank() == 0 ? 1 : schedule_.run_length()) {}

  std::vector<Work::OfStep> of_steps() const {
    // A step is computed in each pass that needs it, but for the few costly ones that a row can hold.
    std::vector<int> passes(body_.steps.size());
    for (const Pass& pass : body_.scan ? std::vector<Pass>() : plan_passes(body_))
      for (StepId id : needs_of(body_, pass.roots(body_)).computed) ++passes[id];
    int room = schedule_.held_values * kCostlyStepsPerHeldValue;
    std::vector<Work::OfStep> work;
    for (const Step& step : body_.steps) {
      const double each = instructions_for_lane(step);
      const bool is_costly = each >= kCostlyInstructions && !step.as<Load>();
      const int times = passes[work.size()] <= 1 || (is_costly && room-- > 0) ? 1 : passes[work.size()];
      const double evaluations = evaluations_along(step.varies, is_costly) * times;
      // Storing a value to spare idle lanes, or passes over a row in cache, gains too little for a kernel.
      const bool may_be_spared = body_.scan || step.as<Random>() || (times > 1 && !schedule_.rereads_rows);
      work.push_back({may_be_spared ? evaluations : std::min(evaluations, points_),
                      step.as<Reduce>() ? instructions_to_reduce(step) : evaluations * each});
    }
    return work;
  }

  double of_loops_and_stores() const {
    const double each_run =
        kInstructionsPerRun + kInstructionsPerRunAndAccess * static_cast<double>(body_.accesses.size());
    double instructions = points_ / static_cast<double>(run_) * (schedule_.one_vector ? 0 : each_run);
    auto streams = static_cast<double>(std::ranges::count(schedule_.patterns, Pattern::contiguous));
    instructions += points_ * std::max(streams - kFreeStreams, 0.0) * kInstructionsOfAnotherStream;
    for (const Store& store : body_.stores)
      instructions +=
          evaluations_along(body_.varies(store), false) * (instructions_to_move(store.access) - 1);
    return instructions;
  }

 private:
  double evaluations_along(AxisSet varies, bool is_costly) const {
    if (!varies) return 1;
    if (!body_.is_map() && !(varies & body_.reduced_axes())) return static_cast<double>(body_.rows());
    if (!(varies & schedule_.lane_axes()))
      return points_ * std::min(1.0, kVectorElements * (is_costly ? kSlowdownOfAScalar : 1) /
                                         static_cast<double>(run_));
    // Without unrolling, the processor still overlaps the vectors of a longer run.
    const int64_t in_flight = schedule_.unroll > 1 ? schedule_.lanes * schedule_.unroll : kRunInFlight;
    const int64_t in_tail = run_ % in_flight;
    const auto tail = static_cast<double>(ir::round_up(in_tail, static_cast<int64_t>(kVectorElements)));
    const double in_run = static_cast<double>(run_ - in_tail) + tail * (is_costly ? kSlowdownOfOneVector : 1);
    return points_ / static_cast<double>(run_) * in_run;
  }

  double instructions_to_reduce(const Step& step) const {
    // A strip's states lie on the stack. So do a side reduction's, but other work hides their traffic.
    if (schedule_.skeleton == Skeleton::columns) return (schedule_.one_vector ? 1 : 3) * points_;
    if (!step.is(Reduce::Kind::row)) return points_;
    return points_ + (schedule_.batch_axis >= 0 ? kInstructionsPerBatchedRow : kInstructionsPerRow) *
                         static_cast<double>(body_.rows());
  }

  double instructions_to_move(int id) const {
    const std::optional<StepId>& guard = body_.accesses[id].guard;
    const double guarding =
        guard && body_.steps[*guard].varies & schedule_.lane_axes() ? kInstructionsOfALaneGuard : 0;
    switch (schedule_.patterns[id]) {
      case Pattern::uniform:
      case Pattern::contiguous:
      case Pattern::periodic: return guarding + 1;
      case Pattern::reversed: return guarding + 2;
      case Pattern::spaced: {
        // Each factor of two takes a round of shuffles, and an odd factor a round for each of its bits.
        const auto stride =
            static_cast<uint64_t>(std::abs(body_.accesses[id].index.strides[schedule_.lane_axis]));
        const int twos = std::countr_zero(stride);
        return guarding +
               2.0 * static_cast<double>(twos + std::bit_width(stride >> twos) + (stride >> twos > 1));
      }
      case Pattern::transposed: return guarding + 6;
      case Pattern::strided: return guarding + (body_.is_stored(id) ? 60 : 20);
      case Pattern::irregular: return guarding + (body_.is_stored(id) ? 70 : 40);
    }
    __builtin_unreachable();
  }

  double instructions_for_lane(const Step& step) const {
    if (const auto* load = step.as<Load>()) return instructions_to_move(load->access);
    if (step.as<Scan>() && schedule_.skeleton == Skeleton::rows) return kInstructionsOfAScanAlongLanes;
    if (const auto* random = step.as<Random>();
        random && !is_dense(schedule_.pattern_of(body_, random->index)))
      return instructions_of(body_, step) * kSlowdownOfScatteredDraws;
    // The approximate forms save the CPU little.
    const auto* apply = step.as<Apply>();
    return apply && apply->approximate ? instructions_for(info(apply->fn).cost)
                                       : instructions_of(body_, step);
  }

  const Body& body_;
  Schedule schedule_;
  double points_;
  int64_t run_;
};

}  // namespace

Work scheduled_work(const Body& body, const Target& target) {
  const WorkModel model(body, target);
  return {model.of_steps(), model.of_loops_and_stores()};
}

}  // namespace fusewright::cpugen
