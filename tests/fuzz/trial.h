#pragma once

// One call of a function, and everything that is checked about it.

#include <fusewright/function.h>

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/launch.h"
#include "compiler/reference/reference.h"
#include "compiler/target.h"
#include "fuzz/memory.h"

namespace fusewright::fuzz {

using Input = std::variant<Placement, Number>;

struct Trial {
  Function function;
  std::vector<Input> inputs;
  std::vector<Placement> cotangents = {};  ///< If there are any, `vjp` runs after the forward.
  std::vector<Placement> outputs = {};     ///< If there are any, the last call goes `into` them.
  std::optional<Function> model = {};      ///< What the reference evaluates, if not `function` itself.
  std::vector<int> wrt = {};               ///< For `vjp`.
};

/// Runs the trial. Describes a result outside the reference's bounds, outputs that disagree, a changed guard
/// or input, a second call that differs from the first, or an exception. Adds what the reference saw
/// to `coverage`.
std::optional<std::string> find_fault(const Trial& trial, Device device,
                                      std::vector<reference::Coverage>* coverage = nullptr);

/// The launches, for aligned inputs and new outputs.
/// Throws if a kernel reads what no earlier one has written.
std::vector<Launch> launches_of(const Trial& trial, const Target& target);

}  // namespace fusewright::fuzz
