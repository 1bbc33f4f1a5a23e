#include "compiler/cuda/skeleton.h"

#include <algorithm>
#include <bit>

#include "compiler/cuda/expressions.h"
#include "compiler/cuda/states.h"
#include "compiler/cuda/tile.h"

namespace fusewright::cudagen {
namespace {

using namespace fusion;

// Which part of the matrix a thread of a map or a reduction takes. The text defines `lane`, `warp`, the
// lane's place `x` along the columns and `y` down the rows, and the thread's `first_col`.
class Placement {
 public:
  Placement(Source& source, TilePrinter& tile, const Body& body, const Schedule& schedule)
      : source_(source), tile_(tile), body_(body), s_(schedule) {}

  /// If `is_parted`, blocks divide the columns between them. `backwards` takes the blocks from the last.
  void place_thread(bool is_parted, bool backwards);
  /// Claims the thread's row of the given block of rows, or of its own block's.
  void place_row(std::string_view row_block);
  void place_row();

  template <class Write>
  void for_chunks(Write write) {
    tile_.for_chunks(chunk_col(), is_flat() ? source_.index_parameter("cols", s_.cols) : "end", "", write);
  }

 private:
  bool is_flat() const { return s_.kind == Schedule::Kind::flat && s_.row_axes == 0; }
  void place_block(bool backwards);
  std::string chunk_col() const;

  Source& source_;
  TilePrinter& tile_;
  const Body& body_;
  const Schedule& s_;
  bool is_parted_ = false;
};

void Placement::place_block(bool backwards) {
  const std::string_view index = source_.index_type();
  source_.line("const {} block = {};", index,
               backwards && is_parted_ ? "gridDim.x - 1 - blockIdx.x" : "blockIdx.x");
  if (!is_parted_) return;
  if (s_.row_axes == 0) return source_.line("const {} part = block;", index);
  // Neighbouring blocks should touch neighbouring memory.
  bool parts_are_fastest = body_.is_map() || s_.mode == Mode::cluster;
  auto [slow, fast] = parts_are_fastest ? std::pair("row_block", "part") : std::pair("part", "row_block");
  int64_t count = parts_are_fastest ? s_.parts : s_.row_blocks();
  std::string name = fmt::format("{}s", fast);
  std::string quotient = source_.quotient("block", count, name);
  source_.line("const {0} {1} = {2}, {3} = block - {1} * {4};", index, slow, quotient, fast,
               source_.index_parameter(name, count));
}

void Placement::place_thread(bool is_parted, bool backwards) {
  is_parted_ = is_parted;
  if (is_flat()) {
    source_.line("constexpr int lanes = 32;");
    source_.line("const int warp = threadIdx.x / lanes, lane = threadIdx.x % lanes;");
    return source_.line("const {0} first_col = {0}(blockIdx.x) * {1} + {2};", source_.index_type(),
                        s_.cols_per_step(),
                        times(times("warp", s_.chunks) + " * lanes + lane", s_.col_width));
  }
  place_block(backwards);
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
  // The parts of a row take its steps in turn, so that blocks which run together read neighbouring memory.
  std::string first =
      is_parted_ ? times("part * warps * lanes", int64_t{s_.chunks} * s_.col_width) + " + " : "";
  bool has_one_warp = s_.variable != Schedule::Variable::warps && s_.warps == 1;
  std::string warp = times(s_.row_warps == 1 ? "warp" : "warp % warps", s_.chunks);
  source_.line("const {} first_col = {}{};", source_.index_type(), first,
               times(has_one_warp ? "x" : warp + " * lanes + x", s_.col_width));
}

void Placement::place_row(std::string_view row_block) {
  std::string row(row_block);
  if (s_.row_warps > 1) row = fmt::format("({} * {} + warp / warps)", row, s_.row_warps);
  row = row == "0" ? "y" : row + " * (32 >> lane_bits) + y";
  source_.line("const {} own_row = {};", source_.index_type(), times(row, s_.row_width));
  tile_.claim_row();
}

void Placement::place_row() {
  if (!is_flat()) place_row(!is_parted_ ? "block" : s_.row_axes > 0 ? "row_block" : "0");
}

std::string Placement::chunk_col() const {
  return fmt::format("first_col{}{}{}", s_.aligned_to ? " - shift" : "", s_.loops() ? " + done" : "",
                     s_.chunks > 1 ? " + " + times("k * lanes", s_.col_width) : "");
}

// A block that takes many rows. It keeps its side reductions, and the operands that all rows share, in
// registers. Few such blocks fit a multiprocessor to hide the latency of memory, so each row is loaded during
// the one before.
class RowLoop {
 public:
  RowLoop(Source& source, TilePrinter& tile, Placement& placement, const Body& body, const Schedule& schedule,
          const RegisterPlan& passes);

