#include <fusewright/views.h>

#include <algorithm>
#include <span>
#include <utility>

#include "compiler/ir/shape.h"
#include "ops/builder.h"
#include "ops/checks.h"
#include "ops/promotion.h"

namespace fusewright {

using namespace ops;
using ir::with_extent;

namespace {

// Each piece is a node of the graph, so a mistaken count must not run away.
constexpr int64_t kMaxChunks = 65536;

Value view(ir::Op op, Value x, Shape shape) {
  return value_of(graph().view(std::move(op), id_of(x), std::move(shape)));
}

Value take(Value x, int axis, int64_t start, int64_t count, int64_t step = 1) {
  if (count <= 1) step = 1;
  if (count == x.shape()[axis] && step == 1) return x;
  return view(ir::Slice{axis, start, step}, x, with_extent(x.shape(), axis, count));
}

// A balanced tree, so that an element is found by few comparisons.
Value join_tree(std::span<const Value> pieces, int axis) {
  if (pieces.size() == 1) return pieces.front();
  Value first = join_tree(pieces.first(pieces.size() / 2), axis);
  Value second = join_tree(pieces.subspan(pieces.size() / 2), axis);
  Shape shape = with_extent(first.shape(), axis, first.shape()[axis] + second.shape()[axis]);
  ir::check_shape(Operation::name(), shape);
  return value_of(graph().add({{id_of(first), id_of(second)}, ir::Concat{axis}, first.dtype(), shape}));
}

Value join(std::vector<Value> pieces, int axis) {
  Value first = pieces.front();
  std::erase_if(pieces, [&](Value piece) { return piece.shape()[axis] == 0; });
  return pieces.empty() ? first : join_tree(pieces, axis);
}

Value pad_axis(Value x, int axis, int64_t before, int64_t after, Value fill) {
  if (std::max(before, after) > ir::kMaxElements) fail("a width is past the limit of 2^48 elements");
  int64_t length = x.shape()[axis];
  auto crop = [&](int64_t width) { return -std::clamp<int64_t>(width, -length - 1, 0); };
  int64_t kept = length - crop(before) - crop(after);
  if (kept < 0) fail("widths {} and {} crop more than axis {} of {} holds", before, after, axis, describe(x));
  auto border = [&](int64_t width) {
    return expand(fill, with_extent(x.shape(), axis, std::max<int64_t>(width, 0)));
  };
  return join({border(before), take(x, axis, crop(before), kept), border(after)}, axis);
}

// Pads with x's own elements.
Value extend_axis(Value x, int axis, int64_t before, int64_t after, PadMode mode) {
  auto cropped = [&](Value v) {
    return pad_axis(v, axis, std::min<int64_t>(before, 0), std::min<int64_t>(after, 0),
                    convert(0, x.dtype()));
  };
  // As in PyTorch, only a circle is cropped before it is padded.
  if (mode == PadMode::circular) x = cropped(x);
  const int64_t length = x.shape()[axis], head = std::max<int64_t>(before, 0),
                tail = std::max<int64_t>(after, 0);
  int64_t most = mode == PadMode::reflect                   ? length - 1
                 : mode == PadMode::circular || length == 0 ? length
                                                            : ir::kMaxElements;
  if (std::max(head, tail) > std::max<int64_t>(most, 0))
    fail("widths {} and {} are too wide for this mode along axis {} of {}", before, after, axis, describe(x));
  if (length == 0) return mode == PadMode::circular ? x : cropped(x);
  auto copies = [&](int64_t at, int64_t count) {
    return expand(take(x, axis, at, 1), with_extent(x.shape(), axis, count));
  };
  switch (mode) {
    case PadMode::reflect:
      return cropped(join({take(x, axis, head, head, -1), x, take(x, axis, length - 2, tail, -1)}, axis));
    case PadMode::replicate: return cropped(join({copies(0, head), x, copies(length - 1, tail)}, axis));
    case PadMode::circular:
      return join({take(x, axis, length - head, head), x, take(x, axis, 0, tail)}, axis);
    default: fail("there is no mode number {}", static_cast<int>(mode));
  }
}

}  // namespace

Value size(Value x, int axis) {
  Operation operation("size");
  return extent(x.shape()[axis_of(x, axis)]);
}

Value expand(Value x, const Shape& shape) {
  Operation operation("expand");
  return broadcast(as_tensor(x), ir::resolve_expand(Operation::name(), x.dtype(), x.shape(), shape));
}

Value permute(Value x, const std::vector<int>& order) {
  Operation operation("permute");
  Shape shape = x.shape();
  if (order.size() != shape.size()) {
    fail("the order [{}] must name each axis of {}", fmt::join(order, ","), describe(x));
  }
  std::vector<int> resolved = ir::resolve_axes(Operation::name(), order, x.dtype(), shape);
  if (std::ranges::is_sorted(resolved)) return x;
  return view(ir::Permute{resolved}, x, ir::permuted(shape, resolved));
}

Value transpose(Value x, int first, int second) {
  Operation operation("transpose");
  return permute(x, ir::resolve_transpose(Operation::name(), first, second, x.dtype(), x.shape()));
}

Value reshape(Value x, const Shape& shape) {
  Operation operation("reshape");
  Shape resolved = ir::resolve_reshape(Operation::name(), x.dtype(), x.shape(), shape);
  return resolved == x.shape() ? as_tensor(x) : view(ir::Reshape{}, as_tensor(x), resolved);
}

Value ops::padded_along(Value x, int axis, int64_t before, int64_t after, const PadOptions& options) {
  std::vector<int64_t> widths(2 * (x.shape().size() - axis));
  widths.end()[-2] = before, widths.end()[-1] = after;
  return pad(x, widths, options);
}

Value ops::reshape_cells(Value x, int axis, Shape shape) {
  return view(ir::Reshape{axis}, x, std::move(shape));
}

Value squeeze(Value x, const Axes& axes) {
  Operation operation("squeeze");
  Shape shape = x.shape();
  std::vector<int> resolved = resolve(x, axes);
  std::ranges::reverse(resolved);
  for (int axis : resolved) {
    if (shape[axis] == 1) shape.erase(shape.begin() + axis);
  }
  return reshape(x, shape);
}

Value unsqueeze(Value x, int axis) {
  Operation operation("unsqueeze");
  Shape shape = x.shape();
  int places = static_cast<int>(shape.size()) + 1;
  if (axis < -places || axis >= places) fail("axis {} is out of range for {}", axis, describe(x));
  shape.insert(shape.begin() + (axis < 0 ? axis + places : axis), 1);
  return reshape(x, shape);
}

Value slice(Value x, int axis, int64_t start, int64_t stop, int64_t step) {
  Operation operation("slice");
  axis = axis_of(x, axis);
  ir::Range range = ir::resolve_slice(Operation::name(), x.shape()[axis], start, stop, step);
  return take(x, axis, range.start, range.count, step);
}

Value select(Value x, int axis, int64_t index) {
  Operation operation("select");
  axis = axis_of(x, axis);
  int64_t length = x.shape()[axis];
  if (index < -length || index >= length)
    fail("index {} is out of range for axis {} of {}", index, axis, describe(x));
  return squeeze(take(x, axis, index < 0 ? index + length : index, 1), axis);
}

Value flip(Value x, const Axes& axes) {
  return movement("flip", {x}, [&] {
    Value y = x;
    Shape shape = x.shape();
    for (int axis : resolve(x, axes)) y = take(y, axis, shape[axis] - 1, shape[axis], -1);
    return y;
  });
}

std::vector<Value> chunk(Value x, int64_t chunks, int axis) {
  Operation operation("chunk");
  if (chunks < 1 || chunks > kMaxChunks) fail("needs 1 to {} chunks, got {}", kMaxChunks, chunks);
  axis = axis_of(x, axis);
  int64_t length = x.shape()[axis];
  int64_t width = ir::ceil_div(length, chunks);
  std::vector<Value> pieces(length == 0 ? chunks : ir::ceil_div(length, width));
  for (int64_t i = 0; i < std::ssize(pieces); ++i) {
    pieces[i] = take(x, axis, i * width, std::min(width, length - i * width));
  }
  return pieces;
}

std::vector<Value> split(Value x, int64_t length, int axis) {
  Operation operation("split");
  int64_t whole = x.shape()[axis_of(x, axis)];
  if (length >= whole) return {x};
  if (length < 1 || ir::ceil_div(whole, length) > kMaxChunks)
    fail("a length of {} does not cut {} into 1 to {} pieces", length, describe(x), kMaxChunks);
  std::vector<int64_t> lengths(whole / length, length);
  if (whole % length != 0) lengths.push_back(whole % length);
  return split(x, lengths, axis);
}

std::vector<Value> split(Value x, const std::vector<int64_t>& lengths, int axis) {
  Operation operation("split");
  axis = axis_of(x, axis);
  int64_t whole = x.shape()[axis], start = 0;
  std::vector<Value> pieces;
  for (int64_t length : lengths) {
    if (length < 0 || length > whole - start) break;
    pieces.push_back(take(x, axis, std::exchange(start, start + length), length));
  }
  if (start != whole || pieces.size() != lengths.size())
    fail("pieces of [{}] do not make up axis {} of {}", fmt::join(lengths, ","), axis, describe(x));
  return pieces;
}

Value pad(Value x, const std::vector<int64_t>& widths, const PadOptions& options) {
  return movement("pad", {x, options.value}, [&] {
    int rank = static_cast<int>(x.shape().size());
    if (widths.size() % 2 != 0 || std::ssize(widths) > 2 * rank) {
      fail("needs a pair of widths for each padded axis of {}, got [{}]", describe(x),
           fmt::join(widths, ","));
    }
    require_single("the value", options.value);
    if (options.mode != PadMode::constant && !is_constant(options.value, 0))
      fail("only the constant mode takes a value");
    Value fill = convert(options.value, x.dtype());
    Value y = x;
    for (int i = 0; i < std::ssize(widths) / 2; ++i) {
      int64_t before = widths[2 * i], after = widths[2 * i + 1];
      y = options.mode == PadMode::constant ? pad_axis(y, rank - 1 - i, before, after, fill)
                                            : extend_axis(y, rank - 1 - i, before, after, options.mode);
    }
    return y;
  });
}

Value cat(const std::vector<Value>& pieces, int axis) {
  return movement("cat", pieces, [&] {
    if (pieces.empty()) fail("needs at least one piece");
    Value first = pieces.front();
    int along = axis_of(first, axis);
    DType dtype = common_type(pieces);
    std::vector<Value> promoted;
    for (Value piece : pieces) {
      if (piece.shape().size() != first.shape().size() ||
          with_extent(piece.shape(), along, 0) != with_extent(first.shape(), along, 0)) {
        fail("cannot join {} with {} along axis {}", describe(first), describe(piece), axis);
      }
      promoted.push_back(comparable(piece, dtype));
    }
    return join(std::move(promoted), along);
  });
}

Value stack(const std::vector<Value>& pieces, int axis) {
  return movement("stack", pieces, [&] {
    std::vector<Value> raised;
    for (Value piece : pieces) {
      if (piece.shape() != pieces.front().shape())
        fail("cannot stack {} with {}", describe(pieces.front()), describe(piece));
      // A number takes the tensors' type.
      raised.push_back(unsqueeze(is_number(piece) ? comparable(piece, common_type(pieces)) : piece, axis));
    }
    return cat(raised, axis);
  });
}

Value materialize(Value x) {
  Operation operation("materialize");
  if (is_number(x) || is_eager() || node_of(x).is<ir::Input>() || ir::numel(x.shape()) == 0) return x;
  // As the result of a kernel of its own, or its users would join the kernel that stores it.
  return view(ir::Stored{.kernel = "materialize", .call = id_of(x) + 1}, convert(x, x.dtype()), x.shape());
}

Value contiguous(Value x) {
  return movement("contiguous", {x}, [&] { return view(ir::Contiguous{}, as_tensor(x), x.shape()); });
}

}  // namespace fusewright
