#include "compiler/reference/interpreter.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"
#include "compiler/reference/philox.h"
#include "compiler/reference/pointwise.h"

namespace fusewright::reference {
namespace {

Run draw(const Positions& positions, Integer seed, Integer salt, Integer fine) {
  bool certain = seed.is_exact() && salt.is_exact() && fine.is_exact();
  return generate(positions.size(), [&](size_t i) {
    int32_t bits = random_bits(positions[i], seed.value, salt.value, fine.value != 0);
    return certain ? Integer::exactly(bits) : Integer::unknown(bits, i32);
  });
}

}  // namespace

Interpreter::Interpreter(const ir::Graph& graph, std::span<const Argument> arguments, bool eager)
    : graph_(graph),
      arguments_(arguments),
      eager_(eager),
      returned_(ir::returned_nodes(graph)),
      reduced_(graph.size()) {}

Run Interpreter::evaluate(ir::NodeId id, const Positions& positions) {
  for (;;) {
    if (std::optional<Run> run = attempt(id, positions)) return std::move(*run);
    while (!jobs_.empty()) advance_last_job();
  }
}

std::optional<Run> Interpreter::attempt(ir::NodeId root, Positions positions) {
  Tasks tasks;
  tasks[root].push_back(std::make_unique<Task>(Task{std::make_shared<Positions>(std::move(positions))}));
  bool ready = true;
  for (auto at = tasks.end(); at != tasks.begin();) {
    const auto& [id, list] = *--at;
    if (graph_[id].is<ir::Reduce, ir::Scan>()) {
      ready &= !queue_missing(id, list);
    } else {
      for (const auto& task : list) request_operands(graph_[id], *task, tasks);
    }
  }
  if (!ready) return std::nullopt;

  for (const auto& [id, list] : tasks) {
    for (const auto& task : list) {
      task->run = compute(id, *task);
      round(id, task->run);
      work_ += std::ssize(task->run);
      for (Task* operand : task->operands) {
        if (--operand->readers == 0) operand->run = Run();
      }
    }
  }
  return std::move(tasks[root].front()->run);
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
    for (ir::NodeId id : std::span(node.operands).first(node.is<ir::Call>() ? 1 : node.operands.size())) {
      request(id, task.positions);
    }
  }
}

bool Interpreter::queue_missing(ir::NodeId id, const std::vector<std::unique_ptr<Task>>& tasks) {
  Positions missing;
  for (const auto& task : tasks) {
    for (int64_t position : *task->positions) {
      int64_t result = graph_[id].is<ir::Scan>() ? place_in_scan(graph_[id], position).channel : position;
      if (!is_known(id, result)) missing.push_back(result);
    }
  }
  if (missing.empty()) return false;
  std::ranges::sort(missing, std::greater());
  missing.erase(std::unique(missing.begin(), missing.end()), missing.end());
  jobs_.push_back({id, std::move(missing)});
  return true;
}

bool Interpreter::is_known(ir::NodeId id, int64_t result) const {
  return reduced_[id].contains(result) || scanned_.contains({id, result});
}

void Interpreter::advance_last_job() {
  Job& job = jobs_.back();
  while (!job.results.empty() && is_known(job.id, job.results.back())) job.results.pop_back();
  if (job.results.empty()) return jobs_.pop_back();
  graph_[job.id].is<ir::Scan>() ? advance_scan(job) : advance_reduction(job);
}

