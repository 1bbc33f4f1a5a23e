#include "compiler/cuda/registers.h"

#include <algorithm>
#include <set>

#include "compiler/cuda/expressions.h"
#include "compiler/fusion/across.h"
#include "compiler/ir/scalar.h"

namespace fusewright::cudagen {
namespace {

using namespace fusion;

// In instructions. Recomputing more than this costs more than the register that would hold the value.
constexpr int kWorthHolding = 4;
// In a cluster, every register is better spent on loads in flight, unless the value takes several costly
// steps.
constexpr int kWorthHoldingInACluster = 16;
constexpr int64_t kMinCachedReuse = 8;
constexpr int kRegisterBytes = 4;

int own_cost(const Body& body, const Step& step) {
  if (const auto* load = step.as<Load>()) return ir::is_narrow(body.accesses[load->access].dtype);
  if (step.as<Random>() || step.as<GroupReduce>()) return kWorthHolding;
  const auto* apply = step.as<Apply>();
  if (!apply) return step.as<Round>() || step.as<Convert>() ? 1 : 0;
  ir::Cost cost = info(apply->fn).cost;
  return cost == ir::Cost::simple || cost == ir::Cost::long_division ? 1 : kWorthHolding;
}

class Planner {
 public:
  Planner(const Body& body, const Schedule& schedule)
      : body_(body),
        schedule_(schedule),
        cols_(col_axes(body, schedule)),

        computed_in_(body.steps.size(), -1),
        last_use_(body.steps.size(), -1) {}

  RegisterPlan run() {
    std::vector<fusion::Pass> planned = plan_passes(body_);
    RegisterPlan passes{{}, planned.back().stores, std::vector<bool>(body_.steps.size())};
    for (int phase = 0; phase + 1 < std::ssize(planned); ++phase) {
      std::vector<StepId> roots = planned[phase].roots(body_);
      if (phase == body_.phases()) std::ranges::copy(planned.back().roots(body_), std::back_inserter(roots));
      plan(passes.list.emplace_back(PassPlan{planned[phase]}), roots, phase);
    }
    if (!schedule_.loops()) load_early(passes.list);
    for (StepId id = 0; id < std::ssize(body_.steps); ++id) passes.held[id] = is_held(id);
    for (int phase = 0; phase < std::ssize(passes.list); ++phase) {
      count_registers(passes, phase);
    }
    return passes;
  }

 private:
  bool is_tiled() const { return schedule_.row_width > 1 && schedule_.col_width > 1; }
  bool streams(const Step& step) const { return cudagen::streams(body_, step); }

  // With a single chunk there are registers to spare for cached operands too.
  bool is_loaded_once(const Step& load) const {
    return streams(load) || (schedule_.chunks == 1 && !is_tiled() && !has_side_reductions(body_));
  }

  int registers_of(const Step& step) const { return cudagen::registers_of(body_, schedule_, step); }

  // Shifted rows meet such a load at any alignment.
  bool is_out_of_step(const Step& step) const {
    return schedule_.aligned_to && step.as<Load>() &&
           body_.access_of(step).index.strides != body_.accesses[*schedule_.aligned_to].index.strides;
  }

  // Whether holding the value beats recomputing it: in time, or in registers.
  bool is_worth_holding(StepId root) const {
    if (body_.steps[root].as<Load>()) return is_loaded_once(body_.steps[root]);
    int cost = 0, registers = 0;
    steps_beneath(body_, {root}, [&](StepId id) {
      const Step& step = body_.steps[id];
      if (!(step.varies & cols_)) return false;
      cost += is_out_of_step(step) ? kWorthHolding : own_cost(body_, step);
      if (step.as<Load>() && streams(step)) registers += registers_of(step);
      if (!step.as<Pick>()) return !step.as<Load>();
      const Step& run = body_.steps[step.operands[0]];
      if (streams(run)) registers += registers_of(run) / body_.access_of(run).run;
      return false;
    });
    return cost >= (schedule_.mode == Mode::cluster ? kWorthHoldingInACluster : kWorthHolding) ||
           registers > registers_of(body_.steps[root]);
  }

  void plan(PassPlan& pass, const std::vector<StepId>& roots, int phase) {
    Needs needs = needs_of(body_, roots, [&](StepId id) {
      return !schedule_.loops() && computed_in_[id] >= 0 && !body_.steps[id].as<Pick>() &&
             (is_held(id) || is_worth_holding(id));
    });
    for (StepId id : needs.held) last_use_[id] = phase;
    for (StepId id : needs.computed) {
      const Step& step = body_.steps[id];
      if (!is_direct_[id]) continue;
      if (!(step.varies & cols_)) {
        pass.row_steps.push_back(id);
      } else {
        (step.as<Load>() ? pass.loads : pass.steps).push_back(id);
        computed_in_[id] = last_use_[id] = phase;
      }
    }
  }

