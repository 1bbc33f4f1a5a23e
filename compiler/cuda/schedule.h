#pragma once

// Every CUDA kernel sees its space as a matrix: the first axes, flattened, are its rows, and the others its
// columns. A reduction runs along the columns. A thread holds `chunks` small tiles of that matrix, each
// `row_width` by `col_width`, and reads every operand in vectors along whichever side it is contiguous.
// Flat maps, transposes, row norms and column sums differ only in these numbers.

#include <optional>
#include <string>

#include "compiler/fusion/body.h"
#include "compiler/target.h"

namespace fusewright::cudagen {

inline constexpr int kWarpSize = 32;
inline constexpr int kVectorBytes = 16;
/// The 16-bit elements in half a vector.
inline constexpr int kHalfVector = 4;
/// The vectors in a 128-byte cache line.
inline constexpr int kLanesPerLine = 8;

/// The 16-bit draws that one Philox counter yields, and the 32-bit ones.
inline constexpr int kCoarseDraws = 8, kFineDraws = 4;
/// Each counter at which a team meets has a sector of its own.
inline constexpr int kMeetingWords = 8;
/// The partial states that a thread loads at once.
inline constexpr int kPartsPerThread = 4;

struct Schedule {
  /// Where the large operands are contiguous: in a map without rows, along the rows, down the columns, or
  /// both.
  enum class Kind { flat, rows, columns, tiles } kind = Kind::flat;
  int row_axes = 0;
  int64_t rows = 1;
  int64_t cols = 1;

  int row_width = 1;  ///< Divides `rows`.
  int col_width = 1;
  int chunks = 1;
  int group_lanes = 1;  ///< The neighbouring threads that hold one group of a `GroupReduce`.
  /// If rows start at any alignment: the access that each row's columns are shifted to align with.
  std::optional<int> aligned_to = {};

  int lanes = kWarpSize;           ///< Threads of a warp along the columns; the rest of it spans rows.
  int line_lanes = kLanesPerLine;  ///< Down the columns: those that it takes to cover a cache line of rows.
  int warps = 1;                   ///< Warps of a block along the columns.
  int row_warps = 1;               ///< Warps of a block along the rows.

  /// If set, the threads are *wrapped*: this many lie along the rows, wherever warps end, and the next ones
  /// take the next column. A block then moves one stretch of memory, whatever the rows' length.
  int across = 0;

  int max_threads = 0;  ///< The launch bound, which caps the registers.
  int min_blocks = 0;   ///< For each multiprocessor, if set. The assembler then uses all the registers left.

  /// Which of the counts follows the row's length. It is left to the launch, so that many lengths share a
  /// kernel, unless the work is large enough to pay for a kernel of its own, which `is_tailored`.
  enum class Variable { none, lanes, warps } variable = Variable::none;
  bool is_tailored = false;
  /// No tile hangs over an end, so a thread's chunks need no branches between them, and can overlap.
  bool fits_exactly = false;

  /// How a row's columns are covered.
  enum class Mode {
    resident,  ///< At once: they stay in a block's registers through all passes. Maps are like this too.
    row_loop,  ///< The same, but a few blocks take all the rows in turn, and hold what those share.
    cluster,   ///< They are resident in the blocks of a cluster.
    loop,      ///< A block walks along them in each pass.
    split,     ///< Several blocks walk along them, in a launch for each pass.
    grid,      ///< The same in one cooperative launch, whose teams of blocks take the rows in turn. A block
               ///< keeps its first steps in shared memory between the passes.
  } mode = Mode::resident;
  int64_t parts = 1;  ///< Blocks along the columns.

  bool wide = false;  ///< Needs 64-bit indices.

  /// The parts' states of this many phases are merged once, into the first part's, and not by each reader.
  int condensed_phases = 0;
  int64_t blocks_ahead = 0;  ///< If set, a block asks L2 for the tiles of the one that is this many later.
  bool prefetches_steps = false;  ///< In its first pass, a loop asks L2 for its next step.
  int shared_bytes = 0;           ///< Of a grid: all the shared memory that a block may take.
  int64_t looping_blocks = 0;     ///< Of a row loop, for each set of rows; or the teams of a grid.
  int64_t sets = 1;               ///< Of rows, if side reductions keep some axes. `rows` then counts one set.

