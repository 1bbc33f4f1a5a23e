#pragma once

// The IR: hash-consed SSA in topological order, with concrete shapes. Operands of pointwise nodes have the
// node's shape, so every broadcast is explicit. A node of a 16-bit type holds an f32 value until a cast
// rounds it.

#include <fusewright/spec.h>

#include <compare>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/op_table.h"

namespace fusewright::ir {

using NodeId = int32_t;

/// The tensor at this position among the call's arguments.
struct Input {
  int argument;
  auto operator<=>(const Input&) const = default;
};

/// The number at this position among the call's arguments: a 0-d boolean, i64 or f64.
struct Scalar {
  int argument;
  auto operator<=>(const Scalar&) const = default;
};

/// A 0-d value written into the kernel's source. Build it with `Graph::constant`.
struct Constant {
  DType kind;
  int64_t bits;
  Number number() const;
  auto operator<=>(const Constant&) const = default;
};

/// A 0-d i64 that comes from a shape. It is a kernel argument, so other shapes reuse the kernel.
struct Extent {
  int64_t value;
  auto operator<=>(const Extent&) const = default;
};

/// 0, 1, 2, ... as a 1-d i64.
struct Iota {
  auto operator<=>(const Iota&) const = default;
};

/// Philox4x32-10 bits for each element, as an i32. The 0-d operands are an i64 seed (the key), an i64 salt
/// (the counter's upper half) and a boolean `fine`. Element i, in row-major order, takes word i % 4 of
/// counter i / 4 if `fine`; otherwise it takes 16-bit piece i % 8 of counter i / 8, low halves first, as its
/// upper half, over zeros.
struct Random {
  auto operator<=>(const Random&) const = default;
};

struct Pointwise {
  Fn fn;
  bool approximate = false;  ///< Set by the numerics pass where a 16-bit result allows a cheaper form.
  auto operator<=>(const Pointwise&) const = default;
};

/// Converts to the node's type. A promotion to a 16-bit type does not round; a user's cast does.
struct Cast {
  bool rounds = false;
  bool keeps_bits = false;  ///< Rereads a float as the integer of its width, or the reverse. It `rounds` too.
  auto operator<=>(const Cast&) const = default;
};

/// Repeats the operand up to the node's shape, with axes aligned at the end.
struct Broadcast {
  auto operator<=>(const Broadcast&) const = default;
};

/// Axis i of the node is axis `order[i]` of the operand.
struct Permute {
  std::vector<int> order;
  auto operator<=>(const Permute&) const = default;
};

struct Reshape {
  /// If set, it only cuts this axis into cells, or joins them again, and a copy keeps its operand's order in
  /// memory. Any other copy is row-major.
  std::optional<int> cells = {};
  auto operator<=>(const Reshape&) const = default;
};

/// Position i along `axis` is position `start + i * step` of the operand. A flip has a negative step.
struct Slice {
  int axis;
  int64_t start;
  int64_t step;
  auto operator<=>(const Slice&) const = default;
};

/// Two non-empty operands, one after the other. Padding is concatenation with a broadcast value.
struct Concat {
  int axis;
  auto operator<=>(const Concat&) const = default;
};

/// The same elements, laid out row-major.
struct Contiguous {
  auto operator<=>(const Contiguous&) const = default;
};

/// A sum of `exp(x - max(x))`, or of `(x - mean(x))^2`, with all of its reductions over the same axes.
/// `level` is a maximum or a minimum that matters only where all elements are equal and finite.
enum class Statistic : uint8_t { none, exp_below_max, squared_deviation, level };

/// Merges two or more elements along the sorted `axes`, which keep an extent of 1. Positions count
/// row-major within those axes.
struct Reduce {
  Combiner combiner;
  std::vector<int> axes;
  /// Set by `mark_statistics` on a sum that could be taken beside the reduction that it waits for.
  Statistic statistic = Statistic::none;
  auto operator<=>(const Reduce&) const = default;
};

/// A state of h[t] = reset[t] ? input[t] : gate[t] * h[t-1] + input[t], over two or more steps along `axis`.
/// The operands are the gate, the input, the initial state and the boolean reset, and the state is f32, f64
/// or i64. The initial and the last state have an extent of 1 along the axis.
struct Scan {
  enum class Schedule : uint8_t { automatic, recurrent, chunk };
  /// `before` is the state that reaches each step, whether or not that step resets it.
  enum class Yield : uint8_t { before, after, last };

