#pragma once

#include <cstdint>

namespace fusewright {

inline constexpr int kOldestSm = 75;
/// The one generation whose clusters have been measured.
inline constexpr int kClusterSm = 90;

/// All that the compiler knows of a device, and of how it may be used.
struct Target {
  enum class Kind { cpu, cuda };

  Kind kind = Kind::cpu;
  int vector_bytes = 32;           ///< CPU: 16, 32 (AVX2) or 64 (AVX-512).
  int sm = 90;                     ///< CUDA: the compute capability, times ten.
  int multiprocessors = 132;       ///< CUDA.
  bool has_clusters = false;       ///< CUDA: blocks can share a row, as on sm_90.
  bool overlaps_launches = false;  ///< CUDA: a kernel can start while the one before it ends.
  /// CUDA: the shared memory that a block of a cooperative launch may have, or 0 if there can be none.
  int grid_shared_bytes = 0;
  /// CUDA: a kernel that moves this much gains more from constants in its source than from sharing that with
  /// other row lengths.
  int64_t tailored_bytes = 8 << 20;
  /// CPU: an output this large is unlikely to be in cache when it is next read.
  int64_t uncached_bytes = 16 << 20;

  /// Asked for by the function: the order in which a row is merged must not depend on the batch.
  bool batch_invariant = false;
  /// That order may also follow from these facts about the function's arguments and outputs. A kernel's own
  /// operands would not do, since the batch decides which reductions share it.
  struct Signature {
    bool is_narrow = false;     ///< Some argument is of a float type of under four bytes.
    bool is_light = false;      ///< The tensors are few, so a thread has the registers for more of each.
    bool returns_rows = false;  ///< Some output has rows like those of the widest argument.
  } signature = {};

  bool is_cuda() const { return kind == Kind::cuda; }
};

}  // namespace fusewright
