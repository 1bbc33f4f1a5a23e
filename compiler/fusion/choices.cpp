#include "compiler/fusion/choices.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "compiler/fusion/cost.h"
#include "compiler/fusion/scatter_sum.h"
#include "compiler/fusion/unroll.h"
#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"

namespace fusewright::fusion {
namespace {

using ir::Node;
using ir::NodeId;

// The model is rough, so a change must promise this much.
constexpr double kWorthChanging = 0.85;
// Storing a value that is this many times smaller than the kernel risks little, so it need promise less.
constexpr int64_t kSmallRatio = 64;
constexpr double kWorthStoringSmall = 0.97;
// On a GPU, pieces share a launch.
constexpr double kShareOfALaunch = 0.02;
// Each is lowered twice to find its price.
constexpr size_t kMaxNodesPriced = 4;
// The CPU holds a group of a scan's channels in one vector, of several registers.
constexpr int64_t kMaxCpuChannelGroup = 64;
constexpr int kTrialBuffer = INT32_MAX;

bool passes_seams_on(const Node& node) { return node.is<ir::Pointwise, ir::Cast, ir::Stored, ir::Concat>(); }

}  // namespace

Chooser::Chooser(const ir::Graph& graph, const std::vector<passes::Layout>& layouts, Homes& homes,
                 const Target& target)
    : graph_(graph), layouts_(layouts), homes_(homes), target_(target) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    auto has_seams = [&](NodeId operand) -> bool { return has_seams_[operand]; };
    has_seams_.push_back(graph[id].is<ir::Concat>() ||
                         (passes_seams_on(graph[id]) && std::ranges::any_of(graph[id].operands, has_seams)));
  }
}

Placement Chooser::placement_for(NodeId id, int buffer) const {
  const Node& node = graph_[id];
  return {buffer, is_exact_in_memory(graph_, id) ? node.dtype : ir::compute_type(node.dtype),
          node.is<ir::Reshape>() ? ir::row_major(node.shape)
                                 : ir::dense_like(node.shape, {&layouts_[id].strides})};
}

std::variant<Lowered, Cut> Chooser::lower_unrolled(std::span<const Write> writes) const {
  auto result = lower(graph_, writes, homes_, /*may_group_channels=*/true);
  if (const auto* lowered = std::get_if<Lowered>(&result); lowered && !target_.is_cuda()) {
    const Body& body = lowered->body;
    if (body.scan && body.has_groups() && body.extents[body.kept - 1] > kMaxCpuChannelGroup)
      result = lower(graph_, writes, homes_);
  }
  if (auto* lowered = std::get_if<Lowered>(&result); lowered && !has_scatter_sum(lowered->body))
    lowered->body = unroll_axes(std::move(lowered->body), target_);
  return result;
}

// Divides the write along the first axis on which seams cross it. Returns nothing if none do.
std::vector<Write> Chooser::pieces_of(const Write& write) const {
  if (write.scatters || !has_seams_[write.node]) return {};
  const Shape extents = shape_of(graph_, write);
  const Shape start = write.start.empty() ? Shape(extents.size()) : write.start;
  std::map<int, std::set<int64_t>> seams;
  // Each node with the place where the write starts in it.
  std::vector<std::pair<NodeId, Shape>> pending = {{write.node, start}};
  std::set<std::pair<NodeId, Shape>> seen;
  while (!pending.empty()) {
    auto [id, at] = std::move(pending.back());
    pending.pop_back();
    if (!has_seams_[id] || is_in_memory(id, {&write, 1}, homes_) || !seen.emplace(id, at).second) continue;
    const Node& node = graph_[id];
    const auto* concat = node.as<ir::Concat>();
    if (!concat) {
      for (NodeId operand : node.operands) pending.emplace_back(operand, at);
      continue;
    }
    const int axis = concat->axis;
    const int64_t seam = graph_[node.operands[0]].shape[axis] - at[axis];
    if (seam > 0) pending.emplace_back(node.operands[0], at);
    if (seam < extents[axis]) pending.emplace_back(node.operands[1], ir::with_extent(at, axis, -seam));
    if (seam > 0 && seam < extents[axis]) seams[axis].insert(seam);
  }
  if (seams.empty()) return {};
  auto& [axis, ends] = *seams.begin();
  ends.insert(extents[axis]);
  std::vector<Write> pieces;
  int64_t begin = 0;
  for (int64_t end : ends) {
    pieces.push_back({write.node, write.to, ir::with_extent(start, axis, start[axis] + begin),
                      ir::with_extent(extents, axis, end - begin)});
    begin = end;
  }
  return pieces;
}

