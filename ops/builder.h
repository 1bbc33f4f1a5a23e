#pragma once

// What operations are written with: the trace in progress, and the scopes that name errors and mark calls.

#include <fusewright/value.h>
#include <fusewright/views.h>

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "compiler/ir/graph.h"

namespace fusewright::ops {

using Values = std::vector<Value>;
/// Axes that are resolved and sorted.
using AxisList = std::vector<int>;

/// The graph that the calling thread is tracing.
ir::Graph& graph();

/// Whether it is an eager function's, which stores each operation's result.
bool is_eager();
/// Whether the function being traced, or one that it is inlined in, asked for `round_like_eager`.
bool rounds_like_eager();

/// A constant becomes a node here. Refuses a value that is unset or belongs to another trace.
ir::NodeId id_of(Value value);
const ir::Node& node_of(Value value);
Value value_of(ir::NodeId id);
std::vector<ir::NodeId> ids_of(const Values& values);
Values values_of(std::span<const ir::NodeId> ids);

/// The number, if the value is one that was written in the lambda.
std::optional<Number> constant_of(Value value);
/// The value, but that an unsigned constant past the range of i64 becomes the i64 with its bits.
Value as_bits(Value value);
bool is_constant(Value value, double expected);
bool is_number(Value value);
/// "f32[4,3]".
std::string describe(Value value);

/// Names the errors thrown while it lives, unless an enclosing operation already does.
class Operation {
 public:
  explicit Operation(std::string_view name);
  ~Operation();
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;

  /// The outermost one, which is the one that the user called.
  static std::string_view name();

 private:
  bool outermost_;
};

/// Throws an error that starts with the operation's name.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error("{}: {}", Operation::name(), fmt::format(message, std::forward<Args>(args)...));
}

/// While one lives, operations take the 8-bit floats, which they otherwise refuse.
class AllowStorageTypes {
 public:
  AllowStorageTypes();
  ~AllowStorageTypes();
  AllowStorageTypes(const AllowStorageTypes&) = delete;
  AllowStorageTypes& operator=(const AllowStorageTypes&) = delete;

 private:
  bool before_;
};

/// The working part of `call`.
class CallScope {
 public:
  CallScope(std::string_view name, const std::vector<Value>& arguments);
  ~CallScope();
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;

  Value mark(Value result, int position = 0) const;
  std::vector<Value> mark(std::vector<Value> results) const;

 private:
  Operation operation_;
  std::string_view name_;
  std::vector<ir::NodeId> arguments_;
  bool nested_;
};

/// Runs `body` as an operation that is one kernel in eager mode. It returns a `Value` or a vector of them.
/// A call inside another leaves no mark, and neither does one whose result is a number. Gradients stop at
/// `arguments` before they go on, so those list every `Value` that the body uses.
template <class Body>
auto call(std::string_view name, const std::vector<Value>& arguments, const Body& body) {
  CallScope scope(name, arguments);
  return scope.mark(body());
}

/// A `call` that only converts, selects or moves elements, and so takes the 8-bit floats too.
template <class Body>
auto movement(std::string_view name, const std::vector<Value>& arguments, const Body& body) {
  AllowStorageTypes allow;
  return call(name, arguments, body);
}

/// Those of a call's arguments that were given.
std::vector<Value> given(std::initializer_list<std::optional<Value>> arguments);

/// `pad` of one axis alone. A negative width crops.
Value padded_along(Value x, int axis, int64_t before, int64_t after, const PadOptions& options = {});

/// Cuts the axis into cells, or joins them again. Unlike `reshape`, it keeps a channels-last tensor so.
Value reshape_cells(Value x, int axis, Shape shape);

}  // namespace fusewright::ops
