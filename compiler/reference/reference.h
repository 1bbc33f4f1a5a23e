#pragma once

// The reference interpreter: the unsimplified graph in f64, with exact integers, and with 16-bit values
// rounded where they are cast or returned. It shares no code with the passes or the emitters.

#include <functional>
#include <optional>
#include <span>

#include "compiler/ir/graph.h"

namespace fusewright::reference {

/// An argument of the graph: host memory with the `Input` node's type and shape, or a number.
struct Argument {
  const void* data = nullptr;
  Strides strides = {};
  Number number = {};
};

/// An output of the graph in host memory, to be checked.
struct Output {
  const void* data;
  Strides strides;
};

/// Every element of one output, in row-major order.
std::vector<Number> evaluate(const ir::Graph& graph, std::span<const Argument> arguments, int output);

/// The caller's way to do independent pieces of work at once.
struct Workers {
  int count = 1;
  /// Calls `work` with each number below `pieces`.
  std::function<void(int64_t pieces, const std::function<void(int64_t)>& work)> share = [](int64_t pieces,
                                                                                           const auto& work) {
    for (int64_t piece = 0; piece < pieces; ++piece) work(piece);
  };
};

struct CheckOptions {
  bool eager = false;           ///< Allows a rounding after every operation.
  int64_t max_elements = 4096;  ///< Larger outputs are checked on sampled runs, the first and last included.
  Workers workers = {};
  /// Gives up on an output whose first or last element takes more than a moment, as a sum over a large tensor
  /// does.
  bool is_quick = false;
};

/// How much of one output a check has pinned down.
struct Coverage {
  int64_t compared = 0;
  int64_t unchecked = 0;  ///< Those of them whose bounds are too wide to show a fault.
  bool was_given_up = false;
};

/// Describes the first element that lies outside the bounds that the reference carries for it, if any does.
/// `coverage` gets an entry for each output up to there.
std::optional<std::string> find_mismatch(const ir::Graph& graph, std::span<const Argument> arguments,
                                         std::span<const Output> outputs, const CheckOptions& options,
                                         std::vector<Coverage>* coverage = nullptr);

}  // namespace fusewright::reference
