// A span is what a stretch of a scan's steps does to the state. It starts from `none`; `add` appends a step,
// `then` a later span, and `apply` carries a state across it.

#include "compiler/cuda/helpers.h"

namespace fusewright::cudagen {
namespace {

constexpr Helper kScanHelpers[] = {
    {"SumSpan", R"cuda(
template <class T> struct SumSpan {
  using State = T;
  T total;
  static DEVICE T step(T h, T, T input) { return h + input; }
  static DEVICE SumSpan none() { return {0}; }
  DEVICE void add(T, T input) { total += input; }
  DEVICE SumSpan then(SumSpan next) const { return {total + next.total}; }
  DEVICE T apply(T h) const { return h + total; }
};)cuda"},

    {"ProductSpan", R"cuda(
// A zero state is followed apart, so that it stays zero when the gates' product overflows.
template <class T> struct ProductSpan {
  using State = T;
  T gates, from_zero;
  static DEVICE T step(T h, T gate, T) { return gate * h; }
  static DEVICE ProductSpan none() { return {1, 0}; }
  DEVICE void add(T gate, T) { *this = {gates * gate, from_zero * gate}; }
  DEVICE ProductSpan then(ProductSpan next) const { return {next.apply(gates), from_zero * next.from_zero}; }
  DEVICE T apply(T h) const { return h * (h == 0 ? from_zero : gates); }
};)cuda"},

    {"GatedSpan", R"cuda(
// A zero state or gate never meets a product of later gates, which may have overflowed.
template <class T> struct GatedSpan {
  using State = T;
  T gates, from_zero;
  static DEVICE T step(T h, T gate, T input) { return fma(gate, h, input); }
  static DEVICE GatedSpan none() { return {1, 0}; }
  DEVICE void add(T gate, T input) { *this = {gates * gate, step(from_zero, gate, input)}; }
  DEVICE GatedSpan then(GatedSpan next) const { return {gates == 0 ? 0 : gates * next.gates, next.apply(from_zero)}; }
  DEVICE T apply(T h) const { return h == 0 ? from_zero : fma(gates, h, from_zero); }
};)cuda"},

    {"ResetSpan", R"cuda(
// Holds only the steps since the latest reset.
template <class Span> struct ResetSpan {
  using State = typename Span::State;
  Span since;
  State was_reset;
  static DEVICE State step(State h, State gate, State input, bool reset) { return reset ? input : Span::step(h, gate, input); }
  static DEVICE ResetSpan none() { return {Span::none(), 0}; }
  DEVICE void add(State gate, State input, bool reset) {
    *this = {unless(reset, since, Span::none()), reset ? 1 : was_reset};
    since.add(reset ? 1 : gate, input);
  }
  DEVICE ResetSpan then(ResetSpan next) const {
    return {unless(next.was_reset, since.then(next.since), next.since), next.was_reset ? 1 : was_reset};
  }
  // Word by word, since a choice between structures becomes a branch.
  static DEVICE Span unless(bool test, Span usual, Span other) {
    struct Words { u32 at[sizeof(Span) / 4]; } words = bit_cast<Words>(usual);
    UNROLL for (int i = 0; i < sizeof(Span) / 4; ++i) words.at[i] = pick(test, bit_cast<Words>(other).at[i], words.at[i]);
    return bit_cast<Span>(words);
  }
  DEVICE State apply(State h) const { return since.apply(was_reset ? 0 : h); }
};)cuda"},

    {"BlockScan", R"cuda(
// Joins the spans of a block's threads. Along time, a thread is lane `x` of `Lanes`, which lie `Stride` apart,
// in warp `w` of `Warps`. It has `Rows` of the block's channels, and is number `y` across them.
template <class S, int Lanes, int Stride, int Warps, int Rows, int C> struct BlockScan {
  using Span = S;
  using State = typename Span::State;
  static constexpr int Channels = C;
  struct Words { u32 at[sizeof(Span) / 4]; };
  struct Shared {
    Span totals[Warps][Channels];
    State starts[Warps][Channels], carry[Channels];
  };
  Shared& shared;
  int x, w, y;

  DEVICE int channel(int r) const { return r * (Channels / Rows) + y; }
  // Lanes before the first have no steps. They are selected away, since a branch would keep the rows from overlapping.
  DEVICE Span of_lane(Span span, int ahead) const {
    Words words = bit_cast<Words>(span), none = bit_cast<Words>(Span::none());
    UNROLL for (int i = 0; i < sizeof(Span) / 4; ++i) {
      const u32 word = __shfl_sync(~0u, words.at[i], (threadIdx.x + ahead * Stride) % 32);
      words.at[i] = x + ahead < 0 ? none.at[i] : word;
    }
    return bit_cast<Span>(words);
  }

  DEVICE void begin(const State (&initial)[Rows]) const {
    if (x == 0 && w == 0) UNROLL for (int r = 0; r < Rows; ++r) shared.carry[channel(r)] = initial[r];
  }
  // Turns each span into that of the warp's earlier steps. The lanes take turns, a segment each.
  template <int Segments> DEVICE void share(Span (&spans)[Segments][Rows]) const {
    Span total[Rows];
    UNROLL for (int r = 0; r < Rows; ++r) UNROLL for (int s = 0; s < Segments; ++s) {
      Span through = spans[s][r];
      UNROLL for (int gap = 1; gap < Lanes; gap *= 2) through = of_lane(through, -gap).then(through);
      const Span earlier = Lanes > 1 ? of_lane(through, -1) : Span::none();
      if (Segments > 1) through = of_lane(through, Lanes - 1 - x);
      spans[s][r] = s == 0 ? earlier : total[r].then(earlier);
      total[r] = s == 0 ? through : total[r].then(through);
    }
    if (x == Lanes - 1) UNROLL for (int r = 0; r < Rows; ++r) shared.totals[w][channel(r)] = total[r];
    __syncthreads();
  }
  // A thread for each channel carries its state across the warps.
  DEVICE void carry() const {
    for (int at = threadIdx.x; at < Channels; at += blockDim.x) {
      State h = shared.carry[at];
      UNROLL for (int warp = 0; warp < Warps; ++warp) {
        shared.starts[warp][at] = h;
        h = shared.totals[warp][at].apply(h);
      }
      shared.carry[at] = h;
    }
    __syncthreads();
  }
  DEVICE State state_after(Span earlier, int r) const { return earlier.apply(shared.starts[w][channel(r)]); }
};)cuda"},

    {"take_ticket", R"cuda(
// Numbers the blocks as they start, so that a block waits only for blocks that are running.
DEVICE u32 take_ticket(u32* tickets) {
  __shared__ u32 ticket;
  if (threadIdx.x == 0) ticket = atomicAdd(tickets, 1);
  __syncthreads();
  return ticket;
})cuda"},

    {"gather_spans", R"cuda(
// Joins the spans that are posted as items `first` to `end`, leaving out any below 0. Each of `Groups` groups of
// threads waits for its share of them, and the first group gets the result.
template <int Window, int Groups, class Block, class Slot> DEVICE auto gather_spans(Slot slot, int first, int end) {
  using Span = typename Block::Span;
  constexpr int channels = Block::Channels, words = sizeof(Span) / 4, share = Window / Groups;
  constexpr int in_warp = channels < 32 ? 32 / channels : 1, warps = (Groups + in_warp - 1) / in_warp;
  __shared__ Span gathered[warps][channels];  // Each type of `Slot` has its own, so one barrier is enough.
  const int channel = threadIdx.x % channels, group = threadIdx.x / channels;
  Span earlier = Span::none();
  if (group < Groups) {
    first += group * share;
    typename Block::Words posted[share];
    for (u32 marks = 0; !marks;) {
      marks = 1;
      UNROLL for (int p = 0; p < share; ++p) UNROLL for (int i = 0; i < words; ++i) {
        u64 word = u32(first + p) < u32(end) ? *slot(first + p, i) : 1ull << 32;
        posted[p].at[i] = word;
        marks &= word >> 32;
      }
    }
    UNROLL for (int p = 0; p < share; ++p) if (u32(first + p) < u32(end)) earlier = earlier.then(bit_cast<Span>(posted[p]));
  }
  UNROLL for (int gap = channels; gap < 32 && gap < Groups * channels; gap *= 2) {
    auto later = bit_cast<typename Block::Words>(earlier);
    UNROLL for (u32& word : later.at) word = __shfl_down_sync(~0u, word, gap);
    earlier = earlier.then(bit_cast<Span>(later));
  }
  if (group < Groups && group % in_warp == 0) gathered[group / in_warp][channel] = earlier;
  __syncthreads();
  if (group == 0) UNROLL for (int warp = 1; warp < warps; ++warp) earlier = earlier.then(gathered[warp][channel]);
  return earlier;
})cuda"},

    {"look_back", R"cuda(
// Carries the state across the earlier parts of time, which other blocks hold. A part joins those before it in its
// window, and then the windows before that, so windows need not wait for each other. The last part of a window posts
// the window's span, and the last of `Window` windows that of all time so far. Timing thus decides how long a part
// waits, and never what it adds. A posted word has a mark in its upper half, over the board's zeros.
template <int Window, int Groups, class Block> DEVICE void look_back(const Block& block, volatile u64* board, int part) {
  using Span = typename Block::Span;
  constexpr int channels = Block::Channels, words = sizeof(Span) / 4;
  auto of_part = [&](int at, int word) { return &board[(i64(at) * words + word) * channels + threadIdx.x % channels]; };
  auto of_window = [&](int at, int word) { return of_part(at * Window + Window - 1, word); };
  auto post = [&](Span span) {
    UNROLL for (int i = 0; i < words; ++i) *of_part(part, i) = 1ull << 32 | bit_cast<typename Block::Words>(span).at[i];
  };
  const int window = part / Window;
  const bool leads = threadIdx.x < channels, ends_window = part % Window == Window - 1, ends_round = window % Window == Window - 1;
  Span own = Span::none();
  if (leads) UNROLL for (auto& totals : block.shared.totals) own = own.then(totals[threadIdx.x]);
  if (leads && !ends_window) post(own);
  const Span parts = gather_spans<Window, Groups, Block>(of_part, window * Window, part);
  if (leads && ends_window && !ends_round) post(parts.then(own));
  const Span earlier = gather_spans<Window, Groups, Block>(of_window, window / Window * Window - 1, window).then(parts);
  if (leads && ends_window && ends_round) post(earlier.then(own));
  if (leads) block.shared.carry[threadIdx.x] = earlier.apply(block.shared.carry[threadIdx.x]);
})cuda"},
};

}  // namespace

std::span<const Helper> scan_helpers() { return kScanHelpers; }

}  // namespace fusewright::cudagen
