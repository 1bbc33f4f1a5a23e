#include "compiler/cpu/reduce.h"

#include "compiler/cpu/combine.h"
#include "compiler/cpu/keeper.h"
#include "compiler/fusion/side_sums.h"

namespace fusewright::cpugen {
namespace {

using fusion::AxisSet, fusion::Body, fusion::Reduce, fusion::StepId;

struct Reduction {
  StepId id;
  std::string_view name;
  Combiner combiner;
  States totals = {};    ///< One for the row, or for each row of the strip.
  States partials = {};  ///< If split, the totals of every block.
  States in_lanes = {};  ///< Along a row, the lanes' own states.
};

class Reducer {
 public:
  Reducer(Context& context, Printer& printer, Loops& loops, const Value& block, const Value& stage)
      : body_(context.body),
        schedule_(context.schedule),
        code_(context.code),
        parameters_(context.parameters),
        printer_(printer),
        loops_(loops),
        block_(block),
        stage_(stage),
        in_columns_(schedule_.skeleton == Skeleton::columns),
        padded_run_(schedule_.padded_run()),
        keeper_(context, printer) {}

  void write() {
    for (int stage = 0; stage <= row_store_stage(body_); ++stage) {
      work_.push_back(work_of_stage(body_, stage));
      for (StepId id : work_.back().values) all_.values.push_back(id);
    }
    all_.stores = body_.stores;
    loops_.for_each(body_.kept_axes(), all_, [&] {
      for (int pass = 0; pass < body_.phases(); ++pass) write_pass(pass);
      write_stores();
    });
  }

 private:
  /// Runs `body` on the row's totals, or on each vector of the strip's.
  void on_totals(const Work& work, const Action& body) {
    in_columns_ ? loops_.along_run_masked(work, body) : body();
  }
  const Vector& here() const { return printer_.vector; }

  void in_stage(int stage, const Action& body) {
    if (!schedule_.split) return body();
    code_.named("stage");
    code_.branch("stage", stage_ == stage, [&] { printer_.in_scope(body); });
  }

  States allocate(const Reduction& reduction, const std::function<Value(Element)>& array) {
    return {reduction.combiner.identity(code_, 1), array};
  }

  States variables(const Reduction& reduction, int lanes) {
    States states =
        allocate(reduction, [&](Element e) { return code_.variable(reduction.name, {e, lanes}); });
    states.set(0, reduction.combiner.identity(code_, lanes));
    return states;
  }

  std::vector<Reduction> reductions_of(int pass) {
    std::vector<Reduction> reductions;
    for (StepId id = 0; id < std::ssize(body_.steps); ++id) {
      const fusion::Step& step = body_.steps[id];
      if (!step.as<Reduce>() || step.phase != pass + 1) continue;
      ir::Combiner kind = step.as<Reduce>()->combiner;
      Reduction reduction{
          id, name_of(kind), {kind, body_.steps[step.operands[0]].dtype, schedule_.long_sums}};
      std::string name(reduction.name);
      reduction.totals = allocate(reduction, [&](Element element) {
        return in_columns_ ? parameters_.buffer(name, element, padded_run_) : code_.variable(name, {element});
      });
      if (schedule_.split) {
        int64_t count = schedule_.blocks_along(body_, ~AxisSet{0}) * (in_columns_ ? padded_run_ : 1);
        reduction.partials =
            allocate(reduction, [&](Element) { return parameters_.scratch(name + "_parts", count * 8); });
      }
      reductions.push_back(std::move(reduction));
    }
    return reductions;
  }

  void write_pass(int pass) {
    code_.line("; pass {}", pass);
    std::vector<Reduction> reductions = reductions_of(pass);
    on_totals({}, [&] {
      for (const Reduction& r : reductions)
        r.totals.set(here().first, r.combiner.identity(code_, here().lanes));
    });
    if (in_columns_) keeper_.keep_for_strip(loops_, work_[pass]);
    in_stage(pass, [&] {
      in_columns_ ? accumulate_strip(pass, reductions) : accumulate_row(pass, reductions);
      if (schedule_.split) save_part(reductions);
    });
    if (schedule_.split) merge_parts(pass, reductions);
    for (const Reduction& r : reductions) {
      printer_.supply(r.id, [this, r] {
        code_.named(r.name);
        return r.combiner.result(in_columns_ ? r.totals.get(here().first, here().lanes) : r.totals.get(0, 1));
      });
    }
  }

  void write_stores() {
    const Work &at_points = work_[body_.phases()], &for_rows = work_[row_store_stage(body_)];
    code_.line("; stores");
    if (!at_points.stores.empty()) {
      if (in_columns_) keeper_.keep_for_strip(loops_, at_points);
      in_stage(body_.phases(), [&] { at_each_point(body_.phases(), [] {}); });
    }
    if (!for_rows.stores.empty())
      in_stage(row_store_stage(body_),
               [&] { on_totals(for_rows, [&] { printer_.write(for_rows.stores); }); });
  }

