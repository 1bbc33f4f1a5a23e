#pragma once

// What the skeletons for reductions and scans share: each keeps states for the one row that it is at or, in
// columns, for each row of a strip.

#include "compiler/cpu/combine.h"
#include "compiler/cpu/holder.h"
#include "compiler/cpu/loops.h"

namespace fusewright::cpugen {

class RowWriter {
 public:
  /// `pass` is read only if the schedule is split.
  RowWriter(Context& context, Printer& printer, Loops& loops, const Value& block, const Value& pass)
      : body_(context.body),
        schedule_(context.schedule),
        code_(context.code),
        parameters_(context.parameters),
        printer_(printer),
        loops_(loops),
        block_(block),
        pass_(pass),
        in_columns_(schedule_.skeleton == Skeleton::columns),
        holder_(context, printer, loops),
        strip_axes_(in_columns_ ? schedule_.batch_axes() : 0),
        run_(in_columns_ ? schedule_.padded_run() : 1),
        width_(run_ * schedule_.batched_rows),
        pitch_(strip_axes_ ? parameters_.fixed("strip_pitch", run_) : 1) {}

 protected:
  /// Runs `body` on the one row, or on each vector of the strip.
  void on_rows(const Pass& work, const Action& body) {
    in_columns_ ? on_strips([&] { loops_.along_run_masked(work, body); }) : body();
  }
  /// Runs `body` on each strip of a batch.
  void on_strips(const Action& body) { loops_.for_each(strip_axes_, {}, body); }
  const Vector& here() const { return printer_.vector; }
  /// The rows that the loops are at.
  Vector rows() const {
    Vector own = in_columns_ ? here() : Vector{};
    if (schedule_.batch_axis < 0) return own;
    return {own.lanes, loops_.progress(schedule_.batch_axis) * pitch_ + own.first};
  }

  States on_stack(const std::string& name, const State& like) {
    return {like, [&](Element element) {
              if (schedule_.batch_axis >= 0) return parameters_.buffer(name, element, width_);
              if (schedule_.one_vector) return code_.variable(name, {element, schedule_.lanes});
              return in_columns_ ? parameters_.buffer(name, element, width_)
                                 : code_.variable(name, {element});
            }};
  }
  State get(const States& states) const { return states.get(rows().first, rows().lanes); }
  void set(const States& states, const State& state) const { states.set(rows().first, state); }

  /// Room for the states of every block.
  States in_scratch(std::string_view name, States like) {
    int64_t count = schedule_.blocks_along(body_, body_.all_axes()) * width_;
    for (Value& array : like.arrays) array = parameters_.scratch(name, count * sizeof(int64_t));
    return like;
  }
  State get(const States& states, const Value& block) { return states.get(place_in(block), rows().lanes); }
  /// Copies this block's states to scratch memory.
  void post(const States& to, const States& from) {
    on_rows({}, [&] { to.set(place_in(block_), get(from)); });
  }

  /// The blocks among which this one's rows are split.
  Range parts() {
    Value count = parameters_.fixed("parts", schedule_.blocks_along(body_, body_.reduced_axes()));
    code_.named("part");
    Value first = block_ - binary("urem", block_, count);
    return {first, first + count};
  }
  void when(std::string_view name, const Value& condition, const Action& body) {
    code_.branch(name, condition, [&] { printer_.in_scope(body); });
  }

  /// Runs `body` on each vector of the run, and then makes the work's stores.
  void along_run(const Pass& work, const Action& body, const std::vector<int>* for_next_row = nullptr) {
    loops_.along_run(work, [&] { body(), printer_.write(work); }, for_next_row);
  }
  /// Runs `body` on each run of the block's part of the rows.
  void at_each_run(const Pass& work, const Action& body) {
    hoist(work);
    loops_.for_each(body_.reduced_axes(), work, [&] { on_strips(body); });
  }
  void hoist(const Pass& work) {
    printer_.hoist(work, body_.reduced_axes() | schedule_.lane_axes() | strip_axes_);
  }

  const fusion::Body& body_;
  const Schedule& schedule_;
  Code& code_;
  Parameters& parameters_;
  Printer& printer_;
  Loops& loops_;
  std::vector<Pass> passes_ = plan_passes(body_);
  Value block_, pass_;
  bool in_columns_;
  Holder holder_;
  fusion::AxisSet strip_axes_;  ///< Along which a batch of strips lies, if there is one.

 private:
  Value place_in(const Value& block) {
    return in_columns_ ? block * parameters_.fixed("strip", width_) + rows().first : block;
  }

  int64_t run_, width_;
  Value pitch_;
};

// The skeletons for bodies with reductions. A split schedule launches its kernel once for each pass.

/// Writes all that `block` does. `pass` is read only if the schedule is split.
void write_reduction(Context& context, Printer& printer, Loops& loops, const Value& block, const Value& pass);

// The skeleton for a body with a scan. In columns, it steps a strip of channels through time. In rows, the
// lanes are consecutive steps, which are joined in registers.
//
// A split schedule is launched once for each pass, and a part of time always starts from the spans of the
// parts before it. A thread that holds all of a channel's parts finds those spans as it takes the steps, in
// the first pass. So it reads memory once, and gets the same bits as threads that share the channel.

/// The passes that `plan_passes` gives a scan.
enum ScanPass { kSpans, kSteps, kChannelStores };

/// Turns the time axis of a reverse scan around, since the skeleton only walks forward.
fusion::Body with_time_forward(fusion::Body body);

/// Writes all that `block` does, as one of the thread's `share`. `pass` is read only if the schedule is
/// split.
void write_scan(Context& context, Printer& printer, Loops& loops, const Value& block, const Range& share,
                const Value& pass);

}  // namespace fusewright::cpugen
