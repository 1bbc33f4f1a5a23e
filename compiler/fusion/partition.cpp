#include "compiler/fusion/partition.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <set>

#include "compiler/fusion/across.h"
#include "compiler/fusion/body.h"
#include "compiler/fusion/choices.h"
#include "compiler/fusion/cost.h"
#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"

namespace fusewright::fusion {
namespace {

using ir::Node;
using ir::NodeId;

// Looking further back for a group to join would make planning quadratic, and rarely finds one.
constexpr size_t kMaxGroupsTried = 8;
// With more writes than this, planning again after storing each shared reduction would be quadratic, and
// writes that have nothing in common are better left as tasks of one shared launch.
constexpr size_t kFewWrites = 16;
// The model is of one core. Several share the same memory, and then the bytes that a join saves count for
// more.
constexpr double kCpuJoiningAllowance = 1.15;
// A reduction in tiles is slower than one along either side, so it must save one part in this many.
constexpr int64_t kLeastShareForTiles = 8;

// The eager operation that a write is part of. In fused mode all are alike.
struct Owner {
  std::string name;
  NodeId call = 0;
};

struct Job {
  Write write;
  Owner owner;
};

struct Draft : Kernel {
  Owner owner;
  bool is_full = false;  // It has refused a write for its size.
};

// Storing a permutation or a reshape of a value is storing that value with other strides. A store does its
// own rounding, so a cast need not hide those, or a scatter.
Write beneath_views(const ir::Graph& graph, Write write) {
  while (true) {
    const Node& node = graph[write.node];
    if (const auto* permute = node.as<ir::Permute>()) {
      Strides strides = write.to.strides;
      for (size_t axis = 0; axis < strides.size(); ++axis)
        write.to.strides[permute->order[axis]] = strides[axis];
    } else if (node.is<ir::Reshape, ir::Contiguous>()) {
      auto strides = ir::reshaped_strides(node.shape, write.to.strides, graph[node.operands[0]].shape);
      if (!strides) return write;
      write.to.strides = std::move(*strides);
    } else if (!node.rounds() || node.dtype != write.to.dtype ||
               graph[node.operands[0]].dtype != node.dtype ||
               !graph[node.operands[0]].is<ir::Permute, ir::Reshape, ir::Contiguous, ir::Scatter>()) {
      return write;
    }
    write.node = node.operands[0];
  }
}

// Gives a write of a transposed value the order of what was transposed. Returns whether it is such a write.
bool take_order_of_source(const ir::Graph& graph, Write& write) {
  NodeId id = write.node;
  while (graph[id].is<ir::Pointwise, ir::Cast, ir::Contiguous>()) {
    auto is_full = [&](NodeId operand) { return !graph[operand].is<ir::Broadcast>(); };
    auto operand = std::ranges::find_if(graph[id].operands, is_full);
    if (operand == graph[id].operands.end()) return false;
    id = *operand;
  }
  const auto* permute = graph[id].as<ir::Permute>();
  if (!permute || write.scatters || !write.extents.empty() || !write.order.empty()) return false;
  write.order = permute->order;
  for (int axis = 0; axis < std::ssize(write.order); ++axis) write.order[permute->order[axis]] = axis;
  return true;
}

// Counts every access, since a second one to the same tensor in another order is a second trip to memory.
int64_t traffic(const Body& body) {
  int64_t bytes = 0;
  for (const Access& access : body.accesses) bytes += bytes_moved(body, access);
  return bytes;
}

// The order of the groups suits only what their writes touch alone.
bool touches_nothing_new(const Body& joined, const Body& first, const Body& second) {
  return std::ranges::all_of(joined.accesses, [&](const Access& access) {
    return std::ranges::count(first.accesses, access.buffer, &Access::buffer) > 0 ||
           std::ranges::count(second.accesses, access.buffer, &Access::buffer) > 0;
  });
}

// Whether each part's rows are still cut into the same axes, unless it has become a side reduction.
bool keeps_the_rows(const Body& joined, const Body& first, const Body& second) {
  auto is_changed = [&](const Body& part) {
    return !part.is_map() && !std::ranges::equal(part.extents | std::views::drop(part.kept),
                                                 joined.extents | std::views::drop(joined.kept));
  };
  auto sides_of = [](const Body& body) {
    return std::ranges::count_if(body.stores, [&](const Store& store) { return body.is_across(store); });
  };
  return is_changed(first) + is_changed(second) <= (sides_of(joined) > sides_of(first) + sides_of(second));
}

bool is_worth_joining(const Body& joined, const Body& first, const Body& second, const Target& target) {
  if (!side_reductions_fit(joined, target) || !touches_nothing_new(joined, first, second)) return false;
  // What is joined depends on the batch, as any estimate of time does.
  if (target.batch_invariant && !keeps_the_rows(joined, first, second)) return false;
  const double allowance = target.is_cuda() ? 1 : kCpuJoiningAllowance;
  if (!target.batch_invariant &&
      time_of(joined, target) > allowance * (time_of(first, target) + time_of(second, target)))
    return false;
  int64_t saving = traffic(first) + traffic(second) - traffic(joined);
  if (has_crossed_layouts(joined) && !has_crossed_layouts(first) && !has_crossed_layouts(second))
    return saving * kLeastShareForTiles > traffic(joined);
  if (saving != 0) return saving > 0;
  // Only a launch is saved, which must not cost either part its schedule.
  return first.extents == joined.extents && second.extents == joined.extents && first.kept == second.kept;
}

class Partitioner {
 public:
  Partitioner(const ir::Graph& graph, const std::vector<passes::Layout>& layouts, Homes homes,
              int first_temporary, const Target& target)
      : graph_(graph),
        homes_(std::move(homes)),
        first_temporary_(first_temporary),
        target_(target),
        chooser_(graph, layouts, homes_, target) {
    for (const auto& home : homes_)
      if (home) inputs_.insert(home->buffer);
  }

