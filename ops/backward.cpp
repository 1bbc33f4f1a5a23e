#include "ops/backward.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "compiler/ir/rows.h"
#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"
#include "ops/builder.h"
#include "ops/gradients.h"
#include "ops/trace.h"

namespace fusewright::ops {
namespace {

using ir::Node;
using ir::NodeId;
using Ids = std::vector<NodeId>;

// For nodes of the forward, the arguments that hold their values.
using Saved = std::map<NodeId, NodeId>;

// The nodes that `roots` need, when the saved ones are read and not computed.
std::vector<bool> needed_by(const ir::Graph& graph, const Ids& roots, const Saved& saved) {
  return reached_from(graph, roots, [&](NodeId id) { return !saved.contains(id); });
}

// Bytes read, and then operations. A reduction counts a byte an element: at best it makes a block wait,
// and at worst it reads its rows twice. A scan's states pass through memory on their way to a reverse scan.
std::pair<int64_t, int> cost_of(const Ids& roots, const Saved& saved) {
  std::vector<bool> needed = needed_by(graph(), roots, saved);
  int64_t bytes = 0;
  int operations = 0;
  for (NodeId id = 0; id < graph().size(); ++id) {
    const Node& node = graph()[id];
    if (!needed[id]) continue;
    if (node.is<ir::Input>() || saved.contains(id)) {
      bytes += ir::numel(node.shape) * size_of(node.dtype);
    } else if (node.is<ir::Reduce>()) {
      bytes += ir::numel(graph()[node.operands[0]].shape);
    } else if (node.is<ir::Scan>()) {
      bytes += 2 * ir::numel(node.shape) * size_of(node.dtype);
    } else if (node.is<ir::Pointwise>()) {
      ++operations;
    }
  }
  return {bytes, operations};
}

// Tries the latest result first, since reading it may spare all that came before.
Saved worth_reading(const Ids& roots, const Saved& offered) {
  Saved chosen;
  auto best = cost_of(roots, chosen);
  for (auto entry = offered.rbegin(); entry != offered.rend(); ++entry) {
    chosen.insert(*entry);
    if (auto cost = cost_of(roots, chosen); cost < best) {
      best = cost;
    } else {
      chosen.erase(entry->first);
    }
  }
  return chosen;
}

// The earliest node that has a result's very bits. Inside its call, a 16-bit result is not yet rounded.
NodeId origin_of(NodeId id) {
  while (graph()[id].is<ir::Call>() && !(graph()[id].is_operation() && ir::is_narrow(graph()[id].dtype)))
    id = graph()[id].operands[0];
  return id;
}

// An output that only rearranges a result holds that result too.
std::pair<NodeId, Value> beneath_rearrangements(NodeId id, Value holder) {
  for (; graph()[id].is<ir::Permute, ir::Reshape>(); id = graph()[id].operands[0]) {
    // The gradient of a rearrangement is its inverse.
    holder = primitive_gradients(value_of(id), holder).front();
  }
  return {id, holder};
}

// Copies the graph's nodes so that they read the saved values. A copy has its original's gradient rule, whose
// results are copied in turn, so that a backward can itself be differentiated.
class Reader : public std::enable_shared_from_this<Reader> {
 public:
  explicit Reader(Saved saved) : saved_(std::move(saved)) {}

  NodeId copy_of(NodeId wanted) {
    for (NodeId id = std::ssize(copies_); id <= wanted; ++id) {
      Node node = graph()[id];
      for (NodeId& operand : node.operands) operand = copies_[operand];
      NodeId copy = graph().add(std::move(node));
      if (auto rule = rules().find(id); rule != rules().end()) rules().insert({copy, copying(rule->second)});
      if (auto found = saved_.find(id); found != saved_.end()) {
        graph().anchors.push_back(std::exchange(copy, found->second));
      }
      copies_.push_back(copy);
    }
    return copies_[wanted];
  }

