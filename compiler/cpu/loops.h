#pragma once

// The loops that skeletons are made of: over blocks, over a block's axes and tiles, and along a run.

#include "compiler/cpu/printer.h"

namespace fusewright::cpugen {

struct Range {
  Value begin, end;
};

class Loops {
 public:
  Loops(Context& context, Printer& printer);

  /// Makes the block with this number the current one. Blocks are numbered in row-major order.
  void locate_block(const Value& block);
  /// Loops over the block's part of `axes`, other than the lane axes. If the tile axis is among them, its
  /// loop is innermost, and the transposed operands of `work` are copied a tile at a time.
  void for_each(fusion::AxisSet axes, const Pass& work, const Action& body);
  /// Narrows the block to one piece of the axis after another.
  void in_pieces(int axis, const Value& size, const Action& body);
  /// How far the loop along the axis has come within the block, or within its piece.
  Value progress(int axis) const { return printer_.position[axis] - ranges_[axis].begin; }
  /// Loops over the run, with whole vectors first and masked ones in the tail. It prefetches what the work
  /// will soon touch or, if given, `for_next_row`.
  void along_run(const Pass& work, const Action& body, const std::vector<int>* for_next_row = nullptr);
  /// The same in half the code, for loops that are not hot: every vector is masked.
  void along_run_masked(const Pass& work, const Action& body);

 private:
  /// Returns its length.
  Value start_run(const Pass& work);
  void at_vector(Vector vector, const Action& body);
  void along_tail(const Range& tail, const Action& body);
  void along_overlapping_tail(const Range& tail, const Action& body);
  void along_axis(int axis, const Range& range, const Action& body);
  Value start_ahead(int access);
  void for_each_piece(int axis, const Value& size, const std::function<void(const Range&)>& body);
  void for_each_tile(const Pass& work, const Action& body);
  void repeat_short_run(int access);

  Context& context_;
  Printer& printer_;
  std::vector<Value> extents_;
  std::vector<Range> ranges_;
  Value runs_ahead_, points_ahead_;
};

}  // namespace fusewright::cpugen
