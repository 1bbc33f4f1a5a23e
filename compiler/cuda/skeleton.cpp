#include "compiler/cuda/skeleton.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/cuda/expressions.h"
#include "compiler/cuda/placement.h"
#include "compiler/cuda/states.h"
#include "compiler/cuda/tile.h"

namespace fusewright::cudagen {
namespace {

using namespace fusion;

class Skeleton {
 public:
  Skeleton(const Body& body, const Schedule& schedule, const RegisterPlan& passes,
           const PartialOffsets& partials)
      : body_(body),
        s_(schedule),
        passes_(passes),
        partials_(partials),
        source_(schedule.wide),
        tile_(source_, body, schedule),
        placement_(source_, tile_, schedule),
        states_(source_, body, schedule, passes),
        ready_(body.steps.size()) {}

  Launch write(const std::string& name, int first, int last) && {
    const bool is_parted = body_.is_map() || s_.mode == Mode::cluster || s_.mode == Mode::grid ||
                           (s_.mode == Mode::split && passes_.list[first].has_work());
    const bool backwards = (is_parted && rereads(first)) || runs_backwards(body_, s_);
    placement_.place_thread(is_parted, backwards);
    if (!body_.is_map()) states_.prepare();
    auto write_row = [&] {
      for (int phase = first; phase <= last; ++phase) write_pass(phase);
      if (last == body_.phases()) store_rows();
      if (s_.looping_blocks > 0) states_.end_iteration();
    };
    if (s_.mode == Mode::row_loop) {
      row_loop_.emplace(source_, tile_, placement_, body_, s_, passes_).write(write_row, partials_);
    } else if (s_.mode == Mode::grid) {
      team_loop_.emplace(source_, tile_, placement_, body_, s_, passes_).write(write_row);
    } else {
      placement_.place_row();
      write_row();
    }

    std::vector<std::string> comment = summarize(body_);
    comment.push_back("Schedule: " + describe_bucket(body_, s_) + ".");
    if (s_.mode == Mode::split)
      comment.push_back(fmt::format("Launch {} of {}.", first + 1, passes_.list.size()));
    Launch launch =
        std::move(source_).finish(name, comment, s_,
                                  /*may_share_a_launch=*/s_.mode != Mode::cluster && !team_loop_, backwards);
    launch.schedule = describe_bucket(body_, s_) + describe_block(s_);
    launch.blocks =
        s_.sets * (s_.looping_blocks > 0 ? s_.looping_blocks : s_.row_blocks()) * (is_parted ? s_.parts : 1);
    launch.bytes = bytes_moved(body_);
    if (team_loop_) team_loop_->describe(launch);
    return launch;
  }

  Launch write_condensing(const std::string& name, int phase) && {
    const Schedule warps{.rows = s_.rows,
                         .cols = kWarpSize,
                         .row_warps = kCondensingWarps,
                         .max_threads = kCondensingWarps * kWarpSize};
    source_.line("const {0} at = {0}(blockIdx.x) * {1} + threadIdx.x / 32;", source_.index_type(),
                 kCondensingWarps);
    source_.block("if (at < rows)", [&] { condense(passes_.list[phase]); });
    Launch launch = std::move(source_).finish(name, {"A warp merges the parts of a row, for the next pass."},
                                              warps, /*may_share_a_launch=*/true);
    launch.schedule = "rows, split between blocks; a warp merges the parts of a row";
    launch.blocks = warps.row_blocks();
    return launch;
  }

 private:
  static constexpr int kCondensingWarps = 4;

  // Memory that an earlier pass read is likeliest to be in L2 at its far end.
  bool rereads(int phase) const { return s_.loops() && phase > 0 && phase == body_.phases(); }
  // Such accesses are marked for early eviction, which leaves L2 to what is still to be read again.
  bool is_last_use(int phase) const {
    return rereads(phase) || (runs_backwards(body_, s_) && phase == body_.phases());
  }
  bool is_provided(StepId id) const { return row_loop_ && row_loop_->provides(id); }

