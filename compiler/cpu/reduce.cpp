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
    for (StepId id = 0; id < std::ssize(body_.steps); ++id) {
      // A group that is a whole row is wanted outside the loops over runs.
      if (body_.steps[id].as<fusion::GroupReduce>())
        printer_.supply(
            id, [this, id] { return holder_.forget(reduce_groups({.values = {id}})), printer_.value(id); });
    }
    if (schedule_.rereads_rows) store_when_ready();
    auto write_rows = [&] {
      for (int pass = 0; pass < body_.phases(); ++pass) for_batch([&] { write_pass(pass); });
      for_batch([&] { write_stores(); });
    };
    loops_.for_each(body_.kept_axes() & ~schedule_.batch_axes(), all, [&] {
      if (!batches_rows()) return write_rows();
      loops_.in_pieces(schedule_.batch_axis, parameters_.fixed("batch", schedule_.batched_rows), write_rows);
    });
  }

 private:
  bool batches_rows() const { return schedule_.batch_axis >= 0 && !in_columns_; }
  void for_batch(const Action& body) {
    loops_.for_each(batches_rows() ? schedule_.batch_axes() : 0, {}, body);
  }

  /// Unless it could overwrite what a later pass reads, a value is stored by the first pass that has it.
  /// Memory then has work in more of the passes.
  void store_when_ready() {
    if (std::ranges::any_of(body_.accesses, &fusion::Access::aliased)) return;
    const int last = store_phase(body_);
    std::erase_if(passes_[last].stores, [&](const Store& store) {
      const int ready = body_.steps[store.value].phase;
      const bool is_plain =
          schedule_.patterns[store.access] == Pattern::contiguous && body_.access_of(store).inputs().empty();
      if (ready >= last || !is_plain) return false;
      passes_[ready].stores.push_back(store);
      return true;
    });
  }

  Combiner combiner_of(StepId id, ir::Combiner kind, bool is_long) const {
    const fusion::Step &step = body_.steps[id], &element = body_.steps[step.operands[0]];
    const bool is_level = step.as<Reduce>() && step.as<Reduce>()->statistic == ir::Statistic::level;
    const bool is_size = kind == ir::Combiner::max && element.is(ir::Fn::abs) && is_floating(element.dtype);
    return {kind, element.dtype, is_long,
            is_level  ? Order::ignores_nan
            : is_size ? Order::by_bits
                      : Order::nan_wins,
            body_.row_length() < INT32_MAX ? Element::i32 : Element::i64};
  }

  void in_pass(int pass, const Action& body) {
    code_.named("pass");
    schedule_.split ? when("pass", pass_ == pass, body) : body();
  }

  std::vector<Reduction> reductions_of(int pass) {
    std::vector<Reduction> reductions;
    for (StepId id : passes_[pass].reductions) {
      const ir::Combiner kind = body_.steps[id].as<Reduce>()->combiner;
      Reduction r{id, std::string(name_of(kind)), combiner_of(id, kind, schedule_.long_sums)};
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
    if (in_columns_) holder_.hold_for_strip(passes_[pass]);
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
      if (in_columns_) holder_.hold_for_strip(at_points);
      in_pass(body_.phases(), [&] { walk(body_.phases(), [] {}); });
    }
    if (!for_rows.stores.empty())
      in_pass(body_.phases() + 1, [&] { on_rows(for_rows, [&] { printer_.write(for_rows); }); });
  }

  void walk(int pass, const Action& body) {
    const std::vector<int> share = share_of_next_row(pass);
    at_each_run(passes_[pass], [&] {
      const std::vector<Held> held = reduce_groups(passes_[pass]);
      along_run(passes_[pass], body, schedule_.rereads_rows && schedule_.next_axis >= 0 ? &share : nullptr);
      holder_.forget(held);
    });
  }

  /// Memory would idle while the passes work on a row that is in cache, so they take turns to fetch the
  /// operands' next rows. A pass with a polynomial lasts long enough to fetch them all.
  std::vector<int> share_of_next_row(int pass) const {
    int last = store_phase(body_), slow = -1, turn = 0;
    for (const fusion::Step& step : body_.steps)
      if (is_polynomial(step, body_, schedule_) && step.phase <= last) slow = step.phase;
    std::vector<int> share;
    for (int access = 0; access < std::ssize(body_.accesses); ++access) {
      if (schedule_.prefetched[access] && pass == (slow >= 0 ? slow : last - turn++ % (last + 1)))
        share.push_back(access);
    }
    return share;
  }

  /// Merges the elements of the current vector into the states at `place`.
  void accumulate(const Reduction& reduction, const States& states, const Vector& place) {
    const std::vector<StepId>& steps = body_.steps[reduction.id].operands;
    const Combiner& combiner = reduction.combiner;
    const State before = states.get(place.first, place.lanes);
    auto merge = [&] {
      std::vector<Value> operands;
      for (StepId id : steps) operands.push_back(splat(printer_.value(id), here().lanes));
      code_.named(reduction.name);
      State after = combiner.merge(before, combiner.lift(operands, place.lanes));
      // Idle lanes of a strip are never stored, but those of a row would be merged with the others.
      if (const std::optional<Value>& wanted = here().mask ? here().mask : here().fresh;
          wanted && !in_columns_)
        for (size_t k = 0; k < after.size(); ++k) after[k] = select(*wanted, after[k], before[k]);
      states.set(place.first, after);
    };
    // Along a long row, a new extreme is rare.
    const bool is_rare = steps.size() > 1 && schedule_.long_sums && !here().mask;
    if (!is_rare) return merge();
    when("new_extreme", combiner.may_change(before, splat(printer_.value(steps[0]), here().lanes)), merge);
  }

  /// Widening every term of a long sum would take longer than adding it, so a few are added up first.
  void accumulate_strip(int pass, const std::vector<Reduction>& reductions) {
    std::vector<Reduction> recent = reductions;
    std::vector<size_t> widened;
    for (size_t k = 0; k < recent.size(); ++k) {
      const fusion::Step& step = body_.steps[recent[k].id];
      if (step.as<Reduce>()->combiner != ir::Combiner::sum || step.dtype != f32 || !schedule_.sums_in_pieces)
        continue;
      recent[k].combiner = {ir::Combiner::sum, f32, false};
      recent[k].totals = on_stack("recent", recent[k].combiner.identity(code_, 1));
      widened.push_back(k);
    }
    auto at_vector = [&] {
      for (const Reduction& r : recent) accumulate(r, r.totals, rows());
    };
    if (widened.empty()) return walk(pass, at_vector);

    const int last = body_.rank() - 1;
    const fusion::AxisSet last_axis = fusion::AxisSet{1} << last;
    hoist(passes_[pass]);
    auto add_piece = [&] {
      on_rows({}, [&] {
        for (size_t k : widened) set(recent[k].totals, recent[k].combiner.identity(code_, here().lanes));
      });
      loops_.for_each(last_axis, {}, [&] { on_strips([&] { along_run(passes_[pass], at_vector); }); });
      on_rows({}, [&] {
        for (size_t k : widened) {
          const Reduction& r = reductions[k];
          const State so_far = get(r.totals);
          set(r.totals, r.combiner.merge(so_far, r.combiner.lift(get(recent[k].totals), here().lanes)));
        }
      });
    };
    loops_.for_each(body_.reduced_axes() - last_axis, {},
                    [&] { loops_.in_pieces(last, kTermsBeforeWidening, add_piece); });
  }

  /// Takes the reductions in the lanes of a vector while `walk_with` runs its action, and then merges the
  /// lanes.
  std::vector<State> reduce_in_lanes(const std::vector<Reduction>& reductions, const std::vector<Held>& held,
                                     const std::function<void(const Action&)>& walk_with) {
    const int lanes = schedule_.lanes;
    std::vector<States> in_lanes;
    for (const Reduction& r : reductions) {
      const State identity = r.combiner.identity(code_, lanes);
      in_lanes.emplace_back(identity,
                            [&](Element element) { return code_.variable(r.name, {element, lanes}); });
      in_lanes.back().set(0, identity);
    }
    walk_with([&] {
      holder_.save(held);
      for (size_t k = 0; k < reductions.size(); ++k) accumulate(reductions[k], in_lanes[k], {lanes});
    });
    holder_.recall(held);
    std::vector<State> totals;
    for (size_t k = 0; k < reductions.size(); ++k) {
      code_.named(reductions[k].name);
      totals.push_back(reductions[k].combiner.fold(in_lanes[k].get(0, lanes), 1));
    }
    return totals;
  }

  void accumulate_row(int pass, const std::vector<Reduction>& reductions) {
    const std::vector<State> totals = reduce_in_lanes(reductions, hold_for_later_passes(pass),
                                                      [&](const Action& body) { walk(pass, body); });
    for (size_t k = 0; k < totals.size(); ++k) set(reductions[k].totals, totals[k]);
  }

  /// A group is a run. Those that wait for no other share a loop, ahead of the loop that does the work.
  /// Returns what these loops hold for that one.
  std::vector<Held> reduce_groups(const Pass& work) {
    auto is_at_hand = [&](StepId id) {
      return printer_.is_known(id) ||
             (printer_.is_supplied(id) && !body_.steps[id].as<fusion::GroupReduce>());
    };
    auto groups_beneath = [&](const std::vector<StepId>& roots) {
      std::vector<StepId> steps = needs_of(body_, roots, is_at_hand).computed;
      std::erase_if(steps, [&](StepId id) { return !body_.steps[id].as<fusion::GroupReduce>(); });
      return steps;
    };
    std::vector<Held> all_held;
    for (std::vector<StepId> waiting; !(waiting = groups_beneath(work.roots(body_))).empty();) {
      std::vector<Reduction> groups;
      Pass ahead;
      for (StepId id : waiting) {
        const fusion::Step& step = body_.steps[id];
        if (!groups_beneath(step.operands).empty()) continue;
        groups.push_back({id, "group", combiner_of(id, step.as<fusion::GroupReduce>()->combiner, false)});
        ahead.values.push_back(step.operands[0]);
      }

      const std::vector<StepId> computed = needs_of(body_, ahead.values, is_at_hand).computed;
      std::vector<StepId> later = work.roots(body_);
      for (StepId id : waiting)
        if (std::ranges::count(groups, id, &Reduction::id) == 0) later.push_back(body_.steps[id].operands[0]);
      const std::vector<Held> held =
          holder_.choose_for_run(later, [&](StepId id) { return std::ranges::binary_search(computed, id); });
      const std::vector<State> totals =
          reduce_in_lanes(groups, held, [&](const Action& body) { loops_.along_run(ahead, body); });
      for (size_t k = 0; k < totals.size(); ++k)
        printer_.remember(groups[k].id, groups[k].combiner.result(totals[k]));
      all_held.insert(all_held.end(), held.begin(), held.end());
    }
    return all_held;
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
    if (schedule_.held_values == 0) return {};
    std::vector<StepId> computed = needs_of(body_, passes_[pass].roots(body_)).computed;
    std::vector<StepId> later;
    for (int next = pass + 1; next <= body_.phases(); ++next)
      for (StepId root : passes_[next].roots(body_)) later.push_back(root);
    return holder_.choose_for_rows(later,
                                   [&](StepId id) { return std::ranges::binary_search(computed, id); });
  }
};

}  // namespace

void write_reduction(Context& context, Printer& printer, Loops& loops, const Value& block,
                     const Value& pass) {
  Reducer(context, printer, loops, block, pass).write();
}

}  // namespace fusewright::cpugen
