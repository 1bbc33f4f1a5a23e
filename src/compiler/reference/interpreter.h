#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "compiler/reference/accumulator.h"
#include "compiler/reference/positions.h"
#include "compiler/reference/reference.h"
#include "compiler/reference/scanner.h"

namespace fusewright::reference {

/// How many elements to evaluate at a time: enough to hide the walk over the graph, and few enough that a
/// node's run stays in the first-level cache.
inline constexpr int64_t kRunLength = 1024;

/// Evaluates nodes at chosen positions. It walks the graph backwards to find the positions at which each node
/// is needed, then forwards to compute them, so nothing recurses. Each result of a reduction, and each
/// channel of a scan, is computed once.
class Interpreter {
 public:
  /// With `eager`, the 16-bit result of any call may have been rounded.
  Interpreter(const ir::Graph& graph, std::span<const Argument> arguments, bool eager);

  Run evaluate(ir::NodeId id, const Positions& positions);
  /// How many elements of all nodes have been computed.
  int64_t work() const { return work_; }

 private:
  /// One node at one list of positions.
  struct Task {
    std::shared_ptr<const Positions> positions;
    std::vector<Task*> operands = {};
    std::vector<int> spread = {};  ///< For a broadcast, which element of its operand each position takes.
    int readers = 0;
    Run run = {};
  };
  using Tasks = std::map<ir::NodeId, std::vector<std::unique_ptr<Task>>>;

  /// Results of one reduction, or channels of one scan, that are still to be computed, the last of them
  /// first.
  struct Job {
    ir::NodeId id;
    Positions results;
    int64_t merged = 0;  ///< How many elements of the last one's row are in the accumulator.
    std::unique_ptr<Accumulator> accumulator = {};
    std::optional<Scanner> scanner = {};
    Run states = {};
  };

  /// Evaluates, or else queues the reductions that have to come first.
  std::optional<Run> attempt(ir::NodeId id, Positions positions);
  void request_operands(const ir::Node& node, Task& task, Tasks& tasks) const;
  bool queue_missing(ir::NodeId id, const std::vector<std::unique_ptr<Task>>& tasks);
  void advance_last_job();
  void advance_reduction(Job& job);
  void advance_scan(Job& job);
  bool is_known(ir::NodeId id, int64_t result) const;
  Run compute(ir::NodeId id, const Task& task) const;
  Run load(const ir::Node& input, const Positions& positions) const;
  void round(ir::NodeId id, Run& run) const;

  const ir::Graph& graph_;
  std::span<const Argument> arguments_;
  bool eager_;
  std::vector<bool> returned_;
  std::vector<std::unordered_map<int64_t, Cell>> reduced_;
  std::map<std::pair<ir::NodeId, int64_t>, Run> scanned_;  ///< By channel, in the order of the steps.
  std::vector<Job> jobs_;
  int64_t work_ = 0;
};

}  // namespace fusewright::reference
