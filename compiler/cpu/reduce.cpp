#include "compiler/cpu/row_writer.h"

#include <algorithm>

#include "compiler/fusion/across.h"

namespace fusewright::cpugen {
namespace {

using fusion::Reduce, fusion::Store, fusion::StepId;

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
    Pass all;
    for (const Store& store : body_.stores)
      (body_.is_across(store) ? all.across : all.stores).push_back(store);
    for (const Pass& work : passes_)
      all.values.insert(all.values.end(), work.values.begin(), work.values.end());
    for (StepId id = 0; id < std::ssize(body_.steps); ++id)
      if (body_.steps[id].as<fusion::GroupReduce>())
        printer_.supply(id, [this, id] { return reduce_group(id); });
    loops_.for_each(body_.kept_axes(), all, [&] {
      for (int pass = 0; pass < body_.phases(); ++pass) write_pass(pass);
      write_stores();
    });
  }

 private:
  void in_pass(int pass, const Action& body) {
    code_.named("pass");
    schedule_.split ? when("pass", pass_ == pass, body) : body();
  }

  std::vector<Reduction> reductions_of(int pass) {
    std::vector<Reduction> reductions;
    for (StepId id : passes_[pass].reductions) {
      const fusion::Step& step = body_.steps[id];
      ir::Combiner kind = step.as<Reduce>()->combiner;
      Reduction r{id,
                  std::string(name_of(kind)),
                  {kind, body_.steps[step.operands[0]].dtype, schedule_.long_sums,
                   step.as<Reduce>()->statistic == ir::Statistic::level}};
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
    if (in_columns_) holder_.hold_for_strip(loops_, passes_[pass]);
    in_pass(pass, [&] {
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
    const Pass &at_points = passes_[body_.phases()], &for_rows = passes_.back();
    code_.line("; stores");
    if (at_points.has_work()) {
      if (in_columns_) holder_.hold_for_strip(loops_, at_points);
      in_pass(body_.phases(), [&] { walk(body_.phases(), [] {}); });
    }
    if (!for_rows.stores.empty())
      in_pass(body_.phases() + 1, [&] { on_rows(for_rows, [&] { printer_.write(for_rows); }); });
  }

  /// Memory would idle while the passes work on a row that is in cache, so they take turns to fetch the
  /// operands' next rows. A pass with a polynomial lasts long enough to fetch them all.
  void walk(int pass, const Action& body) {
    if (!schedule_.holds_values) return at_each_point(passes_[pass], body);
    int last = store_phase(body_), slow = -1, turn = 0;
    for (const fusion::Step& step : body_.steps)
      if (is_polynomial(step, body_, schedule_) && step.phase <= last) slow = step.phase;
    std::vector<int> share;
    for (int access = 0; access < std::ssize(body_.accesses); ++access) {
      if (schedule_.prefetched[access] && pass == (slow >= 0 ? slow : last - turn++ % (last + 1)))
        share.push_back(access);
    }
    at_each_point(passes_[pass], body, &share);
  }

  /// `before`, with the elements of the current vector merged in.
  State merged(const Reduction& reduction, const State& before) {
    std::vector<Value> operands;
    for (StepId id : body_.steps[reduction.id].operands)
      operands.push_back(splat(printer_.value(id), here().lanes));
    code_.named(reduction.name);
    State after = reduction.combiner.merge(before, reduction.combiner.lift(operands, before[0].type.lanes));
    // Idle lanes of a strip are never stored, but those of a row would be merged with the others.
    if (const std::optional<Value>& wanted = here().mask ? here().mask : here().fresh; wanted && !in_columns_)
      for (size_t k = 0; k < after.size(); ++k) after[k] = select(*wanted, after[k], before[k]);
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
    std::vector<Held> held = hold_for_later_passes(pass);
    walk(pass, [&] {
      for (const Reduction& r : reductions) in_lanes[r.id].set(0, merged(r, in_lanes[r.id].get(0, lanes)));
      holder_.save(held);
    });
    holder_.recall(held);
    for (const Reduction& r : reductions) {
      code_.named(r.name);
      set(r.totals, r.combiner.fold(in_lanes[r.id].get(0, lanes), 1));
    }
  }

  /// A group is a run, and gets a loop of its own just before the loop that uses its result.
  Value reduce_group(StepId id) {
    const fusion::Step& step = body_.steps[id];
    const Reduction group{id, "group", {step.as<fusion::GroupReduce>()->combiner, step.dtype, false}};
    const int lanes = schedule_.lanes;
    const State identity = group.combiner.identity(code_, lanes);
    const States in_lanes{identity,
                          [&](Element element) { return code_.variable(group.name, {element, lanes}); }};
    in_lanes.set(0, identity);
    loops_.along_run({.values = step.operands},
                     [&] { in_lanes.set(0, merged(group, in_lanes.get(0, lanes))); });
    code_.named(group.name);
    return group.combiner.result(group.combiner.fold(in_lanes.get(0, lanes), 1));
  }

  /// In later passes, every block merges its row's parts, in their order.
  void merge_parts(int pass, const std::vector<Reduction>& reductions) {
    Range all = parts();
    code_.loop("part", all.begin, select(pass_ > pass, all.end, all.begin), 1, [&](const Value& part) {
      on_rows({}, [&] {
        for (const Reduction& r : reductions) {
          State so_far = get(r.totals);
          set(r.totals, r.combiner.merge(so_far, get(r.partials, part)));
        }
      });
    });
  }

  std::vector<Held> hold_for_later_passes(int pass) {
    if (!schedule_.holds_values) return {};
    std::vector<StepId> computed = needs_of(body_, passes_[pass].values).computed;
    std::vector<StepId> later;
    for (int next = pass + 1; next <= body_.phases(); ++next)
      for (StepId root : passes_[next].roots(body_)) later.push_back(root);
    return holder_.choose(
        later, [&](StepId id) { return std::ranges::binary_search(computed, id); },
        kMaxHeldValues - holder_.count());
  }
};

}  // namespace

void write_reduction(Context& context, Printer& printer, Loops& loops, const Value& block,
                     const Value& pass) {
  Reducer(context, printer, loops, block, pass).write();
}

}  // namespace fusewright::cpugen
