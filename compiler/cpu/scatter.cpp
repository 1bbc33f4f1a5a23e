// A scatter that adds. Each thread takes a range of the result's rows, and looks through the indices for the
// entries that name them, so a row is summed in rising position however many threads there are. Wide rows
// link their entries into lists, and are then written once. Narrow rows keep running totals instead.

#include "compiler/cpu/scatter.h"

#include <algorithm>
#include <utility>

#include "compiler/cpu/arithmetic.h"
#include "compiler/cpu/emit.h"
#include "compiler/cpu/loops.h"
#include "compiler/fusion/scatter_sum.h"
#include "compiler/fusion/unroll.h"
#include "compiler/ir/scalar.h"

namespace fusewright::cpugen {
namespace {

using fusion::ScatterSumPlan;

// A shorter row is under a cache line, and following a list to it would cost more than adding it.
constexpr int64_t kMinLinkedRow = 16;
// Every block of a line reads all of the line's indices.
constexpr int64_t kMaxScatterBlocks = 64, kElementsPerScatterBlock = 1 << 16;

bool links_entries(const ScatterSumPlan& plan) {
  return plan.is_sparse || plan.cols >= kMinLinkedRow || plan.body.rank() > plan.row_axes + 1;
}

// Lanes lie along the columns. Without any, running totals still give their results in vectors.
Schedule scatter_schedule(const ScatterSumPlan& plan, const Target& target) {
  const fusion::Body& body = plan.body;
  Schedule schedule;
  schedule.vector_bytes = target.vector_bytes;
  schedule.lanes = 1;
  if (body.rank() > (links_entries(plan) ? plan.row_axes : plan.line_axes)) {
    schedule.lane_axis = body.rank() - 1;
    schedule.lanes =
        ir::ceil_pow2(std::max<int64_t>(body.extents.back(), 4), target.vector_bytes / size_of(f32));
    schedule.one_vector = body.extents.back() <= schedule.lanes;
    if (links_entries(plan) && body.extents.back() >= kMinUnrolledRun) schedule.unroll = 4;
  }
  for (const fusion::Access& access : body.accesses)
    schedule.patterns.push_back(schedule.pattern_of(body, access.index));
  schedule.prefetched = schedule.uncached = std::vector<bool>(body.accesses.size());
  return schedule;
}

class ScatterWriter {
 public:
  ScatterWriter(const ScatterSumPlan& plan, const Schedule& schedule)
      : plan_(plan),
        context_(plan.body, schedule),
        code_(context_.code),
        printer_(context_),
        loops_(context_, printer_),
        dtype_(plan.body.steps[plan.sum].dtype),
        total_dtype_(is_floating(dtype_) ? f64 : dtype_),
        total_element_(register_element(total_dtype_)),
        run_(plan.cols > 1 ? ir::round_up(plan.body.extents.back(), schedule.lanes) : 1),
        links_(links_entries(plan)) {}

  Launch write(const std::string& name) {
    const int64_t line_rows = plan_.extent * plan_.inner;
    const int64_t work = (plan_.entries() + (plan_.is_sparse ? 0 : plan_.rows())) * plan_.cols;
    int64_t block_rows = ir::ceil_div(
        plan_.rows(), std::clamp<int64_t>(work / kElementsPerScatterBlock, 1, kMaxScatterBlocks));
    if (plan_.cols < kMinLinkedRow) block_rows = ir::round_up(block_rows, line_rows);
    const int64_t blocks = ir::ceil_div(plan_.rows(), block_rows),
                  table_rows = std::min(block_rows, line_rows);

    const Value first(&code_, {}, "%first_block"), last(&code_, {}, "%last_block");
    auto own_scratch = [&](const char* stem, Element element, int64_t count) {
      const Value all =
          context_.parameters.scratch(stem, ir::round_up(blocks * count * bits_of(element) / 8, kLineBytes));
      return advance(all, element, first * fixed("each", count));
    };
    totals_ =
        own_scratch("totals", total_element_, links_ ? run_ : run_ * table_rows + context_.schedule.lanes);
    if (links_) {
      heads_ = own_scratch("heads", Element::i64, table_rows);
      next_ = context_.parameters.scratch("next", plan_.entries() * size_of(i64));
    }
    count_ = fixed("count", plan_.count);
    inner_ = plan_.inner > 1 ? fixed("inner", plan_.inner) : code_.constant({}, 1);
    printer_.supply(plan_.entry, [this] { return entry_; });
    printer_.supply(plan_.sum,
                    [this] { return convert(load(total_type(), total_address()), total_dtype_, dtype_); });

    const Value size = fixed("block_rows", block_rows), per_line = fixed("line_rows", line_rows);
    const Value begin = first * size, end = intrinsic("smin", {last * size, fixed("rows", plan_.rows())});
    const Value first_line = binary("udiv", begin, per_line);
    code_.loop("line", first_line, binary("udiv", end + per_line - 1, per_line), 1, [&](const Value& line) {
      line_ = line;
      low_ = intrinsic("smax", {begin - line * per_line, 0});
      own_rows_ = intrinsic("smin", {end - line * per_line, per_line}) - low_;
      locate(line, 0, plan_.line_axes);
      links_ ? write_lists() : write_running_totals();
    });

    Launch launch = context_.finish(
        name, fmt::format("scatter sum, {}, {} lanes{}", links_ ? "linked lists" : "running totals",
                          context_.schedule.lanes, plan_.is_sparse ? ", only the rows that are named" : ""));
    launch.blocks = blocks;
    launch.threads = static_cast<int>(blocks);
    launch.prefers_long_runs = true;
    return launch;
  }

