// A thread passes over its tiles twice: to sum them up as spans and then, once the block has worked out the
// state that reaches them, to take the steps and store. A recurrent thread knows that state, and needs one
// pass.

#include "compiler/cuda/skeleton.h"

#include <algorithm>

#include "compiler/cuda/expressions.h"
#include "compiler/cuda/tile.h"
#include "compiler/ir/shape.h"

namespace fusewright::cudagen {
namespace {

using namespace fusion;
using StepIds = std::vector<StepId>;

// The board starts with the counter that numbers the blocks.
constexpr int kTicketBytes = 16;

// Posted words are 32 bits and a mark.
int posted_words(const Body& body, const Recurrence& scan) {
  return size_of(body.steps[scan.gate].dtype) / 4 * (1 + scan.has_gate + scan.has_reset);
}

std::string span_type(const Body& body, const Recurrence& scan) {
  DType dtype = body.steps[scan.gate].dtype;
  const char* kind = !scan.has_gate ? "Sum" : scan.has_input || scan.has_reset ? "Gated" : "Product";
  std::string type = fmt::format("{}Span<{}>", kind, is_floating(dtype) ? c_type(dtype) : "u64");
  return scan.has_reset ? fmt::format("ResetSpan<{}>", type) : type;
}

class ScanSkeleton {
 public:
  ScanSkeleton(const Body& body, const Recurrence& scan, const ScanSchedule& schedule)
      : body_(body),
        scan_(scan),
        s_(schedule),
        source_(schedule.wide),
        tile_(source_, body, schedule),
        index_(source_.index_type()) {
    plan();
  }

  Launch write(const std::string& name) && {
    place_thread();
    prepare_channels();
    source_.blank_line();
    if (s_.loops()) {
      write_loop();
    } else {
      if (!s_.loads_in_place) {
        for (StepId id : loads_) tile_.declare(id, true);
        load_tiles("", "x");
      }
      write_tiles("");
    }
    std::vector<std::string> comment = summarize(body_);
    comment.push_back("Schedule: " + describe_scan_bucket(body_, s_) + ".");
    Launch launch = std::move(source_).finish(name, comment, s_, /*may_share_a_launch=*/false);
    launch.schedule = describe_scan_bucket(body_, s_) + describe_block(s_);

    launch.blocks = s_.row_blocks() * s_.parts;
    return launch;
  }

 private:
  bool varies_in_time(StepId id) const { return body_.steps[id].varies & body_.reduced_axes(); }

  // Those of the steps that are worked out at each point.
  StepIds at_each_point(StepIds ids) const {
    std::erase_if(ids, [&](StepId id) {
      const Step& step = body_.steps[id];
      return !varies_in_time(id) || step.as<Load>() || step.as<Scan>() || !is_direct_[id];
    });
    return ids;
  }

  // Sets apart the stores that wait for groups. Returns what is needed before those are merged.
  StepIds plan_groups() {
    auto is_group = [&](StepId id) { return body_.steps[id].as<GroupReduce>() != nullptr; };
    std::erase_if(stores_, [&](const Store& store) {
      const bool waits = !needs_of(body_, {store.value}, is_group).held.empty();
      if (waits) group_stores_.push_back(store);
      return waits;
    });
    const Needs after = needs_of(body_, fusion::Pass{.stores = group_stores_}.roots(body_), is_group);
    groups_ = after.held;
    after_groups_ = at_each_point(after.computed);
    StepIds roots = fusion::Pass{{}, {scan_.gate, scan_.input, scan_.reset}, stores_}.roots(body_);
    for (StepId id : groups_) roots.push_back(body_.steps[id].operands[0]);
    return roots;
  }

