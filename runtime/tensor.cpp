// What a tensor is, how one is made, and its views.

#include <algorithm>
#include <cstring>

#include "compiler/ir/shape.h"
#include "compiler/launch.h"
#include "runtime/cuda/transfer.h"
#include "runtime/memory.h"
#include "runtime/tensor_impl.h"

namespace fusewright {
namespace runtime {
namespace {

void check_strides(std::string_view op, const Spec& spec) {
  if (spec.strides.size() != spec.shape.size()) {
    throw Error("{}: {} needs {} strides, got [{}]", op, ir::describe(spec.dtype, spec.shape),
                spec.shape.size(), fmt::join(spec.strides, ","));
  }
  int64_t room = ir::kMaxElements;
  for (size_t axis = 0; axis < spec.shape.size(); ++axis) {
    int64_t steps = std::max<int64_t>(spec.shape[axis] - 1, 0);
    int64_t limit = steps > 0 ? room / steps : ir::kMaxElements;
    if (spec.strides[axis] < -limit || spec.strides[axis] > limit) {
      throw Error("{}: {} with strides [{}] spans more than the limit of 2^48 elements", op,
                  ir::describe(spec.dtype, spec.shape), fmt::join(spec.strides, ","));
    }
    room -= std::abs(spec.strides[axis]) * steps;
  }
}

Tensor wrap(const void* data, Spec given, std::shared_ptr<const void> owner, bool read_only) {
  Spec spec = checked_spec("view", std::move(given));
  if (!data && ir::numel(spec.shape) > 0) {
    throw Error("view: the pointer to {} is null", ir::describe(spec.dtype, spec.shape));
  }
  if (reinterpret_cast<uintptr_t>(data) % size_of(spec.dtype) != 0) {
    throw Error("view: the pointer {} is not aligned to the {} bytes of {}", data, size_of(spec.dtype),
                spec.dtype);
  }
  auto* bytes = static_cast<std::byte*>(const_cast<void*>(data));
  return make_tensor(std::move(spec), bytes, std::move(owner), read_only);
}

/// Another view of the same memory, which starts `offset` elements later.
Tensor restride(const Tensor& tensor, Shape shape, Strides strides, int64_t offset = 0) {
  const Tensor::Impl& base = tensor.impl();
  std::byte* data = ir::numel(shape) > 0 ? base.data + offset * size_of(base.spec.dtype) : base.data;
  return make_tensor({std::move(shape), base.spec.dtype, base.spec.device, std::move(strides)}, data,
                     base.owner, base.read_only);
}

}  // namespace

int misalignment_of(const void* data) {
  return static_cast<int>(reinterpret_cast<uintptr_t>(data) % kMaxAlignment);
}

Digest layout_digest(const Spec& spec, int misalignment) {
  int64_t words[2 + 2 * ir::kMaxRank];
  words[0] = static_cast<int>(spec.dtype) | static_cast<int>(spec.device.kind) << 8 | misalignment << 16;
  words[1] = spec.device.index;
  int64_t* end = std::ranges::copy(spec.strides, std::ranges::copy(spec.shape, words + 2).out).out;
  return digest_of(std::as_bytes(std::span(words, end)));
}

Spec checked_spec(std::string_view op, Spec spec) {
  if (static_cast<size_t>(spec.dtype) >= std::size(detail::kTypes))
    throw Error("{}: {} is not a type", op, static_cast<int>(spec.dtype));
  if (spec.device.is_cuda() ? spec.device.index < 0 : spec.device != cpu) {
    throw Error("{}: {} is not a device's index", op, spec.device.index);
  }
  ir::check_shape(op, spec.shape);
  if (spec.strides.empty()) {
    spec.strides = ir::row_major(spec.shape);
  } else {
    check_strides(op, spec);
  }
  return spec;
}

Tensor make_tensor(Spec spec, std::byte* data, std::shared_ptr<const void> owner, bool read_only) {
  auto begin = reinterpret_cast<uintptr_t>(data), end = begin;
  if (ir::numel(spec.shape) > 0) {
    ir::Span span = ir::span_of(spec.shape, spec.strides);
    begin += span.low * size_of(spec.dtype);
    end += (span.high + 1) * size_of(spec.dtype);
  }
  Digest layout = layout_digest(spec, misalignment_of(data));
  return Tensor(std::make_shared<const Tensor::Impl>(
      Tensor::Impl{std::move(spec), data, std::move(owner), read_only, begin, end, layout}));
}

Tensor tensor_without_memory(Spec spec) {
  Digest layout = layout_digest(spec, 0);
  return Tensor(std::make_shared<const Tensor::Impl>(
      Tensor::Impl{std::move(spec), nullptr, nullptr, false, 0, 0, layout}));
}

Tensor new_tensor(std::string_view op, Spec given) {
  Spec spec = checked_spec(op, std::move(given));
  ir::Span span = ir::numel(spec.shape) > 0 ? ir::span_of(spec.shape, spec.strides) : ir::Span{0, -1};
  std::shared_ptr<void> memory = allocate((span.high - span.low + 1) * size_of(spec.dtype), spec.device);
  std::byte* data = static_cast<std::byte*>(memory.get()) - span.low * size_of(spec.dtype);
  return make_tensor(std::move(spec), data, std::move(memory));
}

}  // namespace runtime

const Tensor::Impl& Tensor::throw_undefined() {
  throw Error("tensor: a default-constructed Tensor was used");
}

const Shape& Tensor::shape() const { return impl().spec.shape; }
const Strides& Tensor::strides() const { return impl().spec.strides; }
DType Tensor::dtype() const { return impl().spec.dtype; }
Device Tensor::device() const { return impl().spec.device; }
int64_t Tensor::numel() const { return ir::numel(shape()); }
Spec Tensor::spec() const { return impl().spec; }
bool Tensor::read_only() const { return impl().read_only; }
void* Tensor::data() const { return impl().data; }

Tensor Tensor::transpose(int first, int second) const {
  return permute(ir::resolve_transpose("transpose", first, second, dtype(), shape()));
}

Tensor Tensor::permute(const std::vector<int>& order) const {
  if (order.size() != shape().size()) {
    throw Error("permute: {} needs {} axes, got [{}]", ir::describe(dtype(), shape()), shape().size(),
                fmt::join(order, ","));
  }
  std::vector<int> axes = ir::resolve_axes("permute", order, dtype(), shape());
  return runtime::restride(*this, ir::permuted(shape(), axes), ir::permuted(strides(), axes));
}

Tensor Tensor::slice(int axis, int64_t start, int64_t stop, int64_t step) const {
  axis = ir::resolve_axis("slice", axis, dtype(), shape());
  ir::Range range = ir::resolve_slice("slice", shape()[axis], start, stop, step);
  Spec sliced = spec();
  sliced.shape[axis] = range.count;
  // A step that is never taken may be large enough to overflow the stride.
  if (range.count > 1) sliced.strides[axis] *= step;
  return runtime::restride(*this, std::move(sliced.shape), std::move(sliced.strides),
                           range.start * strides()[axis]);
}

Tensor Tensor::select(int axis, int64_t index) const {
  axis = ir::resolve_axis("select", axis, dtype(), shape());
  const int64_t extent = shape()[axis];
  if (index < -extent || index >= extent)
    throw Error("select: index {} is outside axis {} of {}", index, axis, ir::describe(dtype(), shape()));
  Spec rest = spec();
  rest.shape.erase(rest.shape.begin() + axis);
  rest.strides.erase(rest.strides.begin() + axis);
  return runtime::restride(*this, std::move(rest.shape), std::move(rest.strides),
                           (index < 0 ? index + extent : index) * strides()[axis]);
}

Tensor Tensor::reshape(const Shape& wanted) const {
  Shape to = ir::resolve_reshape("reshape", dtype(), shape(), wanted);
  std::optional<Strides> steps = ir::reshaped_strides(shape(), strides(), to);
  if (steps) return runtime::restride(*this, std::move(to), std::move(*steps));
  Tensor copy = empty(shape(), dtype(), device());
  copy.copy_from(*this);
  return copy.reshape(to);
}

void Tensor::require_one_element() const {
  if (numel() != 1) throw Error("item: needs one element, got {}", ir::describe(dtype(), shape()));
}

Tensor Tensor::expand(const Shape& to) const {
  Shape expanded = ir::resolve_expand("expand", dtype(), shape(), to);
  Strides steps(expanded.size(), 0);
  size_t added = expanded.size() - shape().size();
  for (size_t axis = 0; axis < shape().size(); ++axis) {
    if (shape()[axis] == expanded[added + axis]) steps[added + axis] = strides()[axis];
  }
  return runtime::restride(*this, std::move(expanded), std::move(steps));
}

Tensor empty(const Shape& shape, DType dtype, Device device) {
  return runtime::new_tensor("empty", {shape, dtype, device});
}

Tensor empty_strided(const Spec& spec) { return runtime::new_tensor("empty_strided", spec); }

Tensor zeros(const Shape& shape, DType dtype, Device device) {
  Tensor result = runtime::new_tensor("zeros", {shape, dtype, device});
  size_t bytes = result.numel() * size_of(dtype);
  if (bytes == 0) return result;
  if (device.is_cuda()) {
    runtime::gpu::clear(result.data(), bytes, device);
  } else {
    std::memset(result.data(), 0, bytes);
  }
  return result;
}

void detail::refuse_untyped_pointer(size_t element_bytes) {
  throw Error(
      "view: the pointer's elements, of {} bytes, are of no type that a tensor has; give a type after the "
      "strides",
      element_bytes);
}

Tensor view(void* data, const Shape& shape, const Strides& strides, DType dtype, Device device,
            std::shared_ptr<const void> owner) {
  return runtime::wrap(data, {shape, dtype, device, strides}, std::move(owner), false);
}

Tensor view(const void* data, const Shape& shape, const Strides& strides, DType dtype, Device device,
            std::shared_ptr<const void> owner) {
  return runtime::wrap(data, {shape, dtype, device, strides}, std::move(owner), true);
}

}  // namespace fusewright