  void add(const Write& write, Owner owner) {
    Write beneath = beneath_views(graph_, write);
    if (!homes_[write.node]) homes_[write.node] = write.to;
    bool is_rounded = ir::is_narrow(write.to.dtype) && !is_exact_in_memory(graph_, beneath.node);
    if (!homes_[beneath.node] && !is_rounded) homes_[beneath.node] = beneath.to;
    if (const auto* stored = graph_[beneath.node].as<ir::Stored>(); stored && !stored->kernel.empty()) {
      owner = {stored->kernel, stored->call};
    }
    add_parts(std::move(beneath), owner);
  }

  Partition run() {
    std::vector<Draft> groups;
    do {
      while (!lower_singles()) {
      }
      groups = join_singles();
    } while (store_shared_reductions(groups) || store_shared_work(groups));
    return {without_unread_stores(std::move(groups)), std::move(temporaries_)};
  }

 private:
  // A plain scatter is a write of its base, and then one of its values. The memory is the home of neither.
  void add_parts(Write write, const Owner& owner) {
    std::vector<Write> scatters;
    while (true) {
      NodeId id = write.node;
      while (graph_[id].is<ir::Stored>() || (graph_[id].rounds() && graph_[id].dtype == write.to.dtype &&
                                             graph_[graph_[id].operands[0]].dtype == write.to.dtype)) {
        if (is_in_memory(id, {&write, 1}, homes_) || (graph_[id].is<ir::Stored>() && !homes_[id])) break;
        id = graph_[id].operands[0];
      }
      const auto* scatter = graph_[id].as<ir::Scatter>();
      if (!scatter || scatter->adds || is_in_memory(id, {&write, 1}, homes_)) break;
      scatters.push_back({.node = id, .to = write.to, .scatters = true});
      write.node = graph_[id].operands[0];
    }
    jobs_.push_back({std::move(write), owner});
    for (auto scatter = scatters.rbegin(); scatter != scatters.rend(); ++scatter)
      jobs_.push_back({std::move(*scatter), owner});
  }

  void store(Cut cut, Owner owner) {
    if (std::ssize(temporaries_) > graph_.size())
      throw Error("internal error: %{} is cut again and again", cut.node);
    Placement to = chooser_.placement_for(cut.node, first_temporary_ + static_cast<int>(temporaries_.size()));
    temporaries_.push_back({ir::numel(graph_[cut.node].shape) * size_of(to.dtype), cut});
    // An output may already be the node's home, in a layout that its reshape cannot reach.
    homes_[cut.node].reset();
    add({cut.node, std::move(to)}, std::move(owner));
  }

