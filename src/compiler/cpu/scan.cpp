#include "compiler/cpu/scan.h"

#include "compiler/cpu/arithmetic.h"
#include "compiler/cpu/keeper.h"
#include "compiler/cpu/spans.h"

namespace fusewright::cpugen {
namespace {

using fusion::AxisSet, fusion::Body, fusion::StepId;

Value end_to_end(Operands vectors) {
  size_t half = vectors.size() / 2;
  if (half == 0) return vectors[0];
  Value low = end_to_end(vectors.first(half)), high = end_to_end(vectors.last(half));
  return shuffle(low, high, 2 * low.type.lanes, [](int lane) { return lane; });
}

class ScanWriter {
 public:
  ScanWriter(Context& context, Printer& printer, Loops& loops)
      : body_(context.body),
        schedule_(context.schedule),
        code_(context.code),
        parameters_(context.parameters),
        printer_(printer),
        loops_(loops),
        scan_(recurrence_of(body_).value()),
        spans_(scan_, body_.steps[scan_.input].dtype, schedule_.long_sums),
        in_columns_(schedule_.skeleton == Skeleton::columns),
        width_(in_columns_ ? schedule_.padded_run() : 1),
        keeper_(context, printer),
        state_(on_stack("state", {code_.constant({spans_.carried()}, 0)})) {}

  void write(const Value& block, const Range& share, const Value& stage) {
    if (scan_.before) supply(*scan_.before, [this] { return before_; });
    if (scan_.after) supply(*scan_.after, [this] { return after_; });
    if (scan_.last) supply(*scan_.last, [this] { return get(state_)[0]; });
    Work steps = work_of_stage(body_, ScanStage::steps);
    loops_.for_each(body_.kept_axes(), steps, [&] {
      if (in_columns_) keeper_.keep_for_strip(loops_, steps);
      if (schedule_.split) return write_part(block, share, stage);
      start_from_initial();
      walk(ScanStage::steps);
      store_channels();
    });
  }

 private:
  void write_part(const Value& block, const Range& share, const Value& stage) {
    Value parts = parameters_.fixed("parts", schedule_.blocks_along(body_, body_.reduced_axes()));
    span_ = on_stack("span", spans_.none(code_, 1));
    States all_spans = in_scratch("spans", span_), last_states = in_scratch("last", state_);
    Value done = parameters_.scratch("done", schedule_.blocks_along(body_, ~AxisSet{0}) * 8);
    auto is_stage = [&](ScanStage wanted) { return stage == stage_number(wanted); };
    auto when = [&](std::string_view name, const Value& condition, const Action& body) {
      code_.branch(name, condition, [&] { printer_.in_scope(body); });
    };

    code_.named("part");
    Value first = block - binary("urem", block, parts), end = first + parts;
    Value has_later_part = block + 1 < end;
    needs_span_ = is_stage(ScanStage::spans) & has_later_part;
    Value is_done = advance(done, Element::i64, block);
    when("claim", is_stage(ScanStage::spans), [&] {
      Value holds_first = share.begin <= first, holds_last = end <= share.end;
      store(resize(holds_first & holds_last, Element::i64, false), is_done);
    });
    Value walks_early = load({Element::i64}, is_done) != 0;
    Value walks =
        stage == select(walks_early, stage_number(ScanStage::spans), stage_number(ScanStage::steps));

    on_channels({}, [&] { set(span_, spans_.none(code_, here().lanes)); });
    when("steps", walks, [&] {
      start_from_initial();
      code_.loop("part", first, block, 1, [&](const Value& part) {
        on_channels({}, [&] {
          Value state = get(state_)[0];
          set(state_, {spans_.apply(all_spans.get(place_in(part), here().lanes), state)});
        });
      });
      walk(ScanStage::steps);
      if (scan_.last) on_channels({}, [&] { last_states.set(place_in(block), get(state_)); });
    });
    when("spans", needs_span_, [&] {
      when("shared", ~walks_early, [&] { walk(ScanStage::spans); });
      on_channels({}, [&] { all_spans.set(place_in(block), get(span_)); });
    });
    // These may overwrite what the other parts read, such as the initial state.
    when("channels", is_stage(ScanStage::channel_stores), [&] {
      if (scan_.last) on_channels({}, [&] { set(state_, last_states.get(place_in(end - 1), here().lanes)); });
      store_channels();
    });
  }

  void start_from_initial() {
    on_channels({.values = {scan_.initial}}, [&] {
      set(state_, {in_precision(splat(printer_.value(scan_.initial), here().lanes), spans_.carried())});
    });
  }

  void store_channels() {
    Work work = work_of_stage(body_, ScanStage::channel_stores);
    if (!work.stores.empty()) on_channels(work, [&] { printer_.write(work.stores); });
  }

  /// Goes through the block's stretch of time. In a split schedule, it can find the span too.
  void walk(ScanStage stage) {
    Work work = work_of_stage(body_, stage);
    bool takes_steps = stage == ScanStage::steps;
    printer_.hoist(work, body_.reduced_axes() | schedule_.lane_axes());
    loops_.for_each(body_.reduced_axes(), work, [&] {
      loops_.along_run(work, [&] {
        auto operand = [&](StepId id) { return splat(printer_.value(id), here().lanes); };
        Steps steps{operand(scan_.gate), operand(scan_.input), operand(scan_.reset)};
        code_.named("scan");
        in_columns_ ? step_channels(steps, takes_steps) : step_lanes(steps, takes_steps);
        printer_.write(work.stores);
      });
    });
  }

