#include "compiler/cuda/placement.h"

#include <algorithm>
#include <bit>

#include "compiler/cuda/expressions.h"

namespace fusewright::cudagen {

using namespace fusion;

void Placement::place_block(bool backwards) {
  const std::string_view index = source_.index_type();
  source_.line("const {} block = {};", index, own_block(backwards));
  if (!is_parted_) return;
  if (s_.row_axes == 0 && s_.mode != Mode::grid) return source_.line("const {} part = block;", index);
  // Neighbouring blocks should touch neighbouring memory.
  bool parts_are_fastest = s_.mode != Mode::split;
  auto [slow, fast] = parts_are_fastest ? std::pair(s_.mode == Mode::grid ? "own_team" : "row_block", "part")
                                        : std::pair("part", "row_block");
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
    return source_.line("const {0} first_col = {0}({1}) * {2} + {3};", source_.index_type(),
                        own_block(backwards), s_.cols_per_step(),
                        times(times("warp", s_.chunks) + " * lanes + lane", s_.col_width));
  }
  place_block(backwards);
  if (s_.across > 0) return place_wrapped_thread();
  int lane_bits = std::countr_zero(static_cast<unsigned>(s_.lanes));
  if (s_.leaves_to_launch(Schedule::Variable::lanes)) {
    source_.parameter("int", "lane_bits", {Parameter::Kind::fixed, 0, lane_bits});
  } else {
    source_.line("constexpr int lane_bits = {};", lane_bits);
  }
  source_.line("const int lanes = 1 << lane_bits, warps = {};",
               s_.leaves_to_launch(Schedule::Variable::warps) ? "blockDim.x / 32" : fmt::to_string(s_.warps));
  source_.line("const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;");
  if (s_.rows_are_fastest()) {
    source_.line("const int x = lane >> (5 - lane_bits), y = lane & (31 >> lane_bits);");
  } else {
    source_.line("const int x = lane & (lanes - 1), y = lane >> lane_bits;");
  }
  // The parts of a row take its steps in turn, so that blocks which run together read neighbouring memory.
  std::string first =
      is_parted_ ? times("part * warps * lanes", int64_t{s_.chunks} * s_.col_width) + " + " : "";
  bool has_one_warp = !s_.leaves_to_launch(Schedule::Variable::warps) && s_.warps == 1;
  std::string warp = times(s_.row_warps == 1 ? "warp" : "warp % warps", s_.chunks);
  source_.line("const {} first_col = {}{};", source_.index_type(), first,
               times(has_one_warp ? "x" : warp + " * lanes + x", s_.col_width));
}

void Placement::place_wrapped_thread() {
  source_.parameter("int", "across", {Parameter::Kind::fixed, 0, s_.across});
  source_.line("const int lanes = blockDim.x / across, warps = blockDim.x / 32, warp = threadIdx.x / 32;");
  source_.line("const int x = threadIdx.x / across, y = threadIdx.x % across;");
  source_.line("const {} first_col = {} + x;", source_.index_type(), times("part * lanes", s_.chunks));
}

void Placement::place_row(std::string_view row_block) {
  if (s_.across > 0) {
    source_.line("const {} own_row = x < lanes ? {} : rows;", source_.index_type(),
                 times(fmt::format("({} * across + y)", row_block), s_.row_width));
    return tile_.claim_row();
  }
  std::string row(row_block);
  if (s_.row_warps > 1) row = fmt::format("({} * {} + warp / warps)", row, s_.row_warps);
  row = row == "0" ? "y" : row + " * (32 >> lane_bits) + y";
  source_.line("const {} own_row = {};", source_.index_type(), times(row, s_.row_width));
  tile_.claim_row();
}

void Placement::place_row() {
  if (!is_flat()) place_row(!is_parted_ ? "block" : s_.row_axes > 0 ? "row_block" : "0");
}

void Placement::place_warp() {
  const std::string cols = source_.index_parameter("cols", s_.cols);
  if (is_flat()) {
    source_.line("const {} first_point = first_col - {};", source_.index_type(), times("lane", s_.col_width));
    return source_.line("const int points = max(min({} - first_point, {}({})), {}(0));", cols,
                        source_.index_type(), kWarpSize * s_.chunks * s_.col_width, source_.index_type());
  }
  source_.line("const {0} first_row = min(own_row - y, rows), first_point = first_row * {1};",
               source_.index_type(), cols);
  source_.line("const int points = min(rows - first_row, {}(32 >> lane_bits)) * {};", source_.index_type(),
               cols);
}

void Placement::prefetch(const std::vector<StepId>& loads) {
  source_.block("/* for the block that will take this one's place */", [&] {
    place_row(fmt::format("(block + {})", source_.index_parameter("blocks_ahead", s_.blocks_ahead)));
    tile_.prefetch(chunks(), loads);
  });
}

Chunks Placement::chunks(std::string_view later) {
  return {fmt::format("first_col{}{}{}{}", s_.aligned_to ? " - shift" : "", s_.loops() ? " + done" : "",
                      later, s_.chunks > 1 ? " + " + times("k * lanes", s_.col_width) : ""),
          s_.fits_exactly ? ""
          : is_flat()     ? source_.index_parameter("cols", s_.cols)
                          : "end"};
}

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
    } else if (const Step& step = body.steps[id];
               step.as<Load>() && step.phase == 0 && step.varies && !(step.varies & body.reduced_axes())) {
      for_rows_.push_back(id);
    }
  }
  for (const Store& store : body.stores) {
    if (body.is_across(store)) sums_.push_back(&store);
  }
}