  // What is the same along a row is worked out once, when first needed.
  void prepare_rows(const PassPlan& pass) {
    std::vector<StepId> for_each_row;
    for (StepId id : pass.row_steps) {
      const Step& step = body_.steps[id];
      if (ready_[id] || tile_.is_written_in_place(id) || is_provided(id)) continue;
      ready_[id] = true;
      if (step.as<Load>()) {
        // Its address may come from a reduction.
        if (step.phase > 0) compute_for_rows(std::exchange(for_each_row, {}));
        tile_.declare(id, false);
        tile_.load(id, false);
      } else if (step.varies == 0 && step.phase == 0) {
        tile_.compute(id);
      } else {
        if (step.as<Reduce>() && s_.has_partials()) states_.merge_partials(id, partials_.at(id));
        if (s_.row_width > 1) tile_.declare(id, false);
        for_each_row.push_back(id);
      }
    }
    compute_for_rows(for_each_row);
  }

  void compute_for_rows(const std::vector<StepId>& ids) {
    if (ids.empty()) return;
    tile_.for_rows([&] {
      for (StepId id : ids) {
        const Step& step = body_.steps[id];
        if (step.as<Reduce>()) {
          tile_.assign(id, states_.state(id) + ".result()");
        } else if (step.as<Pick>()) {
          tile_.assign(id, states_.state(step.operands[0]) + ".level()");
        } else {
          tile_.compute(id);
        }
      }
    });
  }

  // A long float sum adds each step's elements apart first, which keeps its error small.
  bool sums_steps_apart(StepId id) const {
    const Reduce& reduce = *body_.steps[id].as<Reduce>();
    return s_.loops() && is_floating(body_.steps[id].dtype) && reduce.combiner == ir::Combiner::sum &&
           reduce.form == Reduce::Form::written;
  }

  // A softmax's sum takes a whole vector at once, so that it is rescaled less often.
  bool adds_vectors(StepId id) const {
    const Reduce& reduce = *body_.steps[id].as<Reduce>();
    return s_.col_width > 1 && reduce.form == Reduce::Form::online &&
           reduce.statistic == ir::Statistic::exp_below_max;
  }

  void add_element(StepId id) {
    const Step& step = body_.steps[id];
    const std::string operands = fmt::to_string(fmt::join(tile_.operands_of(step), ", "));
    if (!adds_vectors(id)) {
      source_.line("{}{}.add({});", s_.is_ragged() ? "if (inside >> c & 1) " : "",
                   states_.state(id, sums_steps_apart(id) ? "step" : "state"), operands);
    } else if (s_.is_ragged()) {
      source_.line("terms{}[c] = inside >> c & 1 ? {} : {};", id, operands, c_literal(-INFINITY, step.dtype));
    } else {
      source_.line("terms{}[c] = {};", id, operands);
    }
  }

  // Computes those of the pass's steps that `roots` need, at one point.
  void compute(const PassPlan& pass, const std::vector<StepId>& roots) {
    auto is_own = [&](StepId id) { return std::ranges::binary_search(pass.steps, id); };
    auto needs_operands = [&](StepId id) {
      return is_own(id) && !tile_.divides_vectors(id) && !body_.steps[id].as<GroupReduce>();
    };
    std::vector<StepId> ids = steps_beneath(body_, roots, needs_operands);
    std::erase_if(ids, std::not_fn(is_own));
    tile_.compute(ids);
  }

  // Some steps need their operands' whole vectors, and so have a loop of their own ahead of the others.
  template <class Write>
  void for_vector(const PassPlan& pass, const std::vector<StepId>& operands, Write write) {
    source_.block(fmt::format("UNROLL for (int c = 0; c < {}; ++c)", s_.col_width), [&] {
      compute(pass, operands);
      write();
    });
  }