  void step_channels(const Steps& steps, bool takes_steps) {
    if_span_is_needed([&] { set(span_, spans_.extend(get(span_), steps)); });
    if (!takes_steps) return;
    before_ = get(state_)[0];
    after_ = spans_.step(before_, steps);
    set(state_, {after_});
  }

  /// Vectors in flight are scanned side by side, and then the state passes through each in turn.
  void step_lanes(const Steps& steps, bool takes_steps) {
    int lanes = schedule_.lanes;
    Span prefixes = spans_.prefixes(steps, lanes);
    // Idle lanes come last, so no other lane depends on them.
    const std::optional<Value>& mask = here().mask;
    Value last = mask ? intrinsic("ctpop", {resize(mask_bits(*mask), Element::i64, false)}) - 1
                      : code_.constant({Element::i64}, lanes - 1);
    std::vector<Span> vectors;
    for (int first = 0; first < here().lanes; first += lanes) {
      Span& vector = vectors.emplace_back();
      for (const Value& field : prefixes)
        vector.push_back(shuffle(field, field, lanes, [&](int lane) { return first + lane; }));
    }
    if_span_is_needed([&] {
      for (Span whole : vectors) {
        for (Value& field : whole) field = lane_of(field, last);
        span_.set(0, spans_.join(span_.get(0, 1), whole));
      }
    });
    if (!takes_steps) return;

    Value start = state_.get(0, 1)[0];
    std::vector<Value> states;
    for (const Span& vector : vectors) {
      states.push_back(spans_.apply(vector, state_.get(0, 1)[0]));
      state_.set(0, {lane_of(states.back(), last)});
    }
    after_ = end_to_end(states);
    if (int all = here().lanes; scan_.before)
      before_ = shuffle(after_, splat(start, all), all, [&](int lane) { return lane ? lane - 1 : all; });
  }

  void if_span_is_needed(const Action& body) {
    if (schedule_.split) code_.branch("span", needs_span_, body);
  }

  void supply(StepId id, const std::function<Value()>& state) {
    printer_.supply(
        id, [this, id, state] { return in_precision(state(), register_element(body_.steps[id].dtype)); });
  }

  /// Runs `body` on the one channel, or on each vector of the strip.
  void on_channels(const Work& work, const Action& body) {
    in_columns_ ? loops_.along_run_masked(work, body) : body();
  }
  const Vector& here() const { return printer_.vector; }
  State get(const States& states) const { return states.get(here().first, here().lanes); }
  void set(const States& states, const State& state) const { states.set(here().first, state); }
  /// Where scratch memory has a block's current channels.
  Value place_in(const Value& block) { return block * parameters_.fixed("strip", width_) + here().first; }
  Value stage_number(ScanStage stage) { return code_.constant({Element::i64}, static_cast<int>(stage)); }

  States on_stack(const std::string& name, const State& like) {
    return {like, [&](Element element) {
              return in_columns_ ? parameters_.buffer(name, element, width_)
                                 : code_.variable(name, {element});
            }};
  }
  States in_scratch(std::string_view name, States like) {
    int64_t count = schedule_.blocks_along(body_, ~AxisSet{0}) * width_;
    for (Value& array : like.arrays) array = parameters_.scratch(name, count * 8);
    return like;
  }

  const Body& body_;
  const Schedule& schedule_;
  Code& code_;
  Parameters& parameters_;
  Printer& printer_;
  Loops& loops_;
  fusion::Recurrence scan_;
  Spans spans_;
  bool in_columns_;
  int64_t width_;  ///< The channels that have a state at one time.
  Keeper keeper_;
  States state_, span_;
  Value needs_span_;
  Value before_, after_;  ///< The states at the current vector.
};

}  // namespace

Work work_of_stage(const Body& body, ScanStage stage) {
  fusion::Recurrence scan = recurrence_of(body).value();
  Work work;
  if (stage != ScanStage::channel_stores) work.values = {scan.gate, scan.input, scan.reset};
  for (const fusion::Store& store : body.stores)
    if (stage == (body.once_per_row(store) ? ScanStage::channel_stores : ScanStage::steps))
      work.stores.push_back(store);
  return work;
}

Body with_time_forward(Body body) {
  auto turn = [&](fusion::Affine& index) {
    index.offset += index.strides.back() * (body.extents.back() - 1);
    index.strides.back() = -index.strides.back();
  };
  for (fusion::Access& access : body.accesses) turn(access.index);
  for (fusion::Step& step : body.steps) {
    std::visit(
        [&](auto& op) {
          if constexpr (requires { op.index; }) turn(op.index);
          if constexpr (requires { op.reverse; }) op.reverse = false;
        },
        step.op);
  }
  return body;
}

void write_scan(Context& context, Printer& printer, Loops& loops, const Value& block, const Range& share,
                const Value& stage) {
  ScanWriter(context, printer, loops).write(block, share, stage);
}

}  // namespace fusewright::cpugen