  void plan() {
    std::vector<fusion::Pass> passes = plan_passes(body_);
    is_direct_ = used_directly(body_);
    stores_ = passes[1].stores;
    final_stores_ = passes[2].stores;
    const StepIds for_spans = needs_of(body_, passes[0].values).computed;
    summing_ = at_each_point(for_spans);
    Needs needs = needs_of(body_, plan_groups(), [&](StepId id) {
      const bool is_worth_it = s_.loads_in_place
                                   ? id == scan_.gate || id == scan_.input || id == scan_.reset
                                   : s_.holds() && (id == scan_.gate || is_costly(body_, body_.steps[id]));
      return is_worth_it && !tile_.is_written_in_place(id) && std::ranges::binary_search(summing_, id);
    });
    held_ = needs.held;
    stepping_ = at_each_point(needs.computed);
    for (StepId id = 0; id < std::ssize(body_.steps); ++id) {
      if (body_.steps[id].as<Load>() && varies_in_time(id) && is_direct_[id]) loads_.push_back(id);
    }
    if (!s_.loads_in_place) return;
    std::ranges::set_intersection(loads_, for_spans, std::back_inserter(summing_loads_));
    std::ranges::set_intersection(loads_, needs.computed, std::back_inserter(stepping_loads_));
  }

  void place_thread() {
    const int across = kWarpSize / s_.lanes;
    source_.line("using Span = {};", span_type(body_, scan_));
    source_.line("const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, w = warp % {};", s_.warps);
    if (s_.rows_are_fastest()) {
      source_.line("const int x = lane / {0}, y = warp / {1} * {0} + lane % {0};", across, s_.warps);
    } else {
      source_.line("const int x = lane % {0}, y = warp / {1} * {2} + lane / {0};", s_.lanes, s_.warps,
                   across);
    }
    std::string part;
    if (s_.parts > 1) {
      source_.line("const {} block = take_ticket({});", index_,
                   source_.parameter("u32*", "tickets", {Parameter::Kind::buffer, kScratchBuffer, 0}));
      std::string quotient = source_.quotient("block", s_.row_blocks(), "row_blocks");
      source_.line("const {} part = {}, row_block = block - part * {};", index_, quotient,
                   source_.index_parameter("row_blocks", s_.row_blocks()));
      part = fmt::format("part * {} + ", s_.cols_per_step());
    } else {
      source_.line("const {} row_block = blockIdx.x;", index_);
    }
    source_.line("const {} first_step = {}{} + {};", index_, part,
                 times("w", int64_t{s_.lanes} * s_.chunks * s_.col_width),
                 times("x", int64_t{s_.has_adjacent_chunks() ? s_.chunks : 1} * s_.col_width));
    source_.line("const {} own_row = {} + {};", index_, times("row_block", s_.rows_per_block()),
                 times("y", s_.row_width));
    tile_.claim_row();
  }

  std::string row() const { return s_.row_width > 1 ? "r" : "0"; }

  // What stays the same over time is worked out once.
  void prepare_channels() {
    StepIds for_each_row;
    for (StepId id = 0; id < std::ssize(body_.steps); ++id) {
      const Step& step = body_.steps[id];
      if (varies_in_time(id) || step.phase > 0 || tile_.is_written_in_place(id) || !is_direct_[id]) continue;
      if (step.as<Load>() || step.varies != 0) tile_.declare(id, false);
      if (step.as<Load>()) {
        tile_.load(id, false);
      } else if (step.varies == 0) {
        tile_.compute(id);
      } else {
        for_each_row.push_back(id);
      }
    }
    source_.line("Span::State state[{}];", s_.row_width);
    tile_.for_rows([&] {
      for (StepId id : for_each_row) tile_.compute(id);
      source_.line("state[{}] = {};", row(), tile_.value(scan_.initial));
    });
    if (s_.is_recurrent()) return;
    source_.line("using Block = BlockScan<Span, {}, {}, {}, {}, {}>;", s_.lanes,
                 s_.rows_are_fastest() ? kWarpSize / s_.lanes : 1, s_.warps, s_.row_width,
                 s_.rows_per_block());
    source_.line("__shared__ Block::Shared shared;");
    source_.line("const Block scan = {{shared, x, w, y}};");
    source_.line("scan.begin(state);");
  }

