// The rules by which `choose_schedule` chooses.

#include <algorithm>
#include <numeric>

#include "compiler/cpu/memory.h"
#include "compiler/cpu/schedule.h"
#include "compiler/fusion/across.h"
#include "compiler/fusion/body.h"
#include "compiler/fusion/passes.h"
#include "compiler/fusion/unroll.h"
#include "compiler/ir/rows.h"
#include "compiler/ir/shape.h"

namespace fusewright::cpugen {
namespace {

using fusion::Body;

using ir::ceil_div, ir::round_up;

// A block is long enough to hide the divisions that locate it, and short enough to share work evenly.
constexpr int64_t kBlockPoints = 16 * 1024;
// Waking a thread takes a few microseconds, so each gets this many points times instructions.
constexpr int64_t kWorkPerThread = 256 * 1024;
// Blocks and strips end on multiples of this, so that only a run's last vector is masked.
constexpr int64_t kWidestStep = 64;
// A narrow strip takes narrower vectors, down to those that every processor has.
constexpr int kFewestLanes = 4;
// The processor overlaps the steps of a shorter map by itself.
constexpr int kMinUnrolledCost = 40;
// Longer bodies are slow to compile twice over, and most have enough independent work as they are.
constexpr int kMaxUnrolledCost = 150;
constexpr size_t kMaxUnrolledScanAccesses = 8;
// Lanes along a shorter scan are mostly tail.
constexpr int64_t kMaxShortScan = 32;
// A processor looks about this many instructions ahead. Past a longer chain, it finds no next vector to start
// on.
constexpr int kLookAhead = 200;
// A core has few buffers in which to gather the lines that it writes past the cache.
constexpr int kMaxUncachedStreams = 3;
// Equal terms may all round the same way. With the merging of lanes, this many stay within 64 roundings.
constexpr int64_t kMaxShortSum = 56;
// The rows whose side reductions a block adds up: enough that its partial sums are small beside them, and,
// since a block may round up to nearly twice as many, few enough to keep their rounding error small.
constexpr int64_t kMinSummedRows = 32, kMaxSummedRows = 128;

// A pass may leave this many values for later ones. In a longer row they leave the first-level cache.
constexpr int64_t kMaxHeldValues = 4, kMaxNearHeldRow = 16 * 1024;
// A longer row does not stay in cache between passes, beside the next one.
constexpr int64_t kMaxRereadRow = 256 * 1024;
// A longer row hides the merging of its lanes by itself.
constexpr int64_t kMaxBatchedRow = 256, kBatchPoints = 1024, kMaxBatchedRows = 16;
// Both sides of a tile span several cache lines.
constexpr int64_t kTileRows = 64, kTileColumns = 256;
// A page of f32s, within which the hardware prefetches.
constexpr int64_t kMaxStrip = 1024;
// A lead that is this small a part of its axis wastes few prefetches past the end.
constexpr int64_t kMinLeadsInAxis = 8;
// Each such stride has a source of its own, and larger ones are rare.
constexpr int64_t kMaxSpacing = 4;
// How many contiguous bytes take as long as one that is gathered.
constexpr int64_t kCostOfGathering = 4;
// Short rows are gathered, and a strip of them should stay in the first-level cache between passes.
constexpr int64_t kMaxGatheredStrip = 256;

// With fewer rows or strips than this, threads would idle, so each is split into parts.
constexpr int64_t kFewOutputs = 8;
// That costs a reduction's strips nothing, since long ones do not stay in cache between passes anyway.
constexpr int64_t kFewStrips = 64;
constexpr int64_t kMaxParts = 64;
constexpr int64_t kMinPartPoints = 64 * 1024;
// Each part of a strip merges the results of all parts, which must be small beside its own work.
constexpr int64_t kMinPartLength = 16 * kMaxParts;

/// The loads that may be copied ahead of their use: those without a guard or a computed address.
std::vector<bool> plain_loads(const Body& body) {
  std::vector<bool> plain(body.accesses.size());
  for (const fusion::Step& step : body.steps)
    if (const auto* load = step.as<fusion::Load>())
      plain[load->access] = body.access_of(step).inputs().empty();
  return plain;
}

int64_t contiguous_bytes(const Body& body, int axis) {
  int64_t bytes = 0;
  for (const fusion::Access& access : body.accesses)
    if (std::abs(access.index.strides[axis]) == 1) bytes += bytes_moved(body, access);
  for (const std::vector<int>& bundle : find_bundles(body, axis))
    for (int access : bundle) bytes += bytes_moved(body, body.accesses[access]);
  return bytes;
}

/// Whether a strip is narrow, and most of the bytes have its neighbours nearer than its own next step.
bool has_near_strips(const Body& body) {
  if (body.kept < 2 || body.extents[body.kept - 1] > kWidestStep) return false;
  int64_t lead = 0;
  for (const fusion::Access& access : body.accesses) {
    const int64_t beside = std::abs(access.index.strides[body.kept - 2]),
                  next = std::abs(access.index.strides.back());
    if (beside > 0 && next > 0) lead += bytes_moved(body, access) * (beside < next ? 1 : -1);
  }
  return lead > 0;
}

bool groups_channels(const Body& body) { return body.scan && body.has_groups(); }

bool has_costly_points(const Body& body) {
  return std::ranges::any_of(body.steps, [&](const fusion::Step& step) {
    const auto* apply = step.as<fusion::Apply>();
    return step.varies >> (body.rank() - 1) &&
           (step.as<fusion::Random>() || (apply && info(apply->fn).cost != ir::Cost::simple));
  });
}

bool prefers_columns(const Body& body, const Schedule& schedule) {
  if (groups_channels(body)) return true;
  if (body.kept == 0 || has_side_reductions(body) || body.has_groups()) return false;
  if (schedule.is_invariant) return contiguous_bytes(body, body.rank() - 1) == 0;
  int64_t across = body.extents[body.kept - 1], along = body.extents.back();
  if (body.scan && along >= kFewestLanes) {
    // A scan stores every step, which is slower with lanes that lie apart than with lanes that are idle.
    const int64_t lead = contiguous_bytes(body, body.kept - 1) - contiguous_bytes(body, body.rank() - 1);
    if (lead < 0 && along > kMaxSpacing) return false;
    if (lead > 0 && (along <= kMaxShortScan || (across > 2 && !has_costly_points(body)))) return true;
  }
  if (along < kTransposeSide || (across < kFewestLanes && !has_near_strips(body))) return across > along;
  // A row of several axes gets no tiles, and would gather what lies across it.
  const bool is_wide = std::min(along, across) >= kWidestStep;
  const int64_t weight = body.rank() > body.kept + 1 && !body.scan && is_wide ? kCostOfGathering : 1;
  return weight * contiguous_bytes(body, body.kept - 1) > contiguous_bytes(body, body.rank() - 1);
}

/// Whole vectors across short runs pay if the stores allow them, and if nothing else is then gathered that
/// would have filled most of a vector.
bool should_fold(const Body& body, Schedule schedule) {
  int64_t run = body.extents.back();
  if (body.rank() < 2 || run >= kMaxFoldedRun || run % schedule.lanes == 0) return false;
  // Costly functions in lanes that are mostly idle take longer than storing each lane by itself.
  const bool is_mostly_idle = 2 * run < schedule.lanes && has_costly_points(body);
  schedule.folded = true;
  for (int access = 0; access < std::ssize(body.accesses); ++access) {
    const fusion::Affine& index = body.accesses[access].index;
    if (!index.terms.empty()) return false;
    if (schedule.pattern_of(body, index) != Pattern::irregular) continue;
    if ((body.is_stored(access) && !is_mostly_idle) ||
        (index.strides[body.rank() - 2] != 0 && run >= kTransposeSide))
      return false;
  }
  return true;
}

/// A state on the stack waits for its own store at every row, unless the strip is wide enough to hide that.
/// So a narrow strip is one masked vector, of two registers if need be.
void fit_lanes_to_strip(const Body& body, Schedule& schedule) {
  int64_t width = body.extents[schedule.lane_axis];
  auto is_adjacent = [&](const fusion::Access& access) {
    return std::abs(access.index.strides[schedule.lane_axis]) <= 1;
  };
  bool may_widen = std::ranges::all_of(body.accesses, is_adjacent);
  int widest = groups_channels(body) ? kWidestStep : schedule.lanes * (may_widen ? 2 : 1);
  schedule.one_vector = width <= widest;
  if (schedule.one_vector) schedule.lanes = std::max(ir::ceil_pow2(width, widest), kFewestLanes);
  schedule.fills_one_vector = width == schedule.lanes;
}

void choose_lanes(const Body& body, Schedule& schedule) {
  schedule.lane_axis = body.rank() - 1;
  if (!body.is_map()) {
    schedule.skeleton = prefers_columns(body, schedule) ? Skeleton::columns : Skeleton::rows;
    if (schedule.skeleton == Skeleton::rows) return;
    schedule.lane_axis = body.kept - 1;
    fit_lanes_to_strip(body, schedule);
  } else if (body.rank() > 0) {
    schedule.folded = should_fold(body, schedule);
  }
}

void choose_patterns(const Body& body, const std::vector<bool>& plain, Schedule& schedule) {
  // Each spacing has its own source, which a few short rows would not repay.
  const bool may_space = body.is_map() || body.rows() * body.row_length() >= ir::kMinUnrolledElements;
  for (size_t access = 0; access < body.accesses.size(); ++access) {
    const fusion::Affine& index = body.accesses[access].index;
    Pattern pattern = schedule.pattern_of(body, index);
    if (pattern == Pattern::irregular && plain[access] && index.strides[body.rank() - 2] == 0)
      pattern = Pattern::periodic;
    if (pattern == Pattern::strided && plain[access] && !schedule.folded && may_space) {
      int64_t stride = index.strides[schedule.lane_axis];
      if (std::abs(stride) <= kMaxSpacing) pattern = Pattern::spaced;
    }
    schedule.patterns.push_back(pattern);
  }
  if (schedule.lane_axis < 0 || schedule.folded || (schedule.one_vector && !schedule.fills_one_vector))
    return;
  schedule.bundles = find_bundles(body, schedule.lane_axis);
  for (const std::vector<int>& bundle : schedule.bundles)
    for (int access : bundle) schedule.patterns[access] = Pattern::spaced;
}

/// The most rows in the columns skeleton's strips, such that every step could have a state on the stack.
int64_t widest_strip(const Body& body) {
  int64_t fits = kMaxStackBytes / (2 * sizeof(double) * body.steps.size());
  int64_t widest = body.row_length() < kTransposeSide ? kMaxGatheredStrip : kMaxStrip;
  return round_up(std::min(fits, widest), kWidestStep);
}

int64_t strip_width(const Body& body) { return std::min(widest_strip(body), body.extents[body.kept - 1]); }

void choose_batch_of_strips(const Body& body, Schedule& schedule) {
  if (schedule.skeleton != Skeleton::columns || !has_near_strips(body)) return;
  schedule.batch_axis = body.kept - 2;
  const int64_t rows = widest_strip(body) / round_up(body.extents[body.kept - 1], schedule.lanes);
  schedule.batched_rows = std::clamp<int64_t>(rows, 1, body.extents[schedule.batch_axis]);
}

/// The points of a row that one block should take, to keep the threads busy.
int64_t paying_part_length(const Body& body, const Schedule& schedule) {
  bool columns = schedule.skeleton == Skeleton::columns;
  if (schedule.is_invariant && !has_side_reductions(body))
    return std::max(kMinPartPoints, ceil_div(body.row_length(), kMaxParts));
  int64_t width = columns ? strip_width(body) : 1, across = columns ? body.extents[schedule.lane_axis] : 1;
  int64_t few = columns && !body.scan ? kFewStrips : kFewOutputs;
  if (body.rows() / across * ceil_div(across, width) >= few * schedule.batched_rows ||
      has_side_reductions(body))
    return body.row_length();
  return std::max({kMinPartPoints / (width * schedule.batched_rows), kMinPartLength,
                   ceil_div(body.row_length(), kMaxParts)});
}

ir::Scan::Schedule forced_scan_schedule(const Body& body) {
  if (groups_channels(body)) return ir::Scan::Schedule::recurrent;
  return body.scan ? body.scan->schedule : ir::Scan::Schedule::automatic;
}

int64_t part_length(const Body& body, const Schedule& schedule) {
  switch (forced_scan_schedule(body)) {
    case ir::Scan::Schedule::automatic: return paying_part_length(body, schedule);
    case ir::Scan::Schedule::recurrent: return body.row_length();
    case ir::Scan::Schedule::chunk:
      return std::min(paying_part_length(body, schedule), ceil_div(body.row_length(), 2));
  }
  __builtin_unreachable();
}

bool should_split(const Body& body, const Schedule& schedule) {
  if (forced_scan_schedule(body) == ir::Scan::Schedule::chunk) return true;
  return schedule.skeleton != Skeleton::map && body.row_length() >= 2 * part_length(body, schedule);
}

/// Tiles the axis along which most of the strided operands are contiguous.
void choose_tiles(const Body& body, const std::vector<bool>& plain, Schedule& schedule) {
  if (body.rank() < 2 || schedule.folded || schedule.is_invariant || body.has_groups() ||
      schedule.batch_axis >= 0 || body.extents[schedule.lane_axis] < kTransposeSide)
    return;
  auto is_transposed = [&](size_t access, int axis) {
    return plain[access] && schedule.patterns[access] == Pattern::strided &&
           body.accesses[access].index.strides[axis] == 1;
  };
  int axis = -1;
  int64_t element_bytes = 0;
  for (int candidate = 0; candidate < body.rank(); ++candidate) {
    int64_t bytes = 0;
    for (size_t access = 0; access < body.accesses.size(); ++access)
      bytes += is_transposed(access, candidate) ? size_of(body.accesses[access].dtype) : 0;
    if (bytes > element_bytes && body.extents[candidate] >= kTransposeSide)
      axis = candidate, element_bytes = bytes;
  }
  if (axis < 0) return;

  // A tile that is made outside the passes must hold whole rows, and one inside a strip must span it.
  bool holds_rows = schedule.skeleton != Skeleton::map && axis < body.kept;
  if (holds_rows && (schedule.skeleton == Skeleton::columns || schedule.split || body.rank() > body.kept + 1))
    return;
  // A tile across an outer axis would put too many rows in a block's side reductions.
  if (axis < body.kept - 1 && has_side_reductions(body)) return;
  int64_t columns = schedule.skeleton == Skeleton::columns ? strip_width(body)
                    : holds_rows                           ? body.row_length()
                                                           : kTileColumns;
  int64_t rows = std::min(kTileRows, kMaxStackBytes / (columns * element_bytes));
  if (rows < kTransposeSide) return;
  schedule.tile_axis = axis;
  schedule.tile_rows = rows - rows % kTransposeSide;
  schedule.tile_columns = columns;
  for (size_t access = 0; access < body.accesses.size(); ++access)
    if (is_transposed(access, axis)) schedule.patterns[access] = Pattern::transposed;
}

/// Grows the block along axes [first, last), from the fastest outward, until they hold `points`.
void grow_block(const Body& body, int first, int last, int64_t points, Schedule& schedule) {
  for (int axis = last - 1; axis >= first; --axis) {
    bool in_lanes = schedule.lane_axes() >> axis & 1;
    int64_t step = axis == schedule.tile_axis ? schedule.tile_rows : in_lanes ? kWidestStep : 1;
    schedule.block[axis] = std::min(body.extents[axis], round_up(points, step));
    points = ceil_div(points, schedule.block[axis]);
  }
}

void choose_block(const Body& body, Schedule& schedule) {
  schedule.block = body.extents;
  int kept = body.kept;
  int64_t rows = schedule.split ? 1 : ceil_div(kBlockPoints, body.row_length());
  if (schedule.skeleton == Skeleton::columns) {
    schedule.block[--kept] = strip_width(body);
    rows = ceil_div(rows, schedule.block[kept] * schedule.batched_rows);
    if (schedule.batch_axis >= 0) schedule.block[--kept] = schedule.batched_rows;
  }
  if (has_side_reductions(body))
    rows = std::clamp(std::max(rows, schedule.is_invariant ? kMaxSummedRows : body.rows() / kMaxParts),
                      kMinSummedRows, kMaxSummedRows);
  // A block stays within one set of rows.
  std::fill_n(schedule.block.begin(), set_axes(body), 1);
  grow_block(body, set_axes(body), kept, rows, schedule);
  if (schedule.split) grow_block(body, body.kept, body.rank(), part_length(body, schedule), schedule);
}

bool is_narrow(const fusion::Access& access) { return size_of(access.dtype) < size_of(f32); }

/// The cost of the dearest path through the steps of one pass.
int64_t longest_chain(const Body& body, const Schedule& schedule) {
  std::vector<int64_t> chains;
  for (const fusion::Step& step : body.steps) {
    int64_t before = 0;
    for (fusion::StepId input : step.operands) before = std::max(before, chains[input]);
    chains.push_back(step.varies & schedule.lane_axes() && !step.as<fusion::Reduce>()
                         ? before + cost_of(step, body, schedule)
                         : 0);
  }
  return std::ranges::max(chains);
}

/// The most vectors in flight that leave no more of a short run to its tail.
int unroll_that_fits(int64_t run, int lanes) {
  for (int unroll : {4, 2})
    if (run >= kMinUnrolledRun || (run > lanes && run % (unroll * lanes) < lanes)) return unroll;
  return 1;
}

int choose_unroll(const Body& body, const Schedule& schedule, int64_t cost) {
  if (schedule.is_invariant && schedule.skeleton == Skeleton::rows)
    return unroll_that_fits(body.extents.back(), schedule.lanes);
  if (body.rank() == 0 || schedule.one_vector) return 1;
  const int most = unroll_that_fits(schedule.run_length(), schedule.lanes);
  // The vectors in flight share one scan across the lanes.
  if (body.scan && schedule.skeleton == Skeleton::rows && body.accesses.size() <= kMaxUnrolledScanAccesses)
    return most;
  if (std::ranges::any_of(schedule.patterns, is_gathered) || !schedule.bundles.empty()) return 1;
  if (cost > kMaxUnrolledCost) {
    const int64_t chain = longest_chain(body, schedule);
    return chain > kLookAhead && 2 * chain > cost ? most
           : cost <= 2 * kMaxUnrolledCost         ? std::min(most, 2)
                                                  : 1;
  }
  // Each step of a polynomial waits for the last, and it takes four to keep the multipliers busy.
  // Along a row, the four are added up before they are widened. Narrow results are packed in pairs.
  auto waits = [&](const fusion::Step& step) { return is_polynomial(step, body, schedule); };
  if (schedule.skeleton == Skeleton::rows || std::ranges::any_of(body.steps, waits) ||
      std::ranges::any_of(body.accesses, is_narrow))
    return most;
  return cost >= kMinUnrolledCost ? std::min(most, 2) : 1;
}

/// Decides how the rows skeleton carries a row from one pass to the next.
void choose_holding(const Body& body, Schedule& schedule) {
  const bool has_one_run = body.rank() == body.kept + 1;
  const int64_t points = body.row_length() / body.extents.back() * schedule.padded_run();
  schedule.rereads_rows = !schedule.split && body.phases() + (store_phase(body) == body.phases()) > 1 &&
                          points <= kMaxRereadRow && (has_one_run || schedule.tile_axis < 0);
  if (!schedule.rereads_rows) return;
  schedule.holds_only_dearest = points > kMaxNearHeldRow;
  schedule.held_values = static_cast<int>(std::min(kMaxHeldValues, kMaxStackBytes / size_of(f32) / points));
  if (!has_one_run || body.kept == 0 || schedule.tile_axis >= 0 || points > kMaxBatchedRow) return;
  schedule.batch_axis = body.kept - 1;
  schedule.batched_rows = std::min(kBatchPoints / points, kMaxBatchedRows);
}

/// Whether runs fill whole lines, if the first starts one. Part of a line is very slow to store uncached.
bool fills_lines(const Body& body, const fusion::Access& access, const Schedule& schedule) {
  int64_t common = schedule.run_length();
  for (int axis = 0; axis < body.rank(); ++axis)
    if (!(schedule.lane_axes() >> axis & 1)) common = std::gcd(common, access.index.strides[axis]);
  return access.inputs().empty() && access.alignment() == kMaxAlignment &&
         common * size_of(access.dtype) % kLineBytes == 0;
}

void choose_uncached(const Body& body, const Target& target, Schedule& schedule) {
  schedule.uncached.resize(body.accesses.size());
  for (const fusion::Store& store : body.stores) {
    const fusion::Access& access = body.access_of(store);
    // What is updated in place has just been read into the cache.
    if (access.aliased || body.is_across(store) || body.once_per_row(store) || schedule.one_vector) continue;
    schedule.uncached[store.access] = schedule.patterns[store.access] == Pattern::contiguous &&
                                      bytes_moved(body, access) >= target.uncached_bytes &&
                                      fills_lines(body, access, schedule);
  }
  if (std::ranges::count(schedule.uncached, true) > kMaxUncachedStreams)
    schedule.uncached.assign(body.accesses.size(), false);
}

/// Masks are slow for narrow elements before AVX-512, and for bundles. Doing a few elements twice is not, if
/// that changes nothing.
bool should_overlap_tail(const Body& body, const Schedule& schedule) {
  if (body.rank() == 0 || body.scan || schedule.skeleton == Skeleton::columns || schedule.folded ||
      schedule.tile_axis >= 0 || has_side_reductions(body) || schedule.is_invariant ||
      std::ranges::count(schedule.uncached, true) > 0)
    return false;

  auto may_change = [](const fusion::Access& access) { return access.aliased; };
  const int64_t run = body.extents[schedule.lane_axis];
  return run >= schedule.lanes && run == schedule.block[schedule.lane_axis] &&
         std::ranges::none_of(body.accesses, may_change) &&
         ((schedule.vector_bytes < 64 && std::ranges::any_of(body.accesses, is_narrow)) ||
          !schedule.bundles.empty());
}

/// A guarded load's index may run far past its tensor, or over what a plain load brings in anyway.
bool is_worth_prefetching(const Body& body, const std::vector<bool>& plain, int guarded) {
  const fusion::Access& access = body.accesses[guarded];
  for (size_t other = 0; other < plain.size(); ++other)
    if (plain[other] && body.accesses[other].buffer == access.buffer) return false;
  ir::Span span = ir::span_of(body.extents, access.index.strides);
  int64_t elements = access.capacity / size_of(access.dtype);
  return span.high - span.low <= elements + elements / kMinLeadsInAxis;
}

/// Whether the step can be evaluated at a point that the loops have yet to reach.
bool can_look_ahead(const Body& body, fusion::StepId step) {
  return std::ranges::none_of(steps_beneath(body, {step}), [&](fusion::StepId id) {
    const fusion::Step& own = body.steps[id];
    return own.phase > 0 || own.as<fusion::Scan>() || own.as<fusion::GroupReduce>();
  });
}

void choose_prefetches(const Body& body, const std::vector<bool>& plain, Schedule& schedule) {
  int next = schedule.tile_axis >= 0                  ? schedule.tile_axis
             : schedule.skeleton == Skeleton::columns ? body.rank() - 1
             : schedule.rereads_rows                  ? body.kept - 1
                                                      : schedule.lane_axis - 1 - schedule.folded;
  for (int access = 0; access < std::ssize(body.accesses); ++access) {
    const fusion::Affine& index = body.accesses[access].index;
    // The run of a looked-up row can be fetched ahead if its index is already known.
    auto is_known = [&](const fusion::ComputedTerm& term) {
      return next >= 0 && next < body.kept && term.varies >> next & 1 &&
             !(term.varies & body.reduced_axes()) && can_look_ahead(body, term.step);
    };
    if (!index.terms.empty()) {
      schedule.prefetched.push_back(is_dense(schedule.patterns[access]) && schedule.tile_axis < 0 &&
                                    std::ranges::all_of(index.terms, is_known));
      continue;
    }
    bool is_reread = next >= 0 && index.strides[next] == 0;
    bool is_fetched = body.is_stored(access) ? !schedule.uncached[access]
                                             : plain[access] || is_worth_prefetching(body, plain, access);
    schedule.prefetched.push_back(is_dense(schedule.patterns[access]) && is_fetched && !is_reread);
  }
  for (const std::vector<int>& bundle : schedule.bundles)
    for (int access : std::span(bundle).subspan(1)) schedule.prefetched[access] = false;
  schedule.points_ahead = kPrefetchedPoints;
  if (next < 0) return;
  schedule.next_axis = next;
  const int64_t run = schedule.rereads_rows ? body.row_length() : schedule.run_length();
  const int64_t runs = schedule.rereads_rows
                           ? std::max(ceil_div(kPrefetchedPoints, run), schedule.batched_rows)
                           : ceil_div(kPrefetchedPoints, run * schedule.batched_rows);
  bool is_short = run < kMinLeadsInAxis * kPrefetchedPoints && body.extents[next] >= kMinLeadsInAxis * runs;
  if (is_short || schedule.rereads_rows) schedule.runs_ahead = runs, schedule.points_ahead = 0;
}

}  // namespace

Schedule choose_schedule(const Body& body, const Target& target) {
  Schedule schedule;
  schedule.vector_bytes = target.vector_bytes;
  schedule.is_invariant = target.batch_invariant && !body.is_map();
  schedule.lanes = target.vector_bytes / size_of(f32);
  std::vector<bool> plain = plain_loads(body);
  choose_lanes(body, schedule);
  choose_patterns(body, plain, schedule);
  choose_batch_of_strips(body, schedule);
  schedule.split = should_split(body, schedule);
  choose_tiles(body, plain, schedule);
  choose_block(body, schedule);

  int64_t cost = std::ssize(body.stores);
  for (const fusion::Step& step : body.steps) cost += cost_of(step, body, schedule);
  schedule.unroll = choose_unroll(body, schedule, cost);

  int64_t terms = body.row_length();
  if (body.scan) {
    if (body.scan->has_gate) terms = 0;
  } else if (schedule.skeleton == Skeleton::rows) {
    int64_t run = body.extents.back(), step = int64_t{schedule.lanes} * schedule.unroll;
    choose_holding(body, schedule);
    terms = terms / run * (run / step + ceil_div(run % step, schedule.lanes));
  }
  choose_uncached(body, target, schedule);
  choose_prefetches(body, plain, schedule);
  schedule.has_short_runs = body.rank() > 0 && schedule.run_length() < kMinUnrolledRun;
  schedule.overlaps_tail = should_overlap_tail(body, schedule);
  schedule.long_sums = terms > kMaxShortSum;
  schedule.sums_in_pieces =
      schedule.long_sums && schedule.tile_axis < 0 && body.extents.back() >= kTermsBeforeWidening / 2;
  int64_t paying = ir::numel(body.extents) / ceil_div(kWorkPerThread, cost);
  schedule.threads =
      std::clamp<int64_t>(std::min(paying, schedule.blocks_along(body, body.all_axes())), 1, INT32_MAX);
  return schedule;
}

}  // namespace fusewright::cpugen
