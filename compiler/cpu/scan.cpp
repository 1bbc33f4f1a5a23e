#include "compiler/cpu/row_writer.h"

#include <cmath>

#include "compiler/cpu/arithmetic.h"
#include "compiler/cpu/spans.h"

namespace fusewright::cpugen {
namespace {

using fusion::Body, fusion::StepId;

/// Transposes the squares that n vectors form with each n lanes, which takes no shuffle across a register's
/// halves. Doing it twice changes nothing.
std::vector<Value> with_squares_transposed(std::vector<Value> vectors) {
  const int count = static_cast<int>(vectors.size()), lanes = vectors[0].type.lanes;
  for (int distance = 1; distance < count; distance *= 2) {
    for (int k = 0; k < count; ++k) {
      if (k & distance) continue;
      const Value a = vectors[k], b = vectors[k + distance];
      vectors[k] =
          shuffle(a, b, lanes, [&](int lane) { return lane & distance ? lanes + lane - distance : lane; });
      vectors[k + distance] =
          shuffle(a, b, lanes, [&](int lane) { return lane & distance ? lanes + lane : lane + distance; });
    }
  }
  return vectors;
}

/// Splits the vectors in flight so that each lane has consecutive steps, one in each result.
std::vector<Value> steps_by_lane(const Value& value, int lanes) {
  const bool is_mask = value.type.element == Element::i1;
  const Value whole = is_mask ? resize(value, Element::i32) : value;
  std::vector<Value> vectors;
  for (int first = 0; first < whole.type.lanes; first += lanes)
    vectors.push_back(shuffle(whole, whole, lanes, [&](int lane) { return first + lane; }));
  vectors = with_squares_transposed(vectors);
  for (Value& vector : vectors) vector = is_mask ? vector < 0 : vector;
  return vectors;
}

class ScanWriter : public RowWriter {
 public:
  using RowWriter::RowWriter;

  void write(const Range& share) {
    if (scan_.before) supply(*scan_.before, [this] { return before_; });
    if (scan_.after) supply(*scan_.after, [this] { return after_; });
    if (scan_.last) supply(*scan_.last, [this] { return get(state_)[0]; });
    for (StepId id = 0; id < std::ssize(body_.steps); ++id)
      if (body_.steps[id].as<fusion::GroupReduce>())
        printer_.supply(id, [this, id] { return merge_channels(id); });
    const Pass& steps = passes_[kSteps];
    loops_.for_each(body_.kept_axes() & ~strip_axes_, steps, [&] {
      if (in_columns_) holder_.hold_for_strip(steps);
      if (schedule_.split) return write_part(share);
      start_from_initial();
      walk(kSteps);
      store_channels();
    });
  }

 private:
  void write_part(const Range& share) {
    span_ = on_stack("span", spans_.none(code_, 1));
    States all_spans = in_scratch("spans", span_), last_states = in_scratch("last", state_);
    Value done = parameters_.scratch("done", schedule_.blocks_along(body_, body_.all_axes()) * 8);
    auto is_pass = [&](ScanPass wanted) { return pass_ == pass_number(wanted); };

    const Range all = parts();
    Value has_later_part = block_ + 1 < all.end;
    needs_span_ = is_pass(kSpans) & has_later_part;
    Value is_done = advance(done, Element::i64, block_);
    when("claim", is_pass(kSpans), [&] {
      Value holds_first = share.begin <= all.begin, holds_last = all.end <= share.end;
      store(resize(holds_first & holds_last, Element::i64, false), is_done);
    });
    Value walks_early = load({Element::i64}, is_done) != 0;
    Value walks = pass_ == select(walks_early, pass_number(kSpans), pass_number(kSteps));

    on_rows({}, [&] { set(span_, spans_.none(code_, here().lanes)); });
    when("steps", walks, [&] {
      start_from_initial();
      code_.loop("part", all.begin, block_, 1, [&](const Value& part) {
        on_rows({}, [&] {
          Value state = spans_.apply(get(all_spans, part), get(state_)[0]);
          // Two copies of the code find spans, as the threads fall, and each may keep another of two NaNs.
          if (is_floating(body_.steps[scan_.input].dtype))
            state = select(is_nan(state), code_.constant(state.type, NAN), state);
          set(state_, {state});
        });
      });
      walk(kSteps);
      if (scan_.last) post(last_states, state_);
    });
    when("spans", needs_span_, [&] {
      when("shared", ~walks_early, [&] { walk(kSpans); });
      post(all_spans, span_);
    });
    // These may overwrite what the other parts read, such as the initial state.
    when("channels", is_pass(kChannelStores), [&] {
      if (scan_.last) on_rows({}, [&] { set(state_, get(last_states, all.end - 1)); });
      store_channels();
    });
  }

  /// A group of channels is the whole strip, which is one vector.
  Value merge_channels(StepId id) {
    const fusion::Step& step = body_.steps[id];
    const Combiner combiner(step.as<fusion::GroupReduce>()->combiner, step.dtype, /*is_long=*/false);
    const int lanes = here().lanes;
    State state = combiner.lift({{splat(printer_.value(step.operands[0]), lanes)}}, lanes);
    if (here().mask) state[0] = select(*here().mask, state[0], combiner.identity(code_, lanes)[0]);
    return combiner.result(combiner.fold(state, 1));
  }

