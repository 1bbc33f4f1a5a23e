#pragma once

#include <array>
#include <span>

#include "compiler/ir/op_table.h"
#include "compiler/reference/bounds.h"

namespace fusewright::reference {

/// Applies a primitive other than `select` to operands of `dtype`. Operands that are one and the same run are
/// known to hold equal values, however wide their bounds.
Run apply_to_reals(ir::Fn fn, DType dtype, std::span<const Run* const> operands);
Run apply_to_integers(ir::Fn fn, DType dtype, std::span<const Run* const> operands);
inline Run apply_to_runs(ir::Fn fn, DType dtype, std::span<const Run* const> operands) {
  return (is_floating(dtype) ? apply_to_reals : apply_to_integers)(fn, dtype, operands);
}
inline Run apply_to_runs(ir::Fn fn, DType dtype, const Run& a, const Run& b) {
  return apply_to_runs(fn, dtype, std::array{&a, &b});
}

Run select(DType dtype, const Run& condition, const Run& a, const Run& b);
Run cast(const Run& operand, DType from, DType to, bool rounds);
/// Between a float and the integer of its width.
Run bitcast(const Run& operand, DType from, DType to);

/// Builds a run from one `Real`, `Integer` or `Cell` for each position.
template <class F>
Run generate(size_t count, const F& element) {
  Run run(count);
  for (size_t i = 0; i < count; ++i) {
    if constexpr (std::is_same_v<decltype(element(i)), Real>) {
      run[i].real = element(i);
    } else if constexpr (std::is_same_v<decltype(element(i)), Integer>) {
      run[i].integer = element(i);
    } else {
      run[i] = element(i);
    }
  }
  return run;
}

}  // namespace fusewright::reference
