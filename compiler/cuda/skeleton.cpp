#include "compiler/cuda/skeleton.h"

#include "compiler/cuda/row_loop.h"
#include "compiler/cuda/states.h"

namespace fusewright::cudagen {
namespace {

using namespace fusion;

class Skeleton {
 public:
  Skeleton(const Body& body, const Schedule& schedule, const Passes& passes, const PartialOffsets& partials)
      : body_(body),
        s_(schedule),
        passes_(passes),
        partials_(partials),
        source_(schedule.wide),
        tile_(source_, body, schedule),
        placement_(source_, tile_, body, schedule),
        states_(source_, body, schedule, passes),
        ready_(body.steps.size()) {}

  Launch write(const std::string& name, int first, int last) && {
    const bool is_parted =
        body_.is_map() || s_.clustered || (s_.is_split() && passes_.list[first].has_work());
    placement_.place_thread(is_parted, rereads(first));
    if (!body_.is_map()) states_.prepare();
    auto write_row = [&] {
      for (int phase = first; phase <= last; ++phase) write_pass(phase);
      if (last == body_.phases()) store_rows();
      if (row_loop_) states_.end_iteration();
    };
    if (s_.looping_blocks > 0) {
      row_loop_.emplace(source_, tile_, placement_, body_, s_, passes_).write(write_row, partials_);
    } else {
      placement_.place_row();
      write_row();
    }

    std::vector<std::string> comment = summarize(body_);
    comment.push_back("Schedule: " + describe_bucket(body_, s_) + ".");
    if (s_.is_split()) comment.push_back(fmt::format("Launch {} of {}.", first + 1, passes_.list.size()));
    Launch launch = std::move(source_).finish(name, comment, s_);
    launch.schedule = describe_bucket(body_, s_) + describe_block(s_);
    launch.threads = s_.threads();
    launch.blocks = row_loop_ ? s_.looping_blocks : s_.row_blocks() * (is_parted ? s_.parts : 1);
    return launch;
  }

 private:
  // Memory that an earlier pass read is likeliest to be in L2 at its far end.
  bool rereads(int phase) const { return s_.loops && phase > 0 && phase == body_.phases(); }
  bool is_provided(StepId id) const { return row_loop_ && row_loop_->provides(id); }

  // What is the same along a row is worked out once, when first needed.
  void prepare_rows(const Pass& pass) {
    std::vector<StepId> for_each_row;
    for (StepId id : pass.row_steps) {
      const Step& step = body_.steps[id];
      if (ready_[id] || tile_.is_written_in_place(id)) continue;
      ready_[id] = true;
      if (step.as<Load>()) {
        tile_.declare(id, false);
        tile_.load(id, false);
      } else if (step.varies == 0 && step.phase == 0) {
        tile_.compute(id);
      } else {
        if (step.as<Reduce>() && s_.is_split()) states_.merge_partials(id, partials_.at(id));
        if (s_.row_width > 1) tile_.declare(id, false);
        for_each_row.push_back(id);
      }
    }
    if (for_each_row.empty()) return;
    tile_.for_rows([&] {
      for (StepId id : for_each_row) {
        if (!body_.steps[id].as<Reduce>()) {
          tile_.compute(id);
        } else {
          tile_.assign(id, states_.state(id) + ".result()");
        }
      }
    });
  }

  // A long float sum adds each step's elements apart first, which keeps its error small.
  bool is_staged(StepId id) const {
    const Reduce& reduce = *body_.steps[id].as<Reduce>();
    return s_.loops && is_floating(body_.steps[id].dtype) && reduce.combiner == ir::Combiner::sum &&
           reduce.term == Reduce::Term::element;
  }

  void write_points(const Pass& pass, bool is_last) {
    for (const Store* store : pass.stores) tile_.declare(*store);
    for (StepId id : pass.steps) tile_.draw(id);
    tile_.for_rows([&] {
      source_.block(unrolled("c", s_.col_width), [&] {
        for (StepId id : pass.steps) tile_.compute(id);
        for (StepId id : pass.reductions) {
          source_.line("{}{}.add({});", s_.is_ragged() ? "if (inside >> c & 1) " : "",
                       states_.state(id, is_staged(id) ? "step" : "state"),
                       fmt::join(tile_.operands_of(body_.steps[id]), ", "));
        }
        for (const Store* store : pass.stores) tile_.collect(*store);
      });
    });
    for (const Store* store : pass.stores) tile_.write(*store, is_last);
  }

