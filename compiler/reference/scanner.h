#pragma once

#include "compiler/reference/bounds.h"

namespace fusewright::reference {

/// Steps through one channel of a scan. Its bounds hold for a kernel that walks the steps in turn, and for
/// one that summarises stretches of them first.
class Scanner {
 public:
  Scanner(DType dtype, Cell initial);

  void step(Cell gate, Cell input, Integer reset);
  Cell state() const;

 private:
  using Wide = long double;

  void restart(Cell state);
  void step_reals(const Real& gate, const Real& input);

  DType dtype_;
  Integer integer_ = {};
  Wide value_ = 0, low_ = 0, high_ = 0;  // Without the scan's own roundings.
  bool is_unknown_ = false;
  int64_t steps_ = 0;
  Wide magnitude_ = 0;  // The state, if nothing had cancelled.
  Wide peak_ = 0;       // The greatest magnitude so far.
  Wide drift_ = 0;      // What the roundings along the way may have come to.
  Wide growth_ = 1;     // The greatest product of the latest gates.
  bool gates_overflowed_ = false;
  bool is_either_zero_ = false;
};

}  // namespace fusewright::reference
