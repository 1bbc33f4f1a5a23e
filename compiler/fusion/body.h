#pragma once

// A body is what one group of nodes computes at one point of its iteration space: a scalar DAG without
// views. Both targets wrap a body in their own loops.

#include <fusewright/spec.h>

#include <algorithm>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/launch.h"

namespace fusewright::fusion {

/// Bit a stands for axis a.
using AxisSet = uint64_t;
using StepId = int;

/// A part of an index that is worked out from data: `stride` times an i64 step, which lies below `count`.
struct ComputedTerm {
  StepId step;
  int64_t stride, count;
  AxisSet varies;  ///< As the step does.
  auto operator<=>(const ComputedTerm&) const = default;
};

/// `offset` plus the sum of `strides[a]` times the position along axis a, plus the terms. In a body, only
/// an access has terms.
struct Affine {
  Strides strides;
  int64_t offset = 0;
  std::vector<ComputedTerm> terms = {};
  auto operator<=>(const Affine&) const = default;
};

/// Where a load or a store finds its element.
struct Access {
  int buffer;            ///< Numbered as in `Program`.
  DType dtype;           ///< In memory. 16-bit floats widen to f32 when loaded and are rounded when stored.
  Affine index;          ///< In elements. Under a guard it may point outside the buffer, even at its offset.
  int misalignment = 0;  ///< Of the buffer: its bytes past a multiple of `kMaxAlignment`.
  bool aliased = false;  ///< Another buffer may be the same memory, so no `restrict`.
  int64_t capacity = 0;  ///< The bytes in the whole tensor: the most that can be moved.
  /// The offsets of the tensor's first and last elements, between which a load does no harm.
  ir::Span bounds = {0, -1};
  /// A boolean. Where it is false, nothing is stored, and a load's value does not matter.
  std::optional<StepId> guard = {};
  /// The neighbouring elements that it moves at each point. Only the CUDA target joins them so.
  int run = 1;
  /// Values beyond its 8-bit float type are stored as the greatest. Only the CUDA target asks for that.
  bool saturates = false;

  /// In bytes, of the address at the index's offset, whatever its terms are.
  int alignment() const;
  /// The steps that say where it lies, and whether it is made.
  std::vector<StepId> inputs() const;
};

/// Reads `accesses[access]`.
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
struct Convert {
  /// If given, the bits stay as they are, and this is the type that the float side has in memory.
  std::optional<DType> bits_of = {};
};
/// Rounds an f32 to a narrow type's precision; the result is still an f32.
struct Round {
  DType to;
};
/// Merges operand 0 over `axes`. `argmax` and `argmin` take the position as operand 1.
struct Reduce {
  enum class Kind : uint8_t {
    row,     ///< Over the body's reduced axes. Later passes may use the result.
    across,  ///< Over kept axes, as a norm's weight gradient is. It is only stored; see across.h.
  };
  /// How a statistic is taken: as it is written, or from x itself, in the pass of the reduction that it
  /// would wait for.
  enum class Form : uint8_t { written, online };
  ir::Combiner combiner;
  Kind kind = Kind::row;
  AxisSet axes = 0;
  ir::Statistic statistic = ir::Statistic::none;
  Form form = Form::written;
};

/// Merges its operand over a group of neighbours within the row: those along `axes`, which is the last axis.
/// Its extent is a power of two that a warp can span, so the result is known within the same pass. Beside a
/// scan it merges neighbouring channels at each step, along the last kept axis.
struct GroupReduce {
  ir::Combiner combiner;
  AxisSet axes;
};
/// An element of the run that its operand loads. Of an online variance, it is the value that all the elements
/// have, or NaN if they differ.
struct Pick {
  int place;
};

/// A state of the body's scan, with the operands of `ir::Scan`.
struct Scan {
  ir::Scan::Yield yield;
};

/// Which of the `count` positions along a scatter's axis is being added. Its operand is the point's own
/// position on that axis.
struct Entry {
  int64_t count;
};
/// Operand 0, summed over each `Entry` (operand 2) whose index (operand 1) is that position; see
/// scatter_sum.h.
struct ScatterSum {
  bool is_in_place = false;  ///< The body only adds it to what its output already holds.
};

struct Step {
  std::variant<Load, Literal, Scalar, Extent, Position, Negative, Random, Apply, Convert, Round, Reduce, Pick,
               GroupReduce, Scan, Entry, ScatterSum>
      op;
  DType dtype;  ///< Never a 16-bit type.
  std::vector<StepId> operands = {};
  AxisSet varies = 0;  ///< The axes along which the value can change.
  /// How many passes over the reduced axes must end before the value is known. A reduction of phase p is
  /// accumulated during pass p - 1.
  int phase = 0;
  ir::NodeId node = -1;  ///< The one whose value it is, if any.

  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  bool is(ir::Fn fn) const { return as<Apply>() && as<Apply>()->fn == fn; }
  bool is(Reduce::Kind kind) const { return as<Reduce>() && as<Reduce>()->kind == kind; }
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
  int place = 0;  ///< In the access's run.
};

/// The parts of a body's one scan, which runs along its last axis; all the others are kept, and are its
/// channels. Each step is `state = reset ? input : fma(gate, state, input)`, and integers wrap.
struct Recurrence {
  bool reverse;  ///< Starts at the axis's end.
  ir::Scan::Schedule schedule;
  StepId gate = 0, input = 0, reset = 0;
  StepId initial = 0;      ///< Does not vary over time.
  bool has_gate = false;   ///< Otherwise the gate is the literal 1, and this is a running sum.
  bool has_input = false;  ///< Otherwise the input is the literal -0, or 0 for integers: a running product.
  bool has_reset = false;  ///< Otherwise the mask is the literal false.
  /// The `Scan` steps that the body has. What depends on `last` is in phase 1, and is stored once for each
  /// channel; the last state must have the bits of the state after the final step.
  std::optional<StepId> before = {}, after = {}, last = {};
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
  std::optional<Recurrence> scan = {};  ///< A body that has one has no `Reduce`.
  /// The kernel before it has just passed over one of its large operands, whose end is still in cache.
  bool follows_a_pass = false;

