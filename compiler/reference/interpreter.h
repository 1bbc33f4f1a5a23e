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
  /// With `eager`, the 16-bit result of any call may have been rounded. `workers` share long reductions.
  Interpreter(const ir::Graph& graph, std::span<const Argument> arguments, bool eager, Workers workers = {});

  Run evaluate(ir::NodeId id, const Positions& positions) {
    return *evaluate_within(INT64_MAX, id, positions);
  }
  /// Gives up once it is clear that `work()` would pass the limit.
  std::optional<Run> evaluate_within(int64_t limit, ir::NodeId id, const Positions& positions);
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

  /// By node, the results that have to be computed first. Later nodes come first, and so are done last.
  using Missing = std::map<ir::NodeId, Positions, std::greater<>>;

  struct Attempt {
    Missing missing;
    Run run;  ///< Only if nothing is missing.
    int64_t work = 0;
  };

  /// Part of one long row of a reduction, or several short rows.
  struct Piece {
    int64_t first_row, rows;  ///< Counted from the job's last result.
    int64_t start, count;     ///< Along each.
    Attempt attempt = {};
  };

  /// Changes nothing, so threads may call it at once.
  Attempt try_evaluate(ir::NodeId id, Positions positions) const;
  /// Evaluates, or else queues the reductions that have to come first.
  std::optional<Run> attempt(ir::NodeId id, Positions positions);
  void request_operands(const ir::Node& node, Task& task, Tasks& tasks) const;
  void find_missing(ir::NodeId id, const Task& task, Missing& missing) const;
  void queue(Missing missing);
  int64_t least_work_for(const Job& job) const;
  void advance_last_job();
  std::vector<Piece> try_next_pieces(const Job& job, int64_t length) const;
  void advance_reduction(Job& job);
  void advance_scan(Job& job);
  void advance_indexed();
  Run gather(const ir::Node& node, const Positions& positions);
  Cell scatter(ir::NodeId id, int64_t position, const Cell& base);
  bool is_known(ir::NodeId id, int64_t result) const;
  Run compute(ir::NodeId id, const Task& task) const;
  Run load(const ir::Node& input, const Positions& positions) const;
  void round(ir::NodeId id, Run& run) const;

  const ir::Graph& graph_;
  std::span<const Argument> arguments_;
  bool eager_;
  Workers workers_;
  std::vector<bool> returned_;
  std::vector<std::unordered_map<int64_t, Cell>> reduced_;
  std::map<std::pair<ir::NodeId, int64_t>, Run> scanned_;      ///< By channel, in the order of the steps.
  std::map<std::pair<ir::NodeId, int64_t>, Run> index_lines_;  ///< A scatter's indices along its axis.
  std::vector<Job> jobs_;
  int64_t work_ = 0;
};

}  // namespace fusewright::reference
