// The one CUDA skeleton: find the thread's place, then take a pass along the columns for each phase.

#include "compiler/cuda/emit.h"

#include <algorithm>
#include <bit>

#include "compiler/cuda/expressions.h"
#include "compiler/cuda/one_pass.h"
#include "compiler/cuda/tile.h"

namespace fusewright::cudagen {
namespace {

using namespace fusion;

constexpr int64_t kMaxBlocks = (int64_t{1} << 31) - 1;
// No state is larger, or more strictly aligned.
constexpr int kScratchAlignment = 32;

// Where each reduction of a split body leaves its partial states, as [part][row].
struct Scratch {
  std::map<StepId, int64_t> offsets;
  int64_t bytes = 0;
};

class Skeleton {
 public:
  Skeleton(const Body& body, const Schedule& schedule, const Passes& passes, const Scratch& scratch)
      : body_(body),
        s_(schedule),
        passes_(passes),
        scratch_(scratch),
        source_(schedule.wide),
        tile_(source_, body, schedule),
        index_(source_.index_type()),
        ready_(body.steps.size()) {}

  // Writes passes [first, last].
  Launch write(const std::string& name, int first, int last) && {
    const Pass& pass = passes_.list[first];
    is_parted_ = is_map() || (is_split() && !(pass.reductions.empty() && pass.stores.empty()));
    place_block(first);
    place_thread();
    for (int phase = first; phase <= last; ++phase) write_pass(phase);
    if (last == body_.phases()) store_rows();

    std::vector<std::string> comment = summarize(body_);
    comment.push_back("Schedule: " + describe_bucket(s_) + ".");
    if (is_split()) comment.push_back(fmt::format("Launch {} of {}.", first + 1, passes_.list.size()));
    Launch launch = std::move(source_).finish(name, comment, s_.max_threads);
    launch.schedule = to_string(s_);
    launch.threads = s_.threads();
    launch.blocks = s_.row_blocks() * (is_parted_ ? s_.parts() : 1);
    if (launch.blocks > kMaxBlocks)
      throw Error("{}: {} blocks are more than one launch allows", name, launch.blocks);
    return launch;
  }

 private:
  bool is_map() const { return body_.phases() == 0; }
  bool is_split() const { return !scratch_.offsets.empty(); }
  bool has_rows() const { return s_.row_axes > 0; }
  bool spans_warps() const { return s_.variable == Schedule::Variable::warps; }
  // Memory that an earlier pass read is likeliest to be in L2 at its far end.
  bool rereads(int phase) const { return s_.loops && phase > 0 && phase == body_.phases(); }
  std::string rows() { return has_rows() ? source_.index_parameter("rows", s_.rows) : "1"; }
  std::string cols() { return source_.index_parameter("cols", s_.cols); }

  void place_block(int phase) {
    source_.line("const {} block = {};", index_,
                 rereads(phase) && is_parted_ ? "gridDim.x - 1 - blockIdx.x" : "blockIdx.x");
    if (!is_parted_) return;
    if (!has_rows()) return source_.line("const {} part = block;", index_);
    // Neighbouring blocks should touch neighbouring memory.
    auto [slow, fast] = is_map() ? std::pair("row_block", "part") : std::pair("part", "row_block");
    int64_t count = is_map() ? s_.parts() : s_.row_blocks();
    std::string name = fmt::format("{}s", fast);
    std::string quotient = source_.quotient("block", count, name);
    source_.line("const {0} {1} = {2}, {3} = block - {1} * {4};", index_, slow, quotient, fast,
                 source_.index_parameter(name, count));
  }

