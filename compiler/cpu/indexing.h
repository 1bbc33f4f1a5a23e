#pragma once

// Affine functions of the position, and the loads and stores that they address.

#include <optional>

#include "compiler/cpu/code.h"
#include "compiler/cpu/memory.h"
#include "compiler/cpu/schedule.h"

namespace fusewright::cpugen {

/// A kernel's parameters. Each is read from its slot at the kernel's start.
class Parameters {
 public:
  explicit Parameters(Code& code) : code_(code) {}

  Value add(std::string_view name, Element element, Parameter parameter) {
    list.push_back(parameter);
    return code_.at_entry(name, [&] {
      return load({element}, advance({&code_, {Element::ptr}, "%slots"}, Element::i64, list.size() - 1));
    });
  }
  Value fixed(std::string_view name, int64_t value) {
    return add(name, Element::i64, {Parameter::Kind::fixed, 0, value});
  }
  /// Stack memory for `count` elements.
  Value buffer(const std::string& name, Element element, int64_t count) {
    return code_.buffer(name, element, fixed(name + "_size", count));
  }
  /// The address of `bytes` more of scratch memory.
  Value scratch(std::string_view name, int64_t bytes) {
    scratch_bytes += bytes;
    return add(name, Element::ptr, {Parameter::Kind::buffer, kScratchBuffer, scratch_bytes - bytes});
  }

  std::vector<Parameter> list;
  int64_t scratch_bytes = 0;

 private:
  Code& code_;
};

/// One step along a run, which is a stretch of the lane axes.
struct Vector {
  int lanes = 1;
  Value first = 0;                  ///< Counted from the run's start.
  std::optional<Value> mask = {};   ///< In a tail, the lanes that lie within the run.
  std::optional<Value> count = {};  ///< How many those are, unless the mask has another source too.
  std::optional<Value> fresh = {};  ///< In a tail that overlaps the vector before it, the lanes that do not.
};

/// Divides distances along a folded run by the length of its short runs.
class Folding {
 public:
  Folding(Parameters& parameters, int64_t length);

  const Value& length() const { return length_; }
  /// How many short runs lie wholly before `distance`, and how far into the next one it is.
  Value runs_before(const Value& distance) const;
  Value phase_of(const Value& distance) const { return distance - runs_before(distance) * length_; }
  Value runs_before_lanes(const Vector& vector) const;

 private:
  Value length_, reciprocal_;
};

/// What all of a kernel's writers share.
struct Context {
  Context(const fusion::Body& body, const Schedule& schedule);

  /// Ends the kernel. The launch is yet to be given its blocks and threads.
  Launch finish(const std::string& name, std::string description);

  const fusion::Body& body;
  const Schedule& schedule;
  Code code;
  Parameters parameters{code};
  std::optional<Folding> folding;
};

/// What an access takes from steps.
struct Computed {
  std::optional<Value> guard = {};
  /// The sums of the terms on which all lanes agree, and of the others.
  std::optional<Value> offset = {}, lane_offsets = {};
};

/// An affine function whose strides and offset are parameters.
class Index {
 public:
  /// One that yields addresses, and one that yields integers.
  Index(Context& context, int access);
  Index(Context& context, const fusion::Affine& affine, std::string name);

  const std::string& name() const { return name_; }
  Pattern pattern() const { return pattern_; }
  const Value& stride(int axis) const { return strides_[axis]; }
  /// Its value at a position.
  Value at(const std::vector<Value>& position) const;
  /// `start`, which is one of its values, plus `distance` elements.
  Value shifted(const Value& start, const Value& distance) const;
  /// Adds `distance` to its value everywhere, from now on.
  void shift(const Value& distance) { origin_ = shifted(origin_, distance); }

  /// The rest take its value at the start of the run. Those of copied operands take the copy's address.
  Value in_lanes(const Value& start, const Vector& vector) const;
  Value is_negative(const Value& start, const Vector& vector) const;
  /// In the type that registers hold.
  Value read(const Value& start, const Vector& vector, const Computed& computed) const;
  /// In the type that memory holds.
  Value load(const Value& start, const Vector& vector, const Computed& computed = {}) const;
  void store(const Value& value, const Value& start, const Vector& vector,
             const Computed& computed = {}) const;
  /// The same for a whole bundle, whose first access this is. The vector must have no mask.
  std::vector<Value> load_bundle(const Value& start, const Vector& vector, int count) const;
  void store_bundle(const std::vector<Value>& values, const Value& start, const Vector& vector) const;
  /// Asks for the cache lines that `load` would read, if they follow one another.
  void prefetch(const Value& start, const Vector& vector, int cache_level) const;

 private:
  void add_strides(const fusion::Affine& affine);
  /// Where a load finds all of its lanes side by side, if it does.
  std::optional<Value> whole_at(const Value& start, const Vector& vector, const Computed& computed) const;
  Value to_first_lane(const Vector& vector) const;
  Value from_first_lane(const Vector& vector) const;

  Context& context_;
  std::string name_;
  Pattern pattern_;
  bool is_uncached_ = false;
  DType dtype_ = i64;
  Element element_ = Element::i64;
  Value origin_;
  std::optional<Value> row_length_;  ///< If its lanes all pick from one row of adjacent elements.
  std::vector<Value> strides_;
};

}  // namespace fusewright::cpugen
