// The narrow types against their specifications, and the formats that are built on them.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "support/ops.h"

namespace fusewright::test {
namespace {

// A float type with a sign, as its specification defines it.
struct Minifloat {
  int fraction_bits, bias;
  int last;  // The greatest finite code.

  double value(int code) const {
    int exponent = code >> fraction_bits;
    double fraction = std::ldexp(code % (1 << fraction_bits), -fraction_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  }

  // The code of the nearest magnitude, ties going to the even one. `last + 1` is an overflow.
  int nearest(double x) const {
    auto passes = [&](int code) {
      double middle = (value(code) + value(code + 1)) / 2;
      return std::abs(x) > middle || (std::abs(x) == middle && code % 2 == 1);
    };
    int code = 0;
    for (int step = 64; step > 0; step /= 2)
      code += code + step <= last + 1 && passes(code + step - 1) ? step : 0;
    return code;
  }
};
constexpr Minifloat kE4m3Type = {3, 7, 0x7e}, kE5m2Type = {2, 15, 0x7b}, kE2m1Type = {1, 1, 7};

Integers bytes_of(const Tensor& tensor) {
  Tensor host = tensor.to(cpu);
  const auto* first = static_cast<const uint8_t*>(host.data());
  return {first, first + host.numel() * size_of(host.dtype())};
}

class NarrowTypes : public OpsTest {
 protected:
  static Tensor every_value(DType dtype) {
    Tensor x = empty({int64_t{1} << 8 * size_of(dtype)}, dtype);
    for (int64_t bits = 0; bits < x.numel(); ++bits)
      std::memcpy(static_cast<char*>(x.data()) + bits * size_of(dtype), &bits, size_of(dtype));
    return x.to(device());
  }