  void place_thread() {
    if (s_.variable == Schedule::Variable::lanes) {
      source_.parameter("int", "lane_bits",
                        {Parameter::Kind::fixed, 0, std::countr_zero(unsigned(s_.lanes))});
    } else {
      source_.line("constexpr int lane_bits = {};", std::countr_zero(unsigned(s_.lanes)));
    }
    source_.line("const int lanes = 1 << lane_bits, warps = {};",
                 spans_warps() ? "blockDim.x / 32" : fmt::to_string(s_.warps));
    source_.line("const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;");
    if (s_.rows_are_fastest) {
      source_.line("const int x = lane >> (5 - lane_bits), y = lane & (31 >> lane_bits);");
    } else {
      source_.line("const int x = lane & (lanes - 1){};",
                   has_rows() || !is_map() ? ", y = lane >> lane_bits" : "");
    }
    std::string warp_x = s_.row_warps == 1 ? "warp" : "warp % warps";
    std::string part = !is_parted_ ? ""
                       : is_map()  ? fmt::format("part * {} + ", s_.span)
                                   : "part * " + span() + " + ";
    source_.line("const {} first_col = {}({} * {} * lanes + x) * {};", index_, part, warp_x, s_.chunks,
                 s_.col_width);
    if (is_map() && !has_rows()) return;

    std::string warp_y = s_.row_warps == 1 ? "" : fmt::format(" * {} + warp / warps", s_.row_warps);
    source_.line("const {} own_row = (({}{}) * (32 >> lane_bits) + y) * {};", index_,
                 !is_parted_  ? "block"
                 : has_rows() ? "row_block"
                              : "0",
                 warp_y, s_.row_width);
    // A thread past the last row still takes part in the shuffles, but has no columns.
    source_.line("const bool has_row = own_row < {};", rows());
    source_.line("const {0} row = has_row ? own_row : 0, end = has_row ? {1} : 0;", index_, cols());
    if (is_map()) return;
    source_.line("const int mask = {};", s_.rows_are_fastest ? "31 & ~(31 >> lane_bits)" : "lanes - 1");
    if (!spans_warps()) return;
    int bytes = 0;
    for (const Step& step : body_.steps)
      bytes = std::max(bytes, step.as<Reduce>() ? state_of(body_, step, s_.wide).bytes : 0);
    source_.line("__shared__ u64 exchange[2][{}];",
                 (s_.max_threads / s_.lanes * s_.row_width * bytes + 7) / 8);
  }

  std::string span() { return source_.index_parameter("span", s_.span); }

  template <class Write>
  void for_rows(Write write) {
    source_.block(unrolled("r", s_.row_width), write);
  }
  std::string state(std::string_view prefix, StepId id) const {
    return fmt::format("{}{}[{}]", prefix, id, s_.row_width > 1 ? "r" : "0");
  }

  void begin_states(std::string_view prefix, StepId id) {
    State kind = state_of(body_, body_.steps[id], s_.wide);
    source_.line("{} {}{}[{}];", kind.type, prefix, id, s_.row_width);
    source_.line("UNROLL for (auto& state : {}{}) state = {{{}}};", prefix, id, kind.identity);
  }

  void merge_threads(StepId id) {
    if (!spans_warps()) return source_.line("merge_lanes(state{}, mask);", id);
    source_.line("merge_block(state{}, {{{}}}, mask, x, y, lanes, exchange[{}]);", id,
                 state_of(body_, body_.steps[id], s_.wide).identity, exchanges_++ % 2);
  }

  std::string partial(StepId id, std::string_view part) {
    std::string base = source_.parameter("u64*", fmt::format("partials{}", id),
                                         {Parameter::Kind::scratch, 0, scratch_.offsets.at(id)});
    return fmt::format("reinterpret_cast<{}*>({})[i64({}) * {} + row{}]",
                       state_of(body_, body_.steps[id], s_.wide).type, base, part, rows(),
                       s_.row_width > 1 ? " + r" : "");
  }

  void merge_parts(StepId id) {
    begin_states("state", id);
    std::string header = fmt::format("for (int p = warp % warps * lanes + x; p < {}; p += warps * lanes)",
                                     source_.index_parameter("parts", s_.parts()));
    source_.block(header, [&] {
      for_rows([&] { source_.line("{}.merge({});", state("state", id), partial(id, "p")); });
    });
    merge_threads(id);
  }