  int64_t scratch_bytes() const { return context_.parameters.scratch_bytes; }

 private:
  Value fixed(std::string_view name, int64_t value) { return context_.parameters.fixed(name, value); }

  /// Moves to the point with this row-major number among the axes from `first` up to `end`.
  void locate(Value number, int first, int end) {
    for (int axis = end - 1; axis > first; --axis) {
      const Value extent = fixed("extent", plan_.body.extents[axis]);
      printer_.position[axis] = binary("urem", number, extent);
      number = binary("udiv", number, extent);
    }
    if (first < end) printer_.position[first] = number;
  }

  // Rows are counted from the first of the thread's own in this line.
  void for_each_row(const std::function<void(const Value&)>& visit) {
    code_.loop("row", 0, own_rows_, 1, visit);
  }

  /// Visits the row of each entry that names one of those.
  void for_each_entry(bool backwards, bool checks, const std::function<void(const Value&)>& visit) {
    auto at_entry = [&](const Value& within) {
      within_ = within;
      locate(within, plan_.first_inner_axis, plan_.row_axes);
      Value row;
      printer_.in_scope([&] {
        row = printer_.value(plan_.index) * inner_ + within - low_;
        if (checks) printer_.write({.stores = plan_.index_checks});
      });
      code_.branch("own", compare("icmp ult", row, own_rows_), [&] { visit(row); });
    };
    code_.loop("entry", 0, count_, 1, [&](const Value& step) {
      entry_ = backwards ? count_ - 1 - step : step;
      plan_.inner > 1 ? void(code_.loop("within", 0, inner_, 1, at_entry)) : at_entry(code_.constant({}, 0));
    });
  }

  fusion::AxisSet axes_from(int first) const { return plan_.body.all_axes() >> first << first; }

  void along_run(const Pass& work, const Action& body) {
    plan_.cols > 1 ? loops_.along_run(work, body) : printer_.in_scope(body);
  }
  Type total_type() const { return {total_element_, printer_.vector.lanes}; }
  // Totals are padded to whole vectors, so they need no mask.
  Value total_address() const { return advance(row_totals_, total_element_, printer_.vector.first); }

  void clear_totals() {
    along_run({},
              [&] { store(code_.constant(total_type(), ir::convert(-0.0, total_dtype_)), total_address()); });
  }

  /// Meanwhile it fetches the rows of the entry that is `upcoming`, which lie anywhere.
  void add_entry(const std::optional<Value>& upcoming = {}) {
    const Pass work{.values = {plan_.value}, .stores = plan_.value_checks};
    std::map<int, Value> ahead;
    for (int access : upcoming ? work.accesses(plan_.body) : std::vector<int>()) {
      if (plan_.body.accesses[access].index.terms.empty() || !is_dense(context_.schedule.patterns[access]))
        continue;
      const Value entry = std::exchange(entry_, *upcoming);
      printer_.in_scope([&] { ahead[access] = printer_.start_with_terms(access); });
      entry_ = entry;
    }
    along_run(work, [&] {
      for (const auto& [access, start] : ahead) printer_.index(access).prefetch(start, printer_.vector, 2);
      const Value term = convert(printer_.value(plan_.value), dtype_, total_dtype_);
      printer_.write(work);
      const Value address = total_address();
      store(load(total_type(), address) + term, address);
    });
  }