  void merge_group(const PassPlan& pass, StepId id) {
    const StepId operand = body_.steps[id].operands[0];
    states_.begin(id, "group");
    for_vector(pass, {operand}, [&] { source_.line("group{}[0].add({});", id, tile_.value(operand)); });
    tile_.merge_group(id);
  }

  void divide_vector(const PassPlan& pass, StepId id) {
    const std::vector<StepId>& x = body_.steps[id].operands;
    source_.line("float quotients{0}[{1}], divisor{0};", id, s_.col_width);
    for_vector(pass, x, [&] {
      source_.line("quotients{0}[c] = {1}, divisor{0} = {2};", id, tile_.value(x[0]), tile_.value(x[1]));
    });
    source_.line("divide_all(quotients{0}, divisor{0});", id);
  }

  void write_points(const PassPlan& pass, bool is_last) {
    for (const Store& store : pass.stores) tile_.declare(store);
    for (StepId id : pass.steps) tile_.draw(id);
    for (StepId id : pass.steps) {
      if (body_.steps[id].as<GroupReduce>()) merge_group(pass, id);
      if (tile_.divides_vectors(id)) divide_vector(pass, id);
    }
    std::vector<StepId> results = pass.values;
    for (const Store& store : pass.stores) results.push_back(store.value);
    for (const Store& store : pass.across) results.push_back(body_.steps[store.value].operands[0]);
    std::ranges::copy_if(pass.steps, std::back_inserter(results),
                         [&](StepId id) { return passes_.held[id]; });
    tile_.for_rows([&] {
      for (StepId id : pass.reductions)
        if (adds_vectors(id))
          source_.line("{} terms{}[{}];", c_type(body_.steps[id].dtype), id, s_.col_width);
      source_.block(unrolled("c", s_.col_width), [&] {
        compute(pass, results);
        for (StepId id : pass.reductions) add_element(id);
        for (const Store& store : pass.stores) tile_.collect(store);
        for (const Store& store : pass.across) tile_.add_to_sum(store);
      });
      for (StepId id : pass.reductions)
        if (adds_vectors(id)) source_.line("{}.add(terms{});", states_.state(id), id);
    });
    for (const Store& store : pass.stores) tile_.write(store, is_last);
  }

  // Loads from memory are all issued before any is used, unless resident tiles leave no registers for that.
  void write_step(const PassPlan& pass, int phase) {
    bool may_load_ahead =
        team_loop_ || (s_.chunks > 1 && (s_.loops() || s_.row_width == 1 || s_.col_width == 1));
    std::vector<StepId> ahead, in_place;
    for (StepId id : pass.loads) {
      if (!is_provided(id))
        (may_load_ahead && (streams(body_, body_.steps[id]) || s_.loops()) ? ahead : in_place).push_back(id);
    }
    auto declare = [&](const std::vector<StepId>& ids, bool per_chunk) {
      for (StepId id : ids) {
        if (!passes_.held[id]) tile_.declare(id, per_chunk);
      }
    };

    declare(ahead, true);
    auto load_ahead = [&](const std::vector<StepId>& ids) {
      tile_.load(placement_.chunks(), ids, is_last_use(phase));
    };
    team_loop_ ? team_loop_->load(ahead, phase, load_ahead) : load_ahead(ahead);
    std::vector<Store> staged;
    for (const Store& store : pass.stores) {
      if (!tile_.is_worth_staging(store, source_.shared_bytes())) continue;
      if (staged.empty()) placement_.place_warp();
      tile_.stage(staged.emplace_back(store));
    }
    tile_.for_chunks(placement_.chunks(), [&] {
      declare(in_place, false);
      for (StepId id : in_place) tile_.load(id, is_last_use(phase));
      write_points(pass, is_last_use(phase));
    });
    for (const Store& store : staged) tile_.flush(store);
  }

