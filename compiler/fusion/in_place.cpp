#include "compiler/fusion/partition.h"

#include <algorithm>

namespace fusewright::fusion {

bool would_clobber(const std::vector<Group>& groups, int output, int input) {
  bool written = false;
  for (const Group& group : groups) {
    const Body& body = group.body;
    auto store =
        std::ranges::find(body.stores, output, [&](const Store& s) { return body.access_of(s).buffer; });
    bool writes = store != body.stores.end();
    for (const Access& load : body.accesses) {
      if (load.buffer != input) continue;
      // A store made once for a row would race with the other threads that read the row's element.
      if (written || (writes && (body.once_per_row(*store) || body.is_across(*store) ||
                                 load.index != body.access_of(*store).index))) {
        return true;
      }
    }
    written |= writes;
  }
  return false;
}

Group copy_group(const Shape& shape, const Placement& from, const Placement& to) {
  ir::Graph graph;
  Write write{graph.add({{}, ir::Input{0}, from.dtype, shape}), to};
  return {std::get<Lowered>(lower(graph, {&write, 1}, {from})).body, "copy"};
}

}  // namespace fusewright::fusion
