#pragma once

// Where a thread works: its place in the matrix, and the two ways in which a block takes one row after
// another.

#include <functional>

#include "compiler/cuda/registers.h"
#include "compiler/cuda/tile.h"

namespace fusewright::cudagen {

// Which part of the matrix a thread of a map or a reduction takes. The text defines `lane`, `warp`, the
// lane's place `x` along the columns and `y` down the rows, and the thread's `first_col`.
class Placement {
 public:
  Placement(Source& source, TilePrinter& tile, const Schedule& schedule)
      : source_(source), tile_(tile), s_(schedule) {}

  /// If `is_parted`, blocks divide the columns between them. `backwards` takes the blocks from the last.
  void place_thread(bool is_parted, bool backwards);
  /// Claims the thread's row of the given block of rows, or of its own block's.
  void place_row(std::string_view row_block);
  void place_row();
  /// Defines the `first_point` of the warp and how many `points` it has, if they follow each other.
  void place_warp();

  /// Asks L2 for these loads of the block that will take this one's place.
  void prefetch(const std::vector<fusion::StepId>& loads);

  /// The thread's own, or with a term that starts with its plus sign, those that come so much `later`.
  Chunks chunks(std::string_view later = "");

 private:
  bool is_flat() const { return s_.kind == Schedule::Kind::flat && s_.row_axes == 0; }
  static const char* own_block(bool backwards) {
    return backwards ? "gridDim.x - 1 - blockIdx.x" : "blockIdx.x";
  }
  void place_block(bool backwards);
  void place_wrapped_thread();

  Source& source_;
  TilePrinter& tile_;
  const Schedule& s_;
  bool is_parted_ = false;
};

// A block that takes many rows. It keeps its side reductions, and the operands that all rows share, in
// registers. Few such blocks fit a multiprocessor to hide the latency of memory, so each row is loaded during
// the one before.
class RowLoop {
 public:
  RowLoop(Source& source, TilePrinter& tile, Placement& placement, const fusion::Body& body,
          const Schedule& schedule, const RegisterPlan& passes);

  /// Whether the loop has made this load by the time that a row is written.
  bool provides(fusion::StepId load) const;
  void write(const std::function<void()>& write_row, const PartialOffsets& partials);

 private:
  void load_next(std::string_view comment, std::string_view row_block);
  void write_sums(const PartialOffsets& partials);
  std::string_view own_block() const { return s_.sets > 1 ? "own_block" : "block"; }

  Source& source_;
  TilePrinter& tile_;
  Placement& placement_;
  const fusion::Body& body_;
  const Schedule& s_;
  std::vector<fusion::StepId> own_, for_rows_,
      shared_;  // The loads at each point, of one value a row, and of all rows.
  std::vector<const fusion::Store*> sums_;
};

// Teams of blocks in a cooperative launch. A team takes rows that are too long for a cluster, and its blocks
// meet after each pass. What the first pass reads of a block's first steps waits in shared memory for the
// others.
class TeamLoop {
 public:
  using Loads = std::vector<fusion::StepId>;

  TeamLoop(Source& source, TilePrinter& tile, Placement& placement, const fusion::Body& body,
           const Schedule& schedule, const RegisterPlan& passes);

  void write(const std::function<void()>& write_row);
  /// Fills the registers of one step's loads: with `from_memory`, or from what the first pass has kept.
  void load(const Loads& loads, int phase, const std::function<void(const Loads&)>& from_memory);
  /// Waits until every part has left its states. If the schedule says so, the parts then share out the rows
  /// to `condense`, and meet again.
  void meet(int phase, const std::function<void()>& condense);
  /// Adds what the launch needs, and the bytes that are read twice after all.
  void describe(Launch& launch) const;

 private:
  Source& source_;
  Placement& placement_;
  const fusion::Body& body_;
  const Schedule& s_;
  std::map<fusion::StepId, std::pair<int, int>>
      units_;  // Of each load that is kept: its first, and how many.
  int units_per_step_ = 0;
  int64_t kept_steps_;
};

}  // namespace fusewright::cudagen