  // `done` counts the steps before the block's tiles, with its plus sign.
  Chunks chunks(std::string_view done) {
    std::string step = fmt::format("{}first_step", done);
    if (s_.chunks > 1)
      step += " + " + times("k", int64_t{s_.has_adjacent_chunks() ? 1 : s_.lanes} * s_.col_width);
    std::string past_start;
    if (scan_.reverse) {
      int64_t top = (s_.padded_cols() - 1) / s_.col_width * s_.col_width;
      step = fmt::format("{} - ({})", source_.index_parameter("top", top), step);
      past_start = fmt::format(" && col > -{}", s_.col_width);
    }
    return {s_.aligned_to ? step + " - shift" : step, "end", past_start};
  }

  // Unlike the chunks that are loaded ahead, those of an exact fit need no test.
  Chunks own_chunks(std::string_view done) {
    return s_.fits_exactly ? Chunks{chunks(done).col, ""} : chunks(done);
  }

  template <class Write>
  void for_points(const StepIds& steps, Write write) {
    for (StepId id : steps) tile_.draw(id);
    std::string loop = scan_.reverse && s_.col_width > 1
                           ? fmt::format("UNROLL for (int c = {}; c >= 0; --c)", s_.col_width - 1)
                           : unrolled("c", s_.col_width);
    tile_.for_rows([&] { source_.block(loop, write); });
  }

  // A statement that takes the scan's operands last, and is skipped outside the row.
  void write_step(std::string_view call) {
    source_.line("{}{}{}, {}{});", s_.is_ragged() ? "if (inside >> c & 1) " : "", call,
                 tile_.value(scan_.gate), tile_.value(scan_.input),
                 scan_.has_reset ? ", " + tile_.value(scan_.reset) : "");
  }

  void load_tiles(std::string_view done, std::string_view prefix) {
    tile_.load(chunks(done), loads_, false, prefix);
  }

  void load_chunk(const StepIds& loads) {
    for (StepId id : loads) tile_.declare(id, false);
    for (StepId id : loads) tile_.load(id, false);
  }

  // Each step's loads are issued during the one before, since nothing else would hide their latency.
  void write_loop() {
    for (StepId id : loads_) tile_.declare(id, true, "next");
    load_tiles("", "next");
    std::string span = source_.index_parameter("span", s_.padded_cols());
    source_.block(
        fmt::format("ROLLED for ({} done = 0; done < {}; done += {})", index_, span, s_.cols_per_step()),
        [&] {
          for (StepId id : loads_) tile_.take_next(id, true);
          load_tiles(fmt::format("done + {} + ", s_.cols_per_step()), "next");
          write_tiles("done + ");
        });
  }

  std::string span() const {
    return fmt::format("spans[{}][{}]", s_.has_adjacent_chunks() || s_.chunks == 1 ? "0" : "k", row());
  }

  void sum_tiles(std::string_view done) {
    for (StepId id : held_) tile_.declare(id, true);
    source_.line("Span spans[{}][{}];", s_.has_adjacent_chunks() ? 1 : s_.chunks, s_.row_width);
    source_.line("UNROLL for (auto& segment : spans) UNROLL for (Span& one : segment) one = Span::none();");
    tile_.for_chunks(own_chunks(done), [&] {
      load_chunk(summing_loads_);
      for_points(summing_, [&] {
        for (StepId id : summing_) tile_.compute(id);
        write_step(span() + ".add(");
      });
    });
    if (s_.blocks_ahead > 0) {
      const int64_t ahead = ir::ceil_div(s_.blocks_ahead, s_.row_blocks()) * s_.cols_per_step();
      tile_.prefetch(chunks(source_.index_parameter("steps_ahead", ahead) + " + "), loads_);
    }
    source_.line("scan.share(spans);");
    if (s_.parts > 1) {
      std::string board =
          source_.parameter("u64*", "board", {Parameter::Kind::buffer, kScratchBuffer, kTicketBytes});
      const int64_t groups = std::min<int64_t>(s_.threads() / s_.rows_per_block(), s_.window);
      source_.line("look_back<{}, {}>(scan, &{}[i64(row_block) * {} * {}], part);", s_.window, groups, board,
                   source_.index_parameter("parts", s_.parts),
                   s_.rows_per_block() * posted_words(body_, scan_));
    }
    source_.line("scan.carry();");
  }

  void name_state(std::optional<StepId> id) {
    if (id) tile_.assign(*id, fmt::format("state[{}]", row()));
  }