  /// Whether neighbouring threads take neighbouring rows.
  bool rows_are_fastest() const { return kind == Kind::columns; }
  /// Whether each pass starts from memory.
  bool loops() const { return mode == Mode::loop || has_partials(); }
  /// Whether the parts of a row merge their states through scratch memory.
  bool has_partials() const { return mode == Mode::split || mode == Mode::grid; }
  int threads() const { return kWarpSize * warps * row_warps; }
  int threads_along_cols() const { return across > 0 ? threads() / across : lanes * warps; }
  int64_t rows_per_block() const {
    return int64_t{across > 0 ? across : kWarpSize / lanes * row_warps} * row_width;
  }
  int64_t cols_per_step() const { return int64_t{threads_along_cols()} * chunks * col_width; }
  int64_t row_blocks() const { return (rows - 1) / rows_per_block() + 1; }
  /// Whether one warp merges a row's parts sooner than a block would.
  bool has_few_parts() const { return parts <= int64_t{kPartsPerThread} * lanes; }
  /// Whether the first or the last vector of a row may hang over its end.
  bool is_ragged() const { return aligned_to || cols % col_width != 0; }
  int64_t padded_cols() const { return cols + (aligned_to ? col_width - 1 : 0); }
  double busy_lanes() const {
    return static_cast<double>(rows) * static_cast<double>(cols) /
           (static_cast<double>(row_blocks() * rows_per_block()) *
            static_cast<double>(steps() * cols_per_step()));
  }
  bool has_whole_tiles() const {
    return !is_ragged() && cols % cols_per_step() == 0 && rows % rows_per_block() == 0;
  }
  bool leaves_to_launch(Variable count) const { return variable == count && !is_tailored; }
  int64_t steps() const { return (padded_cols() - 1) / cols_per_step() + 1; }
};

using Mode = Schedule::Mode;

/// The first half of a schedule, which follows from the operands' layouts: which axes are the rows, and along
/// which side the vectors lie.
Schedule choose_orientation(const fusion::Body& body, const Target& target);

/// Whether rows are shifted, and those that lie `col_width` apart are shifted alike.
bool has_regular_shifts(const fusion::Body& body, const Schedule& schedule);

Schedule choose_schedule(const fusion::Body& body, const Target& target);

/// What takes the place of a loop or a split that would read its rows from memory twice, if anything can.
std::optional<Schedule> grid_schedule(const fusion::Body& body, const Schedule& looping,
                                      const Target& target);

/// For a launch that only merges the parts of a split, and so wants no tiles.
Schedule finishing_schedule(const Schedule& split);

bool needs_wide_indices(const fusion::Body& body, const Schedule& schedule);

/// Whether the blocks are taken from the last, to find in L2 what the kernel before has left there.
bool runs_backwards(const fusion::Body& body, const Schedule& schedule);

/// What the source depends on, and the launch's own numbers to follow that.
std::string describe_bucket(const fusion::Body& body, const Schedule& schedule);
std::string describe_block(const Schedule& schedule);

// A scan's channels are the rows of the matrix, and its time the columns. A block takes a strip of channels
// and walks along it a step of tiles at a time or, if time is split, takes only one such step.

struct ScanSchedule : Schedule {
  /// In a split, a part joins up to this many earlier parts, and then as many earlier windows of them.
  int window = 1;

  /// So few channels lie side by side that a warp fills its cache lines only with neighbouring steps.
  bool has_narrow_strips = false;

  /// The scan's operands take fewer registers than the loads that they come from. So each pass loads a chunk
  /// only when it gets there, and the operands are held.
  bool loads_in_place = false;

  /// Whether costly values stay in registers between the two passes. A split spends those on loads.
  bool holds() const { return !is_recurrent() && parts == 1; }
  /// Each thread walks its channels alone, in one pass.
  bool is_recurrent() const { return lanes * warps == 1; }
  /// Whether a thread's chunks follow each other in time. Otherwise they alternate with its neighbours', so
  /// that a warp reads contiguous time in whole lines.
  bool has_adjacent_chunks() const { return (rows_are_fastest() && !has_narrow_strips) || lanes == 1; }
};

ScanSchedule choose_scan_schedule(const fusion::Body& body, const fusion::Recurrence& scan,
                                  const Target& target);

std::string describe_scan_bucket(const fusion::Body& body, const ScanSchedule& schedule);

}  // namespace fusewright::cudagen
