#include "compiler/ir/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace fusewright::ir {
namespace {

template <class T>
T read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void write(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

template <class T>
T to_integer(Number number) {
  if (number.dtype() != f64) return number.as<T>();
  using Limits = std::numeric_limits<T>;
  double real = number.as<double>();
  if (std::isnan(real)) return 0;
  if (real <= static_cast<double>(Limits::min())) return Limits::min();
  return real >= static_cast<double>(Limits::max()) ? Limits::max() : static_cast<T>(real);
}

uint16_t to_bf16(float value) {
  if (std::isnan(value)) return 0x7fc0;
  auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// An 8-bit float with a sign. Codes rise with magnitudes up to `overflow`, and those after it are NaN.
struct ByteFloat {
  int fraction_bits, least_exponent;
  int overflow;
  double overflow_value;

  double decode(uint8_t byte) const {
    int code = byte & 0x7f, octaves = std::max((code >> fraction_bits) - 1, 0);
    double size = std::ldexp(code - (octaves << fraction_bits), octaves + least_exponent - fraction_bits);
    if (code >= overflow) size = code == overflow ? overflow_value : NAN;
    return std::copysign(size, byte & 0x80 ? -1 : 1);
  }

  uint8_t encode(float value) const {
    int sign = std::signbit(value) ? 0x80 : 0;
    if (!std::isfinite(value)) return sign | (std::isnan(value) ? 0x7f : overflow);
    int exponent = std::max(std::ilogb(value), least_exponent);
    auto steps =
        static_cast<int>(std::nearbyint(std::ldexp(std::abs(double{value}), fraction_bits - exponent)));
    return sign | std::min(((exponent - least_exponent) << fraction_bits) + steps, overflow);
  }
};
constexpr ByteFloat kE4m3 = {3, -6, 0x7f, NAN}, kE5m2 = {2, -14, 0x7c, INFINITY};

// As PyTorch's: the sign is dropped, ties go up, and nothing is below 2^-127.
uint8_t to_e8m0(float value) {
  auto bits = std::bit_cast<uint32_t>(std::abs(value));
  return std::min((bits + 0x400000 - (bits < 0x800000)) >> 23, 255u);
}

}  // namespace

Number read_element(const void* address, DType dtype) {
  switch (dtype) {
    case boolean: return read<uint8_t>(address) != 0;
    case u8: return read<uint8_t>(address);
    case i8: return read<int8_t>(address);
    case i32: return read<int32_t>(address);
    case i64: return read<int64_t>(address);
    case f16: return static_cast<float>(read<_Float16>(address));
    case bf16: return std::bit_cast<float>(uint32_t{read<uint16_t>(address)} << 16);
    case f32: return read<float>(address);
    case f64: return read<double>(address);
    case i16: return read<int16_t>(address);
    case f8_e4m3: return kE4m3.decode(read<uint8_t>(address));
    case f8_e5m2: return kE5m2.decode(read<uint8_t>(address));
    case f8_e8m0: return read<uint8_t>(address) == 0xff ? NAN : std::ldexp(1.0, read<uint8_t>(address) - 127);
  }
  __builtin_unreachable();
}

void write_element(void* address, DType dtype, Number number) {
  number = number.checked();
  switch (dtype) {
    case boolean: return write(address, number.as<bool>());
    case u8: return write(address, to_integer<uint8_t>(number));
    case i8: return write(address, to_integer<int8_t>(number));
    case i32: return write(address, to_integer<int32_t>(number));
    case i64: return write(address, to_integer<int64_t>(number));
    case f16: return write(address, static_cast<_Float16>(number.as<float>()));
    case bf16: return write(address, to_bf16(number.as<float>()));
    case f32: return write(address, number.as<float>());
    case f64: return write(address, number.as<double>());
    case i16: return write(address, to_integer<int16_t>(number));
    case f8_e4m3: return write(address, kE4m3.encode(number.as<float>()));
    case f8_e5m2: return write(address, kE5m2.encode(number.as<float>()));
    case f8_e8m0: return write(address, to_e8m0(number.as<float>()));
  }
}

Number convert(Number number, DType dtype) {
  int64_t element = 0;
  write_element(&element, dtype, number);
  return read_element(&element, dtype);
}

double greatest_finite(DType dtype) {
  // Its bits come just before those that an overflow gives.
  int64_t bits = 0;
  write_element(&bits, dtype, std::numeric_limits<double>::infinity());
  --bits;
  return read_element(&bits, dtype).as<double>();
}

int64_t bits_of(Number number) {
  return number.dtype() == f64 ? std::bit_cast<int64_t>(number.as<double>()) : number.as<int64_t>();
}

}  // namespace fusewright::ir
