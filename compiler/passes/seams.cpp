#include "compiler/passes/seams.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/ir/rows.h"
#include "compiler/ir/shape.h"
#include "compiler/passes/rewrite.h"

namespace fusewright::passes {
namespace {

using namespace ir;

// Each piece gets its own copy of the arithmetic.
constexpr size_t kMaxSeams = 7;
// Bounds the recursion that makes a piece.
constexpr int kMaxDepth = 128;
// A smaller tensor is read from cache the second time.
constexpr int64_t kMinSplitElements = 1 << 16;

// Where the pieces of concatenations meet in a node.
struct Seams {
  std::map<int, std::set<int64_t>> along;  // By axis.
  int depth = 0;                           // Of the nodes between it and the furthest concatenation.
};

class SeamSplitter {
 public:
  explicit SeamSplitter(Graph& graph) : graph_(graph) {}

  // The node's piece from `begin` to `end` along the axis.
  NodeId piece(NodeId id, int axis, int64_t begin, int64_t end) {
    Node node = graph_[id];
    if (end - begin == node.shape[axis]) return id;
    const std::tuple key(id, axis, begin, end);
    if (auto known = pieces_.find(key); known != pieces_.end()) return known->second;
    node.shape[axis] = end - begin;
    if (node.is<Broadcast>()) {
      NodeId& source = node.operands[0];
      const int own = axis - static_cast<int>(node.shape.size() - graph_[source].shape.size());
      if (own >= 0 && graph_[source].shape[own] > 1) source = piece(source, own, begin, end);
    } else if (!seams_of(id).along.contains(axis)) {
      node = {{id}, Slice{axis, begin, 1}, node.dtype, node.shape};
    } else if (node.is<Concat>() && node.as<Concat>()->axis == axis) {
      const NodeId first = node.operands[0], second = node.operands[1];
      const int64_t seam = graph_[first].shape[axis];
      if (end <= seam) return piece(first, axis, begin, end);
      if (begin >= seam) return piece(second, axis, begin - seam, end - seam);
      node.operands = {piece(first, axis, begin, seam), piece(second, axis, 0, end - seam)};
    } else {
      for (NodeId& operand : node.operands) operand = piece(operand, axis, begin, end);
    }
    return pieces_[key] = graph_.add(std::move(node));
  }

  // The reduction, made of those of its operand's pieces, if it has any.
  std::optional<NodeId> in_pieces(const Node& node) {
    const Reduce& reduce = *node.as<Reduce>();
    const NodeId operand = node.operands[0];
    const Shape& shape = graph_[operand].shape;
    if (yields_position(reduce.combiner) || numel(shape) < kMinSplitElements ||
        seams_of(operand).along.empty())
      return std::nullopt;
    auto [axis, ends] = *seams_of(operand).along.begin();
    const bool is_reduced = std::ranges::count(reduce.axes, axis) > 0;
    if (is_reduced && reduce.statistic != Statistic::none &&
        count_over(shape, reduce.axes) > kMaxRowOfMergedTerms)
      return std::nullopt;
    ends.insert(shape[axis]);
    std::optional<NodeId> whole;
    for (int64_t begin = 0; const int64_t end : ends) {
      NodeId part = piece(operand, axis, std::exchange(begin, end), end);
      std::vector<int> axes = reduce.axes;
      std::erase_if(axes, [&](int reduced) { return graph_[part].shape[reduced] == 1; });
      if (!axes.empty())
        part = graph_.reduce(reduce.combiner, part, axes, is_reduced ? Statistic::none : reduce.statistic);
      whole =
          !whole ? part
          : is_reduced
              ? graph_.apply(merging_fn(reduce.combiner), {*whole, part})
              : graph_.add({{*whole, part}, Concat{axis}, node.dtype, with_extent(node.shape, axis, end)});
    }
    return whole;
  }

  const Seams& seams_of(NodeId id) {
    while (std::ssize(seams_) <= id) seams_.push_back(find_seams(graph_[static_cast<NodeId>(seams_.size())]));
    return seams_[id];
  }

 private:
  Seams find_seams(const Node& node) const {
    if (!node.is<Pointwise, Cast, Broadcast, Concat>()) return {};
    Seams found;
    const auto* concat = node.as<Concat>();
    int64_t start = 0;
    for (NodeId operand : node.operands) {
      const Shape& shape = graph_[operand].shape;
      for (const auto& [own, places] : seams_[operand].along) {
        const int axis = own + static_cast<int>(node.shape.size() - shape.size());
        for (int64_t place : places)
          found.along[axis].insert(place + (concat && concat->axis == axis ? start : 0));
        found.depth = std::max(found.depth, seams_[operand].depth + 1);
      }
      if (concat && start == 0) found.along[concat->axis].insert(start = shape[concat->axis]);
    }
    auto is_crowded = [](const auto& entry) { return entry.second.size() > kMaxSeams; };
    return found.depth > kMaxDepth || std::ranges::any_of(found.along, is_crowded) ? Seams{} : found;
  }

  Graph& graph_;
  std::vector<Seams> seams_;  // Of each node so far.
  std::map<std::tuple<NodeId, int, int64_t, int64_t>, NodeId> pieces_;
};

}  // namespace

std::optional<Graph> split_at_seams(const Graph& graph) {
  std::optional<SeamSplitter> splitter;
  bool has_split = false;
  Graph split = rewrite(graph, [&](Graph& result, NodeId, Node node) {
    if (!splitter) splitter.emplace(result);
    if (const std::optional<NodeId> whole = node.is<Reduce>() ? splitter->in_pieces(node) : std::nullopt) {
      has_split = true;
      return *whole;
    }
    const auto* slice = node.as<Slice>();
    if (!slice || slice->step != 1 || numel(node.shape) == 0 ||
        !splitter->seams_of(node.operands[0]).along.contains(slice->axis))
      return result.add(std::move(node));
    return splitter->piece(node.operands[0], slice->axis, slice->start,
                           slice->start + node.shape[slice->axis]);
  });
  return has_split ? std::optional(std::move(split)) : std::nullopt;
}

}  // namespace fusewright::passes
