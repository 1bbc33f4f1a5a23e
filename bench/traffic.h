#pragma once

// The bytes that a call cannot avoid moving.

#include <fusewright/argument.h>

namespace fusewright::bench {

struct Traffic {
  int64_t read = 0;
  int64_t written = 0;
  bool in_place = false;  ///< Every output is also an input.

  int64_t total() const { return read + written; }
};

/// A dense tensor's size, with repeated elements counted once. A tensor with gaps counts the whole sectors
/// (GPU) or cache lines (CPU) that it touches. The strides are explicit.
int64_t touched_bytes(const Spec& spec);

/// Each output once, and each input once however often it is passed.
Traffic traffic_of(const std::vector<Argument>& arguments, const std::vector<Tensor>& outputs);

}  // namespace fusewright::bench