  void start_from_initial() {
    on_rows({.values = {scan_.initial}}, [&] {
      set(state_, {in_precision(splat(printer_.value(scan_.initial), here().lanes), spans_.carried())});
    });
  }

  void store_channels() {
    const Pass& work = passes_[kChannelStores];
    if (!work.stores.empty()) on_rows(work, [&] { printer_.write(work); });
  }

  /// Goes through the block's stretch of time. In a split schedule, it can find the span too.
  void walk(ScanPass pass) {
    bool takes_steps = pass == kSteps;
    auto at_vector = [&] {
      auto operand = [&](StepId id) { return splat(printer_.value(id), here().lanes); };
      Steps steps{operand(scan_.gate), operand(scan_.input), operand(scan_.reset)};
      code_.named("scan");
      in_columns_ ? step_channels(steps, takes_steps) : step_lanes(steps, takes_steps);
    };
    at_each_run(passes_[pass], [&] { along_run(passes_[pass], at_vector); });
  }

  void step_channels(const Steps& steps, bool takes_steps) {
    if_span_is_needed([&] { set(span_, spans_.extend(get(span_), steps)); });
    if (!takes_steps) return;
    before_ = get(state_)[0];
    after_ = spans_.step(before_, steps);
    set(state_, {after_});
  }

  /// Each lane sums up a few consecutive steps. One scan across the lanes then finds the state from which
  /// each lane takes them.
  void step_lanes(const Steps& all, bool takes_steps) {
    const int lanes = schedule_.lanes, count = here().lanes / lanes;
    const std::vector<Value> gates = steps_by_lane(all.gate, lanes), inputs = steps_by_lane(all.input, lanes),
                             resets = steps_by_lane(all.reset, lanes);
    std::vector<Steps> steps;
    for (int k = 0; k < count; ++k) steps.push_back({gates[k], inputs[k], resets[k]});
    // The transpose leaves the lanes out of order in time.
    auto turn_of = [&](int lane) { return lane % count * (lanes / count) + lane / count; };
    auto lane_with = [&](int turn) { return turn % (lanes / count) * count + turn / (lanes / count); };
    Span spans = spans_.of_steps(steps);
    for (Value& field : spans) field = shuffle(field, field, lanes, lane_with);
    spans = spans_.prefixes(spans);

    // Idle lanes come last, so no other lane depends on them.
    const Value last = here().count ? *here().count - 1 : code_.constant({Element::i64}, lanes - 1);
    if_span_is_needed([&] {
      Span whole = spans;
      for (Value& field : whole) field = lane_of(field, last);
      set(span_, spans_.join(get(span_), whole));
    });
    if (!takes_steps) return;

    const Value start = get(state_)[0], carried = spans_.apply(spans, start);
    set(state_, {lane_of(carried, last)});
    const Element element = inputs[0].type.element;
    const Value ends = in_precision(carried, element);
    std::vector<Value> states = {shuffle(ends, splat(in_precision(start, element), lanes), lanes,
                                         [&](int lane) { return lane ? turn_of(lane) - 1 : lanes; })};
    for (int k = 0; k + 1 < count; ++k) states.push_back(spans_.step(states.back(), steps[k]));
    states.push_back(shuffle(ends, ends, lanes, turn_of));
    if (scan_.before) before_ = end_to_end(with_squares_transposed({states.begin(), states.end() - 1}));
    if (scan_.after) after_ = end_to_end(with_squares_transposed({states.begin() + 1, states.end()}));
  }

  void if_span_is_needed(const Action& body) {
    if (schedule_.split) code_.branch("span", needs_span_, body);
  }

  void supply(StepId id, const std::function<Value()>& state) {
    printer_.supply(
        id, [this, id, state] { return in_precision(state(), register_element(body_.steps[id].dtype)); });
  }

  Value pass_number(ScanPass pass) { return code_.constant({Element::i64}, int{pass}); }

  fusion::Recurrence scan_ = *body_.scan;
  Spans spans_{scan_, body_.steps[scan_.input].dtype, schedule_.long_sums};
  States state_ = on_stack("state", {code_.constant({spans_.carried()}, 0)}), span_;
  Value needs_span_;
  Value before_, after_;  ///< The states at the current vector.
};

}  // namespace

Body with_time_forward(Body body) {
  auto turn = [&](fusion::Affine& index) {
    index.offset += index.strides.back() * (body.extents.back() - 1);
    index.strides.back() = -index.strides.back();
  };
  for (fusion::Access& access : body.accesses) turn(access.index);
  for (fusion::Step& step : body.steps)
    if (fusion::Affine* index = own_index(step)) turn(*index);
  body.scan->reverse = false;
  return body;
}

void write_scan(Context& context, Printer& printer, Loops& loops, const Value& block, const Range& share,
                const Value& pass) {
  ScanWriter(context, printer, loops, block, pass).write(share);
}

}  // namespace fusewright::cpugen
