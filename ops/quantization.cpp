#include <fusewright/gradients.h>
#include <fusewright/math.h>
#include <fusewright/quantization.h>
#include <fusewright/reductions.h>
#include <fusewright/views.h>

#include <bit>
#include <cmath>
#include <limits>

#include "compiler/ir/shape.h"
#include "ops/builder.h"
#include "ops/checks.h"
#include "ops/promotion.h"

namespace fusewright {

using namespace ops;

namespace {

struct FormatInfo {
  std::string_view name;
  DType element;    // In memory. A u8 holds two elements.
  double greatest;  // The element that a block's greatest magnitude is scaled to.
  DType scale = f32;
  int64_t block = 0;  // Along the last axis, if the format fixes it.
};

const FormatInfo& format_info(Format format) {
  static constexpr FormatInfo kFormats[] = {
      {"int8", i8, 127},
      {"int4", u8, 7},
      {"fp8_e4m3", f8_e4m3, 448},
      {"fp8_e5m2", f8_e5m2, 57344},
      {"mxfp8", f8_e4m3, 448, f8_e8m0, 32},
      {"mxfp4", u8, 6, f8_e8m0, 32},
      {"nvfp4", u8, 6, f8_e4m3, 16},
  };
  auto position = static_cast<size_t>(format);
  if (position >= std::size(kFormats)) fail("there is no format number {}", position);
  return kFormats[position];
}

void require_pairs(Value x) {
  if (x.shape().empty() || x.shape().back() % 2 != 0)
    fail("packs pairs along the last axis, which must be even, got {}", describe(x));
}

// From i32s whose low four bits are the codes.
Value pack_nibbles(Value codes) {
  Shape shape = codes.shape();
  shape.back() /= 2;
  shape.push_back(2);
  Value pairs = reshape(codes & 15, shape);
  return convert(select(pairs, -1, 0) | select(pairs, -1, 1) << 4, u8);
}

// As i32s whose low four bits are the codes.
Value unpack_nibbles(Value bytes) {
  if (bytes.dtype() != u8 || bytes.shape().empty())
    fail("needs packed pairs in a u8 with axes, got {}", describe(bytes));
  Shape shape = bytes.shape();
  shape.back() *= 2;
  Value word = unsqueeze(convert(bytes, i32), -1);
  return reshape(where(arange(2) == 0, word, word >> 4), shape);
}

// Each axis of a tensor, split into its blocks and the positions within one.
class Blocks {
 public:
  // `block` has an extent for each axis.
  Blocks(const Shape& shape, const Shape& block) : shape_(shape) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      int64_t count = block[axis] == shape[axis] ? 1 : shape[axis] / block[axis];
      counts_.push_back(count);
      // Axes of extent 1 are left out, to stay within the greatest rank.
      if (count != 1) split_.push_back(count), scales_.push_back(count);
      if (block[axis] != 1)
        within_.push_back(split_.size()), split_.push_back(block[axis]), scales_.push_back(1);
    }
  }

  const Shape& counts() const { return counts_; }

  Value greatest_magnitude(Value x) const {
    if (ir::numel(shape_) == 0) return filled(0, x.dtype(), counts_);
    return reshape(within_.empty() ? abs(x) : amax(abs(reshape(x, split_)), within_), counts_);
  }

  // Combines each element with its block's scale.
  Value scaled(Value x, Value scale, Value (*combine)(Value, Value)) const {
    return reshape(combine(reshape(x, split_), reshape(expand(scale, counts_), scales_)), shape_);
  }

 private:
  Shape shape_, counts_, split_, scales_;
  std::vector<int> within_;
};

Blocks blocks_of_size(Value x, Shape block) {
  const Shape shape = x.shape(), asked = block;
  bool fits = block.size() <= shape.size();
  if (fits) block.insert(block.begin(), shape.size() - block.size(), 1);
  for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
    fits = block[axis] == -1 || (block[axis] > 0 && shape[axis] % block[axis] == 0);
    if (block[axis] == -1) block[axis] = shape[axis];
  }
  if (!fits) fail("blocks of [{}] do not divide {}; pad it first", fmt::join(asked, ","), describe(x));
  return {shape, block};
}

// The blocks that the elements of `scale` cover.
Blocks blocks_under(Value x, Value scale) {
  Shape block = x.shape(), counts = scale.shape();
  bool fits = counts.size() <= block.size();
  for (size_t back = 1; fits && back <= counts.size(); ++back) {
    int64_t &extent = block.end()[-back], count = counts.end()[-back];
    fits = count == extent || (count > 0 && extent % count == 0 && (extent > 0 || count == 1));
    if (fits) extent = count == extent ? 1 : extent / count;
  }
  if (!fits) fail("the scale {} does not divide {} into blocks", describe(scale), describe(x));
  return {x.shape(), block};
}

Blocks blocks_for(Value x, const FormatInfo& format, const Shape& block, std::optional<Value> scale) {
  if (format.block != 0 && !block.empty() &&
      (block.back() != format.block || ir::numel(block) != format.block))
    fail("{} has blocks of {} along the last axis, got [{}]", format.name, format.block,
         fmt::join(block, ","));
  if (format.block == 0 && block.empty()) return blocks_under(x, scale.value_or(1));
  Blocks blocks = blocks_of_size(x, format.block != 0 ? Shape{format.block} : block);
  if (scale && !ir::broadcasts(scale->shape(), blocks.counts())) {
    fail("the scale of {} must broadcast to [{}], got {}", describe(x), fmt::join(blocks.counts(), ","),
         describe(*scale));
  }
  return blocks;
}

