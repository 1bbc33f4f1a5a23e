#include "ops/gradients.h"

#include <fusewright/math.h>
#include <fusewright/prepared.h>

#include <map>

#include "compiler/ir/shape.h"
#include "ops/builder.h"
#include "ops/checks.h"
#include "ops/promotion.h"

namespace fusewright {

using namespace ops;
using ir::Node;
using ir::NodeId;

namespace {

// What has flowed back to one node so far.
struct Adjoint {
  std::vector<Value> terms;
  std::vector<SliceGradient> slices;
};

// Users come after their operands, so the last entry is always complete.
using Frontier = std::map<NodeId, Adjoint>;

std::pair<NodeId, Value> take_last(Frontier& frontier) {
  auto entry = frontier.extract(std::prev(frontier.end()));
  auto& [terms, slices] = entry.mapped();
  for (Value term : unsliced(slices, graph()[entry.key()].shape)) terms.push_back(term);
  Value total = terms.front();
  for (Value term : std::span(terms).subspan(1)) total += term;
  return {entry.key(), total};
}

// The operands that a gradient can flow to. A rule passes it straight to its inputs.
std::span<const NodeId> recipients_of(const Node& node) {
  bool has_rule = node.is<ir::Call>() && !node.is_operation();
  return has_rule ? std::span(node.operands).subspan(1) : node.sources();
}

// A flip is a copy in PyTorch, whose strides cannot be negative, and so is its gradient.
bool is_free_view(const Node& node) {
  return node.is_view() && !(node.is<ir::Slice>() && node.as<ir::Slice>()->step < 0);
}

bool is_view_of(NodeId id, NodeId base) {
  while (id != base && is_free_view(graph()[id])) id = graph()[id].operands[0];
  return id == base;
}

// What a rule returned, in the shape and the type of its input.
Value fitted(Value gradient, Value input) {
  Shape shape = input.shape();
  if (gradient.shape() != shape) {
    if (common_shape({gradient, input}) != gradient.shape()) {
      fail("a rule gave {} as the gradient of {}", describe(gradient), describe(input));
    }
    gradient = sum_to(gradient, shape);
  }
  if (is_number(gradient)) return convert(gradient, input.dtype());
  if (gradient.dtype() == input.dtype()) return gradient;
  return call("cast", {gradient}, [&] { return promote(gradient, input.dtype()); });
}

class Sweep {
 public:
  explicit Sweep(const std::vector<Value>& wrt) : active_(graph().size()) {
    for (Value x : wrt) active_[id_of(x)] = true;
    for (NodeId id = 0; id < std::ssize(active_); ++id) {
      const Node& node = graph()[id];
      if (is_floating(node.dtype) &&
          std::ranges::any_of(recipients_of(node), [&](NodeId at) { return active_[at]; }))
        active_[id] = true;
    }
  }

  bool is_active(Value value) const { return !is_number(value) && active_[id_of(value)]; }

  // The gradient of each node outside the operations that has one.
  std::map<NodeId, Value> run(const std::vector<Seed>& seeds) const {
    Frontier frontier;
    for (const auto& [y, dy] : seeds) {
      if (active_[id_of(y)]) frontier[id_of(y)].terms.push_back(dy);
    }
    std::map<NodeId, Value> found;
    while (!frontier.empty()) {
      auto [id, dy] = *found.insert(take_last(frontier)).first;
      if (graph()[id].is_operation()) {
        through_operation(id, dy, frontier);
      } else {
        through_node(id, value_of(id), dy, frontier);
      }
    }
    return found;
  }

 private:
  void through_node(NodeId id, Value y, Value dy, Frontier& frontier) const {
    const Node& node = graph()[id];
    std::span<const NodeId> recipients = recipients_of(node);
    if (std::ranges::none_of(recipients, [&](NodeId at) { return active_[at]; })) return;
    if (const auto* slice = node.as<ir::Slice>())
      return frontier[recipients[0]].slices.push_back({*slice, dy});

    std::vector<Value> parts =
        node.is<ir::Call>() ? rules().at(id)(dy, y) : primitive_gradients(value_of(id), dy);
    if (parts.size() != recipients.size()) {
      fail("a rule gave {} gradients for {} inputs", parts.size(), recipients.size());
    }
    for (size_t i = 0; i < parts.size(); ++i) {
      if (!active_[recipients[i]] || is_constant(parts[i], 0)) continue;
      frontier[recipients[i]].terms.push_back(fitted(parts[i], value_of(recipients[i])));
    }
  }