void Interpreter::advance_scan(Job& job) {
  const ir::Node& node = graph_[job.id];
  const ir::Scan& scan = *node.as<ir::Scan>();
  const Shape& shape = graph_[node.operands[0]].shape;
  // A piece of one long channel, or several short ones.
  int64_t length = shape[scan.axis], count = std::min(length - job.merged, kRunLength);
  Positions channels(
      job.results.rbegin(),
      job.results.rbegin() + std::clamp<int64_t>(kRunLength / length, 1, std::ssize(job.results)));
  Positions positions;
  for (int64_t channel : channels) {
    Positions piece = along_channel(scan, shape, channel, job.merged, count);
    positions.insert(positions.end(), piece.begin(), piece.end());
  }
  std::vector<Run> runs;
  for (ir::NodeId operand : node.operands) {
    bool is_initial = runs.size() == 2;
    std::optional<Run> run = attempt(operand, is_initial ? channels : positions);
    if (!run) return;  // Other jobs now lie above this one, and `job` has moved.
    runs.push_back(std::move(*run));
  }

  for (int64_t i = 0; i < std::ssize(channels); ++i) {
    if (job.merged == 0) job.scanner.emplace(node.dtype, runs[2][i]);
    for (int64_t at = i * count; at < (i + 1) * count; ++at) {
      if (scan.yield == ir::Scan::Yield::before) job.states.push_back(job.scanner->state());
      job.scanner->step(runs[0][at], runs[1][at], runs[3][at].integer);
      if (scan.yield == ir::Scan::Yield::after) job.states.push_back(job.scanner->state());
    }
    job.merged = (job.merged + count) % length;
    if (job.merged != 0) continue;
    if (scan.yield == ir::Scan::Yield::last) job.states.push_back(job.scanner->state());
    scanned_[{job.id, channels[i]}] = std::exchange(job.states, {});
    job.results.pop_back();
  }
}

void Interpreter::advance_reduction(Job& job) {
  const ir::Node& node = graph_[job.id];
  const ir::Node& operand = graph_[node.operands[0]];
  int64_t length = ir::numel(operand.shape) / ir::numel(node.shape);
  // A piece of one long row, or several short rows.
  int64_t count = std::min(length - job.merged, kRunLength);
  int64_t rows = std::clamp<int64_t>(kRunLength / length, 1, std::ssize(job.results));
  Positions positions;
  for (int64_t row = 1; row <= rows; ++row) {
    Positions piece = along_row(node, operand.shape, job.results.end()[-row], job.merged, count);
    positions.insert(positions.end(), piece.begin(), piece.end());
  }
  std::optional<Run> run = attempt(node.operands[0], std::move(positions));
  if (!run) return;  // Other jobs now lie above this one, and `job` has moved.

  for (int64_t row = 0; row < rows; ++row) {
    if (job.merged == 0)
      job.accumulator = make_accumulator(node.as<ir::Reduce>()->combiner, operand.dtype, length);
    job.accumulator->add(std::span(*run).subspan(row * count, count));
    job.merged = (job.merged + count) % length;
    if (job.merged != 0) continue;
    reduced_[job.id][job.results.back()] = job.accumulator->result();
    job.results.pop_back();
  }
}

Run Interpreter::compute(ir::NodeId id, const Task& task) const {
  const ir::Node& node = graph_[id];
  const Positions& positions = *task.positions;
  std::vector<const Run*> runs(task.operands.size());
  std::ranges::transform(task.operands, runs.begin(), [](const Task* operand) { return &operand->run; });
  auto filled = [&](Number number) { return Run(positions.size(), cell_of(number, node.dtype)); };
  auto gathered = [&](const auto& cell_at) {
    Run run(positions.size());
    for (size_t i = 0; i < run.size(); ++i) run[i] = cell_at(i);
    return run;
  };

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
            return (is_floating(dtype) ? apply_to_reals : apply_to_integers)(op.fn, dtype, runs);
          },
          [&](const ir::Cast& op) {
            return cast(*runs[0], graph_[node.operands[0]].dtype, node.dtype, op.rounds);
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
          [&](const ir::Reduce&) {
            return gathered([&](size_t i) { return reduced_[id].at(positions[i]); });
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
  Run run(offsets.size());
  std::ranges::transform(offsets, run.begin(), [&](int64_t offset) {
    const auto* address = static_cast<const std::byte*>(argument.data) + offset * size_of(input.dtype);
    return cell_of(ir::read_element(address, input.dtype), input.dtype);
  });
  return run;
}

void Interpreter::round(ir::NodeId id, Run& run) const {
  const ir::Node& node = graph_[id];
  const auto* call = node.as<ir::Call>();
  if (!is_half(node.dtype) || !(returned_[id] || (eager_ && call && !call->nested))) return;
  for (Cell& cell : run) {
    Real rounded = rounded_to(node.dtype, cell.real);
    cell.real = returned_[id] ? rounded : either(cell.real.value, cell.real, rounded);
  }
}

}  // namespace fusewright::reference
