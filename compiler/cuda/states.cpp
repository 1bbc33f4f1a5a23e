#include "compiler/cuda/states.h"

#include <algorithm>
#include <utility>

#include "compiler/cuda/expressions.h"
#include "compiler/ir/shape.h"

namespace fusewright::cudagen {

using fusion::StepId;

namespace {

constexpr int kWordBytes = 8;
// Sibling reductions share a barrier while their states fit in this. Two such areas fit in static memory.
constexpr int kMaxExchangeWords = 16 * 1024 / kWordBytes;
// Of a wrapped thread's states, this much passes through shared memory at a time.
constexpr int kWrappedBytes = 32;

}  // namespace

int StatePrinter::shared_words(StepId id) const {
  int states = schedule_.max_threads / schedule_.lanes * schedule_.row_width;
  return static_cast<int>(
      ir::ceil_div(int64_t{states} * state_of(body_, body_.steps[id], schedule_.wide).bytes, kWordBytes));
}

void StatePrinter::prepare() {
  if (schedule_.across > 0) {
    const int bytes = schedule_.max_threads * kWrappedBytes;
    return source_.shared(fmt::format("u64 exchange[{}];", bytes / kWordBytes), bytes);
  }
  source_.line("const int mask = {};",
               schedule_.rows_are_fastest() ? "31 & ~(31 >> lane_bits)" : "lanes - 1");
  if (!spans_warps()) return;
  for (const PassPlan& pass : passes_.list) {
    int words = 0;
    for (StepId id : pass.reductions) {
      words += shared_words(id);
      exchange_words_ = std::max({exchange_words_, shared_words(id), std::min(words, kMaxExchangeWords)});
    }
  }
  source_.line("const Team team = {{x, y, lanes, mask}};");
  source_.shared(
      fmt::format("u64 exchange[2][{}];  // Used in turn, so that one barrier is enough.", exchange_words_),
      2 * kWordBytes * exchange_words_);
  if (schedule_.mode != Mode::cluster) return;
  for (const PassPlan& pass : passes_.list) {
    for (StepId id : pass.reductions) {
      source_.line("__shared__ Inbox<{}, {}, {}, {}> inbox{};",
                   state_of(body_, body_.steps[id], schedule_.wide).type, schedule_.parts,
                   schedule_.row_width, kWarpSize / schedule_.lanes, id);
      source_.line("inbox{}.open();", id);
    }
  }
  source_.line("announce_inboxes();");
}

void StatePrinter::begin(StepId id, std::string_view prefix) {
  State kind = state_of(body_, body_.steps[id], schedule_.wide);
  if (schedule_.row_width == 1)
    return source_.line("{} {}{}[] = {{{{{}}}}};", kind.type, prefix, id, kind.identity);
  source_.line("{} {}{}[{}];", kind.type, prefix, id, schedule_.row_width);
  source_.line("UNROLL for (auto& state : {}{}) state = {{{}}};", prefix, id, kind.identity);
}

std::string StatePrinter::state(StepId id, std::string_view prefix) const {
  return fmt::format("{}{}[{}]", prefix, id, schedule_.row_width > 1 ? "r" : "0");
}

void StatePrinter::exchange(std::span<const StepId> ids,
                            const std::function<std::string(StepId, const std::string&)>& gather) {
  for (StepId id : ids) source_.line("merge_lanes(state{}, mask);", id);
  while (spans_warps() && !ids.empty()) {
    std::vector<std::string> gathers;
    for (int used = 0; !ids.empty() && used + shared_words(ids[0]) <= exchange_words_; ids = ids.subspan(1)) {
      std::string area = fmt::format("&exchange[{}][{}]", barriers_ % 2, used);
      source_.line("team.share(state{}, {});", ids[0], area);
      gathers.push_back(gather(ids[0], area));
      used += shared_words(ids[0]);
    }
    source_.line("__syncthreads();");
    ++barriers_;
    for (const std::string& line : gathers) source_.line("{}", line);
  }
}

void StatePrinter::merge_threads(std::span<const StepId> ids, bool first_warp_only) {
  exchange(ids, [&](StepId id, const std::string& area) {
    return fmt::format("{}team.gather(state{}, {}, {{{}}}, warps);", first_warp_only ? "if (warp == 0) " : "",
                       id, area, state_of(body_, body_.steps[id], schedule_.wide).identity);
  });
}

void StatePrinter::merge_cluster(std::span<const StepId> ids) {
  if (ids.empty()) return;
  if (!std::exchange(has_met_cluster_, true)) source_.line("await_inboxes();");
  for (StepId id : ids) source_.line("if (warp == 0) inbox{0}.send(state{0}, team, part);", id);
  for (StepId id : ids) {
    source_.line("inbox{0}.receive(state{0}, team, {{{1}}});", id,
                 state_of(body_, body_.steps[id], schedule_.wide).identity);
  }
}

void StatePrinter::end_iteration() {
  // Otherwise the next iteration would start on the area that this one ended on.
  if (barriers_ % 2 == 1) source_.line("__syncthreads();");
}

// Scratch holds the states as [part][row].
std::string StatePrinter::partials(StepId id, int64_t scratch_offset) {
  source_.index_parameter("rows", schedule_.rows);
  return source_.parameter(state_of(body_, body_.steps[id], schedule_.wide).type + "*",
                           fmt::format("partials{}", id),
                           {Parameter::Kind::buffer, kScratchBuffer, scratch_offset});
}

void StatePrinter::write_partials(std::span<const StepId> ids, const PartialOffsets& offsets) {
  if (schedule_.across > 0) {
    for (StepId id : ids) {
      const State kind = state_of(body_, body_.steps[id], schedule_.wide);
      source_.line("merge_wrapped<{}>(&{}[i64(part) * rows + {}], state{}, {{{}}}, exchange, across);",
                   ir::floor_pow2(kWrappedBytes / kind.bytes, schedule_.row_width),
                   partials(id, offsets.at(id)), times("row_block * across", schedule_.row_width), id,
                   kind.identity);
    }
    return;
  }
  if (spans_warps() && schedule_.row_width > 1) {
    return exchange(ids, [&](StepId id, const std::string& area) {
      return fmt::format(
          "merge_by_rows<{0}>(&{1}[i64(part) * rows], own_row - y * {0}, rows, {2}, 32 / lanes);",
          schedule_.row_width, partials(id, offsets.at(id)), area);
    });
  }
  merge_threads(ids, /*first_warp_only=*/true);
  for (StepId id : ids) {
    source_.block("if (has_row && x == 0 && warp % warps == 0)", [&] {
      source_.block(unrolled("r", schedule_.row_width), [&] {
        source_.line("{}[i64(part) * rows + row{}] = {};", partials(id, offsets.at(id)),
                     schedule_.row_width > 1 ? " + r" : "", state(id));
      });
    });
  }
}

void StatePrinter::condense(StepId id, int64_t scratch_offset, std::string_view row) {
  source_.line("condense(&{}[{}], rows, {}, {{{}}});", partials(id, scratch_offset), row,
               source_.index_parameter("parts", schedule_.parts),
               state_of(body_, body_.steps[id], schedule_.wide).identity);
}

void StatePrinter::merge_partials(StepId id, int64_t scratch_offset) {
  begin(id);
  if (body_.steps[id].phase <= schedule_.condensed_phases) {
    return source_.line("UNROLL for (int r = 0; r < {}; ++r) state{}[r] = {}[row + r];", schedule_.row_width,
                        id, partials(id, scratch_offset));
  }
  bool by_warp = schedule_.has_few_parts();
  std::string own = by_warp ? "x, lanes" : "warp % warps * lanes + x, warps * lanes";
  source_.line("merge_parts<{}>(state{}, &{}[row], rows, {}, {});",
               schedule_.row_width > 1 ? 1 : kPartsPerThread, id, partials(id, scratch_offset),
               source_.index_parameter("parts", schedule_.parts), own);
  by_warp ? source_.line("merge_lanes(state{}, mask);", id) : merge_threads({&id, 1});
}

}  // namespace fusewright::cudagen
