#pragma once

// A body is what one group of nodes computes at one point of its iteration space: a scalar DAG without
// views. Both targets wrap a body in their own loops.

#include <fusewright/spec.h>

#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/launch.h"

namespace fusewright::fusion {

/// `offset` plus the sum of `strides[a]` times the position along axis a.
struct Affine {
  Strides strides;
  int64_t offset = 0;
  auto operator<=>(const Affine&) const = default;
};

/// Bit a stands for axis a.
using AxisSet = uint64_t;
using StepId = int;

/// The `Access::buffer` that stands for the group's scratch memory.
inline constexpr int kScratchBuffer = -1;

/// Where a load or a store finds its element.
struct Access {
  int buffer;    ///< Numbered as in `Program`.
  DType dtype;   ///< In memory. 16-bit floats widen to f32 when loaded and are rounded when stored.
  Affine index;  ///< In elements. Under a guard it may point outside the buffer, even at its offset.
  int alignment = kMaxAlignment;  ///< Of the address at `index.offset`, in bytes.
  bool aliased = false;           ///< Another buffer may be the same memory, so no `restrict`.
  int64_t capacity = 0;           ///< The bytes in the whole tensor: the most that can be moved.
};

/// Reads `accesses[access]`. If the step has an operand, that is a guard: where it is false, memory must
/// not be touched and the value does not matter.
struct Load {
  int access;
};
struct Literal {
  Number value;
};
/// The number at this position among the call's arguments.
struct Scalar {
  int argument;
};
/// An i64 that must be passed as a parameter, and so must everything in an `Affine` but zeros and ones.
struct Extent {
  int64_t value;
};
/// The i64 value of an affine function of the position.
struct Position {
  Affine index;
};
/// Whether an affine function of the position is negative. Guards are made of these.
struct Negative {
  Affine index;
};
/// The i32 bits that `ir::Random` gives element `index`. The operands are its seed, salt and `fine`.
struct Random {
  Affine index;
};
struct Apply {
  ir::Fn fn;
  bool approximate;  ///< May use a form that is only good enough for a 16-bit result.
};
/// To the step's type. Floats saturate into integers, NaN giving 0; anything but zero is true.
struct Convert {};
/// Rounds an f32 to a 16-bit type's precision; the result is still held as f32.
struct Round {
  DType to;
};
/// Merges operand 0 over all reduced axes. `argmax` and `argmin` take the position as operand 1.
struct Reduce {
  /// What a sum adds up. Lowering yields only `element`; a target may fold a dependent pass into the others.
  enum class Term : uint8_t { element, exp_below_max, rough_exp_below_max, squared_deviation };

  ir::Combiner combiner;
  Term term = Term::element;
};

/// A state of the body's scan, with the operands of `ir::Scan`. See `Recurrence`.
struct Scan {
  ir::Scan::Yield yield;
  bool reverse;
  ir::Scan::Schedule schedule;
};

struct Step {
  std::variant<Load, Literal, Scalar, Extent, Position, Negative, Random, Apply, Convert, Round, Reduce, Scan>
      op;
  DType dtype;  ///< Never a 16-bit type.
  std::vector<StepId> operands = {};
  AxisSet varies = 0;  ///< The axes along which the value can change.
  /// How many passes over the reduced axes must end before the value is known. A reduction of phase p is
  /// accumulated during pass p - 1.
  int phase = 0;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
};

/// The index of a `Position`, a `Negative` or a `Random`, and null for any other step.
auto* own_index(auto& step) {
  if (auto* position = std::get_if<Position>(&step.op)) return &position->index;
  if (auto* negative = std::get_if<Negative>(&step.op)) return &negative->index;
  auto* random = std::get_if<Random>(&step.op);
  return random ? &random->index : nullptr;
}

/// Writes a value at every point or, if the access has no stride on the reduced axes, once for each row.
struct Store {
  int access;
  StepId value;
  /// A side sum, such as a norm's weight gradient: the float value is summed over the kept axes, in an order
  /// that the shape alone fixes, and the access has strides on the reduced axes only.
  bool sums_rows = false;
};

/// A store may be the same memory as a load at the same point. So no pass reads memory after a store,
/// each point is stored once, and all of a point's loads come before any of its stores.
struct Body {
  /// Extents above 1, merged where every affine function allows; a single element has no axes. The kept
  /// axes come first and then the reduced ones, each kind from slowest to fastest in memory.
  Shape extents;
  int kept = 0;  ///< How many axes are kept. All are, unless there is a reduction or a scan.
  std::vector<Access> accesses;
  std::vector<Step> steps;  ///< In topological order.
  std::vector<Store> stores;

  int rank() const { return static_cast<int>(extents.size()); }
  bool is_map() const { return kept == rank(); }
  AxisSet all_axes() const { return (AxisSet{1} << rank()) - 1; }
  AxisSet kept_axes() const { return (AxisSet{1} << kept) - 1; }
  AxisSet reduced_axes() const { return all_axes() - kept_axes(); }
  /// The product of the kept extents, and of the reduced ones.
  int64_t rows() const;
  int64_t row_length() const;
  /// The highest phase: 0 for a map.
  int phases() const;
  const Access& access_of(const Step& load) const { return accesses[load.as<Load>()->access]; }
  const Access& access_of(const Store& store) const { return accesses[store.access]; }
  bool is_stored(int access) const;
  bool once_per_row(const Store& store) const;
};

/// The axes on which `index` has a stride.
AxisSet axes_of(const Affine& index);
/// The bytes of the distinct elements that an access reaches, and their sum over a body.
int64_t bytes_moved(const Body& body, const Access& access);
int64_t bytes_moved(const Body& body);
/// Which steps must be evaluated to get `roots`, without looking beneath reductions and scans.
std::vector<bool> needed_for(const Body& body, const std::vector<StepId>& roots);

/// "in0", "out1": accesses are numbered apart for loads and stores.
std::string access_name(const Body& body, int access);
/// The body as a few lines of arithmetic, for a kernel's header comment. It holds no extent or stride.
std::vector<std::string> summarize(const Body& body);

}  // namespace fusewright::fusion