  /// Whether the loop has made this load by the time that a row is written.
  bool provides(StepId load) const;
  void write(const std::function<void()>& write_row, const PartialOffsets& partials);

 private:
  void load_row(std::string_view comment, std::string_view row_block, const std::vector<StepId>& loads,
                std::string_view prefix);
  void write_sums(const PartialOffsets& partials);
  std::string_view own_block() const { return s_.sets > 1 ? "own_block" : "block"; }

  Source& source_;
  TilePrinter& tile_;
  Placement& placement_;
  const Body& body_;
  const Schedule& s_;
  std::vector<StepId> own_, shared_;
  std::vector<const Store*> sums_;
};

RowLoop::RowLoop(Source& source, TilePrinter& tile, Placement& placement, const Body& body,
                 const Schedule& schedule, const RegisterPlan& passes)
    : source_(source), tile_(tile), placement_(placement), body_(body), s_(schedule) {
  const std::vector<bool> is_direct = used_directly(body);
  for (StepId id = 0; id < std::ssize(body.steps); ++id) {
    if (!is_direct[id]) continue;
    if (is_shared_by_rows(body, body.steps[id])) {
      shared_.push_back(id);
    } else if (std::ranges::count(passes.list[0].loads, id) > 0) {
      own_.push_back(id);
    }
  }
  for (const Store& store : body.stores) {
    if (body.is_across(store)) sums_.push_back(&store);
  }
}

bool RowLoop::provides(StepId load) const {
  return std::ranges::count(own_, load) + std::ranges::count(shared_, load) > 0;
}

void RowLoop::load_row(std::string_view comment, std::string_view row_block, const std::vector<StepId>& loads,
                       std::string_view prefix) {
  if (loads.empty()) return;
  source_.block(comment, [&] {
    placement_.place_row(row_block);
    placement_.for_chunks([&] {
      for (StepId id : loads) tile_.load(id, false, prefix);
    });
  });
}

void RowLoop::write(const std::function<void()>& write_row, const PartialOffsets& partials) {
  const std::string_view index = source_.index_type();
  std::string blocks = "gridDim.x";
  if (s_.sets > 1) {
    blocks = source_.index_parameter("blocks_per_set", s_.looping_blocks);
    source_.line("const {} set = {}, own_block = block - set * {};", index,
                 source_.quotient("block", s_.looping_blocks, blocks), blocks);
  }
  for (const Store* sum : sums_) tile_.declare_sum(*sum);
  for (StepId id : own_) tile_.declare(id, true, "next");
  for (StepId id : shared_) tile_.declare(id, true);
  load_row("/* the first row */", own_block(), own_, "next");
  load_row("/* what all rows share */", own_block(), shared_, "x");
  std::string loop = fmt::format("for ({} row_block = {}; row_block < {}; row_block += {})", index,
                                 own_block(), source_.index_parameter("row_blocks", s_.row_blocks()), blocks);
  source_.block(loop, [&] {
    for (StepId id : own_) tile_.take_next(id);
    load_row("/* the next row */", fmt::format("(row_block + {}({}))", index, blocks), own_, "next");
    placement_.place_row("row_block");
    write_row();
  });
  if (!sums_.empty()) write_sums(partials);
}

// Each block leaves one row of every sum in scratch. If it holds several, they meet in shared memory first.
void RowLoop::write_sums(const PartialOffsets& partials) {
  source_.blank_line();
  placement_.place_row(own_block());
  const bool has_several_rows = s_.variable == Schedule::Variable::lanes;
  if (has_several_rows) {
    int bytes = 0;
    for (const Store* sum : sums_) bytes = std::max(bytes, size_of(body_.steps[sum->value].dtype));
    source_.line("const {} block_rows = {} * (32 >> lane_bits), first_row = {} * block_rows;",
                 source_.index_type(), s_.row_warps, own_block());
    bytes *= s_.threads() * s_.chunks * s_.col_width;
    source_.shared(fmt::format("uint4 sums[{}];", bytes / kVectorBytes), bytes);
  }
  for (const Store* sum : sums_) {
    const auto number = static_cast<int>(sum - body_.stores.data());
    const std::string type = fmt::format("{}*", c_type(body_.steps[sum->value].dtype));
    const std::string totals =
        source_.parameter(type, fmt::format("partials{}", number),
                          {Parameter::Kind::buffer, kScratchBuffer, partials.at(number)});
    const std::string sums = fmt::format("reinterpret_cast<{}>(sums)", type);
    placement_.for_chunks([&] {
      tile_.write_sum(*sum, has_several_rows ? sums : totals,
                      has_several_rows ? "(own_row - first_row)" : "block");
    });
    if (has_several_rows)
      source_.line(
          "merge_rows(&{0}[block * cols], {1}, min(rows - first_row, block_rows), cols, []({2} a, {2} b) -> "
          "{2} {{ return {3}; }});",
          totals, sums, c_type(body_.steps[sum->value].dtype), c_merge(body_.steps[sum->value], "a", "b"));
  }
}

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
        placement_(source_, tile_, body, schedule),
        states_(source_, body, schedule, passes),
        ready_(body.steps.size()) {}

