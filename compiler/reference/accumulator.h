#pragma once

#include <memory>
#include <span>

#include "compiler/ir/op_table.h"
#include "compiler/reference/bounds.h"

namespace fusewright::reference {

/// Reduces one row, given in order, to bounds that hold for a kernel that merges it in another order.
class Accumulator {
 public:
  virtual ~Accumulator() = default;
  virtual void add(std::span<const Cell> elements) = 0;
  virtual Cell result() const = 0;
};

/// `dtype` is the elements' type, and `count` the row's length.
std::unique_ptr<Accumulator> make_accumulator(ir::Combiner combiner, DType dtype, int64_t count);

}  // namespace fusewright::reference
