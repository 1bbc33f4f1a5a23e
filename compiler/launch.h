#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "compiler/ir/shape.h"

namespace fusewright {

/// The alignment, in bytes, of every allocation, and the most that is tracked for the caller's memory: that
/// of a GPU's vector load.
inline constexpr int kMaxAlignment = 16;
/// Well above what the limit on a kernel's size allows.
inline constexpr size_t kMaxParameters = 1024;

/// What a target calls the scratch memory of the body that it is writing.
inline constexpr int kScratchBuffer = -1;
/// An i64 for each of the program's `index_checks`. A kernel leaves an index there that is out of range,
/// which is never 0.
inline constexpr int kFaultBuffer = -2;

/// One kernel parameter. The runtime fills in a 64-bit slot for each; a narrower one uses the low bytes.
struct Parameter {
  enum class Kind : uint8_t {
    fixed,   ///< `value` itself.
    buffer,  ///< The address of buffer `index`, plus `value` bytes.

    number,  ///< The call's argument `index`, as the bits of an f64 or an i64; a boolean is 0 or 1.
  };

  Kind kind;
  int index;
  int64_t value;
};

/// The pieces of a CUDA kernel, which becomes a source of its own or a task of a shared launch.
struct KernelText {
  std::string comment;
  std::vector<std::string> names, declarations;  ///< Of its parameters.
  std::string statements;
  int max_threads, min_blocks;  ///< Its launch bounds. The second is 0 if it has none.
  int shared_bytes;             ///< Static.
  int cluster_blocks = 0;
  bool may_share_a_launch = false;
  bool runs_backwards = false;  ///< Its first block takes the end of its tensors.
  std::string preamble = {};    ///< Definitions that it needs, beyond the helpers.
  bool operator==(const KernelText&) const = default;
};

/// One run of one kernel. A CUDA kernel takes the parameters in order, on a 1-d grid. A CPU kernel is
/// `void name(const int64_t* slots, int64_t first_block, int64_t last_block)`, and does the blocks in that
/// half-open range; how the blocks are dealt to threads never changes the result.
struct Launch {
  std::string name;
  std::string source;    ///< Holds no extent or stride beyond the schedule's bucket, so shapes share it.
  std::string schedule;  ///< One line for the plan.
  std::vector<Parameter> parameters;
  int64_t blocks = 1;
  int threads = 1;  ///< CUDA: per block. CPU: the most that the work is large enough to pay for.
  int64_t bytes = 0;
  std::vector<int> groups = {};    ///< Those of the program whose work it does.
  std::vector<int> allocate = {};  ///< The temporary buffers that it is the first to use.
  std::vector<int> release = {};   ///< Those that no later launch uses.
  int shared_bytes = 0;            ///< CUDA: dynamic shared memory for each block.
  bool cooperative = false;        ///< CUDA: all blocks run at once, so they may wait for each other.
  bool starts_early =
      false;  ///< CUDA: it may start before the kernel ahead of it ends, and then waits itself.
  /// CPU: a run of blocks costs less when it is done in one piece, so each thread should take only one.
  bool prefers_long_runs = false;
  double busy_lanes = 1;  ///< The share of its vectors' lanes that have an element to work on.
  std::shared_ptr<const KernelText> text = {};  ///< CUDA: only until `source` is made of it.
};

/// Where partial results begin in scratch memory: a split reduction's by step, a side reduction's by store.
using PartialOffsets = std::map<int, int64_t>;

/// What a target makes of one body.
struct Launches {
  std::vector<Launch> list;
  int64_t scratch_bytes = 0;  ///< Uninitialised memory through which they pass partial results.

  /// Takes `bytes` more of it, keeping what follows aligned, and returns where they begin.
  int64_t reserve(int64_t bytes) {
    return std::exchange(scratch_bytes, scratch_bytes + ir::round_up(bytes, kMaxAlignment));
  }
};

}  // namespace fusewright
