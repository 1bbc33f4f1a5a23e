// The first half of choosing a schedule: how the matrix lies, given the layouts of the operands.

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "compiler/cuda/registers.h"
#include "compiler/cuda/terms.h"
#include "compiler/fusion/across.h"

namespace fusewright::cudagen {
namespace {

using namespace fusion;

// Wider tiles of rows only add registers.
constexpr int kMaxRowWidth = 8;
constexpr int kTileRows = 4;
// Columns up to this long stay in a block's registers. Narrower tiles then leave each thread fewer states to
// merge.
constexpr int kMaxNarrowedColumn = 256;
// In a shorter row, the vectors at its ends would be mostly waste.
constexpr int kMinShiftedVectors = 4;
// A map gives each such row whole warps.
constexpr int64_t kMinShiftedMapRow = 512;
// A thread moves one vector of a run at once, and more only to keep its vectors whole.
constexpr int kMaxRunBytes = 8 * kVectorBytes;
// A thread that moves more than this has no registers to fill the vectors of one operand of bytes.
constexpr int kMaxBytesInFullVectors = 8 * kVectorBytes;

// A map needs rows only if some operand would otherwise be read against its grain.
int map_row_axes(const Body& body, const std::vector<const Access*>& major) {
  for (const Access* access : major) {
    if (body.rank() > 1 && access->index.strides.back() != 0 && fastest_axis(*access) != body.rank() - 1) {
      return fastest_axis(*access) + 1;
    }
  }
  return 0;
}

// Full vectors for the narrowest type, or `least` elements if that is more and no vector grows too long.
// A store must fit one vector, since each of two would fill half of every sector.
int full_width(const Body& body, const std::vector<const Access*>& accesses, int least, int most) {
  for (const Access* access : accesses) {
    if (body.is_stored(static_cast<int>(access - body.accesses.data())))
      most = std::min(most, kVectorBytes / size_of(access->dtype));
  }
  auto [narrowest, widest] =
      std::ranges::minmax(accesses, {}, [](const Access* a) { return size_of(a->dtype); });
  return std::min({std::max(kVectorBytes / size_of(narrowest->dtype), least),
                   2 * kVectorBytes / size_of(widest->dtype), most});
}

// A reduction that also has a costly function cannot afford to waste half of each counter's draws.
bool needs_whole_counters(const Body& body) {
  return draws(body) && std::ranges::any_of(body.steps, [&](const Step& step) {
           return step.as<Apply>() && (step.varies & body.reduced_axes()) && is_costly(body, step);
         });
}

// The full width if the leading access allows it; else single elements, still coalesced across the warp.
int vector_width(const Body& body, const Schedule& s, Side side, const std::vector<const Access*>& accesses,
                 int most) {
  if (accesses.empty()) return 1;
  int64_t extent = side == Side::rows ? s.rows / s.sets : s.cols;
  int width = full_width(body, accesses,
                         extent % kCoarseDraws == 0 && needs_whole_counters(body) ? kCoarseDraws : 1, most);
  auto is_too_long = [&](const Access* access) {
    const int bytes = width * access->run * size_of(access->dtype);
    return bytes > (bytes % kVectorBytes == 0 ? kVectorBytes : kMaxRunBytes);
  };
  const int64_t innermost = body.extents[(side == Side::rows ? s.row_axes : body.rank()) - 1];
  while (body.has_runs() && width > 1 &&
         (innermost % width != 0 || std::ranges::any_of(accesses, is_too_long)))
    width /= 2;
  int bytes_of_a_lane = 0;
  for (const Access* access : accesses) bytes_of_a_lane += access->run * size_of(access->dtype);
  if (width == kVectorBytes && width * bytes_of_a_lane > kMaxBytesInFullVectors) width /= 2;
  bool may_be_ragged = side == Side::cols && body.is_map();
  if (!may_be_ragged && extent % width != 0) return 1;
  int needed = std::gcd(kVectorBytes, width * accesses[0]->run * size_of(accesses[0]->dtype));
  return vector_alignment(body, *accesses[0], s.row_axes, side, width) >= needed ? width : 1;
}

// Rows of an odd length still get whole vectors, by starting each a little before its first column.
void shift_rows(Schedule& s, const Body& body, const std::vector<const Access*>& accesses) {
  const Access& lead = *accesses[0];
  bool is_dense =
      s.row_axes + 1 == body.rank() && lead.index.strides.back() == 1 && lead.alignment() == kVectorBytes;
  int width = full_width(body, accesses, 1, kVectorBytes);
  if (!is_dense || !lead.index.terms.empty() || body.has_runs() ||
      s.cols < int64_t{kMinShiftedVectors} * width)
    return;
  Schedule shifted = s;
  shifted.col_width = width;
  shifted.aligned_to = static_cast<int>(&lead - body.accesses.data());
  if (!has_side_reductions(body) || has_regular_shifts(body, shifted)) s = shifted;
}

// Single elements narrower than a word leave too few bytes in flight, so part of a vector is better.
int partial_width(const Body& body, const Schedule& s, Side side,
                  const std::vector<const Access*>& accesses) {
  if (accesses.empty() || size_of(accesses[0]->dtype) >= size_of(DType::f32)) return 1;
  return std::max(vector_width(body, s, side, accesses, kHalfVector),
                  vector_width(body, s, side, accesses, 2));
}

void choose_widths(Schedule& s, const Body& body, const std::vector<const Access*>& major) {
  std::vector<const Access*> along_rows, along_cols;
  for (const Access* access : major) {
    AxisSet axes = axes_of(access->index);
    if (axes & col_axes(body, s))
      (fastest_axis(*access) < s.row_axes ? along_rows : along_cols).push_back(access);
  }
  if (has_side_reductions(body) && !along_cols.empty()) along_rows.clear();
  bool is_tiled = !along_rows.empty() && !along_cols.empty();

  const bool is_narrowed = !body.is_map() && !body.scan && !body.only_reduces() && s.cols > kWarpSize &&
                           s.cols <= kMaxNarrowedColumn;
  s.row_width =
      vector_width(body, s, Side::rows, along_rows, is_tiled || is_narrowed ? kTileRows : kMaxRowWidth);
  s.col_width = vector_width(body, s, Side::cols, along_cols, is_tiled ? kMaxRowWidth : kVectorBytes);
  // Half vectors are quicker than shifted whole ones.
  if (!body.is_map() && s.col_width == 1 && along_rows.empty() && !along_cols.empty() &&
      (s.cols <= kWarpSize || partial_width(body, s, Side::cols, along_cols) < kHalfVector))
    shift_rows(s, body, along_cols);
  if (s.cols > kWarpSize) {
    if (s.row_width == 1) s.row_width = partial_width(body, s, Side::rows, along_rows);
    if (s.col_width == 1 && (is_tiled || !body.is_map()))
      s.col_width = partial_width(body, s, Side::cols, along_cols);
  }
  using enum Schedule::Kind;
  s.kind = is_tiled ? tiles : !along_rows.empty() ? columns : !body.is_map() ? rows : flat;
}

}  // namespace

bool has_regular_shifts(const Body& body, const Schedule& s) {
  return s.aligned_to &&
         terms_of(body, body.accesses[*s.aligned_to].index, s.row_axes, Side::rows).jumps.empty();
}

static Schedule with_row_axes(const Body& body, int row_axes) {
  Schedule s{.row_axes = row_axes};
  for (int axis = 0; axis < body.rank(); ++axis) (axis < row_axes ? s.rows : s.cols) *= body.extents[axis];
  return s;
}

// A vector that crosses the end of an odd row would have to find each element's row by a division. And
// odd rows with gaps between them get no vectors at all in a flat schedule.
static std::optional<Schedule> shifted_map(const Body& body, const Schedule& flat,
                                           const std::vector<const Access*>& major) {
  auto knows_its_row = [&](const Step& step) { return step.varies && !(step.varies >> (body.rank() - 1)); };
  auto has_gaps = [&](const Access* access) {
    return !terms_of(body, access->index, 0, Side::cols).jumps.empty();
  };
  if (flat.row_axes > 0 || body.rank() < 2 || body.extents.back() < kMinShiftedMapRow) return std::nullopt;
  if (flat.col_width > 1 &&
      (body.extents.back() % flat.col_width == 0 ||
       (std::ranges::none_of(body.steps, knows_its_row) && std::ranges::none_of(major, has_gaps))))
    return std::nullopt;
  Schedule s = with_row_axes(body, body.rank() - 1);
  s.kind = Schedule::Kind::rows;
  shift_rows(s, body, major);
  return s.aligned_to ? std::optional(s) : std::nullopt;
}

Schedule choose_orientation(const Body& body, const Target& target) {
  std::vector<const Access*> major = major_accesses(body);
  if (target.batch_invariant && !body.is_map() && !major.empty()) {
    // An operand that the rows share is large enough to count only in a small batch.
    auto elements_of = [&](const Access* access) {
      return bytes_moved(body, *access) / size_of(access->dtype);
    };
    const int64_t most = elements_of(std::ranges::max(major, {}, elements_of));
    std::erase_if(major, [&](const Access* access) { return elements_of(access) < most; });
  }
  Schedule s = with_row_axes(body, !body.is_map() ? body.kept : map_row_axes(body, major));
  s.sets = ir::numel({body.extents.begin(), body.extents.begin() + set_axes(body)});
  choose_widths(s, body, major);
  s.rows /= s.sets;
  if (body.scan && body.has_groups())
    return {.kind = Schedule::Kind::columns, .row_axes = s.row_axes, .rows = s.rows, .cols = s.cols};
  if (body.is_map()) {
    if (std::optional<Schedule> shifted = shifted_map(body, s, major)) return *shifted;
    if (s.kind == Schedule::Kind::flat && s.col_width == 1 && s.cols > kWarpSize)
      s.col_width = partial_width(body, s, Side::cols, major);
    return s;
  }
  if (!body.has_groups() && (!target.batch_invariant || s.rows_are_fastest())) return s;
  // Where the alignment does not allow the vectors that these need, their elements are moved one by one.
  Schedule fixed{
      .kind = Schedule::Kind::rows, .row_axes = s.row_axes, .rows = s.rows, .cols = s.cols, .sets = s.sets};
  fixed.col_width =
      target.batch_invariant
          ? static_cast<int>(std::gcd(s.cols, kVectorBytes / size_of(target.signature.is_narrow ? f16 : f32)))
          : s.col_width;
  if (body.has_groups()) {
    const auto group = static_cast<int>(body.extents.back());
    fixed.col_width = std::clamp(fixed.col_width, std::max(group / kWarpSize, 1), group);
    fixed.group_lanes = group / fixed.col_width;
  }
  return fixed;
}

}  // namespace fusewright::cudagen