double Chooser::time_of_all(const std::vector<Kernel>& singles) const {
  double time = 0, shared = 0;
  for (const Kernel& single : singles) {
    if (single.lowered.body.stores.empty()) continue;
    time += time_of(single.lowered.body, target_) - shared;
    if (target_.is_cuda()) shared = launch_time(target_) * (1 - kShareOfALaunch);
  }
  return time;
}

std::variant<std::vector<Kernel>, Cut> Chooser::choose_pieces(const Write& write) const {
  auto whole = lower_unrolled({&write, 1});
  const Cut* cut = std::get_if<Cut>(&whole);
  std::vector<Kernel> as_one, in_pieces;
  if (!cut) as_one.push_back({{write}, std::get<Lowered>(std::move(whole))});
  for (const Write& piece : pieces_of(write)) {
    auto result = choose_pieces(piece);
    // What a piece needs stored is no worse than a cut through the middle of the whole.
    if (const Cut* own = std::get_if<Cut>(&result)) {
      if (cut) return cut->reason == CutReason::too_large ? *own : *cut;
      return as_one;
    }
    std::ranges::move(std::get<0>(result), std::back_inserter(in_pieces));
  }
  if (in_pieces.empty() && cut) return *cut;
  // Pieces that each reduce the same row would have it stored.
  std::set<NodeId> reduced;
  auto repeats_a_reduction = [&](const Kernel& piece) {
    const std::set<NodeId> own(piece.lowered.reductions.begin(), piece.lowered.reductions.end());
    return std::ranges::count_if(own, [&](NodeId id) { return !reduced.insert(id).second; }) > 0;
  };
  if (cut) return in_pieces;
  if (in_pieces.empty() || std::ranges::any_of(in_pieces, repeats_a_reduction)) return as_one;
  return time_of_all(in_pieces) < kWorthChanging * time_of_all(as_one) ? in_pieces : as_one;
}

// The nodes that the kernels compute more often than they have elements, from the most time lost to the
// least.
std::vector<Chooser::Repeated> Chooser::repeated_in(std::span<const Kernel> kernels) const {
  std::vector<Work> works(kernels.size());
  std::map<NodeId, Repeated> by_node;
  for (size_t k = 0; k < kernels.size(); ++k) {
    const Body& body = kernels[k].lowered.body;
    if (time_of(body, target_) * kWorthChanging < 2 * launch_time(target_) || has_scatter_sum(body) ||
        (target_.batch_invariant && !body.is_map()))
      continue;
    works[k] = work_of(body, target_);
    for (StepId id = 0; id < std::ssize(body.steps); ++id) {
      const NodeId node = body.steps[id].node;
      if (node < 0 || body.steps[id].as<Load>() || homes_[node]) continue;
      Repeated& own = by_node.try_emplace(node, Repeated{node}).first->second;
      own.steps[k].push_back(id);
      own.evaluations += works[k].steps[id].evaluations;
    }
  }
  std::vector<Repeated> found;
  for (auto& [node, own] : by_node) {
    const double wasted_share = 1 - static_cast<double>(ir::numel(graph_[node].shape)) / own.evaluations;
    if (wasted_share <= 0) continue;
    for (const auto& [k, steps] : own.steps) {
      for (StepId id : steps_beneath(kernels[k].lowered.body, steps))
        own.time_lost += wasted_share * time_of_instructions(works[k].steps[id].instructions, target_);
    }
    if (own.time_lost > launch_time(target_)) found.push_back(std::move(own));
  }
  std::ranges::sort(found, std::greater(),
                    [](const Repeated& own) { return std::pair(own.time_lost, own.node); });
  return found;
}

