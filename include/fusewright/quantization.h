#pragma once

// Quantisation: few bits for each element, and a scale that a block of elements shares.

#include <fusewright/value.h>

#include <cstdint>
#include <optional>

namespace fusewright {

/// Rounds to E2M1, whose magnitudes are 0, 0.5, 1, 1.5, 2, 3, 4 and 6, with ties to even and saturation. Each
/// pair along the last axis becomes a `u8`, with the even element in the low half.
Value pack_fp4(Value x);
Value unpack_fp4(Value bytes, DType dtype = f32);

enum class Format : uint8_t {
  int8,
  int4,  ///< Pairs in two's complement, packed as by `pack_fp4`.
  fp8_e4m3,
  fp8_e5m2,
  mxfp8,  ///< E4M3 in blocks of 32, with an `f8_e8m0` scale.
  mxfp4,  ///< Packed E2M1 in blocks of 32, with an `f8_e8m0` scale.
  nvfp4,  ///< Packed E2M1 in blocks of 16, with an `f8_e4m3` scale.
};

struct QuantizeOptions {
  /// The extents, along the last axes, of the elements that share a scale; -1 is a whole axis. Left empty, it
  /// is the format's own block, or else what a given scale covers, or else the whole tensor.
  Shape block = {};
  /// By default it is found from each block's greatest magnitude.
  std::optional<Value> scale = {};
  /// For `nvfp4`, a single value that multiplies every block's scale.
  std::optional<Value> tensor_scale = {};
};

struct Quantized {
  Value q;
  Value scale;  ///< Has x's extents divided by the block's. It is 0-d for the whole tensor.
};

/// q and scale such that x is nearly q * scale. Elements beyond the format's range saturate.
Quantized quantize(Value x, Format format, const QuantizeOptions& options = {});

struct DequantizeOptions {
  DType dtype = f32;
  std::optional<Value> tensor_scale = {};
};
/// q * scale. The block follows from their shapes.
Value dequantize(Value q, Value scale, Format format, const DequantizeOptions& options = {});

}  // namespace fusewright
