#include "bench/buffers.h"

#include <algorithm>

#include "runtime/tensor_impl.h"

namespace fusewright::bench {
namespace {

Tensor bytes_of(const Tensor& tensor) {
  const Tensor::Impl& impl = tensor.impl();
  return view(reinterpret_cast<void*>(impl.begin), {footprint(tensor)}, {1}, u8, tensor.device(), impl.owner);
}

}  // namespace

int64_t footprint(const Tensor& tensor) { return tensor.impl().end - tensor.impl().begin; }

void tile(const Tensor& tensor, const Tensor& pattern) {
  const Tensor bytes = bytes_of(tensor);
  const int64_t size = bytes.numel();
  int64_t filled = std::min(size, footprint(pattern));
  bytes.slice(0, 0, filled).copy_from(bytes_of(pattern).slice(0, 0, filled));
  for (; filled < size; filled *= 2) {
    const int64_t count = std::min(filled, size - filled);
    bytes.slice(0, filled, filled + count).copy_from(bytes.slice(0, 0, count));
  }
}

void poison(const Tensor& tensor) { tile(tensor, fusewright::tensor({-1}, {1}, i64)); }

Tensor clone(const Tensor& tensor, Device device) {
  // Within this, an address decides which sectors and cache lines an access straddles.
  constexpr uintptr_t kAlignment = 128;
  const Tensor::Impl& impl = tensor.impl();
  const Tensor memory = empty({footprint(tensor) + int64_t{kAlignment}}, u8, device);
  const uintptr_t shift = (impl.begin - memory.impl().begin) % kAlignment;
  const uintptr_t first_element = reinterpret_cast<uintptr_t>(impl.data) - impl.begin;
  Tensor copy = view(memory.impl().data + shift + first_element, tensor.shape(), tensor.strides(),
                     tensor.dtype(), device, memory.impl().owner);
  bytes_of(copy).copy_from(bytes_of(tensor));
  return copy;
}

size_t first_occurrence(const std::vector<Argument>& arguments, size_t position) {
  const auto* tensor = std::get_if<Tensor>(&arguments[position]);
  for (size_t i = 0; tensor && i < position; ++i) {
    const auto* other = std::get_if<Tensor>(&arguments[i]);
    if (other && other->data() == tensor->data() && other->impl().layout == tensor->impl().layout) return i;
  }
  return position;
}

}  // namespace fusewright::bench
