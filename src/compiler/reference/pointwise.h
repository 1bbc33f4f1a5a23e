#pragma once

#include <span>

#include "compiler/ir/op_table.h"
#include "compiler/reference/bounds.h"

namespace fusewright::reference {

/// Applies a primitive other than `select` to operands of `dtype`. Operands that are one and the same run are
/// known to hold equal values, however wide their bounds.
Run apply_to_reals(ir::Fn fn, DType dtype, std::span<const Run* const> operands);
Run apply_to_integers(ir::Fn fn, DType dtype, std::span<const Run* const> operands);

Run select(DType dtype, const Run& condition, const Run& a, const Run& b);
Run cast(const Run& operand, DType from, DType to, bool rounds);

/// Builds a run from one value for each position.
template <class F>
Run generate(size_t count, const F& element) {
  Run run(count);
  for (size_t i = 0; i < count; ++i) {
    if constexpr (std::is_same_v<decltype(element(i)), Real>) {
      run[i].real = element(i);
    } else {
      run[i].integer = element(i);
    }
  }
  return run;
}

}  // namespace fusewright::reference