  // Lowers each write alone. Returns false if that took cuts, which earlier writes may now read.
  bool lower_singles() {
    size_t cuts_before = temporaries_.size();
    singles_.clear();
    for (size_t i = 0; i < jobs_.size();) {
      auto result = chooser_.choose(jobs_[i].write);
      if (auto* cuts = std::get_if<std::vector<Cut>>(&result)) {
        for (Cut cut : *cuts) store(cut, jobs_[i].owner);
        continue;
      }
      for (Kernel& single : std::get<0>(result))
        if (!single.lowered.body.stores.empty()) singles_.push_back({std::move(single), jobs_[i].owner});
      ++i;
    }
    return temporaries_.size() == cuts_before;
  }

  bool try_to_join(Draft& group, const Draft& single) const {
    if (group.is_full || group.owner.call != single.owner.call) return false;
    // The first write shapes the space: it must be one that reduces, if any does, and span the most points.
    auto rank = [](const Draft& draft) {
      return std::pair(!draft.lowered.reductions.empty(), draft.lowered.points);
    };
    std::vector<Write> writes = group.writes;
    writes.insert(rank(single) > rank(group) ? writes.begin() : writes.end(), single.writes[0]);
    if (try_as_one(group, single, writes)) return true;
    // What the group reduces may lie across the newcomer's rows.
    if (rank(single) == rank(group) && rank(single).first && !group.is_full) {
      std::vector<Write> turned = writes;
      std::ranges::rotate(turned, turned.end() - 1);
      if (try_as_one(group, single, turned)) return true;
    }
    auto reorders = [&](Write& write) { return take_order_of_source(graph_, write); };
    return !group.is_full && std::ranges::count_if(writes, reorders) > 0 && try_as_one(group, single, writes);
  }

  bool try_as_one(Draft& group, const Draft& single, const std::vector<Write>& writes) const {
    auto result = chooser_.lower_unrolled(writes);
    auto* joined = std::get_if<Lowered>(&result);
    group.is_full = !joined && std::get<Cut>(result).reason == CutReason::too_large;
    if (!joined || !is_worth_joining(joined->body, group.lowered.body, single.lowered.body, target_))
      return false;
    group.writes = writes;
    group.lowered = std::move(*joined);
    return true;
  }

  // A reader that joined its writer would undo what the value was stored for.
  bool is_read_later(int buffer) const {
    if (buffer < first_temporary_) return false;
    const CutReason reason = temporaries_[buffer - first_temporary_].cut->reason;
    return reason == CutReason::repeated_along_short_axis || reason == CutReason::across_rows ||
           reason == CutReason::shared_by_batch;
  }

  // Whether it only works out, from the inputs, values that later kernels would repeat.
  bool is_preamble(const Draft& draft) const {
    const Body& body = draft.lowered.body;
    auto is_repeated = [&](const Write& write) {
      return write.to.buffer >= first_temporary_ &&
             temporaries_[write.to.buffer - first_temporary_].cut->reason == CutReason::repeated;
    };
    auto reads_an_input = [&](const Step& step) {
      return !step.as<Load>() || inputs_.contains(body.access_of(step).buffer);
    };
    return body.is_map() && std::ranges::all_of(draft.writes, is_repeated) &&
           std::ranges::all_of(body.steps, reads_an_input);
  }

  // A write may join the last group that it reads from, or any later one.
  std::vector<Draft> join_singles() {
    std::ranges::stable_sort(singles_, {}, [&](const Draft& single) {
      const Write& write = single.writes[0];
      return std::pair(write.node, !homes_[write.node] || homes_[write.node]->buffer != write.to.buffer);
    });
    // Sums that nothing reads come last, when there may be a kernel that they can be side reductions of.
    std::set<int> read, scattered;
    for (const Draft& single : singles_) {
      if (single.writes[0].scatters) scattered.insert(single.writes[0].to.buffer);
      for (const Access& access : single.lowered.body.accesses) {
        if (access.buffer != single.writes[0].to.buffer) read.insert(access.buffer);
      }
    }
    std::ranges::stable_partition(singles_, [&](const Draft& single) {
      const Body& body = single.lowered.body;
      return read.contains(single.writes[0].to.buffer) || scattered.contains(single.writes[0].to.buffer) ||
             !body.once_per_row(body.stores.back());
    });
    // A small value that was stored to spare work must not come between kernels that could be one.
    std::ranges::stable_partition(singles_, [&](const Draft& single) { return is_preamble(single); });
    std::vector<Draft> groups;
    std::map<int, int> writer;  // The last group to write each buffer.
    std::map<int, std::set<int>> touched_by;
    for (const Draft& single : singles_) {
      const Write& write = single.writes[0];
      int first = 0;
      std::set<int, std::greater<>> latest;
      for (const Access& access : single.lowered.body.accesses) {
        if (access.buffer == kFaultBuffer) continue;
        // The pieces of a tensor may be written in any order, but a scatter comes after its base.
        bool is_own = access.buffer == write.to.buffer;
        if (writer.contains(access.buffer) && (!is_own || write.scatters))
          first = std::max(first, writer[access.buffer] + (is_own || is_read_later(access.buffer)));
        const std::set<int>& users = touched_by[access.buffer];
        std::copy_n(users.rbegin(), std::min(users.size(), kMaxGroupsTried),
                    std::inserter(latest, latest.end()));
      }
      for (int group = 0; group < std::ssize(groups) && singles_.size() <= kFewWrites; ++group)
        latest.insert(group);
      std::vector<int> tried(latest.begin(), latest.upper_bound(first));
      tried.resize(std::min(tried.size(), kMaxGroupsTried));
      std::ranges::stable_partition(tried, [&](int group) { return is_preamble(groups[group]); });
      auto joined = std::find_if(tried.rbegin(), tried.rend(),
                                 [&](int group) { return try_to_join(groups[group], single); });
      const int at = joined == tried.rend() ? static_cast<int>(groups.size()) : *joined;
      if (joined == tried.rend()) groups.push_back(single);
      writer[write.to.buffer] = std::max(writer[write.to.buffer], at);
      for (const Access& access : single.lowered.body.accesses) touched_by[access.buffer].insert(at);
    }
    return groups;
  }

