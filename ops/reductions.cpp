#include <fusewright/indexing.h>
#include <fusewright/math.h>
#include <fusewright/reductions.h>
#include <fusewright/views.h>

#include <limits>

#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"
#include "ops/builder.h"
#include "ops/checks.h"
#include "ops/gradients.h"
#include "ops/promotion.h"
#include "ops/statistics.h"

namespace fusewright {

using namespace ops;
using ir::Combiner;

namespace {

// Keeps the axes. The primitive needs two elements or more, so fewer are settled here.
Value reduce(Combiner combiner, Value x, const AxisList& axes) {
  int64_t count = ir::count_over(x.shape(), axes);
  if (count > 1) return value_of(graph().reduce(combiner, id_of(x), axes));
  Shape shape = x.shape();
  for (int axis : axes) shape[axis] = 1;
  if (ir::yields_position(combiner)) return full(shape, 0);
  return count == 1 ? x : full(shape, ir::identity_of(combiner, x.dtype()), x.dtype());
}

// A call whose body is given x as a tensor and the resolved axes, and keeps those axes.
template <class Body>
Value reduction(std::string_view name, const std::vector<Value>& arguments, const Axes& axes, bool keepdim,
                const Body& body) {
  return call(name, arguments, [&] {
    Value x = as_tensor(arguments.front());
    AxisList list = resolve(x, axes);
    Value y = body(x, list);
    return keepdim ? y : squeeze(y, list);
  });
}

Value accumulate(std::string_view name, Combiner combiner, Value x, const Axes& axes, bool keepdim) {
  return reduction(name, {x}, axes, keepdim, [&](Value v, const AxisList& list) {
    return reduce(combiner, is_floating(v.dtype()) ? v : promote(v, i64), list);
  });
}

Value extreme(std::string_view name, Combiner combiner, Value x, const Axes& axes, bool keepdim) {
  return reduction(name, {x}, axes, keepdim, [&](Value v, const AxisList& list) {
    if (ir::count_over(v.shape(), list) == 0)
      fail("axes [{}] of {} are empty", fmt::join(list, ","), describe(v));
    return reduce(combiner, v, list);
  });
}

Value truth(std::string_view name, Combiner combiner, Value x, const Axes& axes, bool keepdim) {
  return reduction(name, {x}, axes, keepdim, [&](Value v, const AxisList& list) {
    return reduce(combiner, promote(v, boolean), list);
  });
}

Extremes extreme_with_position(std::string_view name, Combiner of_value, Combiner of_position, Value x,
                               int axis, bool keepdim) {
  Values results = call(name, {x}, [&] {
    Value v = as_tensor(x);
    return Values{extreme(name, of_value, v, axis, keepdim), extreme(name, of_position, v, axis, keepdim)};
  });
  if (x.shape().empty()) return {results[0], results[1]};
  // The rule stands outside the call, so that a backward reads the positions and does not reduce again.
  auto rule = [x, position = results[1], along = axis_of(x, axis)](Value dy, Value) {
    Shape kept = ir::with_extent(x.shape(), along, 1);
    return Values{call("scatter", {dy, position}, [&] {
      return where(positions_along(x.shape(), along) == reshape(position, kept), reshape(dy, kept), 0);
    })};
  };
  return {ruled(name, results[0], {x}, rule), results[1]};
}

struct Exponentials {
  Value peak;     // The greatest element.
  Value shifted;  // x less the peak.
  Value terms;    // exp of that.
  Value total;
};

// Back ends recognise this form too, and find the peak and the total of a long row in one pass.
Exponentials exponentials(Value x, const AxisList& axes) {
  require_floating(x);
  Value peak = detach(reduce(Combiner::max, x, axes));  // Every use of the shift cancels it.
  Value shifted = x - peak;
  Value terms = exp(shifted);
  return {peak, shifted, terms, reduce(Combiner::sum, terms, axes)};
}

}  // namespace

Value ops::widened(Value x) {
  require_floating(x);
  return promote(x, ir::compute_type(x.dtype()));
}

Value ops::mean_over(Value x, const AxisList& axes) {
  return reduce(Combiner::sum, x, axes) / extent(ir::count_over(x.shape(), axes));
}

Moments ops::moments(Value x, const AxisList& axes, Value correction) {
  Value mean = mean_over(x, axes);
  Value centred = x - mean;
  Value count = extent(ir::count_over(x.shape(), axes));
  if (!is_constant(correction, 0)) count = maximum(count - correction, 0);
  // The centred elements sum to zero, so nothing flows through the mean.
  Value squares = ruled("squared_deviations", reduce(Combiner::sum, centred * centred, axes), {x},
                        [centred](Value dy, Value) { return Values{dy * 2 * centred}; });
  return {mean, centred, squares / promote(count, x.dtype())};
}

Value sum(Value x, const Axes& axes, const ReduceOptions& options) {
  return accumulate("sum", Combiner::sum, x, axes, options.keepdim);
}

Value prod(Value x, const Axes& axes, const ReduceOptions& options) {
  return accumulate("prod", Combiner::prod, x, axes, options.keepdim);
}

Value amax(Value x, const Axes& axes, const ReduceOptions& options) {
  return extreme("amax", Combiner::max, x, axes, options.keepdim);
}

Value amin(Value x, const Axes& axes, const ReduceOptions& options) {
  return extreme("amin", Combiner::min, x, axes, options.keepdim);
}

Value argmax(Value x, const Axes& axes, const ReduceOptions& options) {
  return extreme("argmax", Combiner::argmax, x, axes, options.keepdim);
}

Value argmin(Value x, const Axes& axes, const ReduceOptions& options) {
  return extreme("argmin", Combiner::argmin, x, axes, options.keepdim);
}

Value any(Value x, const Axes& axes, const ReduceOptions& options) {
  return truth("any", Combiner::max, x, axes, options.keepdim);
}

Value all(Value x, const Axes& axes, const ReduceOptions& options) {
  return truth("all", Combiner::min, x, axes, options.keepdim);
}

Value mean(Value x, const Axes& axes, const ReduceOptions& options) {
  return reduction("mean", {x}, axes, options.keepdim, [](Value v, const AxisList& list) {
    return promote(mean_over(widened(v), list), v.dtype());
  });
}

Value var(Value x, const Axes& axes, const VarOptions& options) {
  return reduction("var", {x, options.correction}, axes, options.keepdim, [&](Value v, const AxisList& list) {
    require_single("correction", options.correction);
    return promote(moments(widened(v), list, options.correction).variance, v.dtype());
  });
}

Value std(Value x, const Axes& axes, const VarOptions& options) {
  return call("std", {x, options.correction}, [&] {
    Value variance = var(widened(as_tensor(x)), axes, options);
    Value deviation = ruled("std", sqrt(variance), {variance}, [](Value dy, Value y) {
      return Values{where(y == 0, 0, dy * 0.5 / y)};  // The kink's gradient is 0.
    });
    return promote(deviation, as_tensor(x).dtype());
  });
}

Extremes max(Value x, int axis, const ReduceOptions& options) {
  return extreme_with_position("max", Combiner::max, Combiner::argmax, x, axis, options.keepdim);
}

Extremes min(Value x, int axis, const ReduceOptions& options) {
  return extreme_with_position("min", Combiner::min, Combiner::argmin, x, axis, options.keepdim);
}

Value norm(Value x, const Axes& axes, const ReduceOptions& options) {
  return call("norm", {x}, [&] {
    Value v = as_tensor(x);
    AxisList list = resolve(v, axes);
    Value length = promote(sqrt(reduce(Combiner::sum, square(widened(v)), list)), v.dtype());
    return ruled("norm", options.keepdim ? length : squeeze(length, list), {v}, [=](Value dy, Value y) {
      Value divisor = where(y == 0, std::numeric_limits<double>::infinity(), y);  // The kink's gradient is 0.
      return Values{v * reshape(dy / divisor, length.shape())};
    });
  });
}

Value logsumexp(Value x, const Axes& axes, const ReduceOptions& options) {
  return reduction("logsumexp", {x}, axes, options.keepdim, [](Value v, const AxisList& list) {
    Exponentials row = exponentials(as_floating(v), list);
    // An infinite peak makes the total NaN, and is itself the answer.
    return ruled("logsumexp", where(isinf(row.peak), row.peak, row.peak + log(row.total)), {v},
                 [row](Value dy, Value) { return Values{row.terms * (dy / row.total)}; });
  });
}

Value softmax(Value x, const Axes& axes) {
  return reduction("softmax", {x}, axes, /*keepdim=*/true, [](Value v, const AxisList& list) {
    // The total lies between 1 and the count, so one division a row is safe.
    Exponentials row = exponentials(v, list);
    return ruled("softmax", row.terms * reciprocal(row.total), {v}, [list](Value dy, Value y) {
      return Values{y * (dy - reduce(Combiner::sum, dy * y, list))};
    });
  });
}

Value log_softmax(Value x, const Axes& axes) {
  return reduction("log_softmax", {x}, axes, /*keepdim=*/true, [](Value v, const AxisList& list) {
    Exponentials row = exponentials(v, list);
    return ruled("log_softmax", row.shifted - log(row.total), {v},
                 [list](Value dy, Value y) { return Values{dy - exp(y) * reduce(Combiner::sum, dy, list)}; });
  });
}

Value cross_entropy(Value logits, Value target, const CrossEntropyOptions& options) {
  return call("cross_entropy", given({logits, target, options.weight, options.label_smoothing}), [&] {
    const Value x = widened(logits), smoothing = options.label_smoothing;
    const int axis = x.shape().size() > 1 ? 1 : axis_of(x, 0);
    const Shape shape = x.shape(), per_label = ir::with_extent(shape, axis, 1);
    require_single("label_smoothing", smoothing);
    require_within(smoothing, 0, 1, "label_smoothing must be between 0 and 1");
    std::optional<Value> weights;
    if (options.weight) {
      if (options.weight->shape() != Shape{shape[axis]})
        fail("the weight must have shape [{}] for {}, got {}", shape[axis], describe(logits),
             describe(*options.weight));
      weights = reshape(convert(*options.weight, x.dtype()), positions_along(shape, axis).shape());
    }
    auto weighted = [&](Value v) { return weights ? v * *weights : v; };

    const Exponentials row = exponentials(x, {axis});
    const Value log_total = log(row.total), surprise = log_total - row.shifted, classes = size(x, axis);
    Shape labelled = shape;
    labelled.erase(labelled.begin() + axis);
    const bool has_labels = !is_floating(target.dtype()), smooths = !is_constant(smoothing, 0);
    if (target.shape() != (has_labels ? labelled : shape) || target.dtype() == boolean) {
      fail("the target of {} must hold labels in [{}] or probabilities in its shape, got {}",
           describe(logits), fmt::join(labelled, ","), describe(target));
    }
    Value loss, count = extent(ir::numel(labelled));
    if (has_labels) {
      Value label = reshape(promote(target, i64), per_label), is_ignored = label == options.ignore_index;
      auto at_label = [&](Value v) { return gather(expand(v, shape), axis, where(is_ignored, 0, label)); };
      Value weight = weights ? at_label(*weights) : convert(1, x.dtype());
      loss = log_total - (at_label(x) - row.peak);
      if (weights) loss *= weight;
      if (smooths) {
        // Without weights, the sum over the classes need not wait for the total.
        Value uniform =
            weights ? mean_over(weighted(surprise), {axis}) : log_total - mean_over(row.shifted, {axis});
        loss = where(smoothing == 0, loss, (1 - smoothing) * loss + smoothing * uniform);
      }
      loss = where(is_ignored, 0, loss);
      count = sum(where(is_ignored, 0, weight));
    } else {
      Value p = convert(target, x.dtype());
      loss = sum(weighted(surprise * (smooths ? p * (1 - smoothing) + smoothing / classes : p)), axis);
    }
    switch (options.reduction) {
      case Reduction::none: return promote(reshape(loss, labelled), logits.dtype());
      case Reduction::mean: return promote(sum(loss) / count, logits.dtype());
      case Reduction::sum: return promote(sum(loss), logits.dtype());
    }
    fail("there is no reduction number {}", static_cast<int>(options.reduction));
  });
}

}  // namespace fusewright
