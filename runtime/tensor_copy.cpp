// Copies between layouts, between devices, and to and from the caller's values. The host's need no compiler.

#include <fusewright/jit.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"
#include "runtime/cuda/pool.h"
#include "runtime/cuda/transfer.h"
#include "runtime/float_mode.h"
#include "runtime/locks.h"
#include "runtime/overlap.h"

namespace fusewright {
namespace {

// A transposing copy reads this many rows at a time, so that their cache lines are used up before they go.
constexpr int64_t kTransposeStrip = 32;
// Up to this much waste, a GPU view is downloaded with its gaps, which saves compiling a kernel.
constexpr size_t kMaxWastedDownloadBytes = 1 << 20;

/// One axis of a copy. The steps are in bytes.
struct Axis {
  int64_t extent, to_step, from_step;
};

/// Slowest in the destination first, and merged wherever both sides allow. There is at least one.
std::vector<Axis> copy_axes(const Spec& to, const Spec& from) {
  int64_t size = size_of(to.dtype);
  std::vector<Axis> axes, merged;
  for (size_t axis = 0; axis < to.shape.size(); ++axis) {
    if (to.shape[axis] > 1)
      axes.push_back({to.shape[axis], to.strides[axis] * size, from.strides[axis] * size});
  }
  std::ranges::sort(axes, std::greater(), [](const Axis& axis) { return std::abs(axis.to_step); });
  for (Axis axis : axes) {
    if (!merged.empty() && merged.back().to_step == axis.to_step * axis.extent &&
        merged.back().from_step == axis.from_step * axis.extent) {
      axis.extent *= merged.back().extent;
      merged.pop_back();
    }
    merged.push_back(axis);
  }
  return merged.empty() ? std::vector<Axis>{{1, size, size}} : merged;
}

template <int Size>
void copy_elements(std::byte* to, const std::byte* from, std::span<const Axis> axes) {
  auto [extent, to_step, from_step] = axes.front();
  if (axes.size() > 1) {
    for (int64_t i = 0; i < extent; ++i) {
      copy_elements<Size>(to + i * to_step, from + i * from_step, axes.subspan(1));
    }
  } else if (to_step == Size && from_step == Size) {
    std::memcpy(to, from, extent * Size);
  } else {
    for (int64_t i = 0; i < extent; ++i) std::memcpy(to + i * to_step, from + i * from_step, Size);
  }
}

void copy_on_host(const Tensor::Impl& to, const Tensor::Impl& from) {
  int size = size_of(to.spec.dtype);
  auto* copy = size == 1   ? copy_elements<1>
               : size == 2 ? copy_elements<2>
               : size == 4 ? copy_elements<4>
                           : copy_elements<8>;
  std::vector<Axis> axes = copy_axes(to.spec, from.spec);
  const Axis inner = axes.back();
  bool transposes = std::ranges::any_of(axes, [&](const Axis& axis) {
    return axis.from_step != 0 && std::abs(axis.from_step) < std::abs(inner.from_step);
  });
  int64_t strip = transposes ? kTransposeStrip : inner.extent;
  for (int64_t at = 0; at < inner.extent; at += strip) {
    axes.back().extent = std::min(strip, inner.extent - at);
    copy(to.data + at * inner.to_step, from.data + at * inner.from_step, axes);
  }
}

size_t bytes_of(const Tensor& tensor) { return tensor.numel() * size_of(tensor.dtype()); }
size_t span_bytes(const Tensor& tensor) { return tensor.impl().end - tensor.impl().begin; }
void* lowest_address(const Tensor& tensor) { return reinterpret_cast<void*>(tensor.impl().begin); }

/// Whether both are one run of bytes, with the elements in the same order.
bool is_plain_copy(const Tensor& to, const Tensor& from) {
  std::vector<Axis> axes = copy_axes(to.impl().spec, from.impl().spec);
  return axes.size() == 1 && axes[0].to_step == size_of(to.dtype()) && axes[0].from_step == axes[0].to_step;
}

/// New memory without gaps, whose axes lie in the same order as the tensor's.
Tensor dense_like(const Tensor& tensor, Device device) {
  Strides strides = ir::dense_like(tensor.shape(), {&tensor.strides()});
  return runtime::new_tensor("to", {tensor.shape(), tensor.dtype(), device, std::move(strides)});
}

Tensor filled(Tensor to, const Tensor& from) {
  to.copy_from(from);
  return to;
}

void copy_on_gpu(const Tensor& to, const Tensor& from) {
  if (is_plain_copy(to, from)) {
    runtime::gpu::note_use(to.impl().owner);
    runtime::gpu::note_use(from.impl().owner);
    return runtime::gpu::copy(to.data(), from.data(), bytes_of(to), to.device());
  }
  static runtime::Lazy<const Function> identity;
  identity.get([] { return jit([](Value x) { return x; }, {.name = "copy"}); }).into(to, from);
}

void upload(const Tensor& to, const Tensor& from) {
  if (is_plain_copy(to, from)) return runtime::gpu::upload(to.data(), from.data(), bytes_of(to), to.device());
  Tensor staged = filled(dense_like(to, cpu), from);
  to.copy_from(is_plain_copy(to, staged) ? staged : staged.to(to.device()));
}

void download(const Tensor& to, const Tensor& from) {
  if (span_bytes(from) > bytes_of(from) + kMaxWastedDownloadBytes) {
    return download(to, filled(dense_like(from, from.device()), from));
  }
  Tensor image =
      is_plain_copy(to, from) ? to : empty_strided({from.shape(), from.dtype(), cpu, from.strides()});
  runtime::gpu::download(lowest_address(image), lowest_address(from), span_bytes(from), from.device());
  to.copy_from(image);
}

void check_copy(const Tensor& to, const Tensor& from) {
  auto describe = [](const Tensor& tensor) { return ir::describe(tensor.dtype(), tensor.shape()); };
  if (to.shape() != from.shape() || to.dtype() != from.dtype()) {
    throw Error("copy_from: cannot copy {} into {}", describe(from), describe(to));
  }
  if (to.read_only()) throw Error("copy_from: the destination {} is read-only", describe(to));
  for (size_t axis = 0; axis < to.shape().size() && to.numel() > 0; ++axis) {
    if (to.shape()[axis] > 1 && to.strides()[axis] == 0) {
      throw Error("copy_from: the destination {} is broadcast along axis {}", describe(to), axis);
    }
  }
}

void check_values(size_t count, const Spec& spec) {
  runtime::checked_spec("tensor", spec);
  if (std::cmp_not_equal(count, ir::numel(spec.shape))) {
    throw Error("tensor: {} needs {} values, got {}", ir::describe(spec.dtype, spec.shape),
                ir::numel(spec.shape), count);
  }
}

/// `count` elements in a row, each converted as `cast` would.
void convert_elements(void* to, DType to_type, const void* from, DType from_type, int64_t count) {
  const runtime::StandardFloatMode mode;
  const int to_size = size_of(to_type), from_size = size_of(from_type);
  for (int64_t i = 0; i < count; ++i) {
    ir::write_element(static_cast<std::byte*>(to) + i * to_size, to_type,
                      ir::read_element(static_cast<const std::byte*>(from) + i * from_size, from_type));
  }
}

}  // namespace

void Tensor::copy_from(const Tensor& source) const {
  check_copy(*this, source);
  if (numel() == 0) return;
  if (device() != source.device()) {
    return device().is_cuda() ? upload(*this, source.to(cpu)) : download(*this, source);
  }
  if (data() == source.data() && strides() == source.strides()) return;
  if (runtime::ranges_meet(impl(), source.impl())) {
    return copy_from(filled(dense_like(source, device()), source));
  }
  device().is_cuda() ? copy_on_gpu(*this, source) : copy_on_host(impl(), source.impl());
}

Tensor Tensor::to(Device other) const {
  return other == device() ? *this : filled(dense_like(*this, other), *this);
}

Tensor Tensor::channels_last() const {
  if (shape().size() < 2) throw Error("channels_last: {} has no axis 1", ir::describe(dtype(), shape()));
  Shape stored = shape();
  std::rotate(stored.begin() + 1, stored.begin() + 2, stored.end());
  Spec wanted{shape(), dtype(), device(), ir::row_major(stored)};
  std::rotate(wanted.strides.begin() + 1, wanted.strides.end() - 1, wanted.strides.end());
  return wanted.strides == strides() ? *this : filled(empty_strided(wanted), *this);
}

void Tensor::read_as(DType type, void* elements) const {
  if (type == dtype()) return view(elements, shape(), {}, type).copy_from(*this);
  bool ready = device() == cpu && ir::is_row_major(shape(), strides());
  Tensor host = ready ? *this : filled(empty(shape(), dtype()), *this);
  convert_elements(elements, type, host.data(), dtype(), numel());
}

Tensor detail::tensor(std::span<const Number> values, const Shape& shape, DType dtype, Device device) {
  check_values(values.size(), {shape, dtype, device});
  const runtime::StandardFloatMode mode;
  Tensor host = empty(shape, dtype);
  for (size_t i = 0; i < values.size(); ++i)
    ir::write_element(host.impl().data + i * size_of(dtype), dtype, values[i].checked());
  return host.to(device);
}

Tensor detail::tensor(const void* values, size_t count, DType given, const Shape& shape, DType dtype,
                      Device device) {
  check_values(count, {shape, dtype, device});
  if (given == dtype) return filled(empty(shape, dtype, device), view(values, shape, {}, dtype));
  Tensor host = empty(shape, dtype);
  convert_elements(host.data(), dtype, values, given, host.numel());
  return host.to(device);
}

}  // namespace fusewright
