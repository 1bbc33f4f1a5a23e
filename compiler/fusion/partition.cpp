#include "compiler/fusion/partition.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "compiler/fusion/across.h"
#include "compiler/fusion/body.h"
#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"

namespace fusewright::fusion {
namespace {

using ir::Node;
using ir::NodeId;

// Looking further back for a group to join would make planning quadratic, and rarely finds one.
constexpr int kMaxGroupsTried = 8;
// With more writes than this, planning again after storing each shared reduction would be quadratic.
constexpr size_t kFewWrites = 16;

// The eager operation that a write is part of. In fused mode all are alike.
struct Owner {
  std::string name;
  NodeId call = 0;
};

struct Draft {
  std::vector<Write> writes;
  Owner owner;
  Lowered lowered = {};
  bool is_full = false;  // It has refused a write for its size.
};

// Storing a permutation or a reshape of a value is storing that value with other strides.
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
    } else {
      return write;
    }
    write.node = node.operands[0];
  }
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

bool is_worth_joining(const Body& joined, const Body& first, const Body& second) {
  if (!side_sums_fit(joined) || !touches_nothing_new(joined, first, second)) return false;
  int64_t saving = traffic(first) + traffic(second) - traffic(joined);
  if (saving != 0) return saving > 0;
  // Only a launch is saved, which must not cost either part its schedule.
  return first.extents == joined.extents && second.extents == joined.extents && first.kept == second.kept;
}

class Partitioner {
 public:
  Partitioner(const ir::Graph& graph, const std::vector<passes::Layout>& layouts, Homes homes,
              int first_temporary)
      : graph_(graph), layouts_(layouts), homes_(std::move(homes)), first_temporary_(first_temporary) {}

  void add(const Write& write, Owner owner) {
    Write beneath = beneath_views(graph_, write);
    if (!homes_[write.node]) homes_[write.node] = write.to;
    if (!homes_[beneath.node]) homes_[beneath.node] = beneath.to;
    if (const auto* stored = graph_[beneath.node].as<ir::Stored>(); stored && !stored->kernel.empty()) {
      owner = {stored->kernel, stored->call};
    }
    singles_.push_back({{std::move(beneath)}, std::move(owner)});
  }

  Partition run() {
    std::vector<Draft> groups;
    do {
      while (!lower_singles()) {
      }
      groups = join_singles();
    } while (store_shared_reductions(groups));
    return {without_unread_stores(std::move(groups)), std::move(temporaries_)};
  }

 private:
  void store(Cut cut, Owner owner) {
    const Node& node = graph_[cut.node];
    DType dtype = is_exact_in_memory(graph_, cut.node) ? node.dtype : ir::compute_type(node.dtype);
    Strides strides = node.is<ir::Reshape>() ? ir::row_major(node.shape)
                                             : ir::dense_like(node.shape, {&layouts_[cut.node].strides});
    int buffer = first_temporary_ + static_cast<int>(temporaries_.size());
    // An output may already be the node's home, in a layout that its reshape cannot reach.
    homes_[cut.node].reset();
    add({cut.node, {buffer, dtype, std::move(strides)}}, std::move(owner));
    temporaries_.push_back({ir::numel(node.shape) * size_of(dtype), cut});
  }

  // Lowers each write alone. Returns false if that took cuts, which earlier writes may now read.
  bool lower_singles() {
    size_t cuts_before = temporaries_.size();
    for (size_t i = 0; i < singles_.size();) {
      auto result = lower(graph_, singles_[i].writes, homes_);
      if (auto* cut = std::get_if<Cut>(&result)) {
        store(*cut, singles_[i].owner);
      } else {
        singles_[i++].lowered = std::get<Lowered>(std::move(result));
      }
    }
    return temporaries_.size() == cuts_before;
  }

  bool try_to_join(Draft& group, const Draft& single) const {
    if (group.is_full || group.owner.call != single.owner.call) return false;
    // A write that reduces goes first, since only it can tell the space which axes are reduced.
    std::vector<Write> writes = group.writes;
    bool leads = group.lowered.reductions.empty() && !single.lowered.reductions.empty();
    writes.insert(leads ? writes.begin() : writes.end(), single.writes[0]);
    auto result = lower(graph_, writes, homes_);
    auto* joined = std::get_if<Lowered>(&result);
    group.is_full = !joined && std::get<Cut>(result).reason == CutReason::too_large;
    if (!joined || !is_worth_joining(joined->body, group.lowered.body, single.lowered.body)) return false;
    group.writes = std::move(writes);
    group.lowered = std::move(*joined);
    return true;
  }

  // A write may join the last group that it reads from, or any later one.
  std::vector<Draft> join_singles() {
    std::ranges::stable_sort(singles_, {}, [&](const Draft& single) {
      const Write& write = single.writes[0];
      return std::pair(write.node, !homes_[write.node] || homes_[write.node]->buffer != write.to.buffer);
    });
    // Sums that nothing reads come last, when there may be a kernel that they can be side sums of.
    std::set<int> read;
    for (const Draft& single : singles_) {
      for (const Access& access : single.lowered.body.accesses) {
        if (access.buffer != single.writes[0].to.buffer) read.insert(access.buffer);
      }
    }
    std::ranges::stable_partition(singles_, [&](const Draft& single) {
      const Body& body = single.lowered.body;
      return read.contains(single.writes[0].to.buffer) || !body.once_per_row(body.stores[0]);
    });
    std::vector<Draft> groups;
    std::map<int, int> writer;
    for (const Draft& single : singles_) {
      int at = std::max(0, static_cast<int>(groups.size()) - kMaxGroupsTried);
      for (const Access& access : single.lowered.body.accesses) {
        if (auto found = writer.find(access.buffer); found != writer.end()) at = std::max(at, found->second);
      }
      while (at < std::ssize(groups) && !try_to_join(groups[at], single)) ++at;
      if (at == std::ssize(groups)) groups.push_back(single);
      writer[single.writes[0].to.buffer] = at;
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
      if (!body.stores.empty()) groups.push_back({std::move(body), std::move(draft->owner.name)});
    }
    std::ranges::reverse(groups);
    return groups;
  }

  const ir::Graph& graph_;
  const std::vector<passes::Layout>& layouts_;
  Homes homes_;
  int first_temporary_;
  std::vector<Draft> singles_;
  std::vector<Temporary> temporaries_;
};

}  // namespace

Partition partition(const ir::Graph& graph, const std::vector<passes::Layout>& layouts, Homes homes,
                    const std::vector<Write>& outputs, int first_temporary) {
  Partitioner partitioner(graph, layouts, std::move(homes), first_temporary);
  for (const Write& output : outputs) partitioner.add(output, {});
  return partitioner.run();
}

}  // namespace fusewright::fusion
