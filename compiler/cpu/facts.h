#pragma once

// What is known of a step's values whatever the inputs are. A kernel leaves out the instructions for cases
// that cannot arise, and gets the same bits as with them.

#include "compiler/cpu/arithmetic.h"
#include "compiler/fusion/body.h"

namespace fusewright::cpugen {

struct Facts {
  /// Each bound also admits a NaN. A -0 counts as negative.
  bool is_never_negative = false, is_never_positive = false, is_at_most_one = false;
  /// Its only use is in a sum with a constant of at least 1, in which tiny values are lost.
  bool is_added_to_one = false;
  LowBits low_bits = LowBits::any;
  /// It comes from outside and is the same in every lane, so its NaN is cheaply replaced by a plain one.
  bool takes_plain_nan = false;
};

/// One for each step.
std::vector<Facts> find_facts(const fusion::Body& body, fusion::AxisSet lane_axes);

}  // namespace fusewright::cpugen
