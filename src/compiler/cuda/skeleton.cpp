#include "compiler/cuda/skeleton.h"

#include <algorithm>
#include <bit>

#include "compiler/cuda/expressions.h"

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
        states_(source_, body, schedule, passes),
        index_(source_.index_type()),
        ready_(body.steps.size()),
        prefetched_(body.steps.size()) {}

  Launch write(const std::string& name, int first, int last) && {
    is_parted_ = is_map() || s_.clustered || (is_split() && passes_.list[first].has_work());
    if (is_flat()) {
      source_.line("constexpr int lanes = 32;");
      source_.line("const int warp = threadIdx.x / lanes, lane = threadIdx.x % lanes;");
      source_.line("const {0} first_col = {0}(blockIdx.x) * {1} + (warp * {2} * lanes + lane) * {3};", index_,
                   s_.cols_per_step(), s_.chunks, s_.col_width);
    } else {
      place_block(first);
      place_thread();
    }
    auto write_row = [&] {
      for (int phase = first; phase <= last; ++phase) write_pass(phase);
      if (last == body_.phases()) store_rows();
    };
    if (s_.looping_blocks > 0) {
      loop_over_rows(write_row);
    } else {
      if (!is_flat()) place_row(!is_parted_ ? "block" : has_rows() ? "row_block" : "0");
      write_row();
    }

    std::vector<std::string> comment = summarize(body_);
    comment.push_back("Schedule: " + describe_bucket(s_) + ".");
    if (is_split()) comment.push_back(fmt::format("Launch {} of {}.", first + 1, passes_.list.size()));
    Launch launch = std::move(source_).finish(name, comment, s_);
    launch.schedule = describe_bucket(s_) + describe_block(s_);
    launch.threads =
        is_split() && !is_parted_ && s_.has_few_parts() ? kWarpSize * s_.row_warps : s_.threads();
    launch.blocks = s_.looping_blocks > 0 ? s_.looping_blocks : s_.row_blocks() * (is_parted_ ? s_.parts : 1);
    return launch;
  }

 private:
  bool is_map() const { return body_.phases() == 0; }
  bool is_flat() const { return is_map() && !has_rows(); }
  bool is_split() const { return !is_map() && s_.parts > 1 && !s_.clustered; }
  bool has_rows() const { return s_.row_axes > 0; }
  // Memory that an earlier pass read is likeliest to be in L2 at its far end.
  bool rereads(int phase) const { return s_.loops && phase > 0 && phase == body_.phases(); }
  std::string cols() { return source_.index_parameter("cols", s_.cols); }
  // The parts of a row take its steps in turn, so that blocks which run together read neighbouring memory.
  std::string cols_per_step() const { return fmt::format("warps * lanes * {}", s_.chunks * s_.col_width); }

  void place_block(int phase) {
    source_.line("const {} block = {};", index_,
                 rereads(phase) && is_parted_ ? "gridDim.x - 1 - blockIdx.x" : "blockIdx.x");
    if (!is_parted_) return;
    if (!has_rows()) return source_.line("const {} part = block;", index_);
    // Neighbouring blocks should touch neighbouring memory.
    bool parts_are_fastest = is_map() || s_.clustered;
    auto [slow, fast] = parts_are_fastest ? std::pair("row_block", "part") : std::pair("part", "row_block");
    int64_t count = parts_are_fastest ? s_.parts : s_.row_blocks();
    std::string name = fmt::format("{}s", fast);
    std::string quotient = source_.quotient("block", count, name);
    source_.line("const {0} {1} = {2}, {3} = block - {1} * {4};", index_, slow, quotient, fast,
                 source_.index_parameter(name, count));
  }

  void place_thread() {
    int lane_bits = std::countr_zero(static_cast<unsigned>(s_.lanes));
    if (s_.variable == Schedule::Variable::lanes) {
      source_.parameter("int", "lane_bits", {Parameter::Kind::fixed, 0, lane_bits});
    } else {
      source_.line("constexpr int lane_bits = {};", lane_bits);
    }
    source_.line("const int lanes = 1 << lane_bits, warps = {};",
                 s_.variable == Schedule::Variable::warps ? "blockDim.x / 32" : fmt::to_string(s_.warps));
    source_.line("const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;");
    if (s_.rows_are_fastest()) {
      source_.line("const int x = lane >> (5 - lane_bits), y = lane & (31 >> lane_bits);");
    } else {
      source_.line("const int x = lane & (lanes - 1), y = lane >> lane_bits;");
    }
    std::string part = !is_parted_ ? "" : fmt::format("part * {} + ", cols_per_step());
    source_.line("const {} first_col = {}({} * {} * lanes + x) * {};", index_, part,
                 s_.row_warps == 1 ? "warp" : "warp % warps", s_.chunks, s_.col_width);
    if (!is_map()) states_.prepare();
  }

  std::string own_row(std::string_view row_block) const {
    std::string row(row_block);
    if (s_.row_warps > 1) row = fmt::format("({} * {} + warp / warps)", row, s_.row_warps);
    row += " * (32 >> lane_bits) + y";
    return s_.row_width == 1 ? row : fmt::format("({}) * {}", row, s_.row_width);
  }

  void place_row(std::string_view row_block) {
    source_.line("const {} own_row = {};", index_, own_row(row_block));
    tile_.claim_row();
  }

  // With side sums a block takes many rows. It keeps the sums in registers, and loads each row during the
  // one before, since few blocks fit to hide the latency.
  template <class Write>
  void loop_over_rows(Write write_row) {
    std::vector<StepId> streamed = passes_.list[0].loads;
    std::erase_if(streamed, [&](StepId id) { return !(body_.steps[id].varies & ~body_.reduced_axes()); });
    auto prefetch = [&](std::string_view row_block) {
      source_.block("/* the next row */", [&] {
        place_row(row_block);
        for_chunks([&] {
          for (StepId id : streamed) tile_.load(id, false, "next");
        });
      });
    };
    for (StepId id : streamed) tile_.declare(id, true, "next");
    for (const Store* sum : side_sums()) tile_.declare_sum(*sum);
    prefetch("block");
    std::string loop = fmt::format("for ({} row_block = block; row_block < {}; row_block += gridDim.x)",
                                   index_, source_.index_parameter("row_blocks", s_.row_blocks()));
    source_.block(loop, [&] {
      for (StepId id : streamed) {
        ready_[id] = prefetched_[id] = true;
        tile_.take_next(id);
      }
      prefetch(fmt::format("(row_block + {}(gridDim.x))", index_));
      place_row("row_block");
      write_row();
      states_.end_iteration();
    });
    source_.line("const {} row = {}, end = {};", index_, own_row("block"), cols());
    for_chunks([&] {
      for (const Store* sum : side_sums())
        tile_.write_sum(*sum, partials_.at(static_cast<int>(sum - body_.stores.data())));
    });
  }

  std::vector<const Store*> side_sums() const {
    std::vector<const Store*> sums = passes_.list.back().stores;
    std::erase_if(sums, [](const Store* store) { return !store->sums_rows; });
    return sums;
  }

  template <class Write>
  void for_chunks(Write write) {
    std::string chunk = s_.chunks > 1 ? fmt::format(" + k * lanes * {}", s_.col_width) : "";
    std::string col =
        fmt::format("first_col{}{}{}", s_.aligned_to ? " - shift" : "", s_.loops ? " + done" : "", chunk);
    tile_.for_chunks(col, is_flat() ? cols() : "end", "", write);
  }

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
        if (step.as<Reduce>() && is_split()) states_.merge_partials(id, partials_.at(id));
        if (step.as<Reduce>() || s_.row_width > 1) tile_.declare(id, false);
        for_each_row.push_back(id);
      }
    }
    if (for_each_row.empty()) return;
    tile_.for_rows([&] {
      for (StepId id : for_each_row) {
        if (!body_.steps[id].as<Reduce>()) {
          tile_.compute(id);
        } else {
          source_.line("{} = {}.result();", tile_.value(id), states_.state(id));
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
      if (!prefetched_[id])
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
    if (!ahead.empty()) for_chunks([&] { load(ahead); });
    for_chunks([&] {
      declare(in_place, false);
      load(in_place);
      write_points(pass, rereads(phase));
    });
  }

  void write_loop(const Pass& pass, int phase) {
    int64_t stride = s_.parts * s_.cols_per_step();
    std::string step = source_.index_parameter("cols_per_round", stride);
    std::string span = source_.index_parameter("span", (s_.padded_cols() + stride - 1) / stride * stride);
    std::string loop =
        rereads(phase) ? fmt::format("for ({0} done = {1} - {2}; done >= 0; done -= {2})", index_, span, step)
                       : fmt::format("for ({} done = 0; done < {}; done += {})", index_, span, step);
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
        if (passes_.held[id] && !prefetched_[id] && !tile_.is_written_in_place(id)) tile_.declare(id, true);
      }
    }
    for (StepId id : pass.reductions) states_.begin(id);
    if (s_.loops) {
      write_loop(pass, phase);
    } else {
      source_.block(is_map() ? "" : fmt::format("/* pass {} */", phase + 1),
                    [&] { write_step(pass, phase); });
    }
    states_.merge_threads(pass.reductions, s_.parts > 1);
    if (s_.clustered) states_.merge_cluster(pass.reductions);
    for (StepId id : pass.reductions) {
      if (is_split()) states_.write_partial(id, partials_.at(id));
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
  StatePrinter states_;
  std::string_view index_;
  std::vector<bool> ready_;  // The row's own values that have been worked out.
  std::vector<bool> prefetched_;
  bool is_parted_ = false;  // Blocks divide the columns between them.
};

}  // namespace

Launch write_kernel(const Body& body, const Schedule& schedule, const Passes& passes,
                    const PartialOffsets& partials, const std::string& name, int first, int last) {
  return Skeleton(body, schedule, passes, partials).write(name, first, last);
}

}  // namespace fusewright::cudagen
