// A reduction's state starts from its identity, and has `add`, `merge` and `result`.

#include "compiler/cuda/helpers.h"

namespace fusewright::cudagen {
namespace {

constexpr Helper kReductionHelpers[] = {
    {"Sum", R"cuda(
template <class T> struct Sum {
  T total;
  DEVICE void add(T x) { total += x; }
  DEVICE void merge(Sum other) { add(other.total); }
  DEVICE T result() const { return total; }
};)cuda"},

    {"Product", R"cuda(
template <class T> struct Product {
  T total;
  DEVICE void add(T x) { total *= x; }
  DEVICE void merge(Product other) { add(other.total); }
  DEVICE T result() const { return total; }
};)cuda"},

    {"Max", R"cuda(
template <class T> struct Max {
  T best;
  DEVICE void add(T x) { best = maximum(best, x); }
  DEVICE void merge(Max other) { add(other.best); }
  DEVICE T result() const { return best; }
};)cuda"},

    {"Min", R"cuda(
template <class T> struct Min {
  T best;
  DEVICE void add(T x) { best = minimum(best, x); }
  DEVICE void merge(Min other) { add(other.best); }
  DEVICE T result() const { return best; }
};)cuda"},

    {"Arg", R"cuda(
// The first position of the extreme, NaN counting as beyond every number.
template <class T, class Position, bool Greatest, bool Rising> struct Arg {
  static constexpr Position none = Position(~0ull >> (65 - 8 * sizeof(Position)));
  T best;
  Position at = none;
  // Without a branch, which would keep the elements of a vector from overlapping.
  template <bool MayTie> DEVICE void take(T x, Position position) {
    const bool beats = !(Greatest ? x <= best : x >= best) & (best == best);
    const bool ties = MayTie & ((x == best) | ((x != x) & (best != best)));
    const bool wins = beats | (ties & (position < at));
    *this = {wins ? x : best, wins ? position : at};
  }
  // If a thread's positions are `Rising`, its first element wins a tie. Only a row of identities then has none.
  DEVICE void add(T x, Position position) { take<!Rising>(x, position); }
  DEVICE void merge(Arg other) { take<true>(other.best, other.at); }
  DEVICE i64 result() const { return at == none ? 0 : at; }
};)cuda"},

    {"SumExp", R"cuda(
// The sum of exp(x - max(x)) in one pass: the total is rescaled whenever the peak rises.
template <class T> struct SumExp {
  T total;
  T peak = sizeof(T) == 4 ? -3.4028234663852886e38 : -1.7976931348623157e308;
  // The fast instruction loses digits only on terms that are small beside the peak's.
  static DEVICE T weight(T gap) { return sizeof(T) == 4 ? flushed_exp2(gap * 1.44269504f) : exp(gap); }
  DEVICE void add(T x) { merge({1, x}); }
  template <int N> DEVICE void add(const T (&x)[N]) {
    T highest = x[0], sum = 0;
    UNROLL for (int i = 1; i < N; ++i) highest = maximum(highest, x[i]);
    highest = maximum(peak, highest);
    UNROLL for (T term : x) sum += weight(term - highest);
    *this = {fma(total, weight(peak - highest), sum), highest};
  }
  DEVICE void merge(SumExp other) {
    T rise = other.peak - peak, scale = weight(-fabs(rise));
    total = rise > 0 ? fma(total, scale, other.total) : fma(other.total, scale, total);
    peak = maximum(peak, other.peak);
  }
  // If the maximum is infinite, so that a term is exp(inf - inf), the sum is NaN.
  DEVICE T result() const { return total == 0 ? total / total : total + (peak - peak); }
};)cuda"},

    {"Spread", R"cuda(
// The sum of (x - mean(x))^2 in one pass, by Welford's update and Chan's merge. It follows x / 2, so that
// no gap between finite values overflows and turns an infinite sum into NaN.
template <class T> struct Spread {
  T squares, mean = 0, count = 0;
  static DEVICE T inverse(T n) { return sizeof(T) == 4 ? flushed_reciprocal(n) : 1 / n; }
  DEVICE void add(T x) {
    T gap = fma(x, T(0.5), -mean);
    count += 1;
    mean = fma(gap, inverse(count), mean);
    squares = fma(gap, fma(x, T(0.5), -mean), squares);
  }
  DEVICE void merge(Spread other) {
    T gap = other.mean - mean, share = count == 0 ? 1 : other.count * inverse(count + other.count);
    squares += other.squares + gap * (count * share) * gap;
    mean = fma(gap, share, mean);
    count += other.count;
  }
  DEVICE T result() const { return 4 * squares; }
  // The value that all elements have, or NaN. Halving a subnormal may have lost its last bit.
  DEVICE T level() const { return squares == 0 ? 2 * mean : T(__uint_as_float(0x7fffffff)); }
};)cuda"},

    {"merge_lanes", R"cuda(
// Merges the states of the lanes whose numbers differ only in the bits of `mask`. All get the same bits.
template <class State, int Rows> DEVICE void merge_lanes(State (&states)[Rows], int mask, u32 present = ~0u) {
  struct Words { u32 at[sizeof(State) / 4]; };
  UNROLL for (int bit = 1; bit < 32; bit *= 2) {
    if (!(mask & bit)) continue;
    UNROLL for (State& mine : states) {
      Words words = bit_cast<Words>(mine);
      UNROLL for (u32& word : words.at) word = __shfl_xor_sync(present, word, bit);
      State other = bit_cast<State>(words);
      bool swaps = sizeof(State) > 4 && threadIdx.x & bit;
      State first = swaps ? other : mine;
      first.merge(swaps ? mine : other);
      mine = first;
    }
  }
})cuda"},

    {"merge_parts", R"cuda(
// Merges every `step`th part, from `first` on, into states at their identity. `Batch` loads are in flight.
template <int Batch, class State, int Rows>
DEVICE void merge_parts(State (&states)[Rows], const State* partials, i64 rows, int parts, int first, int step) {
  const State identity = states[0];
  ROLLED for (; first < parts; first += Batch * step) UNROLL for (int r = 0; r < Rows; ++r) {
    State loaded[Batch];
    UNROLL for (int i = 0; i < Batch; ++i) loaded[i] = first + i * step < parts ? partials[(first + i * step) * rows + r] : identity;
    UNROLL for (State part : loaded) states[r].merge(part);
  }
})cuda"},

    {"condense", R"cuda(
// A warp merges all the parts of one row, and leaves the result in place of the first.
template <class State> DEVICE void condense(State* partials, i64 rows, int parts, State identity) {
  State states[] = {identity};
  merge_parts<5>(states, partials, rows, parts, threadIdx.x % 32, 32);
  merge_lanes(states, 31);
  if (threadIdx.x % 32 == 0) *partials = states[0];
})cuda"},

    {"merge_rows", R"cuda(
// The block merges the rows that its threads have left in shared memory.
template <class T, class Merge> DEVICE void merge_rows(T* totals, const T* sums, int rows, int cols, Merge merge) {
  __syncthreads();
  for (int col = threadIdx.x; col < cols; col += blockDim.x) {
    T total = sums[col];
    for (int row = 1; row < rows; ++row) total = merge(total, sums[row * cols + col]);
    totals[col] = total;
  }
  __syncthreads();
})cuda"},

    {"merge_by_rows", R"cuda(
// A thread for each of the block's rows merges what the warps have shared of it, and writes that out.
template <int Rows, class State> DEVICE void merge_by_rows(State* out, i64 first, i64 rows, const void* area, int across) {
  for (int at = threadIdx.x, warps = blockDim.x / 32; at < across * Rows && first + at < rows; at += blockDim.x) {
    const State* shared = static_cast<const State*>(area) + at % Rows * warps * across + at / Rows;
    State state = shared[0];
    _Pragma("unroll 4") for (int warp = 1; warp < warps; ++warp) state.merge(shared[warp * across]);
    out[first + at] = state;
  }
})cuda"},

    {"merge_wrapped", R"cuda(
// Threads that lie `across` apart have the same rows. A few lanes merge each row, `Batch` rows of a tile at a time.
template <int Batch, class State, int Rows>
DEVICE void merge_wrapped(State* out, const State (&states)[Rows], State identity, void* area, int across) {
  State* const shared = static_cast<State*>(area);
  const int threads = blockDim.x, group = min(1 << (31 - __clz(max(threads / (Batch * across), 1))), 32);
  UNROLL for (int first = 0; first < Rows; first += Batch) {
    __syncthreads();
    UNROLL for (int r = 0; r < Batch; ++r) shared[r * threads + threadIdx.x] = states[first + r];
    __syncthreads();
    ROLLED for (int done = 0; done < Batch * across; done += threads / group) {
      const int at = done + threadIdx.x / group, r = at % Batch, y = at / Batch;
      State state[] = {identity};
      ROLLED for (int x = threadIdx.x % group; y < across && x < threads / across; x += group) state[0].merge(shared[r * threads + x * across + y]);
      merge_lanes(state, group - 1);
      if (y < across && threadIdx.x % group == 0) out[y * Rows + first + r] = state[0];
    }
  }
})cuda"},

    {"Team", R"cuda(
// Merges across a block's warps, with a barrier between `share` and `gather`. A thread is lane `x` of `lanes`
// along the columns, and `y` down the rows.
struct Team {
  int x, y, lanes, mask;
  template <class State> DEVICE State& slot(void* area, int warp, int warps, int r) const {
    return static_cast<State*>(area)[(r * warps + warp) * (32 / lanes) + y];
  }
  template <class State, int Rows> DEVICE void share(const State (&states)[Rows], void* area) const {
    if (x == 0) UNROLL for (int r = 0; r < Rows; ++r) slot<State>(area, threadIdx.x / 32, blockDim.x / 32, r) = states[r];
  }
  template <class State, int Rows> DEVICE void gather(State (&states)[Rows], void* area, State identity, int warps) const {
    const int reach = 1 << (32 - __clz(warps - 1)), first = x & (reach - 1);
    UNROLL for (int r = 0; r < Rows; ++r) states[r] = first < warps ? slot<State>(area, first, warps, r) : identity;
    ROLLED for (int warp = x + lanes; lanes < 32 && warp < warps; warp += lanes) {
      UNROLL for (int r = 0; r < Rows; ++r) states[r].merge(slot<State>(area, warp, warps, r));
    }
    merge_lanes(states, mask & (reach * (mask & -mask) - 1));
  }
};)cuda"},
    // The blocks of a cooperative launch that share a row meet at a counter, which starts at zero.
    {"arrive_at", R"cuda(
DEVICE void arrive_at(u32* meeting) {
  __syncthreads();
  if (threadIdx.x == 0) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(meeting) : "memory");
})cuda"},