  // An operation's insides get a sweep of their own, since hash-consing shares them with other operations.
  // Its backward is an operation too, and so one kernel in eager mode.
  void through_operation(NodeId id, Value dy, Frontier& frontier) const {
    const Node& node = graph()[id];
    NodeId result = node.operands[0];
    if (!active_[result]) return;
    std::vector<NodeId> arguments(node.operands.begin() + 1, node.operands.end());
    std::vector<Value> used{dy, value_of(id)};
    for (NodeId argument : arguments) used.push_back(value_of(argument));
    std::ranges::sort(arguments);

    std::string name = node.as<ir::Call>()->name + "_backward";
    CallScope scope(name, used);
    std::vector<std::pair<NodeId, Value>> reached;
    Frontier inside{{result, {{dy}, {}}}};
    while (!inside.empty()) {
      auto [at, gradient] = take_last(inside);
      if (std::ranges::binary_search(arguments, at) || graph()[at].is<ir::Input>() ||
          graph()[at].is_operation()) {
        reached.emplace_back(at, gradient);
      } else {
        through_node(at, value_of(at == result ? id : at), gradient, inside);
      }
    }
    int position = 0;
    for (auto [argument, gradient] : reached) {
      bool is_free = is_view_of(id_of(gradient), id_of(dy));
      frontier[argument].terms.push_back(is_free ? gradient : scope.mark(gradient, position++));
    }
  }

  std::vector<bool> active_;  // The floats that depend on a value in `wrt`.
};

}  // namespace

Value ops::ruled(std::string_view name, Value y, const std::vector<Value>& inputs, GradientRule rule) {
  if (is_number(y) || !is_floating(y.dtype())) return y;
  std::vector<NodeId> operands{id_of(y)};
  for (Value input : inputs) operands.push_back(id_of(input));
  NodeId id = graph().add({std::move(operands), ir::Call{std::string(name), 0, true}, y.dtype(), y.shape()});
  rules().insert({id, std::move(rule)});
  return value_of(id);
}

std::vector<Value> ops::gradients(const std::vector<Seed>& seeds, const std::vector<Value>& wrt) {
  for (Value x : wrt) {
    if (is_number(x)) fail("cannot differentiate with respect to a number; pass a 0-d tensor in its place");
    if (!is_floating(node_of(x).dtype)) {
      fail("cannot differentiate with respect to {}, which is not of a float type", describe(x));
    }
  }
  AllowStorageTypes allow;  // The gradient of an 8-bit float is summed in f32, as that of a 16-bit one is.
  std::vector<Seed> typed;
  for (auto [y, dy] : seeds) {
    if (dy.shape() != y.shape()) {
      fail("the cotangent of {} must have its shape, got {}", describe(y), describe(dy));
    }
    if (is_number(y)) continue;
    typed.push_back({y, is_number(dy) || dy.dtype() != y.dtype() ? cast(dy, y.dtype()) : dy});
  }
  std::map<NodeId, Value> found = Sweep(wrt).run(typed);
  std::vector<Value> results;
  for (Value x : wrt) {
    auto gradient = found.find(id_of(x));
    results.push_back(gradient != found.end() ? gradient->second : full(x.shape(), 0, x.dtype()));
  }
  return results;
}

std::vector<Value> grad(Value y, const std::vector<Value>& wrt, std::optional<Value> dy) {
  Operation operation("grad");
  require_floating(y);
  if (!dy && ir::numel(y.shape()) != 1) fail("{} is not a scalar, so it needs a cotangent", describe(y));
  return gradients({{y, dy ? *dy : filled(1, y.dtype(), y.shape())}}, wrt);
}

std::vector<bool> carry_gradients(const std::vector<Value>& values, const std::vector<Value>& wrt) {
  Operation operation("carry_gradients");
  if (std::ranges::any_of(wrt, is_number)) fail("cannot differentiate with respect to a number");
  Sweep sweep(wrt);
  std::vector<bool> carry(values.size());
  std::transform(values.begin(), values.end(), carry.begin(), [&](Value y) { return sweep.is_active(y); });
  return carry;
}

Value detach(Value x) {
  Operation operation("detach");
  return ruled("detach", x, {}, {});
}

Value with_gradient(Value y, const std::vector<Value>& inputs, GradientRule rule) {
  Operation operation("with_gradient");
  if (!rule) fail("got an empty rule");
  // Rules cannot be compared, so a name of its own keeps hash-consing from taking one for another.
  return ruled(fmt::format("rule_{}", rules().size()), y, inputs, std::move(rule));
}

}  // namespace fusewright