  // Every value and rounding boundary of the narrow types is a bf16, and here has its two neighbours too.
  static Tensor every_boundary() {
    std::vector<float> values;
    for (uint32_t top = 0; top < 0x10000; top += 8) {
      for (int off : {-1, 0, 1}) values.push_back(std::bit_cast<float>((top << 16) + off));
    }
    return tensor(values, {std::ssize(values)}, f32, device());
  }
};
ON_EVERY_DEVICE(NarrowTypes);

TEST_P(NarrowTypes, EveryConversionRoundsAsItsSpecificationSays) {
  Function narrow = define([](Value x) {
    return Values{cast(x, f8_e4m3),         cast(x, f8_e4m3, {true}), cast(x, f8_e5m2),
                  cast(x, f8_e5m2, {true}), cast(x, f8_e8m0),         pack_fp4(x)};
  });
  for (const Tensor& input : {every_value(f16), every_value(bf16), every_boundary()}) {
    Reals x = reals(input);
    std::vector<Integers> y;
    for (const Tensor& output : Tensors(narrow(input))) y.push_back(bytes_of(output));
    for (size_t i = 0; i < x.size(); ++i) {
      int64_t nibble = y[5][i / 2] >> i % 2 * 4 & 15;
      Integers actual = {y[0][i], y[1][i], y[2][i], y[3][i], y[4][i], nibble};
      Integers expected = {0xff, 0xff, 0xff, 0xff, 0xff, 15};
      if (std::isnan(x[i])) {
        for (int64_t& code : actual) code |= &code == &actual.back() ? 8 : 0x80;
      } else {
        int sign = std::signbit(x[i]), e4m3 = kE4m3Type.nearest(x[i]), e5m2 = kE5m2Type.nearest(x[i]);
        // PyTorch takes ties up, except between the first two codes, where it takes all but the first up.
        double size = std::abs(x[i]);
        int power = size <= 0x1p-127  ? 0
                    : size < 0x1p-126 ? 1
                                      : std::ilogb(std::min(size, 0x1p128) / 0.75) + 127;
        expected = {sign << 7 | e4m3,
                    sign << 7 | std::min(e4m3, 0x7e),
                    sign << 7 | e5m2,
                    sign << 7 | std::min(e5m2, 0x7b),
                    power,
                    sign << 3 | std::min(kE2m1Type.nearest(x[i]), 7)};
      }
      ASSERT_EQ(actual, expected) << fmt::format("{} {}", input.dtype(), x[i]);
    }
  }
}

TEST_P(NarrowTypes, EveryCodeWidensExactly) {
  Tensors y = run({every_value(f8_e4m3), every_value(f8_e5m2), every_value(f8_e8m0), every_value(u8)},
                  [](const Values& v) {
                    return Values{cast(v[0], f32), cast(v[1], f32), cast(v[2], f32), unpack_fp4(v[3], bf16)};
                  });
  Reals e4m3, e5m2, e8m0, e2m1;
  for (int byte = 0; byte < 256; ++byte) {
    int code = byte & 0x7f;
    double sign = byte > 0x7f ? -1 : 1;
    e4m3.push_back(sign * (code <= 0x7e ? kE4m3Type.value(code) : kNan));
    e5m2.push_back(sign * (code <= 0x7b ? kE5m2Type.value(code) : code == 0x7c ? kInf : kNan));
    e8m0.push_back(byte < 0xff ? std::ldexp(1, byte - 127) : kNan);
    for (int nibble : {byte & 15, byte >> 4})
      e2m1.push_back((nibble & 8 ? -1 : 1) * kE2m1Type.value(nibble & 7));
  }
  EXPECT_TRUE(Exactly(y[0], e4m3));
  EXPECT_TRUE(Exactly(y[1], e5m2));
  EXPECT_TRUE(Exactly(y[2], e8m0));
  EXPECT_TRUE(Exactly(y[3], e2m1));
}

TEST_P(NarrowTypes, BitcastKeepsEveryBitBetweenMemoryAndIntegers) {
  for (auto [real, whole] : {std::pair{f16, i16}, {bf16, i16}, {f8_e4m3, u8}, {f8_e5m2, i8}}) {
    Tensors y = run({every_value(real), every_value(whole)}, [real, whole](Value x, Value n) {
      return Values{bitcast(x, whole), bitcast(n, real), bitcast(bitcast(n, real), whole)};
    });
    for (const Tensor& result : y) EXPECT_TRUE(bytes_of(result) == bytes_of(every_value(whole))) << real;
  }
  Tensors y = run({list({1, -2})},
                  [](Value x) { return Values{bitcast(x * 2, i32), bitcast(cast(x, bf16) * 1.001, i16)}; });
  EXPECT_EQ(integers(y[0]), (Integers{0x40000000, -0x3f800000}));
  EXPECT_EQ(integers(y[1]), (Integers{0x3f80, -0x4000}));
}

TEST_P(NarrowTypes, ABooleanIsTrueForAnyByteButZero) {
  Tensor bytes = every_value(u8), flags = view(bytes.data(), {16, 16}, {16, 1}, boolean, device());
  for (const Tensor& x : {flags, flags.transpose(0, 1), flags.slice(1, 0, 15, 3)}) {
    Tensors y = run({x}, [](Value b) {
      return Values{cast(b, f32), contiguous(b), !b, b == true, sum(b, 1), cumsum(b, 1), pad(b, {1, 0})};
    });
    Reals expected(x.numel(), 1);
    expected[0] = 0;
    EXPECT_TRUE(Exactly(y[0], expected));
    EXPECT_EQ(integers(y[2]).back(), 0);
  }
}

class Quantization : public OpsTest {
 protected:
  static void expect_refusal(const Shape& shape, const Lambda& lambda, const std::string& text) {
    EXPECT_THAT([&] { define(lambda)(sample(shape)); }, FailsWith(text));
  }
};
ON_EVERY_BACKEND(Quantization);

TEST_P(Quantization, StorageTypesAreSelectedMovedAndDifferentiatedButNotComputedWith) {
  Tensors y = run({list({17, 19, -1000})}, [](Value x) {
    Value q = cast(x, f8_e4m3, {.saturate = true});
    Value moved = cat({where(x > 18, 0.3, q), flip(q, 0)});
    return Values{moved, grad(sum(cast(moved, f32)), x), cast(cast(x, i32), i8, {.saturate = true})};
  });
  EXPECT_TRUE(Exactly(y[0], {16, 0.3125, -448, -448, 20, 16}));
  EXPECT_EQ(integers(y[1]), (Integers{2, 1, 0}));
  EXPECT_EQ(integers(y[2]), (Integers{17, 19, -128}));
  expect_refusal(
      {2}, [](Value x) { return Values{cast(x, f8_e5m2) * 2}; },
      "mul: f8_e5m2[2] is of a storage type; cast");
  expect_refusal({2}, [](Value x) { return Values{bitcast(x, i16)}; }, "bitcast: cannot read f32[2] as i16");
}

TEST_P(Quantization, ScalesCoverTheTensorARowOrABlock) {
  Tensor x = tensor({1, -7, 3.5, 0.5, 14, 3, 0, 0}, {2, 4}, f32, device());
  Tensors y = run({x}, [](Value v) {
    auto [whole, of_whole] = quantize(v, Format::fp8_e4m3);
    auto [rows, of_rows] = quantize(v, Format::int4, {.block = {-1}});
    auto [tiles, of_tiles] = quantize(v, Format::fp8_e5m2, {.block = {2, 2}});
    return Values{whole,
                  of_whole,
                  rows,
                  of_rows,
                  dequantize(rows, of_rows, Format::int4),
                  of_tiles * 57344,
                  dequantize(tiles, of_tiles, Format::fp8_e5m2),
                  quantize(v, Format::int8, {.scale = 0.1}).q};
  });
  EXPECT_TRUE(Exactly(y[0], {32, -224, 112, 16, 448, 96, 0, 0}));
  EXPECT_EQ(y[1].shape(), Shape{});
  EXPECT_TRUE(Exactly(y[1], {1.0 / 32}));
  EXPECT_EQ(integers(y[2]), (Integers{0x91, 0x04, 0x27, 0x00}));
  EXPECT_EQ(y[3].shape(), (Shape{2, 1}));
  EXPECT_EQ(integers(y[4]), (Integers{1, -7, 4, 0, 14, 4, 0, 0}));
  EXPECT_TRUE(Exactly(y[5], {14, 3.5}));
  EXPECT_TRUE(Exactly(y[6], reals(x)));
  EXPECT_EQ(integers(y[7]), (Integers{10, -70, 35, 5, 127, 30, 0, 0}));
}

TEST_P(Quantization, MicroscaledFormatsFollowTheirSpecifications) {
  Reals values(4 * 32);
  values[0] = 15, values[1] = -2.5, values[64] = kNan, values[96] = kInf;
  Tensors y = run({tensor(values, {4, 32}, f32, device())}, [](Value x) {
    Values results;
    for (Format format : {Format::mxfp8, Format::mxfp4, Format::nvfp4}) {
      auto half = format == Format::nvfp4 ? std::optional<Value>(0.5) : std::nullopt;
      auto [q, scale] = quantize(x, format, {.tensor_scale = half});
      results.insert(results.end(),
                     {scale, slice(dequantize(q, scale, format, {.tensor_scale = half}), 1, 0, 2)});
    }
    return results;
  });
  EXPECT_TRUE(Exactly(y[0], {0x1p-5, 0x1p-127, kNan, kNan}));
  EXPECT_TRUE(Exactly(y[1], {14, -2.5, 0, 0, kNan, kNan, kNan, kNan}));
  EXPECT_TRUE(Exactly(y[2], {2, 0x1p-127, kNan, kNan}));
  EXPECT_TRUE(Exactly(y[3], {12, -2, 0, 0, kNan, kNan, kNan, kNan}));
  EXPECT_TRUE(Exactly(y[4], {5, 0, 0, 0, kNan, 0, 448, 0}));
  EXPECT_TRUE(Exactly(y[5], {15, -2.5, 0, 0, kNan, kNan, 1344, 0}));
}

TEST_P(Quantization, ABlockOfZerosGivesZeros) {
  Tensors y = run({list({0, 0})}, [](Value x) {
    auto [q, scale] = quantize(x, Format::fp8_e4m3);
    return Values{q, scale};
  });
  EXPECT_TRUE(Exactly(y[0], {0, 0}));
  EXPECT_TRUE(Exactly(y[1], {0x1p-126}));
}

TEST_P(Quantization, ANanOrAnInfinitySpoilsOnlyItsOwnBlock) {
  Tensors y = run({tensor({kNan, 1, kInf, 1, 0, -889}, {3, 2}, f32, device())}, [](Value x) {
    Values results;
    for (Format format : {Format::int8, Format::int4, Format::fp8_e4m3}) {
      auto [q, scale] = quantize(x, format, {.block = {-1}});
      results.push_back(dequantize(q, scale, format));
    }
    return results;
  });
  for (const Tensor& back : y) EXPECT_TRUE(Near(back, {kNan, kNan, kNan, kNan, 0, -889}));
}

TEST_P(Quantization, WhatDoesNotFitAFormatIsRefused) {
  expect_refusal(
      {2, 40}, [](Value x) { return Values{quantize(x, Format::mxfp8).q}; },
      "quantize: blocks of [32] do not divide f32[2,40]");
  expect_refusal(
      {2, 3}, [](Value x) { return Values{pack_fp4(x)}; }, "pack_fp4: packs pairs along the last axis");
  expect_refusal(
      {4}, [](Value x) { return Values{dequantize(x, 1.0, Format::int8)}; },
      "dequantize: int8 is held as i8");
  expect_refusal(
      {4}, [](Value x) { return Values{dequantize(cast(x, i8), slice(x, 0, 0, 3), Format::int8)}; },
      "the scale f32[3] does not divide");
}

}  // namespace
}  // namespace fusewright::test
