#include "compiler/cpu/combine.h"

#include <cstdint>
#include <optional>

#include "compiler/cpu/arithmetic.h"

namespace fusewright::cpugen {
namespace {

using Kind = ir::Combiner;
using ir::Fn;

DType state_type(Kind kind, DType dtype, bool is_long) {
  if (dtype == boolean) return u8;
  return dtype == f32 && is_long && (kind == Kind::sum || kind == Kind::prod) ? f64 : dtype;
}

State compensated_sum(const State& a, const State& b) {
  Value sum = a[0] + b[0];
  Value from_b = sum - a[0];
  Value lost_of_a = a[0] - (sum - from_b), lost_of_b = b[0] - from_b;
  Value lost = lost_of_a + lost_of_b;
  if (!b[1].is_constant()) lost = lost + b[1];
  return {sum, a[1] + lost};
}

State first_extreme(bool greatest, const State& a, const State& b, DType dtype) {
  Value beats = apply_fn(Fn::lt, dtype, {{greatest ? a[0] : b[0], greatest ? b[0] : a[0]}});
  Value ties = a[0] == b[0];
  if (is_floating(dtype)) {
    Value a_nan = is_nan(a[0]), b_nan = is_nan(b[0]);
    beats = beats | (b_nan & ~a_nan);
    ties = ties | (b_nan & a_nan);
  }
  Value wins = beats | (ties & (b[1] < a[1]));
  return {select(wins, b[0], a[0]), select(wins, b[1], a[1])};
}

}  // namespace

States::States(const State& like, const std::function<Value(Element)>& allocate) {
  for (const Value& field : like) {
    elements.push_back(field.type.element);
    arrays.push_back(allocate(field.type.element));
  }
}

State States::get(const Value& index, int lanes) const {
  State state;
  for (size_t field = 0; field < arrays.size(); ++field)
    state.push_back(load({elements[field], lanes}, advance(arrays[field], elements[field], index)));
  return state;
}

void States::set(const Value& index, const State& state) const {
  for (size_t field = 0; field < arrays.size(); ++field)
    store(state[field], advance(arrays[field], elements[field], index));
}

Combiner::Combiner(Kind kind, DType dtype, bool is_long, Order order, Element position)
    : kind_(kind),
      dtype_(dtype),
      state_type_(state_type(kind, dtype, is_long)),
      order_(order),
      position_(position),
      compensated_(is_long && dtype == f64 && kind == Kind::sum) {}

State Combiner::identity(Code& code, int lanes) const {
  State state = {code.constant({register_element(state_type_), lanes}, ir::identity_of(kind_, dtype_))};
  if (compensated_) state.push_back(state[0]);
  if (ir::yields_position(kind_))
    state.push_back(code.constant({position_, lanes}, position_ == Element::i32 ? INT32_MAX : INT64_MAX));
  return state;
}

State Combiner::lift(Operands operands, int lanes) const {
  State state(operands.begin(), operands.end());
  // A few terms add well enough in their own precision, which leaves fewer to widen.
  if (kind_ == Kind::sum && is_floating(dtype_)) state = Combiner(kind_, dtype_, false).fold(state, lanes);
  if (state_type_ != dtype_) state[0] = convert(state[0], dtype_, state_type_);
  if (ir::yields_position(kind_)) state[1] = resize(state[1], position_);
  if (compensated_) state.push_back(state[0].code->constant(state[0].type, 0));
  return fold(state, lanes);
}

State Combiner::merge(const State& a, const State& b) const {
  auto by = [&](Fn fn) { return State{apply_fn(fn, state_type_, {{a[0], b[0]}})}; };
  if (order_ == Order::by_bits) {
    const Element bits = integer_of(bits_of(a[0].type.element));
    return {bitcast(intrinsic("smax", {bitcast(a[0], bits), bitcast(b[0], bits)}), a[0].type.element)};
  }
  if (order_ == Order::ignores_nan)
    return {select(kind_ == Kind::max ? b[0] > a[0] : b[0] < a[0], b[0], a[0])};
  switch (kind_) {
    case Kind::sum: return compensated_ ? compensated_sum(a, b) : by(Fn::add);
    case Kind::prod: return by(Fn::mul);
    case Kind::max: return by(Fn::maximum);
    case Kind::min: return by(Fn::minimum);
    case Kind::argmax: return first_extreme(true, a, b, state_type_);
    case Kind::argmin: return first_extreme(false, a, b, state_type_);
  }
  __builtin_unreachable();
}

State Combiner::fold(State state, int lanes) const {
  for (int half = state[0].type.lanes / 2; half >= lanes; half /= 2) {
    State low, high;
    for (const Value& field : state) {
      low.push_back(shuffle(field, field, half, [](int lane) { return lane; }));
      high.push_back(shuffle(field, field, half, [&](int lane) { return half + lane; }));
    }
    state = merge(low, high);
  }
  return state;
}

Value Combiner::may_change(const State& state, const Value& elements) const {
  const int lanes = state[0].type.lanes;
  std::optional<Value> all_lose;
  for (int first = 0; first < elements.type.lanes; first += lanes) {
    Value pair[] = {shuffle(elements, elements, lanes, [&](int lane) { return first + lane; }), state[0]};
    if (state_type_ != dtype_) pair[0] = convert(pair[0], dtype_, state_type_);
    if (kind_ == Kind::argmin) std::swap(pair[0], pair[1]);
    const Value loses = apply_fn(Fn::lt, state_type_, pair);
    all_lose = all_lose ? *all_lose & loses : loses;
  }
  return mask_bits(*all_lose) != -1;
}

Value Combiner::result(const State& state) const {
  if (ir::yields_position(kind_)) return resize(state[1], Element::i64);
  if (!compensated_) return state_type_ == dtype_ ? state[0] : convert(state[0], state_type_, dtype_);
  // Once the sum is infinite, the compensation is NaN.
  Value total = state[0] + state[1];
  return select(is_nan(state[1]), state[0], total);
}

}  // namespace fusewright::cpugen
