// Every operation, behind one untyped entry point. The Python package gives each its signature.

#include <fusewright/activations.h>
#include <fusewright/gradients.h>
#include <fusewright/indexing.h>
#include <fusewright/math.h>
#include <fusewright/norms.h>
#include <fusewright/prepared.h>
#include <fusewright/quantization.h>
#include <fusewright/random.h>
#include <fusewright/reductions.h>
#include <fusewright/scans.h>
#include <fusewright/views.h>
#include <fusewright/windows.h>

#include <bit>
#include <unordered_map>

#include "binding.h"

namespace fusewright::python {
namespace {

using Values = std::vector<Value>;

struct Operands {
  std::vector<std::optional<Value>> values;
  std::vector<int64_t> integers;  ///< Axes, a shape, or positions.
  int option;                     ///< A flag or an enumerator; negative if left out.

  Value operator[](size_t position) const { return values.at(position).value_or(Value()); }
  std::optional<Value> optional(size_t position) const { return values.at(position); }
  Values from(size_t first) const {
    Values rest;
    for (size_t i = first; i < values.size(); ++i) rest.push_back((*this)[i]);
    return rest;
  }

  int axis(size_t position = 0) const {
    return static_cast<int>(std::clamp<int64_t>(integers.at(position), INT32_MIN, INT32_MAX));
  }
  std::vector<int> axes() const {
    std::vector<int> all(integers.size());
    for (size_t i = 0; i < all.size(); ++i) all[i] = axis(i);
    return all;
  }

  /// One of several lists of one length that the integers hold, one after the other.
  std::vector<int> list(size_t position, size_t of) const {
    std::vector<int> all = axes();
    return {all.begin() + position * all.size() / of, all.begin() + (position + 1) * all.size() / of};
  }

  /// Constant floats, which are passed as their bits.
  std::vector<double> reals() const {
    std::vector<double> all;
    for (int64_t bits : integers) all.push_back(std::bit_cast<double>(bits));
    return all;
  }

