#include "compiler/cpu/draws.h"

#include <algorithm>
#include <array>

#include "compiler/cpu/combine.h"

namespace fusewright::cpugen {
namespace {

// Four vectors of 64-bit products in flight hide the multiplier's latency.
constexpr int kCountersPerLane = 2;
constexpr int kCounterBytes = 16;
// No index is near this, so the first draw fills the window.
constexpr int64_t kNoBase = int64_t{1} << 62;

Value low_word(const Value& x) { return x & 0xffffffff; }
Value high_word(const Value& x) { return binary("lshr", x, 32); }

/// Philox4x32-10, as the two halves of its result. Each word is the low half of an i64, whatever lies above
/// it, which is what x86's widening multiply reads.
std::array<Value, 2> philox(const Value& counter, const Value& seed, const Value& salt) {
  Code& code = *counter.code;
  int lanes = counter.type.lanes;
  State x = {counter, high_word(counter), splat(salt, lanes), splat(high_word(salt), lanes)};
  States words(x, [&](Element element) { return code.variable("word", {element, lanes}); });
  words.set(0, x);
  // Written out, the rounds are slow to compile. After two, each word is back in its register.
  code.loop("rounds", 0, 10, 2, [&](const Value& first) {
    x = words.get(0, lanes);
    for (const Value& round : {first, first + 1}) {
      Value key0 = seed + round * 0x9e3779b9, key1 = high_word(seed);
      key1 = key1 + round * 0xbb67ae85;
      Value p = low_word(x[0]) * 0xd2511f53, q = low_word(x[2]) * 0xcd9e8d57;
      x = {high_word(q) ^ x[1] ^ key0, q, high_word(p) ^ x[3] ^ key1, p};
    }
    words.set(0, x);
  });
  x = words.get(0, lanes);
  return {low_word(x[0]) | (x[1] << 32), low_word(x[2]) | (x[3] << 32)};
}

/// The logarithm of the draws that one counter yields.
Value draws_shift(const Value& fine) { return select(fine, fine.code->constant({Element::i64}, 2), 3); }

/// Spends a whole counter on each lane.
Value scattered(Operands operands) {
  const Value &index = operands[0], &seed = operands[1], &salt = operands[2], &fine = operands[3];
  Value shift = draws_shift(fine);
  auto [low, high] = philox(index >> shift, seed, salt);
  Value bit = index << (7 - shift);
  Value bits = resize(select((bit & 64) == 0, low, high) >> (bit & 63), Element::i32);
  return select(fine, bits, bits << 16);
}

}  // namespace

Draws::Draws(Context& context)
    : code_(context.code),
      counters_(kCountersPerLane *
                std::min(context.schedule.lanes, context.schedule.vector_bytes / size_of(f32))),
      // Twice the size, since draws of 16 bits are also read as if they had 32.
      window_(code_.buffer("window", Element::i8, 2 * counters_ * kCounterBytes)),
      base_(code_.variable("base", {Element::i64})) {
  store(code_.constant({Element::i64}, kNoBase), base_);
}

Value Draws::at(const Index& index, const Value& start, const Vector& vector, Operands operands) const {
  code_.named("draw");
  if (index.pattern() == Pattern::contiguous) return neighbours(start + vector.first, vector.lanes, operands);
  Value indices = index.in_lanes(start, vector);
  return code_.call_helper(fmt::format("draw_{}", indices.type.lanes), {"index", "seed", "salt", "fine"},
                           std::array{indices, operands[0], operands[1], operands[2]}, scattered);
}

Value Draws::neighbours(const Value& first, int lanes, Operands operands) const {
  const Value& fine = operands[2];
  Value shift = draws_shift(fine);
  auto offset = [&] { return first - load({Element::i64}, base_); };
  auto fill = [&](Operands in) {
    auto [low, high] = philox(in[1] + in[1].code->lane_numbers({Element::i64, counters_}), in[2], in[3]);
    store(shuffle(low, high, 2 * counters_, [&](int k) { return k / 2 + k % 2 * counters_; }), in[0]);
    return Value();
  };
  Value last_offset = (counters_ << shift) - lanes;
  code_.branch("refill", compare("icmp ugt", offset(), last_offset), [&] {
    Value counter = first >> shift;
    code_.call_helper(fmt::format("fill_window_{}", counters_), {"window", "counter", "seed", "salt"},
                      std::array{window_, counter, operands[0], operands[1]}, fill);
    store(counter << shift, base_);
  });
  Value draw_bytes_shift = 4 - shift;
  Value address = advance(window_, Element::i8, offset() << draw_bytes_shift);
  Value coarse = resize(load({Element::i16, lanes}, address), Element::i32, false) << 16;
  return select(fine, load({Element::i32, lanes}, address), coarse);
}

}  // namespace fusewright::cpugen