  // What is the same along a row is worked out once, when first needed.
  void prepare_rows(const Pass& pass) {
    std::vector<StepId> computed;
    for (StepId id : pass.row_steps) {
      if (ready_[id] || tile_.is_written_in_place(id)) continue;
      ready_[id] = true;
      if (body_.steps[id].as<Reduce>() && is_split()) merge_parts(id);
      if (body_.steps[id].varies == 0 && body_.steps[id].phase == 0 && !body_.steps[id].as<Load>()) {
        tile_.compute(id);
        continue;
      }
      bool is_load = body_.steps[id].as<Load>();
      if (is_load || s_.row_width > 1 || body_.steps[id].as<Reduce>()) tile_.declare(id, false);
      is_load ? tile_.load(id, false) : computed.push_back(id);
    }
    if (computed.empty()) return;
    for_rows([&] {
      for (StepId id : computed) {
        body_.steps[id].as<Reduce>() ? source_.line("{} = {}.result();", tile_.value(id), state("state", id))
                                     : tile_.compute(id);
      }
    });
  }

  template <class Write>
  void for_chunks(Write write) {
    std::string loop = s_.chunks > 1 ? unrolled("k", s_.chunks) + " " : "";
    std::string chunk = s_.chunks > 1 ? fmt::format(" + k * lanes * {}", s_.col_width) : "";
    std::string end = is_map() && !has_rows() ? cols() : "end";
    std::string col = fmt::format("first_col{}{}", s_.loops ? " + done" : "", chunk);
    source_.block(fmt::format("{}if ({} col = {}; col < {})", loop, index_, col, end), [&] {
      if (tile_.is_ragged())
        source_.line("const int count = min({} - col, {}({}));", end, index_, s_.col_width);
      write();
    });
  }

  void write_points(const Pass& pass, bool is_last) {
    for (const Store* store : pass.stores) tile_.declare(*store);
    for (StepId id : pass.steps) tile_.draw(id);
    for_rows([&] {
      source_.block(unrolled("c", s_.col_width), [&] {
        for (StepId id : pass.steps) tile_.compute(id);
        for (StepId id : pass.reductions) {
          std::vector<std::string> operands;
          for (StepId operand : body_.steps[id].operands) operands.push_back(tile_.value(operand));
          source_.line("{}.add({});", state(is_staged(id) ? "step" : "state", id), fmt::join(operands, ", "));
        }
        for (const Store* store : pass.stores) tile_.collect(*store);
      });
    });
    for (const Store* store : pass.stores) tile_.write(*store, is_last);
  }

  // A long float sum adds each step's elements apart first, which keeps its error small.
  bool is_staged(StepId id) const {
    const Reduce& reduce = *body_.steps[id].as<Reduce>();
    return s_.loops && is_floating(body_.steps[id].dtype) && reduce.combiner == ir::Combiner::sum &&
           reduce.term == Reduce::Term::element;
  }

  // All loads are issued before any is used, unless their tiles would not fit in registers together.
  void write_step(const Pass& pass, bool is_last) {
    bool loads_ahead = s_.chunks > 1 && (s_.row_width == 1 || s_.col_width == 1 || s_.loops);
    auto load = [&](StepId id) {
      tile_.load(id, is_last && (body_.steps[id].varies & ~body_.reduced_axes() || !has_rows()));
    };
    auto is_ahead = [&](StepId id) {
      return loads_ahead && (s_.loops || is_map() || passes_.held[id] || &pass == passes_.list.data());
    };
    for (StepId id : pass.loads) {
      if (is_ahead(id) && !passes_.held[id]) tile_.declare(id, true);
    }
    if (std::ranges::any_of(pass.loads, is_ahead)) {
      for_chunks([&] {
        for (StepId id : pass.loads) {
          if (is_ahead(id)) load(id);
        }
      });
    }
    for_chunks([&] {
      for (StepId id : pass.loads) {
        if (is_ahead(id)) continue;
        if (!passes_.held[id]) tile_.declare(id, false);
        load(id);
      }
      write_points(pass, is_last);
    });
  }

