#pragma once

#include <fusewright/error.h>
#include <fusewright/print.h>

#include <concepts>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>

namespace fusewright {

enum class DType : uint8_t { boolean, u8, i8, i32, i64, f16, bf16, f32, f64, i16, f8_e4m3, f8_e5m2, f8_e8m0 };
using enum DType;

namespace detail {

/// All that the library knows of a type.
struct TypeInfo {
  enum Kind : uint8_t { truth, natural, whole, real };

  std::string_view name;
  Kind kind;  ///< A boolean, an unsigned or a signed integer, or a float.
  int bytes;
  int digits;             ///< The bits of its significand, or of its magnitude.
  DType compute;          ///< The type in which its values are computed.
  std::string_view cuda;  ///< How CUDA C spells it in memory. In LLVM IR it is an integer of its width, or
                          ///< else `float` or `double`.
  uint8_t dlpack;         ///< Its `DLDataTypeCode`.
};

/// The table of types, in the order of `DType`.
// clang-format off
inline constexpr TypeInfo kTypes[] = {
    {"boolean", TypeInfo::truth,   1, 1,  boolean, "u8",      6},
    {"u8",      TypeInfo::natural, 1, 8,  u8,      "u8",      1},
    {"i8",      TypeInfo::whole,   1, 7,  i8,      "i8",      0},
    {"i32",     TypeInfo::whole,   4, 31, i32,     "int",     0},
    {"i64",     TypeInfo::whole,   8, 63, i64,     "i64",     0},
    {"f16",     TypeInfo::real,    2, 11, f32,     "f16",     2},
    {"bf16",    TypeInfo::real,    2, 8,  f32,     "bf16",    4},
    {"f32",     TypeInfo::real,    4, 24, f32,     "float",   2},
    {"f64",     TypeInfo::real,    8, 53, f64,     "double",  2},
    {"i16",     TypeInfo::whole,   2, 15, i16,     "short",   0},
    {"f8_e4m3", TypeInfo::real,    1, 4,  f32,     "f8_e4m3", 10},
    {"f8_e5m2", TypeInfo::real,    1, 3,  f32,     "f8_e5m2", 12},
    {"f8_e8m0", TypeInfo::real,    1, 1,  f32,     "f8_e8m0", 14},
};
// clang-format on

constexpr const TypeInfo& info(DType dtype) { return kTypes[static_cast<int>(dtype)]; }

}  // namespace detail

/// Bytes per element.
constexpr int size_of(DType dtype) { return detail::info(dtype).bytes; }
constexpr bool is_floating(DType dtype) { return detail::info(dtype).kind == detail::TypeInfo::real; }
constexpr bool is_integer(DType dtype) { return dtype != boolean && !is_floating(dtype); }
/// The 16-bit floats, which are computed in f32.
constexpr bool is_half(DType dtype) { return is_floating(dtype) && size_of(dtype) == 2; }
/// The 8-bit floats, which can be cast, selected and moved, but not computed with.
constexpr bool is_storage_only(DType dtype) { return is_floating(dtype) && size_of(dtype) == 1; }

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
    is_wrapped_ = std::is_unsigned_v<T> && integer_ < 0;
  }

  constexpr DType dtype() const { return dtype_; }
  /// An unsigned number past the range of i64, whose bits it holds. Only a seed or a salt may be one.
  constexpr bool is_wrapped() const { return is_wrapped_; }
  /// The number itself, unless it is wrapped, which is an error.
  constexpr Number checked() const {
    if (is_wrapped_) throw Error("the number {} does not fit in i64", static_cast<uint64_t>(integer_));
    return *this;
  }
  /// Converts as `static_cast` does.
  template <class T>
  constexpr T as() const {
    return dtype_ == f64 ? static_cast<T>(real_) : static_cast<T>(integer_);
  }

 private:
  DType dtype_ = i64;
  bool is_wrapped_ = false;
  union {
    int64_t integer_ = 0;
    double real_;
  };
};

std::string to_string(Number number);
template <>
inline constexpr bool kPrintable<Number> = true;

}  // namespace fusewright
