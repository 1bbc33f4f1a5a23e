#pragma once

// A block that takes many rows. It keeps its side sums, and the operands that all rows share, in registers.
// Few such blocks fit a multiprocessor to hide the latency of memory, so each row is loaded during the one
// before.

#include <functional>

#include "compiler/cuda/placement.h"

namespace fusewright::cudagen {

class RowLoop {
 public:
  RowLoop(Source& source, TilePrinter& tile, Placement& placement, const fusion::Body& body,
          const Schedule& schedule, const Passes& passes);

  /// Whether the loop has made this load by the time that a row is written.
  bool provides(fusion::StepId load) const;
  void write(const std::function<void()>& write_row, const PartialOffsets& partials);

 private:
  void load_row(std::string_view comment, std::string_view row_block,
                const std::vector<fusion::StepId>& loads, std::string_view prefix);
  void write_sums(const PartialOffsets& partials);

  Source& source_;
  TilePrinter& tile_;
  Placement& placement_;
  const fusion::Body& body_;
  const Schedule& s_;
  std::vector<fusion::StepId> own_, shared_;
  std::vector<const fusion::Store*> sums_;
};

}  // namespace fusewright::cudagen
