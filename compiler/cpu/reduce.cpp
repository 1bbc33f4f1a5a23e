#include "compiler/cpu/reduce.h"

#include "compiler/cpu/row_writer.h"
#include "compiler/fusion/side_sums.h"

namespace fusewright::cpugen {
namespace {

using fusion::Body, fusion::Reduce, fusion::StepId;

struct Reduction {
  StepId id;
  std::string name;
  Combiner combiner;
  States totals = {};    ///< One for the row, or for each row of the strip.
  States partials = {};  ///< If split, the totals of every block.
};

class Reducer : public RowWriter {
 public:
  using RowWriter::RowWriter;

  void write() {
    Work all{.stores = body_.stores};
    for (int stage = 0; stage <= row_store_stage(body_); ++stage) {
      work_.push_back(work_of_stage(body_, stage));
      for (StepId id : work_.back().values) all.values.push_back(id);
    }
    loops_.for_each(body_.kept_axes(), all, [&] {
      for (int pass = 0; pass < body_.phases(); ++pass) write_pass(pass);
      write_stores();
    });
  }

 private:
  void in_stage(int stage, const Action& body) {
    code_.named("stage");
    schedule_.split ? when("stage", stage_ == stage, body) : body();
  }

  std::vector<Reduction> reductions_of(int pass) {
    std::vector<Reduction> reductions;
    for (StepId id = 0; id < std::ssize(body_.steps); ++id) {
      const fusion::Step& step = body_.steps[id];
      if (!step.as<Reduce>() || step.phase != pass + 1) continue;
      ir::Combiner kind = step.as<Reduce>()->combiner;
      Reduction r{
          id, std::string(name_of(kind)), {kind, body_.steps[step.operands[0]].dtype, schedule_.long_sums}};
      r.totals = on_stack(r.name, r.combiner.identity(code_, 1));
      if (schedule_.split) r.partials = in_scratch(r.name + "_parts", r.totals);
      reductions.push_back(std::move(r));
    }
    return reductions;
  }

  void write_pass(int pass) {
    code_.line("; pass {}", pass);
    std::vector<Reduction> reductions = reductions_of(pass);
    on_rows({}, [&] {
      for (const Reduction& r : reductions) set(r.totals, r.combiner.identity(code_, here().lanes));
    });
    if (in_columns_) keeper_.keep_for_strip(loops_, work_[pass]);
    in_stage(pass, [&] {
      in_columns_ ? accumulate_strip(pass, reductions) : accumulate_row(pass, reductions);
      if (schedule_.split)
        for (const Reduction& r : reductions) post(r.partials, r.totals);
    });
    if (schedule_.split) merge_parts(pass, reductions);
    for (const Reduction& r : reductions) {
      printer_.supply(r.id, [this, r] {
        code_.named(r.name);
        return r.combiner.result(get(r.totals));
      });
    }
  }

  void write_stores() {
    const Work &at_points = work_[body_.phases()], &for_rows = work_[row_store_stage(body_)];
    code_.line("; stores");
    if (!at_points.stores.empty()) {
      if (in_columns_) keeper_.keep_for_strip(loops_, at_points);
      in_stage(body_.phases(), [&] { walk(body_.phases(), [] {}); });
    }
    if (!for_rows.stores.empty())
      in_stage(row_store_stage(body_), [&] { on_rows(for_rows, [&] { printer_.write(for_rows.stores); }); });
  }

  /// Memory would idle while the passes work on a row that is in cache, so they take turns to fetch the
  /// operands' next rows. A pass with a polynomial lasts long enough to fetch them all.
  void walk(int stage, const Action& body) {
    if (!schedule_.keeps_values) return at_each_point(work_[stage], body);
    int last = store_phase(body_), slow = -1, turn = 0;
    for (const fusion::Step& step : body_.steps)
      if (is_polynomial(step, body_, schedule_) && step.phase <= last) slow = step.phase;
    std::vector<int> share;
    for (int access = 0; access < std::ssize(body_.accesses); ++access) {
      if (schedule_.prefetched[access] && stage == (slow >= 0 ? slow : last - turn++ % (last + 1)))
        share.push_back(access);
    }
    at_each_point(work_[stage], body, &share);
  }

  /// `before`, with the elements of the current vector merged in.
  State merged(const Reduction& reduction, const State& before) {
    std::vector<Value> operands;
    for (StepId id : body_.steps[reduction.id].operands)
      operands.push_back(splat(printer_.value(id), here().lanes));
    code_.named(reduction.name);
    State after = reduction.combiner.merge(before, reduction.combiner.lift(operands, before[0].type.lanes));
    // Idle lanes of a strip are never stored, but those of a row would be merged with the others.
    if (here().mask && !in_columns_)
      for (size_t k = 0; k < after.size(); ++k) after[k] = select(*here().mask, after[k], before[k]);
    return after;
  }

  void accumulate_strip(int pass, const std::vector<Reduction>& reductions) {
    walk(pass, [&] {
      for (const Reduction& r : reductions) set(r.totals, merged(r, get(r.totals)));
    });
  }

  void accumulate_row(int pass, const std::vector<Reduction>& reductions) {
    int lanes = schedule_.lanes;
    std::map<StepId, States> in_lanes;
    for (const Reduction& r : reductions) {
      State identity = r.combiner.identity(code_, lanes);
      in_lanes[r.id] = {identity, [&](Element element) { return code_.variable(r.name, {element, lanes}); }};
      in_lanes[r.id].set(0, identity);
    }
    std::vector<Kept> kept = keep_for_later_passes(pass);
    walk(pass, [&] {
      for (const Reduction& r : reductions) in_lanes[r.id].set(0, merged(r, in_lanes[r.id].get(0, lanes)));
      keeper_.save(kept);
    });
    keeper_.recall(kept);
    for (const Reduction& r : reductions) {
      code_.named(r.name);
      set(r.totals, r.combiner.fold(in_lanes[r.id].get(0, lanes), 1));
    }
  }

  /// In later stages, every block merges its row's parts, in their order.
  void merge_parts(int pass, const std::vector<Reduction>& reductions) {
    Range all = parts();
    code_.loop("part", all.begin, select(stage_ > pass, all.end, all.begin), 1, [&](const Value& part) {
      on_rows({}, [&] {
        for (const Reduction& r : reductions) {
          State so_far = get(r.totals);
          set(r.totals, r.combiner.merge(so_far, get(r.partials, part)));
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

  std::vector<Work> work_;  ///< Of each stage.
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