  int axis;
  bool reverse;
  Schedule schedule;
  Yield yield;
  auto operator<=>(const Scan&) const = default;
};
std::string_view name_of(Scan::Yield yield);

/// What becomes of an index that is out of range: it reads 0, or writes nothing.
struct IndexRule {
  std::string operation;  ///< Names the error, beside the index and the extent.
  bool wraps = false;     ///< A negative index first has the extent added, once.
  bool skips = false;     ///< There is no error.
  auto operator<=>(const IndexRule&) const = default;
};

/// Reads the source at the positions along `axis` that the indices give. The operands are the source and the
/// i32 or i64 indices, which have the node's shape. So has the source, but for a non-zero extent along
/// `axis`.
struct Gather {
  int axis;
  IndexRule rule;
  bool keeps_order = false;  ///< The result has its source's order in memory, and is not row-major.
  auto operator<=>(const Gather&) const = default;
};

/// The base, with values written at the positions along `axis` that the indices give. The operands are the
/// base, the indices and the values. The last two have one shape, which is the base's on all other axes.
struct Scatter {
  int axis;
  IndexRule rule;
  bool adds = false;  ///< An element's values are summed in rising position, and then added to the base.
  auto operator<=>(const Scatter&) const = default;
};

/// Marks operand 0 as a result of an operation that PyTorch runs as one kernel, and so does eager mode.
/// The other operands are that operation's arguments. Results of one call are consecutive nodes.
struct Call {
  std::string name;
  int result = 0;
  bool nested = false;  ///< Made inside another call, so not a kernel of its own.
  bool rounds = false;  ///< A 16-bit result is rounded, as if it were returned.
  auto operator<=>(const Call&) const = default;
};

/// Why a value passes through memory on its way from one kernel to another.
enum class CutReason : uint8_t {
  requested,
  eager,
  other_axes,
  outside_its_row,
  other_row_shape,
  other_size,
  no_common_refinement,
  many_positions,
  long_view_chain,
  scan_beside_reduction,
  second_scan,
  scan_not_in_order,
  scan_axis_split,
  last_state_too_early,
  shared_reduction,
  shared_scan,
  shared_work,
  two_stages,
  across_rows,
  shared_by_batch,
  repeated_along_short_axis,
  too_large,
  input_still_read,
  repeated,
  scatter,
  gathered,
};

/// The reason as a plan gives it.
std::string_view text_of(CutReason reason);

/// Its operand, which must pass through memory.
struct Stored {
  CutReason reason = CutReason::requested;
  std::string kernel = {};  ///< The eager operation that it is the result of, if any.
  NodeId call = 0;          ///< Only the results of one call may share a kernel.
  auto operator<=>(const Stored&) const = default;
};

using Op = std::variant<Input, Scalar, Constant, Extent, Iota, Random, Pointwise, Cast, Broadcast, Permute,
                        Reshape, Slice, Concat, Contiguous, Reduce, Scan, Gather, Scatter, Call, Stored>;

struct Node {
  std::vector<NodeId> operands;
  Op op;
  DType dtype;
  Shape shape;
  bool is_number = false;  ///< Promotes as a Python number does, not as a tensor.

  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  template <class... T>
  bool is() const {
    return (std::holds_alternative<T>(op) || ...);
  }
  bool is(Fn fn) const { return is<Pointwise>() && as<Pointwise>()->fn == fn; }
  /// Only rearranges the elements of its one operand.
  bool is_view() const { return is<Broadcast, Permute, Reshape, Slice, Contiguous>(); }
  /// The result of an operation that is one kernel in eager mode.
  bool is_operation() const { return is<Call>() && !as<Call>()->nested; }
  bool rounds() const { return is<Cast>() && as<Cast>()->rounds; }
  /// The operands that its value is computed from, which for a call is its result alone.
  std::span<const NodeId> sources() const { return {operands.data(), is<Call>() ? 1 : operands.size()}; }

  auto operator<=>(const Node&) const = default;
};

/// The values that an operation accepts of a number.
struct NumberRange {
  double low, high;
  std::string requirement;  ///< How the error begins.

  /// Throws if the number is outside, or NaN.
  void check(Number number) const;
};

class Graph {
 public:
  Graph() = default;
  Graph(Graph&&) = default;
  Graph& operator=(Graph&&) = default;

  /// Returns the equal node if there is one. Throws if the node breaks a shape or type rule, which is a
  /// fault in the caller: users' mistakes are caught before this.
  NodeId add(Node node);

  /// A 0-d constant of `dtype`. One of a 16-bit type keeps f32 precision.
  NodeId constant(Number number, DType dtype, bool is_number = false);
  /// A pointwise node whose type and shape follow from its operands.
  NodeId apply(Fn fn, std::vector<NodeId> operands);
  /// A view of `operand` with the given shape.
  NodeId view(Op op, NodeId operand, Shape shape);
  NodeId reduce(Combiner combiner, NodeId operand, std::vector<int> axes,
                Statistic statistic = Statistic::none);

  /// References stay valid as the graph grows.
  const Node& operator[](NodeId id) const { return *nodes_[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }

  std::vector<NodeId> outputs;
  /// The outputs of the forward function, if this is its backward. They are not computed, but roundings and
  /// FMAs are decided as if they were, so that recomputed values have the forward's bits.
  std::vector<NodeId> anchors;
  /// Of a backward as it is traced: for each gradient, the argument whose order in memory it takes.
  std::map<NodeId, int> laid_out_like;
  /// The outputs and then the anchors.
  std::vector<NodeId> roots() const;
  /// What every call checks first: the position of a number among its arguments, and that number's range.
  std::vector<std::pair<int, NumberRange>> ranges;

 private:
  std::map<Node, NodeId> ids_;
  std::vector<const Node*> nodes_;
};

/// Which nodes are reached from `roots`, going on to the sources of each that `passes_through`.
std::vector<bool> reached_from(const Graph& graph, const std::vector<NodeId>& roots,
                               const std::function<bool(NodeId)>& passes_through);

/// Which nodes the outputs and the anchors depend on.
std::vector<bool> live_nodes(const Graph& graph);

/// Which nodes' elements the function returns, directly or through views, concatenations and calls.
/// Those of a 16-bit type are rounded for all their users.
std::vector<bool> returned_nodes(const Graph& graph);

/// Whether the node's own type holds its value exactly, as it does but for unrounded 16-bit floats.
bool is_exact_in_memory(const Graph& graph, NodeId id);

/// Whether the node is this constant, or a view of it.
bool is_filled_with(const Graph& graph, NodeId id, double number);

/// Whether the node's type and shape follow from its operands, which are in `graph`.
bool is_well_formed(const Graph& graph, const Node& node);

/// One line for each live node.
std::string to_string(const Graph& graph);

/// Builds a visitor for `std::visit` from lambdas.
template <class... Cases>
struct Match : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Match(Cases...) -> Match<Cases...>;

}  // namespace fusewright::ir