// A block's whole factor, in f32.
Value factor_of(Value scale, Format format, std::optional<Value> tensor_scale) {
  if (!tensor_scale) return convert(scale, f32);
  if (format != Format::nvfp4) fail("only nvfp4 has a tensor scale; pass it as the scale");
  require_single("the tensor scale", *tensor_scale);
  return convert(scale, f32) * convert(*tensor_scale, f32);
}

Value scale_for(Value peak, const FormatInfo& format, std::optional<Value> tensor_scale) {
  if (format.scale == f8_e8m0) {
    // The OCP microscaling specification: the peak's exponent less that of the greatest element.
    Value exponent = bitcast(peak, i32) >> 23 & 0xff;
    Value code = where(exponent == 0xff, 0xff, maximum(exponent - std::ilogb(format.greatest), 0));
    return bitcast(convert(code, u8), f8_e8m0);
  }
  Value scale = peak / format.greatest;
  // A normal scale is exact enough that no element overflows, and it spares a block of zeros 0 / 0.
  if (format.scale == f32) return maximum(scale, std::numeric_limits<float>::min());
  if (tensor_scale) scale = where(peak == 0, 0, scale / convert(*tensor_scale, f32));
  return cast(scale, format.scale, {.saturate = true});
}

}  // namespace

Value pack_fp4(Value x) {
  return movement("pack_fp4", {x}, [&] {
    require_pairs(x);
    // Beside this number an f32 has no fraction, so each sum rounds once and leaves a code in its low bits.
    // The codes lie on three lines, of which the lowest is right. As integers, NaN is above them all.
    constexpr float kRounder = 0x1.8p23;
    Value v = convert(x, f32), size = abs(v);
    auto bits = [](Value sum) { return bitcast(sum, i32); };
    Value code = minimum(minimum(bits(size * 2 + kRounder), bits(size + (kRounder + 2))),
                         minimum(bits(size * 0.5 + (kRounder + 4)), std::bit_cast<int32_t>(kRounder + 7)));
    return pack_nibbles(code | (bitcast(v, i32) >> 28 & 8));
  });
}

Value unpack_fp4(Value bytes, DType dtype) {
  return call("unpack_fp4", {bytes}, [&] {
    Value codes = unpack_nibbles(bytes), size = codes & 7;
    // From 1 on, a code is the top of an f32 but for the bias. Below that it is 0 or a half.
    Value bits = where(size < 2, size * std::bit_cast<int32_t>(0.5f), (size + 252) << 22);
    return convert(bitcast(bits | (codes & 8) << 28, f32), dtype);
  });
}

Quantized quantize(Value x, Format format, const QuantizeOptions& options) {
  Values results = movement("quantize", given({x, options.scale, options.tensor_scale}), [&] {
    const FormatInfo& about = format_info(format);
    require_floating(x);
    if (about.element == u8) require_pairs(x);
    Value v = convert(x, f32);
    Blocks blocks = blocks_for(x, about, options.block, options.scale);
    Value scale = options.scale
                      ? convert(*options.scale, about.scale)
                      : detach(scale_for(blocks.greatest_magnitude(v), about, options.tensor_scale));
    if (about.block != 0 || !options.block.empty()) {
      scale = expand(scale, blocks.counts());
    } else if (!options.scale) {
      scale = reshape(scale, {});
    }

    Value factor = factor_of(scale, format, options.tensor_scale);
    // An 8-bit scale may underflow, and its block is then zeros.
    if (about.scale == f8_e4m3) factor = where(factor == 0, std::numeric_limits<double>::infinity(), factor);
    // The reciprocal of a power of two is exact.
    Value q = about.scale == f8_e8m0 ? blocks.scaled(v, 1 / factor, operator*)
                                     : blocks.scaled(v, factor, operator/);
    if (format == Format::int8) return Values{convert(round(q), i8), scale};
    if (format == Format::int4) return Values{pack_nibbles(convert(clamp(round(q), -8, 7), i32)), scale};
    if (about.element == u8) return Values{pack_fp4(q), scale};
    return Values{cast(q, about.element, {.saturate = true}), scale};
  });
  return {results[0], results[1]};
}

Value dequantize(Value q, Value scale, Format format, const DequantizeOptions& options) {
  return movement("dequantize", given({q, scale, options.tensor_scale}), [&] {
    const FormatInfo& about = format_info(format);
    if (q.dtype() != about.element) fail("{} is held as {}, got {}", about.name, about.element, describe(q));
    // Bytes that hold a scale's bits would pass for numbers.
    if (!is_number(scale) && !is_floating(scale.dtype()))
      fail("the scale must be of a float type, got {}; bitcast it to {}", describe(scale), about.scale);
    if (!is_floating(options.dtype)) fail("gives a float type, not {}", options.dtype);
    Value v = format == Format::int4 ? convert(unpack_nibbles(q) << 28 >> 28, f32)
              : about.element == u8  ? unpack_fp4(q)
                                     : convert(q, f32);
    Value y =
        blocks_for(v, about, {}, scale).scaled(v, factor_of(scale, format, options.tensor_scale), operator*);
    return is_storage_only(options.dtype) ? convert(y, options.dtype) : promote(y, options.dtype);
  });
}

}  // namespace fusewright
