#pragma once

// How a body is run on the CPU, chosen by rules from its shape alone.

#include <string>
#include <vector>

#include "compiler/fusion/body.h"
#include "compiler/target.h"

namespace fusewright::cpugen {

/// A scan's rows are its channels, and its reduced axis is time.
enum class Skeleton : uint8_t {
  map,
  rows,     ///< One row at a time, with lanes along a reduced axis.
  columns,  ///< A strip of rows side by side, with lanes along a kept axis.
};

/// How an index moves from one lane to the next.
enum class Pattern : uint8_t {
  uniform,
  contiguous,
  reversed,
  spaced,      ///< By a stride so small that whole vectors are read, and the lanes picked from them.
  strided,     ///< By a stride that is a parameter.
  transposed,  ///< Contiguous along the tile axis, so read from a transposed copy of the tile.
  periodic,    ///< Folded, and the same in every short run, so read from a copy of the run repeated.
  irregular,   ///< Folded, with a jump between short runs.
};

/// Whether the lanes lie in neighbouring cache lines, by a stride that the source holds.
inline bool is_dense(Pattern pattern) { return pattern >= Pattern::contiguous && pattern <= Pattern::spaced; }
inline bool is_gathered(Pattern pattern) {
  return pattern == Pattern::strided || pattern == Pattern::irregular;
}

/// In shorter runs, the tail matters.
inline constexpr int64_t kMinUnrolledRun = 128;
/// Only shorter runs are folded.
inline constexpr int kMaxFoldedRun = 64;
/// Copies, held values and partial results live on the stack, and should stay in the second-level cache.
inline constexpr int64_t kMaxStackBytes = 512 * 1024;
/// A map works out once for each block this many values that are the same in each run, if runs are this
/// short.
inline constexpr int64_t kMaxHeldByAMap = 32, kMaxRunHeldByAMap = kMaxStackBytes / kMaxHeldByAMap / 8;
/// A strip's long sums take this many terms in their own precision before they are widened.
inline constexpr int kTermsBeforeWidening = 32;
/// The hardware's prefetcher stops at every page and every gap, and falls behind while a core computes.
/// Asking this far ahead covers memory's latency.
inline constexpr int64_t kPrefetchedPoints = 512;

struct Schedule {
  Skeleton skeleton = Skeleton::map;
  int vector_bytes = 0;
  int lanes = 0;   ///< The f32s in a vector, or enough for a narrow strip. Other types have as many.
  int unroll = 1;  ///< Vectors in flight, except in a run's tail.
  int lane_axis = -1;
  bool folded = false;      ///< The lanes run on across the ends of the last axis, along the one before it.
  bool one_vector = false;  ///< A run needs no loop, so a strip's states stay in registers.
  bool fills_one_vector = false;  ///< Nor does it need a mask.
  bool has_short_runs = false;    ///< Tails are a good part of the work.
  bool overlaps_tail = false;     ///< A run's last vector ends where the run does, so memory needs no mask.
  int tile_axis = -1;  ///< Where there are transposed operands, the axis on which they are contiguous.
  int next_axis = -1;  ///< The axis along which one run follows another, if any.
  std::vector<Pattern> patterns;  ///< Of each access.
  /// Accesses that move together, and are shuffled apart or together.
  std::vector<std::vector<int>> bundles;
  std::vector<bool> prefetched;  ///< Of each access: whether it streams from or to memory.
  std::vector<bool> uncached;    ///< Of each access: whether it is stored straight to memory.
  bool long_sums = false;        ///< Too many terms meet in one lane for their own precision.
  bool sums_in_pieces = false;   ///< A strip's long sums take `kTermsBeforeWidening` at a time.
  bool rereads_rows = false;     ///< Rows stay in cache between passes.
  /// How many costly f32s one pass can leave for the next. Only polynomials pay if `holds_only_dearest`.
  int held_values = 0;
  bool holds_only_dearest = false;
  /// If any, the kept axis along which several rows or strips go together. Short rows take each pass in turn,
  /// so that none waits for the merging of its own lanes. Narrow strips take each step in turn, so that
  /// memory is walked in order.
  int batch_axis = -1;
  bool is_invariant = false;  ///< The order in which a row is merged follows from its length and its stride.
  bool split = false;         ///< Blocks share a row, and pass partial results through scratch memory.

  // The source does not depend on the rest.
  Shape block;  ///< The extents of a block of work.
  int64_t tile_rows = 0, tile_columns = 0, batched_rows = 1;
  int64_t runs_ahead = 0, points_ahead = 0;  ///< How far prefetches lead, along the next axis and the run.
  int threads = 1;

  /// The axes along which lanes lie.
  fusion::AxisSet lane_axes() const;
  fusion::AxisSet batch_axes() const { return batch_axis < 0 ? 0 : fusion::AxisSet{1} << batch_axis; }
  /// Of an index that is computed rather than read from memory.
  Pattern pattern_of(const fusion::Body& body, const fusion::Affine& index) const;
  /// The points that the innermost loop walks.
  int64_t run_length() const;
  /// A block's run, rounded up to whole vectors.
  int64_t padded_run() const;
  /// How many blocks lie along `axes`.
  int64_t blocks_along(const fusion::Body& body, fusion::AxisSet axes) const;
};

Schedule choose_schedule(const fusion::Body& body, const Target& target);

/// One line, without extents.
std::string describe(const Schedule& schedule, const fusion::Body& body);

/// About how many instructions a polynomial takes for each vector.
inline constexpr int kPolynomial = 20;
/// About how many instructions a step takes for each vector.
int cost_of(const fusion::Step& step, const fusion::Body& body, const Schedule& schedule);
/// Whether the step takes a polynomial, or a draw, for each vector.
bool is_polynomial(const fusion::Step& step, const fusion::Body& body, const Schedule& schedule);

}  // namespace fusewright::cpugen