  void write_tiles(std::string_view done) {
    auto seed = [&] {
      tile_.for_rows([&] { source_.line("state[{0}] = scan.state_after({1}, {0});", row(), span()); });
    };
    if (!s_.is_recurrent()) sum_tiles(done);
    if (!s_.is_recurrent() && s_.has_adjacent_chunks()) seed();
    // Steps are in topological order, so the scan's operands come before its first state.
    StepId first_state =
        static_cast<StepId>(std::ranges::find_if(body_.steps, &Step::as<Scan>) - body_.steps.begin());
    auto after_scan = std::ranges::lower_bound(stepping_, first_state);
    tile_.for_chunks(own_chunks(done), [&] {
      load_chunk(stepping_loads_);
      if (!s_.has_adjacent_chunks()) seed();
      for (const Store& store : stores_) tile_.declare(store);
      for (StepId id : groups_) {
        const State state = state_of(body_, body_.steps[id], s_.wide);
        source_.line("{} group{}[] = {{{{{}}}}};", state.type, id, state.identity);
      }
      for_points(stepping_, [&] {
        std::for_each(stepping_.begin(), after_scan, [&](StepId id) { tile_.compute(id); });
        name_state(scan_.before);
        write_step(fmt::format("state[{0}] = Span::step(state[{0}], ", row()));
        name_state(scan_.after);
        std::for_each(after_scan, stepping_.end(), [&](StepId id) { tile_.compute(id); });
        for (const Store& store : stores_) tile_.collect(store);
        for (StepId id : groups_)
          source_.line("group{}[0].add({});", id, tile_.value(body_.steps[id].operands[0]));
      });
      for (const Store& store : stores_) tile_.write(store, false);
      if (!groups_.empty()) store_groups();
      store_channels();
    });
  }

  // Every thread of a group gets its result, and stores the same value.
  void store_groups() {
    for (StepId id : groups_) tile_.merge_group(id, s_.fits_exactly);
    for (const Store& store : group_stores_) tile_.declare(store);
    source_.block("/* once for the group */", [&] {
      for_points(after_groups_, [&] {
        for (StepId id : groups_) tile_.compute(id);
        for (StepId id : after_groups_) tile_.compute(id);
        for (const Store& store : group_stores_) tile_.collect(store);
      });
    });
    for (const Store& store : group_stores_) tile_.write(store, false);
  }

  // The thread that takes the final step has the last state.
  void store_channels() {
    if (final_stores_.empty()) return;
    std::string is_final = scan_.reverse ? "col <= 0" : fmt::format("col + {} >= end", s_.col_width);
    source_.block(fmt::format("if (has_row && {})", is_final), [&] {
      for (const Store& store : final_stores_) tile_.declare(store);
      tile_.for_rows([&] {
        name_state(scan_.last);
        for (StepId id = 0; id < std::ssize(body_.steps); ++id) {
          if (body_.steps[id].phase > 0 && id != scan_.last && is_direct_[id]) tile_.compute(id);
        }
        for (const Store& store : final_stores_) tile_.collect(store);
      });
      for (const Store& store : final_stores_) tile_.write(store, false);
    });
  }

  const Body& body_;
  const Recurrence& scan_;
  const ScanSchedule& s_;
  Source source_;
  TilePrinter tile_;
  std::string_view index_;
  std::vector<bool> is_direct_;
  StepIds loads_, held_, summing_, stepping_, groups_, after_groups_;
  StepIds summing_loads_, stepping_loads_;  // Those that each pass makes in place.
  std::vector<Store> stores_, group_stores_, final_stores_;
};

}  // namespace

int64_t board_bytes(const Body& body, const Recurrence& scan, const ScanSchedule& s) {
  int64_t words = s.row_blocks() * s.parts * s.rows_per_block() * posted_words(body, scan);
  return s.parts > 1 ? kTicketBytes + words * size_of(i64) : 0;
}

Launch write_scan_kernel(const Body& body, const Recurrence& scan, const ScanSchedule& schedule,
                         const std::string& name) {
  return ScanSkeleton(body, scan, schedule).write(name);
}

}  // namespace fusewright::cudagen
