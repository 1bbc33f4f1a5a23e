#include "compiler/cuda/schedule.h"

#include <algorithm>
#include <cstdlib>

#include "compiler/fusion/across.h"
#include "compiler/ir/shape.h"

namespace fusewright::cudagen {
namespace {

using namespace fusion;
using ir::ceil_div;

// Leaves room for a block that runs past the end.
constexpr int64_t kMaxNarrowExtent = (int64_t{1} << 31) - (1 << 26);

}  // namespace

bool needs_wide_indices(const Body& body, const Schedule& s) {
  auto is_wide = [&](const Affine& index, int64_t offset) {
    ir::Span span = ir::span_of(body.extents, index.strides);
    return span.high - span.low + std::abs(offset) > kMaxNarrowExtent;
  };
  return std::max({s.sets * s.rows, s.cols, s.sets * s.looping_blocks * s.rows_per_block() * s.cols}) >
             kMaxNarrowExtent ||
         std::ranges::any_of(body.accesses, [&](const Access& access) { return is_wide(access.index, 0); }) ||
         std::ranges::any_of(body.steps, [&](const Step& step) {
           const Affine* index = own_index(step);
           return index && is_wide(*index, index->offset);
         });
}

bool runs_backwards(const Body& body, const Schedule& s) {
  return body.follows_a_pass && !body.scan && (s.mode == Mode::resident || s.mode == Mode::loop);
}

std::string describe_bucket(const Body& body, const Schedule& s) {
  constexpr const char* kKinds[] = {"flat", "rows", "columns", "tiles"};
  std::string text = kKinds[static_cast<int>(s.kind)];
  constexpr const char* kModes[] = {", resident in registers",     ", resident in registers",
                                    ", resident across a cluster", ", in a loop",
                                    ", split between blocks",      ", held by teams of blocks"};
  if (s.loops() || s.variable != Schedule::Variable::none) text += kModes[static_cast<int>(s.mode)];
  text += fmt::format("; a thread takes {} of {}x{} elements", s.chunks, s.row_width, s.col_width);
  if (s.aligned_to) text += "; rows are shifted into alignment";
  if (s.across > 0) text += "; threads wrap around the rows";
  if (s.mode == Mode::row_loop) text += "; blocks loop over rows";
  if (has_side_reductions(body))
    text += s.sets > 1 ? " with side reductions for each set" : " with side reductions";
  if (body.has_runs()) text += "; runs move together";
  if (body.has_groups()) text += "; groups merge within warps";
  if (s.fits_exactly) text += "; an exact fit";
  if (runs_backwards(body, s)) text += "; backwards";
  return s.wide ? text + "; 64-bit indices" : text;
}

std::string describe_block(const Schedule& s) {
  return fmt::format("; a block of {} threads takes {}x{} of {}x{}", s.threads(), s.rows_per_block(),
                     ceil_div(s.steps(), s.parts) * s.cols_per_step(), s.rows, s.cols);
}

}  // namespace fusewright::cudagen