  Launch write(const std::string& name, int first, int last) && {
    const bool is_parted = body_.is_map() || s_.mode == Mode::cluster ||
                           (s_.mode == Mode::split && passes_.list[first].has_work());
    placement_.place_thread(is_parted, rereads(first));
    if (!body_.is_map()) states_.prepare();
    auto write_row = [&] {
      for (int phase = first; phase <= last; ++phase) write_pass(phase);
      if (last == body_.phases()) store_rows();
      if (row_loop_) states_.end_iteration();
    };
    if (s_.mode == Mode::row_loop) {
      row_loop_.emplace(source_, tile_, placement_, body_, s_, passes_).write(write_row, partials_);
    } else {
      placement_.place_row();
      write_row();
    }

    std::vector<std::string> comment = summarize(body_);
    comment.push_back("Schedule: " + describe_bucket(body_, s_) + ".");
    if (s_.mode == Mode::split)
      comment.push_back(fmt::format("Launch {} of {}.", first + 1, passes_.list.size()));
    Launch launch =
        std::move(source_).finish(name, comment, s_, /*may_share_a_launch=*/s_.mode != Mode::cluster);
    launch.schedule = describe_bucket(body_, s_) + describe_block(s_);

    launch.blocks = row_loop_ ? s_.sets * s_.looping_blocks : s_.row_blocks() * (is_parted ? s_.parts : 1);
    return launch;
  }

 private:
  // Memory that an earlier pass read is likeliest to be in L2 at its far end.
  bool rereads(int phase) const { return s_.loops() && phase > 0 && phase == body_.phases(); }
  bool is_provided(StepId id) const { return row_loop_ && row_loop_->provides(id); }

  // What is the same along a row is worked out once, when first needed.
  void prepare_rows(const PassPlan& pass) {
    std::vector<StepId> for_each_row;
    for (StepId id : pass.row_steps) {
      const Step& step = body_.steps[id];
      if (ready_[id] || tile_.is_written_in_place(id)) continue;
      ready_[id] = true;
      if (step.as<Load>()) {
        // Its address may come from a reduction.
        if (step.phase > 0) compute_for_rows(std::exchange(for_each_row, {}));
        tile_.declare(id, false);
        tile_.load(id, false);
      } else if (step.varies == 0 && step.phase == 0) {
        tile_.compute(id);
      } else {
        if (step.as<Reduce>() && s_.mode == Mode::split) states_.merge_partials(id, partials_.at(id));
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

  void write_points(const PassPlan& pass, bool is_last) {
    for (const Store& store : pass.stores) tile_.declare(store);
    for (StepId id : pass.steps) tile_.draw(id);
    tile_.for_rows([&] {
      source_.block(unrolled("c", s_.col_width), [&] {
        for (StepId id : pass.steps) tile_.compute(id);
        for (StepId id : pass.reductions) {
          source_.line("{}{}.add({});", s_.is_ragged() ? "if (inside >> c & 1) " : "",
                       states_.state(id, sums_steps_apart(id) ? "step" : "state"),
                       fmt::join(tile_.operands_of(body_.steps[id]), ", "));
        }
        for (const Store& store : pass.stores) tile_.collect(store);
        for (const Store& store : pass.across) tile_.add_to_sum(store);
      });
    });
    for (const Store& store : pass.stores) tile_.write(store, is_last);
  }

  // Loads from memory are all issued before any is used, unless resident tiles leave no registers for that.
  void write_step(const PassPlan& pass, int phase) {
    bool may_load_ahead = s_.chunks > 1 && (s_.loops() || s_.row_width == 1 || s_.col_width == 1);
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
    for (StepId id : pass.reductions) states_.begin(id);
    if (s_.loops()) {
      write_loop(pass, phase);
    } else {
      source_.block(body_.is_map() ? "" : fmt::format("/* pass {} */", phase + 1),
                    [&] { write_step(pass, phase); });
    }
    states_.merge_threads(pass.reductions, s_.parts > 1);
    if (s_.mode == Mode::cluster) states_.merge_cluster(pass.reductions);
    for (StepId id : pass.reductions) {
      if (s_.mode == Mode::split) states_.write_partial(id, partials_.at(id));
    }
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
  std::vector<bool> ready_;  // The row's own values that have been worked out.
};

}  // namespace

Launch write_kernel(const Body& body, const Schedule& schedule, const RegisterPlan& passes,
                    const PartialOffsets& partials, const std::string& name, int first, int last) {
  return Skeleton(body, schedule, passes, partials).write(name, first, last);
}

}  // namespace fusewright::cudagen
