#include "compiler/cpu/loops.h"

#include <bit>
#include <utility>

#include "compiler/cpu/arithmetic.h"
#include "compiler/ir/shape.h"

namespace fusewright::cpugen {
namespace {

using fusion::AxisSet;

/// A row of a tile has room for an unmasked tail, and a pitch that spreads the rows over the cache's sets.
int64_t tile_pitch(int64_t columns) { return ((ir::ceil_div(columns, kTilePadding) + 1) | 1) * kTilePadding; }

}  // namespace

Loops::Loops(Context& context, Printer& printer)
    : context_(context),
      printer_(printer),
      runs_ahead_(context.parameters.fixed("runs_ahead", context.schedule.runs_ahead)),
      points_ahead_(context.parameters.fixed("points_ahead", context.schedule.points_ahead)) {
  for (int axis = 0; axis < context.body.rank(); ++axis) {
    extents_.push_back(context.parameters.fixed(fmt::format("extent{}", axis), context.body.extents[axis]));
    ranges_.push_back({0, extents_[axis]});
  }
}

void Loops::locate_block(const Value& block) {
  const Schedule& schedule = context_.schedule;
  int divided = schedule.split ? context_.body.rank() : context_.body.kept - schedule.folded;
  Value rest = block;
  for (int axis = divided - 1; axis >= 0; --axis) {
    Value size = context_.parameters.fixed(fmt::format("block{}", axis), schedule.block[axis]), number = rest;
    context_.code.named(fmt::format("range{}", axis));
    if (axis > 0) {
      Value count = context_.parameters.fixed(fmt::format("blocks{}", axis),
                                              schedule.blocks_along(context_.body, AxisSet{1} << axis));
      number = binary("urem", rest, count);
      rest = binary("udiv", rest, count);
    }
    Value begin = number * size;
    ranges_[axis] = {begin, intrinsic("smin", {begin + size, ranges_[axis].end})};
  }
}

void Loops::along_axis(int axis, const Range& range, const Action& body) {
  context_.code.loop(fmt::format("i{}", axis), range.begin, range.end, 1, [&](const Value& i) {
    printer_.position[axis] = i;
    printer_.in_scope(body);
  });
}

void Loops::for_each(AxisSet axes, const Pass& work, const Action& body) {
  const Schedule& schedule = context_.schedule;
  AxisSet tiled = schedule.tile_axis < 0 ? 0 : axes & AxisSet{1} << schedule.tile_axis;
  AxisSet plain = axes & ~tiled & ~schedule.lane_axes();
  if (!plain) return tiled ? for_each_tile(work, body) : body();
  int axis = std::countr_zero(plain);
  along_axis(axis, ranges_[axis], [&] { for_each(axes & ~(AxisSet{1} << axis), work, body); });
}

void Loops::in_pieces(int axis, const Value& size, const Action& body) {
  Range whole = ranges_[axis];
  context_.code.loop(fmt::format("piece{}", axis), whole.begin, whole.end, size, [&](const Value& begin) {
    context_.code.named("piece");
    ranges_[axis] = {begin, intrinsic("smin", {begin + size, whole.end})};
    printer_.in_scope(body);
  });
  ranges_[axis] = whole;
}

void Loops::for_each_piece(int axis, const Value& size, const std::function<void(const Range&)>& body) {
  in_pieces(axis, size, [&] {
    // A piece too short to transpose is copied with some of the one before it.
    const auto [begin, end] = ranges_[axis];
    body({intrinsic("smin", {begin, end - kTransposeSide}), end});
  });
}

void Loops::for_each_tile(const Pass& work, const Action& body) {
  const Schedule& schedule = context_.schedule;
  Parameters& parameters = context_.parameters;
  int down = schedule.tile_axis, across = schedule.lane_axis;
  Value pitch = parameters.fixed("tile_pitch", tile_pitch(schedule.tile_columns));
  Value tile_rows = parameters.fixed("tile_rows", schedule.tile_rows);
  Value tile_columns = parameters.fixed("tile_columns", schedule.tile_columns);

  struct Tile {
    int access;
    Element element;
    Value copy;
  };
  std::vector<Tile> tiles;
  for (int access : work.accesses(context_.body)) {
    if (schedule.patterns[access] != Pattern::transposed) continue;
    Element element = memory_element(context_.body.accesses[access].dtype);
    tiles.push_back({access, element,
                     parameters.buffer(printer_.index(access).name() + "_tile", element,
                                       schedule.tile_rows * tile_pitch(schedule.tile_columns))});
  }

  for_each_piece(down, tile_rows, [&](const Range& rows) {
    for_each_piece(across, tile_columns, [&](const Range& columns) {
      std::vector<Value> corner = printer_.position;
      corner[down] = rows.begin;
      corner[across] = columns.begin;
      Value height = rows.end - rows.begin, width = columns.end - columns.begin;
      for (const Tile& tile : tiles) {
        const Index& index = printer_.index(tile.access);
        transpose(tile.element, {tile.copy, pitch}, {index.at(corner), index.stride(across)}, height, width);
      }
      along_axis(down, ranges_[down], [&] {
        context_.code.named("tile_row");
        Value row = (printer_.position[down] - rows.begin) * pitch;
        Value offset = row + (ranges_[across].begin - columns.begin);
        for (const Tile& tile : tiles)
          printer_.redirect(tile.access, advance(tile.copy, tile.element, offset));
        body();
      });
    });
  });
}

/// Copies the short run over and over, until a vector can be read from any place in its first copy.
void Loops::repeat_short_run(int access) {
  const Schedule& schedule = context_.schedule;
  const Index& index = printer_.index(access);
  Element element = memory_element(context_.body.accesses[access].dtype);
  int lanes = schedule.lanes * schedule.unroll;
  Value source = index.at(printer_.position);
  Value copy = context_.code.buffer(index.name() + "_repeated", element, kMaxFoldedRun + lanes);
  context_.code.loop("repeat", 0, context_.folding->length() + lanes, 1, [&](const Value& k) {
    Value offset = context_.folding->phase_of(k) * index.stride(schedule.lane_axis);
    Value repeated = load({element}, advance(source, element, offset));
    store(repeated, advance(copy, element, k));
  });
  printer_.redirect(access, copy);
}

Value Loops::start_run(const Pass& work) {
  const Schedule& schedule = context_.schedule;
  int axis = schedule.lane_axis - schedule.folded;
  printer_.position[axis] = ranges_[axis].begin;
  for (int access = 0; access < std::ssize(schedule.patterns); ++access)
    if (schedule.patterns[access] == Pattern::periodic) repeat_short_run(access);
  printer_.start_run(work);
  context_.code.named("run");
  Value count = ranges_[axis].end - ranges_[axis].begin;
  return schedule.folded ? count * context_.folding->length() : count;
}

void Loops::at_vector(Vector vector, const Action& body) {
  printer_.vector = std::move(vector);
  printer_.in_scope(body);
  printer_.vector = {};
}

void Loops::along_tail(const Range& tail, const Action& body) {
  Code& code = context_.code;
  int lanes = context_.schedule.lanes;
  auto step = [&](const Value& first) {
    code.named("mask");
    const Value count = intrinsic("smin", {tail.end - first, lanes});
    at_vector({lanes, first, code.lane_numbers({Element::i32, lanes}) < resize(count, Element::i32), count},
              body);
  };
  if (context_.schedule.fills_one_vector) return at_vector({lanes, tail.begin}, body);
  context_.schedule.one_vector ? step(tail.begin)
                               : void(code.loop("tail", tail.begin, tail.end, lanes, step));
}

void Loops::along_overlapping_tail(const Range& tail, const Action& body) {
  Code& code = context_.code;
  const int lanes = context_.schedule.lanes;
  code.loop("tail", tail.begin, tail.end, lanes, [&](const Value& next) {
    code.named("fresh");
    const Value first = intrinsic("smin", {next, tail.end - lanes}),
                repeated = resize(next - first, Element::i32);
    at_vector({.lanes = lanes, .first = first, .fresh = code.lane_numbers({Element::i32, lanes}) >= repeated},
              body);
  });
}

void Loops::along_run_masked(const Pass& work, const Action& body) {
  printer_.in_scope([&] { along_tail({0, start_run(work)}, body); });
}

/// Where the run that is to be prefetched starts.
Value Loops::start_ahead(int access) {
  const Index& index = printer_.index(access);
  const int next = context_.schedule.next_axis;
  const bool is_looked_up = !context_.body.accesses[access].index.terms.empty();
  context_.code.named("ahead");
  Value lead = points_ahead_ * index.stride(context_.schedule.lane_axis);
  if (!is_looked_up) {
    if (next >= 0) lead = lead + runs_ahead_ * index.stride(next);
    return index.shifted(printer_.start_of(access), lead);
  }
  const Value place = intrinsic("smin", {printer_.position[next] + runs_ahead_, extents_[next] - 1});
  return index.shifted(printer_.start_elsewhere(access, next, place), lead);
}

void Loops::along_run(const Pass& work, const Action& body, const std::vector<int>* for_next_row) {
  const Schedule& schedule = context_.schedule;
  printer_.in_scope([&] {
    Value count = start_run(work);
    std::map<int, Value> ahead;
    for (int access : for_next_row ? *for_next_row : work.accesses(context_.body)) {
      if (schedule.prefetched[access]) ahead.emplace(access, start_ahead(access));
    }

    int lanes = schedule.lanes * schedule.unroll;
    auto prefetch = [&](const Value& first) {
      // A whole row of each operand would not fit in the first level.
      for (const auto& [access, start] : ahead)
        printer_.index(access).prefetch(start, {lanes, first}, for_next_row ? 2 : 1);
    };
    if (schedule.one_vector) return prefetch(0), along_tail({0, count}, body);
    context_.code.named("whole");
    Value whole = count & -lanes;
    context_.code.loop("vector", 0, whole, lanes, [&](const Value& first) {
      prefetch(first);
      at_vector({lanes, first}, body);
    });
    schedule.overlaps_tail ? along_overlapping_tail({whole, count}, body) : along_tail({whole, count}, body);
  });
}

}  // namespace fusewright::cpugen
