#include <fusewright/indexing.h>
#include <fusewright/math.h>
#include <fusewright/reductions.h>
#include <fusewright/scans.h>
#include <fusewright/views.h>

#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"
#include "ops/builder.h"
#include "ops/checks.h"
#include "ops/gradients.h"
#include "ops/promotion.h"

namespace fusewright {

using namespace ops;

namespace {

using Yield = ir::Scan::Yield;

// A scan's operands, in the state's type and the full shape, and what follows from them.
struct Recurrence {
  Value gate, input;
  std::optional<Value> initial;  // Has an extent of 1 along the axis.
  std::optional<Value> reset;
  int axis;
  bool reverse = false;
  ScanSchedule schedule = ScanSchedule::automatic;

  int64_t length() const { return input.shape()[axis]; }
  int64_t first_step() const { return reverse ? length() - 1 : 0; }
  int64_t last_step() const { return length() - 1 - first_step(); }

  Shape state_shape() const { return ir::with_extent(input.shape(), axis, 1); }
  Value start() const { return initial ? *initial : filled(0, input.dtype(), state_shape()); }
  Value unless_reset(Value x) const { return reset ? where(*reset, 0, x) : x; }

  Value is_step(int64_t step) const { return positions_along(input.shape(), axis) == extent(step); }

  // Moves x by one step, towards the axis's end or its start, and fills in with zeros.
  Value shifted(Value x, bool towards_end) const {
    const int64_t shift = towards_end ? 1 : -1;
    return length() == 1 ? filled(0, x.dtype(), x.shape()) : padded_along(x, axis, shift, -shift);
  }

  // The primitive needs two steps or more, so fewer are settled here.
  Value state(Yield yield) const {
    if (length() == 0) return yield == Yield::last ? start() : input;
    if (length() == 1) {
      if (yield == Yield::before) return start();
      return reset ? where(*reset, input, gate * start() + input) : gate * start() + input;
    }
    Value mask = reset ? *reset : filled(false, boolean, input.shape());
    ir::Scan op{axis, reverse, static_cast<ir::Scan::Schedule>(schedule), yield};
    return value_of(graph().add({{id_of(gate), id_of(input), id_of(start()), id_of(mask)},
                                 op,
                                 input.dtype(),
                                 yield == Yield::last ? state_shape() : input.shape()}));
  }

  Value after(DType dtype) const {
    if (length() == 0) return promote(input, dtype);
    return ruled("scan", promote(state(Yield::after), dtype), {gate, input, start()},
                 [*this](Value dy, Value h) { return gradients_of_operands(dy, h); });
  }

  // The other states hand their gradients to h, so that one reverse scan serves them all.
  Value before(Value h) const {
    return ruled("scan_before", state(Yield::before), {h, start()}, [*this](Value dy, Value) {
      return Values{shifted(dy, reverse), slice(dy, axis, first_step(), first_step() + 1)};
    });
  }

  Value as_last_of(Value h, Value last) const {
    if (length() == 0) return last;
    return ruled("scan_last", last, {h}, [*this](Value dy, Value) {
      return Values{where(is_step(last_step()), reshape(dy, state_shape()), 0)};
    });
  }

