#pragma once

#include <fusewright/spec.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <vector>

namespace fusewright {

/// A view of memory on one device. Copies share the memory.
class Tensor {
 public:
  struct Impl;

  /// No tensor; using it is an error.
  Tensor() = default;
  explicit Tensor(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  bool defined() const { return impl_ != nullptr; }
  const Shape& shape() const;
  const Strides& strides() const;
  DType dtype() const;
  Device device() const;
  int64_t numel() const;
  Spec spec() const;
  bool read_only() const;
  /// The address of element [0, 0, ...].
  void* data() const;

  /// This tensor if it is already there, else a copy whose axes lie in the same order.
  Tensor to(Device device) const;
  /// Overwrites the elements with those of `source`, which has the same shape and type, on any device.
  void copy_from(const Tensor& source) const;
  /// The elements in row-major order. Waits for the current stream.
  template <class T>
  std::vector<T> to_vector() const {
    std::vector<T> values;
    values.reserve(numel());
    for (Number number : to_numbers()) values.push_back(number.as<T>());
    return values;
  }

  /// Views that share this tensor's memory. Negative axes and positions count from the end.
  Tensor transpose(int first, int second) const;
  Tensor permute(const std::vector<int>& order) const;
  Tensor slice(int axis, int64_t start, int64_t stop, int64_t step = 1) const;
  Tensor expand(const Shape& shape) const;
  /// The same elements with axis 1 fastest in memory; a copy unless they already lie so.
  Tensor channels_last() const;

  /// For the library's own use.
  const Impl& impl() const { return impl_ ? *impl_ : throw_undefined(); }

 private:
  [[noreturn]] static const Impl& throw_undefined();
  std::vector<Number> to_numbers() const;

  std::shared_ptr<const Impl> impl_;
};

std::string to_string(const Tensor& tensor);
template <>
inline constexpr bool kPrintable<Tensor> = true;

Tensor empty(const Shape& shape, DType dtype = f32, Device device = cpu);
/// Room for the elements that the spec's strides reach.
Tensor empty_strided(const Spec& spec);
Tensor zeros(const Shape& shape, DType dtype = f32, Device device = cpu);
/// Uniform in [0, 1), and standard normal. Each call draws new values, the same ones on every run.
Tensor rand(const Shape& shape, DType dtype = f32, Device device = cpu);
Tensor randn(const Shape& shape, DType dtype = f32, Device device = cpu);
/// Restarts the sequence that `rand` and `randn` draw from.
void manual_seed(uint64_t seed);

namespace detail {
Tensor tensor(std::span<const Number> values, const Shape& shape, DType dtype, Device device);
}

/// A tensor holding `values` in row-major order, each converted as `cast` would.
inline Tensor tensor(std::initializer_list<Number> values, const Shape& shape, DType dtype = f32,
                     Device device = cpu) {
  return detail::tensor(values, shape, dtype, device);
}

template <std::ranges::input_range Range>
Tensor tensor(Range&& values, const Shape& shape, DType dtype = f32, Device device = cpu) {
  std::vector<Number> numbers;
  for (std::ranges::range_value_t<Range> value : values) numbers.emplace_back(value);
  return detail::tensor(numbers, shape, dtype, device);
}

/// Wraps the caller's memory without a copy. `owner` is kept for as long as any view of it lives.
Tensor view(void* data, const Shape& shape, const Strides& strides, DType dtype = f32, Device device = cpu,
            std::shared_ptr<const void> owner = nullptr);
/// The same, but read-only.
Tensor view(const void* data, const Shape& shape, const Strides& strides, DType dtype = f32,
            Device device = cpu, std::shared_ptr<const void> owner = nullptr);

}  // namespace fusewright