  bool is_held(StepId id) const { return last_use_[id] > computed_in_[id]; }

  // More bytes in flight before the first barrier hide its latency.
  void load_early(std::vector<PassPlan>& list) {
    for (size_t phase = 1; phase < list.size() && !is_tiled(); ++phase) {
      std::erase_if(list[phase].loads, [&](StepId id) {
        if (!is_loaded_once(body_.steps[id]) || body_.steps[id].phase > 0) return false;
        list[0].loads.push_back(id);
        computed_in_[id] = 0;
        return true;
      });
    }
  }

  void count_registers(RegisterPlan& passes, int phase) const {
    int held = 0, loaded = 0;
    for (size_t id = 0; id < body_.steps.size(); ++id) {
      const Step& step = body_.steps[id];
      bool is_cached_load = step.as<Load>() && !streams(step);
      if (computed_in_[id] <= phase && last_use_[id] > phase && !is_cached_load) held += registers_of(step);
    }
    for (StepId id : passes.list[phase].loads) {
      if (streams(body_.steps[id]) && !(is_tiled() && !body_.is_map() && !schedule_.loops()))
        loaded += registers_of(body_.steps[id]);
    }
    int with_cached = 0;
    for (StepId id : passes.list[phase].loads) with_cached += registers_of(body_.steps[id]);
    passes.all_load_registers = std::max(passes.all_load_registers, with_cached);
    int for_row = 0;
    for (StepId id : passes.list[phase].reductions)
      for_row += state_of(body_, body_.steps[id], false).bytes / kRegisterBytes + 1;
    std::set<StepId> row_values;
    for (StepId id : passes.list[phase].steps) {
      for (StepId operand : body_.steps[id].operands) {
        const Step& value = body_.steps[operand];
        if (!(value.varies & cols_) && (value.varies || value.phase > 0)) row_values.insert(operand);
      }
    }
    passes.row_registers = std::max(passes.row_registers, for_row + static_cast<int>(row_values.size()));
    passes.load_registers = std::max(passes.load_registers, loaded);
    passes.registers = std::max({passes.registers, held, loaded});
  }

  const Body& body_;
  const Schedule& schedule_;
  AxisSet cols_;
  std::vector<bool> is_direct_ = used_directly(body_);
  std::vector<int> computed_in_;  // The latest pass to compute each step.
  std::vector<int> last_use_;
};

}  // namespace

AxisSet col_axes(const Body& body, const Schedule& schedule) {
  return (AxisSet{1} << body.rank()) - (AxisSet{1} << schedule.row_axes);
}

bool streams(const Body& body, const Step& load) {
  int64_t reuse = 1;
  for (int axis = 0; axis < body.rank(); ++axis) reuse *= load.varies >> axis & 1 ? 1 : body.extents[axis];
  return reuse < kMinCachedReuse;
}

std::vector<StepId> repeated_loads(const Body& body, const RegisterPlan& passes) {
  std::vector<StepId> loads = passes.list[0].loads;
  std::erase_if(loads, [&](StepId id) {
    auto issues_it = [&](const PassPlan& pass) { return std::ranges::count(pass.loads, id) > 0; };
    return !streams(body, body.steps[id]) ||
           std::none_of(passes.list.begin() + 1, passes.list.end(), issues_it);
  });
  return loads;
}

bool is_shared_by_rows(const Body& body, const Step& step) {
  const AxisSet rows = has_side_reductions(body) ? across_axes(body) : body.kept_axes();
  return step.as<Load>() && (step.varies & body.reduced_axes()) && !(step.varies & rows) && step.phase == 0;
}

int registers_of(const Body& body, const Schedule& schedule, const Step& step) {
  int size = size_of(step.as<Load>() ? body.accesses[step.as<Load>()->access].dtype : step.dtype);
  if (step.as<Load>()) size *= body.access_of(step).run;
  int along = std::max(schedule.row_width, schedule.col_width);
  int across = std::min(schedule.row_width, schedule.col_width);
  return across * std::max(1, along * size / kRegisterBytes);
}

std::vector<bool> used_directly(const Body& body) {
  std::vector<StepId> roots;
  for (const Store& store : body.stores) roots.push_back(store.value);
  for (StepId id = 0; id < std::ssize(body.steps); ++id)
    if (body.steps[id].as<Reduce>() || body.steps[id].as<Scan>()) roots.push_back(id);
  std::vector<bool> used(body.steps.size());
  for (StepId id : steps_beneath(body, roots, [&](StepId id) { return !body.steps[id].as<Load>(); }))
    used[id] = true;
  return used;
}

bool draws(const Body& body) { return std::ranges::any_of(body.steps, &Step::as<Random>); }

bool is_costly(const Body& body, const Step& step) { return own_cost(body, step) >= kWorthHolding; }

RegisterPlan plan_registers(const Body& body, const Schedule& schedule) {
  return Planner(body, schedule).run();
}

}  // namespace fusewright::cudagen
