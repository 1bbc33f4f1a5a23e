// out0 = sum(in0 * in0)
// Schedule: rows, split between blocks; a thread takes 4 of 1x4 elements.
// Launch 1 of 2.

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

template <class To, class From> DEVICE To bit_cast(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Neighbouring elements, moved in accesses as wide as their alignment.
template <class T, int N, int Alignment> struct alignas(Alignment) Pack {
  T elements[N];
  DEVICE T operator[](int i) const { return elements[i]; }
  template <class V> static DEVICE Pack of(const V (&values)[N]) {
    Pack pack;
    UNROLL for (int i = 0; i < N; ++i) pack.elements[i] = values[i];
    return pack;
  }
};

template <class P, class T> DEVICE void load(P& pack, const T* from) { pack = *reinterpret_cast<const P*>(from); }

template <class T> struct Sum {
  T total;
  DEVICE void add(T x) { total += x; }
  DEVICE void merge(Sum other) { add(other.total); }
  DEVICE T result() const { return total; }
};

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
}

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
};

extern "C" __global__ void __launch_bounds__(256, 4) split_sum_kernel_pass1(
    const float* __restrict__ in0, float* __restrict__ out0, int cols, int cols_per_round, int span, int rows,
    Sum<float>* partials2) {
  const int block = blockIdx.x;
  const int part = block;
  constexpr int lane_bits = 5;
  const int lanes = 1 << lane_bits, warps = 8;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int x = lane & (lanes - 1), y = lane >> lane_bits;
  const int first_col = part * warps * lanes * 16 + (warp * 4 * lanes + x) * 4;
  const int mask = lanes - 1;
  const Team team = {x, y, lanes, mask};
  __shared__ u64 exchange[2][4];  // Used in turn, so that one barrier is enough.
  const int own_row = y;
  const bool has_row = own_row < 1;
  const int row = has_row ? own_row : 0, end = has_row ? cols : 0;

  Sum<float> state2[] = {{0.0f}};
  ROLLED for (int done = 0; done < span; done += cols_per_round) {
    Sum<float> step2[] = {{0.0f}};
    Pack<float, 4, 16> x0[4];
    UNROLL for (int k = 0; k < 4; ++k) if (const int col = first_col + done + k * lanes * 4; col < end) {
      load(x0[k], &in0[col]);
    }
    UNROLL for (int k = 0; k < 4; ++k) if (const int col = first_col + done + k * lanes * 4; col < end) {
      UNROLL for (int c = 0; c < 4; ++c) {
        const float t1 = x0[k][c] * x0[k][c];
        step2[0].add(t1);
      }
    }
    state2[0].merge(step2[0]);
  }
  merge_lanes(state2, mask);
  team.share(state2, &exchange[0][0]);
  __syncthreads();
  if (warp == 0) team.gather(state2, &exchange[0][0], {0.0f}, warps);
  if (has_row && x == 0 && warp % warps == 0) {
    partials2[i64(part) * rows + row] = state2[0];
  }
}
