#pragma once

#include <fusewright/spec.h>

#include <cstdint>
#include <type_traits>

namespace fusewright {

/// A tensor or a number inside a traced lambda. It is valid only until that lambda returns.
class Value {
 public:
  /// No value yet; using it is an error.
  constexpr Value() = default;
  /// A constant, which belongs to no trace and so may be kept anywhere.
  constexpr Value(Number number) : trace_(kConstant), number_(number) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  constexpr Value(T number) : Value(Number(number)) {}

  Shape shape() const;
  DType dtype() const;

 private:
  friend struct ValueAccess;
  static constexpr int64_t kUnset = 0;
  static constexpr int64_t kConstant = -1;

  int64_t trace_ = kUnset;
  int32_t node_ = 0;
  Number number_;
};

}  // namespace fusewright
