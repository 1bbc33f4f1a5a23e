// The rules that choose the schedule of a map or a reduction.

#include <algorithm>
#include <bit>
#include <numeric>

#include "compiler/cuda/expressions.h"
#include "compiler/cuda/registers.h"
#include "compiler/cuda/schedule.h"
#include "compiler/fusion/across.h"
#include "compiler/ir/shape.h"

namespace fusewright::cudagen {
namespace {

using namespace fusion;
using ir::ceil_div, ir::ceil_pow2, ir::floor_pow2;

// Registers of loads in flight in each thread: enough to cover the latency of memory at full occupancy.
constexpr int kMapRegisters = 8;
constexpr int kLoopRegisters = 32;
// Registers of a resident row in each thread: what is best, and the most that leaves room to compute.
constexpr int kResidentRegisters = 16;
constexpr int kMaxResidentRegisters = 32;
// With this many from several operands, one chunk puts enough loads in flight.
constexpr int kOneChunkRegisters = 8;
// Of side reductions: what a thread has registers for, and a block of short rows shared memory.
constexpr int kMaxSumsPerThread = 32;
// What a thread with 64 registers can spend on its row, the next one and the operands that they share.
constexpr int kMaxSharingRegisters = 48;
// Shorter rows lose more to the loop than they save.
constexpr int kMinColsToShare = 1024;
// Fewer lanes would leave each request with half-used cache lines.
constexpr int kMinRowLanes = 4;
constexpr int kMaxChunks = 16;
// More would only make a map's code longer.
constexpr int kMaxStoredBytes = 64;
constexpr int kMaxVectorChunks = 4;

constexpr int kSmallBlockWarps = 4;
constexpr int kLoopWarps = 8;
constexpr int kTileWarps = 8;
constexpr int kMaxWarps = 32;
// Each warp of a block down the columns leaves many states in shared memory.
constexpr int kMaxColumnWarps = 16;
// Columns this short are one thread's work, with nothing to exchange.
constexpr int64_t kMaxSerialColumn = 32;
// A shorter one takes few steps, so that latency is all that counts.
constexpr int64_t kLongColumn = 2048;
constexpr int kSectorsPerLine = 4;
// What a multiprocessor holds of threads with 64 registers, and with 168.
constexpr int kResidentThreads = 1024, kRoomyThreads = 384;
// A multiprocessor's registers, and those that a thread needs for addresses and arithmetic.
constexpr int kRegisterFile = 64 * 1024, kSpareRegisters = 28;
// A resident row that takes more leaves too few threads to hide the latency of memory.
constexpr int kMaxExactRegisters = 88;
// The most that every GPU with clusters allows.
constexpr int kMaxClusterBlocks = 8;
// Rows that would occupy under a fifth of the multiprocessors take a cluster each, if they have this many
// vectors for each meeting.
constexpr int kMinClusterVectors = 512, kIdleShare = 5;
constexpr int kMaxClusterWarps = 16;
// What is left for loads and states beside addresses and arithmetic: of 64 registers, and of 128.
constexpr int kTightRegisters = 56, kRoomyRegisters = 72;
// What is left of static shared memory beside the areas in which warps merge.
constexpr int kMaxInboxBytes = 12 * 1024;
// A shorter loop takes less time than the launch that a split adds.
constexpr int kMinStepsToSplit = 6, kMinColumnSteps = 8;
// Bounds the rounding error of a thread's running total.
constexpr int kMaxStepsPerPart = 256;

// Rows that are in flight together and come to less than this are found in L2 by their second pass.
constexpr int64_t kCachedBytes = 32 << 20;
// From here on, one cooperative launch also beats the several launches of a split.
constexpr int64_t kMinGridBytes = 8 << 20;
// Of each block's shared memory.
constexpr int kReservedSharedBytes = 1024;
// With fewer vectors than this for each multiprocessor, a kernel's time is its latency.
constexpr int64_t kFewVectors = 512, kVeryFewVectors = 64;
// What a batch-invariant schedule takes the size of its operand to be, and the most of a row that a thread
// holds.
constexpr int64_t kNominalElements = 1 << 26, kNominalBlocks = 512;
constexpr int kMaxInvariantElements = 64;

// More threads then end sooner than more chunks would.
bool is_bound_by_latency(const Schedule& s, const Target& target) {
  return s.rows * s.cols / (s.row_width * s.col_width) <= kFewVectors * target.multiprocessors;
}

// Chunks that come to about `registers`.
int chunks_for(const Body& body, const Schedule& s, int registers) {
  RegisterPlan passes = plan_registers(body, s);
  bool is_scalar = s.row_width * s.col_width == 1;
  const int most =
      is_scalar ? kMaxChunks : std::max(kMaxVectorChunks, kResidentRegisters / passes.load_registers);
  return floor_pow2(std::min(registers / passes.load_registers, kMaxResidentRegisters / passes.registers),
                    body.is_map() || s.rows_are_fastest()
                        ? most
                        : ceil_pow2(ceil_div(s.padded_cols(), s.col_width * kMinRowLanes), most));
}

bool takes_one_pass(const Body& body, const Schedule& s) {
  return body.phases() == 1 && !plan_registers(body, s).list.back().has_work();
}

int needed_registers(const Body& body, const Schedule& s) {
  const RegisterPlan passes = plan_registers(body, s);
  return s.chunks * passes.load_registers + s.row_width * passes.row_registers;
}

// Narrows the tiles until a thread has room for its loads and its rows' states. A vector keeps four bytes.
void fit_registers(Schedule& s, const Body& body) {
  int& width = s.rows_are_fastest() ? s.row_width : s.col_width;
  while (width > 2 && !s.aligned_to && !body.has_groups() && s.kind != Schedule::Kind::tiles &&
         needed_registers(body, s) > kRoomyRegisters) {
    width /= 2;
    if (s.rows_are_fastest()) s.line_lanes = std::min(2 * s.line_lanes, kWarpSize);
  }
}

int lanes_beside(const Schedule& s, int row_lanes) {
  return kWarpSize / ceil_pow2(ceil_div(s.rows, s.row_width), row_lanes);
}

void shape_map(Schedule& s, const Body& body, const Target& target) {
  // Threads with one vector each let a short kernel end sooner. Narrower elements are bound by instructions,
  // so they spread the index arithmetic over more.
  auto has_narrow_elements = [&](const Access* access) { return size_of(access->dtype) < size_of(f32); };
  const bool is_narrow = s.col_width == 1 || std::ranges::any_of(major_accesses(body), has_narrow_elements);
  s.chunks = is_narrow && !is_bound_by_latency(s, target) ? chunks_for(body, s, kMapRegisters) : 1;
  int stored_bytes = 0;
  for (const Store& store : body.stores) {
    const Access& access = body.access_of(store);
    if (access.buffer != kFaultBuffer) stored_bytes += s.row_width * s.col_width * size_of(access.dtype);
  }
  s.chunks = floor_pow2(kMaxStoredBytes / std::max(stored_bytes, 1), s.chunks);
  s.warps = kSmallBlockWarps;
  if (s.aligned_to) {
    s.chunks = std::min(s.chunks, floor_pow2(s.cols / s.col_width / kWarpSize / 4, kMaxChunks));
    s.row_warps = std::exchange(s.warps, 1);
  } else if (s.row_axes > 0) {
    // A block reads both kinds of operand in runs of about 256 bytes. A warp of square tiles is twice as wide
    // as it is tall, so that it stores whole cache lines.
    int widening = s.row_width > 1 && s.row_width == s.col_width ? 2 : 1;
    int64_t vectors = ceil_div(s.cols, s.col_width);
    // Single elements fill sectors only if all lanes store them side by side.
    const int row_lanes = s.col_width == 1 && s.row_width > 1 ? 1 : kLanesPerLine / widening;
    s.lanes = std::min(lanes_beside(s, row_lanes), ceil_pow2(vectors, kWarpSize));
    s.chunks = std::min(s.chunks, ceil_pow2(ceil_div(vectors, s.lanes), kMaxChunks));
    s.warps = static_cast<int>(std::gcd(ceil_div(vectors, s.lanes * s.chunks), kSmallBlockWarps / widening));
    s.row_warps = ceil_pow2(ceil_div(s.rows, s.rows_per_block()), kTileWarps / s.warps);
  }
  s.parts = s.steps();
  s.max_threads = s.threads();
}

// Spreads the columns over part of a warp, or over up to `max_warps`. Returns whether they all fit.
bool spread(Schedule& s, int max_warps) {
  int64_t threads = ceil_div(s.padded_cols(), int64_t{s.chunks} * s.col_width);
  const bool is_tiled = s.kind == Schedule::Kind::tiles;
  s.warps = s.row_warps = 1;
  if (s.rows_are_fastest() && s.cols <= kMaxSerialColumn) {
    s.lanes = 1;
    s.row_warps = kSmallBlockWarps;
    s.variable = Schedule::Variable::none;
  } else if (!s.rows_are_fastest() && threads <= (is_tiled && !s.loops() ? kLanesPerLine : kWarpSize)) {
    s.lanes = std::max(
        {ceil_pow2(threads, kWarpSize), ceil_pow2(s.cols / s.col_width, kMinRowLanes), s.group_lanes});
    s.row_warps = kSmallBlockWarps;
    s.variable = Schedule::Variable::lanes;
  } else {
    int row_lanes = s.rows_are_fastest() ? s.line_lanes : is_tiled ? kLanesPerLine : 1;
    // A block holds as many neighbouring rows of tiles as it has threads for, to use more of each line.
    if (is_tiled && !s.loops())
      row_lanes =
          floor_pow2(max_warps * kWarpSize / threads, s.row_width == 1 ? kLanesPerLine : kSectorsPerLine);
    s.lanes = lanes_beside(s, row_lanes);
    s.warps = static_cast<int>(std::min<int64_t>(ceil_div(threads, s.lanes), max_warps));
    s.variable = Schedule::Variable::warps;
  }

  s.max_threads = kWarpSize * (s.variable == Schedule::Variable::warps ? max_warps : kSmallBlockWarps);
  return s.steps() == 1;
}

// Totals of whole tensors all get blocks of one size, so that those of a list can share a launch.
void fill_block(Schedule& s) {
  s.lanes = kWarpSize;
  s.warps = kLoopWarps;
  s.row_warps = 1;
  s.variable = Schedule::Variable::warps;
  s.max_threads = s.threads();
}

// A row that would leave many lanes idle may fill one warp, or a part of one, with an odd number of chunks.
bool fit_one_warp(Schedule& s, int registers) {
  spread(s, kMaxWarps);
  for (int chunks : {3, 5, 6}) {
    Schedule other = s;
    other.chunks = chunks;
    if (chunks * registers > kMaxResidentRegisters || !spread(other, 1) ||
        other.cols_per_step() >= s.cols_per_step())
      continue;
    s = other;
    return true;
  }
  return false;
}

int64_t inbox_bytes(const Body& body, const Schedule& s) {
  int64_t state_bytes = 0;
  for (const Step& step : body.steps) state_bytes += step.as<Reduce>() ? state_of(body, step, true).bytes : 0;
  return s.parts * s.rows_per_block() * state_bytes;
}

// One multiprocessor takes longer to move a long row than a cluster takes to meet.
bool fit_idle_multiprocessors(Schedule& given, const Body& body, const Target& target) {
  const int64_t vectors = ceil_div(given.padded_cols(), given.col_width);
  if (!target.has_clusters || given.kind != Schedule::Kind::rows ||
      vectors < kMinClusterVectors * body.phases() ||
      vectors > kMaxClusterBlocks * kMaxClusterWarps * kWarpSize ||
      given.rows * kIdleShare > target.multiprocessors)
    return false;
  Schedule s = given;
  s.mode = Mode::cluster;
  s.parts = ceil_pow2(ceil_div(vectors, kSmallBlockWarps * kWarpSize), kMaxClusterBlocks);
  s.warps = static_cast<int>(ceil_div(vectors, s.parts * kWarpSize));
  s.variable = Schedule::Variable::warps;
  s.max_threads = kWarpSize * kMaxClusterWarps;
  if (inbox_bytes(body, s) > kMaxInboxBytes) return false;
  given = s;
  return true;
}

// A few short rows end sooner on more lanes of their warps, each with a part of a vector.
void use_idle_lanes(Schedule& s, const Body& body, const Target& target) {
  if (s.kind != Schedule::Kind::rows || s.aligned_to || body.has_groups()) return;
  while (s.col_width > 2 && 2 * s.cols / s.col_width <= kWarpSize &&
         s.rows * s.cols / s.col_width <= kVeryFewVectors * target.multiprocessors)
    s.col_width /= 2;
}

// Statistics alone take one pass in a loop, and have nothing to hold.
bool has_only_statistics(const Body& body) {
  auto waits = [](const Step& step) {
    return step.as<Reduce>() && step.phase > 1 && step.as<Reduce>()->statistic == ir::Statistic::none;
  };
  return body.only_reduces() && std::ranges::none_of(body.steps, waits);
}

bool fit_resident(Schedule& s, const Body& body, const Target& target) {
  RegisterPlan passes = plan_registers(body, s);
  int registers = passes.registers;
  int max_warps = s.rows_are_fastest() ? kMaxColumnWarps : kMaxWarps;

  s.chunks = 1;
  use_idle_lanes(s, body, target);
  if (is_bound_by_latency(s, target) && (fit_idle_multiprocessors(s, body, target) || spread(s, max_warps)))
    return true;
  const bool is_short = !s.rows_are_fastest() && s.cols > kWarpSize * s.col_width &&
                        s.cols <= kMaxVectorChunks * kWarpSize * s.col_width;
  if (is_short || passes.load_registers < kOneChunkRegisters)
    s.chunks = chunks_for(body, s, kResidentRegisters);
  if ((is_short || (s.chunks > 1 && !s.rows_are_fastest())) && fit_one_warp(s, registers)) return true;
  // Half-size blocks come first, since two then share a multiprocessor and overlap their phases.
  while (!spread(s, max_warps / 2)) {
    // A softmax of 16-bit floats holds twice what it loads. A few spills then cost less than a cluster would.
    if (2 * s.chunks * std::max(passes.load_registers, registers / (s.rows_are_fastest() ? 1 : 2)) >
        kMaxResidentRegisters)
      return s.chunks * registers <= kMaxResidentRegisters && !has_only_statistics(body) &&
             spread(s, max_warps);
    s.chunks *= 2;
  }
  return true;
}

// Spreads the columns over the registers of a cluster's blocks. Returns whether they all fit.
bool fit_cluster(Schedule& given, const Body& body, int registers) {
  if (given.cols <= kMaxSerialColumn || given.kind == Schedule::Kind::tiles) return false;
  Schedule s = given;
  s.mode = Mode::cluster;
  s.chunks = floor_pow2(kMaxResidentRegisters / registers, kMaxChunks);
  // Strips of half a cache line hold columns twice as long, and narrower ones are slow.
  s.lanes = lanes_beside(s, !s.rows_are_fastest() ? 1 : s.line_lanes / 2);
  int64_t warps = ceil_div(s.padded_cols(), int64_t{s.chunks} * s.col_width * s.lanes);
  if (warps > int64_t{kMaxClusterBlocks} * kMaxClusterWarps) return false;
  s.max_threads = kWarpSize * kMaxClusterWarps;
  // Each warp down the columns has many states to merge, so there fewer take more.
  if (s.rows_are_fastest() && warps > int64_t{kMaxClusterBlocks} * kLoopWarps && s.chunks < kMaxChunks)
    s.chunks *= 2, warps = ceil_div(warps, 2), s.max_threads /= 2;
  s.parts = std::max(2, ceil_pow2(ceil_div(warps, kLoopWarps), kMaxClusterBlocks));
  s.warps = static_cast<int>(ceil_div(warps, s.parts));
  s.row_warps = 1;
  s.variable = Schedule::Variable::warps;
  s.min_blocks = 2;  // So that one loads while the other waits for its cluster.
  if (inbox_bytes(body, s) > kMaxInboxBytes) return false;
  given = s;
  return true;
}

int loop_chunks(const Body& body, const Schedule& s) {
  // Draws are bound by instructions, and a longer step would only take more registers.
  if (draws(body) && s.row_width * s.col_width >= kCoarseDraws) return 1;
  // Down long columns, more bytes in flight only scatter the accesses over memory's pages.
  if (s.row_width > 1 && s.rows_are_fastest() && s.cols >= kLongColumn)
    return std::min(chunks_for(body, s, kLoopRegisters / 2), 2);
  return chunks_for(body, s, kLoopRegisters);
}

// Strips of whole cache lines do not fit a row of 144 or 300 channels. Some would be half empty, and teams
// would share sectors or divide the device unevenly. So each block takes whole rows, if it has the threads.
void wrap_threads(Schedule& s, const Body& body) {
  if (!s.rows_are_fastest() || s.col_width > 1) return;
  const int64_t extent = body.extents[s.row_axes - 1], across = extent / s.row_width;
  if (extent % s.row_width != 0 || across > s.max_threads || std::has_single_bit<uint64_t>(across)) return;
  s.across = static_cast<int>(across);
  s.warps = static_cast<int>(ceil_div(s.max_threads / across * across, kWarpSize));
}

void shape_loop(Schedule& s, const Body& body, const Target& target) {
  s.mode = Mode::loop;
  s.chunks = loop_chunks(body, s);
  if (!s.rows_are_fastest())
    s.chunks = floor_pow2(kMaxSharingRegisters / plan_registers(body, s).all_load_registers, s.chunks);
  const int resident = needed_registers(body, s) > kTightRegisters ? kResidentThreads / 2 : kResidentThreads;
  // Large blocks keep few rows in flight, so that a later pass finds its row in L2.
  bool rereads = !takes_one_pass(body, s);
  int warps = rereads && s.rows >= target.multiprocessors ? resident / kWarpSize : kLoopWarps;
  if (s.rows_are_fastest()) warps = kMaxColumnWarps;
  // Each warp down the columns has many states to merge, so where strips abound it should take many steps.
  for (; s.rows_are_fastest() && !rereads && warps > 1; warps /= 2) {
    spread(s, warps);
    if (s.steps() >= kMinColumnSteps ||
        s.row_blocks() * s.threads() < int64_t{target.multiprocessors} * kResidentThreads)
      break;
  }

  spread(s, warps);
  // The blocks of a split all run at once: a second wave would be mostly idle, and merging is costly.
  const int64_t wave = int64_t{target.multiprocessors} * resident / s.threads();
  s.parts = s.steps() < kMinStepsToSplit ? 1 : std::clamp<int64_t>(wave / s.row_blocks(), 1, s.steps());
  if (s.row_axes == 0) fill_block(s);
  // Tiles taken in a map's order keep both operands' reads together in memory.
  if (s.kind == Schedule::Kind::tiles && !rereads && s.steps() >= kMinStepsToSplit) s.parts = s.steps();
  s.parts = std::max(s.parts, ceil_div(s.steps(), kMaxStepsPerPart));
  if (s.parts == 1) return;
  s.mode = Mode::split;

  s.min_blocks = resident / s.max_threads;
}

// Each multiprocessor runs so many blocks, which take the rows in turn.
void loop_over_rows(Schedule& s, int blocks_each, const Target& target) {
  int64_t blocks =
      std::max(int64_t{target.multiprocessors} * blocks_each / (target.batch_invariant ? 1 : s.sets),
               ceil_div(s.row_blocks(), kMaxStepsPerPart));
  // A thread must meet the same columns in each of its rows, so they all need the same shift.
  if (s.aligned_to) blocks = std::max<int64_t>(blocks / s.col_width, 1) * s.col_width;
  s.mode = Mode::row_loop;
  s.looping_blocks = std::min(s.row_blocks(), blocks);
  s.max_threads = s.threads();
  s.min_blocks = blocks_each;
}

int side_sums(const Body& body) {
  return static_cast<int>(plan_passes(body)[store_phase(body)].across.size());
}

// What a loop over rows holds: its sums, its row and the next one, and the operands that all rows share.
int row_loop_registers(const Body& body, const Schedule& s) {
  int registers = side_sums(body) * s.col_width + 2 * plan_registers(body, s).load_registers;
  for (const Step& step : body.steps)
    registers += is_shared_by_rows(body, step) ? registers_of(body, s, step) : 0;
  return s.chunks * registers + kSpareRegisters;
}

// The row must be resident whatever it costs.
void shape_side_reductions(Schedule& s, const Body& body, const Target& target) {
  const int sums = side_sums(body), max_warps = (s.rows_are_fastest() ? kMaxColumnWarps : kMaxWarps) / 2;
  s.chunks = std::min(chunks_for(body, s, kResidentRegisters),
                      floor_pow2(kMaxSumsPerThread / (sums * s.col_width), kMaxChunks));
  while (!spread(s, max_warps)) s.chunks *= 2;
  // A third chunk may fill the lanes of one warp, which then needs no barrier.
  Schedule longer = s;
  longer.chunks = 3;
  if (s.chunks == 2 && !s.rows_are_fastest() && spread(longer, 1) &&
      longer.cols_per_step() < s.cols_per_step())
    s = longer;

  const int fitting = kRegisterFile / (s.threads() * row_loop_registers(body, s));
  const int usual = (s.chunks == 3 ? kRoomyThreads : kResidentThreads / 2) / s.threads();
  // A block of just over half the usual threads would otherwise be alone on its multiprocessor.
  loop_over_rows(s, std::clamp(fitting, 1, std::max(usual, 2)), target);
}

// Shifted rows meet a norm's weights at any alignment, and so read them an element at a time. Blocks that
// loop over the rows do that only once. Returns whether it pays, and fits the registers.
bool fit_shared_operands(Schedule& given, const Body& body, const Target& target) {
  if (!has_regular_shifts(body, given) || given.col_width < kVectorBytes / size_of(f16) ||
      given.cols < kMinColsToShare)
    return false;
  Schedule s = given;
  s.chunks = 2;
  const auto shared =
      std::ranges::count_if(body.steps, [&](const Step& step) { return is_shared_by_rows(body, step); });
  const RegisterPlan passes = plan_registers(body, s);
  const int64_t registers = s.chunks * (passes.registers + passes.load_registers + shared * s.col_width);
  // One such operand costs no more than the loop does.
  if (shared < 2 || registers > kMaxSharingRegisters || !spread(s, kMaxWarps / 2)) return false;
  loop_over_rows(s, kResidentThreads / s.threads(), target);
  given = s;
  return true;
}

// The order in which a row is merged follows from its length and the function's signature alone.
void shape_invariant(Schedule& s, const Body& body, const Target& target) {
  const int64_t rows = std::exchange(s.rows, ceil_div(kNominalElements, s.cols));
  const auto [is_narrow, is_light, returns_rows] = target.signature;
  if (s.rows_are_fastest()) {
    s.lanes = kWarpSize / kLanesPerLine;
    s.warps = s.cols <= kMaxSerialColumn ? 1 : kLoopWarps;
    s.chunks = std::max(ceil_pow2(ceil_div(s.cols, s.lanes * s.warps), kMaxVectorChunks), 2);
    s.variable = Schedule::Variable::warps;
    s.max_threads = s.threads();
  } else {
    const int registers = std::max(s.col_width * (is_light ? 1 : 2) / (is_narrow ? 2 : 1), 1);
    s.chunks = ceil_pow2(ceil_div(s.cols, s.col_width * (is_light ? kMinRowLanes : kLanesPerLine)),
                         floor_pow2(std::max(kResidentRegisters / registers, 2),
                                    s.col_width < kHalfVector ? kMaxChunks : kMaxVectorChunks));
    if (!fit_one_warp(s, registers))
      while (!spread(s, kMaxWarps / 2) && s.chunks * s.col_width < kMaxInvariantElements) s.chunks *= 2;
    if (s.steps() > 1 && returns_rows && target.has_clusters) fit_cluster(s, body, registers);
  }
  if (s.steps() > s.parts) {
    if (!s.rows_are_fastest()) s.chunks = kLoopRegisters / s.col_width, s.warps = kLoopWarps;
    s.parts = std::max(std::min(kNominalBlocks / s.rows, s.steps()), ceil_div(s.steps(), kMaxStepsPerPart));
    s.mode = s.parts > 1 ? Mode::split : Mode::loop;
  }
  s.rows = rows;
  if (has_side_reductions(body)) loop_over_rows(s, kResidentThreads / 2 / s.threads(), target);
}

bool fit_on_chip(Schedule& s, const Body& body, const Target& target) {
  if (fit_shared_operands(s, body, target)) return true;
  const bool fits = fit_resident(s, body, target);
  if (!target.has_clusters) return fits;
  // The smaller blocks of a cluster overlap their phases, which one that fills a multiprocessor cannot.
  const bool is_alone = s.threads() > kResidentThreads / 2 && !is_bound_by_latency(s, target);
  // A loop that only reduces is as quick, if it takes one pass or finds its row in L2 again.
  const bool may_loop =
      body.only_reduces() && (has_only_statistics(body) ||
                              bytes_moved(body) / s.row_blocks() * target.multiprocessors <= kCachedBytes);
  if (fits ? !is_alone : may_loop) return fits;
  Schedule cluster = s;
  cluster.mode = Mode::cluster;
  return fit_cluster(s, body, plan_registers(body, cluster).registers) || fits;
}

// A block of over a quarter of the threads needs another beside it, whatever registers the assembler would
// like.
void keep_company(Schedule& s, const Body& body) {
  if (s.threads() <= kResidentThreads / 4 || s.threads() > kResidentThreads / 2) return;
  const int registers = s.chunks * plan_registers(body, s).registers + kSpareRegisters;
  s.max_threads = s.threads();
  s.min_blocks = std::clamp(kRegisterFile / (s.threads() * registers), 2, kResidentThreads / s.threads());
}

// Without branches between its chunks, the compiler keeps what one pass has widened for the next, which takes
// registers. It may also put a load off until its use, which only pays where instructions are the limit.
bool gains_from_an_exact_fit(const Body& body, const Schedule& s) {
  const RegisterPlan passes = plan_registers(body, s);
  const int widened = s.chunks * passes.all_load_registers;
  const int allowed = kRegisterFile / (s.max_threads * std::max(s.min_blocks, 1));
  if (s.mode == Mode::row_loop)
    return (s.chunks == 1 || passes.list.size() > 2) && row_loop_registers(body, s) + widened <= allowed;
  // Along a row, more chunks than these already hide their branches.
  return s.mode == Mode::resident && !body.is_map() &&
         (s.rows_are_fastest() || s.chunks < kMaxVectorChunks) &&
         s.chunks * passes.load_registers + widened + kSpareRegisters <=
             std::min(allowed, kMaxExactRegisters);
}

}  // namespace

Schedule choose_schedule(const Body& body, const Target& target) {
  Schedule s = choose_orientation(body, target);
  if (s.row_width == 1) s.line_lanes = kWarpSize;
  if (!target.batch_invariant) fit_registers(s, body);

  if (body.is_map()) {
    shape_map(s, body, target);
  } else if (target.batch_invariant) {
    shape_invariant(s, body, target);
  } else if (has_side_reductions(body)) {
    shape_side_reductions(s, body, target);
  } else if (takes_one_pass(body, s) || !fit_on_chip(s, body, target)) {
    shape_loop(s, body, target);
  }
  // Left alone, the assembler would save registers by issuing so many loads a few at a time.
  if (s.chunks * plan_registers(body, s).load_registers >= kMaxResidentRegisters)
    s.min_blocks = std::max(s.min_blocks, 1);
  // Nothing else on its multiprocessor would keep memory busy while such a block computes. Clusters gain
  // nothing from it.
  const bool is_large = s.mode == Mode::resident &&
                        s.threads() > kResidentThreads / (s.rows_are_fastest() || body.has_groups() ? 4 : 2);
  if (is_large && !body.is_map() && s.row_blocks() > target.multiprocessors)
    s.blocks_ahead = target.multiprocessors;
  s.is_tailored = bytes_moved(body) >= target.tailored_bytes;
  if (s.is_tailored && s.mode == Mode::resident && s.kind == Schedule::Kind::rows) keep_company(s, body);
  s.fits_exactly = s.is_tailored && s.has_whole_tiles() && gains_from_an_exact_fit(body, s);
  s.wide = needs_wide_indices(body, s);
  return s;
}

std::optional<Schedule> grid_schedule(const Body& body, const Schedule& looping, const Target& target) {
  if (!looping.loops() || target.grid_shared_bytes == 0 || target.batch_invariant ||
      looping.kind == Schedule::Kind::tiles || looping.cols < kLongColumn ||
      (looping.rows_are_fastest() && looping.row_width == 1))
    return std::nullopt;
  int64_t repeated_bytes = 0;
  for (StepId id : repeated_loads(body, plan_registers(body, looping)))
    repeated_bytes += bytes_moved(body, body.access_of(body.steps[id]));
  const int64_t running =
      std::min<int64_t>(looping.row_blocks(), target.multiprocessors * kResidentThreads / looping.threads());
  if (repeated_bytes / looping.row_blocks() * running <=
      (looping.mode == Mode::split ? kMinGridBytes : kCachedBytes))
    return std::nullopt;

  Schedule s = looping;
  s.mode = Mode::grid;
  s.chunks = floor_pow2(kLoopRegisters / plan_registers(body, s).load_registers,
                        s.rows_are_fastest() ? kMaxVectorChunks : kMaxChunks);
  s.lanes = lanes_beside(s, !s.rows_are_fastest() ? 1 : s.line_lanes);
  s.min_blocks = s.rows_are_fastest() ? 1 : 2;
  s.warps = kMaxColumnWarps / s.min_blocks;
  s.max_threads = s.threads();
  wrap_threads(s, body);
  s.shared_bytes = (target.grid_shared_bytes + kReservedSharedBytes) / s.min_blocks - kReservedSharedBytes;
  if (s.rows_are_fastest()) s.condensed_phases = body.phases();
  s.prefetches_steps = s.min_blocks == 1;
  // As many teams as can each hold their rows, with some help from L2, but no more than it takes to keep all
  // as busy as each other.
  const int64_t blocks = int64_t{target.multiprocessors} * s.min_blocks;
  const int64_t needed = ceil_div(repeated_bytes / s.row_blocks(), s.shared_bytes + kCachedBytes / blocks);
  const int64_t rounds = ceil_div(s.row_blocks(), std::max<int64_t>(blocks / needed, 1));
  s.looping_blocks = ceil_div(s.row_blocks(), rounds);
  s.parts = std::min(blocks / s.looping_blocks, s.steps());
  if (s.steps() > s.parts * kMaxStepsPerPart) return std::nullopt;
  return s;
}

Schedule finishing_schedule(const Schedule& split) {
  Schedule s{.kind = Schedule::Kind::rows,
             .row_axes = split.row_axes,
             .rows = split.rows,
             .cols = split.parts,
             .chunks = kPartsPerThread,
             .mode = Mode::split,
             .parts = split.parts,
             .wide = split.wide,
             .condensed_phases = split.condensed_phases};
  spread(s, kMaxWarps);
  if (s.row_axes == 0) fill_block(s);
  return s;
}

}  // namespace fusewright::cudagen
