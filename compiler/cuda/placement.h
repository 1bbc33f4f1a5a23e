#pragma once

// Which part of the matrix a thread of a map or a reduction takes. The text defines `lane`, `warp`, the
// lane's place `x` along the columns and `y` down the rows, and the thread's `first_col`.

#include "compiler/cuda/tile.h"

namespace fusewright::cudagen {

class Placement {
 public:
  Placement(Source& source, TilePrinter& tile, const fusion::Body& body, const Schedule& schedule)
      : source_(source), tile_(tile), body_(body), s_(schedule) {}

  /// If `is_parted`, blocks divide the columns between them. `backwards` takes the blocks from the last.
  void place_thread(bool is_parted, bool backwards);
  /// Claims the thread's row of the given block of rows, or of its own block's.
  void place_row(std::string_view row_block);
  void place_row();

  template <class Write>
  void for_chunks(Write write) {
    tile_.for_chunks(chunk_col(), is_flat() ? source_.index_parameter("cols", s_.cols) : "end", "", write);
  }

 private:
  bool is_flat() const { return s_.kind == Schedule::Kind::flat && s_.row_axes == 0; }
  void place_block(bool backwards);
  std::string chunk_col() const;

  Source& source_;
  TilePrinter& tile_;
  const fusion::Body& body_;
  const Schedule& s_;
  bool is_parted_ = false;
};

}  // namespace fusewright::cudagen
