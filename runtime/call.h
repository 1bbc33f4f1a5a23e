#pragma once

// One call of a function: its cache key, its checks, and the program that it needs.

#include <fusewright/function.h>

#include <optional>

#include "compiler/compile.h"
#include "ops/trace.h"
#include "runtime/digest.h"

namespace fusewright::runtime {

struct Call {
  const detail::Definition& definition;
  detail::Arguments arguments;
  std::optional<std::span<const Tensor>> outputs = {};  ///< Those given to `into`.

  /// The function's name, for errors.
  std::string_view name() const;
};

/// Stands for everything that the call's program and its checks depend on.
Digest key_of(const Call& call);

/// The one device of the call's tensors; the CPU if it has none.
Device device_of(const Call& call);

ir::Graph trace(const Call& call);

/// Traces, checks the outputs against what the function returns, and compiles.
Program compile(const Call& call, const Target& target);

}  // namespace fusewright::runtime