  int rank() const { return static_cast<int>(extents.size()); }
  bool is_map() const { return kept == rank(); }
  AxisSet all_axes() const { return (AxisSet{1} << rank()) - 1; }
  AxisSet kept_axes() const { return (AxisSet{1} << kept) - 1; }
  AxisSet reduced_axes() const { return all_axes() - kept_axes(); }
  /// The product of the kept extents, and of the reduced ones.
  int64_t rows() const;
  int64_t row_length() const;
  /// Whether it has a `GroupReduce`.
  bool has_groups() const;
  /// Whether all that it stores is one value for each row.
  bool only_reduces() const;
  /// Whether some access moves a run of elements.
  bool has_runs() const;
  /// The highest phase: 0 for a map.
  int phases() const;
  const Access& access_of(const Step& load) const { return accesses[load.as<Load>()->access]; }
  const Access& access_of(const Store& store) const { return accesses[store.access]; }
  bool is_stored(int access) const;
  bool is_across(const Store& store) const { return steps[store.value].is(Reduce::Kind::across); }
  /// The axes along which the store goes to other places, or is made or not.
  AxisSet varies(const Store& store) const;
  bool once_per_row(const Store& store) const;
  /// The steps that a step uses: its operands, or those of its access.
  std::vector<StepId> inputs_of(const Step& step) const;
};

/// The axes along which `index` changes.
AxisSet axes_of(const Affine& index);

/// The axes along which a store writes the same element over and over.
AxisSet repeats_of(const Body& body, const Store& store);

/// The accesses that decide a schedule: stores first, since a scattered store costs most, then by size.
std::vector<const Access*> major_accesses(const Body& body);
int fastest_axis(const Access& access);
/// Whether some of a reduction's major accesses are contiguous along its rows, and others across them.
bool has_crossed_layouts(const Body& body);
/// The bytes of the distinct elements that an access reaches, and their sum over a body.
int64_t bytes_moved(const Body& body, const Access& access);
int64_t bytes_moved(const Body& body);
/// `roots` and the steps beneath them, in order. `goes_on` is asked of each, from the last to the first,
/// whether its inputs count too.
std::vector<StepId> steps_beneath(
    const Body& body, const std::vector<StepId>& roots,
    const std::function<bool(StepId)>& goes_on = [](StepId) { return true; });

/// Whether the address or the guard of some access depends on a step of this kind.
template <class Op>
bool addresses_wait_for(const Body& body) {
  return std::ranges::any_of(body.accesses, [&](const Access& access) {
    return std::ranges::any_of(steps_beneath(body, access.inputs()),
                               [&](StepId id) { return body.steps[id].as<Op>() != nullptr; });
  });
}

/// "in0", "out1": accesses are numbered apart for loads and stores.
std::string access_name(const Body& body, int access);
/// The body as a few lines of arithmetic, for a kernel's header comment. It holds no extent or stride.
std::vector<std::string> summarize(const Body& body);

// What makes a freshly lowered body fit for the targets.

/// Puts the kept axes before the `reduced` ones, orders each kind by stride, merges neighbours where every
/// affine function allows, and annotates the body.
void arrange_axes(Body& body, AxisSet reduced);

/// Works out each step's `varies` and `phase`, and the parts of the scan.
void annotate(Body& body);

/// Removes the steps and accesses that no store needs, and annotates the rest.
void tidy(Body& body);

/// Builds the steps anew, in order, and tidies the body. `rule(id, step, add)` gets a copy of each step whose
/// operands are the new ones, and returns the step that takes its place, which it may make with `add`.
using AddStep = std::function<StepId(Step)>;
void rewrite_steps(Body& body, const std::function<StepId(StepId, Step, const AddStep&)>& rule);

}  // namespace fusewright::fusion
