#include "compiler/cpu/draws.h"

#include <algorithm>
#include <array>

#include "compiler/ir/shape.h"

namespace fusewright::cpugen {
namespace {

constexpr int kCounterBytes = 16;
// Enough to make little of a call, and of the keys that it prepares.
constexpr int kMaxWindowCounters = 128;
// Two vectors of each word are all that AVX2's registers hold beside the constants. AVX-512 holds four.
int counters_in_flight(int vector_bytes) { return vector_bytes == 64 ? 32 : 8; }
// No index is near this, so the first draw fills the window.
constexpr int64_t kNoBase = int64_t{1} << 62;

Value low_word(const Value& x) { return x & 0xffffffff; }
Value high_word(const Value& x) { return binary("lshr", x, 32); }

constexpr int kPhiloxRounds = 10;

/// Two for each round.
std::vector<Value> round_keys(const Value& seed, int lanes) {
  std::vector<Value> keys = {splat(seed, lanes), splat(high_word(seed), lanes)};
  for (int k = 0; std::ssize(keys) < 2 * kPhiloxRounds; ++k)
    keys.push_back(keys[k] + (k % 2 ? 0xbb67ae85 : 0x9e3779b9));
  return keys;
}

/// Philox4x32-10. Each word is the low half of an i64, whatever lies above it, which is what x86's widening
/// multiply reads.
std::array<Value, 4> philox(const Value& counter, const std::vector<Value>& keys, const Value& salt) {
  std::array<Value, 4> x = {counter, high_word(counter), splat(salt, counter.type.lanes),
                            splat(high_word(salt), counter.type.lanes)};
  for (size_t key = 0; key < keys.size(); key += 2) {
    const Value p = low_word(x[0]) * 0xd2511f53, q = low_word(x[2]) * 0xcd9e8d57;
    const Value first = x[1] ^ keys[key], third = x[3] ^ keys[key + 1];
    x = {high_word(q) ^ first, q, high_word(p) ^ third, p};
  }
  return x;
}

/// Takes the window, its first counter, how many it holds, the seed and the salt.
void fill_window(Operands in, int lanes) {
  Code& code = *in[0].code;
  const std::vector<Value> keys = round_keys(in[3], lanes);
  code.loop("counters", 0, in[2], lanes, [&](const Value& first) {
    std::array<Value, 4> x = philox(in[1] + first + code.lane_numbers({Element::i64, lanes}), keys, in[4]);
    for (Value& word : x) word = regrouped(word, Element::i32);
    auto pairs = [&](const Value& a, const Value& b) {
      return regrouped(shuffle(a, b, 2 * lanes, [&](int k) { return k % 2 ? 2 * lanes + k - 1 : k; }),
                       Element::i64);
    };
    const Value low = pairs(x[0], x[1]), high = pairs(x[2], x[3]);
    store(shuffle(low, high, 2 * lanes, [&](int k) { return k / 2 + k % 2 * lanes; }),
          advance(in[0], Element::i8, first * kCounterBytes));
  });
}

/// The counters and the reach of a window that holds no more than the walk uses before it jumps.
std::pair<int64_t, int64_t> window_for(const Context& context, const fusion::Affine& index) {
  const Schedule& schedule = context.schedule;
  const int axis = schedule.lane_axis;
  const int64_t lanes = int64_t{schedule.lanes} * schedule.unroll;
  int64_t neighbours = 0, reach = axis >= 0 && index.strides[axis] < 0 ? lanes : 0;
  if (axis >= 0 && !schedule.block.empty()) {
    const int next = schedule.skeleton == Skeleton::columns ? context.body.rank() - 1 : axis - 1;
    neighbours = schedule.tile_axis < 0 ? schedule.block[axis] : schedule.tile_columns;
    if (next >= 0) {
      const int64_t stride = index.strides[next];
      // A reverse scan takes short runs upwards, and one run below another.
      const bool steps_down = stride == -neighbours && neighbours < kMaxWindowCounters;
      if (steps_down) reach = neighbours + lanes;
      if (steps_down || stride == neighbours * index.strides[axis]) neighbours *= schedule.block[next];
    }
  }
  // A counter yields at least four draws, and a vector may start within one.
  const int64_t least = std::max(lanes, reach) / 4 + 2;
  return {ir::round_up(std::clamp<int64_t>(neighbours / 8, least, kMaxWindowCounters),
                       counters_in_flight(schedule.vector_bytes)),
          reach};
}

/// The logarithm of the draws that one counter yields.
Value draws_shift(const Value& fine) { return select(fine, fine.code->constant({Element::i64}, 2), 3); }

/// Spends a whole counter on each lane.
Value scattered(Operands operands) {
  const Value &index = operands[0], &seed = operands[1], &salt = operands[2], &fine = operands[3];
  Value shift = draws_shift(fine);
  const std::array<Value, 4> x = philox(index >> shift, round_keys(seed, index.type.lanes), salt);
  const Value low = low_word(x[0]) | (x[1] << 32), high = low_word(x[2]) | (x[3] << 32);
  Value bit = index << (7 - shift);
  Value bits = resize(select((bit & 64) == 0, low, high) >> (bit & 63), Element::i32);
  return select(fine, bits, bits << 16);
}

}  // namespace

Draws::Draws(Context& context, const fusion::Affine& index)
    : code_(context.code),
      in_flight_(counters_in_flight(context.schedule.vector_bytes)),
      // Twice the size, since draws of 16 bits are also read as if they had 32.
      window_(code_.buffer("window", Element::i8, 2 * kMaxWindowCounters * kCounterBytes)),

