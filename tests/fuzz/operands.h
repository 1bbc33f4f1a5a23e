#pragma once

// Values of a wanted shape and kind for one step: earlier results made to fit, new arguments, or numbers.

#include "fuzz/tracer.h"

namespace fusewright::fuzz {

class Operands {
 public:
  Operands(Tracer& tracer, int index, Dice& dice)
      : tracer_(tracer), index_(index), step_(tracer.recipe().steps[index]), dice_(dice) {}

  /// `x`, changed as little as will meet the `Needs`.
  Value meeting(unsigned needs, Value x);
  /// A tensor of the shape, and of a type that meets the needs. New ones mostly take `usual` if it does.
  Value tensor(const Shape& shape, unsigned needs, DType usual);
  Value new_tensor(const Shape& shape, DType dtype, std::optional<Fill> fill = {});
  /// A tensor or a number that broadcasts with `x`, and may be larger.
  Value partner(Value x, unsigned needs);
  /// A constant or an argument of this value, or a 0-d tensor of its kind.
  Value single(Number value, std::optional<Fill> fill = {});
  Number draw_number(unsigned needs);
  /// The shape with some of its extents made 1, and perhaps without its first axes.
  Shape thinned(Shape shape);

 private:
  Value earlier();
  Value of_type(unsigned needs, Value x, DType usual);
  DType draw_type(unsigned needs, DType usual);
  Value fitted(Value x, const Shape& shape);
  Value reshaped(Value x, const Shape& shape);
  Value sliced(Value x, int axis, int64_t count);
  Value padded(Value x, int axis, int64_t count);

  Tracer& tracer_;
  int index_;
  const Step& step_;
  Dice& dice_;
};

}  // namespace fusewright::fuzz
