#pragma once

// Reductions as the skeletons see them: a state, its identity, a merge and a result.

#include "compiler/cpu/code.h"
#include "compiler/ir/op_table.h"

namespace fusewright::cpugen {

/// A few fields, with as many lanes as there are partial results. None is a mask, so each can be stored.
using State = std::vector<Value>;

/// Memory for states, with an array for each field.
struct States {
  std::vector<Element> elements;
  std::vector<Value> arrays;

  States() = default;
  States(const State& like, const std::function<Value(Element)>& allocate);

  State get(const Value& index, int lanes) const;
  void set(const Value& index, const State& state) const;
};

/// How an extreme of floats compares them. The first takes three instructions, and the others one.
enum class Order : uint8_t {
  nan_wins,
  ignores_nan,
  by_bits,  ///< For the greatest of magnitudes, among which a NaN's bits are the greatest.
};

class Combiner {
 public:
  /// `dtype` is that of the elements. With `is_long`, floats carry about twice their precision, so that
  /// the error does not grow with the number of terms.
  Combiner(ir::Combiner kind, DType dtype, bool is_long, Order order = Order::nan_wins,
           Element position = Element::i64);

  State identity(Code& code, int lanes) const;
  /// The state of a vector of elements, from the operands of their `Reduce` step, folded to `lanes`.
  State lift(Operands operands, int lanes) const;
  State merge(const State& a, const State& b) const;
  /// Merges halves of the lanes until `lanes` are left.
  State fold(State state, int lanes) const;
  Value result(const State& state) const;
  /// For a position: whether any of these elements could take the place of those that the state holds.
  Value may_change(const State& state, const Value& elements) const;

 private:
  ir::Combiner kind_;
  DType dtype_, state_type_;
  Order order_;
  Element position_;
  bool compensated_;  ///< The second field of an f64 sum holds what the first has lost to rounding.
};

}  // namespace fusewright::cpugen