      base_(code_.variable("base", {Element::i64})) {
  const auto [counters, reach] = window_for(context, index);
  counters_ = context.parameters.fixed("counters", counters);
  reach_ = context.parameters.fixed("reach", reach);
  store(code_.constant({Element::i64}, kNoBase), base_);
}

Value Draws::at(const Index& index, const Value& start, const Vector& vector, Operands operands) const {
  code_.named("draw");
  if (index.pattern() == Pattern::contiguous) return neighbours(start + vector.first, vector.lanes, operands);
  if (index.pattern() == Pattern::reversed)
    return reversed(neighbours(start - vector.first - (vector.lanes - 1), vector.lanes, operands));
  Value indices = index.in_lanes(start, vector);
  return code_.call_helper(fmt::format("draw_{}", indices.type.lanes), {"index", "seed", "salt", "fine"},
                           std::array{indices, operands[0], operands[1], operands[2]}, scattered);
}

Value Draws::neighbours(const Value& first, int lanes, Operands operands) const {
  const Value& fine = operands[2];
  Value shift = draws_shift(fine);
  auto offset = [&] { return first - load({Element::i64}, base_); };
  auto fill = [&](Operands in) { return fill_window(in, in_flight_), Value(); };
  Value last_offset = (counters_ << shift) - lanes;
  code_.branch("refill", compare("icmp ugt", offset(), last_offset), [&] {
    const Value lowest = ((first + reach_ - 1) >> shift) - counters_ + 1;
    const Value counter = select(reach_ > 0, lowest, first >> shift);
    code_.call_helper(fmt::format("fill_window_{}", in_flight_),
                      {"window", "counter", "count", "seed", "salt"},
                      std::array{window_, counter, counters_, operands[0], operands[1]}, fill);
    store(counter << shift, base_);
  });
  Value draw_bytes_shift = 4 - shift;
  Value address = advance(window_, Element::i8, offset() << draw_bytes_shift);
  Value coarse = resize(load({Element::i16, lanes}, address), Element::i32, false) << 16;
  return select(fine, load({Element::i32, lanes}, address), coarse);
}

}  // namespace fusewright::cpugen
