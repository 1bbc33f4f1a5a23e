#include "compiler/cuda/schedule.h"

#include <algorithm>

#include "compiler/cuda/registers.h"
#include "compiler/ir/shape.h"

namespace fusewright::cudagen {
namespace {

using namespace fusion;
using ir::ceil_div, ir::ceil_pow2, ir::floor_pow2;

constexpr int kMaxScanChunks = 16;
// The most that a thread takes on at once: registers of loads in flight, and elements, each of which may
// also hold a gate.
struct Workload {
  int registers, elements, chunks = kMaxScanChunks;
};
// One block is all that a multiprocessor has to hide the latency of memory.
constexpr Workload kLoneBlockLoad = {56, 32};
// Many light blocks overlap their phases better.
constexpr Workload kCrowdedLoad = {8, 16};
// A row this short takes a part of one warp, which has the fewest spans to join.
constexpr Workload kShortRowLoad = {16, 32};
// A part of a split waits for others, so it fills its registers: half of them across channels, where the
// look back is costly and few large parts win, and a quarter along contiguous time.
constexpr Workload kWidePartLoad = {64, 128}, kLongPartLoad = {32, 32};
constexpr int kPartRegisters = 128;
// Blocks for each multiprocessor, from which on it is crowded.
constexpr int64_t kCrowdedBlocks = 16;
// The earlier parts that a part reads at once. Across channels, each has posted many spans.
constexpr int kWindowOfStrips = 8, kWindowOfRows = 32;
// With fewer chunks, the parts of a split spend their time waiting for each other.
constexpr int kMinPartChunks = 4;
// A thread's chunks in a narrow strip, and its steps across channels where the batch must not matter.
constexpr int kNarrowChunks = 8, kInvariantSteps = 8;
constexpr int64_t kMaxNarrowSumBytes = 64;
constexpr int kScanWarps = 8;
constexpr int kLightWarps = 4;
// Time this short leaves threads nothing to share.
constexpr int64_t kMaxSerialSteps = 32;
// Threads for each multiprocessor, from which on the channels alone keep memory busy.
constexpr int64_t kAmpleThreads = 512;
// A block with fewer steps is done before a split would have cleared its board.
constexpr int kMinScanStepsToSplit = 8;
// A scan that merges groups is bound by instructions: the threads that keep a multiprocessor issuing, the
// most channels for each, and the steps that it loads ahead.
constexpr int kGroupThreads = 192, kGroupWidth = 16, kGroupSteps = 4;

int load_registers(const Body& body, const Schedule& s) {
  int registers = 0;
  for (const Step& step : body.steps) {
    if (step.as<Load>() && (step.varies & body.reduced_axes())) registers += registers_of(body, s, step);
  }
  return std::max(registers, 1);
}

bool is_plain_sum(const Recurrence& scan) { return !scan.has_gate && !scan.has_reset; }

// How far apart in memory a channel's steps are.
int64_t step_bytes(const Body& body) {
  int64_t most = 0;
  for (const Access* access : major_accesses(body))
    most = std::max(most, std::abs(access->index.strides.back()) * size_of(access->dtype));
  return most;
}

int chunks_within(const Body& body, const Schedule& s, Workload most) {
  return floor_pow2(
      std::min(most.registers / load_registers(body, s), most.elements / (s.row_width * s.col_width)),
      most.chunks);
}

void shape_recurrent(ScanSchedule& s, const Body& body, const Target& target) {
  // Narrower vectors make more threads, down to one register.
  const int64_t enough = target.multiprocessors * kAmpleThreads;
  while (s.row_width > 2 && s.rows / s.row_width < enough) s.row_width /= 2;
  s.lanes = 1;
  s.row_warps = s.rows / s.row_width < enough ? 1 : kLightWarps;
  s.chunks = std::min(chunks_within(body, s, kLoneBlockLoad),
                      ceil_pow2(ceil_div(s.cols, s.col_width), kMaxScanChunks));
}

// The more of a group a thread has, the less work its neighbours repeat.
void shape_groups(ScanSchedule& s, const Body& body, const Target& target) {
  const auto group = static_cast<int>(body.extents[body.kept - 1]);
  const int64_t affordable =
      target.batch_invariant ? kGroupWidth / 2 : s.rows / (target.multiprocessors * kGroupThreads);
  s.row_width = std::clamp(floor_pow2(affordable, kGroupWidth), std::max(group / kWarpSize, 2), group);
  s.group_lanes = group / s.row_width;
  s.lanes = 1;
  s.chunks = ceil_pow2(s.cols, kGroupSteps);
}

void split_time(ScanSchedule& s, const Body& body, const Target& target) {
  const Recurrence& scan = *body.scan;
  s.has_narrow_strips &= is_plain_sum(scan) && step_bytes(body) <= kVectorBytes;
  Workload load = s.rows_are_fastest() ? kWidePartLoad : kLongPartLoad;
  // Single elements make small parts, which would read more from the board than from their operands.
  if (s.row_width == 1 && (scan.has_reset || s.row_blocks() == 1)) load.chunks *= 2;
  s.chunks = chunks_within(body, s, load);
  const int held = size_of(body.steps[scan.gate].dtype) / size_of(f32) * (1 + scan.has_gate + scan.has_reset);
  const int holding_chunks = floor_pow2(load.registers / (held * s.row_width * s.col_width), kMaxScanChunks);
  s.loads_in_place = s.chunks < std::min(holding_chunks, kMinPartChunks);
  if (s.loads_in_place) s.chunks = holding_chunks;
  s.min_blocks = kPartRegisters / load.registers;
  s.parts = s.steps();
  s.window = s.rows_are_fastest() ? kWindowOfStrips : kWindowOfRows;
  // Memory would be idle while the parts wait for each other.
  if (!s.rows_are_fastest() && !s.loads_in_place)
    s.blocks_ahead = int64_t{target.multiprocessors} * s.min_blocks / 2;
}

void shape_chunks(ScanSchedule& s, const Body& body, const Target& target) {
  int64_t vectors = ceil_div(s.padded_cols(), s.col_width);
  int row_lanes = s.kind == Schedule::Kind::rows ? 1 : s.row_width > 1 ? kLanesPerLine : kWarpSize;
  s.lanes =
      kWarpSize /
      ceil_pow2(ceil_div(s.has_narrow_strips ? body.extents[body.kept - 1] : s.rows, s.row_width), row_lanes);
  if (s.has_narrow_strips)
    s.lanes = std::min(s.lanes, std::max(2, ceil_pow2(ceil_div(vectors, kNarrowChunks), kWarpSize)));
  if (!s.rows_are_fastest()) s.lanes = std::min(s.lanes, std::max(2, ceil_pow2(vectors, kWarpSize)));
  const bool is_crowded =
      !s.has_adjacent_chunks() && s.row_blocks() >= kCrowdedBlocks * target.multiprocessors;
  s.chunks = std::min(chunks_within(body, s, is_crowded ? kCrowdedLoad : kLoneBlockLoad),
                      ceil_pow2(ceil_div(vectors, s.lanes * 2), kMaxScanChunks));
  if (int most = chunks_within(body, s, kShortRowLoad);
      !s.rows_are_fastest() && vectors <= int64_t{most} * kWarpSize) {
    s.lanes =
        std::min(s.lanes, ceil_pow2(std::max<int64_t>(ceil_div(vectors, most), kLanesPerLine), kWarpSize));
    s.chunks = ceil_pow2(ceil_div(vectors, s.lanes), most);
  }
  s.warps = ceil_pow2(ceil_div(vectors, s.lanes * s.chunks), is_crowded ? kLightWarps : kScanWarps);
  s.row_warps = ceil_pow2(s.row_blocks(), std::max(1, kLightWarps / s.warps));
  if (s.steps() >= kMinScanStepsToSplit && 4 * s.row_blocks() <= 3 * target.multiprocessors)
    split_time(s, body, target);
}

}  // namespace

ScanSchedule choose_scan_schedule(const Body& body, const Recurrence& scan, const Target& target) {
  ScanSchedule s{choose_orientation(body, target)};
  bool has_ample_channels =
      !target.batch_invariant && s.rows / s.row_width >= target.multiprocessors * kAmpleThreads;
  // Each chunk then has spans of its own to join, which only a plain sum can afford for wider strips.
  s.has_narrow_strips = s.rows_are_fastest() && !target.batch_invariant && !body.has_groups() &&
                        step_bytes(body) <= (is_plain_sum(scan) ? kMaxNarrowSumBytes : kVectorBytes);
  bool suits_recurrent =
      s.rows_are_fastest() && !s.has_narrow_strips && (s.cols <= kMaxSerialSteps || has_ample_channels);
  using enum ir::Scan::Schedule;
  if (body.has_groups()) {
    shape_groups(s, body, target);
  } else if (scan.schedule == recurrent || (scan.schedule == automatic && suits_recurrent)) {
    shape_recurrent(s, body, target);
  } else if (target.batch_invariant) {
    s.lanes = s.rows_are_fastest() ? kWarpSize / kLanesPerLine : kWarpSize;
    s.chunks = s.rows_are_fastest() ? kInvariantSteps : 2;
    s.warps = ceil_pow2(ceil_div(s.cols, s.cols_per_step()), kScanWarps);
  } else {
    shape_chunks(s, body, target);
  }
  if (s.parts < s.steps()) s.mode = Mode::loop;
  // Only a loop has issued its loads by then, and a split has no registers for the overlap.
  s.fits_exactly = s.has_whole_tiles() && s.loops() && bytes_moved(body) >= target.tailored_bytes;
  s.max_threads = s.threads();
  s.min_blocks = std::max(s.min_blocks, 1);
  s.wide = needs_wide_indices(body, s);
  return s;
}

std::string describe_scan_bucket(const Body& body, const ScanSchedule& s) {
  return fmt::format("{} scan{}; {}{}{}", s.is_recurrent() ? "recurrent" : "chunk",
                     s.parts > 1 ? ", split between blocks" : "", describe_bucket(body, s),
                     s.has_narrow_strips && !s.is_recurrent() ? "; lanes take neighbouring steps" : "",
                     s.loads_in_place ? "; each pass loads for itself" : "");
}

}  // namespace fusewright::cudagen
