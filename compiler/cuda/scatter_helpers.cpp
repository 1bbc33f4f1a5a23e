#include "compiler/cuda/helpers.h"

namespace fusewright::cudagen {
namespace {

constexpr Helper kScatterHelpers[] = {
    {"SortedEntry", R"cuda(
// The row that an entry names, or the number of rows if it names none, above the entry's position.
struct SortedEntry {
  u64 bits;
  static constexpr int position_bits = 30;
  static DEVICE SortedEntry of(u64 row, u64 position) { return {row << position_bits | position}; }
  DEVICE i64 row() const { return bits >> position_bits; }
  DEVICE int position() const { return bits & ((1 << position_bits) - 1); }
  DEVICE u32 digit(int shift, int width) const { return row() >> shift & ((1 << width) - 1); }
};)cuda"},

    {"sort_by_digit", R"cuda(
// A pass of a stable radix sort, in blocks of 512 threads. A block moves one tile, and each warp a stretch of
// that. `counts` has each tile's count of each digit, and `next_counts` gets those for the next pass.
DEVICE void sort_by_digit(SortedEntry* to, const SortedEntry* from, int entries, int tile_bits, int shift, int width,
                          const u32* counts, u32* next_counts) {
  __shared__ u32 places[16][512], totals[16];
  const int digit = threadIdx.x, lane = threadIdx.x % 32, warp = threadIdx.x / 32, stretch = 1 << (tile_bits - 4);
  const int begin = (blockIdx.x * 16 + warp) * stretch, end = min(begin + stretch, entries);
  UNROLL for (int w = 0; w < 16; ++w) places[w][digit] = 0;
  __syncthreads();

  u32 total = 0, place = 0;
  ROLLED for (u32 first = 0; first < gridDim.x; first += 32) {
    // No load is skipped, since a branch would make each wait for the one before.
    u32 count[32];
    UNROLL for (u32 i = 0; i < 32; ++i) count[i] = counts[min(first + i, gridDim.x - 1) * 512 + digit];
    UNROLL for (u32 i = 0; i < 32; ++i) {
      total += count[i] * (first + i < gridDim.x);
      place += count[i] * (first + i < blockIdx.x);
    }
  }
  _Pragma("unroll 4") for (int i = begin + lane; i < end; i += 32) atomicAdd(&places[warp][from[i].digit(shift, width)], 1);
  u32 running = total;
  UNROLL for (int gap = 1; gap < 32; gap *= 2) {
    const u32 earlier = __shfl_up_sync(~0u, running, gap);
    if (lane >= gap) running += earlier;
  }
  if (lane == 31) totals[warp] = running;
  __syncthreads();

  place += running - total;
  for (int w = 0; w < warp; ++w) place += totals[w];
  UNROLL for (int w = 0; w < 16; ++w) {
    const u32 count = places[w][digit];
    places[w][digit] = place;
    place += count;
  }
  __syncthreads();

  for (int i = begin + lane; i - lane < end; i += 32) {
    const SortedEntry entry = from[min(i, end - 1)];
    const u32 own = entry.digit(shift, width), alike = __match_any_sync(~0u, i < end ? own : ~0u);
    const u32 rank = __popc(alike & ((1u << lane) - 1)), at = places[warp][own] + rank;
    __syncwarp();
    if (i < end) {
      if (rank == 0) places[warp][own] = at + __popc(alike);
      to[at] = entry;
      if (next_counts) atomicAdd(&next_counts[(at >> tile_bits) * 512 + entry.digit(shift + width, width)], 1);
    }
    __syncwarp();
  }
})cuda"},

    {"mark_span", R"cuda(
// A row's span is where its entries begin and end among the sorted ones. It also has the first two positions,
// which spares most rows a trip to memory.
DEVICE void mark_span(int4* spans, i64 rows, const SortedEntry* sorted, int entries) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= entries) return;
  const SortedEntry before = sorted[max(at - 1, 0)], own = sorted[at], after = sorted[min(at + 1, entries - 1)];
  if (own.row() == rows) return;
  int4& span = spans[own.row()];
  if (at == 0 || before.row() != own.row()) span.x = at, span.z = own.position(), span.w = after.position();
  if (at == entries - 1 || after.row() != own.row()) span.y = at + 1;
})cuda"},

    {"Share", R"cuda(
// The sorted entries that one worker adds up. They are cut into pieces of equal size, with a worker for each.
// The pieces that lie wholly within a row's span share that row, and the first and last take its loose ends.
// Any other row goes to one of the remaining workers, which stand for the rows or, without spans, the entries.
struct Share {
  const SortedEntry* sorted;
  const int4* spans;
  i64 rows;
  int entries, piece_bits;

  i64 row;
  int4 span;
  int begin, end, first_piece, pieces, piece;

  DEVICE bool is_in_row(int at) const { return u32(at) < u32(entries) && sorted[at].row() == row; }
  DEVICE int farthest_in_row(int at, int step) const {
    for (; is_in_row(at + step); step *= 2) at += step;
    while (step /= 2) at += is_in_row(at + step) ? step : 0;
    return at;
  }
  DEVICE void find_span(int at) {
    span = spans ? spans[row] : make_int4(farthest_in_row(at, -1), farthest_in_row(at, 1) + 1, 0, 0);
    begin = span.x, end = span.y;
    first_piece = (begin + (1 << piece_bits) - 1) >> piece_bits;
    pieces = (end >> piece_bits) - first_piece;
  }

  // These two return false if the worker has nothing to do.
  DEVICE bool take_piece(int worker) {
    const int first = worker << piece_bits, next = first + (1 << piece_bits);
    const i64 last_row = sorted[min(next, entries) - 1].row();
    row = sorted[first].row();
    if (row == rows || row != last_row || next > entries) return false;
    find_span(first);
    piece = worker - first_piece;
    if (piece > 0) begin = first;
    if (piece < pieces - 1) end = next;
    return true;
  }
  DEVICE bool take_row(i64 worker) {
    row = spans ? worker : sorted[worker].row();
    if (!spans && (row == rows || is_in_row(worker - 1))) return false;
    find_span(worker);
    return pieces <= 0;
  }
  DEVICE int position(int at) const {
    return !spans || at > begin + 1 ? sorted[at].position() : at == begin ? span.z : span.w;
  }

  // The pieces of a row meet in a tree, 16 at a time. Whichever thread arrives last adds them in their order, and
  // goes on. Returns true in the one that ends up with the row's sum.
  template <class P, class T, int N> DEVICE bool merge(T (&sum)[N], i64 lane, i64 lanes, void* scratch, u32* arrivals) const {
    P* const partials = static_cast<P*>(scratch);
    auto slot = [&](int other) { return (first_piece + other) * lanes + lane; };
    for (int gap = 1; gap < pieces; gap *= 16) {
      const int first = piece & -(16 * gap), count = min((pieces - first + gap - 1) / gap, 16);
      if (count == 1) continue;
      partials[slot(piece & -gap)] = P::of(sum);
      __threadfence();
      if (atomicAdd(&arrivals[slot(first + gap)], 1) != count - 1) return false;
      __threadfence();
      UNROLL for (T& start : sum) start = T(-0.0f);
      _Pragma("unroll 4") for (int i = 0; i < count; ++i) {
        const P part = partials[slot(first + i * gap)];
        UNROLL for (int j = 0; j < N; ++j) sum[j] += part[j];
      }
    }
    return true;
  }
};)cuda"},
};

}  // namespace

std::span<const Helper> scatter_helpers() { return kScatterHelpers; }

}  // namespace fusewright::cudagen
