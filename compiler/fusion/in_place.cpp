#include "compiler/fusion/partition.h"

#include <algorithm>

namespace fusewright::fusion {

bool would_clobber(const std::vector<Group>& groups, int output, int input) {
  bool written = false;
  for (const Group& group : groups) {
    const Body& body = group.body;
    auto writes = [&](const Store& store) { return body.access_of(store).buffer == output; };
    written |= std::ranges::any_of(body.stores, writes);
    for (const Access& load : body.accesses) {
      // It is safe to read what the same point then writes, if no other point does. A store made once for a
      // row would race with the other threads that read the row's element, and a scatter follows a write of
      // its base.
      auto overwrites_it_alone = [&](const Store& store) {
        return writes(store) && body.access_of(store).index == load.index && load.index.terms.empty() &&
               !body.access_of(store).guard && !body.once_per_row(store) && !body.is_across(store) &&
               !repeats_of(body, store);
      };
      if (load.buffer == input && written && std::ranges::none_of(body.stores, overwrites_it_alone))
        return true;
    }
  }
  return false;
}

Group copy_group(const Shape& shape, const Placement& from, const Placement& to) {
  ir::Graph graph;
  Write write{graph.add({{}, ir::Input{0}, from.dtype, shape}), to};
  return {std::get<Lowered>(lower(graph, {&write, 1}, {from})).body, "copy"};
}

}  // namespace fusewright::fusion
