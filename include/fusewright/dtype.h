#pragma once

#include <fusewright/error.h>
#include <fusewright/print.h>

#include <concepts>
#include <cstdint>
#include <limits>
#include <string>
#include <type_traits>

namespace fusewright {

enum class DType : uint8_t { boolean, u8, i8, i32, i64, f16, bf16, f32, f64 };
using enum DType;

constexpr bool is_floating(DType dtype) { return dtype >= f16; }
constexpr bool is_integer(DType dtype) { return dtype != boolean && !is_floating(dtype); }
/// The 16-bit floats, which are computed in f32.
constexpr bool is_half(DType dtype) { return dtype == f16 || dtype == bf16; }

/// Bytes per element.
constexpr int size_of(DType dtype) {
  constexpr int kSizes[] = {1, 1, 1, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<int>(dtype)];
}

std::string to_string(DType dtype);
template <>
inline constexpr bool kPrintable<DType> = true;

/// A number as Python has them: a `boolean`, an exact `i64`, or an `f64`.
class Number {
 public:
  constexpr Number() = default;
  constexpr Number(std::floating_point auto value) : dtype_(f64), real_(static_cast<double>(value)) {}
  template <std::integral T>
  constexpr Number(T value) : dtype_(std::same_as<T, bool> ? boolean : i64), integer_(int64_t(+value)) {
    if constexpr (std::is_unsigned_v<T> && sizeof(T) == sizeof(int64_t)) {
      if (integer_ < 0) throw Error("the number {} does not fit in i64", value);
    }
  }

  constexpr DType dtype() const { return dtype_; }
  /// Converts as `static_cast` does.
  template <class T>
  constexpr T as() const {
    return dtype_ == f64 ? static_cast<T>(real_) : static_cast<T>(integer_);
  }

 private:
  DType dtype_ = i64;
  union {
    int64_t integer_ = 0;
    double real_;
  };
};

std::string to_string(Number number);
template <>
inline constexpr bool kPrintable<Number> = true;

}  // namespace fusewright