  void write_loop(const Pass& pass, int phase) {
    std::string step = fmt::format("warps * lanes * {}", s_.chunks * s_.col_width);
    std::string header =
        rereads(phase)
            ? fmt::format("for ({0} done = {1} - {2}; done >= 0; done -= {2})", index_, span(), step)
            : fmt::format("for ({} done = 0; done < {}; done += {})", index_, span(), step);
    source_.block("_Pragma(\"unroll 1\") " + header, [&] {
      for (StepId id : pass.reductions) {
        if (is_staged(id)) begin_states("step", id);
      }
      write_step(pass, rereads(phase));
      for (StepId id : pass.reductions) {
        if (is_staged(id))
          for_rows([&] { source_.line("{}.merge({});", state("state", id), state("step", id)); });
      }
    });
  }

  void write_pass(int phase) {
    const Pass& pass = passes_.list[phase];
    source_.line("");
    prepare_rows(pass);
    if (pass.reductions.empty() && pass.stores.empty()) return;
    for (const auto* ids : {&pass.loads, &pass.steps}) {
      for (StepId id : *ids) {
        if (passes_.held[id] && !ready_[id] && !tile_.is_written_in_place(id)) tile_.declare(id, true);
        ready_[id] = true;
      }
    }
    for (StepId id : pass.reductions) begin_states("state", id);
    if (s_.loops) {
      write_loop(pass, phase);
    } else {
      source_.block(is_map() ? "" : fmt::format("/* pass {} */", phase + 1),
                    [&] { write_step(pass, false); });
    }
    for (StepId id : pass.reductions) merge_threads(id);
    if (!is_split() || pass.reductions.empty()) return;
    source_.block("if (has_row && x == 0 && warp % warps == 0)", [&] {
      for (StepId id : pass.reductions)
        for_rows([&] { source_.line("{} = {};", partial(id, "part"), state("state", id)); });
    });
  }

  void store_rows() {
    for (const Store& store : body_.stores) {
      if (!body_.once_per_row(store)) continue;
      source_.block("if (has_row && first_col == 0)", [&] {
        tile_.declare(store);
        for_rows([&] { tile_.collect(store); });
        tile_.write(store, false);
      });
    }
  }

  const Body& body_;
  const Schedule& s_;
  const Passes& passes_;
  const Scratch& scratch_;
  Source source_;
  TilePrinter tile_;
  std::string_view index_;
  std::vector<bool> ready_;  // Steps whose registers are declared for the rest of the kernel.
  bool is_parted_ = false;   // Blocks divide the columns between them.
  int exchanges_ = 0;
};

int64_t bytes_of(const Body& body, const Pass& pass) {
  int64_t bytes = 0;
  for (StepId id : pass.loads) bytes += bytes_moved(body, body.accesses[body.steps[id].as<Load>()->access]);
  for (const Store* store : pass.stores) bytes += bytes_moved(body, body.accesses[store->access]);
  return bytes;
}

Launches emit(const Body& body, const Schedule& schedule, const std::string& name) {
  Passes passes = plan_passes(body, schedule);
  Scratch scratch;
  if (body.phases() == 0 || schedule.parts() == 1) {
    Launch launch = Skeleton(body, schedule, passes, scratch).write(name, 0, body.phases());
    launch.bytes = bytes_moved(body);
    return {{std::move(launch)}};
  }
  for (const Pass& pass : passes.list) {
    for (StepId id : pass.reductions) {
      int64_t bytes = schedule.rows * schedule.parts() * state_of(body, body.steps[id], schedule.wide).bytes;
      scratch.offsets[id] = scratch.bytes;
      scratch.bytes += (bytes + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
    }
  }
  Launches launches{{}, scratch.bytes};
  for (int phase = 0; phase <= body.phases(); ++phase) {
    Launch launch = Skeleton(body, schedule, passes, scratch)
                        .write(fmt::format("{}_pass{}", name, phase + 1), phase, phase);
    launch.bytes = bytes_of(body, passes.list[phase]) + scratch.bytes;
    launches.list.push_back(std::move(launch));
  }
  return launches;
}

}  // namespace

Launches emit(const Body& body, const Target& target, const std::string& name) {
  Schedule schedule = choose_schedule(body, target);
  return schedule.loops ? emit(with_one_pass_statistics(body), schedule, name) : emit(body, schedule, name);
}

}  // namespace fusewright::cudagen