    {"await_parts", R"cuda(
DEVICE void await_parts(const u32* meeting, u32 parts) {
  for (u32 arrived = 0; threadIdx.x == 0 && arrived < parts;)
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(arrived) : "l"(meeting) : "memory");
  __syncthreads();
})cuda"},

    // The blocks of a cluster, which sm_90 runs together, merge through each other's shared memory.
    {"announce_inboxes", R"cuda(
DEVICE void announce_inboxes() {
  if (threadIdx.x == 0) asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
})cuda"},
    {"await_inboxes",
     R"cuda(DEVICE void await_inboxes() { asm volatile("barrier.cluster.wait;" ::: "memory"); })cuda"},

    {"Inbox", R"cuda(
// Takes one reduction's states from every block. Counting the bytes that arrive needs no memory fence, as a
// cluster barrier would.
template <class State, int Parts, int Rows, int Across> struct Inbox {
  struct Words { u32 at[sizeof(State) / 4]; };
  u64 arrivals;
  alignas(8) Words states[Rows][Parts][Across];

  static DEVICE u32 address(const void* shared) { return __cvta_generic_to_shared(shared); }
  static DEVICE u32 address_in(int block, const void* shared) {
    u32 remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address(shared)), "r"(block));
    return remote;
  }
  DEVICE void open() {
    if (threadIdx.x == 0) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(address(&arrivals)) : "memory");
  }
  // The inbox cannot count as full before its own block has said how many bytes are due.
  DEVICE void send(const State (&mine)[Rows], const Team& team, int part) {
    if (threadIdx.x == 0)
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address(&arrivals)), "n"(int(sizeof states)) : "memory");
    for (int block = team.x; block < Parts; block += team.lanes) {
      UNROLL for (int r = 0; r < Rows; ++r) UNROLL for (int i = 0; i < sizeof(State) / 4; ++i) {
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];"
                     ::"r"(address_in(block, &states[r][part][team.y].at[i])), "r"(bit_cast<Words>(mine[r]).at[i]),
                       "r"(address_in(block, &arrivals)) : "memory");
      }
    }
  }
  DEVICE void receive(State (&merged)[Rows], const Team& team, State identity) {
    for (u32 is_full = 0; !is_full;) {
      asm volatile("{ .reg .pred full; mbarrier.try_wait.parity.shared::cta.b64 full, [%1], 0; selp.u32 %0, 1, 0, full; }"
                   : "=r"(is_full) : "r"(address(&arrivals)) : "memory");
    }
    team.gather(merged, states, identity, Parts);
  }
};)cuda"},
};

}  // namespace

std::span<const Helper> reduction_helpers() { return kReductionHelpers; }

}  // namespace fusewright::cudagen