  /// Runs `body`, and then makes the stage's stores.
  void at_each_point(int stage, const Action& body) {
    const Work& work = work_[stage];
    printer_.hoist(work, body_.reduced_axes() | schedule_.lane_axes());
    loops_.for_each(body_.reduced_axes(), work, [&] {
      loops_.along_run(work, [&] {
        // Memory would idle while later passes work on a row that is in cache.
        if (stage == 1 && schedule_.keeps_values && body_.kept > 0)
          printer_.prefetch(all_, body_.kept - 1, 1);
        body();
        if (!work.stores.empty()) printer_.write(work.stores);
      });
    });
  }

  /// Merges the elements of the current vector into `states`.
  void accumulate(const Reduction& reduction, const States& states, const Value& index) {
    std::vector<Value> operands;
    for (StepId id : body_.steps[reduction.id].operands)
      operands.push_back(splat(printer_.value(id), here().lanes));
    code_.named(reduction.name);
    int lanes = in_columns_ ? here().lanes : schedule_.lanes;
    State before = states.get(index, lanes);
    State after = reduction.combiner.merge(before, reduction.combiner.lift(operands, lanes));
    // Idle lanes of a strip are never stored, but those of a row would be merged with the others.
    if (here().mask && !in_columns_)
      for (size_t k = 0; k < after.size(); ++k) after[k] = select(*here().mask, after[k], before[k]);
    states.set(index, after);
  }

  void accumulate_strip(int pass, const std::vector<Reduction>& reductions) {
    at_each_point(pass, [&] {
      for (const Reduction& r : reductions) accumulate(r, r.totals, here().first);
    });
  }

  void accumulate_row(int pass, std::vector<Reduction>& reductions) {
    for (Reduction& r : reductions) r.in_lanes = variables(r, schedule_.lanes);
    std::vector<Kept> kept = keep_for_later_passes(pass);
    at_each_point(pass, [&] {
      for (const Reduction& r : reductions) accumulate(r, r.in_lanes, 0);
      keeper_.save(kept);
    });
    keeper_.recall(kept);
    for (const Reduction& r : reductions) {
      code_.named(r.name);
      r.totals.set(0, r.combiner.fold(r.in_lanes.get(0, schedule_.lanes), 1));
    }
  }

  Value partial_index(const Value& block) {
    return in_columns_ ? block * parameters_.fixed("strip", padded_run_) + here().first : block;
  }

  void save_part(const std::vector<Reduction>& reductions) {
    on_totals({}, [&] {
      Value index = partial_index(block_);
      for (const Reduction& r : reductions) r.partials.set(index, r.totals.get(here().first, here().lanes));
    });
  }

  /// In later stages, every block merges its row's parts, in their order.
  void merge_parts(int pass, const std::vector<Reduction>& reductions) {
    Value parts = parameters_.fixed("parts", schedule_.blocks_along(body_, body_.reduced_axes()));
    code_.named("part");
    Value first = block_ - binary("urem", block_, parts);
    Value end = first + select(stage_ > pass, parts, 0);
    code_.loop("part", first, end, 1, [&](const Value& part) {
      on_totals({}, [&] {
        Value index = partial_index(part);
        for (const Reduction& r : reductions) {
          State so_far = r.totals.get(here().first, here().lanes);
          r.totals.set(here().first, r.combiner.merge(so_far, r.partials.get(index, here().lanes)));
        }
      });
    });
  }

  std::vector<Kept> keep_for_later_passes(int pass) {
    if (!schedule_.keeps_values) return {};
    std::vector<bool> computed = needed_for(body_, work_[pass].values);
    std::vector<StepId> later;
    for (int stage = pass + 1; stage <= body_.phases(); ++stage)
      for (StepId root : work_[stage].roots()) later.push_back(root);
    return keeper_.choose(later, [&](StepId id) { return computed[id]; }, kMaxKeptValues - keeper_.count());
  }

  const Body& body_;
  const Schedule& schedule_;
  Code& code_;
  Parameters& parameters_;
  Printer& printer_;
  Loops& loops_;
  const Value &block_, &stage_;
  bool in_columns_;
  int64_t padded_run_;
  std::vector<Work> work_;  ///< Of each stage.
  Work all_;                ///< Of all stages.
  Keeper keeper_;
};

}  // namespace

Work work_of_stage(const Body& body, int stage) {
  Work work;
  for (const fusion::Step& step : body.steps) {
    if (step.as<Reduce>() && step.phase == stage + 1)
      work.values.insert(work.values.end(), step.operands.begin(), step.operands.end());
  }
  for (const fusion::Store& store : body.stores)
    if (stage == (body.once_per_row(store) ? row_store_stage(body) : store_phase(body)))
      work.stores.push_back(store);
  return work;
}

void write_reduction(Context& context, Printer& printer, Loops& loops, const Value& block,
                     const Value& stage) {
  Reducer(context, printer, loops, block, stage).write();
}

}  // namespace fusewright::cpugen