  void write_loop(const PassPlan& pass, int phase) {
    int64_t stride = s_.parts * s_.cols_per_step();
    std::string step = source_.index_parameter("cols_per_round", stride);
    std::string span = source_.index_parameter("span", (s_.padded_cols() + stride - 1) / stride * stride);
    std::string loop = rereads(phase) ? fmt::format("for ({0} done = {1} - {2}; done >= 0; done -= {2})",
                                                    source_.index_type(), span, step)
                                      : fmt::format("for ({} done = 0; done < {}; done += {})",
                                                    source_.index_type(), span, step);
    source_.block("ROLLED " + loop, [&] {
      for (StepId id : pass.reductions) {
        if (sums_steps_apart(id)) states_.begin(id, "step");
      }
      if (s_.prefetches_steps && phase == 0) tile_.prefetch(placement_.chunks(" + " + step), pass.loads);
      write_step(pass, phase);
      for (StepId id : pass.reductions) {
        if (sums_steps_apart(id))
          tile_.for_rows(
              [&] { source_.line("{}.merge({});", states_.state(id), states_.state(id, "step")); });
      }
    });
  }

  void write_pass(int phase) {
    const PassPlan& pass = passes_.list[phase];
    source_.blank_line();
    prepare_rows(pass);
    if (!pass.has_work()) return;
    for (const auto* ids : {&pass.loads, &pass.steps}) {
      for (StepId id : *ids) {
        if (passes_.held[id] && !is_provided(id) && !tile_.is_written_in_place(id)) tile_.declare(id, true);
      }
    }
    // A grid declares the states again, to merge those of its parts.
    source_.block(team_loop_ ? fmt::format("/* pass {} */", phase + 1) : "", [&] {
      for (StepId id : pass.reductions) states_.begin(id);
      if (s_.loops()) {
        write_loop(pass, phase);
      } else {
        source_.block(body_.is_map() ? "" : fmt::format("/* pass {} */", phase + 1),
                      [&] { write_step(pass, phase); });
      }
      if (phase == 0 && s_.blocks_ahead > 0 && !runs_backwards(body_, s_)) placement_.prefetch(pass.loads);
      if (s_.has_partials()) return states_.write_partials(pass.reductions, partials_);
      states_.merge_threads(pass.reductions, s_.mode == Mode::cluster);
      if (s_.mode == Mode::cluster) states_.merge_cluster(pass.reductions);
    });
    if (team_loop_ && !pass.reductions.empty()) team_loop_->meet(phase, [&] { condense(pass); });
  }

  void condense(const PassPlan& pass) {
    for (StepId id : pass.reductions) states_.condense(id, partials_.at(id), "at");
  }

  void store_rows() {
    for (const Store& store : passes_.row_stores) {
      source_.block("if (has_row && first_col == 0)", [&] {
        tile_.declare(store);
        tile_.for_rows([&] { tile_.collect(store); });
        tile_.write(store, false);
      });
    }
  }

  const Body& body_;
  const Schedule& s_;
  const RegisterPlan& passes_;
  const PartialOffsets& partials_;
  Source source_;
  TilePrinter tile_;
  Placement placement_;
  StatePrinter states_;
  std::optional<RowLoop> row_loop_;
  std::optional<TeamLoop> team_loop_;
  std::vector<bool> ready_;  // The row's own values that have been worked out.
};

}  // namespace

Launch write_condensing_kernel(const Body& body, const Schedule& split, const RegisterPlan& passes,
                               const PartialOffsets& partials, const std::string& name, int phase) {
  return Skeleton(body, split, passes, partials).write_condensing(name, phase);
}

Launch write_kernel(const Body& body, const Schedule& schedule, const RegisterPlan& passes,
                    const PartialOffsets& partials, const std::string& name, int first, int last) {
  return Skeleton(body, schedule, passes, partials).write(name, first, last);
}

}  // namespace fusewright::cudagen