  // Two schedules would add in different orders, and so disagree on the value.
  bool store_shared_reductions(const std::vector<Draft>& groups) {
    std::map<NodeId, const Draft*> first_user;
    std::vector<NodeId> shared;
    for (const Draft& group : groups) {
      for (auto it = group.lowered.reductions.rbegin(); it != group.lowered.reductions.rend(); ++it) {
        if (first_user.try_emplace(*it, &group).first->second == &group || homes_[*it]) continue;
        if (group.owner.call == first_user[*it]->owner.call) shared.push_back(*it);
      }
    }
    // The outermost comes first: once it is stored, those beneath it may have one user left.
    if (!shared.empty() && singles_.size() <= kFewWrites) shared.resize(1);
    for (NodeId id : shared) {
      if (homes_[id]) continue;
      store({id, graph_[id].is<ir::Scan>() ? CutReason::shared_scan : CutReason::shared_reduction},
            first_user[id]->owner);
    }
    return !shared.empty();
  }

  bool store_shared_work(const std::vector<Draft>& groups) {
    auto is_eager = [](const Draft& group) { return group.owner.call != 0; };
    if (singles_.size() < 2 || singles_.size() > kFewWrites || std::ranges::any_of(groups, is_eager))
      return false;
    const std::vector<Cut> cuts = chooser_.worth_storing(std::vector<Kernel>(groups.begin(), groups.end()));
    for (Cut cut : cuts) store(cut, {});
    return !cuts.empty();
  }

  std::vector<Group> without_unread_stores(std::vector<Draft> drafts) const {
    std::vector<Group> groups;
    std::set<int> read;
    for (auto draft = drafts.rbegin(); draft != drafts.rend(); ++draft) {
      Body& body = draft->lowered.body;
      auto is_unread = [&](const Store& store) {
        int buffer = body.access_of(store).buffer;
        return buffer >= first_temporary_ && !read.contains(buffer);
      };
      if (std::erase_if(body.stores, is_unread) > 0) tidy(body);
      for (const Access& access : body.accesses) read.insert(access.buffer);
      if (!body.stores.empty())
        groups.push_back({std::move(body), std::move(draft->owner.name), draft->owner.call});
    }
    std::ranges::reverse(groups);
    return groups;
  }

  const ir::Graph& graph_;
  Homes homes_;
  int first_temporary_;
  const Target& target_;
  Chooser chooser_;
  std::set<int> inputs_;  // Their buffers.
  std::vector<Job> jobs_;
  std::vector<Draft> singles_;
  std::vector<Temporary> temporaries_;
};

}  // namespace

Partition partition(const ir::Graph& graph, const std::vector<passes::Layout>& layouts, Homes homes,
                    const std::vector<Write>& outputs, int first_temporary, const Target& target) {
  Partitioner partitioner(graph, layouts, std::move(homes), first_temporary, target);
  for (const Write& output : outputs) partitioner.add(output, {});
  return partitioner.run();
}

}  // namespace fusewright::fusion
