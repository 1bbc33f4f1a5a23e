#include "ops/trace.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "compiler/ir/shape.h"
#include "ops/builder.h"
#include "ops/checks.h"
#include "ops/gradients.h"
#include "ops/promotion.h"

namespace fusewright {
namespace {

// Far more than a model's pointwise work, and it stops a lambda that runs away within a second or two.
constexpr ir::NodeId kMaxNodes = 1 << 20;

struct Context {
  ir::Graph* graph = nullptr;
  std::map<ir::NodeId, GradientRule>* rules = nullptr;
  int64_t trace = 0;
  std::string_view operation;
  bool in_call = false;
  bool eager = false;
  bool rounds_like_eager = false;
  bool allows_storage_types = false;
};

thread_local Context context;

// A lambda may run another function on tensors, so traces nest.
class TraceScope {
 public:
  explicit TraceScope(ir::Graph& graph)
      : outer_(std::exchange(context, {&graph, &rules_, ++last_trace, {}, false})) {}
  ~TraceScope() { context = outer_; }
  TraceScope(const TraceScope&) = delete;
  TraceScope& operator=(const TraceScope&) = delete;

 private:
  static inline std::atomic<int64_t> last_trace = 0;
  std::map<ir::NodeId, GradientRule> rules_;
  Context outer_;
};

std::string_view name_of(const detail::Definition& definition) {
  if (!definition.name.empty()) return definition.name;
  return definition.eager ? "eager" : "jit";
}

}  // namespace

struct ValueAccess {
  static Value make(ir::NodeId id) {
    Value value;
    value.trace_ = context.trace;
    value.node_ = id;
    return value;
  }

  static std::optional<Number> constant(Value value) {
    return value.trace_ == Value::kConstant ? std::optional(value.number_.checked()) : std::nullopt;
  }

  static Value bits(Value value) { return value.number_.is_wrapped() ? value.number_.as<int64_t>() : value; }

  static ir::NodeId id(Value value) {
    if (value.trace_ == Value::kUnset) ops::fail("got a Value that was never set");
    if (value.trace_ == Value::kConstant) {
      return ops::graph().constant(value.number_.checked(), value.number_.dtype(), /*is_number=*/true);
    }
    if (value.trace_ != context.trace) {
      ops::fail("got a Value from another trace; a Value is valid only inside the lambda that made it");
    }
    return value.node_;
  }
};

Shape Value::shape() const {
  ops::Operation operation("shape");
  return trace_ == kConstant ? Shape{} : ops::node_of(*this).shape;
}

DType Value::dtype() const {
  ops::Operation operation("dtype");
  return trace_ == kConstant ? number_.dtype() : ops::node_of(*this).dtype;
}

namespace ops {

ir::Graph& graph() {
  if (!context.graph) fail("no trace is in progress; operations run inside a lambda given to jit or eager");
  if (context.graph->size() > kMaxNodes) fail("the graph is past the limit of {} nodes", kMaxNodes);
  return *context.graph;
}

std::map<ir::NodeId, GradientRule>& rules() {
  graph();  // Fails outside a trace.
  return *context.rules;
}

bool is_eager() { return context.eager; }

bool rounds_like_eager() { return context.rounds_like_eager; }

ir::NodeId id_of(Value value) { return ValueAccess::id(value); }

const ir::Node& node_of(Value value) {
  ir::NodeId id = id_of(value);  // First, since a stale value is the likelier cause of there being no trace.
  return graph()[id];
}

Value value_of(ir::NodeId id) { return ValueAccess::make(id); }

std::vector<ir::NodeId> ids_of(const Values& values) {
  std::vector<ir::NodeId> ids(values.size());
  std::ranges::transform(values, ids.begin(), id_of);
  return ids;
}

Values values_of(std::span<const ir::NodeId> ids) {
  Values values(ids.size());
  std::ranges::transform(ids, values.begin(), value_of);
  return values;
}

std::optional<Number> constant_of(Value value) { return ValueAccess::constant(value); }

Value as_bits(Value value) { return ValueAccess::bits(value); }

bool is_constant(Value value, double expected) {
  std::optional<Number> number = constant_of(value);
  return number && number->as<double>() == expected;
}

bool is_number(Value value) { return constant_of(value) || node_of(value).is_number; }
std::string describe(Value value) { return ir::describe(value.dtype(), value.shape()); }

Operation::Operation(std::string_view name) : outermost_(context.operation.empty()) {
  if (outermost_) context.operation = name;
}

Operation::~Operation() {
  if (outermost_) context.operation = {};
}

std::string_view Operation::name() { return context.operation; }

AllowStorageTypes::AllowStorageTypes() : before_(std::exchange(context.allows_storage_types, true)) {}
AllowStorageTypes::~AllowStorageTypes() { context.allows_storage_types = before_; }

CallScope::CallScope(std::string_view name, const std::vector<Value>& arguments)
    : operation_(name), name_(name), nested_(context.in_call) {
  if (nested_) return;
  arguments_ = ids_of(arguments);
  for (Value argument : arguments) {
    if (!context.allows_storage_types) require_arithmetic(argument);
  }
  context.in_call = true;
}

CallScope::~CallScope() { context.in_call = nested_; }

Value CallScope::mark(Value result, int position) const {
  if (nested_ || is_number(result)) return result;
  std::vector<ir::NodeId> operands = {id_of(result)};
  operands.insert(operands.end(), arguments_.begin(), arguments_.end());
  const ir::Node& node = node_of(result);
  return value_of(
      graph().add({std::move(operands),
                   ir::Call{std::string(name_), position, /*nested=*/false, context.rounds_like_eager},
                   node.dtype, node.shape}));
}

std::vector<Value> CallScope::mark(std::vector<Value> results) const {
  for (int i = 0; i < std::ssize(results); ++i) results[i] = mark(results[i], i);
  return results;
}

std::vector<Value> given(std::initializer_list<std::optional<Value>> arguments) {
  std::vector<Value> values;
  for (const auto& argument : arguments) {
    if (argument) values.push_back(*argument);
  }
  return values;
}

std::vector<Value> inline_call(const detail::Definition& definition, const std::vector<Value>& arguments) {
  if (definition.arity != detail::Definition::kAnyArity && definition.arity != std::ssize(arguments)) {
    throw Error("{}: the function takes {} argument{}, got {}", name_of(definition), definition.arity,
                definition.arity == 1 ? "" : "s", arguments.size());
  }
  struct Restore {
    bool before = context.rounds_like_eager;
    ~Restore() { context.rounds_like_eager = before; }
  } restore;
  context.rounds_like_eager |= definition.round_like_eager;
  return definition.body(arguments);
}

Values outputs_of(const detail::Definition& definition, const Values& arguments) {
  Values outputs = inline_call(definition, arguments);
  Operation operation("return");
  std::ranges::transform(outputs, outputs.begin(), as_tensor);
  return outputs;
}

ir::Graph trace(const detail::Definition& definition, const std::vector<ArgumentType>& arguments) {
  ir::Graph traced;
  TraceScope scope(traced);
  context.eager = definition.eager;
  std::vector<Value> values;
  for (int i = 0; i < std::ssize(arguments); ++i) {
    const auto& [dtype, shape, number] = arguments[i];
    ir::check_shape(name_of(definition), shape);
    values.push_back(
        value_of(traced.add({{}, number ? ir::Op(ir::Scalar{i}) : ir::Input{i}, dtype, shape, number})));
  }
  traced.outputs = ids_of(outputs_of(definition, values));
  return traced;
}

}  // namespace ops
}  // namespace fusewright