// The time that storing all of the values would save, or 0 if that is too little to trust.
double Chooser::gain_of_storing(std::span<const Repeated> values, std::span<const Kernel> kernels) {
  auto time_of_writes = [&](std::span<const Write> writes) {
    const auto result = lower_unrolled(writes);
    const auto* lowered = std::get_if<Lowered>(&result);
    return lowered ? time_of(lowered->body, target_) : std::numeric_limits<double>::infinity();
  };
  std::vector<Write> stores;
  std::set<size_t> users;
  for (const Repeated& value : values) {
    stores.push_back({value.node, placement_for(value.node, kTrialBuffer - static_cast<int>(stores.size()))});
    homes_[value.node] = stores.back().to;
    for (const auto& [k, steps] : value.steps) users.insert(k);
  }
  double recomputed = 0, stored = 0;
  for (const Write& store : stores) stored += time_of_writes({&store, 1});
  for (size_t k : users) {
    recomputed += time_of(kernels[k].lowered.body, target_);
    stored += time_of_writes(kernels[k].writes);
  }
  for (const Write& store : stores) homes_[store.node].reset();
  const bool is_small =
      ir::numel(graph_[values[0].node].shape) * kSmallRatio <= kernels[*users.begin()].lowered.points;
  return stored < recomputed * (is_small ? kWorthStoringSmall : kWorthChanging) ? recomputed - stored : 0;
}

std::vector<Cut> Chooser::worth_storing(std::span<const Kernel> kernels) {
  const std::vector<Repeated> repeated = repeated_in(kernels);
  std::span<const Repeated> best;
  double best_gain = 0;
  auto consider = [&](std::span<const Repeated> values) {
    if (const double gain = gain_of_storing(values, kernels); gain > best_gain)
      best = values, best_gain = gain;
  };
  for (size_t i = 0; i < std::min(repeated.size(), kMaxNodesPriced); ++i) consider({&repeated[i], 1});

  // Storing a row's maximum gains little while its sum still reads the whole row. So the values that are
  // broadcast are also priced together.
  std::set<NodeId> broadcast;
  for (const Kernel& kernel : kernels) {
    const std::vector<Step>& steps = kernel.lowered.body.steps;
    auto size_of_node = [&](const Step& step) {
      return step.node < 0 ? 0 : ir::numel(graph_[step.node].shape);
    };
    for (const Step& step : steps) {
      for (StepId operand : step.operands)
        if (size_of_node(steps[operand]) < size_of_node(step)) broadcast.insert(steps[operand].node);
    }
  }
  std::vector<Repeated> together = repeated;
  std::erase_if(together, [&](const Repeated& value) { return !broadcast.contains(value.node); });
  if (together.size() > 1 && together.size() <= kMaxNodesPriced) consider(together);

  std::vector<Cut> cuts;
  for (const auto& [node, steps, evaluations, time_lost] : best) {
    cuts.push_back({node, steps.size() > 1                   ? CutReason::shared_work
                          : steps.begin()->second.size() > 1 ? CutReason::many_positions
                                                             : CutReason::repeated});
  }
  return cuts;
}

std::variant<std::vector<Kernel>, std::vector<Cut>> Chooser::choose(const Write& write) {
  auto result = choose_pieces(write);
  if (const Cut* cut = std::get_if<Cut>(&result)) return std::vector{*cut};
  for (const Kernel& single : std::get<0>(result))
    if (std::vector<Cut> cuts = worth_storing({&single, 1}); !cuts.empty()) return cuts;
  return std::get<0>(std::move(result));
}

}  // namespace fusewright::fusion
