#pragma once

#include <fusewright/spec.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <vector>

struct __half;
struct __nv_bfloat16;

namespace fusewright {
namespace detail {

/// The type whose elements have T's bytes, if there is one.
template <class T>
constexpr std::optional<DType> dtype_of() {
#if defined(__FLT16_MAX__) && !defined(__CUDACC__)
  if (std::is_same_v<T, _Float16>) return f16;
#endif
  if (std::is_same_v<T, __half>) return f16;
  if (std::is_same_v<T, __nv_bfloat16>) return bf16;
  if (std::is_same_v<T, float>) return f32;
  if (std::is_same_v<T, double>) return f64;
  if (std::is_same_v<T, bool>) return boolean;
  if (std::is_same_v<T, unsigned char>) return u8;
  if constexpr (std::signed_integral<T>) {
    for (const TypeInfo& type : kTypes) {
      if (type.kind == TypeInfo::whole && type.bytes == sizeof(T)) return static_cast<DType>(&type - kTypes);
    }
  }
  return std::nullopt;
}

}  // namespace detail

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
    if constexpr (detail::dtype_of<T>().has_value() && !std::is_same_v<T, bool>) {
      std::vector<T> values(numel());
      read_as(*detail::dtype_of<T>(), values.data());
      return values;
    } else {
      std::vector<T> values;
      values.reserve(numel());
      if (is_floating(dtype())) {
        for (double value : to_vector<double>()) values.push_back(static_cast<T>(value));
      } else {
        for (int64_t value : to_vector<int64_t>()) values.push_back(static_cast<T>(value));
      }
      return values;
    }
  }
  /// The only element. Waits for the current stream.
  template <class T = double>
  T item() const {
    require_one_element();
    return to_vector<T>().front();
  }

  /// Views that share this tensor's memory. Negative axes and positions count from the end.
  Tensor transpose(int first, int second) const;
  Tensor permute(const std::vector<int>& order) const;
  Tensor slice(int axis, int64_t start, int64_t stop, int64_t step = 1) const;
  /// One position along the axis, which is dropped.
  Tensor select(int axis, int64_t index) const;
  Tensor expand(const Shape& shape) const;
  /// A view if the strides allow one, else a copy. One extent may be -1, and is then inferred.
  Tensor reshape(const Shape& shape) const;
  /// The same elements with axis 1 fastest in memory; a copy unless they already lie so.
  Tensor channels_last() const;

  /// For the library's own use.
  const Impl& impl() const { return impl_ ? *impl_ : throw_undefined(); }

 private:
  [[noreturn]] static const Impl& throw_undefined();
  void read_as(DType dtype, void* elements) const;
  void require_one_element() const;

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
Tensor tensor(const void* values, size_t count, DType given, const Shape& shape, DType dtype, Device device);
[[noreturn]] void refuse_untyped_pointer(size_t element_bytes);
}  // namespace detail

/// A tensor holding `values` in row-major order, each converted as `cast` would.
inline Tensor tensor(std::initializer_list<Number> values, const Shape& shape, DType dtype = f32,
                     Device device = cpu) {
  return detail::tensor(values, shape, dtype, device);
}

template <std::ranges::input_range Range>
Tensor tensor(Range&& values, const Shape& shape, DType dtype = f32, Device device = cpu) {
  using T = std::ranges::range_value_t<Range>;
  if constexpr (std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
                detail::dtype_of<T>().has_value()) {
    return detail::tensor(std::ranges::data(values), std::ranges::size(values), *detail::dtype_of<T>(), shape,
                          dtype, device);
  } else {
    std::vector<Number> numbers;
    for (T value : values) numbers.emplace_back(value);
    return detail::tensor(numbers, shape, dtype, device);
  }
}

/// Wraps the caller's memory without a copy. `owner` is kept for as long as any view of it lives.
Tensor view(void* data, const Shape& shape, const Strides& strides, DType dtype = f32, Device device = cpu,
            std::shared_ptr<const void> owner = nullptr);
/// The same, but read-only.
Tensor view(const void* data, const Shape& shape, const Strides& strides, DType dtype = f32,
            Device device = cpu, std::shared_ptr<const void> owner = nullptr);
/// Given no type, a view takes its pointer's. Plain bytes, and aggregates such as `float4`, are read as f32.
template <class T>
  requires std::is_object_v<T>
Tensor view(T* data, const Shape& shape, const Strides& strides) {
  using Element = std::remove_cv_t<std::remove_all_extents_t<T>>;
  if constexpr (std::is_same_v<Element, char> || std::is_same_v<Element, unsigned char> ||
                std::is_same_v<Element, std::byte> ||
                !(detail::dtype_of<Element>() || requires { sizeof(Element); })) {
    return view(data, shape, strides, f32);
  } else if constexpr (std::is_enum_v<Element>) {
    using Integer = std::underlying_type_t<Element>;
    if (!detail::dtype_of<Integer>()) detail::refuse_untyped_pointer(sizeof(Element));
    return view(data, shape, strides, *detail::dtype_of<Integer>());
  } else if constexpr (detail::dtype_of<Element>().has_value()) {
    return view(data, shape, strides, *detail::dtype_of<Element>());
  } else {
    if (std::is_scalar_v<Element> || alignof(Element) < alignof(float))
      detail::refuse_untyped_pointer(sizeof(Element));
    return view(data, shape, strides, f32);
  }
}

}  // namespace fusewright
