#pragma once

// The state of `lower`, which its source files share.

#include <map>
#include <set>
#include <tuple>

#include "compiler/fusion/index_map.h"
#include "compiler/fusion/lower.h"

namespace fusewright::fusion {

inline constexpr StepId kNoStep = -1;

/// The conditions that all hold wherever a value is wanted.
using Guard = std::vector<StepId>;

/// Keeps account of a kernel's size while it is lowered, and of where to cut it should it grow too large.
class Budget {
 public:
  struct Visit {
    ir::NodeId node;
    int cost_before;
    bool is_expanded;  ///< It is many times as large as the space.
  };

  /// Pays for the parameters of an index. Equal strides are passed only once.
  void charge_for(const Affine& index);
  /// Pays for an operation, whose operands are lowered before the matching `leave`.
  void enter(ir::NodeId node, bool is_expanded);
  void leave(bool can_be_cut);

  bool is_exceeded() const;
  /// Where to cut, if anywhere. A node that takes over half the limit for being wanted at several positions
  /// comes first, and then the one whose own share is nearest that half.
  std::optional<ir::NodeId> middle();
  /// The nodes that were entered and not yet left, outermost first.
  const std::vector<Visit>& path() const { return path_; }

 private:
  void consider_for_middle(const Visit& visit);

  int cost_ = 0;
  std::vector<Visit> path_;
  struct Total {
    int cost = 0, visits = 0;
  };
  std::map<ir::NodeId, Total> totals_;
  std::set<Strides> patterns_;
  std::optional<ir::NodeId> middle_;
  int middle_distance_ = 0;
};

/// One attempt, over one space. It stops early with a cut, or with a refined space to try next.
class Lowering {
 public:
  Lowering(const ir::Graph& graph, std::span<const Write> writes, const Homes& homes, Space space)
      : graph_(graph), writes_(writes), homes_(homes), space_(std::move(space)) {}

  std::variant<Lowered, Cut, Space> run();

 private:
  bool stopped() const { return cut_ || refined_; }

  StepId cut(ir::NodeId node, CutReason reason) {
    cut_ = {node, reason};
    return kNoStep;
  }

  StepId cut_reshape(const IndexMap& map);

  StepId add(Step step) {
    if (stopped()) return kNoStep;
    for (StepId input : result_.body.inputs_of(step)) step.varies |= this->step(input).varies;
    result_.body.steps.push_back(std::move(step));
    return static_cast<StepId>(result_.body.steps.size()) - 1;
  }

  const Step& step(StepId id) const { return result_.body.steps[id]; }

  // The writes, and memory.
  std::optional<IndexMap> accept(Mapped mapped);
  std::optional<int> add_access(const Shape& shape, const Placement& at, const IndexMap& map);
  std::optional<ir::NodeId> reduction_stored_by(const Write& write) const;
  bool store_across(const Write& write);
  std::optional<AxisSet> axes_for(const Shape& shape) const;
  std::optional<AxisSet> axes_for_groups(const Write& write);
  bool split_into_pieces(Shape shape);
  void store(const Write& write);
  void scatter(const Write& write, IndexMap map);
  void store_at(const Write& write, const IndexMap& map, StepId result, std::optional<StepId> guard = {});
  bool is_loaded(ir::NodeId id) const;

  // Values at one point.
  StepId value(ir::NodeId id, IndexMap map, Guard guard);
  StepId load(ir::NodeId id, const IndexMap& map, const Guard& guard);
  StepId all_of(const Guard& guard);
  StepId visit(ir::NodeId id, const IndexMap& map, const Guard& guard);
  void cut_if_too_large();
  StepId compute(ir::NodeId id, const IndexMap& map, const Guard& guard);
  StepId position(const Affine& index);
  StepId random(const ir::Node& node, const IndexMap& map);
  StepId cast(StepId source, DType to, const ir::Cast& op);
  StepId bitcast(StepId source, DType from, DType to);
  StepId negative(const Affine& index);
  StepId concat(const ir::Node& node, int axis, const IndexMap& map, const Guard& guard);

  StepId apply(ir::Fn fn, std::vector<StepId> operands);

  // Positions that come from data.
  struct Located {
    Affine position;  ///< Within the extent whatever the index is.
    StepId is_valid, index = kNoStep;
  };
  Located locate_index(ir::NodeId user, const ir::IndexRule& rule, int64_t extent, const IndexMap& map,
                       const Guard& guard);
  std::optional<IndexMap> divide(Affine position, const Shape& shape, ir::NodeId reshape);
  StepId value_by_terms(ir::NodeId source, IndexMap map, const Guard& guard);
  std::optional<Affine> as_affine(StepId id, int depth = 0) const;
  StepId gather(ir::NodeId id, const ir::Gather& op, IndexMap map, Guard guard);
  StepId scatter_sum(ir::NodeId id, const ir::Scatter& op, IndexMap map, const Guard& guard);
  StepId cut_beside_scatter_sum(const ir::Node& reduction);
  void check_scatter_sum();

  // Values that take a whole row.
  StepId reduce(ir::NodeId id, const ir::Reduce& op, IndexMap map, const Guard& guard);
  bool is_group(AxisSet axes) const;
  StepId reduce_group(ir::NodeId id, const ir::Reduce& op, IndexMap map, const Guard& guard);
  bool groups_are_contiguous() const;
  bool groups_follow_scan() const;
  StepId add_reduced_axes(const std::vector<int>& axes, const Shape& row, const IndexMap& map);
  StepId cut_above_reduction(CutReason reason);
  StepId scan(ir::NodeId id, const ir::Scan& op, IndexMap map, const Guard& guard);
  void check_scan();

  const ir::Graph& graph_;
  std::span<const Write> writes_;
  const Homes& homes_;
  Space space_;

  // The kernel's scan, and the map of its channels.
  struct ScanInSpace {
    ir::NodeId node;
    IndexMap channel;
    bool is_flipped;
  };
  std::optional<ScanInSpace> scan_;
  bool reduces_ = false, finds_positions_ = false;
  std::optional<ir::NodeId> summed_;         // The kernel's scatter that adds.
  std::optional<ir::NodeId> summed_values_;  // Its values, while they are being lowered.

  Lowered result_;
  std::optional<Cut> cut_;
  std::optional<Space> refined_;

  std::map<std::tuple<ir::NodeId, IndexMap, Guard>, StepId> known_;
  std::set<std::pair<ir::NodeId, StepId>> reported_;  // Each gather or scatter, with an index that it checks.
  std::map<Affine, StepId> negatives_;
  std::map<Guard, StepId> conjunctions_;

  std::optional<ir::NodeId> gathered_;  // The source of the innermost gather that is being lowered.
  Budget budget_;
};

}  // namespace fusewright::fusion