bool RowLoop::provides(StepId load) const {
  return std::ranges::count(own_, load) + std::ranges::count(for_rows_, load) +
             std::ranges::count(shared_, load) >
         0;
}

void RowLoop::load_next(std::string_view comment, std::string_view row_block) {
  if (own_.empty()) return;
  source_.block(comment, [&] {
    placement_.place_row(row_block);
    for (StepId id : for_rows_) tile_.load(id, false, "next");
    tile_.load(placement_.chunks(), own_, false, "next");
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
  if (own_.empty()) for_rows_.clear();
  for (StepId id : own_) tile_.declare(id, true, "next");
  for (StepId id : for_rows_) tile_.declare(id, false, "next");
  for (StepId id : shared_) tile_.declare(id, true);
  load_next("/* the first row */", own_block());
  if (!shared_.empty()) {
    source_.block("/* what all rows share */", [&] {
      placement_.place_row(own_block());
      tile_.load(placement_.chunks(), shared_, false);
    });
  }
  std::string loop = fmt::format("for ({} row_block = {}; row_block < {}; row_block += {})", index,
                                 own_block(), source_.index_parameter("row_blocks", s_.row_blocks()), blocks);
  source_.block(loop, [&] {
    for (StepId id : own_) tile_.take_next(id, true);
    for (StepId id : for_rows_) tile_.take_next(id, false);
    load_next("/* the next row */", fmt::format("(row_block + {}({}))", index, blocks));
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
    if (s_.rows_are_fastest()) tile_.merge_sum_down_rows(*sum);
    source_.block(s_.rows_are_fastest() ? "if (y == 0)" : "", [&] {
      tile_.for_chunks(placement_.chunks(), [&] {
        tile_.write_sum(*sum, has_several_rows ? sums : totals,
                        has_several_rows ? "(own_row - first_row)" : "block");
      });
    });
    if (has_several_rows)
      source_.line(
          "merge_rows(&{0}[block * cols], {1}, min(rows - first_row, block_rows), cols, []({2} a, {2} b) -> "
          "{2} {{ return {3}; }});",
          totals, sums, c_type(body_.steps[sum->value].dtype), c_merge(body_.steps[sum->value], "a", "b"));
  }
}

TeamLoop::TeamLoop(Source& source, TilePrinter& tile, Placement& placement, const Body& body,
                   const Schedule& schedule, const RegisterPlan& passes)
    : source_(source), placement_(placement), body_(body), s_(schedule) {
  for (StepId id : repeated_loads(body, passes)) {
    units_[id] = {units_per_step_, static_cast<int>(ir::ceil_div(tile.bytes_of(id), kVectorBytes))};
    units_per_step_ += units_[id].second;
  }
  kept_steps_ = std::min<int64_t>(
      (s_.shared_bytes - source.shared_bytes()) / (units_per_step_ * kVectorBytes * s_.threads()),
      ir::ceil_div(s_.steps(), s_.parts));
}

void TeamLoop::write(const std::function<void()>& write_row) {
  source_.line("extern __shared__ uint4 kept[];");

  source_.block(fmt::format("ROLLED for ({} row_block = own_team; row_block < {}; row_block += {})",
                            source_.index_type(), source_.index_parameter("row_blocks", s_.row_blocks()),
                            source_.index_parameter("teams", s_.looping_blocks)),
                [&] {
                  placement_.place_row("row_block");
                  write_row();
                });
}

void TeamLoop::load(const Loads& loads, int phase, const std::function<void(const Loads&)>& from_memory) {
  Loads kept, others;
  for (StepId id : loads) (units_.contains(id) ? kept : others).push_back(id);
  from_memory(phase == 0 ? loads : others);
  if (kept.empty()) return;

  source_.line("const int step = {};",
               source_.quotient("done", s_.parts * s_.cols_per_step(), "cols_per_round"));
  source_.block(fmt::format("if (step < {})", source_.index_parameter("kept_steps", kept_steps_)), [&] {
    source_.line("const Stash<{}> stash = {{&kept[step * {} + threadIdx.x]}};", s_.threads(),
                 units_per_step_ * s_.threads());
    for (StepId id : kept)
      source_.line("stash.{}<{}, {}>(x{});", phase == 0 ? "put" : "take", units_[id].first, units_[id].second,
                   id);
  });
  if (phase > 0) source_.block("else", [&] { from_memory(kept); });
}

void TeamLoop::meet(int phase, const std::function<void()>& condense) {
  const std::string meeting =
      fmt::format("&{}[(row_block * {} + {}) * {}]",
                  source_.parameter("u32*", "meetings", {Parameter::Kind::buffer, kScratchBuffer, 0}),
                  body_.phases(), phase, kMeetingWords);
  source_.line("arrive_at({});", meeting);

  source_.line("await_parts({}, parts);", meeting);
  if (s_.condensed_phases == 0) return;
  source_.block(fmt::format("for ({0} at = row_block * {1} + warp * parts + part; at < min((row_block + 1) * "
                            "{1}, rows); at += warps * parts)",
                            source_.index_type(), s_.rows_per_block()),
                condense);
  source_.line("arrive_at({});", meeting);
  source_.line("await_parts({}, 2 * parts);", meeting);
}

void TeamLoop::describe(Launch& launch) const {
  launch.cooperative = true;
  launch.shared_bytes = static_cast<int>(kept_steps_) * units_per_step_ * kVectorBytes * s_.threads();
  const int64_t steps_read_again = std::max<int64_t>(s_.steps() - kept_steps_ * s_.parts, 0);
  for (const auto& [id, units] : units_)
    launch.bytes += bytes_moved(body_, body_.access_of(body_.steps[id])) / s_.steps() * steps_read_again;
}

}  // namespace fusewright::cudagen
