#include "compiler/cpu/indexing.h"

#include <algorithm>

#include "compiler/cpu/arithmetic.h"
#include "compiler/fusion/across.h"
#include "compiler/ir/shape.h"

namespace fusewright::cpugen {
namespace {

/// Moves lane k of each vector k places on, or back, in a ring of vectors. Each bit of k takes a round of
/// blends.
std::vector<Value> skewed(std::vector<Value> vectors, bool backwards) {
  const int count = static_cast<int>(vectors.size()), lanes = vectors[0].type.lanes;
  for (int bit = 1; bit < std::min(count, lanes); bit *= 2) {
    const std::vector<Value> before = vectors;
    for (int j = 0; j < count; ++j)
      vectors[j] = shuffle(before[j], before[(j + (backwards ? bit : count - bit)) % count], lanes,
                           [&](int lane) { return lane % count & bit ? lanes + lane : lane; });
  }
  return vectors;
}

/// With an odd count, the elements of each result all lie in different lanes. So blends can bring them into
/// one vector, which is then shuffled once.
std::vector<Value> dealt_to_odd_count(const std::vector<Value>& vectors) {
  const int count = static_cast<int>(vectors.size()), lanes = vectors[0].type.lanes;
  std::vector<Value> ring(count);
  for (int j = 0; j < count; ++j) ring[j * lanes % count] = vectors[j];
  ring = skewed(ring, /*backwards=*/false);
  for (int j = 0; j < count; ++j)
    ring[j] = shuffle(ring[j], ring[j], lanes, [&](int lane) { return (lane * count + j) % lanes; });
  return ring;
}

std::vector<Value> interleaved_from_odd_count(std::vector<Value> ring) {
  const int count = static_cast<int>(ring.size()), lanes = ring[0].type.lanes;
  for (int j = 0; j < count; ++j) {
    std::vector<int> source(lanes);
    for (int lane = 0; lane < lanes; ++lane) source[(lane * count + j) % lanes] = lane;
    ring[j] = shuffle(ring[j], ring[j], lanes, [&](int lane) { return source[lane]; });
  }
  ring = skewed(ring, /*backwards=*/true);
  std::vector<Value> vectors;
  for (int j = 0; j < count; ++j) vectors.push_back(ring[j * lanes % count]);
  return vectors;
}

/// Deals the elements of n vectors out in turn to n others. Halving first keeps the shuffles few.
std::vector<Value> dealt(const std::vector<Value>& vectors) {
  const int count = static_cast<int>(vectors.size()), lanes = vectors[0].type.lanes, half = count / 2;
  if (count == 1) return vectors;
  if (count % 2 != 0) return dealt_to_odd_count(vectors);
  std::vector<Value> results(count);
  for (int parity : {0, 1}) {
    std::vector<Value> alike;
    for (int k = 0; k < count; k += 2)
      alike.push_back(
          shuffle(vectors[k], vectors[k + 1], lanes, [&](int lane) { return 2 * lane + parity; }));
    alike = dealt(alike);
    for (int k = 0; k < half; ++k) results[2 * k + parity] = alike[k];
  }
  return results;
}

/// The inverse of `dealt`.
std::vector<Value> interleaved(const std::vector<Value>& values) {
  const int count = static_cast<int>(values.size()), lanes = values[0].type.lanes;
  if (count == 1) return values;
  if (count % 2 != 0) return interleaved_from_odd_count(values);
  std::vector<Value> evens, odds, results;
  for (int k = 0; k < count; ++k) (k % 2 ? odds : evens).push_back(values[k]);
  evens = interleaved(evens);
  odds = interleaved(odds);
  for (int k = 0; k < count; ++k)
    results.push_back(shuffle(evens[k / 2], odds[k / 2], lanes,
                              [&](int lane) { return lane % 2 * lanes + (k % 2 * lanes + lane) / 2; }));
  return results;
}

}  // namespace

Folding::Folding(Parameters& parameters, int64_t length)
    : length_(parameters.fixed("short_run", length)),
      reciprocal_(parameters.fixed("reciprocal", ir::ceil_div(int64_t{1} << 32, length))) {}

// Exact while the distance times the length is below 2^32, and a block is far shorter.
Value Folding::runs_before(const Value& distance) const { return (distance * reciprocal_) >> 32; }

Value Folding::runs_before_lanes(const Vector& vector) const {
  // Within one vector, 16 bits of the reciprocal are enough.
  Value phase = resize(phase_of(vector.first), Element::i32);
  Value reciprocal = resize((reciprocal_ >> 16) + 1, Element::i32);
  Value further = ((phase + phase.code->lane_numbers({Element::i32, vector.lanes})) * reciprocal) >> 16;
  return resize(further, Element::i64, false);
}

Context::Context(const fusion::Body& body, const Schedule& schedule) : body(body), schedule(schedule) {
  if (schedule.folded) folding.emplace(parameters, body.extents.back());
}

Launch Context::finish(const std::string& name, std::string description) {
  std::string source;
  for (const std::string& line : summarize(body)) source += fmt::format("; {}\n", line);
  source += fmt::format(";\n; {}\n\n", description);
  // Buffers on the stack can be larger than its guard page.
  code.finish(
      source,
      fmt::format(R"(void @{}(ptr %slots, i64 %first_block, i64 %last_block) "probe-stack"="inline-asm")",
                  name));
  return {.name = name,
          .source = std::move(source),
          .schedule = std::move(description),
          .parameters = std::move(parameters.list),
          .bytes = bytes_moved(body)};
}

Index::Index(Context& context, int access)
    : context_(context),
      name_(access_name(context.body, access)),
      pattern_(context.schedule.patterns[access]),
      is_uncached_(context.schedule.uncached[access]) {
  const fusion::Access& where = context.body.accesses[access];
  dtype_ = where.dtype;
  element_ = memory_element(dtype_);

  origin_ = context.parameters.add(
      name_, Element::ptr,
      {Parameter::Kind::buffer, where.buffer, where.index.offset * size_of(where.dtype)});
  add_strides(where.index);

  const Schedule& schedule = context.schedule;
  std::vector<fusion::ComputedTerm> terms = where.index.terms;
  std::erase_if(terms,
                [&](const fusion::ComputedTerm& term) { return !(term.varies & schedule.lane_axes()); });
  if (terms.size() == 1 && terms[0].stride == 1 && where.index.strides[schedule.lane_axis] == 0 &&
      !where.guard && size_of(dtype_) <= size_of(f32) && !context.body.is_stored(access))
    row_length_ = context.parameters.fixed(name_ + "_length", terms[0].count);
}

Index::Index(Context& context, const fusion::Affine& affine, std::string name)
    : context_(context),
      name_(std::move(name)),
      pattern_(context.schedule.pattern_of(context.body, affine)),
      origin_(context.parameters.fixed(name_, affine.offset)) {
  add_strides(affine);
}

void Index::add_strides(const fusion::Affine& affine) {
  for (int axis = 0; axis < std::ssize(affine.strides); ++axis) {
    int64_t stride = affine.strides[axis];
    if (stride == 0 || (is_dense(pattern_) && axis == context_.schedule.lane_axis)) {
      strides_.push_back(context_.code.constant({Element::i64}, stride));
    } else {
      strides_.push_back(context_.parameters.fixed(fmt::format("{}_stride{}", name_, axis), stride));
    }
  }
}

Value Index::shifted(const Value& start, const Value& distance) const {
  return start.type.element == Element::ptr ? advance(start, element_, distance) : start + distance;
}

Value Index::at(const std::vector<Value>& position) const {
  context_.code.named(name_);
  Value distance = 0;
  for (size_t axis = 0; axis < strides_.size(); ++axis) {
    if (!strides_[axis].is_integer(0) && !position[axis].is_integer(0))
      distance = distance + position[axis] * strides_[axis];
  }
  return shifted(origin_, distance);
}

Value Index::to_first_lane(const Vector& vector) const {
  if (pattern_ == Pattern::transposed) return vector.first;
  if (pattern_ == Pattern::periodic) return context_.folding->phase_of(vector.first);
  int axis = context_.schedule.lane_axis;
  if (pattern_ != Pattern::irregular) return vector.first * strides_[axis];
  Value runs = context_.folding->runs_before(vector.first) * strides_[axis - 1];
  return runs + context_.folding->phase_of(vector.first) * strides_[axis];
}

Value Index::from_first_lane(const Vector& vector) const {
  int axis = context_.schedule.lane_axis;
  Value offsets = context_.code.lane_numbers({Element::i64, vector.lanes}) * strides_[axis];
  if (pattern_ != Pattern::irregular) return offsets;
  Value jump = strides_[axis - 1] - context_.folding->length() * strides_[axis];
  return offsets + context_.folding->runs_before_lanes(vector) * jump;
}

Value Index::in_lanes(const Value& start, const Vector& vector) const {
  if (pattern_ == Pattern::uniform) return start;
  Value first = start + to_first_lane(vector);
  return first + from_first_lane(vector);
}

Value Index::is_negative(const Value& start, const Vector& vector) const {
  if (pattern_ != Pattern::contiguous && pattern_ != Pattern::reversed) return in_lanes(start, vector) < 0;
  // Far from zero all lanes agree, so the first is clamped and they compare in 32 bits.
  Value first = intrinsic("smax", {start + to_first_lane(vector), -vector.lanes});
  first = resize(intrinsic("smin", {first, vector.lanes}), Element::i32);
  Value lanes = context_.code.lane_numbers({Element::i32, vector.lanes});
  return pattern_ == Pattern::contiguous ? lanes < 0 - first : lanes > first;
}

std::optional<Value> Index::whole_at(const Value& start, const Vector& vector,
                                     const Computed& computed) const {
  // Copies are padded, so they need no mask.
  if (pattern_ == Pattern::transposed || pattern_ == Pattern::periodic)
    return shifted(start, to_first_lane(vector));
  const auto& [guard, offset, lane_offsets] = computed;
  if (pattern_ != Pattern::contiguous || vector.mask || lane_offsets || (guard && guard->type.lanes > 1))
    return std::nullopt;
  const Value first = shifted(offset ? shifted(start, *offset) : start, to_first_lane(vector));
  // Where all lanes agree, an unwanted load reads other memory instead.
  return guard ? select(*guard, first, context_.code.zeros()) : first;
}

Value Index::read(const Value& start, const Vector& vector, const Computed& computed) const {
  const std::optional<Value> whole = whole_at(start, vector, computed);
  if (whole && dtype_ == bf16 && context_.schedule.vector_bytes == 32 && vector.lanes >= 8)
    return load_widening_bf16(*whole, vector.lanes);
  return from_memory(whole ? cpugen::load({element_, vector.lanes}, *whole) : load(start, vector, computed),
                     dtype_);
}

Value Index::load(const Value& start, const Vector& vector, const Computed& computed) const {
  const auto& [guard, offset, lane_offsets] = computed;
  if (offset) return load(shifted(start, *offset), vector, {guard, {}, lane_offsets});
  int lanes = vector.lanes, vector_bytes = context_.schedule.vector_bytes;
  Type type{element_, lanes};
  std::optional<Value> mask = vector.mask;
  if (guard) mask = mask ? *mask & *guard : splat(*guard, lanes);
  // Beyond its piece an address may not be mapped, and there even a load of no lanes is slow.
  auto if_wanted = [&](const Value& address) {
    return computed.guard ? select(mask_bits(*mask) != 0, address, context_.code.zeros()) : address;
  };
  if (lane_offsets && row_length_ && lanes * size_of(f32) <= vector_bytes)
    return load_from_row(type, {start, lane_offsets, mask}, *row_length_, vector_bytes);
  if (lane_offsets)
    return load_lanes(type,
                      {shifted(start, to_first_lane(vector)), from_first_lane(vector) + *lane_offsets, mask},
                      vector_bytes);
  if (pattern_ == Pattern::uniform || lanes == 1) return cpugen::load({element_}, if_wanted(start));

  Value first = shifted(start, to_first_lane(vector));

  if (pattern_ == Pattern::contiguous)
    return load_lanes(type, {.pointer = if_wanted(first), .mask = mask}, vector_bytes);
  if (pattern_ == Pattern::reversed) {
    Value last = if_wanted(shifted(first, 1 - lanes));
    if (mask) mask = reversed(*mask);
    return reversed(load_lanes(type, {.pointer = last, .mask = mask}, vector_bytes));
  }
  if (pattern_ == Pattern::spaced && !mask) {
    const auto step = static_cast<int>(strides_[context_.schedule.lane_axis].number.as<int64_t>()),
               stride = std::abs(step);
    if (step < 0) first = shifted(first, (lanes - 1) * step);
    Value picked = context_.code.constant(type, 0);
    for (int piece = 0; piece < stride; ++piece) {
      // The last overlaps the one before it, so that nothing past the last element is read.
      int begin = std::min(piece * lanes, (lanes - 1) * (stride - 1));
      picked = shuffle(picked, cpugen::load(type, shifted(first, begin)), lanes, [&](int lane) {
        return lane * stride / lanes == piece ? lanes + lane * stride - begin : lane;
      });
    }
    return step < 0 ? reversed(picked) : picked;
  }
  if (pattern_ != Pattern::irregular && !guard)
    return load_spread(type, {first, strides_[context_.schedule.lane_axis], vector.count});
  return load_lanes(type, {first, from_first_lane(vector), mask}, vector_bytes);
}

std::vector<Value> Index::load_bundle(const Value& start, const Vector& vector, int count) const {
  const Value first = shifted(start, to_first_lane(vector));
  std::vector<Value> vectors;
  for (int k = 0; k < count; ++k)
    vectors.push_back(cpugen::load({element_, vector.lanes}, shifted(first, k * vector.lanes)));
  return dealt(vectors);
}

void Index::store_bundle(const std::vector<Value>& values, const Value& start, const Vector& vector) const {
  const Value first = shifted(start, to_first_lane(vector));
  const std::vector<Value> vectors = interleaved(values);
  for (int k = 0; k < std::ssize(vectors); ++k) cpugen::store(vectors[k], shifted(first, k * vector.lanes));
}

void Index::store(const Value& value, const Value& start, const Vector& vector,
                  const Computed& computed) const {
  if (computed.guard) {
    Vector wanted = vector;
    if (computed.guard->type.lanes > 1) {
      wanted.mask = vector.mask ? *vector.mask & *computed.guard : *computed.guard;
      wanted.count.reset();
    }
    Value any = computed.guard->type.lanes > 1 ? mask_bits(*wanted.mask) != 0 : *computed.guard;
    return context_.code.branch(
        "wanted", any, [&] { store(value, start, wanted, {{}, computed.offset, computed.lane_offsets}); });
  }
  if (computed.offset)
    return store(value, shifted(start, *computed.offset), vector, {.lane_offsets = computed.lane_offsets});
  if (computed.lane_offsets) {
    return store_lanes(splat(value, vector.lanes),
                       {shifted(start, to_first_lane(vector)),
                        from_first_lane(vector) + *computed.lane_offsets, vector.mask},
                       context_.schedule.vector_bytes);
  }
  if (vector.lanes == 1 || (pattern_ == Pattern::uniform && value.type.lanes == 1))
    return cpugen::store(value, start);
  Footprint footprint{.pointer = shifted(start, to_first_lane(vector)), .mask = vector.mask};
  Value lanes = splat(value, vector.lanes);
  if (is_uncached_ && !vector.mask) {
    // A plan does not know where in a line the caller's memory begins.
    return context_.code.branch(
        "aligned", starts_a_line(start), [&] { store_uncached(lanes, footprint.pointer); },
        [&] {
          prefetch(shifted(start, kPrefetchedPoints), vector, 1), cpugen::store(lanes, footprint.pointer);
        });
  }
  const bool is_plain = !vector.mask || vector.count;
  if (pattern_ == Pattern::contiguous) {
    // AMD's masked store of whole words takes as long as dozens of plain ones, which only a long run hides.
    const bool is_slow = bits_of(element_) < 32 || context_.schedule.has_short_runs;
    if (vector.count && is_slow && context_.schedule.vector_bytes < 64)
      return store_prefix(lanes, footprint.pointer, *vector.count);
  } else if (pattern_ == Pattern::reversed) {
    lanes = reversed(lanes);
    footprint.pointer = shifted(footprint.pointer, 1 - vector.lanes);
    if (vector.mask) footprint.mask = reversed(*vector.mask);
  } else if (pattern_ != Pattern::irregular && is_plain) {
    return store_spread(lanes, {footprint.pointer, strides_[context_.schedule.lane_axis], vector.count});
  } else {
    footprint.offsets = from_first_lane(vector);
  }
  store_lanes(lanes, footprint, context_.schedule.vector_bytes);
}

void Index::prefetch(const Value& start, const Vector& vector, int cache_level) const {
  context_.code.named("ahead");
  auto stride = strides_[context_.schedule.lane_axis].number.as<int64_t>();
  Value first = shifted(start, to_first_lane(vector));
  for (int64_t k = 0; k < vector.lanes * std::abs(stride); k += 8 * kLineBytes / bits_of(element_))
    cpugen::prefetch(shifted(first, stride < 0 ? -k : k), cache_level);
}

}  // namespace fusewright::cpugen