  bool bit(int position) const { return (option >> position & 1) != 0; }
  IndexOptions indexing() const { return {bit(0), bit(1)}; }
  MaxPoolOptions max_pool() const { return {list(1, 4), list(2, 4), list(3, 4), flag()}; }
  /// The last list holds the divisor.
  AvgPoolOptions avg_pool() const {
    return {list(1, 4), list(2, 4), bit(0), bit(1), bit(2) ? std::optional(integers.back()) : std::nullopt};
  }
  bool flag() const { return option > 0; }
  std::optional<DType> dtype() const { return option < 0 ? std::nullopt : std::optional(DType(option)); }
  ChannelNormOptions channel_norm() const { return {optional(1), optional(2), (*this)[3]}; }
  NormScaleShiftOptions modulated_norm() const {
    return {NormKind(option), optional(0), optional(1), (*this)[2]};
  }
};

template <class... Each>
Values listed(const std::tuple<Each...>& results) {
  return std::apply([](auto... each) { return Values{each...}; }, results);
}
Values listed(Scanned result) { return {result.h, result.last}; }
Values listed(Extremes result) { return {result.values, result.indices}; }
Values listed(Quantized result) { return {result.q, result.scale}; }
Values listed(Convolved result) { return {result.y, result.last}; }
Values listed(Value result) { return {result}; }
Values listed(Values results) { return results; }

#define OPERATION(name, ...) {#name, [](const Operands& in) { return listed(__VA_ARGS__); }}
#define UNARY(name) OPERATION(name, name(in[0]))
#define BINARY(name) OPERATION(name, name(in[0], in[1]))
#define INFIX(name, symbol) OPERATION(name, in[0] symbol in[1])
#define READ(name) OPERATION(name, name(in[0], in.axis(), in[1], in.indexing()))
#define WRITE(name) OPERATION(name, name(in[0], in.axis(), in[1], in[2], in.indexing()))
#define POOL(name, kind) OPERATION(name, name(in[0], in.list(0, 4), in.kind()))
#define REDUCTION(name) OPERATION(name, name(in[0], in.axes(), {in.flag()}))

// clang-format off
const std::unordered_map<std::string_view, Values (*)(const Operands&)> kOperations = {
    INFIX(add, +), INFIX(sub, -), INFIX(mul, *), INFIX(div, /),
    INFIX(eq, ==), INFIX(ne, !=), INFIX(lt, <), INFIX(le, <=), INFIX(gt, >), INFIX(ge, >=),
    INFIX(bitwise_and, &), INFIX(bitwise_or, |), INFIX(bitwise_xor, ^),
    INFIX(bitwise_left_shift, <<), INFIX(bitwise_right_shift, >>),
    OPERATION(neg, -in[0]), OPERATION(bitwise_not, ~in[0]),
    BINARY(floor_divide), BINARY(remainder), BINARY(pow), BINARY(minimum), BINARY(maximum),
    BINARY(logical_and), BINARY(logical_or), BINARY(logical_xor), UNARY(logical_not),
    UNARY(square), UNARY(reciprocal), UNARY(abs), UNARY(sign), UNARY(isnan), UNARY(isinf),
    UNARY(floor), UNARY(ceil), UNARY(round), UNARY(trunc), UNARY(sqrt), UNARY(rsqrt),
    UNARY(exp), UNARY(exp2), UNARY(expm1), UNARY(log), UNARY(log2), UNARY(log1p),
    UNARY(sin), UNARY(cos), UNARY(tanh), UNARY(erf),
    UNARY(log10), UNARY(erfc), UNARY(tan), UNARY(asin), UNARY(acos), UNARY(atan), BINARY(atan2),
    UNARY(sinh), UNARY(cosh), UNARY(asinh), UNARY(acosh), UNARY(atanh),
    BINARY(copysign), BINARY(fmod), BINARY(logaddexp),
    OPERATION(lerp, lerp(in[0], in[1], in[2])),
    OPERATION(nan_to_num, nan_to_num(in[0], {in[1], in.optional(2), in.optional(3)})),
    OPERATION(clamp, clamp(in[0], in.optional(1), in.optional(2))),
    OPERATION(where, where(in[0], in[1], in[2])),
    OPERATION(cast, cast(in[0], DType(in.option), {!in.integers.empty() && in.integers[0] != 0})),
    OPERATION(bitcast, bitcast(in[0], DType(in.option))),
    OPERATION(full, full(in.integers, in[0], in.dtype())),
    OPERATION(arange, arange(in[0], in[1], in[2], in.dtype())),

    UNARY(relu), UNARY(squared_relu), UNARY(sigmoid), UNARY(logsigmoid), UNARY(silu), UNARY(mish),
    UNARY(hardsigmoid), UNARY(hardswish),
    OPERATION(leaky_relu, leaky_relu(in[0], {in[1]})),
    OPERATION(elu, elu(in[0], {in[1]})),
    OPERATION(gelu, gelu(in[0], {in.flag()})),
    OPERATION(softplus, softplus(in[0], {in[1], in[2]})),
    OPERATION(smelu, smelu(in[0], {in[1]})),

    UNARY(contiguous), UNARY(materialize),
    OPERATION(size, size(in[0], in.axis())),
    OPERATION(expand, expand(in[0], in.integers)),
    OPERATION(reshape, reshape(in[0], in.integers)),
    OPERATION(permute, permute(in[0], in.axes())),
    OPERATION(transpose, transpose(in[0], in.axis(0), in.axis(1))),
    OPERATION(squeeze, squeeze(in[0], in.axes())),
    OPERATION(unsqueeze, unsqueeze(in[0], in.axis())),
    OPERATION(slice, slice(in[0], in.axis(), in.integers.at(1), in.integers.at(2), in.integers.at(3))),
    OPERATION(flip, flip(in[0], in.axes())),
    OPERATION(chunk, chunk(in[0], in.integers.at(1), in.axis())),
    OPERATION(pad, pad(in[0], in.integers, {in[1], PadMode(in.option)})),
    OPERATION(cat, cat(in.from(0), in.axis())),

    READ(index_select), READ(gather), WRITE(index_copy), WRITE(scatter), WRITE(index_add), WRITE(scatter_add),
    OPERATION(embedding, embedding(in[0], in[1], {in.integers.empty() ? std::nullopt : std::optional(in.integers[0]),
                                                  in.flag()})),
    OPERATION(slice_scatter, slice_scatter(in[0], in[1], in.axis(), in.integers.at(1), in.integers.at(2),
                                           in.integers.at(3))),

    OPERATION(roll, roll(in[0], in.list(0, 2), in.flag() ? in.list(1, 2) : Axes())),
    OPERATION(repeat, repeat(in[0], in.integers)),
    OPERATION(repeat_interleave, repeat_interleave(in[0], in.integers.at(1), in.axis())),
    OPERATION(unfold, unfold(in[0], in.axis(), in.integers.at(1), in.integers.at(2))),
    OPERATION(pixel_shuffle, pixel_shuffle(in[0], in.integers.at(0))),
    OPERATION(pixel_unshuffle, pixel_unshuffle(in[0], in.integers.at(0))),
    POOL(avg_pool1d, avg_pool), POOL(avg_pool2d, avg_pool), POOL(max_pool1d, max_pool), POOL(max_pool2d, max_pool),
    POOL(max_pool1d_with_indices, max_pool), POOL(max_pool2d_with_indices, max_pool),
    OPERATION(interpolate, interpolate(in[0], {in.bit(1) ? Sizes() : in.axes(), in.bit(1) ? in.reals() : std::vector<double>(),
                                               Interpolation(in.option >> 2), in.bit(0)})),
    OPERATION(causal_conv1d, causal_conv1d(in[0], in[1], {in.optional(2), in.optional(3)})),

    REDUCTION(sum), REDUCTION(prod), REDUCTION(amax), REDUCTION(amin), REDUCTION(argmax), REDUCTION(argmin),
    REDUCTION(any), REDUCTION(all), REDUCTION(mean), REDUCTION(norm), REDUCTION(logsumexp),
    OPERATION(var, var(in[0], in.axes(), {in[1], in.flag()})),
    OPERATION(std, std(in[0], in.axes(), {in[1], in.flag()})),
    OPERATION(max, max(in[0], in.axis(), {in.flag()})),
    OPERATION(min, min(in[0], in.axis(), {in.flag()})),
    OPERATION(topk, topk(in[0], in.integers.at(1), in.axis(), {in.flag()})),
    OPERATION(cross_entropy, cross_entropy(in[0], in[1], {in.optional(2), in.integers.at(0), Reduction(in.option), in[3]})),
    OPERATION(softmax, softmax(in[0], in.axes())),
    OPERATION(log_softmax, log_softmax(in[0], in.axes())),

    OPERATION(layer_norm, layer_norm(in[0], {in.optional(1), in.optional(2), in[3], in.axes()})),
    OPERATION(rms_norm, rms_norm(in[0], {in.optional(1), in.optional(2), in.axes()})),
    OPERATION(group_norm, group_norm(in[0], in.integers.at(0), in.channel_norm())),
    OPERATION(instance_norm, instance_norm(in[0], in.channel_norm())),
    OPERATION(batch_norm, batch_norm(in[0], in[4], in[5], in.channel_norm())),
    OPERATION(batch_norm_training, batch_norm(in[0], in.channel_norm())),
    OPERATION(norm_scale_shift, norm_scale_shift(in[3], in[4], in[5], in.modulated_norm())),
    OPERATION(scale_residual_norm_scale_shift,
              scale_residual_norm_scale_shift(in[3], in[4], in[5], in[6], in[7], in.modulated_norm())),

    OPERATION(dropout, dropout(in[0], in[1], in[2], {in[3]})),
    OPERATION(dropout_bias, dropout_bias(in[0], in[1], in[2], {in.optional(4), Activation(in.option), in[3]})),
    OPERATION(uniform_like, uniform_like(in[0], in[1], {in[2]})),
    OPERATION(normal_like, normal_like(in[0], in[1], {in[2]})),

    OPERATION(linear_scan, linear_scan(in[0], in[1], in.axis(),
                                       {in.optional(2), in.optional(3), in.axis(1) != 0, ScanSchedule(in.option)})),
    OPERATION(hgrn, hgrn(in[0], in[1], {in.optional(2), in.optional(3), ScanSchedule(in.option), in.optional(4)})),
    OPERATION(cumsum, cumsum(in[0], in.axis())),
    OPERATION(cumprod, cumprod(in[0], in.axis())),

    UNARY(pack_fp4),
    OPERATION(unpack_fp4, unpack_fp4(in[0], DType(in.option))),
    OPERATION(quantize, quantize(in[0], Format(in.option), {in.integers, in.optional(1), in.optional(2)})),
    OPERATION(dequantize, dequantize(in[0], in[1], Format(in.option), {DType(in.axis()), in.optional(2)})),

    UNARY(detach),
    OPERATION(grad, grad(in[0], in.from(2), in.optional(1))),
};
// clang-format on

Values apply_operation(const std::string& name, std::vector<std::optional<Value>> values,
                       std::vector<int64_t> integers, int option) {
  return kOperations.at(name)({std::move(values), std::move(integers), option});
}

Value with_python_gradient(Value y, const Values& inputs, nb::object rule) {
  return with_gradient(y, inputs, [rule = share(std::move(rule))](Value dy, Value result) {
    HeldGil gil;
    return nb::cast<Values>(call(*rule, nb::cast(dy), nb::cast(result)));
  });
}

}  // namespace

void bind_operations(nb::module_& module) {
  nb::class_<Value>(module, "Node")
      .def_static("constant", [](nb::handle number) { return Value(to_number(number)); })
      .def_prop_ro("shape", &Value::shape)
      .def_prop_ro("dtype", [](Value value) { return static_cast<int>(value.dtype()); });
  module.def("apply", apply_operation);
  module.def("with_gradient", with_python_gradient);
  module.def("carry_gradients", carry_gradients);
}

}  // namespace fusewright::python
