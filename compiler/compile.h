#pragma once

// The whole compiler, from a traced graph to kernel source. It touches no device and does no I/O.

#include <optional>

#include "compiler/fusion/partition.h"
#include "compiler/launch.h"
#include "compiler/target.h"

namespace fusewright {

/// What the compiler knows of a tensor's memory beyond the graph's types and shapes.
struct Memory {
  Strides strides;
  int misalignment = 0;
  std::vector<int> same_as = {};  ///< For an output: the arguments that are the very same view.
};

struct Request {
  std::string name;
  bool eager = false;
  Target target;
  std::vector<Memory> arguments;               ///< Empty for a number.
  std::optional<std::vector<Memory>> outputs;  ///< The caller's, or none if the call makes its own.
};

/// What a place in `kFaultBuffer` stands for.
struct IndexCheck {
  std::string operation;
  int64_t extent;
};

/// Buffers are numbered through the arguments, then the outputs, then the temporaries.
struct Program {
  ir::Graph graph;  ///< After the passes.
  int argument_count = 0;
  std::vector<passes::Layout> outputs;
  std::vector<fusion::Temporary> temporaries;
  std::vector<fusion::Group> groups;  ///< What the launches compute, for people to read.
  std::vector<Launch> launches;
  std::vector<IndexCheck> index_checks;
  /// The least that it could move: what it needs of each input, and each output, once.
  int64_t floor_bytes = 0;

  int first_temporary() const { return argument_count + static_cast<int>(outputs.size()); }
  const fusion::Temporary& temporary(int buffer) const { return temporaries[buffer - first_temporary()]; }
};

Program compile(const ir::Graph& traced, const Request& request);

/// Users' text as an identifier, which is also safe in a comment and as a file name.
std::string identifier_for(std::string_view name);

}  // namespace fusewright
