#include "compiler/cuda/schedule.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>

#include "compiler/cuda/passes.h"
#include "compiler/cuda/terms.h"
#include "compiler/fusion/side_sums.h"
#include "compiler/ir/shape.h"

namespace fusewright::cudagen {
namespace {

using namespace fusion;
using ir::ceil_div;

int tuned(const char* name, int value) {
  const char* text = std::getenv(name);
  return text ? std::atoi(text) : value;
}  // TUNING

constexpr int kVectorBytes = 16;
// Wider tiles of rows only add registers.
constexpr int kMaxRowWidth = 8;
constexpr int kTileRows = 4;
// In a shorter row, most warps would hold one of the slow vectors at its ends.
constexpr int64_t kMinShiftedCols = 1024;
// An operand this much smaller than the largest has no say in the schedule.
constexpr int kMinorOperandRatio = 8;

// Registers of loads in flight in each thread: enough to cover the latency of memory at full occupancy.
#define kMapRegisters tuned("FW_MAP_REGS", 8)
#define kLoopRegisters tuned("FW_LOOP_REGS", 32)
// Registers of a resident row in each thread: what is best, and the most that leaves room to compute.
#define kResidentRegisters tuned("FW_RES_REGS", 16)
constexpr int kMaxResidentRegisters = 32;
constexpr int kOneChunkRegisters = 8;
constexpr int kMaxChunks = 16;
#define kMaxVectorChunks tuned("FW_VEC_CHUNKS", 4)

#define kSmallBlockWarps tuned("FW_SMALL_WARPS", 4)
#define kLoopWarps tuned("FW_LOOP_WARPS", 8)
constexpr int kTileWarps = 8;
constexpr int kMaxWarps = 32;
// Each warp of a block down the columns leaves many states in shared memory.
constexpr int kMaxColumnWarps = 16;
// Columns this short are one thread's work, with nothing to exchange.
constexpr int64_t kMaxSerialColumn = 32;
// What a multiprocessor holds of threads with 64 registers.
constexpr int kResidentThreads = 1024;
// A shorter loop takes less time than the launch that a split adds.
constexpr int kMinStepsToSplit = 16;
constexpr int kMinStepsPerPart = 4;
// Bounds the rounding error of a thread's running total.
constexpr int kMaxStepsPerPart = 256;
// Leaves room for a block that runs past the end.
constexpr int64_t kMaxNarrowExtent = (int64_t{1} << 31) - (1 << 26);

int floor_pow2(int64_t n, int most) {
  return static_cast<int>(std::bit_floor(uint64_t(std::clamp<int64_t>(n, 1, most))));
}
int ceil_pow2(int64_t n, int most) {
  return static_cast<int>(std::bit_ceil(uint64_t(std::clamp<int64_t>(n, 1, most))));
}

// The accesses that decide the schedule: stores first, since a scattered store costs most, then by size.
std::vector<const Access*> major_accesses(const Body& body) {
  int64_t largest = 0;
  for (const Access& access : body.accesses) largest = std::max(largest, bytes_moved(body, access));
  std::vector<const Access*> major;
  for (const Access& access : body.accesses) {
    bool varies = body.kept == body.rank() || axes_of(access.index) & body.reduced_axes();
    if (varies && bytes_moved(body, access) * kMinorOperandRatio >= largest) major.push_back(&access);
  }
  std::ranges::stable_sort(major, std::greater(), [&](const Access* access) {
    return std::pair(body.is_stored(static_cast<int>(access - body.accesses.data())),
                     bytes_moved(body, *access));
  });
  return major;
}

int fastest_axis(const Access& access) {
  const Strides& strides = access.index.strides;
  auto distance = [](int64_t stride) { return static_cast<uint64_t>(std::abs(stride)) - 1; };
  return static_cast<int>(std::ranges::min_element(strides, {}, distance) - strides.begin());
}

// A map needs rows only if some operand would otherwise be read against its grain.
int map_row_axes(const Body& body, const std::vector<const Access*>& major) {
  for (const Access* access : major) {
    if (body.rank() > 1 && access->index.strides.back() != 0 && fastest_axis(*access) != body.rank() - 1) {
      return fastest_axis(*access) + 1;
    }
  }
  return 0;
}

// Full vectors for the narrowest type.
int full_width(const std::vector<const Access*>& accesses, int most) {
  auto [narrowest, widest] =
      std::ranges::minmax(accesses, {}, [](const Access* a) { return size_of(a->dtype); });
  return std::min(
      {kVectorBytes / size_of(narrowest->dtype), 2 * kVectorBytes / size_of(widest->dtype), most});
}

// The full width if the leading access allows it; else single elements, still coalesced across the warp.
int vector_width(const Body& body, const Schedule& s, Side side, const std::vector<const Access*>& accesses,
                 int most) {
  if (accesses.empty()) return 1;
  int width = full_width(accesses, most);
  bool may_be_ragged = side == Side::cols && body.phases() == 0;
  if (!may_be_ragged && (side == Side::rows ? s.rows : s.cols) % width != 0) return 1;
  int needed = std::min(kVectorBytes, width * size_of(accesses[0]->dtype));
  return vector_alignment(body, *accesses[0], s.row_axes, side, width) >= needed ? width : 1;
}

// Long rows of an odd length still get whole vectors, by starting each a little before its first column.
void shift_rows(Schedule& s, const Body& body, const std::vector<const Access*>& accesses) {
  const Access& lead = *accesses[0];
  bool is_dense =
      s.row_axes + 1 == body.rank() && lead.index.strides.back() == 1 && lead.alignment == kVectorBytes;
  if (!is_dense || s.cols < kMinShiftedCols || has_side_sums(body)) return;
  s.col_width = full_width(accesses, kVectorBytes);
  s.aligned_to = static_cast<int>(&lead - body.accesses.data());
}

void choose_widths(Schedule& s, const Body& body, const std::vector<const Access*>& major) {
  std::vector<const Access*> along_rows, along_cols;
  for (const Access* access : major) {
    AxisSet axes = axes_of(access->index);
    if (axes & col_axes(body, s))
      (fastest_axis(*access) < s.row_axes ? along_rows : along_cols).push_back(access);
  }
  if (has_side_sums(body)) along_rows.clear();
  bool is_tiled = !along_rows.empty() && !along_cols.empty();
  s.rows_are_fastest = !along_rows.empty() && !is_tiled;
  s.row_width = vector_width(body, s, Side::rows, along_rows, is_tiled ? kTileRows : kMaxRowWidth);
  s.col_width = vector_width(body, s, Side::cols, along_cols, is_tiled ? kMaxRowWidth : kVectorBytes);
  if (body.phases() > 0 && s.col_width == 1 && along_rows.empty() && !along_cols.empty())
    shift_rows(s, body, along_cols);
  s.kind = is_tiled ? "tiles" : s.rows_are_fastest ? "columns" : body.phases() > 0 ? "rows" : "flat";
}

// Chunks that come to about `registers`.
int chunks_for(const Body& body, const Schedule& s, int registers) {
  Passes passes = plan_passes(body, s);
  bool is_scalar = s.row_width * s.col_width == 1;
  return floor_pow2(std::min(registers / passes.load_registers, kMaxResidentRegisters / passes.registers),
                    is_scalar ? kMaxChunks : kMaxVectorChunks);
}

bool takes_one_pass(const Body& body, const Schedule& s) {
  return body.phases() == 1 && !plan_passes(body, s).list.back().has_work();
}

int lanes_beside(const Schedule& s, int row_lanes) {
  return kWarpSize / ceil_pow2(ceil_div(s.rows, s.row_width), row_lanes);
}

void shape_map(Schedule& s, const Body& body) {
  s.chunks = std::min(chunks_for(body, s, kMapRegisters), kMaxVectorChunks * (s.col_width == 1 ? 2 : 1));
  s.warps = kSmallBlockWarps;
  if (s.row_axes > 0) {
    // Both operands are read in runs of 256 bytes or so by each block.
    int64_t vectors = ceil_div(s.cols, s.col_width);
    s.lanes = std::min(lanes_beside(s, 8), ceil_pow2(vectors, kWarpSize));
    s.chunks = std::min(s.chunks, ceil_pow2(ceil_div(vectors, s.lanes), kMaxChunks));
    s.warps = std::min(tuned("FW_TILE_WX", kSmallBlockWarps),
                       static_cast<int>(std::gcd(ceil_div(vectors, s.lanes * s.chunks), kSmallBlockWarps)));
    s.row_warps = ceil_pow2(ceil_div(s.rows, s.rows_per_block()), kTileWarps / s.warps);
  }
  s.parts = s.steps();
  s.max_threads = s.threads();
}

// Spreads the columns over part of a warp, or over up to `max_warps`. Returns whether they all fit.
bool spread(Schedule& s, int max_warps) {
  int64_t threads = ceil_div(s.padded_cols(), int64_t{s.chunks} * s.col_width);
  s.warps = s.row_warps = 1;
  if (s.rows_are_fastest && s.cols <= kMaxSerialColumn) {
    s.lanes = 1;
    s.row_warps = kSmallBlockWarps;
    s.variable = Schedule::Variable::none;
  } else if (!s.rows_are_fastest && threads <= kWarpSize) {
    // Fewer than four lanes would leave each request with half-used cache lines.
    s.lanes = std::max(ceil_pow2(threads, kWarpSize), ceil_pow2(s.cols / s.col_width, 4));
    s.row_warps = kSmallBlockWarps;
    s.variable = Schedule::Variable::lanes;
  } else {
    int row_lanes = s.rows_are_fastest             ? (s.row_width > 1 ? tuned("FW_COL_Y", 8) : kWarpSize)
                    : s.kind == "tiles" && s.loops ? tuned("FW_RT_Y", 4)
                                                   : 1;
    s.lanes = lanes_beside(s, row_lanes);
    s.warps = static_cast<int>(std::min<int64_t>(ceil_div(threads, s.lanes), max_warps));
    s.variable = Schedule::Variable::warps;
  }

  s.max_threads = kWarpSize * (s.variable == Schedule::Variable::warps ? max_warps : kSmallBlockWarps);
  return s.steps() == 1;
}

bool fit_resident(Schedule& s, const Body& body) {
  int registers = plan_passes(body, s).registers;
  int max_warps = s.rows_are_fastest ? kMaxColumnWarps : kMaxWarps;
  // Several operands put enough loads in flight by themselves.
  s.chunks = plan_passes(body, s).load_registers >= kOneChunkRegisters
                 ? tuned("FW_ONE", 1)
                 : chunks_for(body, s, kResidentRegisters);
  // Half-size blocks come first, since two then share a multiprocessor and overlap their phases.
  while (!spread(s, max_warps / 2)) {
    if (2 * s.chunks * registers > kMaxResidentRegisters)
      return s.chunks * registers <= kMaxResidentRegisters && spread(s, max_warps);
    s.chunks *= 2;
  }
  return true;
}

void shape_loop(Schedule& s, const Body& body, const Target& target) {
  s.loops = true;
  s.chunks = chunks_for(body, s, kLoopRegisters);
  // Large blocks keep few rows in flight, so that a later pass finds its row in L2.
  bool rereads = !takes_one_pass(body, s);
  spread(s, s.rows_are_fastest                            ? tuned("FW_COL_WARPS", kMaxColumnWarps)
            : rereads && s.rows >= target.multiprocessors ? kMaxWarps
                                                          : kLoopWarps);

  // The blocks of a split all run at once: a second wave would be mostly idle, and merging is costly.
  int64_t wave = int64_t{target.multiprocessors} * tuned("FW_WAVE", kResidentThreads) / s.threads();
  if (s.steps() >= kMinStepsToSplit)
    s.parts = std::min(wave / s.row_blocks(), s.steps() / tuned("FW_MINSTEPS", kMinStepsPerPart));
  s.parts = std::max(s.parts, ceil_div(s.steps(), kMaxStepsPerPart));
  if (s.parts > 1) s.min_blocks = tuned("FW_MINB", kResidentThreads) / s.max_threads;
}

// The row must be resident whatever it costs, and just enough blocks run to fill the registers.
void shape_side_sums(Schedule& s, const Body& body, const Target& target) {
  s.chunks = chunks_for(body, s, tuned("FW_SIDE_REGS", 16));
  while (!spread(s, tuned("FW_SIDE_WARPS", kMaxWarps / 2))) s.chunks *= 2;
  int per_multiprocessor = std::max(1, tuned("FW_SIDE_THREADS", 512) / s.threads());
  s.looping_blocks = std::min(s.row_blocks(), std::max(int64_t{target.multiprocessors} * per_multiprocessor,
                                                       ceil_div(s.row_blocks(), kMaxStepsPerPart)));
}

bool needs_wide_indices(const Body& body, const Schedule& s) {
  auto is_wide = [&](const Affine& index, int64_t offset) {
    ir::Span span = ir::span_of(body.extents, index.strides);
    return span.high - span.low + std::abs(offset) > kMaxNarrowExtent;
  };
  return std::max({s.rows, s.cols, s.looping_blocks * s.rows_per_block() * s.cols}) > kMaxNarrowExtent ||
         std::ranges::any_of(body.accesses, [&](const Access& access) { return is_wide(access.index, 0); }) ||
         std::ranges::any_of(body.steps, [&](const Step& step) {
           if (const auto* position = step.as<Position>())
             return is_wide(position->index, position->index.offset);
           if (const auto* random = step.as<Random>()) return is_wide(random->index, random->index.offset);
           return step.as<Negative>() &&
                  is_wide(step.as<Negative>()->index, step.as<Negative>()->index.offset);
         });
}

}  // namespace

Schedule choose_schedule(const Body& body, const Target& target) {
  std::vector<const Access*> major = major_accesses(body);
  Schedule s;
  s.row_axes = body.phases() > 0 ? body.kept : map_row_axes(body, major);
  for (int axis = 0; axis < body.rank(); ++axis) (axis < s.row_axes ? s.rows : s.cols) *= body.extents[axis];
  choose_widths(s, body, major);

  if (body.phases() == 0) {
    shape_map(s, body);
  } else if (has_side_sums(body)) {
    shape_side_sums(s, body, target);
  } else if (takes_one_pass(body, s) || !fit_resident(s, body)) {
    shape_loop(s, body, target);
  }
  // Left alone, the assembler would save registers by issuing so many loads a few at a time.
  if (s.chunks * plan_passes(body, s).load_registers >= tuned("FW_NEEDS", kMaxResidentRegisters))
    s.min_blocks = std::max(s.min_blocks, 1);
  s.wide = needs_wide_indices(body, s);
  return s;
}

std::string describe_bucket(const Schedule& s) {
  const char* where = s.loops ? (s.parts > 1 ? ", split between blocks" : ", in a loop")
                      : s.variable == Schedule::Variable::none && s.kind != "columns"
                          ? ""
                          : ", resident in registers";
  return fmt::format("{}{}; a thread takes {} of {}x{} elements{}", s.kind, where, s.chunks, s.row_width,
                     s.col_width,
                     std::string(s.aligned_to ? "; rows are shifted into alignment" : "") +
                         (s.looping_blocks > 0 ? "; blocks loop over rows with side sums" : "") +
                         (s.wide ? "; 64-bit indices" : ""));
}

std::string to_string(const Schedule& s) {
  return fmt::format("{}; a block of {} threads takes {}x{} of {}x{}", describe_bucket(s), s.threads(),
                     s.rows_per_block(), ceil_div(s.steps(), s.parts) * s.cols_per_step(), s.rows, s.cols);
}

}  // namespace fusewright::cudagen
