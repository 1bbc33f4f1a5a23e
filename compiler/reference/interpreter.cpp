#include "compiler/reference/interpreter.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/scalar.h"
#include "compiler/reference/philox.h"
#include "compiler/reference/pointwise.h"

namespace fusewright::reference {
namespace {

Run draw(const Positions& positions, Integer seed, Integer salt, Integer fine) {
  bool certain = seed.is_exact() && salt.is_exact() && fine.is_exact();
  return generate(positions.size(), [&](size_t i) {
    int32_t bits = random_bits(positions[i], seed.low, salt.low, fine.low != 0);
    return certain ? Integer::exactly(bits) : Integer::unknown(bits, i32);
  });
}

}  // namespace

Interpreter::Interpreter(const ir::Graph& graph, std::span<const Argument> arguments, bool eager,
                         Workers workers)
    : graph_(graph),
      arguments_(arguments),
      eager_(eager),
      workers_(std::move(workers)),
      returned_(ir::returned_nodes(graph)),
      reduced_(graph.size()) {}

std::optional<Run> Interpreter::evaluate_within(int64_t limit, ir::NodeId id, const Positions& positions) {
  for (;;) {
    if (std::optional<Run> run = attempt(id, positions)) return run;
    while (!jobs_.empty()) {
      if (least_work_for(jobs_.back()) > limit - work_) return jobs_.clear(), std::nullopt;
      advance_last_job();
    }
  }
}

std::optional<Run> Interpreter::attempt(ir::NodeId id, Positions positions) {
  Attempt result = try_evaluate(id, std::move(positions));
  work_ += result.work;
  if (result.missing.empty()) return std::move(result.run);
  queue(std::move(result.missing));
  return std::nullopt;
}

Interpreter::Attempt Interpreter::try_evaluate(ir::NodeId root, Positions positions) const {
  Tasks tasks;
  tasks[root].push_back(std::make_unique<Task>(Task{std::make_shared<Positions>(std::move(positions))}));
  Attempt result;
  for (auto at = tasks.end(); at != tasks.begin();) {
    const auto& [id, list] = *--at;
    if (graph_[id].is<ir::Reduce, ir::Scan, ir::Gather, ir::Scatter>()) {
      for (const auto& task : list) find_missing(id, *task, result.missing);
    } else {
      for (const auto& task : list) request_operands(graph_[id], *task, tasks);
    }
  }
  if (!result.missing.empty()) return result;

  for (const auto& [id, list] : tasks) {
    for (const auto& task : list) {
      task->run = compute(id, *task);
      round(id, task->run);
      result.work += std::ssize(task->run);
      for (Task* operand : task->operands) {
        if (--operand->readers == 0) operand->run = Run();
      }
    }
  }
  result.run = std::move(tasks[root].front()->run);
  return result;
}

void Interpreter::request_operands(const ir::Node& node, Task& task, Tasks& tasks) const {
  auto request = [&](ir::NodeId id, const std::shared_ptr<const Positions>& positions) {
    auto& list = tasks[id];
    auto same = std::ranges::find_if(list, [&](const auto& other) {
      return other->positions == positions || *other->positions == *positions;
    });
    Task& operand = same != list.end() ? **same : *list.emplace_back(std::make_unique<Task>(Task{positions}));
    ++operand.readers;
    task.operands.push_back(&operand);
  };
  auto request_at = [&](ir::NodeId id, Positions at) {
    request(id, std::make_shared<Positions>(std::move(at)));
  };

  if (node.is<ir::Concat>()) {
    for (int i : {0, 1}) request_at(node.operands[i], through_concat(graph_, node, i, *task.positions));
  } else if (node.is<ir::Random>()) {
    for (ir::NodeId id : node.operands) request_at(id, {0});
  } else if (node.is<ir::Broadcast, ir::Permute, ir::Slice>()) {
    Positions at = through_view(node, graph_[node.operands[0]].shape, *task.positions);
    if (node.is<ir::Broadcast>()) {
      // What is the same along a row is computed once for it.
      task.spread.resize(at.size());
      for (size_t i = 1; i < at.size(); ++i) task.spread[i] = task.spread[i - 1] + (at[i] != at[i - 1]);
      at.erase(std::unique(at.begin(), at.end()), at.end());
    }
    request_at(node.operands[0], std::move(at));
  } else {
    for (ir::NodeId id : node.sources()) request(id, task.positions);
  }
}

Run Interpreter::compute(ir::NodeId id, const Task& task) const {
  const ir::Node& node = graph_[id];
  const Positions& positions = *task.positions;
  std::vector<const Run*> runs(task.operands.size());
  std::ranges::transform(task.operands, runs.begin(), [](const Task* operand) { return &operand->run; });
  auto filled = [&](Number number) { return Run(positions.size(), cell_of(number, node.dtype)); };
  auto gathered = [&](const auto& cell_at) { return generate(positions.size(), cell_at); };

  if (node.is<ir::Reduce, ir::Gather, ir::Scatter>())
    return gathered([&](size_t i) { return reduced_[id].at(positions[i]); });
  return std::visit(
      ir::Match{
          [&](const ir::Input&) { return load(node, positions); },
          [&](const ir::Scalar& scalar) { return filled(arguments_[scalar.argument].number); },
          [&](const ir::Constant& constant) { return filled(constant.number()); },
          [&](const ir::Extent& extent) { return filled(extent.value); },
          [&](const ir::Iota&) { return gathered([&](size_t i) { return cell_of(positions[i], i64); }); },
          [&](const ir::Random&) {
            return draw(positions, runs[0]->front().integer, runs[1]->front().integer,
                        runs[2]->front().integer);
          },
          [&](const ir::Pointwise& op) {
            DType dtype = graph_[node.operands.back()].dtype;
            if (op.fn == ir::Fn::select) return select(dtype, *runs[0], *runs[1], *runs[2]);
            return apply_to_runs(op.fn, dtype, runs);
          },
          [&](const ir::Cast& op) {
            DType from = graph_[node.operands[0]].dtype;
            return op.keeps_bits ? bitcast(*runs[0], from, node.dtype)
                                 : cast(*runs[0], from, node.dtype, op.rounds);
          },
          [&](const ir::Broadcast&) {
            return gathered([&](size_t i) { return (*runs[0])[task.spread[i]]; });
          },
          [&](const ir::Concat&) {
            size_t taken[2] = {};
            return gathered([&](size_t i) {
              int operand = concat_operand(graph_, node, positions[i]);
              return (*runs[operand])[taken[operand]++];
            });
          },
          [&](const ir::Scan&) {
            return gathered([&](size_t i) {
              auto [channel, step] = place_in_scan(node, positions[i]);
              return scanned_.at({id, channel})[step];
            });
          },
          // The rest only pass their operand on, whose positions were chosen to match.
          [&](const auto&) {
            return task.operands[0]->readers == 1 ? std::move(task.operands[0]->run) : *runs[0];
          },
      },
      node.op);
}

Run Interpreter::load(const ir::Node& input, const Positions& positions) const {
  const Argument& argument = arguments_[input.as<ir::Input>()->argument];
  Positions offsets = relocate(positions, input.shape, argument.strides);
  if (input.dtype == f32) {  // The largest cases are f32, and this is several times faster.
    const auto* elements = static_cast<const float*>(argument.data);
    return generate(offsets.size(), [&](size_t i) { return Real::exactly(elements[offsets[i]]); });
  }
  const auto* bytes = static_cast<const std::byte*>(argument.data);
  return generate(offsets.size(), [&](size_t i) {
    return cell_of(ir::read_element(bytes + offsets[i] * size_of(input.dtype), input.dtype), input.dtype);
  });
}

void Interpreter::round(ir::NodeId id, Run& run) const {
  const ir::Node& node = graph_[id];
  if (!ir::is_narrow(node.dtype) || !(returned_[id] || (eager_ && node.is_operation()))) return;
  for (Cell& cell : run) {
    Real rounded = rounded_to(node.dtype, cell.real);
    cell.real = returned_[id] ? rounded : either(cell.real.value, cell.real, rounded);
  }
}

}  // namespace fusewright::reference
