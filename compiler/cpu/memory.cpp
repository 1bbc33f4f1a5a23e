#include "compiler/cpu/memory.h"

#include <algorithm>
#include <array>

namespace fusewright::cpugen {
namespace {

/// Without an instruction, LLVM writes a branch for each lane of a masked access, which is slow to compile.
bool has_masked_instruction(Type type, int vector_bytes) {
  return vector_bytes >= (bits_of(type.element) >= 32 ? 32 : 64);
}

/// Lanes that lie apart are moved one by one. On some processors the instruction that gathers takes twice as
/// long as that, and twenty times beside uncached stores. A lane that the mask leaves out goes `elsewhere`.
Value addresses_of_lanes(Element element, const Footprint& footprint, const Value& elsewhere) {
  const Value pointers = advance(footprint.pointer, element, *footprint.offsets);
  return footprint.mask ? select(*footprint.mask, pointers, elsewhere) : pointers;
}

Value vector_of(Code& code, Type type, const std::function<Value(int lane)>& element) {
  Value result(&code, type, "poison");
  for (int lane = 0; lane < type.lanes; ++lane)
    result = code.define(type, "insertelement {:t}, {:t}, i64 {}", result, element(lane), lane);
  return result;
}

/// Copies the lanes that the mask keeps between memory and `lanes`, a vector on the stack.
void copy_kept_lanes(Type type, const Footprint& footprint, const Value& lanes, bool to_memory) {
  Code& code = *lanes.code;
  Type index{Element::i64}, scalar{type.element};
  Value pending = code.variable("pending", index);
  store(resize(mask_bits(*footprint.mask), Element::i64, false), pending);
  code.loop_while(
      "lane", [&] { return load(index, pending) != 0; },
      [&] {
        Value bits = load(index, pending);
        Value lane = code.define(index, "call i64 @llvm.cttz({:t}, i1 true)", bits);
        Value memory = advance(footprint.pointer, type.element, lane);
        Value stack = advance(lanes, type.element, lane);
        store(load(scalar, to_memory ? stack : memory), to_memory ? memory : stack);
        store(bits & (bits - 1), pending);
      });
}

/// An unwanted lane takes the address of the last that is wanted.
Value address_of_lane(Element element, const Spread& spread, int lane) {
  if (lane == 0) return spread.pointer;
  const Value place = spread.count ? intrinsic("smin", {*spread.count - 1, lane}) : Value(lane);
  return advance(spread.pointer, element, spread.stride * place);
}

// The hardware does not prefetch across a tile's short pieces of rows. This far ahead covers memory's
// latency.
constexpr int kPrefetchedRows = 2 * kTransposeSide;

using Square = std::array<Value, kTransposeSide>;

/// Three rounds of the shuffles that x86 does in one instruction each.
Square transposed(Square rows) {
  auto round = [&](int distance, const std::function<int(int half, int lane)>& pick) {
    for (int row = 0; row < kTransposeSide; ++row) {
      if (row & distance) continue;
      Value a = rows[row], b = rows[row + distance];
      for (int half : {0, 1})
        rows[row + half * distance] =
            shuffle(a, b, kTransposeSide, [&](int lane) { return pick(half, lane); });
    }
  };
  round(1, [](int half, int lane) { return (lane & 4) + 2 * half + (lane >> 1 & 1) + 8 * (lane & 1); });
  round(2, [](int half, int lane) { return (lane & 4) + 2 * half + (lane & 1) + 4 * (lane & 2); });
  round(4, [](int half, int lane) { return 4 * half + (lane & 3) + 2 * (lane & 4); });
  std::swap(rows[1], rows[2]);
  std::swap(rows[5], rows[6]);
  return rows;
}

void write_transpose(Element element, const Matrix& to, const Matrix& from, const Value& rows,
                     const Value& columns) {
  Code& code = *rows.code;
  Value ahead = from.pitch * kPrefetchedRows;
  // The last square in each direction overlaps the one before it, so there are no partial ones.
  auto for_each_square = [&](std::string_view name, const Value& count, const auto& body) {
    Value last = count - kTransposeSide;
    code.loop(name, 0, count, kTransposeSide,
              [&](const Value& next) { body(intrinsic("smin", {next, last})); });
  };
  for_each_square("column", columns, [&](const Value& column) {
    for_each_square("row", rows, [&](const Value& row) {
      Square square;
      Value source = advance(from.pointer, element, column * from.pitch + row);
      for (Value& vector : square) {
        vector = load({element, kTransposeSide}, source);
        prefetch(advance(source, element, ahead), 2);
        source = advance(source, element, from.pitch);
      }
      Value target = advance(to.pointer, element, row * to.pitch + column);
      for (const Value& vector : transposed(square)) {
        store(vector, target);
        target = advance(target, element, to.pitch);
      }
    });
  });
  // A tail's idle lanes should not meet stray subnormals.
  code.loop("pad", 0, rows, 1, [&](const Value& row) {
    store(code.constant({element, kTilePadding}, 0), advance(to.pointer, element, row * to.pitch + columns));
  });
}

}  // namespace

Value load_lanes(Type type, const Footprint& from, int vector_bytes) {
  Code& code = *from.pointer.code;
  if (from.offsets) {
    const Value addresses = addresses_of_lanes(type.element, from, code.zeros());
    return vector_of(code, type, [&](int lane) { return load({type.element}, lane_of(addresses, lane)); });
  }
  if (!from.mask) return load(type, from.pointer);
  if (has_masked_instruction(type, vector_bytes)) {
    return code.define(type, "call {0} @llvm.masked.load({1:t}, i32 1, {2:t}, {0} zeroinitializer)",
                       type.name(), from.pointer, *from.mask);
  }
  Value result = code.variable("loaded", type), lanes = code.variable("lanes", type);
  Action load_some = [&] {
    store(code.constant(type, 0), lanes);
    copy_kept_lanes(type, from, lanes, false);
    store(load(type, lanes), result);
  };

  // Within one page, lanes that are not wanted can be read beside those that are.
  constexpr int kPageBytes = 4096;
  const Value place = cast("ptrtoint", from.pointer, Element::i64) & (kPageBytes - 1);
  code.branch(
      "one_page", place <= kPageBytes - type.lanes * bits_of(type.element) / 8,
      [&] { store(load(type, from.pointer), result); }, load_some);
  return load(type, result);
}

Value load_from_row(Type type, const Footprint& from, const Value& length, int vector_bytes) {
  Code& code = *from.pointer.code;
  const int lanes = type.lanes;
  const Value begin =
      intrinsic("smin", {lane_of(*from.offsets, 0), intrinsic("smax", {length - 2 * lanes, 0})});
  const Value places = *from.offsets - begin, result = code.variable("picked", type);
  Value is_far = compare("icmp uge", places, 2 * lanes);
  if (from.mask) is_far = is_far & *from.mask;
  auto pick_from_window = [&] {
    const Value narrow = resize(places, Element::i32);
    const Value within = resize(narrow & (lanes - 1), integer_of(bits_of(type.element)));
    const Value left = resize(intrinsic("smin", {length - begin, 2 * lanes}), Element::i32);
    auto pick_from = [&](int first) {
      const Value is_inside = code.lane_numbers(narrow.type) < left - first;
      const Value pointer =
          select(left > first, advance(from.pointer, type.element, begin + first), code.zeros());
      const Value half = load_lanes(type, {.pointer = pointer, .mask = is_inside}, vector_bytes);
      // LLVM makes one shuffle of this.
      return vector_of(code, type, [&](int lane) { return lane_of(half, lane_of(within, lane)); });
    };
    const Value low = pick_from(0), high = pick_from(lanes);
    store(select(narrow < lanes, low, high), result);
  };
  code.branch("near", mask_bits(is_far) == 0, pick_from_window,
              [&] { store(load_lanes(type, from, vector_bytes), result); });
  return load(type, result);
}

Value load_widening_bf16(const Value& pointer, int lanes) {
  constexpr int kLanes = 8;
  std::vector<Value> vectors;
  for (int first = 0; first < lanes; first += kLanes) {
    // The load fills both halves of a register, and each then picks its own four. The fence keeps LLVM from
    // merging the two steps into shuffles across the halves.
    const Value packed = load({Element::f32, kLanes / 2}, advance(pointer, Element::i16, first));
    const Value twice = shuffle(packed, packed, kLanes, [](int lane) { return lane % (kLanes / 2); });
    const Value halves = regrouped(intrinsic("arithmetic.fence", {twice}), Element::i16);
    auto pick = [](int half) { return half % 2 ? half / kLanes * kLanes + half / 2 : 2 * kLanes + half; };
    vectors.push_back(
        regrouped(shuffle(halves, pointer.code->constant(halves.type, 0), 2 * kLanes, pick), Element::f32));
  }
  return end_to_end(vectors);
}

void store_lanes(const Value& value, const Footprint& to, int vector_bytes) {
  Code& code = *to.pointer.code;
  if (to.offsets) {
    const Element element = value.type.element;
    const Value addresses = addresses_of_lanes(element, to, code.variable("unused", {element}));
    for (int lane = 0; lane < value.type.lanes; ++lane) store(lane_of(value, lane), lane_of(addresses, lane));
    return;
  }
  if (!to.mask) return store(value, to.pointer);
  if (has_masked_instruction(value.type, vector_bytes))
    return code.line("call void @llvm.masked.store({:t}, {:t}, i32 1, {:t})", value, to.pointer, *to.mask);
  Value lanes = code.variable("lanes", value.type);
  store(value, lanes);
  copy_kept_lanes(value.type, to, lanes, true);
}

void store_prefix(const Value& value, const Value& pointer, const Value& count) {
  const Element element = value.type.element;
  const Value lanes = value.code->variable("lanes", value.type);
  store(value, lanes);
  for (int size = value.type.lanes; size > 0; size /= 2) {
    value.code->branch("piece", (count & size) != 0, [&] {
      const Value first = count & (-2 * size);
      store(load({element, size}, advance(lanes, element, first)), advance(pointer, element, first));
    });
  }
}

Value load_spread(Type type, const Spread& from) {
  return vector_of(*from.pointer.code, type,
                   [&](int lane) { return load({type.element}, address_of_lane(type.element, from, lane)); });
}

void store_spread(const Value& value, const Spread& to) {
  // The last wanted lane then overwrites those that took its address.
  for (int lane = value.type.lanes - 1; lane >= 0; --lane)
    store(lane_of(value, lane), address_of_lane(value.type.element, to, lane));
}

Value starts_a_line(const Value& pointer) {
  return (cast("ptrtoint", pointer, Element::i64) & (kLineBytes - 1)) == 0;
}

void store_uncached(const Value& value, const Value& pointer) {
  int alignment = std::min(value.type.lanes * bits_of(value.type.element) / 8, kLineBytes);
  pointer.code->line("store {:t}, {:t}, align {}, !nontemporal !{{i32 1}}", value, pointer, alignment);
}

void fence_uncached_stores(Code& code) { code.line("fence seq_cst"); }

void prefetch(const Value& pointer, int cache_level) {
  pointer.code->line("call void @llvm.prefetch({:t}, i32 0, i32 {}, i32 1)", pointer, 4 - cache_level);
}

void transpose(Element element, const Matrix& to, const Matrix& from, const Value& rows,
               const Value& columns) {
  to.pointer.code->call_helper(fmt::format("transpose.{}", Type{element}.name()),
                               {"to", "to_pitch", "from", "from_pitch", "rows", "columns"},
                               {{to.pointer, to.pitch, from.pointer, from.pitch, rows, columns}},
                               [&](Operands in) {
                                 write_transpose(element, {in[0], in[1]}, {in[2], in[3]}, in[4], in[5]);
                                 return Value();
                               });
}

}  // namespace fusewright::cpugen