  // Loads from memory are all issued before any is used, unless resident tiles leave no registers for that.
  void write_step(const Pass& pass, int phase) {
    bool may_load_ahead = s_.chunks > 1 && (s_.loops || s_.row_width == 1 || s_.col_width == 1);
    std::vector<StepId> ahead, in_place;
    for (StepId id : pass.loads) {
      if (!is_provided(id))
        (may_load_ahead && (streams(body_, body_.steps[id]) || s_.loops) ? ahead : in_place).push_back(id);
    }
    auto declare = [&](const std::vector<StepId>& ids, bool per_chunk) {
      for (StepId id : ids) {
        if (!passes_.held[id]) tile_.declare(id, per_chunk);
      }
    };
    auto load = [&](const std::vector<StepId>& ids) {
      for (StepId id : ids) tile_.load(id, rereads(phase) && streams(body_, body_.steps[id]));
    };
    declare(ahead, true);
    if (!ahead.empty()) placement_.for_chunks([&] { load(ahead); });
    placement_.for_chunks([&] {
      declare(in_place, false);
      load(in_place);
      write_points(pass, rereads(phase));
    });
  }

  void write_loop(const Pass& pass, int phase) {
    int64_t stride = s_.parts * s_.cols_per_step();
    std::string step = source_.index_parameter("cols_per_round", stride);
    std::string span = source_.index_parameter("span", (s_.padded_cols() + stride - 1) / stride * stride);
    std::string loop = rereads(phase) ? fmt::format("for ({0} done = {1} - {2}; done >= 0; done -= {2})",
                                                    source_.index_type(), span, step)
                                      : fmt::format("for ({} done = 0; done < {}; done += {})",
                                                    source_.index_type(), span, step);
    source_.block("ROLLED " + loop, [&] {
      for (StepId id : pass.reductions) {
        if (is_staged(id)) states_.begin(id, "step");
      }
      write_step(pass, phase);
      for (StepId id : pass.reductions) {
        if (is_staged(id))
          tile_.for_rows(
              [&] { source_.line("{}.merge({});", states_.state(id), states_.state(id, "step")); });
      }
    });
  }

  void write_pass(int phase) {
    const Pass& pass = passes_.list[phase];
    source_.blank_line();
    prepare_rows(pass);
    if (!pass.has_work()) return;
    for (const auto* ids : {&pass.loads, &pass.steps}) {
      for (StepId id : *ids) {
        if (passes_.held[id] && !is_provided(id) && !tile_.is_written_in_place(id)) tile_.declare(id, true);
      }
    }
    for (StepId id : pass.reductions) states_.begin(id);
    if (s_.loops) {
      write_loop(pass, phase);
    } else {
      source_.block(body_.is_map() ? "" : fmt::format("/* pass {} */", phase + 1),
                    [&] { write_step(pass, phase); });
    }
    states_.merge_threads(pass.reductions, s_.parts > 1);
    if (s_.clustered) states_.merge_cluster(pass.reductions);
    for (StepId id : pass.reductions) {
      if (s_.is_split()) states_.write_partial(id, partials_.at(id));
    }
  }

  void store_rows() {
    for (const Store& store : body_.stores) {
      if (!body_.once_per_row(store)) continue;
      source_.block("if (has_row && first_col == 0)", [&] {
        tile_.declare(store);
        tile_.for_rows([&] { tile_.collect(store); });
        tile_.write(store, false);
      });
    }
  }

  const Body& body_;
  const Schedule& s_;
  const Passes& passes_;
  const PartialOffsets& partials_;
  Source source_;
  TilePrinter tile_;
  Placement placement_;
  StatePrinter states_;
  std::optional<RowLoop> row_loop_;
  std::vector<bool> ready_;  // The row's own values that have been worked out.
};

}  // namespace

Launch write_kernel(const Body& body, const Schedule& schedule, const Passes& passes,
                    const PartialOffsets& partials, const std::string& name, int first, int last) {
  return Skeleton(body, schedule, passes, partials).write(name, first, last);
}

}  // namespace fusewright::cudagen