  void write_results() {
    const Pass work{.stores = plan_.results};
    const Action write = [&] { printer_.write(work); };
    context_.schedule.lane_axis < 0 ? printer_.in_scope(write) : loops_.along_run(work, write);
  }

  void write_running_totals() {
    const int lanes = context_.schedule.lanes, rank = plan_.body.rank();
    const Value pitch = plan_.cols > 1 ? fixed("totals_pitch", run_) : code_.constant({}, 1);
    code_.loop("clear", 0, own_rows_ * pitch, lanes, [&](const Value& first) {
      store(code_.constant({total_element_, lanes}, ir::convert(-0.0, total_dtype_)),
            advance(totals_, total_element_, first));
    });
    for_each_entry(/*backwards=*/false, /*checks=*/true, [&](const Value& row) {
      row_totals_ = advance(totals_, total_element_, row * pitch);
      add_entry();
    });
    loops_.for_each(axes_from(plan_.line_axes), {}, [&] {
      Value row = code_.constant({}, 0);
      for (int axis = plan_.line_axes; axis < plan_.row_axes; ++axis) {
        row = row * fixed("extent", plan_.body.extents[axis]);
        if (axis + 1 < rank) row = row + printer_.position[axis];
      }
      row_totals_ = advance(totals_, total_element_, row * pitch);
      write_results();
    });
  }

  // A list holds positions along the scatter's axis, and ends at -1.
  void write_lists() {
    row_totals_ = totals_;
    auto head = [&](const Value& row) { return advance(heads_, Element::i64, row); };
    auto next = [&] { return advance(next_, Element::i64, (line_ * count_ + entry_) * inner_ + within_); };
    auto clear = [&](const Value& row) { store(code_.constant({}, -1), head(row)); };
    plan_.is_sparse ? for_each_entry(/*backwards=*/false, /*checks=*/false, clear) : for_each_row(clear);
    for_each_entry(/*backwards=*/true, /*checks=*/true, [&](const Value& row) {
      const Value rest = load({}, head(row));
      store(rest, next());
      store(entry_, head(row));
    });

    const Value cursor = code_.variable("cursor", {});
    auto write_row = [&](const Value& row) {
      within_ = binary("urem", low_ + row, inner_);
      locate(low_ + row, plan_.line_axes, plan_.row_axes);
      loops_.for_each(axes_from(plan_.row_axes), {}, [&] {
        clear_totals();
        store(load({}, head(row)), cursor);
        code_.loop_while(
            "listed", [&] { return (entry_ = load({}, cursor)) >= 0; },
            [&] {
              const Value later = load({}, next());
              store(later, cursor);
              if (plan_.is_sparse || plan_.cols < kMinUnrolledRun) return add_entry();
              auto head_after = [&](int rows) {
                return load({}, head(intrinsic("smin", {row + rows, own_rows_ - 1})));
              };
              const Value first = head_after(1), second = intrinsic("smax", {head_after(2), 0});
              add_entry(select(later >= 0, later, select(first >= 0, first, second)));
            });
        write_results();
      });
    };
    if (!plan_.is_sparse) return for_each_row(write_row);
    for_each_entry(/*backwards=*/false, /*checks=*/false, [&](const Value& row) {
      code_.branch("first", load({}, head(row)) == entry_, [&] { write_row(row); });
    });
  }

  const ScatterSumPlan& plan_;
  Context context_;
  Code& code_;
  Printer printer_;
  Loops loops_;
  const DType dtype_, total_dtype_;  // One running total of f32 would lose too much over a long list.
  const Element total_element_;
  const int64_t run_;
  const bool links_;

  Value totals_, heads_, next_, count_, inner_;
  Value line_, low_, own_rows_, entry_, within_, row_totals_;  // Where the loops stand.
};

}  // namespace

Launches write_scatter_sum(const fusion::Body& body, const Target& target, const std::string& name) {
  const ScatterSumPlan plan(body, target);
  const Schedule schedule = scatter_schedule(plan, target);
  Launches launches =
      plan.fill ? emit(fusion::unroll_axes(*plan.fill, target), target, name + "_fill") : Launches();
  ScatterWriter writer(plan, schedule);
  launches.list.push_back(writer.write(name));
  launches.scratch_bytes = writer.scratch_bytes();
  return launches;
}

}  // namespace fusewright::cpugen