  // u[t] = a[t] * (u[t+1] + dy[t]) is the gradient of the state before step t, and needs no shifted gate.
  Values gradients_of_operands(Value dy, Value h) const {
    DType dtype = input.dtype();
    dy = promote(dy, dtype);
    bool is_ungated = ir::is_filled_with(graph(), id_of(gate), 1);
    Recurrence back{gate, unless_reset(is_ungated ? dy : gate * dy), {}, reset, axis, !reverse, schedule};
    Value u = back.after(dtype);
    Value total = back.before(u) + dy;
    Value previous = promote(shifted(h, !reverse), dtype);
    if (initial) previous = where(is_step(first_step()), *initial, previous);
    return {unless_reset(total * previous), total, back.as_last_of(u, back.state(Yield::last))};
  }
};

Recurrence checked_recurrence(Value a, Value b, int axis, const ScanOptions& options, DType dtype) {
  const Shape shape = common_shape({a, b});
  axis = ir::resolve_axis(Operation::name(), axis, dtype, shape);
  DType state = ir::compute_type(floating_type({a, b}));
  auto widened = [&](Value x, const Shape& to) { return broadcast(convert(x, state), to); };
  Recurrence scan{widened(a, shape), widened(b, shape), {}, {}, axis, options.reverse, options.schedule};
  if (options.initial) {
    Shape channels = shape;
    channels.erase(channels.begin() + axis);
    if (!ir::broadcasts(options.initial->shape(), channels)) {
      fail("the initial state of {} along axis {} must broadcast to [{}], got {}", ir::describe(dtype, shape),
           axis, fmt::join(channels, ","), describe(*options.initial));
    }
    scan.initial = unsqueeze(widened(*options.initial, channels), axis);
  }
  if (options.reset) {
    if (options.reset->dtype() != boolean || !ir::broadcasts(options.reset->shape(), shape)) {
      fail("the reset mask of {} must be boolean and broadcast to it, got {}", ir::describe(dtype, shape),
           describe(*options.reset));
    }
    scan.reset = broadcast(as_tensor(*options.reset), shape);
  }
  return scan;
}

Scanned scan_as(DType dtype, Value a, Value b, int axis, const ScanOptions& options) {
  std::optional<Recurrence> scan;
  Values results = call("linear_scan", given({a, b, options.initial, options.reset}), [&] {
    scan = checked_recurrence(a, b, axis, options, dtype);
    return Values{scan->after(dtype), squeeze(scan->state(Yield::last), scan->axis)};
  });
  return {results[0], scan->as_last_of(results[0], results[1])};
}

// Sequences lie end to end along T of [1,T,D], and a reset at each one's first step parts them.
Scanned packed_scan(Value gate, Value x, Value offsets, const HgrnOptions& options,
                    std::optional<Value> reset) {
  if (x.shape()[0] != 1 || offsets.shape().size() != 1 || offsets.shape()[0] < 1 ||
      !is_integer(offsets.dtype())) {
    fail("packed sequences need an x of [1,T,D] and N + 1 integer offsets, got {} and {}", describe(x),
         describe(offsets));
  }
  const int64_t count = offsets.shape()[0] - 1;
  const Shape states = {count, x.shape()[2]};
  if (options.initial && !ir::broadcasts(options.initial->shape(), states))
    fail("the initial states must broadcast to [{}], got {}", fmt::join(states, ","),
         describe(*options.initial));
  const Value initial = broadcast(convert(options.initial.value_or(0), gate.dtype()), states);
  constexpr IndexOptions kSkip = {.skip_invalid = true};

  // For each step, the sequence that it begins and the one that it ends, or -1. They are stored, or every
  // channel would search the offsets.
  const Value bounds = promote(offsets, i64), starts = slice(bounds, 0, 0, count),
              ends = slice(bounds, 0, 1, count + 1);
  auto sequence_at = [&](Value steps) {
    Value matches = unsqueeze(arange(size(x, 1)), 1) == where(starts < ends, steps, -1);
    return materialize(amax(pad(where(matches, arange(count, i32), -1), {0, count == 0}, {-1}), 1));
  };
  const Value begun = sequence_at(starts), ended = sequence_at(ends - 1), is_first = unsqueeze(begun >= 0, 1);

  Value input = promote(x, gate.dtype());
  if (options.initial) {
    Value carried = ruled("initial_states", index_select(initial, 0, begun, kSkip), {initial, bounds},
                          [=](Value dy, Value) {
                            return Values{index_select(dy, 0, where(starts < ends, starts, -1), kSkip), 0};
                          });
    input = where(reset ? is_first && !*reset : is_first, gate * carried + input, input);
  }
  Value h = scan_as(gate.dtype(), gate, input, 1,
                    {{}, reset ? is_first || *reset : is_first, false, options.schedule})
                .h;
  // An empty sequence ends at no step, and so keeps its initial state.
  Value last = index_copy(initial, 0, ended, squeeze(h, 0), kSkip);
  return {h.dtype() == x.dtype() ? h : call("cast", {h}, [&] { return promote(h, x.dtype()); }), last};
}

// `recurrence(x, axis)` is given x in the state's type.
template <class Make>
Value cumulative(std::string_view name, Value x, int axis, const Make& recurrence) {
  return call(name, {x}, [&] {
    Value v = as_tensor(x);
    DType dtype = is_floating(v.dtype()) ? v.dtype() : i64, state = ir::compute_type(dtype);
    std::vector<int> axes = resolve(v, axis);
    if (axes.empty()) return promote(v, dtype);
    return recurrence(promote(v, state), axes.front()).after(dtype);
  });
}

}  // namespace

Scanned linear_scan(Value a, Value b, int axis, const ScanOptions& options) {
  Operation operation("linear_scan");
  return scan_as(floating_type({a, b}), a, b, axis, options);
}

Value cumsum(Value x, int axis) {
  return cumulative("cumsum", x, axis, [](Value v, int along) {
    return Recurrence{filled(1, v.dtype(), v.shape()), v, {}, {}, along};
  });
}

Value cumprod(Value x, int axis) {
  return cumulative("cumprod", x, axis, [](Value v, int along) {
    // Adding -0 changes nothing, not even the sign of a zero.
    Recurrence product{v, filled(-0.0, v.dtype(), v.shape()), {}, {}, along};
    product.initial = filled(1, v.dtype(), product.state_shape());
    return product;
  });
}

Scanned hgrn(Value x, Value g, const HgrnOptions& options) {
  Operation operation("hgrn");
  require_floating(x);
  if (x.shape().size() != 3 || !ir::broadcasts(g.shape(), x.shape()))
    fail("needs x of shape [B,T,D] and a g that broadcasts to it, got {} and {}", describe(x), describe(g));
  std::optional<Value> reset = options.reset;
  if (reset && reset->shape().size() == 2) {
    if (!ir::broadcasts(reset->shape(), {x.shape()[0], x.shape()[1]}))
      fail("a reset mask of two axes must be the [B,T] of {}, got {}", describe(x), describe(*reset));
    reset = unsqueeze(*reset, -1);
  }
  Value gate = call("exp", {g}, [&] { return exp(convert(g, ir::compute_type(floating_type({x, g})))); });
  if (options.cu_seqlens) return packed_scan(gate, x, *options.cu_seqlens, options, reset);
  return scan_as(x.dtype(), gate, x, 1, {options.initial, reset, false, options.schedule});
}

}  // namespace fusewright
