// Works through the reductions and scans that an evaluation is waiting for, a piece of a row at a time.

#include <algorithm>
#include <utility>

#include "compiler/ir/shape.h"
#include "compiler/reference/interpreter.h"

namespace fusewright::reference {

// Enough that a thread's work dwarfs the wait for the others.
constexpr size_t kPiecesPerThread = 8;

void Interpreter::find_missing(ir::NodeId id, const Task& task, Missing& missing) const {
  for (int64_t position : *task.positions) {
    int64_t result = graph_[id].is<ir::Scan>() ? place_in_scan(graph_[id], position).channel : position;
    if (!is_known(id, result)) missing[id].push_back(result);
  }
}

void Interpreter::queue(Missing missing) {
  for (auto& [id, results] : missing) {
    std::ranges::sort(results, std::greater());
    results.erase(std::unique(results.begin(), results.end()), results.end());
    jobs_.push_back({id, std::move(results)});
  }
}

bool Interpreter::is_known(ir::NodeId id, int64_t result) const {
  return reduced_[id].contains(result) || scanned_.contains({id, result});
}

int64_t Interpreter::least_work_for(const Job& job) const {
  const ir::Node& node = graph_[job.id];
  const Shape& operand = graph_[node.operands[0]].shape;
  const auto* scan = node.as<ir::Scan>();
  const int64_t length = scan ? operand[scan->axis] : ir::numel(operand) / ir::numel(node.shape);
  return std::ssize(job.results) * length - job.merged;
}

void Interpreter::advance_last_job() {
  Job& job = jobs_.back();
  while (!job.results.empty() && is_known(job.id, job.results.back())) job.results.pop_back();
  if (job.results.empty()) return jobs_.pop_back();
  if (graph_[job.id].is<ir::Gather, ir::Scatter>()) return advance_indexed();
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

std::vector<Interpreter::Piece> Interpreter::try_next_pieces(const Job& job, int64_t length) const {
  std::vector<Piece> pieces;
  size_t wanted = workers_.count == 1 ? 1 : workers_.count * kPiecesPerThread;
  for (int64_t row = 0, start = job.merged; row < std::ssize(job.results) && pieces.size() < wanted;) {
    int64_t rows = std::clamp<int64_t>(kRunLength / length, 1, std::ssize(job.results) - row);
    pieces.push_back({row, rows, start, std::min(length - start, kRunLength)});
    start = (start + pieces.back().count) % length;
    if (start == 0) row += rows;
  }

  const ir::Node& node = graph_[job.id];
  workers_.share(std::ssize(pieces), [&](int64_t index) {
    Piece& piece = pieces[index];
    Positions positions;
    for (int64_t row = piece.first_row; row < piece.first_row + piece.rows; ++row) {
      Positions part = along_row(node, graph_[node.operands[0]].shape, job.results.rbegin()[row], piece.start,
                                 piece.count);
      positions.insert(positions.end(), part.begin(), part.end());
    }
    piece.attempt = try_evaluate(node.operands[0], std::move(positions));
  });
  return pieces;
}

void Interpreter::advance_reduction(Job& job) {
  const ir::Node& node = graph_[job.id];
  const ir::Node& operand = graph_[node.operands[0]];
  int64_t length = ir::numel(operand.shape) / ir::numel(node.shape);
  Missing missing;
  for (const Piece& piece : try_next_pieces(job, length)) {
    for (const auto& [id, results] : piece.attempt.missing)
      std::ranges::copy(results, std::back_inserter(missing[id]));
    if (!missing.empty()) continue;  // Pieces are merged in order, so this one is tried again later.
    work_ += piece.attempt.work;
    for (int64_t row = 0; row < piece.rows; ++row) {
      if (job.merged == 0)
        job.accumulator = make_accumulator(node.as<ir::Reduce>()->combiner, operand.dtype, length);
      job.accumulator->add(std::span(piece.attempt.run).subspan(row * piece.count, piece.count));
      job.merged = (job.merged + piece.count) % length;
      if (job.merged != 0) continue;
      reduced_[job.id][job.results.back()] = job.accumulator->result();
      job.results.pop_back();
    }
  }
  queue(std::move(missing));
}

}  // namespace fusewright::reference