 private:
  GradientRule copying(GradientRule rule) {
    return [self = shared_from_this(), rule = std::move(rule)](Value dy, Value y) {
      Values parts = rule(dy, y);
      for (Value& part : parts) {
        if (!is_number(part)) part = value_of(self->copy_of(id_of(part)));
      }
      return parts;
    };
  }

  Saved saved_;
  Ids copies_;
};

// Copies `roots` so that they read the saved values, and anchors the graph at the forward's `outputs`.
Ids reading(Saved saved, Ids roots, const Ids& outputs, const Ids& holders) {
  // The calls around a saved value would pass its gradient on to their operands, and not to the argument.
  for (NodeId id : holders) {
    auto origin = saved.find(origin_of(id));
    for (; origin != saved.end() && id != origin->first; id = graph()[id].operands[0])
      saved[id] = origin->second;
  }
  auto reader = std::make_shared<Reader>(std::move(saved));
  reader->copy_of(graph().size() - 1);
  for (NodeId output : outputs) graph().anchors.push_back(reader->copy_of(output));
  for (NodeId& root : roots) root = reader->copy_of(root);
  return roots;
}

Values wanted(const Differentiated& function, const Values& inputs) {
  Values wrt;
  for (int position : function.wrt) {
    if (position < 0 || position >= std::ssize(inputs)) {
      fail("wrt names input {}, but the function was given {}", position, inputs.size());
    }
    wrt.push_back(inputs[position]);
  }
  if (!wrt.empty()) return wrt;
  std::ranges::copy_if(inputs, std::back_inserter(wrt),
                       [](Value x) { return !is_number(x) && is_floating(x.dtype()); });
  if (wrt.empty()) fail("no input is a tensor of a float type, so there is nothing to differentiate");
  return wrt;
}

// A row that a block holds gives its statistics for nothing. Any other costs a pass or a wait.
bool is_dear(const ir::Rows& rows) {
  constexpr int64_t kMaxHeldRow = 8192;
  return rows.length() > (rows.last_run() == rows.length() ? kMaxHeldRow : ir::kMaxShortAxis);
}

// Such reductions, and what follows from them at no greater size.
Saved dear_statistics() {
  Saved statistics;
  for (NodeId id = 0; id < graph().size(); ++id) {
    const Node& node = graph()[id];
    auto passes_it_on = [&](NodeId source) {
      return statistics.contains(source) && ir::numel(node.shape) <= ir::numel(graph()[source].shape);
    };
    if (std::ranges::any_of(node.sources(), passes_it_on) ||
        (node.is<ir::Reduce>() && is_dear(rows_of(graph(), node))))
      statistics[id] = id;
  }
  return statistics;
}

// To be called right after the forward is traced. It depends on the inputs' types alone, so the forward and
// the backward agree on it.
Values with_intermediates(const Values& outputs, const Values& wrt, bool is_eager) {
  Saved operations = is_eager ? Saved() : dear_statistics();
  for (NodeId id = 0; is_eager && id < graph().size(); ++id) {
    if (graph()[id].is_operation()) operations[id] = id;
  }
  if (operations.empty()) return outputs;
  std::vector<Seed> seeds;
  for (Value y : outputs) {
    ir::Input no_argument{-1 - static_cast<int>(seeds.size())};
    seeds.push_back({y, value_of(graph().add({{}, no_argument, y.dtype(), y.shape()}))});
  }
  Ids roots = ids_of(gradients(seeds, wrt)), results = ids_of(outputs);
  std::vector<bool> needed = needed_by(graph(), roots, operations);
  for (NodeId output : results) needed[output] = false;
  for (auto [id, same] : operations) {
    // Returned as it is, a 16-bit statistic would be rounded.
    const bool widens = !is_eager && ir::is_narrow(graph()[id].dtype);
    if (needed[id]) results.push_back(widens ? graph().add({{id}, ir::Cast{}, f32, graph()[id].shape}) : id);
  }
  return values_of(results);
}

}  // namespace

Values forward_with_intermediates(const Differentiated& function, const Values& inputs) {
  Values outputs = outputs_of(function.forward, inputs);
  Operation operation("vjp");
  return with_intermediates(outputs, wanted(function, inputs), function.forward.eager);
}

Values backward(const Differentiated& function, const BackwardLayout& layout, const Values& arguments) {
  auto is_absent = [&](int at) { return at < std::ssize(layout.absent) && layout.absent[at]; };
  if (layout.inputs < 0 || layout.inputs > std::ssize(arguments)) {
    throw Error("vjp: cannot take {} inputs from {} arguments", layout.inputs, arguments.size());
  }
  const Values inputs(arguments.begin(), arguments.begin() + layout.inputs);
  const Values outputs = outputs_of(function.forward, inputs);
  Operation operation("vjp");
  const Values wrt = wanted(function, inputs);

  const int count = static_cast<int>(outputs.size());
  const int cotangents =
      layout.cotangents.value_or(std::min<int>(count, std::ssize(arguments) - layout.inputs));
  if (cotangents != count) fail("needs a cotangent for each of {} outputs, got {}", count, cotangents);
  const int first_result = layout.inputs + count;
  const int kept = static_cast<int>(arguments.size()) - first_result;
  const Values results = kept > count ? with_intermediates(outputs, wrt, function.forward.eager) : outputs;
  if (kept != 0 && kept != std::ssize(results))
    fail("the forward returns {} outputs, got {}", results.size(), kept);

  Saved offered;
  Ids holders;
  for (int i = 0; i < kept; ++i) {
    if (is_absent(first_result + i)) continue;
    Value given = arguments[first_result + i];
    if (is_number(given) || given.dtype() != results[i].dtype() || given.shape() != results[i].shape()) {
      fail("output {} of the forward is {}, got {}", i, describe(results[i]), describe(given));
    }
    auto [result, holder] = beneath_rearrangements(id_of(results[i]), given);
    if (const Node& node = graph()[result]; i >= count && !function.forward.eager && node.is<ir::Cast>() &&
                                            ir::is_narrow(graph()[node.operands[0]].dtype))
      offered[node.operands[0]] =
          graph().add({{id_of(holder)}, ir::Cast{}, graph()[node.operands[0]].dtype, node.shape});
    offered[origin_of(result)] = id_of(holder);
    holders.push_back(result);
  }
  std::vector<Seed> seeds;
  for (int i = 0; i < count; ++i) {
    if (!is_absent(layout.inputs + i)) seeds.push_back({outputs[i], arguments[layout.inputs + i]});
  }
  const Ids roots = ids_of(gradients(seeds, wrt));

  auto missing_input = [&](const Saved& saved) -> std::optional<int> {
    std::vector<bool> needed = needed_by(graph(), roots, saved);
    for (int i = 0; i < layout.inputs; ++i) {
      if (is_absent(i) && needed[id_of(inputs[i])] && !saved.contains(id_of(inputs[i]))) return i;
    }
    return std::nullopt;
  };
  Saved saved = function.forward.eager ? offered : worth_reading(roots, offered);
  if (missing_input(saved)) saved = offered;  // A result that is dearer to read may spare the input.
  if (auto position = missing_input(saved)) {
    fail("the backward reads input {}, which was not kept; `reads` says what must be", *position);
  }
  const Ids found = reading(saved, roots, ids_of(outputs), holders);
  // Beside an input that is read anyway, its order costs no further transposition.
  const std::vector<bool> is_read = needed_by(graph(), found, {});
  for (size_t i = 0; i < found.size() && !function.forward.eager; ++i) {
    const auto* input = node_of(wrt[i]).as<ir::Input>();
    if (input && is_read[id_of(wrt[i])]) graph().laid_out_like.emplace(found[i], input->argument);
  }
  return values_of(found);
}

std::vector<bool> arguments_read(const ir::Graph& graph, size_t count) {
  std::vector<bool> needed = needed_by(graph, graph.outputs, {}), read(count);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (needed[id] && graph[id].is<ir::Input>()) read[graph[id].as<ir::Input>()->argument] = true;
  }
  return read;
}

}  // namespace fusewright::ops
